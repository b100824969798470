"""Mistakes that only show when one part of a policy is held against another. Any of them stops it loading."""

import re
from functools import cache
from typing import Any

from supervisor_stream.policy.diagnostics import Report, listing, quote, respell
from supervisor_stream.policy.facts import check_facts
from supervisor_stream.policy.field_types import Name, Section
from supervisor_stream.policy.parsed import ParsedPolicy, Reach, Use, companion_name
from supervisor_stream.policy.schema import is_amount
from supervisor_stream.policy.yaml_reader import YamlNode
from supervisor_stream.protocol.globs import is_glob
from supervisor_stream.protocol.topics import RESERVED_GROUPS

_BUILT_IN = re.compile(r"identity|halt|cancelled|capacity|error|(?:input|action|stop|review|memory)\..*")
_NAMING_MEMORIES = ("remember", "remember_result", "targets")
_TESTS_PRESENCE = re.compile(r"\bhas\s*\(|\bin\s+args\b|[.\[]\?")


def check_references(parsed: ParsedPolicy, report: Report) -> None:
    _check_ids(parsed, report)
    _check_action_names(parsed, report)
    _check_actions(parsed, report)
    _check_queues(parsed, report)
    _check_tenants(parsed.root, report)
    _check_arguments(parsed, report)
    _check_companions(parsed, report)
    check_facts(parsed, report)
    for use in parsed.uses:
        for path in sorted(use.expression.paths):
            if path[0] == "vars" and len(path) > 1:
                _check_var(parsed.root, use, path, report)
            elif path[0] == "memory":
                _check_memory(parsed, use, path, report)
    for budget in parsed.budgets:
        window_is_bad = "window" in budget.lines and "window" not in budget.values
        if "timezone" in budget.lines and not isinstance(budget.get("window"), str) and not window_is_bad:
            fix = "set `window` to `day`, `week` or `month`, or remove `timezone`"
            report.error(budget.lines["timezone"], "bad-value", "only a calendar window has a time zone", fix)


def _check_ids(parsed: ParsedPolicy, report: Report) -> None:
    seen: dict[str, int] = {}
    of_facts = {f"fact.{name}" for _, action in parsed.actions.items() for name in action.section("facts").lines}
    for line, name in sorted((judge.lines["id"], judge.get("id")) for judge in parsed.judges if judge.get("id")):
        if name in seen:
            message = f"the rule or budget on line {seen[name]} already has the id {quote(name)}"
            report.error(line, "duplicate-id", message, "give each its own id")
        elif _BUILT_IN.fullmatch(name) or name in of_facts:
            report.error(line, "reserved-id", f"{quote(name)} is kept for built-in findings", "choose another id")
        seen.setdefault(name, line)


def _check_action_names(parsed: ParsedPolicy, report: Report) -> None:
    if "actions" in parsed.root.lines and "actions" not in parsed.root.values:
        return
    names: list[Name] = [name for judge in parsed.judges for name in judge.get("action", ())]
    for text, line in names:
        if text == "*" or parsed.reach((text,)).actions:
            continue
        if parsed.admits_unlisted and (is_glob(text) or "actions" not in parsed.root.lines):
            message = f"{quote(text)} matches nothing under `actions`, so its spelling cannot be checked"
            report.warn(line, "unlisted-action", message, "list it under `actions`")
        else:
            message = f"no action {'matches' if is_glob(text) else 'is named'} {quote(text)}"
            report.error(
                line, "unknown-action", message, respell(text, parsed.actions.lines, "list it under `actions`")
            )


def _check_actions(parsed: ParsedPolicy, report: Report) -> None:
    for name, action in parsed.actions.items():
        if (executor := action.get("executor")) in RESERVED_GROUPS:
            message = f"`{executor}` is the supervisor's own consumer group"
            report.error(action.lines["executor"], "bad-name", message, "give the executor another name")
        if (declared := action.get("args")) is None:
            continue
        for text, line in (*action.get("optional", ()), *action.get("sensitive", ())):
            if text not in declared.lines:
                fix = respell(text, declared.lines, "declare it under `args`")
                report.error(line, "unknown-argument", f"{quote(name)} has no argument {quote(text)}", fix)


def _check_queues(parsed: ParsedPolicy, report: Report) -> None:
    queues = parsed.root.section("queues")
    known = {"default", *queues.lines}
    for owner in (*parsed.judges, *parsed.actions.values.values()):
        if (name := owner.get("queue", "default")) not in known:
            fix = respell(name, sorted(known), "declare it under `queues`")
            report.error(owner.lines["queue"], "unknown-queue", f"no queue is named {quote(name)}", fix)
    for name, queue in queues.items():
        reviewers: list[Name] = [*queue.get("reviewers", ()), *queue.section("hand_over").get("to", ())]
        for text, line in reviewers:
            if text == "group:":
                report.error(line, "bad-name", "`group:` names no group", "write `group:NAME`")
        people = len({text.casefold() for text, _ in reviewers})
        is_open_ended = not queue.get("reviewers") or any(text.startswith("group:") for text, _ in reviewers)
        if people < queue.get("approvals", 1) and not is_open_ended:
            message = f"{quote(name)} needs {queue.get('approvals')} different people, but names only {people}"
            report.error(queue.lines["approvals"], "unreachable-quorum", message, "add reviewers, or lower `approvals`")


