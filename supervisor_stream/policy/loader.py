"""Text or a file in; the `Policy` that the core runs, or every mistake in it, out."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from supervisor_stream.policy.arguments import argument_checker
from supervisor_stream.policy.cel import Expression, compile_expression
from supervisor_stream.policy.defaults import defaults_filler
from supervisor_stream.policy.definitions import with_definitions_expanded
from supervisor_stream.policy.diagnostics import Diagnostic, PolicyError, Report
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.lint import lint, without_accepted
from supervisor_stream.policy.model import (
    ActionSpec,
    BudgetSpec,
    Capacity,
    Fact,
    HandOver,
    Memory,
    Policy,
    Queue,
    Rule,
    Stop,
    Target,
    Window,
)
from supervisor_stream.policy.parsed import ParsedPolicy, companion_name, expressions_of, names_read
from supervisor_stream.policy.references import check_references
from supervisor_stream.policy.schema import DEFAULT_RETENTION_MS, DEFAULT_REVIEW_TIMEOUT_MS, POLICY
from supervisor_stream.policy.yaml_reader import normalize, read_text, read_yaml
from supervisor_stream.protocol.globs import NameIndex
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH

CACHED_NAMES = 4096
"""Workers choose the names that are looked up, so the caches must forget."""
_FACT_TIMEOUT_MS = 10_000
_MINUTE_MS = 60_000
_HOUR_MS = 60 * _MINUTE_MS
_DAY_MS = 24 * _HOUR_MS

Judge = TypeVar("Judge", Rule, BudgetSpec)


def parse_policy(text: str, name: str = "policy") -> Policy:
    """Raises `PolicyError`, in which `name` stands for the file."""
    text = normalize(text)
    report = Report(name)
    parsed = _read(text, report)
    report.raise_errors()
    return _build(text, parsed)


def sections_of(text: str, name: str) -> ParsedPolicy:
    """The file as it was written, with its lines. Raises `PolicyError`."""
    parsed = _read(text, report := Report(name))
    report.raise_errors()
    return parsed


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Raises `PolicyError`, also for a file that cannot be read."""
    return parse_policy(read_text(path), os.fspath(path))


def check_policy(path: str | os.PathLike[str]) -> list[Diagnostic]:
    """Errors and warnings, in line order. The file loads if none is an error."""
    try:
        return check_text(read_text(path), os.fspath(path))
    except PolicyError as error:
        return error.diagnostics


def check_text(text: str, name: str = "policy") -> list[Diagnostic]:
    report = Report(name)
    try:
        lint(_read(text, report), report)
    except PolicyError as error:
        return error.diagnostics
    return without_accepted(report.diagnostics, text)


def _read(text: str, report: Report) -> ParsedPolicy:
    document = read_yaml(text, report)
    if document.value is None or document.value == {}:
        fix = "write a policy, or run `supervisor-stream init` for one to start from"
        raise report.fatal(1, "empty-file", "the file holds no policy", fix)
    root = POLICY.read(with_definitions_expanded(document, report), "policy", report)
    if root is None:
        report.raise_errors()
    parsed = ParsedPolicy(root)
    check_references(parsed, report)
    return parsed


def _build(text: str, parsed: ParsedPolicy) -> Policy:
    root = parsed.root
    memories = _memories(parsed)
    rules = [_rule(section) for section in parsed.rules]
    budgets = [_budget(section) for section in parsed.budgets]
    stop = _stop(root.section("stop"))
    queues = root.section("queues")
    return Policy(
        text=text,
        hash="sha256:" + hashlib.sha256(text.encode()).hexdigest(),
        shadow=root.get("mode") == "shadow",
        default=root.get("default", "block"),
        grant_ttl_ms=root.get("grant_ttl", 5 * _MINUTE_MS),
        retention_ms=root.get("retention", DEFAULT_RETENTION_MS),
        stop=stop,
        tracks_runs=stop != Stop(idle_ms=stop.idle_ms)
        or any("max_repeats" in action.values for _, action in parsed.actions.items())
        or any(memory.per is None for memory in memories.values()),
        capacity=Capacity(**root.section("capacity").values),
        queues={name: _queue(name, queues.section(name)) for name in ("default", *queues.values)},
        rules={rule.id: rule for rule in rules},
        budgets={budget.id: budget for budget in budgets},
        memories=memories,
        action=_action_finder(parsed, rules, budgets, memories),
        vars_of=_vars_finder(root),
        scopes_of=_scopes_finder(root),
        undated_retention_ms=root.get("undated_retention", 7 * _DAY_MS),
        memories_read=_memories_read(parsed),
        tenant_names=tuple(root.section("tenants").values),
        agent_names=tuple(root.section("agents").values),
        action_names=tuple(parsed.actions.values),
    )


def _compiled(section: Section, key: str) -> Any:
    return section.get(key).compiled if key in section.values else None


