"""A repair that meets a second mishap must still grant nothing twice, and lose nothing more."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from supervisor_stream.processor.checkpoint import CHECKPOINT_KEY
from supervisor_stream.processor.writer import Writer
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.backup.partitions import StateReader
from supervisor_stream.tools.backup.restore import accept_loss, import_state
from supervisor_stream.tools.cluster.topics import create_topics
from tests.processor.story import ask, delete_before, proposal, reply_to, send
from tests.support.kafka import delete_topics, produce, read, wait_until
from tests.support.programs import COMMAND, run
from tests.tools.backup.test_state import DIE_BEFORE_THE_LAST_WRITE, POLICY, notes, state


@pytest.fixture
def processor(make_connection, start_processor):
    return start_processor(make_connection(partitions=1), POLICY)


def lose(connection, *names):
    delete_topics(connection, names)
    created = set()
    wait_until(lambda: created.update(create_topics(connection).created) or len(created) == len(names))


def resume_all(connection):
    send(connection, {"id": "go", "type": "resume", "tenant": "*", "by": "ops"}, topic="commands")
    wait_until(lambda: any(record.json.get("command") == "go" for record in read(connection, "audit")))


def granted(connection):
    return [record.json["id"] for record in read(connection, "approved") if record.json["executor"]]


def test_a_review_is_not_applied_again_when_audit_was_lost_with_the_changelog(processor, tmp_path):
    connection = processor.connection
    assert ask(connection, proposal("open", 7)) == "escalated"
    state(connection, "export", file := tmp_path / "state.jsonl")
    review = {"id": "r", "type": "review", "tenant": "acme", "by": "ana", "decision": "approve", "proposal": "open"}
    send(connection, review | {"digest": read(connection, "escalations")[0].json["digest"]}, topic="commands")
    reply_to(connection, "open", "approved")
    processor.stop()
    lose(connection, topics.CHANGELOG, topics.AUDIT)

    assert "Partition 0 opens halted" in state(connection, "import", file, "--unsigned")
    processor.start()
    assert reply_to(connection, "open", "blocked")["forgotten"]
    assert ask(connection, proposal("halted", 1)) == "blocked"
    resume_all(connection)
    assert ask(connection, proposal("next", 1)) == "approved"
    assert granted(connection) == ["open", "next"]


def test_a_repair_from_a_machine_with_a_slow_clock_grants_no_resend_again(processor, monkeypatch):
    connection = processor.connection
    paid = proposal("paid", 10, created_at=datetime.now(UTC).isoformat())
    assert ask(connection, paid) == "approved"
    processor.stop()
    lose(connection, topics.CHANGELOG, topics.AUDIT)

    time_ns = time.time_ns
    with monkeypatch.context() as slow:
        slow.setattr(time, "time_ns", lambda: time_ns() - 240 * 10**9)
        slow.setattr(time, "time", lambda: time.time_ns() / 10**9)
        asyncio.run(accept_loss(connection, None, by="ops", why="no backup"))
    processor.start()
    resume_all(connection)
    send(connection, paid)
    assert ask(connection, proposal("next", 1)) == "approved"
    assert granted(connection) == ["paid", "next"]
    assert reply_to(connection, "paid")["forgotten"]


def test_nothing_is_written_if_a_processor_judged_while_the_state_was_being_read(processor, monkeypatch, tmp_path):
    connection, fence = processor.connection, Writer.fence
    state(connection, "export", file := tmp_path / "state.jsonl")

    async def between_two_restarts(reader):
        pass

    async def after_a_verdict(writer):
        assert await asyncio.to_thread(ask, connection, proposal("meanwhile", 100)) == "approved"
        await asyncio.to_thread(processor.stop)
        await fence(writer)

    monkeypatch.setattr(StateReader, "require_no_processors", between_two_restarts)
    monkeypatch.setattr(Writer, "fence", after_a_verdict)
    with pytest.raises(SupervisorError, match="Nothing was written"):
        asyncio.run(import_state(connection, file, None, by="ops", replace=True))
    assert notes(connection) == []


def test_accepting_lost_input_can_be_interrupted_without_losing_what_is_left(processor):
    connection = processor.connection
    processor.stop()
    send(connection, proposal("lost", 1))
    delete_before(connection, "proposals")
    send(connection, proposal("left", 1))
    words = ["accept-loss", "--unsigned", "--reason", "retention"]
    run(COMMAND[0], "-c", DIE_BEFORE_THE_LAST_WRITE, "state", *words, env=connection.env(), code=9)

    state(connection, *words)
    processor.start()
    assert ask(connection, proposal("next", 1)) == "approved"
    assert granted(connection) == ["left", "next"]


@pytest.mark.parametrize("key", [CHECKPOINT_KEY, b"stray"], ids=["checkpoint", "entry"])
def test_a_backup_replaces_a_changelog_that_something_else_wrote_to(processor, tmp_path, key):
    connection = processor.connection
    assert ask(connection, proposal("all", 100)) == "approved"
    processor.stop()
    state(connection, "export", file := tmp_path / "state.jsonl")
    produce(connection, topics.CHANGELOG, b"not ours", key=key)
    assert "import a backup" in state(connection, "accept-loss", "--unsigned", "--reason", "damage", code=2)

    state(connection, "import", file, "--unsigned", "--replace")
    processor.start()
    assert ask(connection, proposal("more", 1)) == "blocked"
