"""The audit record, the inputs that it holds, and the chain that links a partition's records.

Each record names the SHA-256 of the exact bytes of the one before it. The last record of each transaction
is signed, so its signature covers every record before it too.
"""

import hashlib
from typing import Any, Literal, Protocol

from msgspec import Raw, field

from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.commands import Command
from supervisor_stream.protocol.records import (
    Action,
    Amount,
    BudgetEffect,
    Finding,
    Outcome,
    Proposal,
    Query,
    Record,
    State,
    StepResult,
    Suggestion,
    Time,
    Verdict,
)

AUDIT_FORMAT = 1
CHAIN_START = "0" * 64
"""The `prev` of a partition's first record, whose `seq` is 0."""

Kind = Literal["proposal", "status", "cancel", "command", "outcome", "invalid", "timer", "policy", "note"]
"""`invalid` is an input that changed nothing: unreadable, badly signed, or undone after an error.
`note` is something done to the state from outside, such as an import."""

Selector = Literal["tenant", "agent", "run", "action"]


def link(record: bytes) -> str:
    """The `prev` of the record that follows this one."""
    return hashlib.sha256(record).hexdigest()


class Seen(Record, kw_only=True):
    """The values behind one finding. Only audit has them, since they may hold what a worker should not see."""

    rule: str
    step: int
    values: dict[str, Any]


class LiveGrant(Record, kw_only=True):
    """A grant that was released before a halt."""

    id: str
    tenant: str
    step: int
    action: str
    expires_at: Time


class LiveGrants(Record, kw_only=True):
    """The grants of one partition that a halt recalled. Those that have already started run on."""

    count: int
    last_expires_at: Time | None
    grants: list[LiveGrant]
    """Those that expire last, up to a hundred."""


class MemoryEffect(Record, kw_only=True):
    """What one step added to one memory."""

    memory: str
    key: list[Any]
    """The values of its `per`, or `[run]`."""
    step: int | None = None
    """None for what was remembered of a result."""
    values: list[Any] = []
    gap: str | None = None
    """Why a result could not be remembered, which made the memory an error."""
    cut: bool = False
    """The values are left out, because the record would have been too large."""
    secrets: bytes | None = None
    """What the masks in `values` stand for, encrypted."""


class Digest(Record, kw_only=True):
    """All that is kept of a result that is too large."""

    sha256: str
    """Of its compact JSON. Where the plan has `sensitive` arguments, a keyed hash of that."""
    size_bytes: int


class LookUp(Record, kw_only=True):
    """The look-up of one fact for one step. Audit has it as it was granted; an open proposal has its answer too."""

    step: int
    fact: str
    action: Action
    executor: str
    number: int
    """Among its proposal's look-ups."""
    expires_at: Time
    answered_at: Time | None = None
    result: Any = None
    failure: str | None = None

    @property
    def is_out(self) -> bool:
        return self.answered_at is None


class LookUpEnding(Record, kw_only=True):
    step: int
    fact: str
    status: Literal["succeeded", "failed", "timeout"]


class BudgetWarning(Record, kw_only=True):
    """One key of a budget has crossed its `warn_at`, or refused a call, for the first time in a window."""

    event: Literal["near", "refused"]
    budget: str
    key: list[Any]
    used: Amount
    """Spent and held."""
    limit: Amount


