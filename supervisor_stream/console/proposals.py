"""One proposal as one person sees it: in short, or in full with its timeline."""

import asyncio
import time
from collections.abc import Iterable
from itertools import chain

from msgspec.structs import asdict, replace

from supervisor_stream.console import ownership, standing, targets
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import TRACE_ID, Console
from supervisor_stream.console.budgets import drawn_on
from supervisor_stream.console.history import HistoryEvent
from supervisor_stream.console.queries import shown_event
from supervisor_stream.console.responses import Detail, Progress, ShownAction, ShownFact, Summary
from supervisor_stream.core import halts
from supervisor_stream.core.entries import ProposalEntry, Vote
from supervisor_stream.core.quorums import assignment, may_review, same_person, shortfall
from supervisor_stream.core.vault import is_stand_in
from supervisor_stream.protocol.audit import LookUp, input_of
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action, Approval, Proposal, Quorum
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.audit import timeline
from supervisor_stream.tools.audit.explain import explain
from supervisor_stream.tools.audit.log import decode

HIGH_RISK = "action.risk"
_RUN_SO_FAR = 20
_SETTLE_S = 3
_MAX_EVENTS = 200
_SEARCH_TIMEOUT_S = 45


def detail(console: Console, person: Person, tenant: str, proposal_id: str) -> Detail:
    person.require_some("viewer", tenant)
    if not _sees(console, person, tenant, proposal_id):
        raise _not_found(f"{proposal_id} of {tenant}")
    entry = console.state.proposal(tenant, proposal_id)
    events = _latest_use(console.history.of_proposal(tenant, proposal_id))
    if entry is not None:
        found = Detail(**asdict(summary(console, person, entry)))
        found.branch, found.context, found.edited = entry.branch, entry.context, entry.edited
        found.results, found.reviews = entry.results, entry.reviews
        found.task, found.facts = entry.task, [_shown_fact(console, tenant, each) for each in entry.look_ups]
        if entry.escalation is not None:
            found.reviews = [Approval(by=vote.by, comment=vote.comment) for vote in entry.escalation.votes]
            found.budgets = drawn_on(console.state, person, [entry], console.clock.now_ms())
            found.standing_offer = standing.offer(console, person, entry)
    elif events:
        found = _recalled(console, events)
    else:
        raise _not_found(f"{proposal_id} of {tenant}")
    found.events = [shown_event(event) for event in events[-_MAX_EVENTS:]]
    _add_recent_timeline(console, found, events, entry.traceparent if entry else None)
    targets.add_recent(console, person, found)
    found.run_so_far = _run_so_far(console, tenant, found.run) if found.run else []
    ownership.keep_own(console.state, person, found)
    return found


def _sees(console: Console, person: Person, tenant: str, proposal_id: str) -> bool:
    return person.may("viewer", tenant) or person.may(
        "viewer", tenant, ownership.agent_of_proposal(console.state, console.history, tenant, proposal_id)
    )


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
    found = sorted(tenant for tenant in tenants if _sees(console, person, tenant, proposal_id))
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


def summary(console: Console, person: Person, entry: ProposalEntry) -> Summary:
    shown = Summary(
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
        findings=entry.findings,
    )
    if entry.escalation is None:
        shown.step, shown.executor = entry.step, entry.executor
        shown.idempotency_key = entry.idempotency_key(entry.step)
        return shown
    votes, in_force = entry.escalation.votes, console.state.halts_on(entry.tenant)
    shown.digest, shown.expires_at = entry.escalation.digest, from_ms(entry.due_ms or 0)
    quorums = console.quorums(entry)
    counted = assignment(quorums, votes)
    shown.quorums = [Progress(q.queue, q.reviewers, q.approvals, [v.by for v in counted[q.queue]]) for q in quorums]
    _add_hand_overs(console, entry, shown.quorums)
    shown.can_review = bool(_queues_of(person, entry, quorums))
    shown.voted, shown.needs_me = any(same_person(v.by, person.by) for v in votes), needs(console, person, entry)
    policy = console.state.policy(entry.tenant)
    shown.halted = any(halts.objection(policy, in_force, entry, action.name, 0) for action in entry.actions)
    shown.high_risk = is_high_risk(console, entry)
    return shown


def _add_hand_overs(console: Console, entry: ProposalEntry, quorums: list[Progress]) -> None:
    policy = console.state.policy(entry.tenant)
    for quorum in quorums:
        queue = policy.queues.get(quorum.queue) if policy else None
        if queue and queue.hand_over and quorum.reviewers:
            at_ms = entry.received_ms + queue.hand_over.after_ms
            if console.clock.now_ms() < at_ms < (entry.due_ms or 0):
                quorum.hands_over_to, quorum.hands_over_at = list(queue.hand_over.to), from_ms(at_ms)


