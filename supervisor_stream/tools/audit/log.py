"""What the audit topic and an export of it have in common."""

from collections.abc import AsyncGenerator, Callable, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from supervisor_stream.protocol.audit import AUDIT_FORMAT, AuditRecord
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Time

Progress = Callable[[float, int], None]
"""Takes the share that is done, from 0 to 1, and the number of records read."""

_read_record = decoder(AuditRecord).decode


class Stored(Struct, gc=False):
    """An audit record's exact bytes, and where they were."""

    partition: int
    offset: int
    value: bytes
    generation: bytes | None = None
    signature: bytes | None = None
    omitted: int = 0
    """How many records just before this one a filtered export left out."""
    redacted: bool = False
    """A filtered export took other tenants' data out of it, so it is no longer what was hashed."""


class LogSelection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Some tenants, or all, between two times."""

    tenants: list[str] = []
    since: Time | None = None
    until: Time | None = None

    def __bool__(self) -> bool:
        return bool(self.tenants or self.since or self.until)

    def covers(self, at: datetime) -> bool:
        return (self.since is None or at >= self.since) and (self.until is None or at < self.until)


class Extent(Struct, kw_only=True):
    """How much of a deployment's history a log holds."""

    prefix: str
    partitions: int
    expired: list[int] = []
    """The partitions whose first records the broker has deleted."""
    selection: LogSelection = LogSelection()


class BrokenExport(SupervisorError):
    """An export that is cut short, or does not hold what it says it does."""

    def __init__(self, message: str, *, truncated: bool) -> None:
        super().__init__(message, fix="export it again")
        self.truncated = truncated


class Log(Protocol):
    @property
    def name(self) -> str:
        """For a sentence."""

    async def extent(self) -> Extent:
        """The first call fixes the log's end, so that every `read` sees the same records."""

    def read(
        self, partitions: Sequence[int] | None = None, *, containing: bytes = b"", progress: Progress | None = None
    ) -> AsyncGenerator[list[Stored], None]:
        """One partition after another, each in order. A list is never empty, and is from one partition."""


def decode(value: bytes) -> AuditRecord | None:
    """None for bytes that are no audit record, which `audit verify` names."""
    try:
        record = _read_record(value)
    except (ValueError, RecursionError):
        return None
    if record.v > AUDIT_FORMAT:
        raise SupervisorError(
            f"An audit record has format {record.v}, and this program reads up to {AUDIT_FORMAT}.",
            fix="upgrade supervisor-stream",
        )
    return record
