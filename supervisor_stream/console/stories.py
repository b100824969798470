"""A proposal's timeline, the same that `explain` prints, and the link to its trace."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from supervisor_stream.console.access import Denied
from supervisor_stream.console.history import Event
from supervisor_stream.console.service import TRACE_ID, Console
from supervisor_stream.console.shapes import Detail
from supervisor_stream.core.sensitive import is_stand_in
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit import timeline
from supervisor_stream.tools.audit.explain import explain
from supervisor_stream.tools.audit.log import decode

MAX_EVENTS = 200
_SEARCH_TIMEOUT_S = 45


def add_recent(console: Console, found: Detail, events: list[Event], traceparent: str | None) -> None:
    """From the records that the console still has. `traceparent` is the one in the processor's state."""
    records = [record for event in events if event.record and (record := decode(event.record))]
    if stories := timeline.timelines(records):
        _add(console, found, stories[-1])
        found.timeline_complete &= len(records) == len(events)
    found.trace_url = _trace_url(console, [traceparent, *(r.traceparent or r.parent for r in records)])


async def add_whole(console: Console, found: Detail) -> None:
    """From the audit topic. That reads all of a partition, so searches take turns."""
    try:
        async with asyncio.timeout(_SEARCH_TIMEOUT_S), console.audit_search:
            stories = await explain(console.settings.connection, found.id, found.tenant)
    except TimeoutError:
        problem = f"The audit log was not searched in {_SEARCH_TIMEOUT_S} s. `supervisor-stream explain` has no limit."
        raise Denied(503, problem) from None
    except SupervisorError as error:
        raise Denied(503, error.message) from None
    _add(console, found, stories[-1])


def _add(console: Console, found: Detail, story: timeline.Timeline) -> None:
    events = story.events if len(story.events) <= MAX_EVENTS else [story.events[0], *story.events[1 - MAX_EVENTS :]]
    policy = console.mirror.policy(found.tenant)
    names = {action.name for action in story.proposed} | {action.name for action in found.actions}
    sensitive = {argument for name in names for argument in policy.action(name).sensitive} if policy else set()
    plans = [action.args for action in (*story.proposed, *story.actions)]
    # An argument that became sensitive later was recorded in the clear, and a rule may have seen it.
    exposed = bool(sensitive) and (
        not story.proposed
        or any(args.get(name) is not None and not is_stand_in(args[name]) for args in plans for name in sensitive)
    )
    found.timeline = [_without(event, sensitive, exposed) for event in events]
    found.timeline_complete = bool(story.proposed) and len(events) == len(story.events)


def _without(event: timeline.Event, sensitive: set[str], exposed: bool) -> timeline.Event:
    event = replace(event, edits=[edit for edit in event.edits if edit.argument not in sensitive])
    if not exposed:
        return event
    return replace(event, suggestion=None, objections=[replace(one, values={}) for one in event.objections])


def _trace_url(console: Console, traceparents: Iterable[str | None]) -> str | None:
    """A trace that was not sampled is in no tracing system."""
    sampled = next((one for one in traceparents if one and int(one[-1], 16) & 1), None)
    template = console.settings.trace_url
    return template.replace(TRACE_ID, sampled[3:35]) if template and sampled else None
