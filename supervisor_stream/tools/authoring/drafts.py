"""What `init` writes: the starter policy or a first one for an MCP server's tools, its cases and the editor's schema.

Everything in a tool list is the server's own claim. So each tool needs a review until someone says otherwise, and
the server's words go only into quoted values and one-line comments.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from supervisor_stream.policy import PolicyError, parse_policy, policy_schema
from supervisor_stream.policy.loader import check_text
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import is_hidden, shorten, visible
from supervisor_stream.tools.authoring.suites import cases_beside

SCHEMA_FILE = "policy.schema.json"

_NOTES = ("title", "description", "examples")
_LOOSER = (("type", "default"), ("default",), ("type",))
_MAX_SCHEMA_LENGTH = 2_000
_BARE = re.compile(r"[A-Za-z$][A-Za-z0-9_.-]*")

_HEAD = """\
# A draft for the MCP server `{server}`. The comments on each tool are the server's own words.
# `risk: high` sends every call to a person. Remove it from a tool that may run unattended, and add rules for the rest.
version: 1
default: block  # so is any tool that the server gains later

actions:
"""
_TAIL = """
budgets:
  - id: {budget}
    action: "{server}.*"
    per: [agent]
    limit: 1000
    window: 1h
"""


class PolicyDraft(NamedTuple):
    """The text of a new policy, and of its cases if it has any."""

    policy: str
    cases: str | None = None


def starter() -> PolicyDraft:
    folder = files(__package__) / "starter"
    return PolicyDraft((folder / "policy.yaml").read_text("utf-8"), (folder / "policy.test.yaml").read_text("utf-8"))


def schema_text() -> str:
    return orjson.dumps(policy_schema(), option=orjson.OPT_INDENT_2).decode() + "\n"


def write_project(path: str, draft: PolicyDraft) -> list[Path]:
    """The files written, the policy first. A `path` with no suffix is a folder. Writes all of them or none."""
    policy = Path(path)
    if policy.is_dir() or not policy.suffix or path.endswith(("/", os.sep)):
        policy /= "policy.yaml"
    texts = {policy: f"# yaml-language-server: $schema=./{SCHEMA_FILE}\n{draft.policy}"}
    if draft.cases is not None:
        texts[cases_beside(policy)] = draft.cases
    if taken := [str(file) for file in texts if os.path.lexists(file)]:
        fix = "give another name or folder, as in `supervisor-stream init other.yaml`"
        raise SupervisorError(f"Nothing was written, because it would replace {' and '.join(taken)}.", fix=fix)
    if not os.path.lexists(schema := policy.with_name(SCHEMA_FILE)):  # policies in one folder share it
        texts[schema] = schema_text()

    written: list[Path] = []
    try:
        policy.parent.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            with file.open("x", encoding="utf-8") as stream:
                written.append(file)
                stream.write(text)
    except OSError as error:
        for file in written:
            file.unlink()
        message = f"{error.filename or policy} cannot be written: {error.strerror or error}."
        raise SupervisorError(message, fix="choose a folder that you can write to") from None
    return written


def draft_policy(
    server: str, actions: Mapping[str, Mapping[str, Any]], *, trust_read_only: bool = False
) -> PolicyDraft:
    """`actions` has each tool, as MCP lists it, under the name of its action."""
    entries = ("\n".join(_entry(name, tool, server, trust_read_only)) for name, tool in actions.items())
    tail = _TAIL.format(server=server, budget=_flow(f"{server[:50]}-calls"))
    text = _HEAD.format(server=server) + "\n\n".join(entries) + "\n" + tail
    try:
        parse_policy(text)
    except PolicyError as error:
        raise SupervisorError(
            f"No policy can be drafted from these tools: {error.diagnostics[0].message}.",
            fix="leave some of them out of the tool list",
        ) from None
    return PolicyDraft(text)


def _entry(name: str, tool: Mapping[str, Any], server: str, trust_read_only: bool) -> Iterator[str]:
    hints = tool.get("annotations") or {}
    read_only = hints.get("readOnlyHint") is True
    if description := " ".join((tool.get("description") or "").split()):
        yield f"  # {shorten(visible(description), 110)}"
    yield f"  {_flow(name)}:"
    yield f"    executor: {_flow(server)}"
    claim = "read-only" if read_only else "writes" if hints.get("destructiveHint") is False else "may destroy data"
    yield f"    risk: {'low' if read_only and trust_read_only else 'high'}  # {claim}"
    arguments = list(_arguments(tool.get("inputSchema") or {}))
    yield from arguments if arguments and _loads(arguments) else ["    # Its arguments are not checked."]


def _arguments(schema: Mapping[str, Any]) -> Iterator[str]:
    """Nothing, if the tool takes arguments that it does not name."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    open_ended = schema.keys() & {"$ref", "anyOf", "oneOf", "allOf", "patternProperties"}
    if open_ended or schema.get("additionalProperties", False) is not False:
        return
    if not isinstance(properties, dict) or not isinstance(required, list):
        return
    yield "    args:" if properties else "    args: {}"
    for name, argument in properties.items():
        lines = (f"      {_flow(name)}: {_flow(each)}" for each in _candidates(argument, schema))
        yield next((line for line in lines if _loads(["    args:", line])), f"      {_flow(name)}: any")
    if optional := [name for name in properties if name not in required]:
        yield f"    optional: {_flow(optional)}"


def _candidates(argument: Any, whole: Mapping[str, Any]) -> Iterator[Any]:
    """The strictest first. A policy does not take every JSON Schema, such as one that refers to itself."""
    if not isinstance(argument, dict):
        return
    schema = {keyword: value for keyword, value in argument.items() if keyword not in _NOTES}
    if '"$ref"' in json.dumps(schema):
        schema |= {keyword: whole[keyword] for keyword in ("$defs", "definitions") if keyword in whole}
    if schema.get("default", "") is None:
        del schema["default"]
    # A rule must see the default that the tool would use, so it is the last thing to go.
    looser = [{keyword: schema[keyword] for keyword in kept if keyword in schema} for kept in _LOOSER]
    for each in (schema, *looser):
        if each and len(json.dumps(each)) <= _MAX_SCHEMA_LENGTH:
            yield each["type"] if each.keys() == {"type"} else each


def _loads(lines: list[str]) -> bool:
    found = check_text("\n".join(["actions:", "  tool:", *lines]))
    return not any(each.severity == "error" or each.code == "bad-default" for each in found)


def _flow(value: Any) -> str:
    """JSON, which is YAML on one line, without the quotes that are certainly not needed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in ("true", "false", "null"):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(f"\\U{ord(character):08X}" if is_hidden(character) else character for character in text)
