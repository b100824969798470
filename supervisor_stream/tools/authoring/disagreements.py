"""`check --against`: where a policy and the tools that it governs have drifted apart.

A policy may be stricter than a tool, or say nothing of a type. It disagrees when it names what the tool does not have,
lacks what the tool has, or admits a type that the tool refuses.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from supervisor_stream.policy.argument_schema import TYPES, validator_of
from supervisor_stream.policy.diagnostics import Diagnostic, Report, listing, nearest, quote
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.lint import without_accepted
from supervisor_stream.policy.loader import sections_of
from supervisor_stream.policy.yaml_reader import read_text
from supervisor_stream.protocol.codec import encode
from supervisor_stream.tools.authoring.json_schemas import in_order, types_of
from supervisor_stream.tools.authoring.signatures import Signature, signature_of
from supervisor_stream.tools.authoring.sources import ToolSource

Difference = tuple[str, str, str]
"""Code, message and fix."""


def disagreements(path: str, sources: Sequence[ToolSource]) -> list[Diagnostic]:
    """For a policy that loads. They are errors, but like warnings they can be accepted with `# check: ignore`."""
    text, report = read_text(path), Report(path)
    parsed = sections_of(text, path)
    matched: set[str] = set()
    unlisted: dict[str, ToolSource] = {}
    executors = {source.executor for source in sources}
    for source in sources:
        found = {name: entries[0] for name in source.tools if (entries := parsed.action_index.find(name))}
        unlisted |= {name: source for name in source.tools if name not in found}
        matched.update(found.values())
        for name, entry in found.items():
            _compare_action(name, source, parsed.actions.section(entry), parsed.actions.lines[entry], report)
        if source.executor is None:
            executors |= {_executor(parsed.actions.section(entry)) for entry in found.values()} or {"default"}
    executors -= {source.executor for source in sources if source.has_fallback}
    for name, line in parsed.actions.lines.items():
        if name not in matched and (executor := _executor(parsed.actions.section(name))) in executors:
            fix = _renamed(name, unlisted, "remove it, or add --against for the source that has it")
            report.warn(line, "no-such-tool", f"the executor {quote(executor)} has no tool {quote(name)}", fix)
    for name, source in unlisted.items():
        message = f"{source.given} has the tool {quote(name)}, which is not listed"
        report.warn(parsed.root.lines.get("actions", 1), "unlisted-tool", message, "list it under `actions`")
    return [replace(each, severity="error") for each in without_accepted(report.diagnostics, text)]


def _executor(action: Section) -> str:
    return str(action.get("executor", "default"))


def _renamed(name: str, candidates: Mapping[str, object], otherwise: str) -> str:
    close = next(iter(candidates)) if len(candidates) == 1 else nearest(name, candidates)
    return otherwise if close is None else f"if it is now {quote(close)}, rename it; or {otherwise}"


def _compare_action(name: str, source: ToolSource, action: Section, line: int, report: Report) -> None:
    if source.executor not in (None, _executor(action)):
        message = f"{quote(name)} is sent to the executor {quote(_executor(action))}, but {source.given} is another"
        report.warn(
            action.lines.get("executor", line), "wrong-executor", message, f"write `executor: {source.executor}`"
        )
    if (schema := source.tools[name].schema) is None:
        return
    tool = signature_of(schema, pydantic=not source.is_mcp)
    args, optional = action.section("args"), action.texts("optional")
    # Without `args`, a secret would quietly stop being hidden when its parameter is renamed.
    named = args.lines if "args" in action.lines else dict(action.get("sensitive", ()))
    undeclared = {each: argument for each, argument in tool.arguments.items() if each not in named}
    for each, at in named.items():
        if each not in tool.arguments and not tool.takes_others:
            message = f"the tool {quote(name)} has no argument {quote(each)}"
            report.warn(at, "no-such-argument", message, _renamed(each, undeclared, "remove it"))
    for each in undeclared if "args" in action.lines else ():
        message = f"the tool {quote(name)} takes {quote(each)}, which is not declared, so a call with it is refused"
        report.warn(action.lines["args"], "undeclared-argument", message, "declare it under `args`")
    for each, declared in args.items():
        if (argument := tool.arguments.get(each)) is None:
            continue
        ours = signature_of({"properties": {each: declared.written_out}}).arguments[each].schema
        if each in optional and argument.required and "default" not in ours:
            message = f"the tool {quote(name)} requires {quote(each)}"
            report.warn(action.lines["optional"], "required-argument", message, "take it out of `optional`")
        for difference in _differences(name, each, ours, argument.schema, may_be_null=not argument.required):
            report.warn(args.lines[each], *difference)


def _differences(tool: str, path: str, ours: Any, theirs: Any, *, may_be_null: bool = False) -> Iterator[Difference]:
    """Both schemas have their references written out."""
    if not isinstance(ours, dict) or not isinstance(theirs, dict):
        return
    label, admitted, taken = f"{quote(path)} of {quote(tool)}", types_of(ours), types_of(theirs)
    if admitted != frozenset(TYPES) and admitted - taken - ({"null"} if may_be_null else set()):
        here, there = (" or ".join(in_order(types)) or "nothing" for types in (admitted, taken))
        yield "wrong-type", f"{label} is {here} here, but the tool takes {there}", f"make it {there}"
        return
    values = [*ours.get("enum", ()), *(ours[keyword] for keyword in ("const", "default") if keyword in ours)]
    is_valid = validator_of(theirs).is_valid
    if refused := [encode(value).decode() for value in values if value is not None and not is_valid(value)]:
        yield "wrong-value", f"{label} may be {listing(refused)} here, which the tool refuses", "remove or correct that"
    elif "default" in ours and "default" in theirs and ours["default"] != theirs["default"]:
        here, there = (quote(encode(each["default"]).decode()) for each in (ours, theirs))
        yield "wrong-default", f"{label} has the default {here} here, but {there} in the tool", f"make it {there}"
    yield from _differences(tool, f"{path}[]", ours.get("items"), theirs.get("items"))
    if "properties" in ours and "properties" in theirs:
        yield from _fields(tool, path, signature_of(ours), signature_of(theirs))


def _fields(tool: str, path: str, ours: Signature, theirs: Signature) -> Iterator[Difference]:
    others = {name: field for name, field in theirs.arguments.items() if name not in ours.arguments}
    for name, field in ours.arguments.items():
        if (known := theirs.arguments.get(name)) is not None:
            yield from _differences(tool, f"{path}.{name}", field.schema, known.schema)
        elif not theirs.takes_others:
            message = f"the tool {quote(tool)} has no argument {quote(f'{path}.{name}')}"
            yield "no-such-argument", message, _renamed(name, others, "remove it")
