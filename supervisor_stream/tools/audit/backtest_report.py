"""What a backtest finds."""

from typing import Literal

from msgspec import Struct

from supervisor_stream.protocol.records import Amount, Time, Verdict
from supervisor_stream.tools.audit.log import Selection

Stage = Literal["proposal", "review", "later step"]


class Example(Struct, kw_only=True):
    at: Time
    tenant: str | None
    id: str | None
    agent: str | None
    action: str | None
    reason: str
    """That of the stricter of the two verdicts."""


class Change(Struct, kw_only=True):
    """The proposals whose verdict changes in one way. Each is counted once, where it first differs."""

    was: Verdict
    now: Verdict
    rules: list[str]
    """Those that now object, or no longer do."""
    stage: Stage
    count: int = 0
    examples: list[Example] = []


class Spend(Struct, kw_only=True):
    """Over all the keys of a budget: what was charged in the period, and what is held at its end."""

    budget: str
    charged_was: Amount
    charged_now: Amount
    held_was: Amount
    held_now: Amount


class Count(Struct, kw_only=True):
    name: str
    was: int
    now: int


class Assumption(Struct):
    kind: Literal[
        "same_inputs",
        "never_ran",
        "never_seen",
        "same_answers",
        "sensitive",
        "starts_midway",
        "not_reproduced",
        "unknown_policy",
        "gap",
        "note",
        "reload_refused",
    ]
    count: int
    message: str


class Backtest(Struct, kw_only=True):
    source: str
    selection: Selection
    policy: str
    replaces: str | None
    """The hash of the recorded policy whose place it takes. None if it takes the place of all."""
    records: int
    proposals: int
    """Those that were judged again by the policy, and compared."""
    earlier_proposals: int
    """Those under earlier policies, which only filled budgets and memories."""
    first_at: Time | None
    last_at: Time | None
    changed: int
    changes: list[Change]
    spend: list[Spend]
    queues: list[Count]
    """Escalations put before each queue."""
    shadow: list[Count]
    """Findings that are not enforced, by rule."""
    assumptions: list[Assumption]
