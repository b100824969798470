"""Proposals as one person sees them: the inbox, `unknown` steps, and one proposal in full, with its timeline."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec.structs import asdict, replace

from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import TRACE_ID, Console
from supervisor_stream.console.history import HistoryEvent
from supervisor_stream.console.queries import ListQuery, budget_effects, shown_event
from supervisor_stream.console.responses import Detail, Page, Progress, ShownAction, Summary
from supervisor_stream.core import halts
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.quorums import assignment, may_review
from supervisor_stream.core.sensitive import is_stand_in
from supervisor_stream.protocol.audit import input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action, Approval, Proposal
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.audit import timeline
from supervisor_stream.tools.audit.explain import explain
from supervisor_stream.tools.audit.log import decode

_RUN_SO_FAR = 20
_SETTLE_S = 3
_MAX_EVENTS = 200
_SEARCH_TIMEOUT_S = 45


def inbox(console: Console, person: Person, query: ListQuery) -> Page[Summary]:
    found = _matching(console, console.state.inbox, person, query)
    if query.queue:
        found = [e for e in found if e.escalation and any(q.queue == query.queue for q in e.escalation.quorums)]
    if query.mine:
        found = [entry for entry in found if not _voted(person, entry) and _can_review(console, person, entry)]
    return query.page(found, lambda entry: _summary(console, person, entry))


def unknown_steps(console: Console, person: Person, query: ListQuery) -> Page[Summary]:
    found = _matching(console, console.state.unknown.values(), person, query)
    found.sort(key=lambda entry: (entry.received_ms, entry.tenant, entry.id))
    return query.page(found, lambda entry: _summary(console, person, entry))


def detail(console: Console, person: Person, tenant: str, proposal_id: str) -> Detail:
    person.require("viewer", tenant)
    entry = console.state.proposal(tenant, proposal_id)
    events = _latest_use(console.history.of_proposal(tenant, proposal_id))
    if entry is not None:
        found = Detail(**asdict(_summary(console, person, entry)))
        found.branch, found.context, found.edited = entry.branch, entry.context, entry.edited
        found.findings, found.results, found.reviews = entry.findings, entry.results, entry.reviews
        if entry.escalation is not None:
            found.reviews = [Approval(by=vote.by, comment=vote.comment) for vote in entry.escalation.votes]
            found.budgets = budget_effects(console.state, tenant, entry.escalation.budgets, console.clock.now_ms())
    elif events:
        found = _recalled(console, events)
    else:
        raise _not_found(f"{proposal_id} of {tenant}")
    found.events = [shown_event(event) for event in events[-_MAX_EVENTS:]]
    _add_recent_timeline(console, found, events, entry.traceparent if entry else None)
    found.run_so_far = _run_so_far(console, tenant, found.run) if found.run else []
    return found


async def settled_detail(console: Console, person: Person, tenant: str, proposal_id: str) -> Detail:
    """Audit can say that a proposal waits a moment before the state does, and then it could not be answered."""
    deadline = time.monotonic() + _SETTLE_S
    while True:
        found = detail(console, person, tenant, proposal_id)
        disagree = found.state in ("escalated", "unknown") and console.state.proposal(tenant, proposal_id) is None
        home = home_partition(tenant, console.state.partitions)
        level = console.state.next_seq(home) == console.history.next_seq[home]
        if not disagree or level or time.monotonic() > deadline:
            return found
        await asyncio.sleep(0.05)


def only_tenant_with(console: Console, person: Person, proposal_id: str) -> str:
    """Recent ones count too, or an answer meant for one that just closed would go to another tenant's."""
    waiting = chain(console.state.escalations.values(), console.state.unknown.values())
    tenants = {entry.tenant for entry in waiting if entry.id == proposal_id} | console.history.tenants_with(proposal_id)
    found = sorted(tenant for tenant in tenants if person.may("viewer", tenant))
    if not found:
        raise _not_found(proposal_id)
    if len(found) > 1:
        raise Denied(400, f"Several tenants have a proposal {proposal_id}. Name one: {', '.join(found[:20])}.")
    return found[0]


def _not_found(name: str) -> Denied:
    return Denied(
        404,
        f"The proposal {name} is not waiting for anyone, and is not among the recent "
        "decisions. If it is older, `supervisor-stream explain` has its story.",
    )


def _matching(
    console: Console, entries: Iterable[ProposalEntry], person: Person, query: ListQuery
) -> list[ProposalEntry]:
    visible = query.tenants(person)
    return [
        entry
        for entry in entries
        if visible(entry.tenant)
        and query.agent in (None, entry.agent)
        and query.run in (None, entry.run)
        and (query.action is None or any(action.name == query.action for action in entry.actions))
        and (not query.q or query.found_in(_texts(console, entry)))
    ]


def _texts(console: Console, entry: ProposalEntry) -> Iterator[str | None]:
    yield from (entry.id, entry.tenant, entry.agent, entry.run, entry.intent, entry.reason)
    yield encode(
        [(action.name, action.args) for action in shown_actions(console, entry.tenant, entry.actions)]
    ).decode()


def _can_review(console: Console, person: Person, entry: ProposalEntry) -> bool:
    quorums = console.state.quorums(entry)
    return person.may("reviewer", entry.tenant) and any(may_review(q, person.by, person.groups) for q in quorums)


