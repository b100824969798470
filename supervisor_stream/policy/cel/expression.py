"""A compiled expression, as the loader and the core see it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from supervisor_stream.policy.cel.code import Run
from supervisor_stream.policy.cel.compiler import Compiler
from supervisor_stream.policy.cel.display import preview
from supervisor_stream.policy.cel.errors import CompileError
from supervisor_stream.policy.cel.parser import parse
from supervisor_stream.policy.cel.syntax import Node
from supervisor_stream.policy.cel.times import MILLISECOND_NS, Timestamp
from supervisor_stream.policy.cel.values import type_name
from supervisor_stream.policy.scope import ExpressionError, Scope

_MAX_SEEN = 16


@dataclass(frozen=True, slots=True)
class Expression:
    """Implements `policy.model.Expression`. Values may be shared between evaluations, so do not change them."""

    source: str
    evaluate: Callable[[Scope], Any] = field(repr=False, compare=False)
    paths: frozenset[tuple[str, ...]]
    argument: str | None
    constant: tuple[Any] | None = field(compare=False)
    """The value, in a tuple, if the expression reads no variable."""
    kind: str | None
    """The `type_name` of every value that it can have, or None if that depends on the input."""
    canonical: str
    """The same for sources that differ only in spacing, comments, quotes or needless parentheses."""
    tree: Node = field(repr=False, compare=False)

    def seen(self, scope: Scope) -> dict[str, Any]:
        values = {}
        for path in sorted(self.paths)[:_MAX_SEEN]:
            with suppress(ExpressionError, LookupError):
                values[".".join(path)] = preview(_value_at(scope, path))
        return values


def _value_at(scope: Scope, path: tuple[str, ...]) -> Any:
    root, *names = path
    if root == "memory":
        return scope.memory(names[0])
    value: Any = Timestamp(scope.now_ms * MILLISECOND_NS) if root == "now" else getattr(scope, root)
    for name in names:
        if type_name(value) != "map":
            raise KeyError(name)
        value = value[name]
    return value


@lru_cache(maxsize=8192)
def compile_expression(source: str, *, with_result: bool = False) -> Expression:
    """Raises `CompileError`. `result` is a variable only `with_result`."""
    tree = parse(source)
    compiler = Compiler(with_result=with_result)
    code = compiler.compile(tree)
    if code.failure is not None:
        raise CompileError(f"the expression always fails: {code.failure}")
    is_argument = tree.form == "field" and tree.children[0] == Node("name", "args")
    return Expression(
        source=source,
        evaluate=_guarded(code.run, compiler.slots, tree.label),
        paths=frozenset(compiler.paths),
        argument=tree.name if is_argument else None,
        constant=code.constant,
        kind=type_name(code.constant[0]) if code.constant else code.kind,
        canonical=tree.canonical,
        tree=tree,
    )


def _guarded(run: Run, slots: int, label: str) -> Callable[[Scope], Any]:
    no_frame: list[Any] = []

    def evaluate(scope: Scope) -> Any:
        try:
            return run(scope, [None] * slots if slots else no_frame)
        except ExpressionError:
            raise
        except Exception as error:
            # A value that no check foresaw must refuse one input, not stop a partition.
            raise ExpressionError(f"{label} could not be evaluated ({type(error).__name__})") from error

    return evaluate
