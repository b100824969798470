"""The processor goes by the broker's time, whatever its own clock or a sender says."""

import time
from datetime import UTC, datetime, timedelta

from supervisor_stream.protocol import topics
from tests.processor.story import ask, audited, policy, proposal, reply_to, send
from tests.support.kafka import Record, produce_all, read

DAY_S = 86_400
REVIEWED = policy(
    more="rules: [{id: ask, action: look, when: 'true', then: escalate}]\nqueues: {default: {timeout: 30m}}"
)
LOOK = [{"name": "look", "args": {}}]

# The file `ahead` says by how many seconds. aiokafka's compiled builder would read the real clock.
WRONG_CLOCK = """
import os, pathlib, time
os.environ["AIOKAFKA_NO_EXTENSIONS"] = "1"
real_ns = time.time_ns
time.time_ns = lambda: real_ns() + int(pathlib.Path("../ahead").read_text()) * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


def test_a_processors_clock_may_be_wrong_from_the_start_and_jump_by_any_amount(
    make_connection, start_processor, tmp_path
):
    def set_clock(ahead_s):
        (draft := tmp_path / "draft").write_text(str(ahead_s))
        draft.replace(tmp_path / "ahead")

    def fresh(id, **fields):
        now = datetime.now(UTC)
        return proposal(id, created_at=now.isoformat(), decide_by=(now + timedelta(minutes=5)).isoformat(), **fields)

    connection, began_s = make_connection(partitions=1), time.time()
    set_clock(30 * DAY_S)
    processor = start_processor(connection, REVIEWED, prelude=WRONG_CLOCK, wait=False).wait_ready(40)
    assert ask(connection, fresh("waiting", actions=LOOK)) == "escalated"

    for ahead_s in (48 * 60, 0, -30 * DAY_S, 30 * DAY_S):
        set_clock(ahead_s)
        assert ask(connection, fresh(f"at{ahead_s}")) == "approved"

    assert reply_to(connection, "waiting")["state"] == "escalated"
    times_s = [datetime.fromisoformat(record["at"]).timestamp() for record in audited(connection)]
    times_s += [record.timestamp_ms / 1000 for record in read(connection, "audit") + read(connection, "approved")]
    assert began_s < min(times_s) <= max(times_s) <= time.time()
    assert 'latency_seconds_bucket{le="60.0"} 5' in processor.get("/metrics")[1]


def test_a_senders_timestamp_is_never_taken_for_the_brokers(make_connection, start_processor):
    connection = make_connection(partitions=1, settings={"proposals": {"message.timestamp.type": "CreateTime"}})
    tell = """
    from supervisor_stream.core.engine import Engine
    handle = Engine.handle

    def telling(self, inputs, now_ms, should_stop):
        print(inputs[0].topic, "written at", inputs[0].written_ms, flush=True)
        return handle(self, inputs, now_ms, should_stop)

    Engine.handle = telling
    """
    processor = start_processor(connection, policy(), prelude=tell)
    produce_all(connection, "proposals", [Record(proposal("p"), timestamp_ms=int(time.time() + 3_000) * 1000)])
    reply_to(connection, "p")
    send(connection, {"id": "h", "type": "halt", "tenant": "acme", "by": "ops"}, topic="commands")

    processor.wait_log(f"commands written at {read(connection, 'commands')[0].timestamp_ms}")
    assert "proposals written at None" in processor.log
    assert datetime.fromisoformat(audited(connection)[1]["at"]) <= datetime.now(UTC)


def test_an_idle_processor_corrects_a_drifting_clock_and_writes_only_to_the_changelog(make_connection, start_processor):
    drift = """
    import os
    from supervisor_stream.kafka import clock
    from supervisor_stream.processor import session, writer
    session.IDLE_CHECKPOINT_S, session.IDLE_CLOCK_MS, writer.SET_CLOCK_EVERY_MS = 0.1, 100, 100
    steady_ms = clock.steady_ms
    clock.steady_ms = writer.steady_ms = lambda: steady_ms() - 600_000 * (not os.path.exists("drifted"))
    """
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy(), prelude=drift)
    (processor.directory / "drifted").touch()
    read(connection, topics.CHANGELOG, count=len(read(connection, topics.CHANGELOG)) + 3)
    assert [record["kind"] for record in audited(connection)] == ["policy"]

    assert ask(connection, proposal("p")) == "approved"
    ahead = datetime.fromisoformat(audited(connection)[-1]["at"]) - datetime.now(UTC)
    assert ahead < timedelta(minutes=1)