def _voted(person: Person, entry: ProposalEntry) -> bool:
    return entry.escalation is not None and any(vote.by.lower() == person.by for vote in entry.escalation.votes)


def _summary(console: Console, person: Person, entry: ProposalEntry) -> Summary:
    summary = Summary(
        tenant=entry.tenant,
        id=entry.id,
        agent=entry.agent,
        run=entry.run,
        state=entry.state,
        reason=entry.reason,
        url=console.link(entry.tenant, entry.id),
        intent=entry.intent,
        actions=shown_actions(console, entry.tenant, entry.actions),
        received_at=from_ms(entry.received_ms),
    )
    if entry.escalation is None:
        summary.step, summary.executor = entry.step, entry.executor
        summary.idempotency_key = entry.idempotency_key(entry.step)
        return summary
    votes, in_force = entry.escalation.votes, console.state.halts_on(entry.tenant)
    summary.digest, summary.expires_at = entry.escalation.digest, from_ms(entry.due_ms or 0)
    quorums = console.state.quorums(entry)
    counted = assignment(quorums, votes)
    summary.quorums = [Progress(q.queue, q.reviewers, q.approvals, [v.by for v in counted[q.queue]]) for q in quorums]
    summary.can_review, summary.voted = _can_review(console, person, entry), _voted(person, entry)
    summary.halted = any(halts.objection(in_force, entry, action.name, 0) for action in entry.actions)
    return summary


def shown_actions(console: Console, tenant: str, actions: list[Action]) -> list[ShownAction]:
    """An argument that became sensitive after it was stored is still in the clear, so it is taken out here."""
    policy = console.state.policy(tenant)
    shown = []
    for action in actions:
        sensitive = policy.action(action.name).sensitive if policy else ()
        hidden = [k for k, v in action.args.items() if is_stand_in(v) or (k in sensitive and v is not None)]
        args = {k: v for k, v in action.args.items() if k not in hidden or is_stand_in(v)}
        shown.append(ShownAction(action.name, args, hidden))
    return shown


def _latest_use(events: list[HistoryEvent]) -> list[HistoryEvent]:
    """An id can be used again once it is forgotten."""
    starts = [index for index, event in enumerate(events) if event.kind == "proposal" and event.result == "applied"]
    return events[starts[-1] :] if starts else events


def _recalled(console: Console, events: list[HistoryEvent]) -> Detail:
    """A proposal that is no longer in the view, pieced together from its audit records."""
    applied = [event for event in events if event.result == "applied"] or events
    first, last = applied[0], applied[-1]
    assert first.tenant and first.id
    found = Detail(
        tenant=first.tenant,
        id=first.id,
        agent=first.agent,
        run=first.run,
        state=last.state,
        reason=last.reason,
        url=console.link(first.tenant, first.id),
        received_at=from_ms(first.at_ms) if first.kind == "proposal" else None,
    )
    actions: list[Action] = []
    for event in applied:
        given = input_of(event)
        if isinstance(given, Proposal):
            found.intent, found.branch, found.context = given.intent, given.branch, given.context
            actions = given.actions
        elif event.kind == "command" and not event.input:
            actions = []  # too large to have been kept, so it was an edit, and the first plan would mislead
        elif isinstance(given, Review) and given.decision == "approve" and given.actions and given.actions != actions:
            actions, found.edited = given.actions, True
    found.actions = shown_actions(console, first.tenant, actions)
    return found


def _run_so_far(console: Console, tenant: str, run: str) -> list[Summary]:
    by_id: dict[str | None, list[HistoryEvent]] = {}
    for event in console.history.of_run(tenant, run):
        by_id.setdefault(event.id, []).append(event)
    fields = Summary.__struct_fields__
    recalled = [_recalled(console, _latest_use(events)) for events in list(by_id.values())[-_RUN_SO_FAR:]]
    return [Summary(**{name: getattr(found, name) for name in fields}) for found in recalled]


def _add_recent_timeline(console: Console, found: Detail, events: list[HistoryEvent], traceparent: str | None) -> None:
    """The one that `explain` prints, from the records that the console still has. `traceparent` is the state's."""
    records = [record for event in events if event.record and (record := decode(event.record))]
    if timelines := timeline.timelines(records):
        _add_timeline(console, found, timelines[-1])
        found.timeline_complete &= len(records) == len(events)
    found.trace_url = _trace_url(console, [traceparent, *(r.traceparent or r.parent for r in records)])


async def add_whole_timeline(console: Console, found: Detail) -> None:
    """From the audit topic. That reads all of a partition, so searches take turns."""
    try:
        async with asyncio.timeout(_SEARCH_TIMEOUT_S), console.audit_search:
            timelines = await explain(console.settings.connection, found.id, found.tenant)
    except TimeoutError:
        problem = f"The audit log was not searched in {_SEARCH_TIMEOUT_S} s. `supervisor-stream explain` has no limit."
        raise Denied(503, problem) from None
    except SupervisorError as error:
        raise Denied(503, error.message) from None
    _add_timeline(console, found, timelines[-1])


def _add_timeline(console: Console, found: Detail, story: timeline.Timeline) -> None:
    events = story.events if len(story.events) <= _MAX_EVENTS else [story.events[0], *story.events[1 - _MAX_EVENTS :]]
    policy = console.state.policy(found.tenant)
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
