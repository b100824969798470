"""A proposal's times, which keep it from running twice or after its worker has given up."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Proposal
from supervisor_stream.protocol.times import from_ms, to_ms

_REMEMBERED_IDS = 10_000
_UNDATED = timedelta(microseconds=1)


def as_undated(created_at: datetime) -> datetime:
    """Marks the time of an id that is to be remembered for `undated_retention`.

    A caller hands `created_at` back to resume, perhaps to another process, and that copy may be the first to arrive.
    So the time itself carries the mark, in a microsecond that the processor does not read.
    """
    return from_ms(to_ms(created_at)) + _UNDATED


def is_undated(created_at: datetime) -> bool:
    return created_at.microsecond % 1_000 == _UNDATED.microseconds


class FirstTimes:
    """When the latest ids were first proposed. With a later time, one that was forgotten would pass for new."""

    def __init__(self) -> None:
        self._times: OrderedDict[str, datetime] = OrderedDict()

    def of(self, id: str, given: datetime | str | None) -> datetime | None:
        known = self._times.get(id)
        return known if given is None else _earlier(_parsed(given), known)

    def remember(self, id: str, created_at: datetime) -> None:
        self._times[id] = _earlier(created_at, self._times.get(id))
        if len(self._times) > _REMEMBERED_IDS:
            self._times.popitem(last=False)


@dataclass(kw_only=True)
class Draft:
    """A proposal whose times may still be by the machine's clock. Every copy that is sent has the same ones."""

    proposal: Proposal
    value: bytes
    new: bool
    """Its `created_at` was read from the clock, not given or remembered."""
    started: float
    """On the event loop's clock."""
    started_ms: int
    """The same moment, by the clock that its times came from."""
    settled: bool = False

    def correct(self, now_ms: int) -> None:
        """Move its times to the broker's clock, which reads `now_ms`."""
        proposal, waited_ms = self.proposal, int(1000 * (asyncio.get_running_loop().time() - self.started))
        assert proposal.created_at is not None and proposal.decide_by is not None
        error = timedelta(milliseconds=now_ms - waited_ms - self.started_ms)
        created_at = proposal.created_at + error if self.new else proposal.created_at
        self.proposal = replace(proposal, created_at=created_at, decide_by=proposal.decide_by + error)
        self.value = codec.encode(self.proposal)


def _earlier(time: datetime, other: datetime | None) -> datetime:
    if other is None:
        return time
    return as_undated(min(time, other)) if is_undated(time) or is_undated(other) else min(time, other)


def _parsed(given: datetime | str) -> datetime:
    try:
        time = datetime.fromisoformat(given) if isinstance(given, str) else given
        if time.utcoffset() is not None:
            return time
    except (ValueError, AttributeError):
        pass
    raise SupervisorError("`created_at` must be a time with a time zone.", fix="pass `Unavailable.created_at`")
