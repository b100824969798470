"""Calls that come side by side, and clients that do not wait long."""

import asyncio
import re
from contextlib import asynccontextmanager, closing

from mcp import Client

from supervisor_stream.gateways.mcp import gateway
from supervisor_stream.gateways.mcp.journal import Journal
from tests.gateways.mcp.live.deployment import text
from tests.gateways.mcp.test_late_retry import TOOLS, supervising


@asynccontextmanager
async def connected(supervisor, folder, **options):
    with closing(Journal(folder / "calls.db")) as journal:
        async with (
            supervisor.worker("coder") as worker,
            Client(gateway.Gateway(TOOLS, worker, journal, **options).server) as client,
        ):
            yield client


def proposal(result):
    return re.search(r"mcp-[0-9a-f]{32}", text(result))[0]


def at_once(client, count):
    return asyncio.gather(*(client.call_tool("refund", {}) for _ in range(count)))


async def test_identical_calls_at_once_each_run(tmp_path):
    with supervising(tmp_path, "{}") as supervisor:
        rolls = iter("123")
        supervisor.executor().fallback(lambda grant: next(rolls))
        async with connected(supervisor, tmp_path) as client:
            assert sorted(map(text, await at_once(client, 3))) == ["1", "2", "3"]


async def test_calls_that_come_later_join_those_that_are_open(tmp_path):
    with supervising(tmp_path, "{risk: high}") as supervisor:
        supervisor.executor().fallback(lambda grant: grant.id)
        async with connected(supervisor, tmp_path, wait_s=0.2) as client:
            pair = {proposal(result) for result in await at_once(client, 2)}
            first, second = supervisor.decisions
            assert pair == {first.id, second.id} == {proposal(result) for result in await at_once(client, 3)}

            for escalation in (first, second):
                supervisor.approve(escalation)
            assert [proposal(await client.call_tool("refund", {})) for _ in range(2)] == [first.id, second.id]
        assert len(supervisor.decisions) == len(supervisor.grants) == 2


async def test_a_call_joins_one_that_has_waited_for_over_a_second(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "TOGETHER_S", 0.05)
    with supervising(tmp_path, "{risk: high}") as supervisor:
        async with connected(supervisor, tmp_path, wait_s=0.5) as client:
            first = asyncio.create_task(client.call_tool("refund", {}))
            while not supervisor.decisions:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.06)
            assert {proposal(result) for result in await at_once(client, 2)} == {proposal(await first)}


async def test_a_client_that_gives_up_after_five_seconds_hears_of_the_review_and_collects_its_ending(tmp_path):
    with supervising(tmp_path, "{risk: high}") as supervisor:
        supervisor.executor().fallback(lambda grant: "refunded")
        async with connected(supervisor, tmp_path) as client:
            pending = await client.call_tool("refund", {}, read_timeout_seconds=5)
            assert text(pending).startswith("PENDING")
            supervisor.approve(supervisor.decisions[0])
            ending = await client.call_tool(
                "supervisor_result", {"proposal": proposal(pending)}, read_timeout_seconds=5
            )
    assert text(ending) == "refunded"


async def test_a_slow_tool_is_waited_for_longer_than_a_review(tmp_path, monkeypatch):
    async def slow(grant):
        await asyncio.sleep(0.4)
        return "refunded"

    monkeypatch.setattr(gateway, "REVIEW_WAIT_S", 0.01)
    with supervising(tmp_path, "{}") as supervisor:
        supervisor.executor().fallback(slow)
        async with connected(supervisor, tmp_path) as client:
            assert text(await client.call_tool("refund", {})) == "refunded"


def test_another_session_or_a_copy_of_a_request_is_no_parallel_call():
    first = gateway._Arrival("session-1", 1, "roll", 10.0)
    assert gateway._Arrival("session-1", 2, "roll", 10.9).came_with(first)
    assert not gateway._Arrival("session-2", 2, "roll", 10.0).came_with(first)
    assert not gateway._Arrival("session-1", 1, "roll", 10.0).came_with(first)
    assert not gateway._Arrival("session-1", 2, "roll", 11.0).came_with(first)