def _check_tenants(root: Section, report: Report) -> None:
    known = root.section("vars").lines
    for tenant, entry in root.section("tenants").items():
        if is_glob(tenant):
            message = f"{quote(tenant)} looks like a glob, but tenants are matched by exact name"
            report.error(entry.line, "bad-name", message, "list each tenant; a YAML anchor can share their vars")
        for name, line in entry.section("vars").lines.items():
            if name not in known:
                fix = respell(name, known, "give it a default under the top-level `vars`")
                report.error(line, "unknown-variable", f"there is no variable {quote(name)} to override", fix)


def _check_var(root: Section, use: Use, path: tuple[str, ...], report: Report) -> None:
    name, dotted, declared = path[1], ".".join(path), root.section("vars")
    if name not in declared.lines:
        fix = respell(name, declared.lines, "declare it under `vars`")
        report.error(use.line, "unknown-variable", f"no variable is named {quote(name)}", fix)
        return
    holders = [declared, *(entry.section("vars") for _, entry in root.section("tenants").items())]
    nodes: list[YamlNode] = [holder.get(name) for holder in holders if name in holder.values]
    for field in path[2:]:
        if not nodes or not all(isinstance(node.value, dict) for node in nodes):
            return
        known = sorted({key for node in nodes for key in node.value})
        if field not in known:
            fix = respell(field, known, "declare it under `vars`")
            report.error(use.line, "unknown-variable", f"no variable is named {quote(dotted)}", fix)
        nodes = [node.value[field] for node in nodes if field in node.value]
    if use.key in ("cost", "limit") and use.expression.source.strip() == dotted:
        for node in nodes:
            if not is_amount(node.value) and not node.broken:
                message = f"{quote(dotted)} is the `{use.key}` on line {use.line}, so it must be a number, zero or more"
                report.error(node.line, "bad-value", message, "write one, without quotes")


def _check_memory(parsed: ParsedPolicy, use: Use, path: tuple[str, ...], report: Report) -> None:
    if use.key == "per" and any(use.owner is memory for _, memory in parsed.root.section("memory").items()):
        report.error(use.line, "bad-expression", "a memory's `per` cannot read memory", "use `agent`, `run` or `args`")
    elif len(path) > 1 and path[1] not in parsed.writers:
        fix = respell(path[1], parsed.writers, "add it to an action's `remember` or `remember_result`")
        report.error(use.line, "unknown-memory", f"no action remembers anything in {quote(path[1])}", fix)


def _check_companions(parsed: ParsedPolicy, report: Report) -> None:
    kept = {companion_name(name): name for name in parsed.targeters}
    naming = [action.section(key) for _, action in parsed.actions.items() for key in _NAMING_MEMORIES]
    for section in (parsed.root.section("memory"), *naming):
        for name in section.lines.keys() & kept:
            message = f"{quote(name)} is kept for the values of {quote(kept[name])} that people have approved"
            report.error(section.lines[name], "bad-name", message, "give this memory another name")


def _check_arguments(parsed: ParsedPolicy, report: Report) -> None:
    # A thousand rules over every action ask the same question of the same thousand actions.
    survey = cache(_declaring_and_lacking)
    reads = [
        (path[1], use.line, use.reach, _is_guarded(use.owner))
        for use in parsed.uses
        for path in sorted(use.expression.paths)
        if path[0] == "args" and len(path) > 1
    ]
    for rule in parsed.rules:
        reach = parsed.reach_of(rule)
        reads += [(name, line, reach, _is_guarded(rule)) for name, line in rule.section("suggest").lines.items()]
    for name, line, reach, guarded in reads:
        hiding, lacking = survey(reach, name)
        if hiding:
            message = f"{quote(name)} is sensitive in {listing(hiding, 3)}, so the policy cannot read or change it"
            report.error(line, "sensitive-argument", message, "do without it, or take it out of `sensitive`")
        elif lacking and len(lacking) == len(reach.actions):
            known = {known for action in reach.actions.values() for known in action.section("args").lines}
            message = f"{quote(name)} is not an argument of {listing(lacking, 3)}"
            complain = report.warn if reach.unlisted and guarded else report.error
            complain(line, "unknown-argument", message, respell(name, sorted(known), "declare it under `args`"))
        elif lacking and not guarded:
            message = f"{quote(name)} is not an argument of {listing(lacking, 3)}, and reading a missing one blocks"
            report.warn(line, "missing-argument", message, f"narrow `action`, or test `has(args.{name})` first")


def _declaring_and_lacking(reach: Reach, argument: str) -> tuple[list[str], list[str]]:
    """The actions in which an argument is sensitive, and those that certainly do not have it."""
    actions = reach.actions.items()
    return (
        [name for name, action in actions if "sensitive" in action.values and argument in action.texts("sensitive")],
        [name for name, action in actions if "args" in action.values and argument not in action.get("args").lines],
    )


def _is_guarded(owner: Section) -> bool:
    """Whether its author seems to have allowed for actions that lack an argument."""
    conditions: list[Any] = [owner.get(key).compiled for key in ("when", "unless", "cost") if key in owner.values]
    return any(("action",) in found.paths or _TESTS_PRESENCE.search(found.source) for found in conditions)