def _shared(section: Section) -> dict[str, Any]:
    return {
        "id": section.get("id"),
        "when": _compiled(section, "when"),
        "unless": _compiled(section, "unless"),
        "then": section.get("then", "block"),
        "queue": section.get("queue", "default"),
        "reason": _compiled(section, "reason"),
        "shadow": section.get("mode") == "shadow",
        "facts": names_read("facts", expressions_of(section)),
    }


def _rule(section: Section) -> Rule:
    return Rule(**_shared(section), suggest={name: code.compiled for name, code in section.section("suggest").items()})


def _budget(section: Section) -> BudgetSpec:
    per = tuple(code.compiled for code in section.get("per", ()))
    window = section.get("window", Window("never"))
    if not isinstance(window, Window):
        window = Window(window, timezone=section.get("timezone", ZoneInfo("UTC")))
    spelled = f"{window.length_ms}ms" if window.kind == "rolling" else f"{window.kind} {window.timezone or ''}".strip()
    return BudgetSpec(
        **_shared(section),
        cost=_compiled(section, "cost") or compile_expression("1"),
        settle=_compiled(section, "settle"),
        per=per,
        limit=_compiled(section, "limit"),
        window=window,
        # Stored with the state: a change to this spelling would make every reload look like a change of shape.
        shape=json.dumps({"per": [expression.canonical for expression in per], "window": spelled}),
        warn_at=section.get("warn_at", Decimal("0.8")),
    )


def _memories(parsed: ParsedPolicy) -> dict[str, Memory]:
    declared = parsed.root.section("memory")
    memories = {}
    for name in (*declared.values, *parsed.writers, *parsed.targeters):
        section = declared.section(name)
        per = tuple(code.compiled for code in section.get("per")) if "per" in section.values else None
        approved = Memory(companion_name(name), per, section.get("ttl")) if name in parsed.targeters else None
        memories[name] = Memory(name, per, section.get("ttl"), section.get("from_task", True), approved)
    return memories | {memory.approved.name: memory.approved for memory in memories.values() if memory.approved}


def _memories_read(parsed: ParsedPolicy) -> frozenset[str]:
    enforced = {id(judge) for judge in parsed.judges if judge.get("mode") != "shadow"}
    deciding = (use.expression for use in parsed.uses if id(use.owner) in enforced or use.key in ("targets", "args"))
    pending = [*names_read("memory", deciding), *parsed.targeters, *map(companion_name, parsed.targeters)]
    found: set[str] = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            for action in parsed.writers.get(name, {}).values():
                codes = (action.section(key).get(name) for key in ("remember", "remember_result"))
                pending += names_read("memory", (code.compiled for code in codes if code))
    return frozenset(found)


def _stop(section: Section) -> Stop:
    return Stop(
        max_steps=section.get("max_steps"),
        max_repeats=section.get("max_repeats"),
        max_refusals=section.get("max_refusals"),
        max_duration_ms=section.get("max_duration"),
        idle_ms=section.get("idle"),
    )


def _queue(name: str, section: Section) -> Queue:
    hand_over = section.get("hand_over")
    return Queue(
        name=name,
        reviewers=section.texts("reviewers"),
        approvals=section.get("approvals", 1),
        timeout_ms=section.get("timeout", DEFAULT_REVIEW_TIMEOUT_MS),
        remind_ms=section.get("remind"),
        hand_over=hand_over and HandOver(hand_over.get("after"), hand_over.texts("to")),
        standing_ms=section.get("standing"),
    )


def _action_finder(
    parsed: ParsedPolicy, rules: list[Rule], budgets: list[BudgetSpec], memories: Mapping[str, Memory]
) -> Callable[[str], ActionSpec]:
    stop = parsed.root.section("stop")
    listed = {name: _action(section, stop, memories, listed=True) for name, section in parsed.actions.items()}
    # A misspelt action still carries its password, so it hides whatever any listed action does.
    sensitive = tuple(sorted({name for action in listed.values() for name in action.sensitive}))
    unlisted = replace(_action(Section(), stop, memories, listed=False), sensitive=sensitive)
    exempt = NameIndex((text, True) for text in stop.texts("exempt"))
    index = parsed.action_index
    reading_task = {judge.get("id") for judge in parsed.judges if _reads_task(expressions_of(judge), memories)}
    rules_of, budgets_of = _judge_finder(parsed.rules, rules), _judge_finder(parsed.budgets, budgets)

    @lru_cache(maxsize=CACHED_NAMES)
    def find(name: str) -> ActionSpec:
        entries = index.find(name)
        action = listed[entries[0]] if entries else unlisted
        own_rules, own_budgets = rules_of(name, action.queue), budgets_of(name, action.queue)
        judges: list[Rule | BudgetSpec] = [*own_rules, *own_budgets]
        return replace(
            action,
            stop_exempt=bool(exempt.find(name)),
            rules=own_rules,
            budgets=own_budgets,
            facts=_with_shadows_marked(action, judges),
            reads_task=action.reads_task or any(judge.id in reading_task for judge in judges),
        )

    return find


