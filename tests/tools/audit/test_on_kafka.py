import asyncio
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from confluent_kafka import TopicPartition

from supervisor_stream.core import Engine, Input
from supervisor_stream.kafka.admin import connect
from supervisor_stream.kafka.reader import Place, reading
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Keyring, PublicKeys
from supervisor_stream.protocol.signatures import sign_input
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.tools.audit.explain import explain
from supervisor_stream.tools.audit.tail import Filter, watch
from tests.support.desk import act
from tests.support.kafka import Record, produce, produce_all, read, run
from tests.support.processor import start_processor  # noqa: F401
from tests.tools.audit.ledger import POLICY, SECRET, refund

FIRST = "version: 1\n" + POLICY + "  quick: {timeout: 1s}\n"
FIRST = FIRST.replace("send_email: {}", "send_email: {risk: high, queue: quick}")
SECOND = FIRST.replace("auto_refund: 1000", "auto_refund: 500")


def where(connection):
    return "--broker", connection.broker, "--prefix", connection.prefix


class Office:
    """The workers, reviewers and executors of a signed deployment."""

    def __init__(self, connection, keyring):
        self._connection = connection
        roles = {topics.PROPOSALS: "worker", topics.COMMANDS: "console", topics.OUTCOMES: "executor"}
        self._keys = {topic: keyring.issue(role) for topic, role in roles.items()}

    def send(self, topic, values):
        signed = [(value["tenant"], encode(value)) for value in values]
        key, prefix = self._keys[topic], self._connection.prefix
        records = [Record(raw, tenant, sign_input(key, topic, prefix, raw)) for tenant, raw in signed]
        produce_all(self._connection, topic, records)

    def propose(self, plans, tenant="acme"):
        shared = {"tenant": tenant, "agent": "support-7", "created_at": datetime.now(UTC)}
        self.send(topics.PROPOSALS, [shared | {"id": id, "actions": [action]} for id, action in plans.items()])

    def report(self, ids, status="succeeded", tenant="acme"):
        self.wait(ids, "approved")
        self.send(topics.OUTCOMES, [{"id": id, "tenant": tenant, "step": 0, "status": status} for id in ids])
        self.wait(ids, status)

    def wait(self, ids, state):
        def reached(records):
            return {r.json["id"]: r.json for r in records if r.json.get("state") == state}

        return reached(read(self._connection, topics.AUDIT, until=lambda records: reached(records).keys() >= {*ids}))


def test_a_real_history_with_reviews_timers_a_reload_and_a_crash(make_connection, start_processor, cli, tmp_path):  # noqa: F811
    connection, keyring = make_connection(partitions=2), Keyring.create()
    processor, office = start_processor(connection, FIRST, keyring=keyring), Office(connection, keyring)
    office.propose({"early": refund(900), "big": refund(5000)})
    office.propose({"theirs": refund(2000)}, tenant="bigco")
    office.report(["early"])
    office.report(["theirs"], "failed", tenant="bigco")

    processor.write_policy(SECOND)
    read(connection, topics.AUDIT, until=lambda records: sum(r.json["kind"] == "policy" for r in records) == 4)
    review = {"id": "c", "type": "review", "tenant": "acme", "by": "ana", "proposal": "big", "decision": "approve"}
    digest = office.wait(["big"], "escalated")["big"]["digest"]
    office.send(topics.COMMANDS, [review | {"digest": digest, "actions": [refund(800)]}])
    office.report(["big"])
    amounts = {f"p-{number}": 1 + number * 37 % 200 for number in range(40)}
    office.propose({"unanswered": act("send_email"), "secret": act("set_password", user="ana", password=SECRET)})
    office.propose({id: refund(amount) for id, amount in amounts.items()})
    processor.kill()
    processor.start()
    office.report([*amounts, "secret"])
    office.wait(["unanswered"], "blocked")
    processor.kill()

    keys, export, lowered = tmp_path / "public.json", tmp_path / "audit.jsonl", tmp_path / "lowered.yaml"
    keys.write_bytes(encode(PublicKeys.of(keyring)))
    assert cli("audit", "export", "-o", export, *where(connection)).status == 0
    assert SECRET not in export.read_text() and "sensitive:" in export.read_text()
    lowered.write_text(SECOND.replace("limit: 10000", "limit: 4000"))
    used, expected = 900 + 800, []
    for id, amount in amounts.items():
        if used + amount > 4000:
            expected.append(id)
        else:
            used += amount

    for source in (where(connection), [export]):
        assert cli("audit", "verify", "--public-keys", keys, "--strict", *source).status == 0
        same = cli("backtest", "--policy", processor.policy_path, "--json", *source).json
        assert (same["changed"], same["proposals"], same["earlier_proposals"]) == (0, 42, 3)
        assert same["spend"][0]["charged_was"] == same["spend"][0]["charged_now"] == 800 + sum(amounts.values())
        (change,) = cli("backtest", "--policy", lowered, "--json", "--examples", 99, *source).json["changes"]
        assert (change["rules"], [example["id"] for example in change["examples"]]) == (["daily-refunds"], expected)
        assert "amount 5000 -> 800" in cli("explain", "big", *source).out

    partition, offset = produce(connection, topics.AUDIT, read(connection, topics.AUDIT)[-1].value, partition=0)
    (fault,) = cli("audit", "verify", "--public-keys", keys, "--json", *where(connection)).json["faults"]
    assert (fault["kind"], fault["partition"], fault["offset"]) == ("inserted", partition, offset)


