"""The tree of an expression, its canonical spelling, and the error for one that does not compile.

The spelling is stored with a budget's spend. Changing it would make every stored budget look redefined.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from supervisor_stream.policy.cel.display import scalar_text
from supervisor_stream.policy.diagnostics import respell
from supervisor_stream.protocol.text import shorten

Form = Literal["literal", "name", "field", "has", "index", "operator", "function", "method", "macro", "list", "map"]

_IDENTIFIER = re.compile(r"(?!(?:true|false|null|in)\Z)[A-Za-z_][A-Za-z0-9_]*")
_TO_ESCAPE = re.compile(r"['\\\x00-\x1f\x7f]")
_LEVELS = ("?:", "||", "&&", "== != < <= > >= in", "+ -", "* / %", "! negate")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_TIGHTEST = len(_LEVELS)


@dataclass(frozen=True)
class Node:
    """A method's target is its first child. A macro's are its range, its variable, then its bodies."""

    form: Form
    name: str = ""
    children: tuple["Node", ...] = ()
    value: Any = None

    @cached_property
    def canonical(self) -> str:
        return _spell(self)

    @cached_property
    def label(self) -> str:
        """What messages call it."""
        return shorten(self.canonical, 80)


def quote(text: str) -> str:
    escaped = _TO_ESCAPE.sub(lambda found: "\\" + (found[0] if found[0] in "'\\" else f"x{ord(found[0]):02x}"), text)
    return f"'{escaped}'"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, bytes):
        return "b'" + "".join(f"\\x{byte:02x}" for byte in value) + "'"
    # CEL's parser takes a whole number past 64 bits only with a point.
    return scalar_text(value) + (".0" if isinstance(value, int) and abs(value) >= 2**63 else "")


def _operand(node: Node, level: int) -> str:
    """In parentheses if it binds less tightly than `level`."""
    if node.form == "operator":
        own = _PRECEDENCE[node.name]
    else:
        own = _PRECEDENCE["negate"] if node.form == "literal" and node.canonical.startswith("-") else _TIGHTEST
    return f"({node.canonical})" if own < level else node.canonical


def _operator(node: Node) -> str:
    level = _PRECEDENCE[node.name]
    first, *rest = node.children
    if node.name == "?:":
        return f"{_operand(first, level + 1)} ? {_operand(rest[0], level + 1)} : {rest[1].canonical}"
    if not rest:
        return ("!" if node.name == "!" else "-") + _operand(first, _TIGHTEST)
    return f" {node.name} ".join([_operand(first, level), *(_operand(each, level + 1) for each in rest)])


def _listed(nodes: tuple[Node, ...]) -> str:
    return ", ".join(node.canonical for node in nodes)


def _spell(node: Node) -> str:
    name, children = node.name, node.children
    match node.form:
        case "literal":
            return _literal(node.value)
        case "name":
            return name
        case "operator":
            return _operator(node)
        case "function":
            return f"{name}({_listed(children)})"
        case "list":
            return f"[{_listed(children)}]"
        case "map":
            entries = zip(children[::2], children[1::2], strict=True)
            return "{" + ", ".join(f"{key.canonical}: {value.canonical}" for key, value in entries) + "}"
    target = _operand(children[0], _TIGHTEST)
    match node.form:
        case "field":
            return f"{target}.{name}" if _IDENTIFIER.fullmatch(name) else f"{target}[{quote(name)}]"
        case "has":
            return f"has({target}.{name})" if _IDENTIFIER.fullmatch(name) else f"has({target}.`{name}`)"
        case "index":
            return f"{target}[{children[1].canonical}]"
    return f"{target}.{name}({_listed(children[1:])})"


class CompileError(Exception):
    """What is wrong and how to put it right. The loader adds the file and line."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


def closest_name(name: str, known: Collection[str], otherwise: str | None = None) -> str:
    """The fix for a name that is not known."""
    return respell(name, known, otherwise or "use one of " + ", ".join(f"`{each}`" for each in sorted(known)), 0.7)
