"""The edit form: a plan as fields, and what was typed as a changed plan.

A field that was not touched is never read back, so its value stays exactly what it was.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import quote, unquote

from supervisor_stream.console.responses import ShownAction
from supervisor_stream.console.wording import as_json
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.records import Action
from supervisor_stream.protocol.text import visible

Control = Literal["line", "text", "number", "boolean", "json", "hidden"]
_TYPED = ("arg:", "remove:", "drop:", "new-name:", "new-value:")
_LINE_LENGTH = 70
_WANTED: dict[type, tuple[tuple[type, ...], str]] = {
    int: ((int, Decimal), "a number, such as 800 or 12.50"),
    Decimal: ((int, Decimal), "a number, such as 800 or 12.50"),
    bool: ((bool,), "true or false"),
    str: ((str,), "text in double quotes"),
    list: ((list,), 'a JSON list, such as ["a", "b"]'),
    dict: ((dict,), 'a JSON object, such as {"a": 1}'),
}


@dataclass(slots=True)
class ArgumentField:
    key: str
    argument: str
    control: Control
    text: str
    was: str
    """The fingerprint of the text that the field started with."""
    removed: bool = False
    error: str = ""


@dataclass(slots=True)
class EditedStep:
    action: ShownAction
    fields: list[ArgumentField] = field(default_factory=list)
    dropped: bool = False
    new_name: str = ""
    new_value: str = ""
    error: str = ""
    args: dict[str, Any] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)


@dataclass(slots=True)
class EditedPlan:
    steps: list[EditedStep]

    @property
    def invalid(self) -> bool:
        return any(step.error or any(f.error for f in step.fields) for step in self.steps if not step.dropped)

    @property
    def changes(self) -> bool:
        return any(step.dropped or step.changed for step in self.steps)

    @property
    def actions(self) -> list[Action]:
        return [Action(name=step.action.name, args=step.args) for step in self.steps if not step.dropped]


def typed_in(form: Mapping[str, str]) -> dict[str, str]:
    """The fields that the reviewer touched."""
    return {
        name: text
        for name, text in form.items()
        if name.startswith(_TYPED)
        and (form.get("was:" + name) != codec.fingerprint(text) if name.startswith("arg:") else text)
    }


def in_words(typed: Mapping[str, str]) -> list[tuple[str, str]]:
    """What was typed, for a page that no longer has a form to put it in."""
    return [
        (unquote(name.split(":", 2)[-1]) if name.startswith("arg:") else name.partition(":")[0], text)
        for name, text in typed.items()
        if name.startswith(("arg:", "new-", "comment")) and text
    ]


def apply(actions: list[ShownAction], typed: Mapping[str, str]) -> EditedPlan:
    return EditedPlan([_step(number, action, typed) for number, action in enumerate(actions)])


def _step(number: int, action: ShownAction, typed: Mapping[str, str]) -> EditedStep:
    step = EditedStep(action, dropped=f"drop:{number}" in typed, args=dict(action.args))
    for name in dict.fromkeys([*action.args, *action.hidden]):
        key = f"{number}:{quote(name, safe='')}"
        if name in action.hidden:
            step.fields.append(ArgumentField(key, name, "hidden", "", ""))
            continue
        value = action.args[name]
        control, text = _control(value)
        found = ArgumentField(key, name, control, typed.get(f"arg:{key}", text), codec.fingerprint(text))
        step.fields.append(found)
        found.removed = f"remove:{key}" in typed
        if found.removed:
            del step.args[name]
            step.changed.append(name)
        elif found.text != text:
            _change(step, found, value)
    step.new_name, step.new_value = typed.get(f"new-name:{number}", ""), typed.get(f"new-value:{number}", "")
    if step.new_name or step.new_value:
        _add(step, step.new_name.strip())
    return step


def _control(value: Any) -> tuple[Control, str]:
    # A browser would drop or change some hidden characters, and show none. As JSON escapes they are safe.
    if isinstance(value, str) and visible(value, keep="\n") == value:
        return "text" if "\n" in value or len(value) > _LINE_LENGTH else "line", value
    kinds: dict[type, Control] = {bool: "boolean", int: "number", Decimal: "number"}
    return kinds.get(type(value), "json"), as_json(value)


def _change(step: EditedStep, found: ArgumentField, before: Any) -> None:
    kinds, wanted = _WANTED.get(type(before), ((object,), "JSON"))
    try:
        after = found.text if found.control in ("line", "text") else codec.parse(found.text.encode())[0]
    except codec.Unreadable as cause:
        detail = "" if "not JSON" in str(cause) and found.control != "json" else f", but {cause}"
        found.error = f"This must be {wanted}{detail}."
        return
    if before is not None and type(after) not in kinds:
        found.error = f"This must be {wanted}."
    elif codec.canonical(after) != codec.canonical(before):
        step.args[found.argument] = after
        step.changed.append(found.argument)


def _add(step: EditedStep, name: str) -> None:
    if not name or name in step.args or name in step.action.hidden:
        step.error = "A new argument needs a name that the step does not have yet."
        return
    try:
        step.args[name] = codec.parse(step.new_value.encode())[0]
    except codec.Unreadable as cause:
        step.error = f"The value must be JSON, with text in double quotes, but {cause}."
    else:
        step.changed = [*(other for other in step.changed if other != name), name]
