"""The file of test cases. Every key is known and nothing may be empty, so a slip cannot pass for a success."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, get_args

from supervisor_stream.core.replay import clock_time
from supervisor_stream.policy import field_types
from supervisor_stream.policy.diagnostics import Report, listing, nearest, quote
from supervisor_stream.policy.field_types import (
    DURATION,
    FieldType,
    Mistake,
    Section,
    choice,
    list_of,
    whole_number,
    wrong_type,
)
from supervisor_stream.policy.yaml_reader import YamlNode, read_text, read_yaml
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import COMMAND_TYPES, BaseCommand
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_ACTIONS
from supervisor_stream.protocol.records import DEFAULT_TENANT, State, Status, Verdict
from supervisor_stream.protocol.text import shorten

_DEFAULTS = {"start": clock_time("2027-01-05T10:00:00Z"), "tenant": DEFAULT_TENANT, "agent": "agent", "run": "run"}
_MAX_REPEATS = 10_000


@dataclass(frozen=True, slots=True)
class CaseStep:
    verb: str
    line: int
    values: Mapping[str, Any]
    expect: Section | None


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    line: int
    defaults: Mapping[str, Any]
    steps: list[CaseStep]


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Raises `PolicyError` with every mistake in the file."""
    report = Report(os.fspath(path))
    root = _FILE.read(read_yaml(read_text(path), report), "the test file", report)
    report.raise_errors()
    defaults = _DEFAULTS | root.section("defaults").values
    return [replace(case, defaults=overlaid(defaults, case.defaults)) for cases in root.get("cases") for case in cases]


