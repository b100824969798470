"""The edit form: a plan as a tree of fields, and what was typed as a changed plan.

A field that was not touched is never read back, so its value stays exactly what it was.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from supervisor_stream.console.numbers import typed_amount
from supervisor_stream.console.responses import ShownAction
from supervisor_stream.console.wording import as_json, literal
from supervisor_stream.policy import Policy
from supervisor_stream.policy.defaults import same_value_parts
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.records import Action
from supervisor_stream.protocol.text import visible

Control = Literal["line", "text", "number", "choice", "json", "object", "list"]
_LINE_LENGTH = 70
# A value with more parts or levels than this is easier to edit as JSON.
_MAX_PARTS = 200
_MAX_DEPTH = 5
_MAX_FIELDS = 5_000
"""Shared among a plan's arguments."""
_BLANKS: dict[str, Any] = {"string": "", "number": 0, "integer": 0, "boolean": False, "array": [], "object": {}}
_WANTED: dict[type, tuple[tuple[type, ...], str]] = {
    int: ((int, Decimal), "a number, such as 800 or 12.50"),
    Decimal: ((int, Decimal), "a number, such as 800 or 12.50"),
    str: ((str,), "text in double quotes"),
    list: ((list,), 'a JSON list, such as ["a", "b"]'),
    dict: ((dict,), 'a JSON object, such as {"a": 1}'),
}


class ChangedValue(NamedTuple):
    path: str
    before: tuple[Any, ...]
    """The value in a tuple, which is empty if there was none. Likewise `after`."""
    after: tuple[Any, ...]


@dataclass(slots=True)
class Field:
    key: str
    name: str | int
    """In its object or list."""
    path: str
    """For people: `address.city`, `to[0]`."""
    before: Any
    value: Any
    room: int
    """How many parts it may have, and still be shown part by part."""
    control: Control = "json"
    text: str = ""
    was: str = ""
    """The fingerprint of the text that the field started with."""
    choices: list[tuple[str, str]] = field(default_factory=list)
    """Each as it is sent, and as it is shown."""
    parts: list["Field"] = field(default_factory=list)
    offers: list[tuple[str, str]] = field(default_factory=list)
    """The key and the name of each part that could be added."""
    new_name: str = ""
    new_value: str = ""
    added: bool = False
    removed: bool = False
    error: str = ""

    @property
    def invalid(self) -> bool:
        return not self.removed and (bool(self.error) or any(part.invalid for part in self.parts))

    @property
    def changes(self) -> list[ChangedValue]:
        if self.added or self.removed:
            before, after = (() if self.added else (self.before,)), (() if self.removed else (self.value,))
            return [ChangedValue(self.path, before, after)] if before or after else []
        if self.control in ("object", "list"):
            return [change for part in self.parts for change in part.changes]
        return [] if self.value is self.before else [ChangedValue(self.path, (self.before,), (self.value,))]

    def walk(self) -> Iterator["Field"]:
        yield self
        for part in self.parts:
            yield from part.walk()


class EditedStep(NamedTuple):
    action: ShownAction
    arguments: Field
    dropped: bool


@dataclass(slots=True)
class EditedPlan:
    steps: list[EditedStep]
    names: set[str]
    """Those of the typed fields that have a place in it."""

    @property
    def invalid(self) -> bool:
        return any(step.arguments.invalid for step in self.steps if not step.dropped)

    @property
    def changes(self) -> bool:
        return any(step.dropped or step.arguments.changes for step in self.steps)

    @property
    def actions(self) -> list[Action]:
        return [Action(name=step.action.name, args=step.arguments.value) for step in self.steps if not step.dropped]


