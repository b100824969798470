"""The time on a transaction's marker, which the broker sets whatever the topic's `message.timestamp.type`."""

from aiokafka import TopicPartition, errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

# A marker is written just after the commit has been answered.
_WAIT_MS = 500
_FETCH_BYTES = 4_096
_READ_UNCOMMITTED = 0


async def marker_time_ms(client: AIOKafkaClient, place: TopicPartition, offset: int) -> int | None:
    """Of the first marker from `offset` on, or None if there is none yet. A consumer would not show it."""
    leader = client.cluster.leader_for_partition(place)
    if leader in (None, -1):
        raise errors.LeaderNotAvailableError
    wanted = [(place.topic, [(place.partition, offset, _FETCH_BYTES)])]
    answer = await client.send(leader, FetchRequest(_WAIT_MS, 1, _FETCH_BYTES, _READ_UNCOMMITTED, wanted))
    _, code, *_, data = answer.topics[0][1][0]
    if code == errors.TopicAuthorizationFailedError.errno:
        raise errors.TopicAuthorizationFailedError(place.topic)
    if code:
        raise errors.for_code(code)
    batches = MemoryRecords(data)
    while batches.has_next():
        if (batch := batches.next_batch()).is_control_batch:
            return int(next(iter(batch)).timestamp)
    return None
