"""The Java example: built as its README says, then run against the real broker and processor."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from aiokafka import TopicPartition

from supervisor_stream import BlockingWorker
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import sign_input
from tests.sdk.grants import Office, echo, grant, without_joins
from tests.support import kafka as broker
from tests.support.programs import Background, run
from tests.support.tools import ROOT, require

EXAMPLE = ROOT / "examples/java-executor"
KEYRING = Keyring.create()
# More than a pipe holds, so a refund to this customer stays under way until the test reads its output.
SLOW_CUSTOMER = "c" * 200_000


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    maven, _, _ = require("mvn"), require("javac"), require("java")
    root = tmp_path_factory.mktemp("java")
    project = root / EXAMPLE.relative_to(ROOT)
    shutil.copytree(EXAMPLE, project, ignore=shutil.ignore_patterns("target", ".*"))
    shutil.copytree(ROOT / "schemas", root / "schemas")
    run(maven, "-B", "-q", "package", cwd=project, env={"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"})
    return project / "target"


@pytest.fixture
def java(target):
    return ["java", "-XX:TieredStopAtLevel=1", "-jar", target / "executor.jar"]


@pytest.fixture
def office(java, connection, tmp_path):
    return Office(connection, tmp_path, KEYRING)


def settings(connection, role="executor", **limits):
    key = codec.encode(KEYRING.issue(role, **limits)).decode()
    return connection.env() | {f"SUPERVISOR_{role.upper()}_KEY": key}


def refund(id, amount=1, *, customer=None, **options):
    """They share a run, and so a partition: once one is reported, those before it have been dealt with."""
    return grant(id, args={"customer": customer or id, "amount": amount}, run="ticket", **options)


def issue(office, *grants):
    broker.run(office.issue(*grants))


def statuses(office, last):
    found = broker.read(office.connection, topics.OUTCOMES, until=lambda found: last in [r.json["id"] for r in found])
    return [(record.json["id"], record.json["status"]) for record in without_joins(found)]


def effects(executor):
    return [line for line in executor.output.splitlines() if line.startswith(("refunded", "emailed"))]


def approve_for(connection, amount):
    case = broker.read(connection, topics.ESCALATIONS, count=1)[0].json
    case["actions"][0]["args"]["amount"] = amount
    review = {"id": "review-1", "type": "review", "by": "ana", "proposal": case["id"], "decision": "approve"}
    review |= {field: case[field] for field in ("tenant", "digest", "actions")}
    value = codec.encode(review | {"created_at": datetime.now(UTC)})
    signed = sign_input(KEYRING.issue("console"), topics.COMMANDS, connection.prefix, value)
    broker.produce(connection, topics.COMMANDS, value, key=case["tenant"], headers=signed)


@contextmanager
def in_mid_refund(office, *command, **options):
    environment = os.environ | settings(office.connection)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            issue(office, refund("slow", customer=SLOW_CUSTOMER, **options))
            assert process.stdout.read(8) == b"refunded"
            yield process
        finally:
            process.kill()


async def abort(connection, record):
    async with connection.producer(transactional_id=f"{connection.prefix}aborter") as producer:
        await producer.begin_transaction()
        topic, headers = connection.names.topic(topics.APPROVED), list(record.headers.items())
        await producer.send_and_wait(topic, record.value, record.key, record.partition, headers=headers)
        await producer.abort_transaction()


async def reset_offsets(connection):
    async with connection.consumer(group_id=connection.names.executor_group("payments")) as consumer:
        partitions = [TopicPartition(connection.names.topic(topics.APPROVED), number) for number in range(4)]
        consumer.assign(partitions)
        await consumer.commit(dict.fromkeys(partitions, 0))


def test_the_build_checks_the_published_vectors(target):
    suite = ElementTree.parse(target / "surefire-reports/TEST-example.VectorsTest.xml").getroot()
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "0", "0", "0"]


def test_r1_a_reviewer_approves_800_of_5000_and_java_refunds_it_then_sends_the_email(java, connection, start_processor):
    with Background(*java, env=settings(connection, names=("payments",))) as executor:
        start_processor(connection, EXAMPLE / "policy.yaml", keyring=KEYRING)
        with Background(sys.executable, EXAMPLE / "agent.py", env=settings(connection, "worker")) as agent:
            agent.wait_for("is escalated: A refund of 5000")
            executor.wait_for("Ready")
            assert effects(executor) == []

            approve_for(connection, 800)

            agent.wait_for("succeeded [{'refunded': 800, ")
        with BlockingWorker(agent="support-7", connection=connection, key=KEYRING.issue("worker")) as worker:
            assert worker.propose([("refund", {"customer": "c-0", "amount": 5})]).findings[0].rule == "closed-account"
            listed = worker.wait(worker.propose([("list_payments", {"limit": 40_000})]).id)
        assert [row["number"] for row in listed.results[0].result] == list(range(40_000))
        assert effects(executor) == ['refunded 800 to "c-9"', 'emailed "c-9@example.com"']
    assert len(broker.read(connection, topics.BLOCKED)) == 1
    assert [r.json["part"] for r in broker.read(connection, topics.OUTCOMES) if "part" in r.json] == [0, 1, 2]


def test_e5_only_a_genuine_grant_runs_and_only_once(java, office):
    genuine, altered = office.record(refund("genuine")), office.record(refund("altered", 800))
    elsewhere = office.record(refund("elsewhere"))
    refused = [
        ("its signature is missing or wrong", office.record(refund("forged"), Keyring.create())),
        ("its signature is missing or wrong", replace(altered, value=altered.value.replace(b":800", b":5000"))),
        ("its signature is missing or wrong", replace(office.record(refund("unsigned")), headers={})),
        ("its signature is missing or wrong", office.record(refund("garbled"), **{"supervisor-signature": b"!"})),
        ("it is not a grant", replace(genuine, value=b"\xff[")),
        ("it is not a grant", replace(genuine, value=None)),
        ("it is not on its run's partition", replace(elsewhere, partition=(elsewhere.partition + 1) % 4)),
        ("our key may not report for its tenant", office.record(refund("stranger", tenant="acorn"))),
        ("it may be a copy", genuine),
    ]
    with Background(*java, env=settings(office.connection, tenants=("big co", "acm*"))) as executor:
        broker.run(abort(office.connection, office.record(refund("aborted"))))
        issue(office, genuine, refund("theirs", executor="shipping"))
        places = broker.produce_all(office.connection, topics.APPROVED, [record for _, record in refused])
        issue(office, refund("last"))

        for (cause, _), (partition, offset) in zip(refused, places, strict=True):
            executor.wait_for(f"approved/{partition}/{offset}: {cause}.", 60)
        assert statuses(office, "last") == [("genuine", "succeeded"), ("last", "succeeded")]
        assert effects(executor) == ['refunded 1 to "genuine"', 'refunded 1 to "last"']


def test_an_outcome_claims_only_what_is_certain_and_money_stays_exact(java, office):
    trace = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    # It was there before the group was, so a group since deleted may have run it.
    issue(office, refund("doubtful", at=datetime.now(UTC) - timedelta(hours=1)))
    with Background(*java, env=settings(office.connection)) as executor:
        executor.wait_for("may have run before")
        issue(
            office,
            refund("late", ttl_s=0),
            refund("declined", Decimal("0.001")),
            grant("no-tool", "wire", run="ticket"),
            grant("threw", "send_email", run="ticket"),
            office.record(refund("exact", Decimal("12345678901234567.10")), traceparent=trace),
        )

        assert dict(statuses(office, "exact")) == {
            "late": "expired",
            "declined": "failed",
            "no-tool": "failed",
            "threw": "unknown",
            "exact": "succeeded",
        }
        assert effects(executor) == ['refunded 12345678901234567.10 to "exact"']
    exact = broker.read(office.connection, topics.OUTCOMES)[-1]
    assert b'"refunded":12345678901234567.10' in exact.value and exact.headers["traceparent"] == trace


def test_e1_a_refund_that_a_crash_cut_short_is_not_run_again_nor_is_its_copy(java, office, tmp_path):
    # With a fixed member id, the successor need not wait out the dead one's session.
    (properties := tmp_path / "kafka.properties").write_text("group.instance.id=one\n")
    with in_mid_refund(office, *java, properties) as crashing:
        crashing.kill()

    issue(office, *broker.read(office.connection, topics.APPROVED), refund("next"))
    with Background(*java, properties, env=settings(office.connection)) as successor:
        assert statuses(office, "next") == [("next", "succeeded")]
        assert effects(successor) == ['refunded 1 to "next"']


def test_e3_a_stop_finishes_the_refund_in_hand_and_a_reset_of_offsets_does_not_repeat_it(java, office):
    with in_mid_refund(office, *java) as stopping:
        stopping.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            stopping.wait(1)
        stopping.communicate(timeout=60)
    assert statuses(office, "slow") == [("slow", "succeeded")]

    broker.run(reset_offsets(office.connection))  # the broker allows this only once the executor has left its group
    with Background(*java, env=settings(office.connection)) as successor:
        successor.wait_for("Ready")
        issue(office, *broker.read(office.connection, topics.APPROVED), refund("next"))
        assert statuses(office, "next") == [("slow", "succeeded"), ("next", "succeeded")]
        assert effects(successor) == ['refunded 1 to "next"']


def test_a_first_start_heeds_a_recall_and_a_deleted_group_runs_nothing_again(java, office):
    first, halted = refund("first", echoes_joins=True), refund("halted", echoes_joins=True)
    partition = office.record(first).partition
    issue(office, first, halted, office.recall(halted))
    with Background(*java, env=settings(office.connection)) as executor:
        # The first join only asks the time.
        join = broker.read(office.connection, topics.OUTCOMES, count=2)[1].json["join"]
        assert join["partitions"] == [partition] and effects(executor) == []
        issue(office, office.notice(echo(join["group"], partition=partition), partition))
        assert statuses(office, "halted") == [("first", "succeeded"), ("halted", "expired")]
        assert effects(executor) == ['refunded 1 to "first"'] and "Refused" not in executor.output

    office.delete_group()
    with Background(*java, env=settings(office.connection)) as successor:
        successor.wait_for("Ready")
        issue(office, refund("next"))
        assert statuses(office, "next")[2:] == [("first", "unknown"), ("halted", "unknown"), ("next", "succeeded")]
        assert effects(successor) == ['refunded 1 to "next"']


def test_a_tool_that_hangs_is_unknown_at_its_timeout_and_its_late_outcome_is_reported(java, office):
    with in_mid_refund(office, *java, timeout_ms=200) as executor:
        assert statuses(office, "slow") == [("slow", "unknown")]
        executor.stdout.readline()
        assert broker.run(office.statuses(2)) == [("slow", "succeeded"), ("slow", "unknown")]


def test_a_look_up_does_not_wait_behind_its_run_and_a_result_past_its_limit_becomes_a_note(java, office):
    with in_mid_refund(office, *java):
        customer = grant("customer", "get_customer", {"id": "c-4"}, run="ticket", fact="customer")
        late = grant("late", "get_customer", {"id": "c-4"}, run="ticket", fact="customer", ttl_s=0)
        large = grant("large", "list_payments", {"limit": 20_000}, run="ticket", fact="payments")
        halted = grant("halted", "get_customer", {"id": "c-4"}, run="ticket", fact="customer")
        issue(office, refund("waiting"), late, customer, customer, large, office.recall(halted))
        broker.run(office.outcome_records(2))
        time.sleep(1)  # a recall takes this long to bind
        issue(office, halted)
        found = {record.json["id"]: record.json for record in broker.run(office.outcome_records(3))}
        assert broker.run(office.statuses()) == [
            ("customer", "succeeded"),
            ("halted", "expired"),
            ("large", "succeeded"),
        ]
    assert (found["customer"]["fact"], found["customer"]["result"]) == ("customer", {"id": "c-4", "closed": False})
    assert "262144 bytes" in found["large"]["result"]["omitted"]
    assert found["large"]["result"]["beginning"].startswith('[{"number":0,"amount":49.90}')


def test_it_does_not_start_with_the_wrong_key_or_prefix(java, make_connection):
    connection = make_connection(create=False)
    assert "keys issue executor" in run(*java, code=2, env=connection.env())
    assert "for the executor payments" in run(*java, code=2, env=settings(connection, names=("shipping",)))
    unsealed = re.sub(r',"seals":.*', "}", settings(connection)["SUPERVISOR_EXECUTOR_KEY"])
    assert "keys issue executor" in run(*java, code=2, env={"SUPERVISOR_EXECUTOR_KEY": unsealed})
    assert "there is no topic" in run(*java, code=2, env=settings(connection))
