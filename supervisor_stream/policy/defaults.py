"""Filling in each `default`, so that rules see the value that the tool will use."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from supervisor_stream.policy.argument_schema import ArgumentSchema, validator_of
from supervisor_stream.protocol.codec import encode

MAX_FILLED_BYTES = 64 * 1024
"""For one argument. Without it, a long list of empty objects would grow by its items' defaults many times over."""


class TooMuchToFill(Exception):
    pass


@dataclass(slots=True)
class _Room:
    bytes_left: int = MAX_FILLED_BYTES


@dataclass(frozen=True, slots=True)
class Default:
    value: Any
    size_bytes: int
    replaces_null: bool


Fill = Callable[[Any, _Room], Any]
"""Returns the value that it was given if that lacks nothing, and never changes it."""


def default_of(schema: Any) -> Default | None:
    """`schema` has its references written out."""
    parts = list(same_value_parts(schema))
    names_null = any(map(_names_null, parts))
    for part in parts:
        if "default" in part:
            # Generated schemas put `default: null` on a string to say that it has no default.
            if part["default"] is None and not names_null:
                return None
            return Default(part["default"], len(encode(part["default"])), not names_null)
    return None


def defaults_filler(schemas: Mapping[str, ArgumentSchema]) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
    defaults = {name: found for name, argument in schemas.items() if (found := default_of(argument.written_out))}
    inner = {name: fill for name, argument in schemas.items() if (fill := inner_filler(argument))}
    if not defaults and not inner:
        return None

    def with_defaults(args: dict[str, Any]) -> dict[str, Any]:
        changes = {name: deepcopy(default.value) for name, default in defaults.items() if _lacks(args, name, default)}
        for name, fill in inner.items():
            value = changes.get(name, args.get(name))
            try:
                if (filled := fill(value)) is not value:
                    changes[name] = filled
            except TooMuchToFill:
                continue  # the check of arguments meets the same limit, and refuses this one
        return args | changes if changes else args

    return with_defaults


def inner_filler(argument: ArgumentSchema) -> Callable[[Any], Any] | None:
    """For the objects inside an argument. What it returns may raise `TooMuchToFill`."""
    fill = _filler(argument.written_out)
    return None if fill is None else lambda value: fill(value, _Room())


def refused_defaults(schema: Any) -> Iterator[Any]:
    """Those of an argument, and of the properties inside it, that do not fit where they would be filled in."""
    pending = [(schema, True)]
    while pending:
        part, is_filled = pending.pop()
        if is_filled and (default := default_of(part)) and not validator_of(part).is_valid(default.value):
            yield default.value
        for each in same_value_parts(part):
            pending += [(inner, True) for inner in each.get("properties", {}).values()]
            pending += [(each[keyword], False) for keyword in ("items", "additionalProperties") if keyword in each]


def same_value_parts(schema: Any) -> Iterator[dict[str, Any]]:
    """The schemas that speak of the same value."""
    if isinstance(schema, dict):
        yield schema
        for keyword in ("allOf", "anyOf", "oneOf"):
            for part in schema.get(keyword, ()):
                yield from same_value_parts(part)


def _names_null(schema: dict[str, Any]) -> bool:
    return "null" in schema.get("type", ()) or None in schema.get("enum", ()) or schema.get("const", 0) is None


def _lacks(holder: dict[str, Any], name: str, default: Default) -> bool:
    return name not in holder or (holder[name] is None and default.replaces_null)


def _filler(schema: Any) -> Fill | None:
    if not isinstance(schema, dict):
        return None
    found = [
        _own_properties(schema),
        _other_properties(schema),
        _items(schema),
        *map(_filler, schema.get("allOf", ())),
        *(_first_that_fits([(part, part) for part in schema.get(keyword, ())]) for keyword in ("anyOf", "oneOf")),
        *(
            _first_that_fits([({"required": [name]}, part)])
            for name, part in schema.get("dependentSchemas", {}).items()
        ),
        _first_that_fits([(schema["if"], schema.get("then")), (True, schema.get("else"))]) if "if" in schema else None,
    ]
    fills = [fill for fill in found if fill]

    def each_in_turn(value: Any, room: _Room) -> Any:
        for fill in fills:
            value = fill(value, room)
        return value

    return each_in_turn if len(fills) > 1 else next(iter(fills), None)


def _own_properties(schema: dict[str, Any]) -> Fill | None:
    properties = schema.get("properties", {})
    # Inside an object `has` is true of null, so filling one in would break `has(a.b) && a.b > 1` for no gain.
    defaults = {
        name: found for name, part in properties.items() if (found := default_of(part)) and found.value is not None
    }
    inner = {name: nested for name, part in properties.items() if (nested := _filler(part))}

    def fill(value: Any, room: _Room) -> Any:
        if type(value) is not dict:
            return value
        added = {}
        for name, default in defaults.items():
            if _lacks(value, name, default):
                room.bytes_left -= len(name) + default.size_bytes + len('"":,')
                if room.bytes_left < 0:
                    raise TooMuchToFill
                added[name] = deepcopy(default.value)
        return _within(value | added if added else value, inner.get, room)

    return fill if defaults or inner else None


def _other_properties(schema: dict[str, Any]) -> Fill | None:
    named = schema.get("properties", {})
    patterns = [({"pattern": pattern}, _filler(part)) for pattern, part in schema.get("patternProperties", {}).items()]
    other = _filler(schema.get("additionalProperties", schema.get("unevaluatedProperties")))
    if not other and not any(fill for _, fill in patterns):
        return None
    tests = [(validator_of(pattern).is_valid, fill) for pattern, fill in patterns]

    def fill_of(name: str) -> Fill | None:
        return next((fill for matches, fill in tests if matches(name)), None if name in named else other)

    return lambda value, room: _within(value, fill_of, room) if type(value) is dict else value


def _within(value: dict[str, Any], fill_of: Callable[[str], Fill | None], room: _Room) -> dict[str, Any]:
    changes = {
        name: filled
        for name, item in value.items()
        if (fill := fill_of(name)) and (filled := fill(item, room)) is not item
    }
    return value | changes if changes else value


def _items(schema: dict[str, Any]) -> Fill | None:
    first = [_filler(part) for part in schema.get("prefixItems", ())]
    rest = _filler(schema.get("items", schema.get("unevaluatedItems")))

    def fill(value: Any, room: _Room) -> Any:
        if type(value) is not list:
            return value
        filled = value
        for at, item in enumerate(value):
            if (each := first[at] if at < len(first) else rest) and (new := each(item, room)) is not item:
                filled = list(value) if filled is value else filled
                filled[at] = new
        return filled

    return fill if rest or any(first) else None


def _first_that_fits(choices: list[tuple[Any, Any]]) -> Fill | None:
    """Each choice is a schema to test the value by, and the one that then gives its defaults."""
    fills = [_filler(schema) for _, schema in choices]
    if not any(fills):
        return None
    tests = [validator_of(test).is_valid for test, _ in choices]

    def fill(value: Any, room: _Room) -> Any:
        if type(value) not in (dict, list):
            return value
        chosen = next((found for fits, found in zip(tests, fills, strict=True) if fits(value)), None)
        return chosen(value, room) if chosen else value

    return fill
