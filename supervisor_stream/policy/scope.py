"""What an expression can see, and how it fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

Number = int | Decimal
"""The one number type. Never a float, and never a bool."""

MAX_STEPS = 200_000
"""The work that all expressions together may do for one input."""


class ExpressionError(Exception):
    """An expression has no value. The message names the cause in the policy author's words."""


@dataclass(slots=True)
class Scope:
    """The variables of one check. The core makes one per input and moves it from step to step."""

    agent: str
    tenant: str
    run: str
    branch: str | None
    intent: str | None
    context: Mapping[str, Any]
    scopes: list[str]
    vars: Mapping[str, Any]
    now_ms: int
    memory: Callable[[str], list[Any]]
    """Looks up `memory.NAME`; may raise `ExpressionError`."""
    scopes_of: Callable[[str], list[str]]
    action: str = ""
    args: Mapping[str, Any] = field(default_factory=dict)
    """Without `sensitive` arguments, and with absent optional ones as null."""
    risk: str = "low"
    result: Any = None
    """Only for `settle` and `remember_result`."""
    steps_left: int = MAX_STEPS
    calls: dict[Any, Any] = field(default_factory=dict)
    """Results of costly functions, so that ten rules about one query parse it once."""
    task: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The result of each look-up that has succeeded, by the fact's name."""

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise ExpressionError(f"evaluation passed the limit of {MAX_STEPS:,} steps")
