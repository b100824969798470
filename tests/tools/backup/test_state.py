"""Export, import and an accepted loss, through the commands and on real brokers."""

import json

import pytest

from supervisor_stream import BlockingWorker
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.tools.cluster.topics import create_topics
from tests.processor.story import ask, assert_stops_saying, audited, delete_before, policy, proposal, reply_to, send
from tests.support.kafka import delete_topics, read, wait_until
from tests.support.programs import COMMAND, run

POLICY = policy(100, "rules: [{id: odd, action: pay, when: args.amount == 7, then: escalate}]")
TENANTS = [f"tenant-{number}" for number in range(6)]
DIE_BEFORE_THE_LAST_WRITE = """
import os
from supervisor_stream.cli import main
from supervisor_stream.processor.writer import Writer
write = Writer.write
async def dying(self, batch, checkpoint):
    return await write(self, batch, checkpoint) if checkpoint.keys < 0 else os._exit(9)
Writer.write = dying
main()
"""


def state(connection, *words, code=0):
    return run(*COMMAND, "state", *words, env=connection.env(), code=code)


def notes(connection):
    return [record for record in audited(connection) if record["kind"] == "note"]


@pytest.fixture
def spent(make_connection, start_processor):
    """A stopped processor whose tenant `acme` has spent its whole budget."""
    processor = start_processor(make_connection(partitions=1), POLICY)
    assert ask(processor.connection, proposal("all", 100)) == "approved"
    processor.stop()
    return processor


def test_spend_holds_halts_and_escalations_move_to_another_cluster_and_partition_count(
    make_connection, secured_kafka, start_processor, tmp_path
):
    old = make_connection(partitions=2)
    processor = start_processor(old, POLICY)
    for tenant in TENANTS:
        send(old, *(proposal(f"{tenant}-{id}", n, tenant) for id, n in [("paid", 50), ("held", 30), ("open", 7)]))
        reply_to(old, f"{tenant}-open", "escalated")
        send(old, {"id": f"{tenant}-paid", "tenant": tenant, "step": 0, "status": "succeeded"}, topic="outcomes")
        reply_to(old, f"{tenant}-paid", "succeeded")
    halts = [{"id": "h1", "tenant": "*", "agent": "rogue"}, {"id": "h2", "tenant": "stopped"}]
    send(old, *({"type": "halt", "by": "ops"} | halt for halt in halts), topic="commands")
    wait_until(lambda: sum(record["kind"] == "command" for record in audited(old)) == 3)
    digests = {record.json["tenant"]: record.json["digest"] for record in read(old, "escalations")}
    file = tmp_path / "state.jsonl"
    assert "this is a backup" in state(old, "export", file)
    processor.stop()
    assert "backup" not in state(old, "export", file)

    roles = secured_kafka.deploy(partitions=5)
    assert "7 tenants into 5 partitions" in state(roles["admin"], "import", file, "--unsigned", "--by", "ops")
    assert "from 5 partitions" in state(roles["admin"], "export", tmp_path / "again.jsonl")
    start_processor(roles["processor"], POLICY)
    new = secured_kafka.as_plain_user("root", roles["admin"].prefix)

    assert ask(new, proposal("halted", 1, "stopped")) == "blocked"
    for tenant in TENANTS:
        assert ask(new, proposal(f"{tenant}-rogue", 1, tenant, agent="rogue")) == "blocked"
        assert ask(new, proposal(f"{tenant}-paid", 50, tenant)) == "succeeded"
        assert ask(new, proposal(f"{tenant}-over", 21, tenant)) == "blocked"
        # The hold came along: releasing it frees exactly its 30.
        send(new, {"id": f"{tenant}-held", "tenant": tenant, "step": 0, "status": "failed"}, topic="outcomes")
        reply_to(new, f"{tenant}-held", "failed")
        review = {"id": "r", "type": "review", "tenant": tenant, "by": "ana", "decision": "approve"}
        send(new, review | {"proposal": f"{tenant}-open", "digest": digests[tenant]}, topic="commands")
        reply_to(new, f"{tenant}-open", "approved")
        assert ask(new, proposal(f"{tenant}-too-much", 44, tenant)) == "blocked"
        assert ask(new, proposal(f"{tenant}-the-rest", 43, tenant)) == "approved"
    assert len(read(new, "approved")) == 2 * len(TENANTS)
    assert ["ops imported" in note["reason"] for note in notes(new)] == [True] * 5


