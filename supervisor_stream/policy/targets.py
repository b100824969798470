"""Warnings about targets: an obvious one that nothing checks, and a memory with which a model vouches for itself."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from supervisor_stream.policy.cel.syntax import Node
from supervisor_stream.policy.diagnostics import Report, quote
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.parsed import ParsedPolicy, expressions_of, names_read

_BY_FORMAT = {
    **dict.fromkeys(("email", "idn-email"), "recipients"),
    **dict.fromkeys(("uri", "iri", "hostname", "idn-hostname"), "urls"),
}
_BY_NAME = {
    "recipients": re.compile(
        r"(?:to|b?cc)(?:_list|_number)?|(?:.*_)?(?:(?:recipient|participant|attendee|invitee)s?(?:_ids?|_list)?"
        r"|e_?mails?(?:_address(?:es)?)?|(?:to|recipient)_address(?:es)?|phone(?:_numbers?)?)"
    ),
    "accounts": re.compile(r"(?:.*_)?(?:iban|payee|beneficiary|account|wallet)s?(?:_(?:ids?|number|address))?"),
    "urls": re.compile(r"(?:.*_)?(?:url|uri|webhook|endpoint|host|hostname)s?"),
    "channels": re.compile(r"(?:.*_)?channels?(?:_(?:ids?|name))?"),
    "addresses": re.compile(r"(?:.*_)?address(?:es|_?1|_line_?1)?"),
}
_NOT_A_DESTINATION = re.compile(r"(?:from|sender|source|max|min|num|is|has|include)_")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_FROM_THE_MODEL = ("args", "intent")


def obvious_target(argument: str, schema: Mapping[str, Any]) -> str | None:
    """If an argument's name or JSON Schema suggests that it decides where an effect goes, a name for its memory."""
    name = _WORD_BREAK.sub("_", argument).lower()
    parts = list(_parts(schema))
    formats = {part["format"] for part in parts if isinstance(part.get("format"), str)}
    types = {kind for part in parts for kind in _listed(part.get("type", [])) if isinstance(kind, str)}
    if _NOT_A_DESTINATION.match(name) or any("enum" in part or "const" in part for part in parts):
        return None
    if by_format := [memory for known, memory in _BY_FORMAT.items() if known in formats]:
        return by_format[0]
    if formats & {"date", "date-time", "time"} or types - {"null"} == {"boolean"}:
        return None
    memory = next((memory for memory, pattern in _BY_NAME.items() if pattern.fullmatch(name)), None)
    is_count = bool(types) and types <= {"integer", "number", "null"}
    return None if is_count and memory != "accounts" and not name.endswith("_id") else memory


def _parts(schema: Any) -> Iterator[Mapping[str, Any]]:
    """The schemas of a value, and of its items if it is a list."""
    if isinstance(schema, Mapping):
        yield schema
        for keyword in ("items", "allOf", "anyOf", "oneOf"):
            for part in _listed(schema.get(keyword)):
                yield from _parts(part)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def check_targets(parsed: ParsedPolicy, report: Report) -> None:
    _check_unchecked(parsed, report)
    _check_vouching(parsed, report)
    for name, memory in parsed.root.section("memory").items():
        if "from_task" in memory.lines and name not in parsed.targeters:
            message = f"`from_task` does nothing, because no `targets` names {quote(name)}"
            report.warn(memory.lines["from_task"], "no-effect", message, "name it in an action's `targets`")


def _check_unchecked(parsed: ParsedPolicy, report: Report) -> None:
    for name, action in parsed.actions.items():
        args = action.section("args")
        for argument, declared in args.items():
            memory = obvious_target(argument, declared.written_out)
            # Whoever serves a URL learns all that is in it, so a fetch carries data out.
            has_effect = not action.get("read_only") or (memory == "urls" and name not in parsed.look_ups)
            if memory and has_effect and not report.is_full and not _is_checked(parsed, name, argument):
                message = f"nothing checks {quote(argument)} of {quote(name)}, so a misled agent can send it anywhere"
                reading = f"args.{argument}" if argument.isidentifier() else f"args['{argument}']"
                fix = f"add {quote(f'targets: {{{memory}: {reading}}}')}, or a rule about it"
                fix += "" if memory == "urls" else ", or `read_only: true` if the action has no effect"
                report.warn(args.lines[argument], "unchecked-target", message, fix)


def _is_checked(parsed: ParsedPolicy, name: str, argument: str) -> bool:
    action = parsed.actions.section(name)
    if action.get("risk") == "high" or argument in action.texts("sensitive"):
        return True
    checks = [code.compiled for _, code in action.section("targets").items()]
    checks += [value for _, fact in action.section("facts").items() for value in expressions_of(fact)]
    for judge in parsed.judges:
        if judge.get("mode") != "shadow" and name in parsed.reach_of(judge).actions:
            conditions = [judge.get(key).compiled for key in ("when", "unless") if key in judge.values]
            if not conditions and "limit" not in judge.values:
                return True  # a rule that always fires
            checks += conditions
    return argument in names_read("args", checks)


def _check_vouching(parsed: ParsedPolicy, report: Report) -> None:
    feeds = [
        (memory, action, code)
        for _, action in parsed.actions.items()
        for key in ("remember", "remember_result")
        for memory, code in action.section(key).items()
        if not _is_vetted(action, memory, code.compiled.canonical)
    ]
    tainted = set(_FROM_THE_MODEL)
    while found := [feed for feed in feeds if not tainted.isdisjoint(_sources(feed[2].compiled.tree))]:
        feeds = [feed for feed in feeds if not any(feed is each for each in found)]
        tainted |= {f"memory.{memory}" for memory, _, _ in found}
        for memory, _, code in found:
            if memory in parsed.targeters:
                message = f"the model chooses what this adds to {quote(memory)}, so it can vouch for its own targets"
                fix = "remember a field of `result` that strangers cannot write, or put the same entry under `targets`"
                report.warn(code.line, "self-vouching", message, fix)


def _is_vetted(action: Section, memory: str, value: str) -> bool:
    target = action.section("targets").get(memory)
    return action.get("risk") == "high" or (target is not None and target.compiled.canonical == value)


def _sources(node: Node) -> Iterator[str]:
    """The variables whose contents can end up in a value. A condition only chooses among others."""
    children = node.children
    if node.form == "name":
        yield node.name
    elif node.form == "field" and children[0] == Node("name", "memory"):
        yield node.canonical
    elif node.form == "operator" and node.name == "?:":
        children = children[1:]
    elif node.form == "macro":
        children = (children[0], children[-1]) if node.name == "map" else children[:1]
    for child in children:
        yield from _sources(child)
