"""Ways in which this design has gone wrong under stress, each brought about on purpose."""

import time

from aiokafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewPartitions

from supervisor_stream.kafka.admin import connect
from supervisor_stream.processor.checkpoint import CHECKPOINT_KEY
from supervisor_stream.processor.writer import Writer
from supervisor_stream.protocol import topics
from tests.processor.story import (
    ask,
    assert_one_verdict_each,
    assert_stops_saying,
    audited,
    delete_before,
    policy,
    proposal,
    reply_to,
    send,
    stored,
    tenant_on,
    verdicts,
)
from tests.support.kafka import read, run, wait_until

# Small fetches, and a first restore that never sees its barrier.
STALL_IN_THE_FIRST_RESTORE = """
import logging
from supervisor_stream.processor import faust_app, restore
faust_app.MAX_INPUT_MESSAGE_BYTES = 20_000
apply, stalled = restore.Restored.apply, []

def half(self, records, barrier):
    if not stalled:
        stalled.append(self)
        apply(self, records[:-1], barrier)
        logging.getLogger("supervisor_stream").info("stalled")
    elif self is not stalled[0]:
        apply(self, records, barrier)

restore.Restored.apply = half
"""


def test_a_rebalance_during_a_restore_loses_no_key_and_holds_up_no_other_partition(make_connection, start_processor):
    connection = make_connection(partitions=2)
    tenants = [tenant_on(number, 2) for number in range(2)]
    first = start_processor(connection, policy(limit=1000))
    send(connection, *(proposal(f"{tenant}-{n}", 1, tenant) for tenant in tenants for n in range(1000)))
    read(connection, "approved", count=2000)
    first.stop()

    stalled = start_processor(connection, policy(limit=1000), prelude=STALL_IN_THE_FIRST_RESTORE, wait=False)
    stalled.wait_log("stalled")
    stalled.wait_log("The partition is open")
    stalled.wait_for(lambda: stalled.get("/readyz")[1].startswith("restoring partitions"))
    first.start().stop()
    stalled.wait_for(lambda: stalled.events("has assigned")[-1]["partitions"] == [0, 1] and stalled.ready)

    assert [ask(connection, proposal(f"{tenant}-more", 1, tenant)) for tenant in tenants] == ["blocked", "blocked"]
    assert {event["keys"] for event in stalled.events("The partition is open")} == {1003}


def test_an_owner_paused_mid_transaction_commits_nothing_and_forgets_what_it_knew(make_connection, start_processor):
    pause_before_committing_a_grant = """
    import os, signal
    from supervisor_stream.processor.writer import Writer
    write, commit = Writer.write, Writer.commit

    async def pause(self):
        Writer.write, Writer.commit = write, commit
        print("pausing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        await commit(self)

    async def watched(self, batch, checkpoint):
        if any(output.topic == "approved" for output in batch.outputs):
            Writer.commit = pause
        await write(self, batch, checkpoint)

    Writer.write = watched
    """
    connection = make_connection(partitions=1)
    old = start_processor(connection, policy(), prelude=pause_before_committing_a_grant)
    send(connection, proposal("first", 60))
    old.wait_log("pausing")
    new = start_processor(connection, policy())
    assert ask(connection, proposal("second", 40)) == "approved"

    # The old owner wakes, is refused, and waits for the group instead of fencing back.
    old.resume()
    old.wait_log("has assigned", count=2)
    old.wait_ready()
    assert "ProducerFenced" not in new.log
    new.stop()

    assert ask(connection, proposal("third", 1)) == "blocked"
    assert_one_verdict_each(verdicts(connection, 3), ["first", "second", "third"])
    assert old.events("The partition is open")[1]["restored"]


