"""A partition's writer on a real broker: fencing, and what stops a commit."""

import asyncio

import pytest
from aiokafka import errors

from supervisor_stream.core import Batch, Output
from supervisor_stream.kafka.errors import KafkaFailure
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.processor.writer import ChangelogMoved, Writer
from supervisor_stream.protocol import topics
from tests.support.kafka import produce, read

CHECKPOINT = Checkpoint.fresh(1, {}, {})


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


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
    with pytest.raises(KafkaFailure) as fenced:
        await old.write(grant(b"stale"), CHECKPOINT)
    assert fenced.value.may_pass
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
