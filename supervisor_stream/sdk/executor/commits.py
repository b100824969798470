"""What an executor writes beside each offset that it commits.

An offset alone can say only "everything before here is taken". The mark also lists the exceptions, so one
busy run holds up no other, and a grant that is merely waiting survives a crash or a rebalance. It repeats
the offset, so a commit by anybody else is recognised.
"""

import logging
from typing import Literal, Self

import msgspec

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.transport import Commit

EACH_GRANT = 1
"""The format in which `waiting` lists every waiting grant."""
EACH_RUN = 2
"""The format in which each one listed stands for the later grants of its run too. Only a long queue needs it."""
_LABEL = "supervisor-stream:"

Past = Literal["unasked", "asking", "none", "some"]

log = logging.getLogger(__name__)


class CommitMark(msgspec.Struct, kw_only=True, omit_defaults=True):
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
    group: str = ""
    """A random name for the consumer group, which is new each time that the group is created."""
    past: Past = "unasked"
    """Whether a group of this name was deleted, which could have started the grants before `doubt`."""

    def commit(self) -> Commit:
        return Commit(self.offset, _LABEL + msgspec.json.encode(self).decode())

    @classmethod
    def of(cls, commit: Commit) -> Self | None:
        """None unless an executor made this commit."""
        if not commit.metadata.startswith(_LABEL):
            return None
        try:
            fields = msgspec.json.decode(commit.metadata.removeprefix(_LABEL))
            if fields["v"] > EACH_RUN:
                raise SupervisorError(
                    f"A newer executor has committed to this group, in format {fields['v']}.",
                    fix="upgrade supervisor-stream",
                )
            mark = msgspec.convert(fields, cls)
        except (ValueError, TypeError, KeyError):
            return None
        return mark if mark.offset == commit.offset else None


def starting_mark(
    partition: int, committed: Commit | None, start: int, end: int, now_ms: int, new_name: str
) -> CommitMark:
    """What may be assumed of a partition, given the group's last commit and the log's bounds."""
    if committed is None:
        # A new group and a deleted one look the same here. Only the echoes of joins tell them apart.
        mark = CommitMark(v=EACH_GRANT, offset=start, frontier=start, recent=start, doubt=end, group=new_name)
        mark.doubt_ms, mark.past = now_ms if end else 0, "asking" if start < end else "unasked"
        return mark
    found = CommitMark.of(committed)
    if found is None or found.frontier > end:
        log.warning(
            "The executor's offset on partition %d was reset, so no grant that is already there will be run. "
            "Any that had not run will end as `unknown`.",
            partition,
        )
        return CommitMark(v=EACH_GRANT, offset=end, frontier=end, recent=end, forgotten_ms=now_ms - 1, group=new_name)
    if found.recent < start:  # retention has removed grants that we would need to recognise
        found.recent, found.doubt_ms = start, now_ms
    found.group = found.group or new_name
    return found
