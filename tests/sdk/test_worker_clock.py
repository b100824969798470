"""A worker on a machine whose clock is wrong, on a real broker."""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest

from supervisor_stream import Unavailable, Worker
from supervisor_stream.protocol import topics
from tests.support.kafka import read

POLICY = "version: 1\nretention: 1m\nactions: {refund: {}}\n"
ERRORS_S = [-120, -20, 20, 120]


@pytest.fixture
def set_clock(monkeypatch):
    right = time.time_ns
    return lambda error_s: monkeypatch.setattr(time, "time_ns", lambda: right() + error_s * 10**9)


async def test_a_wrong_clock_expires_no_call_and_lets_none_run_after_its_worker_gave_up(
    connection, start_processor, set_clock
):
    async with AsyncExitStack() as stack:

        async def new_worker():
            return await stack.enter_async_context(Worker("a", connection=connection, unsigned=True))

        # The processor is down, and each worker gives up.
        abandoned = []
        for error_s in (20, 120):
            set_clock(error_s)
            with pytest.raises(Unavailable) as raised:
                await (await new_worker()).call("refund", timeout=3)
            abandoned.append(raised.value)
        set_clock(0)
        await asyncio.to_thread(start_processor, connection, POLICY)
        for error in abandoned:
            reply = await (await new_worker()).status(error.id)
            assert (reply.state, [finding.rule for finding in reply.findings]) == ("blocked", ["input.expired"])
            assert error.created_at < datetime.now(UTC) + timedelta(seconds=1)

        for error_s in ERRORS_S:
            set_clock(error_s)
            worker = await new_worker()
            replies = await asyncio.gather(*(worker.propose([("refund", {})]) for _ in range(5)))
            assert {reply.state for reply in replies} == {"approved"}
        set_clock(0)

    sent = await asyncio.to_thread(read, connection, topics.PROPOSALS)
    assert sum(record.json["id"] == "supervisor-clock" for record in sent) == len(abandoned) + len(ERRORS_S)
