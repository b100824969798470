"""Checking an action's arguments against what it declares, and repairing those with one possible meaning."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any

import jsonschema_rs

from supervisor_stream.policy.argument_schema import ANNOTATIONS, ArgumentSchema
from supervisor_stream.policy.defaults import MAX_FILLED_BYTES, TooMuchToFill, inner_filler, same_value_parts
from supervisor_stream.policy.diagnostics import listing, quote
from supervisor_stream.policy.model import ArgumentProblem
from supervisor_stream.protocol.codec import Unreadable, encode, parse
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.text import shorten

MAX_PROBLEMS = 10
MAX_REASON_LENGTH = 400
_MAX_EXPLAINED_BYTES = 1024
# The record, its suggestion, `actions`, one action, `args`, and a list that the value may be put in.
_ENVELOPE_DEPTH = 6
_CLASSES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, Decimal),
    "integer": (int,),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_NOUNS = {name: f"{'an' if name[0] in 'aio' else 'a'} {name}" for name in _CLASSES} | {"null": "null"}
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "more than",
    "maximum": "at most",
    "exclusiveMaximum": "less than",
}
_FORMATS = {
    "date": "a date, written YYYY-MM-DD",
    "date-time": "a time with its offset, such as 2027-01-05T10:00:00Z",
    "time": "a time of day with its offset, such as 10:00:00Z",
    "duration": "an ISO 8601 duration, such as PT90M",
    "email": "one bare address, such as name@example.com",
    "uri": "a whole URL, such as https://example.com/page",
}
# No exponents, separators or leading zeros: "1,100" and "007" have more than one reading. Any reader holds 15 digits.
_PLAIN_NUMBER = re.compile(r"-?(?=.{1,15}\Z)(?:0|[1-9][0-9]*)(\.[0-9]+)?")
_ABSENT = object()


def argument_checker(
    schemas: Mapping[str, ArgumentSchema], optional: Collection[str], sensitive: Collection[str]
) -> Callable[[Mapping[str, Any]], list[ArgumentProblem]]:
    tests = {name: _quick_test(argument, name in optional) for name, argument in schemas.items()}
    fillers = {name: fill for name, argument in schemas.items() if (fill := inner_filler(argument))}
    required = frozenset(schemas.keys() - set(optional))

    def problems(args: Mapping[str, Any]) -> Iterator[ArgumentProblem]:
        for name, argument in schemas.items():
            value = args.get(name, _ABSENT)
            if value is None or value is _ABSENT:
                if name in required and not (value is None and _admits_null(argument)):
                    yield _missing(name, argument, "null" if value is None else "missing")
            elif not argument.is_valid(value):
                yield _mistyped(name, argument, value, name in sensitive, name not in required)
        for name in args:
            if name not in schemas:
                yield _undeclared(name, schemas)

    def check(args: Mapping[str, Any]) -> list[ArgumentProblem]:
        for name, fill in fillers.items():
            try:
                fill(args.get(name))
            except TooMuchToFill:
                reason = f"The argument {quote(name)} leaves out over {MAX_FILLED_BYTES:,} bytes of default values."
                return [ArgumentProblem(name, f"{reason} Send them, or fewer items.")]
        for name, value in args.items():
            test = tests.get(name)
            if test is None or not test(value):
                break
        else:
            if len(args) == len(tests) or args.keys() >= required:
                return []
        return list(islice(problems(args), MAX_PROBLEMS))

    return check


def _quick_test(argument: ArgumentSchema, optional: bool) -> Callable[[Any], bool]:
    """True only for a valid value. False decides nothing: the validator then has the last word."""
    schema, is_valid = argument.schema, argument.is_valid
    keywords = schema.keys() - ANNOTATIONS - {"type"}
    classes = frozenset(cls for name in _types(schema) for cls in _CLASSES.get(name, ()))
    if classes and not keywords:
        accepted = classes | {type(None)} if optional else classes
        return lambda value: type(value) in accepted
    if classes and classes <= {int, Decimal} and keywords <= _BOUNDS.keys():
        least, above = schema.get("minimum"), schema.get("exclusiveMinimum")
        most, below = schema.get("maximum"), schema.get("exclusiveMaximum")
        return lambda value: (
            type(value) in classes
            and (least is None or value >= least)
            and (above is None or value > above)
            and (most is None or value <= most)
            and (below is None or value < below)
        )
    return lambda value: optional if value is None else is_valid(value)


def _types(schema: Mapping[str, Any]) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _admits_null(argument: ArgumentSchema) -> bool:
    # `{minimum: 0}` lets null through only because it says nothing about it.
    deliberate = argument.schema.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref"}
    return bool(deliberate) and argument.is_valid(None)


def _wanted(argument: ArgumentSchema) -> str:
    return " or ".join(_NOUNS[name] for name in _types(argument.schema))


def _missing(name: str, argument: ArgumentSchema, state: str) -> ArgumentProblem:
    wanted = f"must be {_wanted(argument)}" if _types(argument.schema) else "is required"
    return ArgumentProblem(name, _described(f"The argument {quote(name)} {wanted}, but is {state}.", argument))


def _described(reason: str, argument: ArgumentSchema) -> str:
    """The author's own words tell an agent more than a pattern does."""
    description = argument.schema.get("description", "")
    return shorten(f"{reason} {description}".strip(), MAX_REASON_LENGTH)


