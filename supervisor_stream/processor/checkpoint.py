"""The processor's own two entries in the state changelog, which the core never sees."""

import secrets
from collections.abc import Mapping
from typing import Self

import msgspec

from supervisor_stream.core.entries import key_of
from supervisor_stream.protocol.errors import SupervisorError

CHECKPOINT_FORMAT = 1
CHECKPOINT_KEY = key_of("runtime", "*", "checkpoint")
BARRIER_KEY = key_of("runtime", "*", "barrier")
BARRIER_VALUE = b'{"v":%d}' % CHECKPOINT_FORMAT
IMPORTING = -1
"""A checkpoint's count of keys while an import is under way."""
LINEAGE_LABEL = "checkpoint:"
"""Goes before the lineage in a group offset's metadata."""


class _Version(msgspec.Struct):
    v: int


class Revocations(msgspec.Struct, frozen=True):
    """The keys that the newest keyring to reach a partition shuts out."""

    written_ms: int
    revoked: frozenset[str]
    oldest_generation: int


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which input the state reflects. It is the last changelog record of every transaction that changes the state."""

    v: int
    lineage: str
    """Names one unbroken history. Group offsets carry it, so that a changelog which lost its end is noticed."""
    partitions: int
    offsets: dict[str, int]
    """The next record to judge, by the input's short name."""
    topic_ids: dict[str, str]
    """The broker's id for each input, which changes if the topic is created again."""
    keys: int
    """How many entries the core has. A restore must end with exactly as many."""
    revocations: Revocations | None = None

    @classmethod
    def fresh(cls, partitions: int, offsets: Mapping[str, int], topic_ids: Mapping[str, str], keys: int = 0) -> Self:
        """The start of a new history."""
        return cls(
            v=CHECKPOINT_FORMAT,
            lineage=secrets.token_hex(8),
            partitions=partitions,
            offsets=dict(offsets),
            topic_ids=dict(topic_ids),
            keys=keys,
        )

    def moved(self, offsets: dict[str, int], keys: int) -> Self:
        return msgspec.structs.replace(self, offsets=offsets, keys=keys)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, value: bytes) -> Self:
        try:
            version = msgspec.json.decode(value, type=_Version).v
            if version <= CHECKPOINT_FORMAT:
                return msgspec.json.decode(value, type=cls)
        except ValueError as error:
            raise SupervisorError(
                f"The stored checkpoint is unreadable: {error}.",
                fix="find out what else writes to the state changelog, then import a backup",
            ) from None
        raise SupervisorError(
            f"The checkpoint is stored in format {version}, and this program reads up to {CHECKPOINT_FORMAT}.",
            fix="run the newer release that wrote it",
        )
