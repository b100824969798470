"""What is stored: the keys and values of the state changelog.

A key is `kind NUL tenant NUL rest`; no input can contain NUL. A value is JSON with a format version `v`
and, if a timer is set on it, `due_ms`. These shapes are a compatibility promise: add fields with defaults,
and give an entry a higher format when an older program could misread it.
"""

from typing import Any, Final, Literal

from msgspec import Struct

from supervisor_stream.protocol.audit import LookUp, Selector
from supervisor_stream.protocol.commands import Standing
from supervisor_stream.protocol.records import (
    Action,
    Amount,
    Approval,
    BudgetEffect,
    Finding,
    Quorum,
    Record,
    State,
    StepResult,
    Suggestion,
)

STATE_FORMAT = 1
MASKED_FORMAT = 2
"""Of an entry whose masks would be granted or judged as they are by a program that knows only the first."""

PROPOSAL = "proposal"
BUDGET = "budget"
RUN = "run"
MEMORY = "memory"
HALTS = "halts"
COMMAND = "command"
ENDINGS = "endings"
REFUSALS = "refusals"
REPEATS = "repeats"
PAGE = "page"
PART = "part"
STANDING = "standing"

IDLE: Final = "idle"
"""The state of a run that has done nothing for a day. It and its memories count against `capacity.bytes` alone."""
IDLE_MEMORY: Final = "idle memory"
"""Counts the memories of idle runs, and is the state of one that has outlived its run."""
SHADOW: Final = "shadow"
"""The state of a shadow budget's key, which counts against no cap that a verdict depends on."""
PARTITION_KEY = b"partition\0*\0"
POLICY_KEY = b"policy\0*\0"


def key_of(kind: str, tenant: str, rest: str = "") -> bytes:
    return f"{kind}\0{tenant}\0{rest}".encode()


def kind_and_tenant(key: bytes) -> tuple[str, str]:
    """The tenant is `*` for what every partition has a copy of."""
    kind, tenant, _ = key.decode().split("\0", 2)
    return kind, tenant


def is_on_audit(key: bytes) -> bool:
    """A part comes and goes with no record, so that a state that is rebuilt from audit has the same sweeps."""
    return not key.startswith(b"part\0")