def overlaid(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Facts are replaced one by one, and every other setting whole."""
    return {**defaults, **own, "facts": defaults.get("facts", {}) | own.get("facts", {})}


def _record(fields: Mapping[str, FieldType], **required: str) -> FieldType:
    return field_types.record({name: (kind, "") for name, kind in fields.items()}, required)


def _text(node: YamlNode, key: str, report: Report) -> str:
    return field_types.scalar_text(node, key, "text", "write some, in quotes if it has `: ` in it").strip()


def _time(node: YamlNode, key: str, report: Report) -> int:
    try:
        return clock_time(_text(node, key, report))
    except SupervisorError as error:
        raise Mistake(f"{quote(key)}: {error.message}", error.fix or "", "bad-time") from None


def _number(node: YamlNode, key: str, report: Report) -> Any:
    if type(node.value) not in (int, Decimal):
        raise wrong_type(node, key, "a number", "write one, without quotes")
    return node.value


def _mapping(node: YamlNode, key: str, report: Report) -> Any:
    if not isinstance(node.value, dict):
        raise wrong_type(node, key, "a mapping", "write `{name: value}`, with a space after each colon")
    for name, child in node.value.items():
        if child.value is None and not child.text:
            fix = "write `null` if that is meant; inside `{ }`, put text with a comma in quotes"
            report.error(child.line, "bad-value", f"{quote(name)} has no value", fix)
    return node.plain()


def _plan(node: YamlNode, key: str, report: Report) -> Any:
    if isinstance(node.value, dict) and "name" not in node.value:
        fix = f"write `{key}: NAME` with `args` beside it, or `{key}: [{{name: NAME, args: {{…}}}}]`"
        raise Mistake(f"{quote(key)} names no action", fix)
    if isinstance(node.value, str):
        return _text(node, key, report)
    return [{"args": {}} | action.values for action in _ACTIONS.convert(node, key, report)]


def _some_arguments(node: YamlNode, key: str, report: Report) -> Any:
    if node.value == {}:
        raise Mistake(f"{quote(key)} is empty, so it would accept anything", "name an argument, or remove it")
    return _mapping(node, key, report)


def _suggestion(node: YamlNode, key: str, report: Report) -> Any:
    if node.text in ("none", "null"):
        return "none"
    if isinstance(node.value, list | dict):
        return (_plan if isinstance(node.value, list) else _some_arguments)(node, key, report)
    raise wrong_type(node, key, "arguments, a list of actions or `none`", "write it like `{amount: 100}`")


def _budget(node: YamlNode, key: str, report: Report) -> Any:
    fields = _record({"id": _TEXT, "key": _KEY, "spent": _NUMBER, "held": _NUMBER}, id="daily-refunds")
    section = fields.convert(node, key, report)
    if section.lines.keys().isdisjoint({"spent", "held"}):
        raise Mistake("this expects nothing of the budget", "add `spent` or `held`", "missing-key")
    return section


def _expectation(node: YamlNode, key: str, report: Report) -> Any:
    if not node.value:
        raise Mistake("`expect` is empty", "write a verdict, such as `expect: approve`")
    if isinstance(node.value, dict | list):
        return _EXPECTATION.convert(node, key, report)
    word = choice(*_WORDS).convert(node, key, report)
    return Section(node.line, {_WORDS[word]: word}, {_WORDS[word]: node.line})


_TEXT, _TIME, _NUMBER, _MAPPING = (FieldType({}, convert) for convert in (_text, _time, _number, _mapping))
_VALUE = FieldType({}, lambda node, key, report: node.plain())
_KEY = FieldType({}, lambda node, key, report: node.plain() if isinstance(node.value, list) else [node.plain()])
_TEXTS = list_of(_TEXT, if_empty="name something, or remove it")
_ACTIONS = list_of(_record({"name": _TEXT, "args": _MAPPING}, name="refund"), if_empty="name an action")
_STEP_NUMBER = whole_number(0, MAX_ACTIONS - 1)
_STATES = tuple(state for state in get_args(State) if state not in ("not_found", "checking"))
_RESULTS = ("applied", "refused", "ignored")
_WORDS = {
    **dict.fromkeys(_STATES, "state"),
    **dict.fromkeys(get_args(Verdict), "verdict"),
    **dict.fromkeys(_RESULTS, "result"),
}
_EXPECTATION = _record(
    {
        "verdict": choice(*get_args(Verdict)),
        "state": choice(*_STATES),
        "result": choice(*_RESULTS),
        "rule": _TEXTS,
        "shadow": _TEXTS,
        "queue": _TEXTS,
        "reason": _TEXTS,
        "suggestion": FieldType({}, _suggestion),
        "granted": FieldType({}, _some_arguments),
        "budget": list_of(FieldType({}, _budget), if_empty="name a budget, or remove it"),
    }
)
_WORKER = dict.fromkeys(("tenant", "agent", "run", "branch", "intent", "task"), _TEXT) | {"context": _MAPPING}
_LOOK_UPS = {"facts": _MAPPING, "failed_facts": _TEXTS}
_SETTING = {"start": _TIME, **_WORKER, **_LOOK_UPS}
_ABOUT = {"proposal": _TEXT, "expect": FieldType({}, _expectation)}
_PERSON = {"by": _TEXT, "comment": _TEXT, **_ABOUT}
_SELECTORS = {"tenant": _TEXT, "agent": _TEXT, "run": _TEXT, "action": _TEXT}
_ADJUSTMENT = _record(
    {"budget": _TEXT, "key": _KEY, "amount": _NUMBER, "for": DURATION},
    **{"budget": "daily-refunds", "amount": "500", "for": "1h"},
)
_STANDING = _record(
    {"for": DURATION, "calls": whole_number(1, _MAX_REPEATS), "vary": _TEXTS, "lower": _TEXTS},
    **{"for": "30m", "calls": "5"},
)
_REVIEW = {
    "review": choice("approve", "reject", "revise"),
    "groups": _TEXTS,
    "edit": FieldType({}, _suggestion),
    "standing": _STANDING,
}


def _command_step(name: str, record: type[BaseCommand]) -> dict[str, FieldType]:
    """A command with no shorthand of its own is written as a mapping of its record's fields."""
    own = [field for field in record.__struct_fields__ if field not in (*BaseCommand.__struct_fields__, "proposal")]
    return {name: _record(dict.fromkeys(own, _VALUE))} | _PERSON


_VERBS: dict[str, dict[str, FieldType]] = {
    "propose": {
        "propose": FieldType({}, _plan),
        "args": _MAPPING,
        "id": _TEXT,
        "repeat": whole_number(1, _MAX_REPEATS),
        "expect": _ABOUT["expect"],
        **_WORKER,
    },
    "outcome": {"outcome": choice(*get_args(Status)), "result": _VALUE, "error": _VALUE, "step": _STEP_NUMBER} | _ABOUT,
    "review": _REVIEW | _PERSON,
    "resolve": {"resolve": choice("succeeded", "failed", "expired"), "step": _STEP_NUMBER} | _PERSON,
    "cancel": {"cancel": _TEXT, "expect": _ABOUT["expect"]},
    "halt": {"halt": _record(_SELECTORS)} | _PERSON,
    "resume": {"resume": _record(_SELECTORS | {"only": choice("halt", "run")})} | _PERSON,
    "adjust": {"adjust": _ADJUSTMENT} | _PERSON,
    "forget": {"forget": _record({"memory": _TEXT, "key": _KEY}, memory="customers_seen")} | _PERSON,
    "wait": {"wait": DURATION} | _ABOUT,
    "at": {"at": _TIME} | _ABOUT,
    "expect": _ABOUT,
}
_VERBS |= {name: _command_step(name, record) for name, record in COMMAND_TYPES.items() if name not in _VERBS}
# After each of these, the processor may look facts up.
_VERBS |= {verb: _VERBS[verb] | _LOOK_UPS for verb in ("propose", "review", "outcome")}
_OF_A_CASE = {"name": _TEXT, **_SETTING}
_EACH = {"each": list_of(_MAPPING, if_empty="list some arguments, or remove it")}


def _step(node: YamlNode, key: str, report: Report, extra: Mapping[str, FieldType] | None = None) -> CaseStep:
    if not isinstance(node.value, dict):
        raise wrong_type(node, "a step", "a mapping", "start it like `- propose: NAME`")
    verbs = [name for name in node.value if name in _VERBS and name != "expect"]
    if len(verbs) > 1:
        raise Mistake(f"this step has both {quote(verbs[0])} and {quote(verbs[1])}", "make each an entry of `steps`")
    strange = [name for name in node.value if name not in {*_ABOUT, *_OF_A_CASE, "args", "result"}]
    verbs += [meant for name in strange if (meant := nearest(name, _VERBS, 0.7))]
    if not verbs and (strange or "args" in node.value or "expect" not in node.value):
        fix = "change `action` to `propose`" if "action" in strange else f"give it one of {listing(_VERBS)}"
        raise Mistake("this step does nothing", fix, "missing-key")
    verb = verbs[0] if verbs else "expect"
    section = _record({**_VERBS[verb], **(extra or {})}).convert(node, verb, report)
    if isinstance(section.get("propose"), list) and section.lines.keys() & {"args", "each"}:
        raise Mistake("the actions of a plan carry their own `args`", "move the arguments into the list")
    if section.get("edit") == "none" or (section.get("review") == "reject" and "edit" in section.lines):
        raise Mistake("this `edit` would change nothing", "remove it")
    return CaseStep(verb, node.line, section.values, section.get("expect"))


def _case(node: YamlNode, key: str, report: Report) -> list[Case]:
    if not isinstance(node.value, dict):
        raise wrong_type(node, "a case", "a mapping", "start it like `- name: A small refund is approved`")
    errors = report.error_count
    if "propose" not in node.value and nearest("steps", node.value, 0.7):
        fields = {**_OF_A_CASE, "steps": list_of(FieldType({}, _step), if_empty="add a step")}
        values = _record(fields).convert(node, key, report).values
        steps = values.get("steps", [])
    else:
        steps = [_step(node, key, report, _OF_A_CASE | _EACH)]
        values = steps[0].values
    if report.error_count > errors:
        return []
    if not any(step.expect for step in steps):
        raise Mistake("this case expects nothing, so it could not fail", "add `expect` to a step", "missing-key")
    _check_order(steps, report)
    defaults = {name: value for name, value in values.items() if name in _SETTING}
    case = Case(values.get("name", f"line {node.line}"), node.line, defaults, steps)
    return list(_for_each(case, values["each"])) if "each" in values else [case]


def _for_each(case: Case, variations: list[dict[str, Any]]) -> Iterator[Case]:
    (step,) = case.steps
    for args in variations:
        varied = replace(step, values={**step.values, "args": step.values.get("args", {}) | args})
        yield replace(case, name=f"{case.name}: {shorten(encode(args).decode(), 120)}", steps=[varied])


def _check_order(steps: list[CaseStep], report: Report) -> None:
    """A step can only be about a proposal that came before it."""
    ids, proposed = set(), False
    for step in steps:
        proposed |= step.verb == "propose"
        if "id" in step.values:
            ids.add(step.values["id"])
        expected = step.expect.values.keys() if step.expect else set()
        if (about := step.values.get("proposal", step.values.get("cancel"))) is not None and about not in ids:
            meant = nearest(about, ids)
            fix = f"change it to {quote(meant)}" if meant else f"give an earlier `propose` {quote('id: ' + about)}"
            report.error(step.line, "unknown-proposal", f"no earlier proposal has the id {quote(about)}", fix)
        elif not proposed and (
            step.verb in ("outcome", "review", "resolve") or expected - {"result", "reason", "budget"}
        ):
            report.error(step.line, "unknown-proposal", "nothing has been proposed yet", "put a `propose` step first")


_FILE = _record(
    {"defaults": _record(_SETTING), "cases": list_of(FieldType({}, _case), if_empty="add a case")},
    cases="[{propose: refund, expect: approve}]",
)
