"""Executors in processes of their own, which are killed, stopped and replaced."""

import asyncio
import signal
import urllib.request
from unittest.mock import AsyncMock, Mock

from supervisor_stream.sdk.kafka import KafkaTransport
from supervisor_stream.sdk.transport import Starts
from tests.sdk.grants import Office, grant, until
from tests.support.kafka import free_port


def probe(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://127.0.0.1:{port}{path}", timeout=10).status
    except OSError as error:
        return getattr(error, "code", None)


async def test_a_kill_after_the_effect_repeats_it_only_for_an_at_least_once_executor(make_connection, tmp_path):
    async def story(mode):
        (tmp_path / mode).mkdir()
        office = Office(await asyncio.to_thread(make_connection), tmp_path / mode)
        try:
            await office.issue(grant("first", run="r"), grant("second", run="r"))
            doomed = office.spawn(mode, "crash")
            await until(lambda: doomed.poll() == -signal.SIGKILL)
            office.spawn(mode)
            await until(lambda: "key-second" in office.ledger)
            return office.ledger, await office.statuses(len(office.ledger) - 1)
        finally:
            office.kill_executors()

    # Side by side, since each waits ten seconds for the group to give up on the dead process.
    at_most_once, at_least_once = await asyncio.gather(story("at-most-once"), story("at-least-once"))

    # With no outcome, the processor assumes `unknown`. The grant that only waited is not lost.
    assert at_most_once == (["key-first", "key-second"], [("second", "succeeded")])
    assert at_least_once == (
        ["key-first", "key-first", "key-second"],
        [("first", "succeeded"), ("second", "succeeded")],
    )


async def test_a_rollout_under_load_runs_every_grant_once_in_order_and_leaves_nothing_unknown(office):
    issued, rolled_out = [], asyncio.Event()

    async def load():
        while not rolled_out.is_set():
            numbers = range(len(issued), len(issued) + 24)
            await office.issue(*(grant(f"g{n}", args={"seconds": 0.05}, run=f"r{n % 12}") for n in numbers))
            issued.extend(numbers)
            await until(lambda: len(issued) - len(office.ledger) < 48)

    async def start():
        process = office.spawn(str(port := free_port()))
        await until(lambda: probe(port, "/readyz") == 200)
        assert probe(port, "/healthz") == 200
        return process

    old = await start()
    loading = asyncio.create_task(load())
    for _ in range(2):
        new = await start()
        before = len(office.ledger)
        await until(lambda: len(office.ledger) > before + 24)  # noqa: B023
        old.terminate()
        assert await asyncio.to_thread(old.wait, 60) == 0
        old = new
    rolled_out.set()
    await loading

    records = await office.outcome_records(len(issued))
    assert await office.statuses() == sorted((f"g{n}", "succeeded") for n in issued)
    assert len({record.json["result"]["pid"] for record in records}) == 3
    effects = [int(key.removeprefix("key-g")) for key in office.ledger]
    for run in range(12):
        assert [n for n in effects if n % 12 == run] == issued[run::12]


async def test_a_rebalance_that_ends_while_an_executor_is_leaving_is_no_failure(connection):
    failures, sink = [], Mock(**{"assign.return_value": Starts(0, 0)}, revoke=AsyncMock())
    link = await KafkaTransport(connection, None, None).open_executor("default", failures.append)
    try:
        await link.join(sink)
        assigned = list(link.reader.assigned)
        await link.leave()
        link._on_assigned(assigned)
        await asyncio.wait([link._taking_on], timeout=30)
        assert link._taking_on.done() and link._looking == []
    finally:
        await link.close()
    assert assigned and failures == []
