"""Every key of the policy file, with its type and its description. Both the loader and the JSON Schema read this."""

import copy
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from supervisor_stream.policy.argument_schema import ARGUMENT
from supervisor_stream.policy.cel import CompileError, compile_expression, compile_template
from supervisor_stream.policy.diagnostics import Report, quote, respell
from supervisor_stream.policy.field_types import (
    ANYTHING,
    BOOLEAN,
    DURATION,
    SIZE,
    FieldType,
    Mistake,
    choice,
    entries_of,
    list_of,
    located,
    map_of,
    record,
    scalar_text,
    text,
    whole_number,
    wrong_type,
)
from supervisor_stream.policy.functions.pii import KINDS
from supervisor_stream.policy.model import Window
from supervisor_stream.policy.yaml_reader import YamlNode

DEFAULT_RETENTION_MS = 60 * 60_000
DEFAULT_REVIEW_TIMEOUT_MS = 24 * 60 * 60_000
_CALENDAR = ("day", "week", "month")


class CompiledField(NamedTuple):
    """A compiled expression or template, with its line."""

    compiled: Any
    line: int


def _compile(compiler: Callable[[], Any], node: YamlNode, key: str) -> CompiledField:
    try:
        return CompiledField(compiler(), node.line)
    except CompileError as error:
        raise Mistake(
            f"{quote(key)}: {error.message}", error.fix or "correct the expression", "bad-expression"
        ) from None


def expression_source(node: YamlNode) -> str:
    """A scalar as CEL spells it."""
    if isinstance(node.value, str):
        return node.text
    return format(node.value, "f") if isinstance(node.value, Decimal) else str(node.value).lower()


def _expression(gives: str | None = None, *, with_result: bool = False) -> FieldType:
    def convert(node: YamlNode, key: str, report: Report) -> CompiledField:
        scalar_text(node, key, "an expression", "write one, in quotes if it starts with `[` or `{`")
        source = expression_source(node)
        code = _compile(lambda: compile_expression(source, with_result=with_result), node, key)
        if gives == "bool" and code.compiled.kind not in (None, "bool"):
            message = f"{quote(key)} must be true or false, but {quote(source)} is of type {code.compiled.kind}"
            raise Mistake(message, "compare it with something; do not quote the expression twice", "bad-expression")
        if gives == "number":
            constant = code.compiled.constant
            if code.compiled.kind not in (None, "number") or (constant and not is_amount(constant[0])):
                raise wrong_type(node, key, "a number, zero or more", "write one, or an expression that gives one")
        if gives == "target" and code.compiled.kind not in (None, "string", "number", "list"):
            message = f"the target {quote(key)} must be text, a number or a list, but is of type {code.compiled.kind}"
            raise Mistake(message, "name the value itself, such as `args.recipient`", "bad-expression")
        return code

    types = {
        "bool": ["string", "boolean"],
        "number": ["string", "number"],
        "target": ["string", "number"],
        None: ["string", "number", "boolean"],
    }
    return FieldType({"type": types[gives], "minimum": 0} if gives == "number" else {"type": types[gives]}, convert)


def is_amount(value: Any) -> bool:
    return type(value) in (int, Decimal) and value >= 0


def _template(node: YamlNode, key: str, report: Report) -> CompiledField:
    source = scalar_text(node, key, "text", "write a sentence, in quotes if it has `: ` in it").strip()
    return _compile(lambda: compile_template(source), node, key)


def _window(node: YamlNode, key: str, report: Report) -> Any:
    word = scalar_text(node, key, "a duration, `day`, `week` or `month`", "leave it out if it never resets").lower()
    if word in _CALENDAR:
        return word
    if word.isalpha():
        fix = respell(word, _CALENDAR, "write a duration such as `1h`, or leave it out if it never resets")
        raise wrong_type(node, key, "a duration, `day`, `week` or `month`", fix)
    return Window("rolling", DURATION.convert(node, key, report))


@cache
def _zone_names() -> frozenset[str]:
    # `localtime` differs from one machine to the next, and replicas must agree.
    return frozenset(available_timezones() - {"localtime"})


def _timezone(node: YamlNode, key: str, report: Report) -> ZoneInfo:
    fix = "use an IANA name, such as `UTC` or `Europe/Paris`"
    if scalar_text(node, key, "a time zone", fix) not in _zone_names():
        raise Mistake(f"no time zone is named {quote(node.text)}", respell(node.text, sorted(_zone_names()), fix))
    return ZoneInfo(node.text)


def _fraction(node: YamlNode, key: str, report: Report) -> Decimal:
    if type(node.value) not in (int, Decimal) or not 0 < node.value <= 1:
        raise wrong_type(node, key, "a fraction, above 0 and at most 1", "write `0.8` for 80%, without quotes")
    return Decimal(node.value)


def _version(node: YamlNode, key: str, report: Report) -> int:
    if node.value != "1" and (node.value != 1 or node.value is True):
        raise wrong_type(node, key, "1", "write `version: 1`, or upgrade supervisor-stream to read a newer file")
    return 1