def test_state_is_kept_through_a_rebalance_only_if_nobody_else_has_written(make_connection, start_processor):
    connection = make_connection(partitions=1)
    owner = start_processor(connection, policy())
    assert ask(connection, proposal("first", 60)) == "approved"
    standby = start_processor(connection, policy())
    owner.wait_log("The partition is open", count=2)
    assert not owner.events("The partition is open")[-1]["restored"]

    # Say that an owner from long ago gets one late fence in.
    async def fence():
        writer = Writer(connection, 0)
        await writer.fence()
        await writer.barrier()
        await writer.close()

    run(fence())
    assert ask(connection, proposal("second", 40)) == "approved"
    assert ask(connection, proposal("third", 1)) == "blocked"
    assert owner.events("The partition is open")[-1]["restored"]
    assert 'transaction_failures_total{partition="0"} 1' in owner.get("/metrics")[1]
    assert "The partition is open" not in standby.log
    assert_one_verdict_each(verdicts(connection, 3), ["first", "second", "third"])


# Whether a question goes to a broker that has just died is chance, so here the first of each kind does.
FIRST_QUESTIONS_GO_UNANSWERED = """
from supervisor_stream.kafka.errors import unreachable
from supervisor_stream.processor.metadata import Metadata

def unanswered_once(name):
    ask, failures = getattr(Metadata, name), [unreachable("a dead broker", "no answer in time")]
    async def asking(*args):
        if failures:
            raise failures.pop()
        return await ask(*args)
    setattr(Metadata, name, asking)

unanswered_once("facts")
unanswered_once("ends")
"""


def test_a_start_outlasts_a_broker_that_has_just_died_but_not_for_ever(make_connection, start_processor):
    connection = make_connection(partitions=1)
    impatient = "from supervisor_stream.processor import processor\nprocessor.START_PATIENCE_S = 0"
    gives_up = start_processor(connection, policy(), prelude=FIRST_QUESTIONS_GO_UNANSWERED + impatient, wait=False)
    assert_stops_saying(gives_up, "Cannot reach Kafka at a dead broker")

    first = start_processor(connection, policy())
    assert ask(connection, proposal("before")) == "approved"
    assert first.stop() == 0
    # With a bad file it also asks whether a policy is stored.
    second = start_processor(connection, "rules: [", prelude=FIRST_QUESTIONS_GO_UNANSWERED)
    assert ask(connection, proposal("after")) == "approved"
    assert len(second.events("A broker does not answer")) == 2


def test_a_crash_inside_faust_ends_the_process(make_connection, start_processor):
    crash = """
    from faust.agents.manager import AgentManager
    async def broken(*_):
        raise ZeroDivisionError
    AgentManager.on_rebalance = broken
    """
    processor = start_processor(make_connection(partitions=1), policy(), prelude=crash, wait=False)
    assert processor.wait_exit() == 3
    assert "ZeroDivisionError" in processor.log


def test_an_assignment_of_unequal_topics_is_refused(make_connection, start_processor):
    connection = make_connection(partitions=1)
    never = "from supervisor_stream.processor import processor; processor.TOPIC_CHECK_S = 3600"
    running = start_processor(connection, policy(), prelude=never)
    standby = start_processor(connection, policy(), prelude=never)
    admin = connect(connection)
    for future in admin.create_partitions([NewPartitions(connection.names.topic("outcomes"), 2)]).values():
        future.result()
    wait_until(lambda: not (running.running and standby.running))
    assert_stops_saying(standby if running.running else running, "partitions")


def test_a_marker_after_the_last_input_does_not_look_like_a_loss_once_it_is_deleted(make_connection, start_processor):
    connection = make_connection(partitions=1)
    quick = "from supervisor_stream.processor import session; session.IDLE_CHECKPOINT_S = 0.2"
    processor = start_processor(connection, policy(), prelude=quick)

    async def abort_one():
        async with connection.producer(transactional_id=connection.prefix + "worker") as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(connection.names.topic("proposals"), b"{}")
            await producer.abort_transaction()

    run(abort_one())
    wait_until(lambda: stored(connection)[CHECKPOINT_KEY]["offsets"]["proposals"] == 2)
    processor.stop()
    delete_before(connection, "proposals")

    processor.start()
    assert ask(connection, proposal("after")) == "approved"
    assert read(connection, "blocked") == []


SLOW_CORE = """
import time
from supervisor_stream.core.engine import Engine
handle = Engine.handle

def slow(self, inputs, now_ms, should_stop):
    time.sleep(0.002 * len(inputs))
    return handle(self, inputs, now_ms, should_stop)

Engine.handle = slow
"""