class AuditRecord(Record, kw_only=True):
    """One input, timer or policy text, and what came of it."""

    v: int
    partition: int
    seq: int
    prev: str
    at: Time
    kind: Kind
    result: Literal["applied", "refused", "ignored"]
    """Whether the input was acted on. A proposal that is judged is `applied` whatever its verdict."""
    reason: str = ""
    policy: str = ""
    tenant: str | None = None
    id: str | None = None
    """The proposal that this record is about."""
    agent: str | None = None
    run: str | None = None
    command: str | None = None
    """The id of the command that this record acknowledges."""
    repeated: bool = False
    """The same proposal or command again. For a command, `result` and `reason` are the first answer's."""
    source: str | None = None
    """`topic/partition/offset` where the input was read, without the prefix."""
    origin: str | None = None
    """The same for where it first landed, if it was forwarded."""
    key: str | None = None
    """The name of the key that signed the input."""
    input: Raw = field(default_factory=Raw(b"null").copy)
    """The input with its secrets hashed or masked. It stays bytes until `input_of` is asked for it."""
    masked: bool = False
    """Rules saw something that has a mask in `input`, so `input` alone may be judged otherwise."""
    cut: Digest | None = None
    """Of an outcome's result, which `input` has only a note for."""
    in_parts: list[StepResult] = []
    """Where the agent's copies of large results lie."""
    fingerprint: str | None = None
    """Of a proposal's content, where its masks keep it from being worked out."""
    task_left_out: bool = False
    """The proposal had a `task` that the policy had no use for."""
    written_at: Time | None = None
    """When the broker took a command or a look-up's outcome, which is what a deadline goes by."""
    timers_waiting: bool = False
    """Timers were due but had not fired. A replay must not fire them first."""
    verdict: Verdict | None = None
    """Set if this record put something on a verdict topic."""
    state: State | None = None
    """The proposal's state afterwards."""
    step: int | None = None
    """The step that was granted."""
    action: str | None = None
    """The granted step's action, else the first action of the plan."""
    digest: str | None = None
    findings: list[Finding] = []
    suggestion: Suggestion | None = None
    shadow: list[Finding] = []
    """Findings that were not enforced."""
    would_be: Verdict | None = None
    """The verdict had they been."""
    seen: list[Seen] = []
    budgets: list[BudgetEffect] = []
    """For a refusal or an escalation, what an approval would have done."""
    warnings: list[BudgetWarning] = []
    remembered: list[MemoryEffect] = []
    look_ups: list[LookUp] = []
    """Those that this record granted. Each answer is an `outcome` with `fact`."""
    look_ups_ended: list[LookUpEnding] = []
    checking_since: Time | None = None
    """When the proposal was received, if this is its first verdict and that waited for look-ups."""
    stands: bool = False
    """The approval was given with `standing`, which is now in force."""
    standing: str | None = None
    """The proposal whose standing approval passed this one."""
    approved_by: str | None = None
    """Who gave that."""
    live_grants: LiveGrants | None = None
    unmatched: list[Selector] = []
    """A halt's selectors that match nothing that this partition knows."""
    still_blocking: list[str] = []
    """After a `resume`: each halt or stop on this partition that still covers some of the same work."""
    parent: str | None = None
    """The `traceparent` that this record continues."""
    traceparent: str | None = None
    """The processor's own span for this record, if it traces."""


class InvalidInput(Record, kw_only=True):
    """All that is kept of an input that was turned away, since it may hold secrets."""

    sha256: str
    size_bytes: int


class Timer(Record, kw_only=True):
    """A review or an outcome did not come in time, or `count` expired entries were swept away."""

    timer: Literal["review", "outcome", "sweep"]
    count: int


class PolicyText(Record, kw_only=True):
    text: str
    written_ms: int | None = None
    """When its file was last written."""


class Note(Record, kw_only=True):
    """What a restore says of itself. Its other fields are only for people to read."""

    note: str = ""
    sha256: str | None = None
    """Of the export that was imported."""
    caught_up: bool | None = None
    """None if it was made by a program that took an export as it was."""
    moved: bool = False
    offsets: dict[str, int] = {}


AuditInput = Proposal | Query | Command | Outcome | InvalidInput | Timer | PolicyText | Note

_INPUT_TYPES: dict[Kind, Any] = {
    "proposal": Proposal,
    "status": Query,
    "cancel": Query,
    "command": Command,
    "outcome": Outcome,
    "invalid": InvalidInput,
    "timer": Timer,
    "policy": PolicyText,
    "note": Note,
}
_DECODE_INPUT = {str(kind): decoder(input_type).decode for kind, input_type in _INPUT_TYPES.items()}


class HasInput(Protocol):
    """An audit record, or a reader's shorter copy of one."""

    @property
    def kind(self) -> str: ...
    @property
    def input(self) -> Raw | bytes: ...


def input_of(record: HasInput) -> AuditInput | None:
    """The input, as the record's `kind` says to read it. None if it was left out, or only a newer release knows it."""
    try:
        given: AuditInput = _DECODE_INPUT[record.kind](record.input)
    except (KeyError, ValueError, RecursionError):
        return None
    return given