def apply(actions: list[ShownAction], policy: Policy | None, typed: Mapping[str, str]) -> EditedPlan:
    steps, room = [], min(_MAX_PARTS, _MAX_FIELDS // (sum(len(action.args) for action in actions) or 1))
    for number, action in enumerate(actions):
        spec = policy.action(action.name) if policy else None
        root = Field(str(number), "", "", action.args, action.args, room)
        locked = {*action.hidden, *(spec.sensitive if spec else ())}
        _object(root, {"properties": spec.arg_schemas if spec else {}}, typed, locked)
        steps.append(EditedStep(action, root, f"drop:{number}" in typed))
    keys = {part.key for step in steps for part in step.arguments.walk()}
    return EditedPlan(steps, {name for name in typed if name.partition(":")[2] in keys})


def _part(whole: Field, name: str | int, value: Any) -> Field:
    path = f"{whole.path}[{name}]" if isinstance(name, int) else f"{whole.path}.{name}" if whole.path else name
    return Field(f"{whole.key}:{quote(str(name), safe='')}", name, path, value, value, whole.room)


def _fill(found: Field, schema: Any, typed: Mapping[str, str]) -> Field:
    found.removed = f"remove:{found.key}" in typed
    if not isinstance(found.before, dict | list) or found.key.count(":") > _MAX_DEPTH or _is_large(found):
        _leaf(found, schema, typed)
    elif isinstance(found.before, dict):
        _object(found, schema, typed, set())
    else:
        _list(found, schema, typed)
    return found


def _object(found: Field, schema: Any, typed: Mapping[str, str], locked: set[str]) -> None:
    found.control, declared = "object", _properties(schema)
    for name, value in found.before.items():
        if name not in locked:
            found.parts.append(_fill(_part(found, name, value), declared.get(name), typed))
    for name in declared:
        if name not in found.before and name not in locked:
            _offer(found, name, _blank(declared[name]), declared[name], typed)
    found.value = found.before | {part.name: part.value for part in found.parts}
    for part in found.parts:
        if part.removed:
            del found.value[part.name]
    found.new_name, found.new_value = typed.get(f"new-name:{found.key}", ""), typed.get(f"new-value:{found.key}", "")
    if found.new_name or found.new_value:
        _add_named(found, found.new_name.strip(), locked)


def _list(found: Field, schema: Any, typed: Mapping[str, str]) -> None:
    found.control, items = "list", found.before
    found.parts = [_fill(_part(found, n, item), _item_schema(schema, n), typed) for n, item in enumerate(items)]
    while not found.offers:
        of_item = _item_schema(schema, len(found.parts))
        _offer(found, len(found.parts), _blank(of_item, items[-1] if items else None), of_item, typed)
    found.value = [part.value for part in found.parts if not part.removed]


def _offer(whole: Field, name: str | int, blank: Any, schema: Any, typed: Mapping[str, str]) -> None:
    part = _part(whole, name, blank)
    if f"add:{part.key}" in typed:
        part.added = True
        whole.parts.append(_fill(part, schema, typed))
    else:
        whole.offers.append((part.key, "an item" if isinstance(name, int) else name))


def _add_named(found: Field, name: str, locked: set[str]) -> None:
    if not name or name in found.value or name in locked:
        found.error = "This needs a name that is not there yet."
        return
    try:
        found.value[name] = codec.parse(found.new_value.encode())[0]
    except codec.Unreadable as cause:
        found.error = f"The value must be JSON, with text in double quotes, but {cause}."
    else:
        # It has no control of its own, and is here to be shown as a change.
        found.parts.append(Field("", name, _part(found, name, None).path, None, found.value[name], 0, added=True))


def _leaf(found: Field, schema: Any, typed: Mapping[str, str]) -> None:
    value = found.before
    if choices := _choices(schema) or ([True, False] if isinstance(value, bool) else []):
        found.control, start = "choice", literal(value)
        listed = {literal(one): one if isinstance(one, str) and one else literal(one) for one in (*choices, value)}
        found.choices = list(listed.items())
    # A browser would drop or change some hidden characters, and show none. As JSON escapes they are safe.
    elif isinstance(value, str) and visible(value, keep="\n") == value:
        found.control, start = "text" if "\n" in value or len(value) > _LINE_LENGTH else "line", value
    else:
        found.control, start = "number" if type(value) in (int, Decimal) else "json", as_json(value)
    found.text, found.was = typed.get(f"arg:{found.key}", start), codec.fingerprint(start)
    if found.text != start:
        _read(found)


def _read(found: Field) -> None:
    kinds, wanted = ((), "one of the choices") if found.choices else _WANTED.get(type(found.before), ((), "JSON"))
    try:
        if found.control == "number":
            after: Any = typed_amount(found.text)
        else:
            after = found.text if found.control in ("line", "text") else codec.parse(found.text.encode())[0]
    except codec.Unreadable as cause:
        detail = "" if "not JSON" in str(cause) and found.control != "json" else f", but {cause}"
        found.error = f"This must be {wanted}{detail}."
        return
    if (kinds and type(after) not in kinds) or (found.choices and found.text not in dict(found.choices)):
        found.error = f"This must be {wanted}."
    elif codec.canonical(after) != codec.canonical(found.before):
        found.value = after


def _is_large(whole: Field) -> bool:
    found = [whole.before]
    for item in found:
        found += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        if len(found) > whole.room:
            return True
    return False


def _properties(schema: Any) -> dict[str, Any]:
    """Alternatives may each declare the same property."""
    declared: dict[str, Any] = {}
    for part in same_value_parts(schema):
        for name, inner in part.get("properties", {}).items():
            declared.setdefault(name, {"anyOf": []})["anyOf"].append(inner)
    return declared


def _item_schema(schema: Any, index: int) -> Any:
    listed = [(part.get("prefixItems", ()), part.get("items")) for part in same_value_parts(schema)]
    return {"anyOf": [first[index] if index < len(first) else rest for first, rest in listed]}


def _choices(schema: Any) -> list[Any]:
    """Empty if some alternative takes other values too."""
    if not isinstance(schema, dict):
        return []
    if "enum" in schema or "const" in schema or schema.get("type") == "null":
        return list(schema.get("enum", [schema.get("const")]))
    for keyword in ("anyOf", "oneOf"):
        options = [_choices(part) for part in schema.get(keyword, ()) if part is not None]
        if options and all(options):
            return [choice for option in options for choice in option]
    return next(filter(None, map(_choices, schema.get("allOf", ()))), [])


def _blank(schema: Any, like: Any = None) -> Any:
    """What a new field starts with: by its schema, or else in the shape of its neighbour."""
    if choices := _choices(schema):
        return choices[0]
    declared = _properties(schema)
    if isinstance(like, dict):
        return {name: _blank(declared.get(name), value) for name, value in like.items()}
    if like is not None:
        return type(like)()
    types = [kind for part in same_value_parts(schema) for kind in _BLANKS if kind in part.get("type", ())]
    if types[:1] == ["object"] or (declared and not types):
        required = {name for part in same_value_parts(schema) for name in part.get("required", ())}
        return {name: _blank(inner) for name, inner in declared.items() if name in required}
    return _BLANKS[types[0]] if types else ""
