"""What the JSON API returns, and the pages show. Fields may be added, never changed."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

from supervisor_stream.console.sending import Answer
from supervisor_stream.protocol.records import Amount, Approval, Finding, StepResult
from supervisor_stream.tools.audit.origins import Origin
from supervisor_stream.tools.audit.timeline import Event

T = TypeVar("T")


class Page(Struct, Generic[T]):
    items: list[T]
    total: int
    """How many match, on all pages together."""
    offset: int
    limit: int


class ShownAction(Struct):
    name: str
    args: dict[str, Any]
    """A sensitive argument is a keyed hash, or left out."""
    hidden: list[str]


class Progress(Struct):
    """How far one queue is from its quorum."""

    queue: str
    reviewers: list[str]
    approvals: int
    approved_by: list[str]
    hands_over_to: list[str] = []
    """Who may vote too from `hands_over_at`, while that is still to come."""
    hands_over_at: datetime | None = None


class ShownBudget(Struct, kw_only=True):
    tenant: str
    budget: str
    key: list[Any]
    per: list[str]
    window: str | None
    limit: Amount | None
    """With adjustments."""
    spent: Amount
    held: Amount
    free: Amount | None
    """Negative if overspent."""
    adjustments: list["Adjustment"] = []
    agent: str | None = None
    """Whose key it is, if `per` has `agent`."""
    warns: bool = False
    """It has reached its `warn_at`."""
    cost: Amount = 0
    """On an escalation: what approving it would hold."""


class Adjustment(Struct):
    amount: Amount
    until: datetime
    id: str | None = None
    """Of the command that made it, which `remove` takes. Null if an earlier release stored it."""


class DeclaredBudget(Struct, kw_only=True):
    budget: str
    per: list[str]
    window: str
    limit: str
    """The policy's expression."""
    shadow: bool
    keys: int = 0
    """How many of those that match are its own."""


class Budgets(Page[ShownBudget]):
    declared: list[DeclaredBudget] = []


class ShownHold(Struct, kw_only=True):
    """What one proposal holds in one key of a budget."""

    tenant: str
    id: str
    agent: str
    run: str
    actions: list[str]
    held: Amount
    received_at: datetime


class Summary(Struct, kw_only=True):
    tenant: str
    id: str
    agent: str | None
    run: str | None
    state: str | None
    reason: str
    url: str
    intent: str | None = None
    task: str | None = None
    """The person's request. Lists leave it out."""
    actions: list[ShownAction] = []
    received_at: datetime | None = None
    expires_at: datetime | None = None
    digest: str | None = None
    findings: list[Finding] = []
    quorums: list[Progress] = []
    can_review: bool = False
    """The caller has the role and is a reviewer for one of its queues."""
    voted: bool = False
    needs_me: bool = False
    """The caller's approval would count for a queue that lacks one."""
    halted: bool = False
    high_risk: bool = False
    step: int | None = None
    """The step that is `unknown`."""
    executor: str | None = None
    idempotency_key: str | None = None


class EscalationGroup(Struct, kw_only=True):
    """Escalations that are alike. What they are not grouped by is null."""

    id: str
    tenant: str | None
    agent: str | None
    actions: list[str] | None
    rules: list[str] | None
    count: int
    needs_me: int
    high_risk: int
    costs: dict[str, Amount]
    """By budget, as when each was escalated."""
    first: Summary
    """The one with the soonest deadline."""


class Missing(Struct):
    """One that was asked for, and does not wait for a review."""

    tenant: str | None
    proposal: str
    reason: str


class Selected(Struct):
    items: list[Summary]
    total: int
    """How many match, of which these are the first."""
    budgets: list[ShownBudget]
    """Each `cost` is that of all the items together."""
    missing: list[Missing]


class VoteAnswer(Answer, kw_only=True):
    tenant: str
    proposal: str


class VoteAnswers(Struct):
    answers: list[VoteAnswer]


class ShownEvent(Struct, kw_only=True):
    at: datetime
    kind: str
    result: str
    tenant: str | None
    id: str | None
    agent: str | None
    run: str | None
    action: str | None
    verdict: str | None
    state: str | None
    reason: str
    rules: list[str]
    shadow_rules: list[str] = []
    by: str | None = None
    comment: str | None = None


class ShownFact(Struct, kw_only=True):
    step: int
    name: str
    action: ShownAction
    at: datetime | None
    result: Any
    failure: str | None


class ShownTarget(Struct):
    value: str
    origin: Origin | None


class StandingOffer(Struct, kw_only=True):
    """The standing approval that the caller could give with an approval."""

    longest_ms: int
    rules: list[str]
    lower: list[str]
    """The arguments that could be in `lower`."""


class ShownStanding(Struct, kw_only=True):
    tenant: str
    proposal: str
    """That it was given on."""
    agent: str
    run: str
    action: str
    by: str
    comment: str | None
    rules: list[str]
    vary: list[str]
    lower: dict[str, Amount]
    calls: int
    used: int
    given_at: datetime
    until: datetime


class Detail(Summary, kw_only=True):
    branch: str | None = None
    context: dict[str, Any] | None = None
    edited: bool = False
    reviews: list[Approval] = []
    results: list[StepResult] = []
    budgets: list[ShownBudget] = []
    facts: list[ShownFact] = []
    targets: list[ShownTarget] = []
    whole_run_searched: bool = False
    """If not, a target may have appeared before its `origin`, or where it has none."""
    standing_offer: StandingOffer | None = None
    events: list[ShownEvent] = []
    run_so_far: list[Summary] = []
    timeline: list[Event] = []
    timeline_complete: bool = False
    trace_url: str | None = None


class Bucket(Struct):
    start: datetime
    counts: dict[str, int]


class Decisions(Page[ShownEvent]):
    complete_since: datetime | None
    """Before this the console has only some decisions, or none. Null if it has them all."""
    bucket_ms: int
    chart: list[Bucket]


class HaltInForce(Struct, kw_only=True):
    tenant: str
    agent: str | None
    run: str | None
    action: str | None
    by: str
    comment: str | None
    since: datetime
    partial: bool = False
    """A halt whose tenant is a glob, which some partitions do not have."""


class StoppedRun(Struct, kw_only=True):
    tenant: str
    run: str
    agent: str | None = None
    """Whose proposal stopped it."""
    setting: str
    reason: str
    steps: int
    refusals: int
    started_at: datetime
