"""A checked, compiled policy: all that the core knows about the policy file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal
from zoneinfo import ZoneInfo

if TYPE_CHECKING:
    from supervisor_stream.policy.cel import Expression, Template

Objection = Literal["revise", "block", "escalate"]
Risk = Literal["low", "medium", "high"]


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    when: Expression | None
    unless: Expression | None
    then: Objection
    queue: str
    reason: Template | None
    suggest: Mapping[str, Expression]
    shadow: bool
    facts: frozenset[str]
    """Those that its expressions and its reason read."""


@dataclass(frozen=True, slots=True)
class Window:
    kind: Literal["rolling", "day", "week", "month", "never"]
    length_ms: int = 0
    timezone: ZoneInfo | None = None
    """Set for the calendar kinds. Weeks start on Monday."""


@dataclass(frozen=True, slots=True)
class BudgetSpec:
    id: str
    when: Expression | None
    unless: Expression | None
    cost: Expression
    settle: Expression | None
    per: tuple[Expression, ...]
    limit: Expression
    window: Window
    then: Objection
    queue: str
    reason: Template | None
    shadow: bool
    shape: str
    """`per` and `window` in a canonical spelling. It is stored, and a reload may not change it."""
    facts: frozenset[str]
    """Those that its expressions and its reason read."""
    warn_at: Decimal
    """The fraction of the limit at which people are notified."""


@dataclass(frozen=True, slots=True)
class Memory:
    name: str
    per: tuple[Expression, ...] | None
    """None means per run. A value with no `ttl` is then forgotten with the run."""
    ttl_ms: int | None
    from_task: bool = True
    """Whether a mention in `task` vouches for a target of this name."""
    approved: Memory | None = None
    """If `targets` names this memory, its companion `NAME:approved`, which holds the values that people approved."""


@dataclass(frozen=True, slots=True)
class Target:
    memory: Memory
    value: Expression
    """Gives a value, or a list of values."""
    facts: frozenset[str]


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    action: str
    args: Mapping[str, Expression]
    timeout_ms: int
    needs: frozenset[str]
    """The facts that its `args` read. All of them come before it."""
    shadow: bool
    """Whether it is read, directly or through other facts, by shadow rules and budgets alone."""


@dataclass(frozen=True, slots=True)
class ArgumentProblem:
    argument: str
    reason: str
    """A sentence that names the argument. It never quotes a sensitive value."""
    fix: Literal["none", "drop", "replace"] = "none"
    replacement: Any = None
    """What the worker most likely meant, such as 1100 for "1100.0"."""


@dataclass(frozen=True, slots=True)
class ActionSpec:
    """Everything that applies to one action name. Rules and budgets are in file order, and only its own."""

    listed: bool
    """False for a name that `actions` does not match; the policy's `default` then applies too."""
    scopes: tuple[str, ...]
    executor: str
    timeout_ms: int
    risk: Risk
    queue: str
    check_args: Callable[[Mapping[str, Any]], list[ArgumentProblem]] | None
    """None where `args` is not declared."""
    arg_schemas: Mapping[str, Any]
    """Each declared argument's JSON Schema, with its references written out."""
    optional: tuple[str, ...]
    sensitive: tuple[str, ...]
    remember: tuple[tuple[Memory, Expression], ...]
    remember_result: tuple[tuple[Memory, Expression], ...]
    max_repeats: int | None
    """The action's own, else the policy's."""
    stop_exempt: bool
    rules: tuple[Rule, ...]
    budgets: tuple[BudgetSpec, ...]
    with_defaults: Callable[[dict[str, Any]], dict[str, Any]] | None
    """The arguments with each `default` filled in; the same object if none is needed. None where there is none."""
    read_only: bool
    targets: tuple[Target, ...]
    facts: tuple[Fact, ...]
    """In file order."""
    reads_task: bool
    """Whether it has targets, or anything that is evaluated for it names `task`."""
    mask: frozenset[str]
    """The kinds of `pii` that are hidden from the agent in its result and error."""


@dataclass(frozen=True, slots=True)
class Stop:
    max_steps: int | None = None
    max_repeats: int | None = None
    max_refusals: int | None = None
    max_duration_ms: int | None = None
    idle_ms: int | None = None


@dataclass(frozen=True, slots=True)
class HandOver:
    after_ms: int
    to: tuple[str, ...]
    """Who may vote from then on, as well as the queue's `reviewers`."""


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    reviewers: tuple[str, ...]
    """People, or `group:NAME`. Empty means any reviewer."""
    approvals: int
    timeout_ms: int
    remind_ms: int | None = None
    hand_over: HandOver | None = None
    standing_ms: int | None = None
    """The longest standing approval that its reviewers may give. None allows none."""


@dataclass(frozen=True, slots=True)
class Capacity:
    """Caps per tenant, except for `tenants`, set under `capacity:`."""

    proposals: int = 5_000_000
    """Remembered ids, open or not."""
    escalations: int = 10_000
    unknown_steps: int = 10_000
    runs: int = 1_000_000
    budget_keys: int = 1_000_000
    memories: int = 1_000_000
    memory_values: int = 1_000
    """In one memory."""
    bytes: int = 1 << 30
    """Of stored state."""
    tenants: int = 100_000
    """On one partition."""


@dataclass(frozen=True, slots=True)
class Policy:
    text: str
    """The file, decoded, with LF line ends and no byte-order mark."""
    hash: str
    """`sha256:` and the hex digest of `text`."""
    shadow: bool
    default: Literal["block", "escalate", "approve"]
    grant_ttl_ms: int
    retention_ms: int
    stop: Stop
    tracks_runs: bool
    """Whether any stop condition or per-run memory needs runs to be stored."""
    capacity: Capacity
    queues: Mapping[str, Queue]
    """Always has `default`."""
    rules: Mapping[str, Rule]
    budgets: Mapping[str, BudgetSpec]
    memories: Mapping[str, Memory]
    """Every memory, whether declared, remembered into or named by `targets`, and their companions."""
    action: Callable[[str], ActionSpec]
    vars_of: Callable[[str], Mapping[str, Any]]
    """By tenant."""
    scopes_of: Callable[[str], list[str]]
    """By agent. Like the two above, it is cached within a bound, so do not change what it returns."""
    undated_retention_ms: int
    memories_read: frozenset[str]
    """Those that a verdict rests on, shadow findings apart, and those that are remembered into one of them."""
    tenant_names: tuple[str, ...]
    agent_names: tuple[str, ...]
    action_names: tuple[str, ...]
    """Like the two above: the keys of that section as written, globs included."""
