"""The one reader, on a real broker."""

import asyncio

import pytest

from supervisor_stream.kafka import reader as reader_module
from supervisor_stream.kafka.errors import KafkaFailure, OffsetOutOfRange
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.lookahead import Lookahead
from supervisor_stream.kafka.reader import Place, reading
from tests.support.kafka import Record, produce_all

PLACE = Place("proposals", 0)


@pytest.fixture
def five_records(make_connection):
    connection = make_connection(partitions=1)
    produce_all(connection, PLACE.topic, [Record(b"%d" % number) for number in range(5)])
    return connection


async def values(reader, offsets):
    return [record.value async for records, _ in reader.read(PLACE, offsets) for record in records]


async def test_a_range_gives_its_own_records_and_no_others(five_records):
    async with reading(five_records) as reader:
        assert await reader.offsets([PLACE]) == {PLACE: range(5)}
        assert await values(reader, range(1, 3)) == [b"1", b"2"]
        assert await values(reader, range(1)) == [b"0"]


async def test_offsets_that_the_log_does_not_have_are_never_skipped(five_records):
    async with reading(five_records) as reader:
        with pytest.raises(OffsetOutOfRange, match="Records expired"):
            await values(reader, range(50, 60))


async def test_a_reader_does_not_wait_for_ever_for_the_rest_of_a_range(five_records, monkeypatch):
    monkeypatch.setattr(reader_module, "_SILENCE_S", 0.2)
    async with reading(five_records) as reader:
        with pytest.raises(KafkaFailure, match="though there is more to read"):
            await values(reader, range(6))


async def test_counting_a_groups_members_outlasts_the_loss_of_its_coordinator(connection):
    async with GroupReader(connection, connection.names.processor_group) as group:
        assert await group.count_members() == 0
        group.consumer._coordinator.coordinator_id = 99  # a broker that is gone
        assert await group.count_members() == 0


async def test_an_end_that_arrives_as_the_partitions_are_given_up_is_no_failure(connection):
    class GivenUp(Lookahead):
        async def ends(self, places):
            found = await super().ends(places)
            watching.cancel()
            self.assign({})
            return found

    async with GivenUp(connection) as lookahead:
        lookahead.assign({Place("approved", 0): 0})
        watching = asyncio.create_task(lookahead.watch_ends())
        with pytest.raises(asyncio.CancelledError):
            await watching
