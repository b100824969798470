"""Worker, processor and executor together, signed, on a real broker."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from supervisor_stream import Action, BlockingWorker, Connection, Executor, Unavailable, Worker
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import sign_input
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.sdk.grants import Office, grant, until
from tests.support.kafka import delete_topics, produce, read
from tests.support.manual import examples
from tests.support.processor import Processor

KEYRING = Keyring.create()
POLICY = """
version: 1
actions:
  refund: {executor: payments, args: {amount: number, customer: string}, optional: [customer]}
  send_email: {executor: payments}
rules:
  - {id: limit, action: refund, when: args.amount > 1000, then: escalate, reason: Over the limit.}
"""


@pytest.fixture(scope="module")
def processor(kafka, tmp_path_factory):
    connection = Connection(kafka.broker, "sdk.")
    create_topics(connection, 2)
    with Processor(connection, POLICY, tmp_path_factory.mktemp("sdk"), keyring=KEYRING) as processor:
        yield processor
    delete_topics(connection)


@pytest.fixture
async def ran(processor):
    executor, ran = Executor("payments", connection=processor.connection, key=KEYRING.issue("executor")), []

    @executor.fallback
    async def record(grant):
        ran.append((grant.action.name, grant.args))
        return grant.args

    async with executor:
        yield ran


@pytest.fixture
async def worker(processor):
    async with Worker("support-7", "acme", connection=processor.connection, key=KEYRING.issue("worker")) as worker:
        yield worker


def approve(connection, id, actions):
    records = read(connection, topics.ESCALATIONS, until=lambda records: any(r.json["id"] == id for r in records))
    review = {"id": f"review-{id}", "type": "review", "tenant": "acme", "by": "ana", "proposal": id}
    review |= {"digest": next(r.json["digest"] for r in records if r.json["id"] == id), "decision": "approve"}
    value = codec.encode(review | {"actions": actions, "created_at": datetime.now(UTC)})
    signed = sign_input(KEYRING.issue("console"), topics.COMMANDS, connection.prefix, value)
    produce(connection, topics.COMMANDS, value, key="acme", headers=signed)


async def test_refusals_are_returned_a_repeat_runs_nothing_and_a_forgotten_id_is_undetermined(worker, ran):
    first = await worker.call("refund", {"amount": 19.99}, id="once")
    assert first.ok and first.result == {"amount": Decimal("19.99")}
    assert (await worker.call("refund", {"amount": 19.99}, id="once")).results == first.results

    reused = await worker.call("refund", {"amount": 20}, id="once")
    assert (reused.state, reused.findings[0].rule) == ("blocked", "input.id_reused")
    assert (await worker.call("refund", {"amount": "lots"})).state == "revise"
    assert (await worker.call("drop_database")).state == "blocked"

    assert (await worker.status("never")).state == "not_found"
    yesterday = datetime.now(UTC) - timedelta(days=1)
    for ask in (worker.wait("never"), worker.call("refund", {"amount": 1}, id="old", created_at=yesterday)):
        with pytest.raises(Unavailable) as raised:
            await ask
        assert raised.value.forgotten
    assert ran == [("refund", {"amount": Decimal("19.99")})]


async def test_a_plan_waits_for_its_review_and_the_agent_learns_what_really_ran(processor, worker, ran):
    email = Action(name="send_email", args={"body": "Refund sent."})
    first = await worker.propose([("refund", {"amount": 5000}), email])
    assert first.state == "escalated"
    with pytest.raises(Unavailable) as raised:
        await worker.wait(first.id, timeout=0.2)
    assert raised.value.created_at is not None and ran == []

    waiting = asyncio.create_task(worker.wait(first.id))
    edited = [Action(name="refund", args={"amount": 800}), email]
    await asyncio.to_thread(approve, processor.connection, first.id, edited)
    reply = await waiting
    assert (reply.state, reply.edited, reply.actions) == ("succeeded", True, edited)
    assert ran == [("refund", {"amount": 800}), ("send_email", email.args)]

    withdrawn = await worker.cancel((await worker.propose([("refund", {"amount": 5000})])).id)
    assert (withdrawn.state, withdrawn.findings[0].rule) == ("blocked", "cancelled")


async def test_many_calls_at_once_each_get_their_own_answer(processor, worker, ran):
    replies = await asyncio.gather(*(worker.call("refund", {"amount": n}) for n in range(300)))
    assert [reply.result["amount"] for reply in replies] == list(range(300))

    with BlockingWorker("support-7", "acme", connection=processor.connection, key=KEYRING.issue("worker")) as blocking:
        assert blocking.call("drop_database").state == "blocked"  # from inside a running event loop

        def from_threads():
            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(lambda n: blocking.call("refund", {"amount": n}).result["amount"], range(40)))

        assert await asyncio.to_thread(from_threads) == list(range(40))
    assert len(ran) == 340


@examples("docs/sdk.md", agent="# agent.py", payments="# payments.py")
def test_the_manuals_agent_and_executor_work_as_written(processor, agent, payments):
    keys = {
        f"SUPERVISOR_{role.upper()}_KEY": codec.encode(KEYRING.issue(role)).decode() for role in ("worker", "executor")
    }
    environment = os.environ | processor.connection.env() | keys

    with subprocess.Popen([sys.executable, "-c", payments], env=environment) as executor:
        try:
            printed = subprocess.check_output([sys.executable, "-c", agent], env=environment, text=True, timeout=120)
        finally:
            executor.terminate()

    assert (printed, executor.returncode) == ("{'refunded': 50}\n", 0)


async def test_with_the_processor_down_the_worker_is_told_and_nothing_runs_late(processor, worker, ran):
    await asyncio.to_thread(processor.stop)
    try:
        with pytest.raises(Unavailable, match="processor may be down") as raised:
            await worker.call("refund", {"amount": 50}, timeout=1)
    finally:
        await asyncio.to_thread(processor.start)

    resumed = await worker.call("refund", {"amount": 50}, id=raised.value.id, created_at=raised.value.created_at)
    assert (resumed.state, resumed.findings[0].rule) == ("blocked", "input.expired")
    assert (await worker.call("refund", {"amount": 1})).ok
    assert ran == [("refund", {"amount": 1})]


@pytest.mark.broker
async def test_a_worker_and_an_executor_ride_out_a_broker_restart(tmp_path):
    kafka = LocalKafka(tmp_path / "kafka").start()
    try:
        create_topics(connection := Connection(kafka.broker), 4)
        office, started, broker_is_down = Office(connection, tmp_path), [], asyncio.Event()
        executor = office.executor()

        @executor.fallback
        async def work(grant):
            started.append(grant.id)
            await broker_is_down.wait()

        async with executor, Worker("support-7", "acme", connection=connection, unsigned=True) as worker:
            await office.issue(grant("before", run="r"), grant("queued", run="r"))
            await until(lambda: started)
            await asyncio.to_thread(kafka.stop)
            await until(lambda: not executor.ready)
            broker_is_down.set()
            call = asyncio.create_task(worker.call("refund", timeout=120))
            await asyncio.to_thread(kafka.start)

            written = await asyncio.to_thread(
                read, connection, topics.PROPOSALS, until=lambda records: any("actions" in r.json for r in records)
            )
            sent = written[-1].json
            reply = sent | {"state": "succeeded", "reason": "", "findings": [], "results": []}
            await asyncio.to_thread(produce, connection, topics.REPLIES, reply, key="acme")
            assert (await call).ok
            await until(lambda: len(started) == 2)

        assert started == ["before", "queued"]
        assert set(await office.statuses()) == {("before", "succeeded"), ("queued", "succeeded")}
    finally:
        kafka.kill()
