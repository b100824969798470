"""Warnings for comparisons with a value that can never occur, such as `'DELETE' in sql(…).kinds`.

`==` and `in` never fail, so such a slip switches a rule off without a word.
"""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from supervisor_stream.policy.cel.syntax import Node
from supervisor_stream.policy.diagnostics import Report, listing, quote, respell
from supervisor_stream.policy.functions import FUNCTIONS, Spelling
from supervisor_stream.policy.parsed import ParsedPolicy, Reach

# A subject says what a part of an expression stands for: `sql.kinds` is that list, and `sql.kinds[]` an item of it.
_SPELLINGS: dict[str, Spelling] = {
    "risk": ("low", "medium", "high"),
    **{name + path: spelling for name, each in FUNCTIONS.items() for path, spelling in each.spellings.items()},
}
_NOT_IN_A_HOST = re.compile(r"[@/*\s]|\A\.|\.\Z|[^\x00-\x7f]")
_CAPITAL = re.compile(r"[A-Z]")
_ARGUMENT = re.compile(r"args\.(\w+)")


class _Comparison(NamedTuple):
    subject: str
    label: str
    other: Node
    among: bool = False
    """Whether `other` is a list of the values, as in `x in [1, 2]`."""


def check_comparisons(parsed: ParsedPolicy, report: Report) -> None:
    for use in parsed.uses:
        for subject, label, other, among in _comparisons(use.expression.tree, {}):
            if not (subject in _SPELLINGS or subject == "action" or _ARGUMENT.fullmatch(subject)):
                continue
            for value in _values(other, parsed, among=among):
                if not report.is_full and (fix := _fix(subject, value, use.reach, parsed)):
                    shown = quote(Node("literal", value=value).canonical)
                    report.warn(use.line, "never-matches", f"{label} is never {shown}", fix)


def _comparisons(node: Node, bound: Mapping[str, str]) -> Iterator[_Comparison]:
    children = node.children
    if node.form == "macro":
        yield from _comparisons(children[0], bound)
        bound = {**bound, children[1].name: _subject(children[0], bound) + "[]"}
        children = children[2:]
    elif node.form == "operator" and node.name == "in":
        item, items = children
        yield _Comparison(_subject(item, bound), quote(item.label), items, among=True)
        yield _Comparison(_subject(items, bound) + "[]", f"an item of {quote(items.label)}", item)
    elif node.form == "operator" and node.name in ("==", "!="):
        for one, other in (children, children[::-1]):
            yield _Comparison(_subject(one, bound), quote(one.label), other)
    for child in children:
        yield from _comparisons(child, bound)


def _subject(node: Node, bound: Mapping[str, str]) -> str:
    if node.form == "field":
        return f"{_subject(node.children[0], bound)}.{node.name}"
    if node.form == "name":
        return bound.get(node.name, node.name)
    return node.name if node.form == "function" else ""


def _values(node: Node, parsed: ParsedPolicy, *, among: bool) -> list[Any]:
    """Those that are written in the file: in the expression, or as a variable of any tenant."""
    found: list[Any] = []
    if node.form == "literal":
        found = [node.value]
    elif node.form == "list":
        found = [[child.value for child in node.children if child.form == "literal"]]
    elif node.form == "field" and node.children[0] == Node("name", "vars"):
        holders = [parsed.root, *parsed.root.section("tenants").values.values()]
        found = [written.plain() for holder in holders if (written := holder.section("vars").get(node.name))]
    if among:
        found = [item for items in found if isinstance(items, list) for item in items]
    return [value for value in found if isinstance(value, str | int | Decimal)]


def _fix(subject: str, value: Any, reach: Reach, parsed: ParsedPolicy) -> str | None:
    """None if the subject can have this value."""
    if argument := _ARGUMENT.fullmatch(subject):
        return _argument_fix(argument[1], value, reach)
    if not isinstance(value, str):
        return "compare it with text"
    if isinstance(words := _SPELLINGS.get(subject), tuple):
        return None if value in words else respell(value, words, f"use one of {listing(words)}")
    if subject == "action":
        if parsed.admits_unlisted or parsed.action_index.find(value):
            return None
        return respell(value, parsed.actions.lines, "list it under `actions`")
    if _SPELLINGS[subject] == "host" and _NOT_IN_A_HOST.search(value):
        return "write the bare name, such as `example.com`, in its `xn--` form; for subdomains use `endsWith`"
    if value.isascii() and _CAPITAL.search(value):
        return f"change it to {quote(value.lower())}"
    return None


def _argument_fix(name: str, value: Any, reach: Reach) -> str | None:
    if reach.unlisted:
        return None
    declared = None
    for action in reach.actions.values():
        if "args" not in action.values:
            return None
        if (argument := action.get("args").get(name)) is not None:
            if argument.is_valid(value):
                return None
            declared = argument.schema
    if declared is None:
        return None
    otherwise = f"write a value that `args` allows for {quote(name)}: text has quotes, and a number has none"
    allowed = [option for option in declared.get("enum", ()) if isinstance(option, str)]
    return respell(value, allowed, otherwise) if isinstance(value, str) else otherwise
