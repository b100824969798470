"""The records of a proposal's life: what workers send, what the processor answers, and what executors report."""

from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from supervisor_stream.protocol.limits import MAX_ACTIONS, MAX_NAME_LENGTH, MAX_RESULT_BYTES, PART_BYTES

DEFAULT_TENANT = "default"
EVERY_TENANT = "*"
CLOCK_ID = "supervisor-clock"
"""What a worker asks about when it only wants the broker's time."""

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Time = Annotated[datetime, Meta(tz=True)]
Step = Annotated[int, Meta(ge=0, lt=MAX_ACTIONS)]
Partition = Annotated[int, Meta(ge=0)]
MAX_PARTS = MAX_RESULT_BYTES // PART_BYTES + 1
if TYPE_CHECKING:
    Amount = int | Decimal
else:  # msgspec would describe and accept a Decimal as a string
    Amount = Annotated[Any, Meta(extra_json_schema={"type": "number"})]

Verdict = Literal["approve", "escalate", "revise", "block"]
Status = Literal["succeeded", "failed", "expired", "unknown"]
State = Literal[
    "checking", "escalated", "approved", "revise", "blocked", "succeeded", "failed", "expired", "unknown", "not_found"
]

OPEN_STATES = frozenset({"checking", "escalated", "approved"})


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Fields at their default are left out, and readers ignore fields that they do not know."""


class Action(Record, kw_only=True, omit_defaults=False, forbid_unknown_fields=True):
    """One call of a tool."""

    name: Name
    args: dict[str, Any] = {}


Actions = Annotated[list[Action], Meta(min_length=1, max_length=MAX_ACTIONS)]


class Proposal(Record, kw_only=True):
    """A plan that a worker asks to have executed. Its actions are judged together."""

    id: Name
    tenant: Name = DEFAULT_TENANT
    agent: Name
    run: Name | None = None
    """Defaults to `id`."""
    branch: Name | None = None
    intent: str | None = None
    context: dict[str, Any] | None = None
    task: str | None = None
    """What the person asked for, in the person's own words. It is no part of the proposal's content."""
    created_at: Time | None = None
    undated: bool = False
    """The caller chose the id and gave no time, so `created_at` is only when this copy was made."""
    decide_by: Time | None = None
    request: Name | None = None
    """Any token. The direct reply echoes it; like the times, it is no part of the proposal's content."""
    reply_to: Partition | None = None
    """A partition of `replies` to answer on, instead of the tenant's. Its sender reads results that come in parts."""
    actions: Actions


class Query(Record, kw_only=True):
    """The proposing agent asks for its reply again, or withdraws what has not been released."""

    op: Literal["status", "cancel"]
    id: Name
    tenant: Name = DEFAULT_TENANT
    agent: Name
    request: Name | None = None
    reply_to: Partition | None = None


class Finding(Record, kw_only=True):
    """One objection."""

    rule: str
    verdict: Literal["escalate", "revise", "block"]
    step: int | None = None
    reason: str
    argument: str | None = None
    queue: str | None = None
    overspend: Amount | None = None
    """By how much a budget's limit would be passed."""
    targets: list[str] = []
    """For `action.target`: the values that nothing vouches for."""
    told: str | None = None
    """What the agent hears in place of a reason that would show it a fact."""


class Suggestion(Record, kw_only=True):
    """The whole changed plan, which would have been approved when the verdict was given."""

    actions: list[Action]


class BudgetEffect(Record, kw_only=True):
    """What one step does, or would do, to one key of a budget."""

    budget: str
    key: list[Any]
    step: int | None = None
    cost: Amount
    limit: Amount | None
    """With adjustments. Null if no proposal has been checked against this key yet."""
    spent_before: Amount
    held_before: Amount
    spent: Amount
    held: Amount


class Approval(Record, kw_only=True, omit_defaults=False):
    """A person's vote for a plan."""

    by: str
    comment: str | None = None


class Quorum(Record, kw_only=True):
    """What one queue needs before an escalation is approved."""

    queue: str
    reviewers: list[str]
    """People, or `group:NAME`. Empty means any reviewer."""
    approvals: int


class Decision(Record, kw_only=True):
    """A record on `revise`, `blocked` or `escalations`. Names are null where the input was unreadable."""

    id: str | None
    tenant: str | None
    agent: str | None
    run: str | None
    branch: str | None = None
    verdict: Literal["escalate", "revise", "block"]
    reason: str
    findings: list[Finding]
    policy: str
    decided_at: Time
    actions: list[Action]
    suggestion: Suggestion | None = None
    standalone: bool = False
    """It refuses one input, and says nothing about any proposal known under this id."""
    source: str | None = None
    """`topic/partition/offset` of a refused input."""
    digest: str | None = None
    expires_at: Time | None = None
    intent: str | None = None
    quorums: list[Quorum] = []
    reviews: list[Approval] = []
    budgets: list[BudgetEffect] = []