NAME_PATTERN = r"\S(?:.{0,254}\S)?"
_NAME = text(NAME_PATTERN, "1 to 256 characters on one line, with no space at either end")
_NAMES = list_of(located(_NAME))
_ID = text(r"[^\s\x00-\x1f](?:[^\x00-\x1f]{0,126}[^\s\x00-\x1f])?", "1 to 128 characters on one line")
_EXECUTOR = text(r"[A-Za-z0-9._-]{1,100}", "up to 100 letters, digits, `.`, `_` and `-`: it names a consumer group")
_MODE = choice("enforce", "shadow")
_OBJECTION = choice("revise", "block", "escalate")
_VALUE = _expression()
_VARS = map_of(ANYTHING, _NAME)
_COUNT = whole_number(0)
_CAP = whole_number(1)

_FACT = record(
    {
        "action": (_NAME, "The `read_only` action that looks it up."),
        "args": (map_of(_VALUE, _NAME), "Argument: expression, which may read the facts above this one."),
        "timeout": (DURATION, "The proposal is blocked if there is no answer within this long. Default: 10s."),
    },
    required={"action": "get_order"},
)
_ACTION = record(
    {
        "scopes": (_NAMES, "The agent needs all of these."),
        "executor": (_EXECUTOR, "Who runs it. Default: `default`."),
        "timeout": (
            DURATION,
            "How long it may run, or be silent after its grant expires, until `unknown`. Default: 10m.",
        ),
        "risk": (choice("low", "medium", "high"), "`high` always escalates. Default: `low`."),
        "queue": (_ID, "Where its escalations go, unless a rule or budget names another. Default: `default`."),
        "args": (
            map_of(ARGUMENT, _NAME, if_null="write `args: {}` for no arguments, or leave it out to accept any"),
            "Each argument's type or JSON Schema. Without this, any arguments are accepted.",
        ),
        "optional": (_NAMES, "Arguments that may be absent or null."),
        "sensitive": (_NAMES, "Arguments that only the executor may see."),
        "mask": (list_of(choice(*KINDS)), "Kinds of `pii` to hide from the agent in the result and the error."),
        "read_only": (BOOLEAN, "It has no effect, so it never ends `unknown`, and facts may use it. Default: false."),
        "targets": (
            map_of(_expression("target"), _ID),
            "Memory name: expression. Each value must be in `task`, be in that memory, or be approved by a person.",
        ),
        "facts": (
            map_of(_FACT, text("[A-Za-z_][A-Za-z0-9_]{0,63}", "up to 64 letters, digits and `_`")),
            "Look-ups that are made before it is judged. Expressions read them as `facts.NAME`.",
        ),
        "remember": (map_of(_VALUE, _ID), "Memory name: expression. Added on approval."),
        "remember_result": (
            map_of(_expression(with_result=True), _ID),
            "Memory name: expression, which may read `result`. Added on success.",
        ),
        "max_repeats": (_COUNT, "Replaces `stop.max_repeats` for this action."),
    }
)
_SHARED = {
    "id": (_ID, "Names it in findings and metrics. Unique among rules and budgets."),
    "action": (
        list_of(located(_NAME), if_empty="name an action, or leave it out to mean every action"),
        "A name, a glob or a list of them. Default: every action.",
    ),
    "when": (_expression("bool"), "It applies if this is true. Default: always."),
    "unless": (_expression("bool"), "It does not apply if this is true."),
    "queue": (_ID, "Who reviews its escalations. Default: the action's queue."),
    "reason": (
        FieldType({"type": "string"}, _template),
        "Told to the agent and the reviewer. May hold `${expression}`.",
    ),
    "mode": (_MODE, "`shadow` records its findings without enforcing them. Default: `enforce`."),
}
_RULE = record(
    {
        **_SHARED,
        "then": (_OBJECTION, "The verdict when it fires."),
        "suggest": (map_of(_VALUE, _NAME), "Argument: expression. The change to offer with `revise`."),
    },
    required={"id": "refund-limit", "then": "block"},
)
_BUDGET = record(
    {
        **_SHARED,
        "cost": (_expression("number"), "Held on approval. Default: 1, which makes a rate limit."),
        "settle": (_expression("number", with_result=True), "The true cost, from `result`."),
        "per": (list_of(_VALUE), "Expressions; each combination of values has its own total. Default: the tenant."),
        "limit": (_expression("number"), "The most that may be held and spent in a window."),
        "window": (
            FieldType({"anyOf": [{"enum": list(_CALENDAR)}, DURATION.schema]}, _window),
            "A rolling duration, or the calendar's `day`, `week` or `month`. Default: it never resets.",
        ),
        "timezone": (FieldType({"type": "string"}, _timezone), "The IANA zone of a calendar window. Default: UTC."),
        "then": (_OBJECTION, "The verdict when the cost does not fit. Default: `block`."),
        "warn_at": (
            FieldType({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, _fraction),
            "The fraction of the limit at which people are notified. Default: 0.8.",
        ),
    },
    required={"id": "daily-refunds", "limit": "1000"},
)
_MEMORY = record(
    {
        "per": (list_of(_VALUE), "Expressions; each combination of values has its own memory. Default: the run."),
        "ttl": (DURATION, "How long a value is remembered, whatever happens to the run."),
        "from_task": (BOOLEAN, "Whether a mention in `task` vouches for a target of this name. Default: true."),
    }
)
_STOP = record(
    {
        "max_steps": (_COUNT, "Proposals that a run may make."),
        "max_repeats": (_COUNT, "Proposals with the same names and arguments that a run may make."),
        "max_refusals": (_COUNT, "`revise` and `block` verdicts and rejections that a run may get."),
        "max_duration": (DURATION, "How long a run may last, not counting waits for people."),
        "exempt": (_NAMES, "Actions that a stopped run may still take."),
        "idle": (
            DURATION,
            "A run with nothing open is forgotten after this long. Default: 30d if"
            " it is stopped or has a memory that is read, else 24h.",
        ),
    }
)
_HAND_OVER = record(
    {
        "after": (DURATION, "How long an escalation waits for the queue's own reviewers."),
        "to": (list_of(located(_NAME), if_empty="name someone, or remove `hand_over`"), "People, or `group:NAME`."),
    },
    required={"after": "1h", "to": "['group:on-call']"},
)
_QUEUE = record(
    {
        "reviewers": (
            list_of(located(_NAME), if_empty="name someone, or leave it out to allow any reviewer"),
            "People, or `group:NAME`. Default: any reviewer.",
        ),
        "approvals": (whole_number(1, 100), "How many different people must approve. Default: 1."),
        "timeout": (DURATION, "An escalation is blocked after this long. Default: 24h."),
        "remind": (DURATION, "An open escalation is notified again this often. Default: never."),
        "hand_over": (_HAND_OVER, "Others who may vote, and are notified, once an escalation has waited."),
        "standing": (DURATION, "The longest standing approval that a reviewer may give. Default: none."),
    }
)
_CAPACITY = record(
    {
        "proposals": (_CAP, "Remembered proposal ids, open or not."),
        "escalations": (_CAP, "Open escalations."),
        "unknown_steps": (_CAP, "Steps whose outcome is `unknown`, kept until resolved."),
        "runs": (_CAP, "Tracked runs."),
        "budget_keys": (_CAP, "Budget totals: one for each budget and value of its `per`."),
        "memories": (_CAP, "Memories: one for each name and value of its `per`."),
        "memory_values": (_CAP, "Values in one memory."),
        "bytes": (SIZE, "Stored state, in bytes or as a size such as `512MiB`. Default: 1GiB."),
        "tenants": (_CAP, "Tenants with state on one partition."),
    }
)
POLICY = record(
    {
        "version": (FieldType({"enum": [1, "1"]}, _version), "The format of this file."),
        "mode": (_MODE, "`shadow` approves nearly everything and audits what would have been. Default: `enforce`."),
        "default": (choice("block", "escalate", "approve"), "For an action that is not listed. Default: `block`."),
        "grant_ttl": (DURATION, "An executor must start an approved action within this long. Default: 5m."),
        "retention": (DURATION, "How long a finished proposal's id is remembered. Default: 1h."),
        "undated_retention": (DURATION, "The same for an id that its caller chose and gave no time. Default: 7d."),
        "vars": (_VARS, "Values that expressions read as `vars.NAME`."),
        "let": (
            map_of(_expression(with_result=True), text("[A-Za-z_][A-Za-z0-9_]*", "letters, digits and `_`")),
            "Expressions that others read as `let.NAME`.",
        ),
        "tenants": (map_of(record({"vars": (_VARS, "Replaces these vars.")}), _NAME), "Overrides, by exact name."),
        "agents": (
            map_of(record({"scopes": (_NAMES, "What the agent may do.")}), _NAME),
            "By name or glob. The scopes of all matching entries add up.",
        ),
        "actions": (map_of(_ACTION, _NAME), "By exact name, else the first matching glob."),
        "memory": (map_of(_MEMORY, _ID), "Memories that are not simply per run."),
        "rules": (entries_of(_RULE), "Conditions under which an action is revised, blocked or escalated."),
        "budgets": (entries_of(_BUDGET), "Limits on spending and rates."),
        "stop": (_STOP, "When to stop a run. Each is off unless set."),
        "queues": (map_of(_QUEUE, _ID), "Who reviews escalations. `default` always exists."),
        "capacity": (_CAPACITY, "Caps on each tenant's state."),
    }
)


def policy_schema() -> dict[str, Any]:
    """A self-contained JSON Schema of the policy file, for editors. It cannot check names or expressions."""
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "supervisor-stream policy"}
    return copy.deepcopy({**head, **POLICY.schema, "type": "object", "minProperties": 1})