def _reads_task(expressions: list[Expression], memories: Mapping[str, Memory]) -> bool:
    keys = [key for name in names_read("memory", expressions) for key in memories[name].per or ()]
    return any(path[0] == "task" for expression in (*expressions, *keys) for path in expression.paths)


def _with_shadows_marked(action: ActionSpec, judges: list[Rule | BudgetSpec]) -> tuple[Fact, ...]:
    readers = [(judge.facts, judge.shadow) for judge in judges] + [(target.facts, False) for target in action.targets]
    marked: list[Fact] = []
    for fact in reversed(action.facts):
        # One that nothing reads is still enforced: its author may only want the look-up to succeed.
        shadow = {in_shadow for read, in_shadow in readers if fact.name in read} == {True}
        readers.append((fact.needs, shadow))
        marked.insert(0, replace(fact, shadow=shadow))
    return tuple(marked)


def _judge_finder(sections: list[Section], judges: list[Judge]) -> Callable[[str, str], tuple[Judge, ...]]:
    index = NameIndex((text, at) for at, section in enumerate(sections) for text in section.texts("action") or ("*",))
    names_queue = ["queue" in section.values for section in sections]

    @lru_cache(maxsize=CACHED_NAMES)
    def in_queue(at: int, queue: str) -> Judge:
        return replace(judges[at], queue=queue)

    def find(name: str, queue: str) -> tuple[Judge, ...]:
        # Otherwise a rule without a queue would let any reviewer approve an action that has its own reviewers.
        found = sorted(set(index.find(name)))
        return tuple(judges[at] if names_queue[at] or queue == "default" else in_queue(at, queue) for at in found)

    return find


def _action(section: Section, stop: Section, memories: Mapping[str, Memory], *, listed: bool) -> ActionSpec:
    def by_memory(key: str) -> tuple[tuple[Memory, Expression], ...]:
        return tuple((memories[name], code.compiled) for name, code in section.section(key).items())

    optional, sensitive, args = section.texts("optional"), section.texts("sensitive"), section.get("args")
    remember, remember_result = by_memory("remember"), by_memory("remember_result")
    targets = tuple(Target(memory, value, names_read("facts", [value])) for memory, value in by_memory("targets"))
    facts = tuple(_fact(name, entry) for name, entry in section.section("facts").items())
    evaluated = [
        *expressions_of(section),
        *(value for fact in facts for value in fact.args.values()),
        *(key for memory, _ in (*remember, *remember_result) for key in memory.per or ()),
    ]
    return ActionSpec(
        listed=listed,
        scopes=section.texts("scopes"),
        executor=section.get("executor", "default"),
        timeout_ms=section.get("timeout", 10 * _MINUTE_MS),
        risk=section.get("risk", "low"),
        queue=section.get("queue", "default"),
        check_args=None if args is None else argument_checker(args.values, optional, sensitive),
        arg_schemas={} if args is None else {name: schema.written_out for name, schema in args.values.items()},
        optional=optional,
        sensitive=sensitive,
        remember=remember,
        remember_result=remember_result,
        max_repeats=section.get("max_repeats", stop.get("max_repeats")),
        stop_exempt=False,
        rules=(),
        budgets=(),
        with_defaults=None if args is None else defaults_filler(args.values),
        read_only=section.get("read_only", False),
        targets=targets,
        facts=facts,
        reads_task=bool(targets) or _reads_task(evaluated, memories),
        mask=frozenset(section.get("mask", ())),
    )


def _fact(name: str, section: Section) -> Fact:
    args = {argument: code.compiled for argument, code in section.section("args").items()}
    timeout_ms = section.get("timeout", _FACT_TIMEOUT_MS)
    return Fact(name, section.get("action"), args, timeout_ms, names_read("facts", args.values()), shadow=False)


def _vars_finder(root: Section) -> Callable[[str], Mapping[str, Any]]:
    def values(holder: Section) -> dict[str, Any]:
        return {name: node.plain() for name, node in holder.section("vars").items()}

    defaults = values(root)
    overrides = {tenant: values(entry) for tenant, entry in root.section("tenants").items()}

    @lru_cache(maxsize=CACHED_NAMES)
    def find(tenant: str) -> Mapping[str, Any]:
        return defaults | overrides[tenant] if tenant in overrides else defaults

    return find


def _scopes_finder(root: Section) -> Callable[[str], list[str]]:
    index = NameIndex((name, entry.texts("scopes")) for name, entry in root.section("agents").items())

    def find(agent: str) -> list[str]:
        return list(dict.fromkeys(scope for scopes in index.find(agent) for scope in scopes))

    cached = lru_cache(maxsize=CACHED_NAMES)(find)
    # `scopes_of(args.x)` can pass text of any length, which the cache would keep alive.
    return lambda agent: cached(agent) if len(agent) <= MAX_NAME_LENGTH else find(agent)