def test_a_backup_replaces_a_lost_changelog_and_the_signed_chain_goes_on(make_connection, start_processor, tmp_path):
    connection, keyring = make_connection(partitions=1), Keyring.create()
    processor = start_processor(connection, POLICY, keyring=keyring)
    keys = ["--keyring", processor.keyring_path]

    def pay(amount, **options):
        with BlockingWorker("a", connection=connection, key=keyring.issue("worker")) as worker:
            return worker.propose([{"name": "pay", "args": {"amount": amount}}], timeout=60, **options).state

    assert pay(60) == "approved"
    state(connection, "export", file := tmp_path / "state.jsonl")
    assert pay(10, id="after-the-backup") == "approved"
    assert "still has processors" in state(connection, "import", file, *keys, code=2)
    processor.stop()
    assert "already has state" in state(connection, "import", file, *keys, code=2)
    delete_topics(connection, [topics.CHANGELOG])
    wait_until(lambda: create_topics(connection).created)

    state(connection, "import", file, *keys)
    processor.start()
    assert (pay(31), pay(30)) == ("blocked", "approved")
    assert [record.json["id"] for record in read(connection, "approved")].count("after-the-backup") == 1
    (public := tmp_path / "public.json").write_text(run(*COMMAND, "keys", "public", *keys))
    run(*COMMAND, "audit", "verify", "--public-keys", public, env=connection.env())


def test_a_damaged_export_is_refused_before_anything_is_written(spent, connection, tmp_path):
    state(spent.connection, "export", file := tmp_path / "state.jsonl")
    whole = file.read_bytes()
    lines = whole.splitlines(keepends=True)
    assert b'"held":100' in whole
    for damaged, cause in [
        (whole.replace(b'"held":100', b'"held":1'), "has been changed"),
        (b"".join(lines[:-1]), "last line is missing"),
        (whole[: len(lines[0]) + 20], "at line 2"),
        (whole.replace(b'"v":1', b'"v":2', 1), "format 2"),
        (b"version: 1\n", "not an export"),
    ]:
        file.write_bytes(damaged)
        assert cause in state(connection, "import", file, "--unsigned", code=2)
    assert read(connection, topics.CHANGELOG) == read(connection, "audit") == []

    file.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert json.loads(state(connection, "import", file, "--unsigned", "--json"))["tenants"] == 1


def test_an_import_that_was_interrupted_stops_the_processor_until_it_is_repeated(spent, tmp_path):
    connection = spent.connection
    state(connection, "export", file := tmp_path / "state.jsonl")
    words = ["import", file, "--unsigned", "--replace"]
    run(COMMAND[0], "-c", DIE_BEFORE_THE_LAST_WRITE, "state", *words, env=connection.env(), code=9)
    assert_stops_saying(spent.start(wait=False), "never finished")
    state(connection, *words)
    spent.start()
    assert ask(connection, proposal("more", 1)) == "blocked"


def test_accepting_a_lost_changelog_is_audited_and_rebuilds_the_spend(spent):
    connection = spent.connection
    accept = ["accept-loss", "--unsigned", "--by", "ops", "--reason", "no backup"]
    assert "Nothing is missing" in state(connection, *accept)
    delete_topics(connection, [topics.CHANGELOG])
    wait_until(lambda: create_topics(connection).created)
    assert "is empty" in state(connection, "export", code=2)

    assert "recorded on audit" in state(connection, *accept)
    spent.start()
    assert ask(connection, proposal("afresh", 1)) == "blocked"
    assert reply_to(connection, "afresh")["findings"][0]["rule"] == "spend"
    assert [record.json["id"] for record in read(connection, "approved")] == ["all"]
    assert [note["reason"] for note in notes(connection)] == ["ops accepted a loss: no backup"]


def test_accepting_lost_input_keeps_the_budgets_and_judges_what_is_left(spent):
    connection = spent.connection
    send(connection, proposal("lost", 1))
    delete_before(connection, "proposals")
    send(connection, proposal("left", 1))
    assert "offsets 1 to 1 were deleted" in state(connection, "accept-loss", "--unsigned", "--reason", "retention")
    spent.start()
    assert reply_to(connection, "left")["findings"][0]["rule"] == "spend"
