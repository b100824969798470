"""What an executor writes beside each offset that it commits.

An offset alone can say only "everything before here is taken". The mark also lists the exceptions, so one
busy run holds up no other, and a grant that is merely waiting survives a crash or a rebalance. It repeats
the offset, so a commit by anybody else is recognised.
"""

from typing import Self

import msgspec

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.transport import Commit

MARK_FORMAT = 1
_LABEL = "supervisor-stream:"


class Mark(msgspec.Struct, kw_only=True, omit_defaults=True):
    v: int
    offset: int
    frontier: int
    """Every grant before this offset has been taken, except those listed."""
    waiting: list[int] = []
    """Grants that were never started, counted from `offset`."""
    started: list[int] = []
    """At-least-once grants that were started but not reported, counted from `offset`."""
    recent: int
    """Where to read from to learn which grants were taken lately, and so to recognise their copies."""
    forgotten_ms: int = 0
    """A grant that was decided by this time may be a copy of one from before `recent`."""
    doubt: int = 0
    doubt_ms: int = 0
    """A grant before the offset `doubt`, or decided by this time, may have run under a group since deleted."""

    def commit(self) -> Commit:
        return Commit(self.offset, _LABEL + msgspec.json.encode(self).decode())

    @classmethod
    def of(cls, commit: Commit) -> Self | None:
        """None unless an executor made this commit."""
        if not commit.metadata.startswith(_LABEL):
            return None
        try:
            fields = msgspec.json.decode(commit.metadata.removeprefix(_LABEL))
            if fields["v"] > MARK_FORMAT:
                raise SupervisorError(
                    f"A newer executor has committed to this group, in format {fields['v']}.",
                    fix="upgrade supervisor-stream",
                )
            mark = msgspec.convert(fields, cls)
        except (ValueError, TypeError, KeyError):
            return None
        return mark if mark.offset == commit.offset else None
