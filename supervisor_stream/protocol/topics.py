"""Topic, group and transactional names, and which partition a record belongs on."""

import re
import struct
import zlib
from dataclasses import dataclass
from functools import lru_cache

from supervisor_stream.protocol.errors import SupervisorError, shown

PROPOSALS = "proposals"
COMMANDS = "commands"
OUTCOMES = "outcomes"
APPROVED = "approved"
REVISE = "revise"
BLOCKED = "blocked"
ESCALATIONS = "escalations"
REPLIES = "replies"
AUDIT = "audit"
PROCESSOR_GROUP = "supervisor"
NOTIFICATIONS_GROUP = f"{PROCESSOR_GROUP}-notifications"
RESERVED_GROUPS = (PROCESSOR_GROUP, NOTIFICATIONS_GROUP)
# Faust names a table's changelog `<group>-<table>-changelog`.
CHANGELOG = f"{PROCESSOR_GROUP}-state-changelog"

INPUTS = (COMMANDS, OUTCOMES, PROPOSALS)
VERDICTS = (APPROVED, REVISE, BLOCKED, ESCALATIONS)
ALL = (*INPUTS, *VERDICTS, REPLIES, AUDIT, CHANGELOG)

_PREFIX = re.compile(r"[A-Za-z0-9._-]{0,200}")


@dataclass(frozen=True, slots=True)
class Names:
    """The broker's names for one deployment."""

    prefix: str = ""

    def __post_init__(self) -> None:
        if not _PREFIX.fullmatch(self.prefix):
            raise SupervisorError(
                f"The prefix {shown(self.prefix)!r} cannot be part of a topic name.",
                fix="use up to 200 letters, digits, `.`, `_` and `-`",
            )

    def topic(self, name: str) -> str:
        return self.prefix + name

    @property
    def processor_group(self) -> str:
        return self.prefix + PROCESSOR_GROUP

    @property
    def notifications_group(self) -> str:
        return self.prefix + NOTIFICATIONS_GROUP

    def executor_group(self, executor: str) -> str:
        return self.prefix + executor

    def transactional_id(self, partition: int) -> str:
        return f"{self.processor_group}-{partition}"


@lru_cache(maxsize=65_536)
def home_partition(tenant: str, partitions: int) -> int:
    """Where a tenant's state lives: the partition that Kafka's default partitioner gives its name."""
    return (_murmur2(tenant.encode()) & 0x7FFFFFFF) % partitions


def run_partition(key: bytes, partitions: int) -> int:
    """Where a verdict keyed `tenant/run` goes. Any stable hash keeps a run in order, and CRC-32 is the cheapest."""
    return zlib.crc32(key) % partitions


def _murmur2(data: bytes) -> int:
    """MurmurHash2 with Kafka's seed. It is here so that the core needs no Kafka client."""

    def times_m(number: int) -> int:
        return number * 0x5BD1E995 & 0xFFFFFFFF

    whole = len(data) - len(data) % 4
    hashed = 0x9747B28C ^ len(data)
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        word = times_m(word)
        hashed = times_m(hashed) ^ times_m(word ^ word >> 24)
    if rest := data[whole:]:
        hashed = times_m(hashed ^ int.from_bytes(rest, "little"))
    hashed = times_m(hashed ^ hashed >> 13)
    return hashed ^ hashed >> 15
