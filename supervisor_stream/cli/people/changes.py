"""`--set` and `--drop`, applied to a plan. A slip is refused: it would approve the value it was meant to change."""

import re
from decimal import Decimal
from typing import Any

from supervisor_stream.cli.people import screen
from supervisor_stream.console.shapes import ShownAction
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action

_SETTING = re.compile(r"(?:([0-9]{1,9})\.)?([^=]+)=(.*)", re.DOTALL)
_KINDS = {int: "a number", Decimal: "a number", bool: "true or false", list: "a JSON list", dict: "a JSON object"}


def apply(plan: list[ShownAction], settings: list[str], drops: list[int]) -> tuple[list[Action], list[str]]:
    """The changed plan, and each change in words."""
    for step in drops:
        if not 0 <= step < len(plan):
            raise SupervisorError(f"The plan has no step {step}.", fix=f"its steps are 0 to {len(plan) - 1}")
    kept = {step: action for step, action in enumerate(plan) if step not in drops}
    if not kept:
        raise SupervisorError("Every step is dropped.", fix="to stop the whole plan, use `review reject`")
    changed = {step: Action(name=action.name, args=dict(action.args)) for step, action in kept.items()}
    told = [f"step {step} ({plan[step].name}) is dropped" for step in sorted(set(drops))]
    for setting in settings:
        if not (found := _SETTING.fullmatch(setting)):
            raise SupervisorError(f"--set {setting} is not [STEP.]NAME=VALUE.", fix="write it as in --set amount=800")
        name = found[2]
        step = _step_with(kept, name, int(found[1]) if found[1] else None)
        before = plan[step].args[name]
        after = changed[step].args[name] = _typed_like(before, name, found[3])
        told.append(f"step {step} ({plan[step].name}): {name} {screen.value(before)} -> {screen.value(after)}")
    return list(changed.values()), told


def _step_with(plan: dict[int, ShownAction], name: str, step: int | None) -> int:
    steps = [n for n, action in plan.items() if step in (None, n) and (name in action.args or name in action.hidden)]
    if not steps:
        known = [f"{n}.{other}" for n, action in plan.items() for other in action.args if other not in action.hidden]
        raise SupervisorError(
            f"The plan has no argument `{name}`{'' if step is None else f' in step {step}'}.",
            fix=(f"use one of {', '.join(known)}; " if known else "") + "to add an argument, use the console's page",
        )
    if len(steps) > 1:
        choices = " or ".join(f"{n}.{name}" for n in steps)
        raise SupervisorError(f"Several steps have the argument `{name}`.", fix=f"write {choices}")
    if name in plan[steps[0]].hidden:
        raise SupervisorError(f"`{name}` is sensitive, so a review cannot change it.")
    return steps[0]


def _typed_like(before: Any, name: str, text: str) -> Any:
    if isinstance(before, str):
        return text
    wanted = _KINDS.get(type(before))
    complaint = f"`{name}` must be {wanted or 'JSON, with text in double quotes'}"
    try:
        after = codec.parse(text.encode(errors="surrogateescape"))[0]
    except codec.Unreadable as cause:
        detail = f"{text!r} is not" if "not JSON" in str(cause) else cause
        raise SupervisorError(f"{complaint}, but {detail}.") from None
    if wanted and _KINDS.get(type(after)) != wanted:
        raise SupervisorError(f"{complaint}, but {text!r} is not.")
    return after
