"""A large result reaches each worker that asks for it, whole."""

import asyncio
import random
import threading

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.limits import MAX_RESULT_BYTES, PART_BYTES
from tests.support.kafka import read


def table(size_bytes):
    """No two of its parts are alike."""
    return {"text": random.Random(size_bytes).randbytes(size_bytes // 2 - 20).hex(), "rows": 7}


def about(deployment, topic, tenant, **options):
    mark = f'"tenant":"{tenant}"'.encode()
    return [record.json for record in read(deployment.connection, topic, **options) if mark in record.value]


DIES_WITH_HALF_THE_PARTS_SENT = """
    import asyncio, os, signal
    from supervisor_stream.processor.writer import Writer

    async def send(self, batches, send=Writer.send):
        if len(batches) > 30:
            await asyncio.wait(await send(self, batches[: len(batches) // 2]))
            os.kill(os.getpid(), signal.SIGKILL)
        return await send(self, batches)

    Writer.send = send
"""
DIES_WITH_HALF_THE_PARTS_READ = """
    import os, signal
    from supervisor_stream.processor.writer import Writer

    async def write(self, batch, checkpoint, write=Writer.write, kept=[]):
        await write(self, batch, checkpoint)
        kept += [key for key, value in batch.changes.items() if value and key.startswith(b"part\\0")]
        if len(kept) > 10:
            os.kill(os.getpid(), signal.SIGKILL)

    Writer.write = write
"""


async def test_16_mib_arrive_once_through_two_kills_and_are_settled(deployment, tenant, new_worker, executor):
    processor, result, ran = deployment.processor, table(MAX_RESULT_BYTES), []
    executor.fallback(lambda grant: (ran.append(grant.id), result)[1])

    def start(prelude):
        processor.prelude = prelude
        processor.start(wait=False)

    def die_twice():
        try:
            for prelude in (DIES_WITH_HALF_THE_PARTS_READ, DIES_WITH_HALF_THE_PARTS_SENT):
                start(prelude)
                assert processor.wait_exit() == -9
        finally:
            processor.kill()
            start(None)

    processor.stop()
    async with executor, new_worker() as worker:
        reply, _ = await asyncio.gather(worker.call("export", id="all", timeout=240), asyncio.to_thread(die_twice))
    assert reply.ok and ran == ["all"]
    is_whole = reply.results[0].result == result  # or a failure would print the difference
    assert is_whole

    parts = [record["part"] for record in about(deployment, topics.REPLIES, tenant) if "part" in record]
    assert parts == list(range(MAX_RESULT_BYTES // PART_BYTES + 1))
    with_aborted = about(deployment, topics.REPLIES, tenant, isolation_level="read_uncommitted")
    assert sum("part" in record for record in with_aborted) > len(parts)
    [outcome] = [record for record in about(deployment, topics.AUDIT, tenant) if record["kind"] == "outcome"]
    assert [(effect["spent"], effect["held"]) for effect in outcome["budgets"]] == [(7, 0)]


@pytest.mark.parametrize("size_bytes", [10_000, 1_000_000])
async def test_workers_that_wait_for_or_resume_a_call_get_it_too(deployment, new_worker, executor, size_bytes):
    result, go, other_key = table(size_bytes), threading.Event(), deployment.keyring.issue("worker")
    executor.fallback(lambda grant: go.wait(120) and result)
    async with executor, new_worker() as first, new_worker() as twin, new_worker(other_key) as other:
        calls = [asyncio.create_task(first.call("export", id="shared"))]
        while (await other.status("shared")).state != "approved":
            pass
        calls += [asyncio.create_task(worker.wait("shared")) for worker in (twin, other)]
        await asyncio.gather(twin.status("shared"), other.status("shared"))
        go.set()
        replies = await asyncio.gather(*calls)
    async with new_worker(other_key) as late:
        replies += [await late.call("export", id="shared"), await late.status("shared")]
    assert [reply.results[0].result == result for reply in replies] == [True] * 5


async def test_parts_behind_another_processors_open_transaction_are_waited_for(
    deployment, tenant, new_worker, executor
):
    connection, result = deployment.connection, table(10_000)
    executor.fallback(lambda grant: result)
    async with executor, new_worker() as worker, connection.producer(transactional_id=f"{connection.prefix}x") as slow:
        partition = min({0, 1, 2} - {deployment.home(tenant), worker._link.reply_to})
        async with slow.transaction():
            await slow.send_and_wait(deployment.topic(topics.REPLIES), b"{}", partition=partition)
            id = deployment.propose(tenant, {"name": "export"}, reply_to=partition)
            while not any("in_parts" in r for r in await asyncio.to_thread(about, deployment, topics.AUDIT, tenant)):
                pass
            waiting = asyncio.create_task(worker.wait(id))
            await asyncio.wait([waiting], timeout=1)
        assert (await waiting).results[0].result == result


async def test_a_worker_with_no_open_call_fetches_nothing(deployment, new_worker, executor):
    executor.fallback(lambda grant: table(100_000))
    async with executor, new_worker() as idle, new_worker() as busy:
        assert (await idle.call("export")).ok
        client, fetches = (await idle._link.link()).reader.consumer._client, []
        await asyncio.sleep(0.3)  # the fetch that was out
        send = client.send
        client.send = lambda node, request, **options: (fetches.append(type(request)), send(node, request, **options))[
            1
        ]
        for _ in range(3):
            assert (await busy.call("export")).ok
        await asyncio.sleep(0.5)
        assert [kind for kind in fetches if "Fetch" in kind.__name__] == []
        assert (await idle.call("export")).ok
        assert any("Fetch" in kind.__name__ for kind in fetches)
