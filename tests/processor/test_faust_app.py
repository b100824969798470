"""The private parts of Faust that the processor leans on. An upgrade that changes one fails here."""

import asyncio
import inspect
import multiprocessing
import threading
from pathlib import Path

import faust
import pytest
from aiokafka import errors
from faust.tables.manager import TableManager
from faust.transport.consumer import ThreadDelegateConsumer
from faust.transport.drivers import aiokafka as driver

from supervisor_stream.kafka.errors import NotOwner, OffsetOutOfRange
from supervisor_stream.kafka.feed import Route
from supervisor_stream.kafka.reader import Place
from supervisor_stream.processor import faust_app
from supervisor_stream.processor.metadata import commit_group_offsets, group_offsets
from supervisor_stream.protocol import topics
from supervisor_stream.service.background import cancel
from tests.support.kafka import Record, produce_all
from tests.support.tools import ROOT


@pytest.mark.parametrize(
    ("ours", "hook", "caller"),
    [
        (faust_app._InlineThread, "call_thread", driver.AIOKafkaConsumerThread.subscribe),
        (faust_app._InlineThread, "_create_worker_consumer", driver.AIOKafkaConsumerThread._create_consumer),
        (faust_app._Consumer, "_new_consumer_thread", ThreadDelegateConsumer.__init__),
        (faust_app._Consumer, "commit", driver.Consumer.commit_and_end_transactions),
        (faust_app._Consumer, "verify_all_partitions_active", driver.Consumer._commit_livelock_detector.fun),
        (faust_app._Tables, "on_rebalance", faust.App._on_partitions_assigned),
        (faust_app._App, "_new_transport", faust.App.transport.fget),
        (faust_app._App, "_create_directories", faust.App.on_first_start),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faust_still_has_and_calls_what_we_override(ours, hook, caller):
    assert hook in vars(ours)
    assert hasattr(ours.__base__, hook)
    assert f".{hook}" in inspect.getsource(caller)


def test_faust_starts_its_recovery_only_where_we_leave_it_out():
    assert "recovery.start()" in inspect.getsource(TableManager.on_start)
    assert "recovery" not in inspect.getsource(TableManager._update_channels)


def test_one_file_imports_faust():
    sources = (ROOT / "supervisor_stream").rglob("*.py")
    importing = [path for path in sources if "\nimport faust" in path.read_text() or "\nfrom faust" in path.read_text()]
    assert importing == [Path(faust_app.__file__)]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_the_feed_runs_on_fausts_consumer_with_no_second_thread(make_connection):
    # Faust's app is never stopped, so it gets a process of its own.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply_async(run_feed, [make_connection(partitions=1)]).get(200)


def run_feed(connection):
    asyncio.new_event_loop().run_until_complete(exercise_feed(connection))


async def exercise_feed(connection):
    produce_all(connection, "proposals", [Record(b"%d" % n) for n in range(5)])
    group, assigned, got = faust_app.Group(connection, 1, 6), set(), []
    feed = group.feed
    place = Place("proposals", 0)

    def on_assigned(places):
        feed.park(places)
        assigned.update(places)

    threads = set(threading.enumerate())
    await group.join(lambda: asyncio.sleep(0), on_assigned)
    fetching = asyncio.create_task(feed.run())
    try:
        await until(lambda: assigned)
        assert assigned == {Place(topic, 0) for topic in (*topics.INPUTS, topics.CHANGELOG)}
        assert not [thread for thread in set(threading.enumerate()) - threads if "asyncio" not in thread.name]
        assert not group._app._fetcher.started
        await feed.confirm_membership()

        # A seek outdoes a fetch that is already on its way.
        route = Route(got.extend, got.append)
        feed.follow(place, 0, route)
        await asyncio.sleep(0)
        feed.follow(place, 3, route)
        await until(lambda: got)
        assert [record.value for record in got] == [b"3", b"4"]
        assert (feed.progress(place).position, feed.progress(place).highwater) == (5, 5)

        feed.follow(place, 99, route)
        await until(lambda: isinstance(got[-1], OffsetOutOfRange))
        feed.park([place])

        await commit_group_offsets(feed, {place: (5, "lineage")})
        assert await group_offsets(feed, 0) == {"proposals": (5, "lineage")}

        # After a failure that aiokafka only reports, the group assigns the partitions afresh.
        assigned.clear()
        feed.consumer._coordinator._pending_exception = errors.KafkaError("unexpected")
        await until(lambda: assigned)

        feed.consumer._coordinator.generation += 1
        with pytest.raises(NotOwner):
            await feed.confirm_membership()
    finally:
        await cancel(fetching)
        await feed.leave(5)
