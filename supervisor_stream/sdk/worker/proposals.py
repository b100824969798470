"""What goes into a proposal: its plan, and the times that keep it from running twice or too late."""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypedDict

from msgspec.structs import replace

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action, Proposal
from supervisor_stream.protocol.times import from_ms, to_ms
from supervisor_stream.sdk import values

Step = Action | Mapping[str, Any] | tuple[str, Any]
"""An `Action`, `{"name": ..., "args": ...}` or `(name, args)`."""

_REMEMBERED_IDS = 10_000
_UNDATED = timedelta(microseconds=1)


class Options(TypedDict, total=False):
    """What `call` and `propose` take besides the actions."""

    id: str | None
    """The same id with the same content gets the stored answer and runs nothing again. Default: a new UUID."""
    run: str | None
    branch: str | None
    intent: str | None
    context: Mapping[str, Any] | None
    task: str | None
    """What the person asked for, in the person's own words. Never text that a model or a tool wrote."""
    created_at: datetime | str | None
    """When this id was first proposed. Pass it to resume. With none, your `id` is kept for `undated_retention`."""
    timeout: float | None
    """Seconds until `Unavailable`. By default, the worker's `patience` applies."""


def plan_of(steps: Sequence[Step]) -> list[Action]:
    if not isinstance(steps, list | tuple):
        raise Unreadable("`actions` must be a list of actions")
    return [_action(step, f"actions[{index}]." if len(steps) > 1 else "") for index, step in enumerate(steps)]


def _action(step: Step, path: str) -> Action:
    args: Any
    if isinstance(step, Action):
        name, args = step.name, step.args
    elif isinstance(step, Mapping) and "name" in step and step.keys() <= {"name", "args"}:
        name, args = step["name"], step.get("args")
    elif isinstance(step, tuple) and len(step) == 2:
        name, args = step
    else:
        raise Unreadable('each action must be an `Action`, `(name, args)` or `{"name": ..., "args": ...}`')
    return Action(name=name, args={} if args is None else values.plain(args, f"{path}args"))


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
class ProposalDraft:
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

    def answer_on(self, partition: int) -> None:
        if self.proposal.reply_to != partition:
            self.proposal = replace(self.proposal, reply_to=partition)
            self.value = codec.encode(self.proposal)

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
