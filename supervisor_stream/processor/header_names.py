"""Lets aiokafka read a record whose header name is not UTF-8.

A broker accepts such a record. aiokafka raises on it at every fetch, so one would stop a partition for good.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

# A record batch starts with its offset (8 bytes) and the length of the rest (4).
_LENGTH = slice(8, 12)


class _Forgiving(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _Forgiving(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _ForgivingBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        if not isinstance(self.__dict__["_buffer"], _Forgiving):
            self._buffer = _Forgiving(self.__dict__["_buffer"])


class _Fetched:
    """aiokafka's quick reader of one partition's share of a fetch, keeping the bytes for a second reading."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        quick = MemoryRecords(data)
        self.has_next, self.next_batch, self.size_in_bytes = quick.has_next, quick.next_batch, quick.size_in_bytes


class _Reread:
    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def _next_size(self) -> int:
        return _LENGTH.stop + int.from_bytes(self._rest[_LENGTH])

    def has_next(self) -> bool:
        return self._next_size() <= len(self._rest)

    def next_batch(self) -> _ForgivingBatch:
        size = self._next_size()
        batch, self._rest = self._rest[:size], self._rest[size:]
        return _ForgivingBatch(bytes(batch))


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def _unpack_records(self) -> Iterator[Any]:
        aborted = list(self._aborted_transactions)  # type: ignore[has-type]
        try:
            yield from super()._unpack_records()
        except UnicodeDecodeError:
            resume_at = self.next_fetch_offset
            self._records = _Reread(self._records.data)  # type: ignore[has-type]
            self._aborted_transactions = aborted
            self._aborted_producers.clear()
            yield from (record for record in super()._unpack_records() if record.offset >= resume_at)


def forgive_header_names() -> None:
    """For every consumer in this process. What is not UTF-8 in a name reads as U+FFFD."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetched, _PartitionRecords