def _shown_fact(console: Console, tenant: str, look_up: LookUp) -> ShownFact:
    return ShownFact(
        step=look_up.step,
        name=look_up.fact,
        action=shown_actions(console, tenant, [look_up.action])[0],
        at=look_up.answered_at,
        result=look_up.result,
        failure=look_up.failure,
    )


def needs(console: Console, person: Person, entry: ProposalEntry) -> bool:
    """Whether this person's approval would bring an escalation nearer to its end."""
    quorums = console.quorums(entry)
    if entry.escalation is None or not (queues := _queues_of(person, entry, quorums)):
        return False
    votes = entry.escalation.votes
    with_mine = [vote for vote in votes if not same_person(vote.by, person.by)]
    with_mine.append(Vote(by=person.by, groups=person.groups, queues=queues))
    before, after = (sum(shortfall(quorums, cast).values()) for cast in (votes, with_mine))
    # Where the policy has since lowered a quorum, nothing is lacking, but it takes a vote to count again.
    return after < before or not before


def _queues_of(person: Person, entry: ProposalEntry, quorums: list[Quorum]) -> list[str]:
    if not person.may("reviewer", entry.tenant, entry.agent):
        return []
    return [quorum.queue for quorum in quorums if may_review(quorum, person.by, person.groups)]


def is_high_risk(console: Console, entry: ProposalEntry) -> bool:
    """By the policy that escalated it, or by the one in force."""
    policy = console.state.policy(entry.tenant)
    return any(finding.rule == HIGH_RISK for finding in entry.findings) or (
        policy is not None and any(policy.action(action.name).risk == "high" for action in entry.actions)
    )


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
            actions, found.task = given.actions, given.task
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
    fields = [name for name in Summary.__struct_fields__ if name != "task"]
    recalled = [_recalled(console, _latest_use(events)) for events in list(by_id.values())[-_RUN_SO_FAR:]]
    return [Summary(**{name: getattr(found, name) for name in fields}) for found in recalled]


def _add_recent_timeline(console: Console, found: Detail, events: list[HistoryEvent], traceparent: str | None) -> None:
    """The one that `explain` prints, from the records that the console still has. `traceparent` is the state's."""
    records = [record for event in events if event.record and (record := decode(event.record))]
    if timelines := timeline.timelines(records):
        _add_timeline(console, found, timelines[-1])
        found.timeline_complete &= len(records) == len(events)
    found.trace_url = _trace_url(console, [traceparent, *(r.traceparent or r.parent for r in records)])


async def add_whole_timeline(console: Console, person: Person, found: Detail) -> None:
    """From the audit topic. That reads all of a partition, so searches take turns."""
    try:
        async with asyncio.timeout(_SEARCH_TIMEOUT_S), console.audit_search:
            timelines = await explain(console.settings.connection, found.id, found.tenant)
    except TimeoutError:
        problem = f"The audit log was not searched in {_SEARCH_TIMEOUT_S} s. `supervisor-stream explain` has no limit."
        raise Denied(503, problem) from None
    except SupervisorError as error:
        raise Denied(503, error.message) from None
    story = timelines[-1]
    if not found.actions:  # it was too large for the console to keep
        found.actions, found.task = shown_actions(console, found.tenant, story.actions), story.task
    _add_timeline(console, found, story)
    targets.add_whole(console, person, found, story)
    ownership.keep_own(console.state, person, found)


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
    found.timeline = [_without(console, found.tenant, event, sensitive, exposed) for event in events]
    found.timeline_complete = bool(story.proposed) and len(events) == len(story.events)


def _without(
    console: Console, tenant: str, event: timeline.Event, sensitive: set[str], exposed: bool
) -> timeline.Event:
    """Origins are left to `targets`, which knows whose they are."""
    asked = shown_actions(console, tenant, [each.action for each in event.look_ups])
    event = replace(
        event,
        edits=[edit for edit in event.edits if edit.argument not in sensitive],
        objections=[replace(one, origins=None) for one in event.objections],
        look_ups=[
            replace(each, action=Action(name=shown.name, args=shown.args))
            for each, shown in zip(event.look_ups, asked, strict=True)
        ],
    )
    if not exposed:
        return event
    return replace(event, suggestion=None, objections=[replace(one, values={}) for one in event.objections])


def _trace_url(console: Console, traceparents: Iterable[str | None]) -> str | None:
    """A trace that was not sampled is in no tracing system."""
    sampled = next((one for one in traceparents if one and int(one[-1], 16) & 1), None)
    template = console.settings.trace_url
    return template.replace(TRACE_ID, sampled[3:35]) if template and sampled else None
