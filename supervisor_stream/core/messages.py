"""What goes into the core and what comes out."""

from msgspec import Struct

from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.headers import Headers


class Input(Struct, gc=False):
    topic: str
    """Without the prefix."""
    value: bytes | None
    headers: Headers = ()
    offset: int = 0
    written_ms: int | None = None
    """The broker's own timestamp. None if the record has only its sender's."""


class Output(Struct, gc=False):
    topic: str
    """Without the prefix."""
    partition: int
    key: bytes | None
    value: bytes
    headers: Headers


class Batch(Struct):
    """All of this commits in one transaction, or none of it does."""

    changes: dict[bytes, bytes | None]
    """For the state changelog; None deletes."""
    outputs: list[Output]
    """In order, audit included."""
    records: list[AuditRecord]
    """The audit outputs before encoding, for telemetry to report after the commit."""
    errors: list[Exception]
    """Bugs in the core, each of which made it refuse one input. They are for the log."""
