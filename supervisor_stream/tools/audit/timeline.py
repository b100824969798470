"""One proposal's audit records as a timeline. This is data: the terminal and the console each draw it."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from supervisor_stream.core.context import Refused
from supervisor_stream.core.reviews import align
from supervisor_stream.core.vault import is_stand_in
from supervisor_stream.protocol.audit import (
    AuditInput,
    AuditRecord,
    BudgetWarning,
    Digest,
    LookUp,
    LookUpEnding,
    MemoryEffect,
    Timer,
    input_of,
)
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.commands import BaseCommand, Resolve, Review, Standing, Withdraw
from supervisor_stream.protocol.records import (
    OPEN_STATES,
    Action,
    BudgetEffect,
    Finding,
    Outcome,
    Proposal,
    Record,
    State,
    StepResult,
    Suggestion,
    Time,
    Verdict,
)
from supervisor_stream.tools.audit.origins import Origin

EventKind = Literal[
    "proposal",
    "repeat",
    "status",
    "cancel",
    "review",
    "resolve",
    "withdraw",
    "command",
    "outcome",
    "look_up",
    "timeout",
    "invalid",
]
_COMMAND_KINDS: dict[type, EventKind] = {Review: "review", Resolve: "resolve", Withdraw: "withdraw"}


class Objection(Struct, kw_only=True):
    finding: Finding
    values: dict[str, Any]
    """What its rule saw, by name."""
    shadow: bool
    """It was recorded, and not enforced."""
    origins: dict[str, Origin] | None = None
    """Where in the run each of its targets first appeared, if audit holds that. None unless the run was searched."""


class Edit(Struct, kw_only=True):
    """One difference between the plan that a reviewer was shown and the one that they sent."""

    step: int
    action: str
    argument: str | None
    """None if the whole step was dropped."""
    before: Any = None
    after: Any = None


class Event(Record, kw_only=True):
    at: Time
    kind: EventKind
    result: Literal["applied", "refused", "ignored"]
    reason: str
    policy: str
    partition: int
    seq: int
    times: int = 1
    """How many in a row were alike, for those that change nothing."""
    key: str | None = None
    verdict: Verdict | None = None
    would_be: Verdict | None = None
    state: State | None = None
    granted_step: int | None = None
    granted_action: str | None = None
    objections: list[Objection] = []
    suggestion: Suggestion | None = None
    budgets: list[BudgetEffect] = []
    """What happened to budgets."""
    budgets_if_approved: list[BudgetEffect] = []
    remembered: list[MemoryEffect] = []
    written_at: Time | None = None
    """When the broker took a review, which is what its deadline goes by."""
    by: str | None = None
    summary: str | None = None
    """What that person did."""
    decision: str | None = None
    comment: str | None = None
    edits: list[Edit] = []
    outcome: StepResult | None = None
    """Of a step or, with `fact`, of a look-up."""
    fact: str | None = None
    look_ups: list[LookUp] = []
    """Those that were granted."""
    look_ups_ended: list[LookUpEnding] = []
    masked: bool = False
    """The input had secrets, which rules saw and audit has masks for."""
    cut: Digest | None = None
    """All that audit has of the result."""
    warnings: list[BudgetWarning] = []
    stands: Standing | None = None
    """The standing approval that came into force."""
    standing: str | None = None
    """The proposal whose standing approval passed this one."""
    approved_by: str | None = None


class Timeline(Struct, kw_only=True):
    id: str
    tenant: str | None
    agent: str | None = None
    run: str | None = None
    branch: str | None = None
    intent: str | None = None
    context: dict[str, Any] | None = None
    task: str | None = None
    task_left_out: bool = False
    """It had a task, which the policy had no use for."""
    proposed: list[Action] = []
    """Empty if the proposal's own record is not there: it has expired, or nothing valid came under this id."""
    actions: list[Action] = []
    """The plan as it stands, with reviewers' changes. `sensitive` arguments are hashed."""
    state: State | None = None
    reason: str = ""
    results: list[StepResult] = []
    trace_id: str | None = None
    events: list[Event] = []
    asked_to_stand: Standing | None = None
    """By the last approval."""
    passed: list[str] = []
    """The proposals that its standing approval has passed. Empty unless the run was searched."""
    cut_in_run: int = 0
    """How many of the run's results could not be searched for its targets."""

    @property
    def open(self) -> bool:
        return self.state in OPEN_STATES


Filler = Callable[[str, list[Action]], list[Action]]
"""Gives a plan the default arguments of the policy with this hash."""


def has_edit(record: AuditRecord) -> bool:
    return record.kind == "command" and isinstance(given := input_of(record), Review) and given.actions is not None


def timelines(records: Iterable[AuditRecord], filled: Filler = lambda policy, actions: actions) -> list[Timeline]:
    """One for each tenant that used the id, and each time that it did. Give each partition's records in order."""
    found: list[Timeline] = []
    latest: dict[tuple[str | None, str], Timeline] = {}
    for record in sorted(records, key=lambda record: record.at):
        if record.id is None:
            continue
        timeline = latest.get((record.tenant, record.id))
        starts = record.kind == "proposal" and record.result == "applied"
        if timeline is None or (starts and timeline.state is not None):
            timeline = latest[record.tenant, record.id] = Timeline(id=record.id, tenant=record.tenant)
            found.append(timeline)
        given = input_of(record)
        if starts and isinstance(given, Proposal):
            _begin(timeline, record, given)
        _add(timeline, record, given, filled)
    return found


