"""Finished proposals, compressed in memory. They are most of a state, much alike, and seldom read again.

Several share one `Pack`, which takes their place among the state's values. What is stored in Kafka does not change.
"""

from functools import lru_cache
from typing import Any

import cramjam
import msgspec

_ENTRIES_PER_PACK = 64
_LARGEST_ENTRY_BYTES = 8 * 1024
_read = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode


class Pack:
    __slots__ = ("compressed",)

    def __init__(self, entries: dict[bytes, bytes]) -> None:
        self.compressed = bytes(cramjam.zstd.compress(msgspec.msgpack.encode(entries), level=1))


@lru_cache(maxsize=256)  # the entries that are due in one second lie in many packs
def _opened(pack: Pack) -> dict[bytes, bytes]:
    return _read(cramjam.zstd.decompress(pack.compressed))


def unpacked(key: bytes, value: bytes | Pack) -> bytes:
    return _opened(value)[key] if isinstance(value, Pack) else value


def is_finished_proposal(key: bytes, value: bytes) -> bool:
    """A quick guess, since packing any other proposal only wastes a little time."""
    return key.startswith(b"proposal\0") and b'"state":"approved"' not in value[:64]


class Packer:
    def __init__(self, data: dict[bytes, Any]) -> None:
        self._data = data
        self._waiting: dict[bytes, bytes] = {}

    def offer(self, key: bytes, value: bytes) -> None:
        """An entry that has just been stored, and is not likely to change."""
        if len(value) > _LARGEST_ENTRY_BYTES:
            return
        self._waiting[key] = value
        if len(self._waiting) >= _ENTRIES_PER_PACK:
            data, waiting, self._waiting = self._data, self._waiting, {}
            current = {key: value for key, value in waiting.items() if data.get(key) is value}
            data.update(dict.fromkeys(current, Pack(current)))
