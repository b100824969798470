"""Compiled expressions and templates, as the loader and the core see them."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from supervisor_stream.policy.cel.code import Run
from supervisor_stream.policy.cel.compiler import Compiler
from supervisor_stream.policy.cel.display import preview, readable
from supervisor_stream.policy.cel.parser import MAX_CHARACTERS, parse
from supervisor_stream.policy.cel.syntax import CompileError, Node
from supervisor_stream.policy.cel.timestamps import MILLISECOND_NS, Timestamp
from supervisor_stream.policy.cel.values import type_name
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.text import shorten

_MAX_SEEN = 16

MAX_RENDERED_CHARACTERS = 1000
_MAX_VALUE_CHARACTERS = 300
"""So that one long argument does not push the rest of the sentence out."""

# A brace, or a whole string literal (raw, then ordinary), inside which braces do not count.
_TOKEN = re.compile(r"""[{}]|[rR]('''|\"\"\"|'|").*?\1|('''|\"\"\"|'|")(?:\\.|[^\\])*?\2|['"]""", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Expression:
    """Compiled CEL. Values are None, bool, int, Decimal, str, list, dict, bytes, timestamps and durations.

    They may be shared between evaluations, so do not change them.
    """

    source: str
    evaluate: Callable[[Scope], Any] = field(repr=False, compare=False)
    """Returns the value, or raises `ExpressionError` and nothing else."""
    paths: frozenset[tuple[str, ...]]
    """The longest constant path of each variable read: `args.to[0]` gives `("args", "to")`."""
    argument: str | None
    """`amount` if the whole expression is `args.amount`."""
    constant: tuple[Any] | None = field(compare=False)
    """The value, in a tuple, if the expression reads no variable."""
    kind: str | None
    """The `type_name` of every value that it can have, or None if that depends on the input."""
    canonical: str
    """The same for sources that differ only in spacing, comments, quotes or needless parentheses."""
    tree: Node = field(repr=False, compare=False)

    def seen(self, scope: Scope) -> dict[str, Any]:
        """The JSON value of each path that has one, shortened, by dotted name. Never raises."""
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


@dataclass(frozen=True, slots=True)
class Template:
    """Text with `${expression}` in it, for reasons."""

    parts: tuple[str | Expression, ...]

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(part for part in self.parts if isinstance(part, Expression))

    def render(self, scope: Scope) -> str:
        """Never raises: a part that fails is shown as it was written."""
        text = "".join([part if isinstance(part, str) else _show(part, scope) for part in self.parts])
        return shorten(text, MAX_RENDERED_CHARACTERS)


def _show(expression: Expression, scope: Scope) -> str:
    try:
        return readable(expression.evaluate(scope), _MAX_VALUE_CHARACTERS, scope.spend)
    except ExpressionError:
        return "${" + expression.source + "}"


@lru_cache(maxsize=8192)
def compile_template(text: str) -> Template:
    """Raises `CompileError`."""
    if len(text) > MAX_CHARACTERS:
        raise CompileError(f"the text has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}", "shorten it")
    parts: list[str | Expression] = []
    at = 0
    while (start := text.find("${", at)) >= 0:
        end = _closing_brace(text, start)
        parts += [text[at:start], compile_expression(text[start + 2 : end])]
        at = end + 1
    return Template(tuple(part for part in [*parts, text[at:]] if part))


def _closing_brace(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):
            raise CompileError(f"a quote in `{shorten(text[start:], 40)}` is never closed", "close it before the `}`")
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    raise CompileError(f"`{shorten(text[start:], 40)}` is never closed", "end it with `}`")
