"""A first policy for tools that exist.

Each tool needs a review until someone who is trusted says that it only reads. A tool's words go only into quoted
values and one-line comments, since an MCP server's are a stranger's.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from supervisor_stream.policy import PolicyError, parse_policy
from supervisor_stream.policy.defaults import same_value_parts
from supervisor_stream.policy.diagnostics import listing, quote
from supervisor_stream.policy.schema import NAME_PATTERN
from supervisor_stream.policy.targets import obvious_target
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import is_hidden, shorten, visible
from supervisor_stream.tools.authoring.json_schemas import types_of
from supervisor_stream.tools.authoring.signatures import ROOMS, Argument, Signature, is_local_time, signature_of
from supervisor_stream.tools.authoring.sources import Offered, ToolSource

_WIDTH = 120
_BARE = re.compile(r"[A-Za-z$][A-Za-z0-9_.-]*")
_FIELD = re.compile(r"(?!(?:in|true|false|null)\Z)[A-Za-z_][A-Za-z0-9_]*")
# With YAML 1.1's, for the other programs that may read the file.
_NOT_TEXT = frozenset({"true", "false", "null", "yes", "no", "on", "off"})
_ONE_TARGET = frozenset({"string", "integer", "null"})

_HEAD = """\
# A draft. The comment above each tool is in the tool's own words.
# `risk: high` sends every call to a person. Remove it from a tool that may run unattended, and add rules for the rest.
# `targets` then still sends a call to a person if it goes somewhere that nobody asked for. They are guessed from names.
version: 1
default: block  # so is any tool that is added later

