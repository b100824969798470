"""A record as a link in its chain, and what can be wrong with a chain."""

from typing import Literal

import msgspec
from msgspec import Struct

from supervisor_stream.protocol.audit import link
from supervisor_stream.tools.audit.log import Stored

FaultKind = Literal[
    "changed",
    "removed",
    "inserted",
    "reordered",
    "forged",
    "unsigned",
    "unknown_key",
    "cut",
    "missing",
    "truncated",
    "damaged",
]
NoticeKind = Literal["expired", "note", "restarted", "unchecked"]


class Fault(Struct, omit_defaults=True):
    """A sign of tampering or loss. `seq` and `offset` name the first record that it touches."""

    kind: FaultKind
    message: str
    partition: int | None = None
    seq: int | None = None
    offset: int | None = None


class Notice(Struct, omit_defaults=True):
    """No fault, but a limit on what the chain proves."""

    kind: NoticeKind
    message: str
    partition: int
    seq: int | None = None


class _Fields(Struct, gc=False):
    partition: int
    seq: int
    prev: str
    kind: str


_read_fields = msgspec.json.Decoder(_Fields).decode


class Link(Struct, gc=False):
    stored: Stored
    hash: str
    seq: int = -1
    """-1 for what is not an audit record of this partition."""
    prev: str = ""
    kind: str = ""

    @classmethod
    def of(cls, stored: Stored) -> "Link":
        try:
            fields = _read_fields(stored.value)
        except (ValueError, RecursionError):
            return cls(stored, link(stored.value))
        seq = fields.seq if fields.partition == stored.partition else -1
        return cls(stored, link(stored.value), seq, fields.prev, fields.kind)


class Mark(Struct, gc=False):
    """A link without its bytes."""

    seq: int
    offset: int
    hash: str

    @property
    def place(self) -> str:
        return f"record {self.seq} (offset {self.offset})"
