"""A compiled piece of an expression, and the errors that all pieces word alike."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from supervisor_stream.policy.cel.display import describe
from supervisor_stream.policy.cel.syntax import CompileError, Node
from supervisor_stream.policy.cel.values import a_kind
from supervisor_stream.policy.scope import ExpressionError, Scope

Frame = list[Any]
"""The current item of each enclosing macro. Closures keep no state, so threads can share them."""
Run = Callable[[Scope, Frame], Any]

SCOPE = -1
"""In `Code.reads`, beside the slots of the frame."""
_ERROR_STEPS = 20


@dataclass(slots=True)
class Code:
    node: Node
    run: Run
    kind: str | None
    reads: frozenset[int]
    steps: int
    """The fixed cost of one run, which a macro pays for each item."""
    constant: tuple[Any] | None = None
    failure: str | None = None
    """Why it can never have a value."""
    fields: frozenset[str] = frozenset()
    """All the fields of this map, or of each item of this list, where they are known."""

    def named(self, value: Any) -> str:
        """For an error message: `args.amount (the string '5')`."""
        return describe(value) if self.node.form == "literal" else f"{self.node.label} ({describe(value)})"

    def mistyped(self, value: Any, wanted: str) -> ExpressionError:
        return ExpressionError(f"{self.node.label} is {describe(value)}, not {wanted}")

    def require(self, kinds: Collection[str], wanted: str) -> None:
        if self.kind is not None and self.kind not in kinds:
            raise CompileError(f"`{self.node.label}` is {a_kind(self.kind)}, not {wanted}")


def combine(node: Node, run: Run, kind: str | None, *operands: Code, steps: int = 1) -> Code:
    reads = frozenset[int]().union(*[operand.reads for operand in operands])
    return Code(node, run, kind, reads, steps + sum([operand.steps for operand in operands]))


def absorb(scope: Scope, error: ExpressionError) -> str:
    """Set an error aside, in case another operand decides the answer. Past the step limit this raises instead."""
    scope.spend(_ERROR_STEPS)
    return str(error)


def blank_scope(steps: int) -> Scope:
    """For working out constants, which read nothing from it."""
    return Scope("", "", "", None, None, {}, [], {}, 0, lambda name: [], lambda agent: [], steps_left=steps)
