"""Targets: each value must be in the task, in its memory, or approved by a person before."""

from contextlib import suppress
from typing import Any

from supervisor_stream.core.memory import MemoryFull, Recollection
from supervisor_stream.core.memory_pages import COMPARED_TYPES
from supervisor_stream.policy.cel import type_name
from supervisor_stream.policy.functions.mentions import comparable, is_mentioned
from supervisor_stream.policy.model import Target
from supervisor_stream.policy.scope import ExpressionError, Number, Scope
from supervisor_stream.protocol.codec import fingerprint
from supervisor_stream.protocol.records import Finding
from supervisor_stream.protocol.text import shorten, visible

RULE = "action.target"
_LONGEST_SHOWN = 500
_SHOWN_IN_ALL = 1_500

Value = str | Number


def not_in_task(target: Target, scope: Scope) -> list[Value]:
    """Raises `ExpressionError`."""
    given = target.value.evaluate(scope)
    task, left = scope.task if target.memory.from_task else "", []
    for value in given if type(given) is list else (given,):
        if value is None or value == "":
            continue
        if type(value) not in COMPARED_TYPES:
            raise ExpressionError(f"a target is text or a number, not {type_name(value)}")
        if not task or not is_mentioned(task, value, scope.spend):
            left.append(value)
    return left


def not_remembered(target: Target, values: list[Value], memory: Recollection, scope: Scope, step: int) -> list[Value]:
    """Raises `ExpressionError`."""
    scope.spend(len(values))
    left = {comparable(value): value for value in values}
    for kind in (target.memory, target.memory.approved):
        for text in memory.known(kind, left, scope, step) if kind and left else ():
            left.pop(text, None)
    return list(left.values())


def objection(target: Target, values: list[Value], step: int, queue: str) -> tuple[Finding, list[Value]]:
    """With the values that its reason shows in full."""
    named: list[str] = []
    in_full, texts = [], [value if isinstance(value, str) else comparable(value) for value in values]
    for value, text in zip(values, texts, strict=True):
        if sum(map(len, named)) < _SHOWN_IN_ALL:
            named.append(f"`{shorten(spelt := visible(text[: _LONGEST_SHOWN + 1]), _LONGEST_SHOWN)}`")
            if len(spelt) <= _LONGEST_SHOWN:
                in_full.append(value)
    more = f" and {len(values) - len(named):,} more" if len(values) > len(named) else ""
    in_task = "in the person's request, " if target.memory.from_task else ""
    ending = f"not {in_task}among the known {target.memory.name}, or approved before."
    finding = Finding(
        rule=RULE,
        verdict="escalate",
        step=step,
        reason=f"{', '.join(named)}{more} {'is' if len(values) == 1 else 'are'} {ending}",
        queue=queue,
        targets=list(map(_bounded, texts)),
        told=f"A target is {ending}" if target.facts else None,
    )
    return finding, in_full


def failure(target: Target, step: int, error: ExpressionError) -> Finding:
    start = f"The target {target.memory.name} could not be checked"
    told = f"{start}." if target.facts else None
    return Finding(rule=RULE, verdict="block", step=step, reason=shorten(f"{start}: {error}.", 1_000), told=told)


def keep_approved(target: Target, values: list[Any], memory: Recollection, scope: Scope, step: int) -> None:
    """A value for which there is no room only needs a person again."""
    if target.memory.approved is not None:
        with suppress(ExpressionError, MemoryFull):
            memory.add(target.memory.approved, values, scope, step)


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{shorten(text, _LONGEST_SHOWN)} ({fingerprint(text)})"