def _begin(timeline: Timeline, record: AuditRecord, given: Proposal) -> None:
    timeline.agent, timeline.run, timeline.trace_id = record.agent, record.run, None
    timeline.branch, timeline.intent, timeline.context = given.branch, given.intent, given.context
    timeline.task, timeline.task_left_out = given.task, record.task_left_out
    timeline.proposed = timeline.actions = given.actions


def _add(timeline: Timeline, record: AuditRecord, given: AuditInput | None, filled: Filler) -> None:
    was_checking = timeline.state == "checking"
    event = _event(record, given, judges_plan=was_checking and not timeline.results)
    if record.repeated:
        given = None
    if isinstance(given, BaseCommand):
        event.by, event.summary, event.comment = given.by, given.summary, given.comment
    if isinstance(given, Review):
        event.decision = given.decision
        if record.result == "applied":
            timeline.asked_to_stand = given.standing
        if changed := given.actions:
            # The reviewer was shown the defaults too, and did not change the plan by sending them back.
            event.edits = edits_between(filled(record.policy, timeline.actions), filled(record.policy, changed))
            if record.result == "applied" and given.decision == "approve":
                timeline.actions = changed
    elif isinstance(given, Resolve):
        event.outcome = StepResult(step=given.step, status=given.status)
    elif isinstance(given, Outcome):
        event.outcome = StepResult(step=given.step, status=given.status, result=given.result, error=given.error)
        event.fact = given.fact
    elif isinstance(given, Timer) and given.timer == "outcome" and not was_checking:
        step = next((e.granted_step for e in reversed(timeline.events) if e.granted_step is not None), 0)
        event.outcome = StepResult(step=step, status="unknown")

    if record.stands:  # with facts, that is some records after the vote
        event.stands = timeline.asked_to_stand
    if record.result == "applied" and event.kind not in ("status", "repeat", "withdraw"):
        timeline.state, timeline.reason = record.state, record.reason
        if event.outcome is not None and event.fact is None:
            timeline.results = [*(r for r in timeline.results if r.step != event.outcome.step), event.outcome]
    elif timeline.state is None:
        timeline.state = record.state
    timeline.agent, timeline.run = timeline.agent or record.agent, timeline.run or record.run
    if timeline.trace_id is None and (traceparent := record.traceparent or record.parent):
        timeline.trace_id = traceparent[3:35]

    if timeline.events and _alike(timeline.events[-1], event):
        timeline.events[-1].times += 1
    else:
        timeline.events.append(event)


def _alike(one: Event, other: Event) -> bool:
    same = (one.kind, one.result, one.reason, one.state) == (other.kind, other.result, other.reason, other.state)
    return same and other.kind in ("status", "repeat", "invalid")


def _event(record: AuditRecord, given: AuditInput | None, *, judges_plan: bool) -> Event:
    """`judges_plan` says that the plan was waiting for facts, with nothing held."""
    seen = {(item.rule, item.step): item.values for item in record.seen}
    objections = [
        Objection(finding=finding, values=seen.get((finding.rule, finding.step or 0), {}), shadow=shadow)
        for findings, shadow in ((record.findings, False), (record.shadow, True))
        for finding in findings
    ]
    granted = record.verdict == "approve"
    only_checked = not granted and (judges_plan or record.kind == "proposal" or isinstance(given, Review))
    return Event(
        at=record.at,
        kind=_kind(record, given),
        result=record.result,
        reason=record.reason,
        policy=record.policy,
        partition=record.partition,
        seq=record.seq,
        key=record.key,
        verdict=record.verdict,
        would_be=record.would_be,
        state=record.state,
        granted_step=record.step if granted else None,
        granted_action=record.action if granted else None,
        objections=objections,
        suggestion=record.suggestion,
        remembered=[replace(effect, secrets=None) for effect in record.remembered],
        look_ups=record.look_ups,
        look_ups_ended=record.look_ups_ended,
        masked=record.masked,
        cut=record.cut,
        warnings=record.warnings,
        standing=record.standing,
        approved_by=record.approved_by,
        written_at=record.written_at,
        budgets=[] if only_checked else record.budgets,
        budgets_if_approved=record.budgets if only_checked else [],
    )


def _kind(record: AuditRecord, given: AuditInput | None) -> EventKind:
    match record.kind:
        case _ if record.repeated:
            return "repeat"
        case "command":
            return _COMMAND_KINDS.get(type(given), "command")
        case "outcome" if isinstance(given, Outcome) and given.fact is not None:
            return "look_up"
        case "timer":
            return "timeout"
        case "policy" | "note":
            return "invalid"
        case _:
            return record.kind


def edits_between(before: list[Action], after: list[Action]) -> list[Edit]:
    try:
        kept = dict(zip(align(before, after), after, strict=True))
    except Refused:
        return []  # the event's reason says what was wrong with them
    edits = []
    for step, action in enumerate(before):
        if step not in kept:
            edits.append(Edit(step=step, action=action.name, argument=None))
            continue
        old, new = action.args, kept[step].args
        for name in old | new:
            # A sensitive argument that the reviewer leaves out keeps its value.
            if canonical(old.get(name)) != canonical(new.get(name)) and (name in new or not is_stand_in(old[name])):
                edit = Edit(step=step, action=action.name, argument=name, before=old.get(name), after=new.get(name))
                edits.append(edit)
    return edits