actions:
"""


def draft_policy(sources: Sequence[ToolSource], *, trust_read_only: bool = False) -> str:
    _refuse_shared_names(sources)
    for room in ROOMS:
        entries = [
            "\n".join(_entry(name, tool, source, trust_read_only or not source.is_mcp, room))
            for source in sources
            for name, tool in source.tools.items()
        ]
        entries += [_comment(f"Left out: {cause}", 2) for source in sources for cause in source.left_out]
        text = _HEAD + "\n\n".join(entries) + "\n\n" + "\n".join(_budgets(sources)) + "\n"
        try:
            parse_policy(text)
        except PolicyError as error:
            cause = error.diagnostics[0].message
        else:
            return text
    raise SupervisorError(f"No policy can be drafted from these tools: {cause}.", fix="leave some of them out")


def _refuse_shared_names(sources: Sequence[ToolSource]) -> None:
    owners: dict[str, ToolSource] = {}
    for source in sources:
        for name in source.tools:
            if (other := owners.setdefault(name, source)) is not source:
                message = f"Both {other.given} and {source.given} have {quote(name)}, and an action has one executor."
                raise SupervisorError(message, fix="rename one of them, or leave one out")


def _budgets(sources: Sequence[ToolSource]) -> Iterator[str]:
    """One for each executor."""
    actions: dict[str, list[str]] = {}
    for source in sources:
        names = [f"{source.executor}.*"] if source.is_mcp else source.tools
        actions.setdefault(source.executor or "default", []).extend(names)
    yield "budgets:"
    for executor, listed in actions.items():
        yield f"  - id: {_flow(f'{executor}-calls')}"
        yield from _lines("action", listed[0] if len(set(listed)) == 1 else list(dict.fromkeys(listed)), 4)
        yield from ("    per: [agent]", "    limit: 1000", "    window: 1h")


def _entry(name: str, tool: Offered, source: ToolSource, trusted: bool, room: int) -> Iterator[str]:
    if description := " ".join(tool.description.strip().partition("\n\n")[0].split()):
        yield _comment(shorten(description, 110), 2)
    yield f"  {_flow(name)}:"
    if source.executor not in (None, "default"):
        yield f"    executor: {_flow(source.executor)}"
    if read_only := tool.read_only and trusted:
        yield "    read_only: true"
    else:
        claim = "read-only, says the server" if tool.read_only else "may destroy data" if tool.destroys else "writes"
        yield f"    risk: high  # {claim}" if source.is_mcp else "    risk: high"
    if tool.schema is None:
        yield "    # Its arguments are not checked: its handler takes the grant, and names none."
        return
    signature = signature_of(tool.schema, pydantic=not source.is_mcp, room=room)
    if unnameable := [name for name in signature.arguments if not re.fullmatch(NAME_PATTERN, name)]:
        yield _comment(f"Its arguments are not checked: a policy cannot name {listing(unnameable)}.", 4)
        signature = Signature(
            {name: each for name, each in signature.arguments.items() if name not in unnameable}, True, []
        )
    else:
        yield from _arguments(signature)
    if secrets := [name for name, argument in signature.arguments.items() if argument.secret]:
        yield from _lines("sensitive", secrets, 4)
    yield from _targets(signature, read_only)


def _arguments(signature: Signature) -> Iterator[str]:
    if signature.takes_others:
        named = f" besides {listing(signature.arguments)}" if signature.arguments else ""
        yield _comment(f"Its arguments are not checked: it takes any name{named}, and `args` allows only its own.", 4)
        return
    if signature.left_out:
        yield _comment(f"Not checked across arguments: {', '.join(signature.left_out)}.", 4)
    yield "    args:" if signature.arguments else "    args: {}"
    for name, argument in signature.arguments.items():
        if left_out := argument.left_out:
            more = f"; and {len(left_out) - 8} more" if len(left_out) > 8 else ""
            yield _comment(f"Left out: {'; '.join(left_out[:8])}{more}.", 6)
        schema = argument.schema
        yield from _lines(name, schema["type"] if schema.keys() == {"type"} else schema or "any", 6)
    if optional := [name for name, argument in signature.arguments.items() if not argument.required]:
        yield from _lines("optional", optional, 4)


def _targets(signature: Signature, read_only: bool) -> Iterator[str]:
    """An expression that fails blocks. So where some valid value would make it fail, there is only a comment."""
    found: dict[str, dict[str, Argument]] = {}
    others: list[str] = []
    for name, argument in signature.arguments.items():
        if argument.secret:
            continue
        if (memory := _memory_for(name, argument.schema, read_only)) is None:
            others += _inner_targets(name, argument.schema, read_only)
        elif _FIELD.fullmatch(name) and not signature.takes_others and _holds_targets(argument.schema):
            found.setdefault(memory, {})[name] = argument
        else:
            others.append(name)
    if others:
        yield _comment(f"Perhaps a target, so give it `targets` or a rule: {listing(dict.fromkeys(others), 8)}.", 4)
    if found:
        yield "    targets:"
    for memory, arguments in found.items():
        yield f"      {memory}: {_flow(_values_of(arguments))}"


def _memory_for(name: str, schema: Any, read_only: bool) -> str | None:
    memory = obvious_target(name, schema) if isinstance(schema, dict) and not is_local_time(schema) else None
    # Whoever serves a URL learns all that is in it, so a fetch carries data out.
    return memory if not read_only or memory == "urls" else None


def _inner_targets(path: str, schema: Any, read_only: bool) -> Iterator[str]:
    for part in same_value_parts(schema):
        yield from _inner_targets(f"{path}[]", part.get("items"), read_only)
        for name, field in part.get("properties", {}).items():
            inner = f"{path}.{name}"
            yield from [inner] if _memory_for(name, field, read_only) else _inner_targets(inner, field, read_only)


def _holds_targets(schema: Mapping[str, Any]) -> bool:
    if (types := types_of(schema)) <= _ONE_TARGET:
        return True
    if "anyOf" in schema:
        return all(isinstance(branch, dict) and _holds_targets(branch) for branch in schema["anyOf"])
    items = types_of(schema.get("items"))
    return types - {"array"} <= _ONE_TARGET and "prefixItems" not in schema and items <= _ONE_TARGET


def _values_of(arguments: Mapping[str, Argument]) -> str:
    """One expression for all that share a memory, as `to` and `cc` do."""
    if len(arguments) == 1:
        return f"args.{next(iter(arguments))}"
    single, lists = [], []
    for name, argument in arguments.items():
        if "array" not in (types := types_of(argument.schema)):
            single.append(f"args.{name}")
        elif not types <= {"array", "null"}:
            lists.append(f"(type(args.{name}) == list ? args.{name} : [args.{name}])")
        elif argument.required and "null" not in types:
            lists.append(f"args.{name}")
        else:
            lists.append(f"(has(args.{name}) ? args.{name} : [])")
    return " + ".join([f"[{', '.join(single)}]", *lists] if single else lists)


def _comment(text: str, indent: int) -> str:
    """A tool's words must not turn a warning off."""
    return f"{' ' * indent}# {visible(text).replace('check:', 'check')}"


def _lines(key: str, value: Any, indent: int) -> Iterator[str]:
    line = f"{' ' * indent}{_flow(key)}: {_flow(value)}"
    if len(line) <= _WIDTH or not value or not isinstance(value, dict | list):
        yield line
        return
    yield f"{' ' * indent}{_flow(key)}:"
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _lines(name, item, indent + 2)
        return
    for item in value:
        line = f"{' ' * indent}  - {_flow(item)}"
        if len(line) <= _WIDTH or not item or not isinstance(item, dict):
            yield line
        else:
            first, *rest = (each for name, inner in item.items() for each in _lines(name, inner, indent + 4))
            yield from (f"{' ' * indent}  - {first.lstrip()}", *rest)


def _flow(value: Any) -> str:
    """JSON, which is YAML on one line, without the quotes that are certainly not needed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(f"\\U{ord(character):08X}" if is_hidden(character) else character for character in text)
