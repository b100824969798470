"""What an executor with default settings does about halts, lost groups, wrong clocks, hung tools and long queues."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from supervisor_stream import Worker
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.signatures import sign_input
from tests.sdk.grants import grant, until
from tests.sdk.test_rollout import probe
from tests.support.kafka import free_port, produce, read

POLICY = """
version: 1
actions:
  refund: {executor: payments, args: {amount: number}}
budgets:
  - {id: refunds, action: refund, cost: args.amount, limit: 100, window: 24h}
"""


@pytest.fixture
async def worker(office, start_processor):
    await asyncio.to_thread(start_processor, office.connection, POLICY, keyring=office.keyring)
    async with Worker("support-7", "acme", connection=office.connection, key=office.keyring.issue("worker")) as worker:
        yield worker


async def granted(worker, id, amount=1):
    assert (await worker.propose([("refund", {"amount": amount})], id=id)).state == "approved"


async def ending(worker, id):
    return (await worker.wait(id, timeout=60)).state


def command(office, type):
    """Returns once it is acknowledged."""
    fields = {"id": type, "type": type, "tenant": "acme", "by": "ana", "agent": "support-7"}
    value, connection = codec.encode(fields | {"created_at": datetime.now(UTC)}), office.connection
    signed = sign_input(office.keyring.issue("console"), topics.COMMANDS, connection.prefix, value)
    produce(connection, topics.COMMANDS, value, key="acme", headers=signed)
    read(connection, topics.AUDIT, until=lambda records: any(r.json.get("command") == type for r in records))


def gated(office, **options):
    """An executor whose handlers finish once `gate` is set."""
    executor, started, gate = office.executor(**options), [], asyncio.Event()

    @executor.fallback
    async def work(grant):
        started.append(grant.id)
        await gate.wait()

    return executor, started, gate


async def test_a_first_start_runs_what_waits_and_a_deleted_group_runs_nothing_again(office, worker):
    executor, started, gate = gated(office)
    gate.set()
    await granted(worker, "waited")
    async with executor:
        assert await ending(worker, "waited") == "succeeded"

    await granted(worker, "in-doubt")
    await asyncio.to_thread(office.delete_group)
    async with executor:
        assert await ending(worker, "in-doubt") == "unknown"
        await granted(worker, "new")
        assert await ending(worker, "new") == "succeeded"

    assert started == ["waited", "new"]
    assert await ending(worker, "waited") == "succeeded"


async def test_a_halt_stops_sixty_waiting_grants_and_frees_their_holds(office, worker):
    executor, started, gate = gated(office, concurrency=1, drain_timeout=5)
    waiting = [f"waiting-{n}" for n in range(60)]
    async with executor:
        await granted(worker, "slow")
        await until(lambda: started)
        await asyncio.gather(*(granted(worker, id) for id in waiting))

        await asyncio.to_thread(command, office, "halt")
        assert await asyncio.gather(*(ending(worker, id) for id in waiting)) == ["expired"] * 60

        gate.set()
        assert await ending(worker, "slow") == "succeeded"
        await asyncio.to_thread(command, office, "resume")
        assert (await worker.call("refund", {"amount": 99}, id="the-rest")).ok
    assert started == ["slow", "the-rest"]


async def test_a_recall_is_heeded_from_behind_more_grants_than_an_executor_will_hold(office):
    executor, started, gate = gated(office)
    gate.set()
    async with executor:
        pass

    # Each is of another run, and all are on one partition.
    runs = [run for n in range(8_000) if topics.run_partition(f"acme/{(run := f'r{n}')}".encode(), 4) == 0][:1_000]
    grants = [grant(run, args={"pad": "x" * 8_000}) for run in runs]
    await office.issue(*grants)
    await office.issue(office.recall(*grants[:-1]))
    async with executor:
        statuses = dict(await office.statuses(len(runs)))

    assert started == runs[-1:]
    assert statuses == dict.fromkeys(runs[:-1], "expired") | {runs[-1]: "succeeded"}


@pytest.mark.parametrize("off_s", [-120, 120])
async def test_an_executors_own_clock_decides_nothing(office, monkeypatch, off_s):
    true_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_ns() + off_s * 10**9)
    executor, started, gate = gated(office)
    gate.set()
    async with executor:
        await office.issue(grant("live", ttl_s=90), grant("over", at=datetime.now(UTC) - timedelta(seconds=9), ttl_s=1))
        assert await office.statuses(2) == [("live", "succeeded"), ("over", "expired")]
    assert started == ["live"]


async def test_hung_handlers_are_unknown_free_their_slots_fail_the_probe_and_may_still_report(office):
    executor = office.executor(concurrency=2, health_port=(port := free_port()), drain_timeout=1)
    release, cancelled = threading.Event(), asyncio.Event()
    executor.action("block")(lambda grant: release.wait(120))
    executor.action("refund")(lambda grant: "done")

    @executor.action("await")
    async def hang(grant):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    blocked = [f"block-{n}" for n in range(8)]
    async with executor:
        try:
            await office.issue(*(grant(id, id[:5], timeout_ms=100) for id in [*blocked[:7], "await"]))
            assert await office.statuses(8) == [(id, "unknown") for id in ["await", *blocked[:7]]]
            assert cancelled.is_set() and await asyncio.to_thread(probe, port, "/healthz") == 200

            await office.issue(grant(blocked[7], "block", timeout_ms=100), grant("quick"))
            assert ("quick", "succeeded") in await office.statuses(10)
            assert await asyncio.to_thread(probe, port, "/healthz") == 503
        finally:
            release.set()
        assert {(id, "succeeded") for id in blocked} <= set(await office.statuses(18))
        assert await asyncio.to_thread(probe, port, "/healthz") == 200


async def test_a_stuck_thread_does_not_keep_the_process_alive(office):
    await office.issue(grant("stuck", args={"seconds": 3_600}, timeout_ms=100))
    process = office.spawn()
    assert await office.statuses(1) == [("stuck", "unknown")]
    process.terminate()
    assert await asyncio.to_thread(process.wait, 60) == 0


async def test_a_long_queue_of_one_run_holds_up_no_other_and_passes_whole_to_the_next_owner(office):
    executor, started, gate = office.executor(), [], asyncio.Event()

    @executor.fallback
    async def work(grant):
        started.append(grant.id)
        if grant.id == "slow-0":
            await gate.wait()

    slow, quick = [f"slow-{n}" for n in range(1_000)], [f"quick-{n}" for n in range(20)]
    async with executor:
        try:
            await office.issue(*(grant(id, run="slow") for id in slow), *(grant(id) for id in quick))
            await until(lambda: set(quick) <= set(started))
            stopping = asyncio.create_task(executor.stop())
            await until(lambda: not executor.ready)
        finally:
            gate.set()
        await stopping

    started.clear()
    async with executor:
        await until(lambda: slow[-1] in started, 120)
    assert started == slow[1:]