def forget_at(time_ms: int) -> int:
    """Forgetting waits for a whole second, so that it costs at most one transaction a second."""
    return -(-time_ms // 1000) * 1000


class Entry(Record, kw_only=True):
    v: int
    due_ms: int | None = None


class ActionName(Struct, gc=False):
    name: str


class Head(Entry, kw_only=True):
    """As much of any entry as it takes to index it."""

    state: str | None = None
    received_ms: int = 0
    ahead_ms: int = 0
    undated: bool = False
    id: str | None = None
    agent: str | None = None
    run: str | None = None
    actions: tuple[ActionName, ...] = ()
    memories: tuple[str, ...] = ()


class PartitionEntry(Entry, kw_only=True):
    partitions: int
    now_ms: int
    seq: int
    """Of the next audit record."""
    prev: str


class WindowShape(Record, kw_only=True):
    """A budget's window, kept so that a hold can still be charged after its budget has left the policy."""

    shape: str
    kind: Literal["rolling", "day", "week", "month", "never"]
    length_ms: int = 0
    timezone: str | None = None


class NotLoaded(Record, kw_only=True):
    """Why the policy file of a partition's processor is not the policy in force."""

    since_ms: int
    errors: str


class PolicyEntry(Entry, kw_only=True):
    hash: str
    text: str
    retention_ms: int
    forgotten_before_ms: int = 0
    """Ids created before this may be gone, even if `retention` has since grown."""
    shorter_retention: tuple[int, int] | None = None
    """Until when a `created_at` goes by an earlier, shorter `retention`, and that length."""
    budgets: dict[str, WindowShape] = {}
    written_ms: int = 0
    """When its file was last written, as far as any processor has seen."""
    not_loaded: NotLoaded | None = None
    """It is only for showing."""


class Hold(Record, kw_only=True):
    """One step's cost against one key of a budget."""

    step: int
    budget: str
    key: list[Any]
    cost: Amount
    until_ms: int | None = None
    """Once an `unknown` step is charged: which charge a late outcome corrects."""


class Vote(Record, kw_only=True):
    by: str
    groups: list[str]
    queues: list[str]
    """Those that it was cast for. It never counts for a queue that was added later."""
    comment: str | None = None


class Escalation(Record, kw_only=True):
    digest: str
    issued_ms: int
    quorums: list[Quorum]
    votes: list[Vote] = []
    budgets: list[BudgetEffect] = []
    due_ms: int | None = None
    """The review's timeout, while its facts are looked up again. These three are the last vote's."""
    editor: str | None = None
    standing: Standing | None = None


class Listener(Record, kw_only=True):
    """Who is to hear of a proposal."""

    key: str | None = None
    """The name of the worker key that replies are sealed for."""
    partition: int | None = None
    """Of `replies`. None is the tenant's home, which every worker reads."""


class ProposalEntry(Entry, kw_only=True):
    """`due_ms` is a look-up's or the review's timeout, or the time to assume `unknown` or to forget, by `state`."""

    state: State
    id: str
    tenant: str
    agent: str
    run: str
    fingerprint: str
    received_ms: int
    ahead_ms: int = 0
    """How far after `received_ms` lies the latest `created_at` that was answered under this id."""
    undated: bool = False
    """Whether its ending is kept past `retention`."""
    branch: str | None = None
    intent: str | None = None
    context: dict[str, Any] | None = None
    task: str | None = None
    actions: list[Action] = []
    """With `sensitive` values hashed."""
    hidden: list[list[str]] = []
    """For each step of `actions`, the hashed arguments. Empty if there are none."""
    first_hidden: list[list[str]] = []
    """The same for the plan as proposed, which `fingerprint` covers."""
    sealed: bytes | None = None
    """Their real values, encrypted, while the proposal is open or `unknown`."""
    secrets: bytes | None = None
    """What the masks in this entry stand for, encrypted."""
    listener: Listener | None = None
    request: str | None = None
    """What the verdict is to echo, if it waits for look-ups."""
    look_ups: list[LookUp] = []
    looked_up: int = 0
    """How many look-ups it has ever had."""
    reason: str = ""
    findings: list[Finding] = []
    """While approved: the objections that people overruled."""
    suggestion: Suggestion | None = None
    escalation: Escalation | None = None
    reviews: list[Approval] = []
    edited: bool = False
    step: int = 0
    """The step last granted."""
    executor: str = ""
    expires_ms: int = 0
    """Of that grant."""
    read_only: bool = False
    """Whether its action was, when it was granted."""
    holds: list[Hold] = []
    results: list[StepResult] = []
    cancelled: bool = False
    forgotten: bool = False
    in_run: bool = False
    """Whether its run counts it as open."""
    traceparent: str | None = None

    @property
    def key(self) -> bytes:
        return key_of(PROPOSAL, self.tenant, self.id)

    @property
    def token(self) -> str:
        """Unique even when an id is used again after it was forgotten."""
        return f"{self.fingerprint}-{self.received_ms}"

    def idempotency_key(self, step: int) -> str:
        return f"{self.token}-{step}"

    def look_up_key(self, look_up: LookUp) -> str:
        return f"{self.token}-{look_up.step}-fact-{look_up.number}"

    def awaits(self, step: int) -> bool:
        """Whether an outcome of this step would count."""
        return self.state in ("approved", "unknown") and step == self.step


class PartEntry(Entry, kw_only=True):
    """One part of a result whose outcome has not come yet."""

    sealed: bytes


class StandingApproval(Record, kw_only=True):
    proposal: str
    """That it was given on."""
    by: str
    comment: str | None = None
    rules: list[str]
    fixed: str
    """The fingerprint of the arguments that must be equal."""
    vary: list[str] = []
    lower: dict[str, Amount] = {}
    calls: int
    used: int = 0
    given_ms: int
    until_ms: int


class StandingEntry(Entry, kw_only=True):
    tenant: str
    of: tuple[str, str, str]
    """The agent, the run and the action."""
    approvals: list[StandingApproval] = []


class Ending(Struct, gc=False):
    """What is kept of an id without its proposal."""

    until_s: int
    state: State
    """`not_found` for one that was too old to be judged."""
    content: str
    """The beginning of its fingerprint."""
    agent: str
    """The beginning of a hash."""
    rule: str = ""
    hidden: list[list[str]] = []


class EndingsEntry(Entry, kw_only=True):
    ids: dict[str, str]
    """By a hash of tenant and id: its `Ending`, packed."""


class RefusalsEntry(Entry, kw_only=True):
    created_ms: int
    """A proposal that was created by this time may have been refused with no room to keep its id."""


class BudgetEntry(Entry, kw_only=True):
    """One key of one budget."""

    state: Literal["shadow"] | None = None
    tenant: str
    budget: str
    key: list[Any]
    limit: Amount | None = None
    """As last evaluated, without adjustments. It is only for showing."""
    held: Amount = 0
    spent: Amount = 0
    charges: list[tuple[int | None, Amount]] = []
    """When each leaves the window, oldest first, and how much. They add up to `spent`."""
    adjustments: list[tuple[int, Amount]] = []
    adjusted_by: dict[str, tuple[int, Amount]] = {}
    """The same, by the id of the command that made each."""
    warned: dict[str, int] = {}
    """Until when each kind of warning is not given again."""

    def advance(self, now_ms: int) -> None:
        """Drop the charges and adjustments that have run out."""
        charges = self.charges
        while charges and (until_ms := charges[0][0]) is not None and until_ms <= now_ms:
            self.spent -= charges.pop(0)[1]
        if self.adjustments:
            self.adjustments = [adjustment for adjustment in self.adjustments if adjustment[0] > now_ms]
            self.adjusted_by = {id: adjustment for id, adjustment in self.adjusted_by.items() if adjustment[0] > now_ms}

    @property
    def extra(self) -> Amount:
        return sum(amount for _, amount in self.adjustments) if self.adjustments else 0


class RunEntry(Entry, kw_only=True):
    tenant: str
    run: str
    started_ms: int
    active_ms: int = 0
    state: Literal["idle"] | None = None
    unnamed: bool = False
    """No proposal has named it: it is one proposal's own."""
    steps: int = 0
    refusals: int = 0
    repeats: dict[str, int] = {}
    spread_plans: int = 0
    """How many more plans are counted in entries of their own."""
    stopped: str | None = None
    """The setting that stopped it."""
    stop_reason: str = ""
    stopped_agent: str | None = None
    """Whose proposal stopped it."""
    open: int = 0
    waiting: int = 0
    """Its open escalations."""
    waiting_since_ms: int = 0
    halted_ms: int = 0
    """Since when its clock has stood still for a halt."""
    halted_on: tuple[str, str] | None = None
    """The agent and the action that met that halt."""
    waited_ms: int = 0
    memories: list[str] = []


class RepeatsEntry(Entry, kw_only=True):
    repeats: dict[str, int]


class Remembered(Record, kw_only=True):
    value: Any = None
    until_ms: int | None = None
    by: str | None = None
    """The token of the only proposal that remembered it, which must not see it when checked again."""
    step: int = 0
    secrets: bytes | None = None
    """What the masks in `value` stand for, encrypted."""


class MemoryEntry(Entry, kw_only=True):
    state: Literal["idle memory"] | None = None
    pages: list[int] = []
    """Those that hold the values before `items`, oldest first."""
    items: list[Remembered] = []
    gap: Remembered | None = None
    """Why a result could not be remembered. While it lasts, reading the memory is an error."""


class PageEntry(Entry, kw_only=True):
    items: list[Remembered]


class ActiveHalt(Record, kw_only=True):
    tenant: str | None = None
    """A glob, for a halt that is stored under `*` and is not for every tenant."""
    agent: str | None = None
    run: str | None = None
    action: str | None = None
    by: str
    comment: str | None = None
    since_ms: int
    by_restore: bool = False
    """A restore set it, so a `resume` that was waiting in the log cannot have meant it."""


class HaltsEntry(Entry, kw_only=True):
    halts: list[ActiveHalt] = []


class CommandEntry(Entry, kw_only=True):
    fingerprint: str
    result: Literal["applied", "refused"]
    reason: str
    unmatched: list[Selector] = []
    still_blocking: list[str] = []
