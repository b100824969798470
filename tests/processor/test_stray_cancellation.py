"""When a connection dies, aiokafka can raise a cancellation that nobody asked for."""

from tests.processor.story import policy

CANCEL = """
import asyncio
from supervisor_stream.kafka.feed import Feed

async def cancelled(*_):
    print("cancelled by aiokafka", flush=True)
    raise asyncio.CancelledError

Feed.{} = cancelled
"""


def test_an_offset_commit_that_is_cancelled_ends_neither_the_work_nor_a_clean_stop(make_connection, start_processor):
    processor = start_processor(make_connection(partitions=1), policy(), prelude=CANCEL.format("commit"))
    processor.wait_log("cancelled by aiokafka", count=2)
    assert processor.stop() == 0
    assert processor.events("The processor has stopped")


def test_a_cancellation_that_does_end_the_process_is_logged(make_connection, start_processor):
    processor = start_processor(make_connection(partitions=1), policy(), prelude=CANCEL.format("leave"))
    assert processor.stop() == 3
    assert processor.events("The processor has failed")