def test_a_flood_holds_back_neither_other_partitions_nor_a_halt(make_connection, start_processor):
    connection = make_connection(partitions=2)
    flooder, neighbour = tenant_on(0, 2), tenant_on(1, 2)
    send(connection, *(proposal(f"p{n}", 0, flooder) for n in range(40_000)))  # 80 s of work
    start_processor(connection, policy(), prelude=SLOW_CORE)
    read(connection, "approved", count=1)

    assert ask(connection, proposal("bystander", 1, neighbour)) == "approved"
    send(connection, {"id": "stop", "type": "halt", "tenant": flooder, "by": "ops"}, topic="commands")
    assert read(connection, "blocked", count=1)[0].json["findings"][0]["rule"] == "halt"
    assert stored(connection)[CHECKPOINT_KEY]["offsets"]["proposals"] < 40_000


def set_max_message_bytes(connection, topic, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    admin = connect(connection)
    resource = ConfigResource("topic", connection.names.topic(topic), incremental_configs=[entry])
    for future in admin.incremental_alter_configs([resource]).values():
        future.result()


def test_a_rejected_send_publishes_nothing_and_fails_the_health_check(make_connection, start_processor):
    connection = make_connection(partitions=1, settings={"audit": {"max.message.bytes": "5000"}})
    impatient = "from supervisor_stream.processor import processor; processor.STUCK_AFTER_S = 2"
    processor = start_processor(connection, policy(), prelude=impatient)
    send(connection, proposal("p", intent="x" * 1_500, context={"note": "x" * 10_000}))

    processor.wait_log("MessageSizeTooLarge")
    processor.wait_for(lambda: processor.get("/healthz")[0] == 503)
    assert read(connection, "approved", isolation_level="read_uncommitted")
    assert read(connection, "approved") == []

    set_max_message_bytes(connection, "audit", 100_000)
    assert_one_verdict_each(verdicts(connection, 1), ["p"])
    processor.wait_for(lambda: processor.get("/healthz")[0] == 200)


def test_a_commit_whose_answer_is_lost_is_not_repeated_and_worn_producers_are_renewed(make_connection, start_processor):
    lose_an_answer = """
    from supervisor_stream.processor import writer
    writer.RENEW_AFTER_RECORDS = 1_500
    write = writer.Writer.write

    async def unlucky(self, batch, checkpoint):
        await write(self, batch, checkpoint)
        if any(output.topic == "approved" for output in batch.outputs):
            writer.Writer.write = write
            raise TimeoutError

    writer.Writer.write = unlucky
    """
    connection = make_connection(partitions=1)
    ids = [f"p{n}" for n in range(2000)]
    send(connection, *(proposal(id, 1) for id in ids))
    processor = start_processor(connection, policy(limit=1500), prelude=lose_an_answer, wait=False)

    found = verdicts(connection, len(ids))
    assert_one_verdict_each(found, ids)
    assert len(found["approved"]) == 1500
    assert [event["restored"] for event in processor.events("The partition is open")][:3] == [True, True, False]


# As if the broker that leads `commands` were slower than the others.
SLOW_COMMANDS = """
import asyncio
from supervisor_stream.kafka.feed import Feed
follow = Feed.follow

def late(self, place, offset, route):
    follow(self, place, offset, route)
    if place.topic.endswith("commands"):
        self.throttle(place, True)
        asyncio.get_running_loop().call_later(1, self.throttle, place, False)

Feed.follow = late
"""


def test_what_waited_in_the_log_comes_before_timers_and_proposals(make_connection, start_processor):
    text = policy(
        more="rules: [{id: ask, action: look, when: 'true', then: escalate}]\nqueues: {default: {timeout: 5s}}"
    )
    look = [{"name": "look", "args": {}}]
    connection = make_connection(partitions=1)
    processor = start_processor(connection, text)
    send(connection, proposal("answered", actions=look), proposal("ignored", actions=look))
    digest = read(connection, "escalations", count=2)[0].json["digest"]
    processor.stop()
    overdue_at = time.monotonic() + 5

    review = {"id": "r", "type": "review", "tenant": "acme", "by": "ana", "proposal": "answered", "digest": digest}
    halt = {"id": "h", "type": "halt", "tenant": "acme", "by": "ana", "action": "pay"}
    send(connection, proposal("late"))
    send(connection, review | {"decision": "approve"}, halt, topic="commands")
    time.sleep(max(0, overdue_at - time.monotonic()))

    processor.prelude = SLOW_COMMANDS
    processor.start()

    assert reply_to(connection, "ignored", "blocked")["findings"][-1]["rule"] == "review.timeout"
    assert reply_to(connection, "late")["findings"][0]["rule"] == "halt"
    assert [grant.json["id"] for grant in read(connection, "approved")] == ["answered"]


def test_a_halt_that_waited_in_the_log_comes_before_an_outcome(make_connection, start_processor):
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy())
    assert ask(connection, proposal("plan", actions=[{"name": "look", "args": {}}] * 2)) == "approved"
    processor.stop()

    send(connection, {"id": "h", "type": "halt", "tenant": "acme", "by": "ana"}, topic="commands")
    send(connection, {"id": "plan", "tenant": "acme", "step": 0, "status": "succeeded"}, topic="outcomes")
    processor.prelude = SLOW_COMMANDS
    processor.start()

    replies = read(connection, "replies", count=2)
    assert [reply.json["state"] for reply in replies] == ["approved", "blocked"]
    grant, recall = (record.json for record in read(connection, "approved"))
    assert (grant["step"], recall["recalled"]) == (0, [grant["idempotency_key"]])


