"""Comparing what a step expects with what happened."""

import re
from collections.abc import Iterator
from typing import Any

from supervisor_stream.authoring.cases import Step
from supervisor_stream.authoring.scene import Scene, Standing
from supervisor_stream.policy import Policy
from supervisor_stream.policy.diagnostics import listing, nearest, quote
from supervisor_stream.policy.field_types import Section
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import Action, Finding
from supervisor_stream.protocol.text import shorten

BUILT_IN_RULES = (
    *("input.invalid", "input.expired", "input.id_reused", "identity", "halt", "cancelled", "capacity", "error"),
    *("action.unknown", "action.args", "action.scopes", "action.risk"),
    *("stop.max_steps", "stop.max_repeats", "stop.max_refusals", "stop.max_duration"),
    *("review.rejected", "review.timeout", "review.changed"),
)
# What a misspelt action, argument or agent in a case gives.
_SLIPS = frozenset({"input.invalid", "action.unknown", "action.args", "action.scopes"})
_FAILED_TO_EVALUATE = re.compile(r"The (?:rule|budget) .+ could not be checked: ")


def failed_to_evaluate(finding: Finding) -> bool:
    return finding.verdict == "block" and _FAILED_TO_EVALUATE.match(finding.reason) is not None


def mismatches(step: Step, got: Standing, scene: Scene, *, last: bool) -> Iterator[tuple[int, str]]:
    """Each with its line. Budgets are only compared after the `last` of a step's repeats."""
    expect = step.expect or Section(step.line)
    # A step that only sets the scene must work, or the steps after it would test nothing.
    if step.verb == "propose" and step.expect is None and got.verdict != "approve":
        yield step.line, f"a proposal with no `expect` must be approved, but got {got.verdict}"
    if step.verb != "propose" and got.result not in (None, "applied") and "result" not in expect.values:
        yield step.line, f"the {step.verb} was {got.result}; if it should be, expect `result: {got.result}`"
    for key, wanted in expect.items():
        if key == "budget":
            problems = [(b.line, problem) for b in wanted if last for problem in _budget(b, scene)]
        else:
            problems = [(expect.lines[key], problem) for problem in _compare(key, wanted, got, scene.policy)]
        yield from problems


def doubts(step: Step, got: Standing) -> Iterator[tuple[str, str]]:
    """Signs that a step met its expectation by accident, each with a fix."""
    if step.verb != "propose" or step.expect is None:
        return
    for finding in got.findings:
        if failed_to_evaluate(finding) and "reason" not in step.expect.values:
            yield finding.reason, "correct the case or the policy, or expect `reason: could not be checked`"
        elif finding.rule in _SLIPS and finding.rule not in step.expect.get("rule", ()):
            yield finding.reason, f"correct the case, or expect `rule: {finding.rule}`"


def _compare(key: str, wanted: Any, got: Standing, policy: Policy) -> Iterator[str]:
    match key:
        case "verdict" | "state" | "result" if getattr(got, key) != wanted:
            yield f"expected the {key} {wanted}, but got {getattr(got, key) or 'none'}"
        case "rule" | "shadow":
            yield from _rules(wanted, got.findings if key == "rule" else got.shadow, key, policy)
        case "queue":
            queues = sorted({finding.queue for finding in got.findings if finding.queue})
            if got.verdict != "escalate" or queues != sorted(set(wanted)):
                found = listing(queues) if got.verdict == "escalate" else "no escalation"
                yield f"expected the queue {listing(wanted)}, but got {found}"
        case "reason":
            reasons = [got.reason, *(finding.reason for finding in got.findings + got.shadow)]
            for part in wanted:
                if not any(part in reason for reason in reasons):
                    yield f"expected a reason with {quote(part)} in it"
        case "suggestion":
            actions = got.suggestion.actions if got.suggestion else []
            if not _fits(wanted, actions):
                yield f"expected the suggestion {_spelt(wanted)}, but got {_spelt(actions or 'none')}"
        case "granted" if not _fits(wanted, [got.granted] if got.granted else []):
            yield f"expected a grant with {_spelt(wanted)}, but got {_spelt(got.granted or 'none')}"


def _rules(wanted: list[str], findings: list[Finding], key: str, policy: Policy) -> Iterator[str]:
    known = [*policy.rules, *policy.budgets, *BUILT_IN_RULES, *(f"memory.{name}" for name in policy.memories)]
    for rule in wanted:
        if any(finding.rule == rule for finding in findings):
            continue
        if rule in known:
            yield f"expected a {'shadow ' if key == 'shadow' else ''}finding from {quote(rule)}, but it made none"
        else:
            yield _unknown("rule or budget", rule, known)


def _fits(wanted: Any, actions: list[Action]) -> bool:
    if isinstance(wanted, dict):
        return any(
            all(name in action.args and canonical(action.args[name]) == canonical(wanted[name]) for name in wanted)
            for action in actions
        )
    plan = [{"name": action.name, "args": action.args} for action in actions]
    return canonical([] if wanted == "none" else wanted) == canonical(plan)


def _budget(wanted: Section, scene: Scene) -> Iterator[str]:
    name = wanted.get("id")
    if name not in scene.policy.budgets:
        yield _unknown("budget", name, list(scene.policy.budgets))
        return
    keys = scene.keys.get((scene.proposal["tenant"], name), []) if scene.policy.budgets[name].per else [[]]
    if not keys and "key" not in wanted.values:
        totals = scene.totals(name, [])  # nothing has touched it under any key
    elif (key := wanted.get("key", keys[-1] if keys else None)) in keys:
        totals = scene.totals(name, key)
    else:
        # A misspelt key would have nothing spent, and so pass for one that is untouched.
        yield f"no step has used {quote(name)} with the key {_spelt(key)}; its keys are {_spelt(keys)}"
        return
    for total, amount in totals.items():
        if wanted.get(total, amount) != amount:
            yield f"expected {_spelt(wanted.get(total))} {total} of {quote(name)}, but got {_spelt(amount)}"


def _unknown(what: str, name: str, known: list[str]) -> str:
    meant = nearest(name, known)
    return f"the policy has no {what} {quote(name)}" + (f"; the nearest is {quote(meant)}" if meant else "")


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else shorten(canonical(value).decode(), 400)