class Writer:
    """Puts the core's audit records on the topic, one transaction at a time."""

    def __init__(self, connection):
        self._connection, self._engines = connection, [Engine(partition=n, partitions=2) for n in range(2)]
        self._now_ms = to_ms(datetime.now(UTC)) - 600_000
        for engine in self._engines:
            engine.load(parse_policy(FIRST), self._now_ms)

    def propose(self, id, action, tenant="acme", agent="support-7"):
        self._now_ms += 1_000
        value = encode({"id": id, "tenant": tenant, "agent": agent, "actions": [action]})
        self._engines[topics.home_partition(tenant, 2)].handle([Input(topics.PROPOSALS, value)], self._now_ms)
        return self

    async def commit(self, *, after_an_abort=False, **options):
        outputs = [o for engine in self._engines for o in engine.take().outputs if o.topic == topics.AUDIT]
        topic = self._connection.names.topic(topics.AUDIT)
        async with self._connection.producer(transactional_id=topic, retry_backoff_ms=5, **options) as producer:
            for end in [producer.abort_transaction] * after_an_abort + [producer.commit_transaction]:
                await producer.begin_transaction()
                await asyncio.gather(*[await producer.send(topic, o.value, partition=o.partition) for o in outputs])
                await end()


OTHER = next(f"t{n}" for n in range(99) if topics.home_partition(f"t{n}", 2) != topics.home_partition("acme", 2))


@pytest.fixture
def connection(make_connection):
    return make_connection(partitions=2)


async def test_the_search_skips_aborted_records_and_sees_into_compressed_ones(connection):
    writer = Writer(connection)
    await writer.propose("x", refund(1)).commit(after_an_abort=True)
    for number in range(200):
        writer.propose(f"other-{number}", refund(1))
    await writer.commit(after_an_abort=True, max_batch_size=2_000)
    await writer.propose("x", refund(2)).commit(compression_type="gzip")
    await writer.propose("x", refund(3), OTHER).commit()

    told = await explain(connection, "x")
    assert [(t.tenant, [e.result for e in t.events]) for t in told] == [
        ("acme", ["applied", "refused"]),
        (OTHER, ["applied"]),
    ]
    assert [t.tenant for t in await explain(connection, "x", OTHER)] == [OTHER]

    # The hook really drops batches: an upgrade of aiokafka must not quietly undo it.
    home = Place(topics.AUDIT, topics.home_partition("acme", 2))
    async with reading(connection) as reader:
        reader.skip_batches_without(b'"id":"x"')
        offsets = (await reader.offsets([home]))[home]
        unpacked = [record async for records, _ in reader.read(home, offsets) for record in records]
    assert any(b'"amount":2' in record.value for record in unpacked)
    assert len(unpacked) < 50