def test_timers_fire_and_sweeps_keep_up_under_a_steady_stream(make_connection, start_processor):
    connection = make_connection(partitions=1)
    send(connection, *(proposal(f"p{n}", 1000) for n in range(2500)))
    start_processor(connection, policy(more="retention: 1s"), prelude=SLOW_CORE, wait=False)
    verdicts(connection, 2500)

    kinds = [record["kind"] for record in audited(connection)]
    assert "proposal" in kinds[kinds.index("timer") :]
    wait_until(lambda: not any(key.startswith(b"proposal\0") for key in stored(connection)))


def test_the_groups_offsets_follow_the_checkpoint_and_are_never_trusted(make_connection, start_processor):
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy())
    place = TopicPartition(connection.names.topic(topics.PROPOSALS), 0)

    async def group_offset(reset_to=None):
        async with connection.consumer(group_id=connection.names.processor_group) as consumer:
            if reset_to is not None:
                consumer.assign([place])
                await consumer.commit({place: reset_to})
            return await consumer.committed(place)

    assert ask(connection, proposal("first")) == "approved"
    wait_until(lambda: run(group_offset()) == 1)
    processor.stop()

    send(connection, proposal("skipped"))
    assert run(group_offset(reset_to=2)) == 2
    processor.start()
    assert_one_verdict_each(verdicts(connection, 2), ["first", "skipped"])


# Each of the tenant's costly proposals takes a tenth of a second, and the second never ends.
COSTLY = """
import time
from supervisor_stream.core import intake
admit, costly = intake.admit, []

def slow(ctx, read):
    if b"costly" in read.compact:
        costly.append(print("costly", len(costly), flush=True))
        until = time.thread_time() + (0.1 if len(costly) == 1 else 3600)
        while time.thread_time() < until:
            pass
    return admit(ctx, read)

intake.admit = slow
"""


def test_other_partitions_are_served_while_one_tenants_costly_proposal_is_judged(make_connection, start_processor):
    connection = make_connection(partitions=2)
    hog, neighbour = tenant_on(0, 2), tenant_on(1, 2)
    # The cheap ones come first, so that nothing warns of the others.
    cheap = [proposal(f"cheap{n}", 0, hog) for n in range(300)]
    send(connection, *cheap, *(proposal(f"costly{n}", 0, hog) for n in range(100)))
    start_processor(connection, policy(), prelude=COSTLY, wait=False).wait_log("costly 1")

    assert ask(connection, proposal("bystander", 1, neighbour)) == "approved"
