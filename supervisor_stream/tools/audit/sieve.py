"""Searching fetched bytes before aiokafka unpacks them.

Unpacking is most of the cost of reading, and a search for one proposal needs almost none of it. So record batches
that cannot hold the wanted bytes are dropped from each answer. aiokafka still finds leaders, retries, and skips
aborted transactions. This overrides a private part of aiokafka 0.14, and has a test on a real broker.
"""

import struct
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.protocol.fetch import FetchRequest

# Of a record batch: its length, which counts from byte 12, and its attributes.
_read_header = struct.Struct(">8xi9xh").unpack_from
_HEADER_BYTES = 23
_COMPRESSED = 0x07
_CONTROL = 0x20


def fit_sieve(consumer: AIOKafkaConsumer, needle: bytes) -> None:
    """From now on the consumer may skip records that do not contain `needle`."""
    client = consumer._client
    send = client.send

    async def send_and_sift(node_id: int, request: Any, **options: Any) -> Any:
        response = await send(node_id, request, **options)
        if type(request) is FetchRequest:
            aborted_at = -3 if response.API_VERSION >= 11 else -2
            for _, answers in response.topics:
                answers[:] = [(*a[:-1], sift(a[-1] or b"", needle, keep_markers=bool(a[aborted_at]))) for a in answers]
        return response

    client.send = send_and_sift


def sift(batches: bytes, needle: bytes, *, keep_markers: bool) -> bytes:
    """The batches that may contain `needle`. The last one always stays, since it moves the consumer on."""
    always = _COMPRESSED | _CONTROL if keep_markers else _COMPRESSED
    kept, size, start, last = [], len(batches), 0, None
    hit = batches.find(needle) % (size + 1)  # not found: just past the end
    while start + _HEADER_BYTES <= size:
        length, attributes = _read_header(batches, start)
        end = start + 12 + length
        if end > size or length <= 0:
            break  # a broker cuts the last batch short to fit its answer
        if hit < end or attributes & always:
            kept.append(batches[start:end])
            last = None
            if hit < end:
                hit = batches.find(needle, end) % (size + 1)
        else:
            last = start
        start = end
    if last is not None:
        kept.append(batches[last:start])
    return b"".join(kept) if kept else batches