def _undeclared(name: str, declared: Collection[str]) -> ArgumentProblem:
    reason = f"This action has no argument {quote(name)}. It takes {listing(declared) or 'none'}."
    if len(name) > MAX_NAME_LENGTH:
        return ArgumentProblem(shorten(name, MAX_NAME_LENGTH), shorten(reason, MAX_REASON_LENGTH))
    return ArgumentProblem(name, shorten(reason, MAX_REASON_LENGTH), "drop")


def _mistyped(name: str, argument: ArgumentSchema, value: Any, sensitive: bool, optional: bool) -> ArgumentProblem:
    reason = _described(f"The argument {quote(name)} {_objection(argument, value, sensitive)}.", argument)
    if sensitive:
        return ArgumentProblem(name, reason)
    readings = [found for found in _readings(argument.written_out, value) if argument.is_valid(found)]
    if not readings and _spells_null(value) and (optional or _admits_null(argument)):
        readings = [None]
    return (
        ArgumentProblem(name, reason, "replace", readings[0]) if len(readings) == 1 else ArgumentProblem(name, reason)
    )


def _objection(argument: ArgumentSchema, value: Any, sensitive: bool) -> str:
    # To explain a failed `anyOf` the validator gathers every error of every branch: 1.4 s for 120,000 items.
    if argument.has_alternatives and len(encode(value)) > _MAX_EXPLAINED_BYTES:
        return "does not fit its schema"
    try:
        argument.validate(value)
    except jsonschema_rs.ValidationError as error:
        if error.schema_path == ["type"]:
            found = next((_NOUNS[name] for name, classes in _CLASSES.items() if type(value) in classes), "not")
            return f"must be {_wanted(argument)}, but is {found}"
        # The validator masks values, but its messages and paths still hold an object's keys.
        if sensitive:
            return f"does not fit its schema at {quote('.'.join(map(str, error.schema_path)))}"
        if error.schema_path == ["enum"]:
            return f"must be one of {listing(map(str, argument.schema['enum']))}"
        where = f" at {quote('.'.join(map(str, error.instance_path)))}" if error.instance_path else ""
        return f"is not valid{where}: {_demand(error) or error.message}"
    return "is not valid"


def _demand(error: jsonschema_rs.ValidationError) -> str | None:
    """What would have been right, where the validator says only what is wrong."""
    keyword, kind = str(error.schema_path[-1]) if error.schema_path else "", error.kind
    if keyword in _BOUNDS and (limit := getattr(kind, "limit", None)) is not None:
        return f"it must be {_BOUNDS[keyword]} {limit}"
    if keyword == "format" and (example := _FORMATS.get(getattr(kind, "format", ""))):
        return f"it must be {example}"
    return None


def _readings(schema: Any, value: Any) -> Iterator[Any]:
    """What a worker could have meant by a value of the wrong type."""
    parts = list(same_value_parts(schema))
    types = {name for part in parts for name in _types(part)}
    if type(value) is int and "string" in types:
        yield str(value)
    if type(value) in (int, Decimal, dict) and "array" in types:
        yield [value]
    if not isinstance(value, str):
        return
    word = value.strip().lower()
    if ("number" in types or "integer" in types) and (number := _PLAIN_NUMBER.fullmatch(word)):
        yield Decimal(word) if number[1] else int(word)
    if "boolean" in types and word in ("true", "false"):
        yield word == "true"
    if word.startswith(("[", "{")):
        if types & {"array", "object"} and (parsed := _from_json(value)) is not None:
            yield parsed if isinstance(parsed, list) or "object" in types else [parsed]
    # "a, b" may be one item or two.
    elif "array" in types and word and not re.search(r"[,;\n]", word) and not _spells_null(value):
        yield [value]
    options = (option for part in parts for option in part.get("enum", ()) if isinstance(option, str))
    yield from {option for option in options if option.lower() == word}


def _spells_null(value: Any) -> bool:
    return isinstance(value, str) and value.strip() in ("null", "NULL", "None")


def _from_json(text: str) -> Any:
    """None unless a proposal could carry the value."""
    try:
        value = parse(text.encode())[0]
        parse(b"[" * _ENVELOPE_DEPTH + encode(value) + b"]" * _ENVELOPE_DEPTH)
    except Unreadable:
        return None
    return value