def test_a_backtest_is_the_same_however_many_processes_share_it(connection, cli, tmp_path):
    writer = Writer(connection)
    for number in range(8):
        writer.propose(f"p{number}", refund(600 + number), ("acme", OTHER)[number % 2])
    run(writer.commit())
    (policy := tmp_path / "policy.yaml").write_text(SECOND)

    options = "--policy", policy, "--json", "--examples", 6, *where(connection)
    alone, shared = (cli("backtest", "--jobs", jobs, *options).json for jobs in (1, 2))

    assert alone == shared
    assert [(change["count"], len(change["examples"])) for change in shared["changes"]] == [(8, 6)]
    assert (shared["queues"][0]["now"], shared["spend"][0]["held_was"]) == (8, 4828)


def test_tail_filters_and_merges_partitions_by_time(connection, cli):
    writer = Writer(connection).propose("a", refund(1)).propose("b", refund(5000), OTHER, "\x1b[2Jbot")
    run(writer.propose("c", act("dance")).propose("d", refund(2), OTHER).commit(after_an_abort=True))

    def ids(*filters):
        lines = cli("tail", "--no-follow", "--json", *filters, *where(connection)).out.splitlines()
        return "".join(json.loads(line).get("id", "-") for line in lines)

    assert ids() == "--abcd"
    assert (ids("--tenant", OTHER), ids("--agent", "support-*"), ids("--run", "c")) == ("bd", "acd", "c")
    assert (ids("--verdict", "block", "--verdict", "escalate"), ids("--rule", "auto-*")) == ("bc", "b")
    assert (ids("--action", "refund", "--tenant", "acme"), ids("--kind", "policy")) == ("a", "--")
    assert (ids("--since", "1h"), ids("--since", "1m")) == ("--abcd", "")
    assert "<U+001B>[2Jbot" in cli("tail", "--no-follow", *where(connection)).out
    assert "use one of approve" in cli("tail", "--verdict", "blocked", *where(connection)).err


async def test_tail_follows_from_now(connection):
    writer, following = Writer(connection), asyncio.Event()
    await writer.propose("before", refund(1)).commit()

    async def first_seen():
        async for found in watch(connection, Filter(), on_following=following.set):
            if found:
                return [record.id for record, _ in found]
        return None

    seen = asyncio.create_task(first_seen())
    await asyncio.wait_for(following.wait(), 60)
    await writer.propose("after", refund(1)).commit(after_an_abort=True)
    assert await asyncio.wait_for(seen, 60) == ["after"]


def test_expired_history_is_named_and_a_terminal_shows_progress(connection, cli):
    run(Writer(connection).propose("old", refund(1)).propose("new", refund(1)).commit())
    admin, home = connect(connection), topics.home_partition("acme", 2)
    for deleted in admin.delete_records([TopicPartition(connection.names.topic(topics.AUDIT), home, 2)]).values():
        deleted.result(60)
    gone = cli("explain", "old", *where(connection))
    assert gone.status == 2 and "may have expired" in gone.err

    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "supervisor_stream", "audit", "verify", *where(connection)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.write(terminal, b"\n")
    drawn = os.read(screen, 65_536)
    os.close(screen)
    os.close(terminal)
    assert done.returncode == 0 and f"NOTICE expired: partition {home}, record 2".encode() in done.stdout
    assert b"Verifying" in drawn


def test_missing_topics_are_named_and_an_earlier_export_is_kept(make_connection, cli, tmp_path):
    (export := tmp_path / "audit.jsonl").write_text("last week's")
    ran = cli("audit", "export", "-o", export, *where(make_connection(create=False)))
    assert ran.status == 2 and "topics create" in ran.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["last week's"]