class Grant(Record, kw_only=True):
    """A record on `approved`: permission to start exactly one action before `expires_at`."""

    id: str
    tenant: str
    agent: str
    run: str
    branch: str | None = None
    verdict: Literal["approve"]
    reason: str
    findings: list[Finding]
    """The objections to this step that people overruled."""
    policy: str
    decided_at: Time
    action: Action
    step: int
    executor: str
    idempotency_key: str
    expires_at: Time
    timeout_ms: int
    """How long the handler may run, and how long after `expires_at` the processor waits for the outcome."""
    reviews: list[Approval] = []
    echoes_joins: bool = False
    """The processor answers a `Join`, so an executor with no mark can learn whether it has been here before."""
    parts: bool = False
    """A large result may be sent in parts."""
    fact: str | None = None
    """Set if this is the processor's own look-up, and no step of the run. Its outcome must echo it."""

    @property
    def args(self) -> dict[str, Any]:
        return self.action.args


class Named(Record, kw_only=True):
    name: str


class SealedGrant(Record, kw_only=True):
    """A `Grant` that only its executors can read."""

    id: str
    tenant: str
    agent: str
    run: str
    branch: str | None = None
    verdict: Literal["approve"]
    policy: str
    decided_at: Time
    action: Named
    step: int
    executor: str
    idempotency_key: str
    expires_at: Time
    fact: str | None = None
    generation: int
    """Of the keyring."""
    wraps: bytes
    """The seal's secret, wrapped for each pattern that matches `executor`."""
    sealed: bytes


class Recall(Record, kw_only=True):
    """A record on `approved`: a halt withdraws those of these grants that have not started."""

    executor: Literal[""]
    """No executor has this name, so none takes the record for a grant."""
    recalled: list[str]
    """The idempotency keys of earlier grants on this partition."""
    reason: str
    decided_at: Time
    expires_at: Time
    """When the last of them expires."""


class Join(Record, kw_only=True):
    """An executor's word, before it starts any grant of these partitions of `approved`, that it is there."""

    executor: Name
    group: Name
    """Names one life of the executor's consumer group: a group that is deleted comes back under another."""
    partitions: Annotated[list[Partition], Meta(max_length=10_000)]


class Joined(Record, kw_only=True):
    """A record on `approved`: the processor's echo of a `Join`. It outlives the executor's consumer group."""

    executor: Literal[""]
    """As in a `Recall`."""
    joined: str
    """The executor's name."""
    group: str
    id: str
    """Of the outcome that carried the `Join`."""
    partition: int
    decided_at: Time


class Parts(Record, kw_only=True):
    """JSON that was sent ahead, in parts."""

    count: Annotated[int, Meta(ge=1, le=MAX_PARTS)]
    size_bytes: int
    sha256: Name
    """Like the size, of the parts' `data` in order."""


class OutcomePart(Record, kw_only=True):
    """A record on `outcomes`: one part of the result of the outcome that follows."""

    id: Name
    tenant: Name = DEFAULT_TENANT
    step: Step
    idempotency_key: Name
    part: Annotated[int, Meta(ge=0, lt=MAX_PARTS)]
    data: Annotated[bytes, Meta(max_length=PART_BYTES)]


class Outcome(Record, kw_only=True):
    """An executor's report on one grant or, with `join`, on none."""

    id: Name
    tenant: Name = DEFAULT_TENANT
    step: Step
    status: Status
    result: Any = None
    error: Any = None
    idempotency_key: Name | None = None
    fact: Name | None = None
    parts: Parts | None = None
    """In place of `result`."""
    join: Join | None = None


class ReplyParts(Parts, kw_only=True):
    """Where on `replies` a whole `StepResult` lies."""

    count: int
    name: str
    partition: int
    written_at: Time
    key: bytes | None = None
    """What the parts are encrypted with. Only a sealed reply has it."""


class ReplyPart(Record, kw_only=True):
    """A record on `replies`: one part of a result."""

    id: str
    tenant: str
    agent: str
    part_of: str
    """The `name` of its `ReplyParts`."""
    part: int
    data: bytes


class StepResult(Record, kw_only=True, omit_defaults=False):
    """How one step ended."""

    step: int
    status: Status
    result: Any = None
    error: Any = None
    parts: ReplyParts | UnsetType = UNSET
    """Set if `result` is only a note, and the whole is in parts. The SDK puts it together."""


class Reply(Record, kw_only=True):
    """Where a proposal stands. A waiter trusts nothing until a reply echoes its `request`."""

    id: str
    tenant: str
    agent: str
    state: State
    reason: str
    findings: list[Finding]
    suggestion: Suggestion | None = None
    actions: list[Action]
    """The plan as it stands, with any reviewer's changes. Empty for a plan that was refused outright."""
    results: list[StepResult]
    edited: bool = False
    expires_at: Time | None = None
    """When an open escalation times out."""
    request: str | None = None
    """Set on the direct answer to a proposal or query."""
    standalone: bool = False
    """It answers that one request, and says nothing about any proposal known under this id."""
    forgotten: bool = False
    """The proposal is older than the processor's memory, so it may have run before."""

    @property
    def ok(self) -> bool:
        """Whether every step ran and succeeded."""
        return self.state == "succeeded"

    @property
    def final(self) -> bool:
        return self.state not in OPEN_STATES

    @property
    def result(self) -> Any:
        """What the last finished step returned."""
        return self.results[-1].result if self.results else None


class SealedReply(Record, kw_only=True):
    """A `Reply` that only one worker key can read. Any other that waits for it asks with `status`."""

    id: str
    tenant: str
    agent: str
    state: State
    request: str | None = None
    serial: str | None = None
    """Of that key. Null, with an empty seal, if no key that is still accepted has asked."""
    sealed: bytes
