"""The private parts of Faust and aiokafka that the processor leans on. An upgrade that changes one fails here."""

import asyncio
import inspect
import multiprocessing
import threading
from pathlib import Path

import faust
import pytest
from aiokafka import errors
from aiokafka.producer import sender
from faust.tables.manager import TableManager
from faust.transport.consumer import ThreadDelegateConsumer
from faust.transport.drivers import aiokafka as driver

from supervisor_stream.core.context import Batch, Output
from supervisor_stream.processor import faust_app
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.processor.feed import Feed, NotOwner, Route
from supervisor_stream.processor.writer import ChangelogMoved, Writer
from supervisor_stream.protocol import topics
from supervisor_stream.service.background import cancel
from tests.support.kafka import Record, produce, produce_all, read
from tests.support.tools import ROOT

CHECKPOINT = Checkpoint.fresh(1, {}, {})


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


def test_aiokafka_still_waits_between_transactions_by_the_constant_that_we_shorten():
    assert "return BACKOFF_OVERRIDE" in inspect.getsource(sender.AddPartitionsToTxnHandler)
    assert sender.BACKOFF_OVERRIDE == 0.001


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
    feed = Feed(group.consumer, connection.names)
    place = feed.place("proposals", 0)

    def on_assigned(places):
        feed.park(places)
        assigned.update(places)

    threads = set(threading.enumerate())
    await group.join(lambda: asyncio.sleep(0), on_assigned)
    fetching = asyncio.create_task(feed.run())
    try:
        await until(lambda: assigned)
        assert assigned == {feed.place(topic, 0) for topic in (*topics.INPUTS, topics.CHANGELOG)}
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
        await until(lambda: isinstance(got[-1], errors.OffsetOutOfRangeError))
        feed.park([place])

        assert "self._fetch_max_wait_ms" in inspect.getsource(type(group.consumer._fetcher)._get_actions_per_node)
        await feed.commit_group_offsets({place: (5, "lineage")})
        assert await feed.group_offsets(0) == {"proposals": (5, "lineage")}

        # After a failure that aiokafka only reports, the group assigns the partitions afresh.
        assigned.clear()
        group.consumer._coordinator._pending_exception = errors.KafkaError("unexpected")
        await until(lambda: assigned)

        group.consumer._coordinator.generation += 1
        with pytest.raises(NotOwner):
            await feed.confirm_membership()
    finally:
        await cancel(fetching)
        await feed.leave(5)


async def opened(connection):
    writer = Writer(connection, 0)
    await writer.fence()
    await writer.barrier()
    return writer


def grant(value):
    return Batch({b"key": value}, [Output("approved", 0, None, value, ())], [], [])


async def test_a_fenced_writer_commits_nothing_and_closes_without_a_trace(make_connection):
    connection, tasks = make_connection(partitions=1), asyncio.all_tasks()
    old = await opened(connection)
    await old.write(grant(b"first"), CHECKPOINT)
    new = await opened(connection)
    with pytest.raises(errors.KafkaError):
        await old.write(grant(b"stale"), CHECKPOINT)
    await new.write(grant(b"second"), CHECKPOINT)
    await old.close()
    await new.close()

    assert [record.value for record in read(connection, "approved")] == [b"first", b"second"]
    await until(lambda: asyncio.all_tasks() == tasks)


async def test_a_writer_notices_another_hand_in_the_changelog_and_leaves_no_open_transaction(make_connection):
    connection = make_connection(partitions=1)
    writer = await opened(connection)
    await writer.barrier()
    await until(lambda: len(read(connection, topics.CHANGELOG)) == 2)
    produce(connection, topics.CHANGELOG, b"{}", key=b"stray")
    with pytest.raises(ChangelogMoved):
        await writer.write(grant(b"never"), CHECKPOINT)
    await writer.close()

    produce(connection, "approved", b"later")
    assert [record.value for record in read(connection, "approved", count=1)] == [b"later"]


async def test_aiokafka_would_commit_the_rest_of_a_transaction_after_a_rejected_send(make_connection):
    connection = make_connection(partitions=1, settings={topics.CHANGELOG: {"max.message.bytes": "1000"}})
    writer = await opened(connection)
    await writer.begin()
    sends = await writer.send(
        writer.pack([*grant(b"free").outputs, Output(topics.CHANGELOG, 0, b"k", b"x" * 2000, ())])
    )
    await writer.commit()
    await writer.close()

    assert isinstance(sends[1].exception(), errors.MessageSizeTooLargeError)
    assert read(connection, "approved", count=1)[0].value == b"free"
