"""Mistakes in an action's `facts`, and in the expressions that read them. Any of them stops a policy loading."""

from functools import cache

from supervisor_stream.policy.defaults import default_of
from supervisor_stream.policy.diagnostics import Report, listing, quote, respell
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.parsed import ParsedPolicy, Reach, Use, expressions_of, names_read
from supervisor_stream.protocol.globs import is_glob

MAX_FACTS = 16
"""For one action. Each is a round trip that the agent waits for, and its result is stored with the proposal."""


def check_facts(parsed: ParsedPolicy, report: Report) -> None:
    for name, action in parsed.actions.items():
        facts = action.section("facts")
        if len(facts.lines) > MAX_FACTS:
            message = f"{quote(name)} has {len(facts.lines)} facts, over the limit of {MAX_FACTS}"
            report.error(action.lines["facts"], "too-large", message, "let one look-up return several of them")
            continue
        for fact_name, fact in facts.items():
            _check_order(fact_name, facts, report)
            if "action" in fact.values:
                _check_look_up(parsed, fact, report)
    memories = {id(memory) for _, memory in parsed.root.section("memory").items()}
    lacking = cache(_lacking)
    for use in parsed.uses:
        paths = [path for path in use.expression.paths if path[0] == "facts"]
        if paths and (use.key in ("remember", "remember_result", "settle") or id(use.owner) in memories):
            place = "a memory's `per`" if id(use.owner) in memories else f"`{use.key}`"
            fix = "use `args` or `result`; only rules, budgets, `targets` and later facts read facts"
            report.error(use.line, "bad-expression", f"{place} cannot read `facts`", fix)
        elif ("facts",) in paths:
            report.error(use.line, "bad-expression", "`facts` can only be read by name", "write `facts.NAME`")
        else:
            for name in sorted({path[1] for path in paths}):
                _check_declared(use, name, lacking(use.reach, name), report)


def _check_order(name: str, facts: Section, report: Report) -> None:
    """A fact may use only those above it, which rules out every cycle."""
    names = list(facts.lines)
    for code in facts.section(name).section("args").values.values():
        for other in sorted(names_read("facts", [code.compiled]).intersection(names[names.index(name) :])):
            if _depends(facts, other, on=name):
                through = "" if other == name else f", through {quote(other)}"
                message = f"the fact {quote(name)} needs its own result{through}"
                report.error(code.line, "cyclic-fact", message, "take this value from `args`, or from a fact above it")
            else:
                message = f"the fact {quote(name)} reads {quote(other)}, which comes after it"
                report.error(code.line, "unknown-fact", message, f"move {quote(other)} above {quote(name)}")


def _depends(facts: Section, start: str, *, on: str) -> bool:
    reached, pending = {start}, [start]
    while pending:
        new = names_read("facts", expressions_of(facts.section(pending.pop()))) - reached
        reached |= new
        pending += new
    return on in reached


def _check_look_up(parsed: ParsedPolicy, fact: Section, report: Report) -> None:
    name, line = fact.get("action"), fact.lines["action"]
    entries = [] if is_glob(name) else parsed.action_index.find(name)
    if not entries:
        exact = [known for known in parsed.actions.lines if not is_glob(known)]
        fix = respell(name, exact, "name one action, and list it under `actions` with `read_only: true`")
        report.error(line, "unknown-action", f"no action is named {quote(name)}", fix)
        return
    action = parsed.actions.section(entries[0])
    if not action.get("read_only"):
        message = f"{quote(name)} is not `read_only`, so it cannot look up a fact"
        fix = f"if it has no effect, add `read_only: true` to {quote(entries[0])}; otherwise use another action"
        report.error(line, "not-read-only", message, fix)
    for key in ("targets", "facts"):
        if action.section(key).lines:
            message = f"{quote(name)} has `{key}` of its own, which a look-up would skip"
            report.error(line, "bad-fact", message, f"use another action, or take `{key}` out of {quote(entries[0])}")
    if "args" in action.values:
        _check_arguments(name, action, fact, report)


def _check_arguments(name: str, action: Section, fact: Section, report: Report) -> None:
    declared, given = action.section("args"), fact.section("args")
    unknown = [argument for argument in given.lines if argument not in declared.lines]
    for argument in unknown:
        fix = respell(argument, declared.lines, f"it takes {listing(declared.lines) or 'none'}")
        report.error(given.lines[argument], "unknown-argument", f"{quote(name)} has no argument {quote(argument)}", fix)
    for argument, schema in declared.items():
        constant = given.get(argument).compiled.constant if argument in given.values else None
        if constant and isinstance(constant[0], str | int) and not schema.is_valid(constant[0]):
            message = f"{quote(name)} refuses this value for {quote(argument)}"
            report.error(given.lines[argument], "bad-value", message, "make it fit that action's `args`")
        is_needed = argument not in action.texts("optional") and not default_of(schema.written_out)
        if is_needed and argument not in given.lines and not unknown:
            fix = f"give it in this fact's `args`, such as {quote(f'{argument}: args.{argument}')}"
            report.error(fact.line, "missing-argument", f"{quote(name)} needs the argument {quote(argument)}", fix)


def _lacking(reach: Reach, fact: str) -> list[str]:
    return [name for name, action in reach.actions.items() if fact not in action.section("facts").lines]


def _check_declared(use: Use, name: str, lacking: list[str], report: Report) -> None:
    if lacking and len(lacking) == len(use.reach.actions):
        known = {known for action in use.reach.actions.values() for known in action.section("facts").lines}
        fix = respell(name, sorted(known), "declare it under the action's `facts`")
        report.error(use.line, "unknown-fact", f"{quote(name)} is not a fact of {listing(lacking, 3)}", fix)
    elif lacking or use.reach.unlisted:
        others = listing(lacking, 3) or "actions that are not listed"
        fix = "narrow `action` to the actions that declare it under `facts`"
        report.error(use.line, "unknown-fact", f"this also applies to {others}, without the fact {quote(name)}", fix)
