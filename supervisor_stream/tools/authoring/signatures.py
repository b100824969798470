"""A tool's input schema, in any draft of JSON Schema, as the `args` that a policy can hold.

The result accepts all that the schema accepts. So whatever a policy cannot hold is left out, which only loosens, and
named. A part that was loosened cannot stay where that would refuse more: under `not`, `if` or `oneOf`.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import jsonschema_rs

from supervisor_stream.policy.argument_schema import MAX_SCHEMA_PARTS, TYPES, validator_of
from supervisor_stream.policy.diagnostics import quote
from supervisor_stream.protocol.codec import Unreadable, decoder, encode, parse
from supervisor_stream.protocol.errors import may_be_secret
from supervisor_stream.tools.authoring.json_schemas import (
    CONSTRAINTS,
    HOLD_LISTS,
    HOLD_NAMED,
    HOLD_ONE,
    LEAVES,
    OF_THE_SAME_VALUE,
    REFERENCES,
    UNEVALUATED,
    UPSET_BY_DEFAULTS,
    Document,
    Schema,
    as_list,
    in_order,
    types_of,
)

ROOMS = (64_000, 2_000, 200)
"""The bytes that one argument's schema may take. The smaller are for a draft that would pass a policy's size."""
# In levels of YAML, of which a policy has 32: four lead to an argument, and an `enum` or `default` needs a few.
_DEPTHS = (20, 14, 10, 8, 6, 4, 2, 0)
_VALUE_DEPTH = 5
_MAX_REFERENCES = 32
_UNROLLED = 2

# pydantic names these formats, which demand an offset, but takes a time that has none.
_LOCAL_TIMES = {
    "date-time": {"pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}", "description": "Write it as 2027-01-05T10:00:00Z."},
    "time": {"pattern": "^[0-9]{2}:[0-9]{2}", "description": "Write it as 10:00:00."},
}
_SECRET_NAME = re.compile(
    r"(?i)(?:pass(?:word|wd|phrase)|secret|(?:api|private|secret)[_-]?key|(?:access|api|auth)[_-]?token)$"
)
_STARS = b"**********"
"""How pydantic writes a secret."""

_decode = decoder(object).decode


class Argument(NamedTuple):
    schema: dict[str, Any]
    required: bool
    secret: bool
    left_out: list[str]


class Signature(NamedTuple):
    arguments: dict[str, Argument]
    takes_others: bool
    left_out: list[str]
    """What the schema asks of several arguments together."""


def signature_of(schema: Mapping[str, Any], *, pydantic: bool = False, room: int = ROOMS[0]) -> Signature:
    """`pydantic` says that it is what checks the tool's arguments."""
    document = Document(_decode(encode(schema)), pydantic)
    shape = document.shape(document.root)
    may_fill = not shape.across - {"minProperties"}
    arguments = {
        name: _argument(document, part, name in shape.required, may_fill, room, bool(_SECRET_NAME.search(name)))
        for name, part in shape.properties.items()
    }
    takes_others = not shape.closed and (shape.open or not shape.described)
    return Signature(arguments, takes_others, [quote(keyword) for keyword in sorted(shape.across)])


def is_local_time(schema: Mapping[str, Any]) -> bool:
    """Whether a part of a signature is a time, though it has no `format`."""
    return any(schema.get("pattern") == each["pattern"] for each in _LOCAL_TIMES.values())


def _argument(document: Document, node: Any, required: bool, may_fill: bool, room: int, secret: bool) -> Argument:
    for depth in _DEPTHS:
        translation = _Translation(document)
        try:
            found = translation.schema(node, _Place(depth, may_fill))
        except _TooManyParts:
            continue
        finally:
            secret |= translation.secret
        if secret and may_fill:  # a policy is no place for a secret's default
            return _argument(document, node, required, False, room, secret)
        if len(encode(found)) <= room:
            break
    else:
        found, translation.left_out = _typed(document.types(node)), ["all but its type"]
    schema: dict[str, Any] = found if isinstance(found, dict) else {} if found else {"not": {}}
    # A policy takes null only where it is named, and warns of bounds that have no type.
    if not schema.keys() & {"type", "enum", "const", "anyOf", "oneOf"} and (schema or required):
        schema = {"type": in_order(document.types(node)) or list(TYPES)} | schema
    return Argument(schema, required, secret, list(dict.fromkeys(translation.left_out)))


class _TooManyParts(Exception):
    pass


class _Place(NamedTuple):
    depth_left: int
    may_fill: bool
    path: str = ""
    references: tuple[int, ...] = ()

    def below(self, levels: int, step: str = "") -> "_Place":
        return self._replace(depth_left=self.depth_left - levels, path=self.path + step)


class _Translation:
    """Of one argument, with each `$ref` written out."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._parts = 0
        self._loosenings = 0
        self.left_out: list[str] = []
        self.secret = False

    def schema(self, node: Any, at: _Place) -> Schema:
        self._parts += 1
        if self._parts > MAX_SCHEMA_PARTS // 2:  # some parts become two
            raise _TooManyParts
        if not isinstance(node, dict):
            return node is not False
        keywords = self._document.keywords(node)
        constraints = keywords.keys() & CONSTRAINTS
        combines = (constraints & OF_THE_SAME_VALUE and len(constraints) > 1) or len(as_list(node.get("allOf"))) > 1
        inside = at._replace(may_fill=at.may_fill and not combines and not constraints & UPSET_BY_DEFAULTS)
        loosenings = self._loosenings
        found = self._leaves(keywords, at)
        if at.depth_left > 0:
            found |= self._subschemas(keywords, inside)
        elif constraints - LEAVES:
            self._loosen("what is inside", at)
            found = _typed(self._document.types(node)) | found
        for keyword in UNEVALUATED:
            if keyword in found and self._loosenings > loosenings:
                self._drop(found, at, keyword)
        found = _simplified(found)
        found = {"type": found["type"]} | found if "type" in found else found
        if keywords.get("nullable") is True:  # OpenAPI's word
            self._loosenings += 1
            default = {"default": found.pop("default")} if "default" in found else {}
            found = _simplified({"anyOf": [found, {"type": "null"}]}) | default
        if "default" not in keywords:
            return found
        # Unless a policy's schema names null, it takes null for absent.
        types = self._document.types(node)
        if "null" in types and keywords["default"] is not None and not found.keys() & {"type", "enum"}:
            found = _typed(types) | found
        refused = self._loosenings > loosenings and self._document.refuses(node, keywords["default"])
        return self._with_default(found, keywords["default"], at._replace(may_fill=at.may_fill and not refused))

    def _leaves(self, keywords: dict[str, Any], at: _Place) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for keyword, value in keywords.items():
            if keyword == "format" and value == "password":
                self.secret = True
            elif keyword == "format" and self._document.pydantic and str(value) in _LOCAL_TIMES:
                self._loosenings += 1
                found |= _LOCAL_TIMES[value]
            elif keyword in LEAVES and _can_hold({keyword: value}):
                found[keyword] = value
            elif keyword in LEAVES:
                self._loosen(quote(f"format: {value}" if keyword == "format" else keyword), at)
        return found

    def _subschemas(self, keywords: dict[str, Any], at: _Place) -> dict[str, Any]:
        found: dict[str, Any] = {}
        loosened = set()
        for keyword, value in keywords.items():
            before = self._loosenings
            if keyword in HOLD_ONE:
                found[keyword] = self.schema(value, at.below(1, "[]" if keyword == "items" else ""))
            elif keyword in HOLD_LISTS and as_list(value):
                found[keyword] = [self.schema(part, at.below(2)) for part in value]
            elif keyword in HOLD_NAMED and isinstance(value, dict):
                found[keyword] = {name: self.schema(part, at.below(2, f".{name}")) for name, part in value.items()}
            if self._loosenings > before:
                loosened.add(keyword)
        if not all(_can_hold({"pattern": pattern}) for pattern in found.get("patternProperties", ())):
            self._drop(found, at, "patternProperties", "additionalProperties")
        if "not" in loosened:
            self._drop(found, at, "not")
        if "if" in loosened:
            self._drop(found, at, "if", "then", "else")
        if "contains" in loosened and "maxContains" in keywords:
            self._drop(found, at, "contains")
        for branch in found.get("anyOf", ()):
            if isinstance(branch, dict):
                branch.pop("default", None)  # a policy would take it for the whole value's
        also = [self._referred(keywords[each], at, keywords) for each in keywords if each in REFERENCES]
        if "oneOf" in loosened:
            self._loosen("that only one of `oneOf` fits", at)
            also.append({"anyOf": found.pop("oneOf")})
        return found | {"allOf": [*also, *found.get("allOf", ())]} if also else found

    def _referred(self, reference: Any, at: _Place, keywords: dict[str, Any]) -> Schema:
        target = self._document.target(reference) if reference is keywords.get("$ref") else None
        if target is None:
            self._loosen(f"the reference {quote(str(reference))}", at)
            return True
        if at.references.count(id(target)) >= _UNROLLED or len(at.references) >= _MAX_REFERENCES:
            return self.schema(target, at._replace(depth_left=0))
        alone = len(keywords.keys() & CONSTRAINTS) == 1
        return self.schema(target, at.below(0 if alone else 2)._replace(references=(*at.references, id(target))))

    def _with_default(self, schema: dict[str, Any], default: Any, at: _Place) -> dict[str, Any]:
        """A rule must see the value that the tool would use. But it is then sent, so the tool must take it."""
        schema.pop("default", None)
        if default is None:
            return schema
        if at.may_fill and _can_send(default):
            if validator_of(schema).is_valid(default):
                return schema | {"default": default}
            if jsonschema_rs.Draft202012Validator(schema, validate_formats=False).is_valid(default):
                return {"anyOf": [schema, {"const": default}], "default": default}  # such as "today" for a date
        self._note("the default", at)
        return schema

    def _drop(self, found: dict[str, Any], at: _Place, *keywords: str) -> None:
        self._loosen(quote(keywords[0]), at)
        for keyword in keywords:
            found.pop(keyword, None)

    def _loosen(self, what: str, at: _Place) -> None:
        self._loosenings += 1
        self._note(what, at)

    def _note(self, what: str, at: _Place) -> None:
        self.left_out.append(f"{what} at {quote(at.path.removeprefix('.'))}" if at.path else what)


def _simplified(schema: dict[str, Any]) -> dict[str, Any]:
    """As a person would write it."""
    if schema.keys() == {"allOf"} and len(schema["allOf"]) == 1 and (only := schema["allOf"][0]) is not False:
        return {} if only is True else dict(only)
    if schema.keys() != {"anyOf"} or not all(isinstance(part, dict) and "type" in part for part in schema["anyOf"]):
        return schema
    others = [part for part in schema["anyOf"] if part != {"type": "null"}]
    if all(part.keys() == {"type"} for part in others):
        return _typed(types_of(schema))
    if len(others) == 1 and not others[0].keys() & OF_THE_SAME_VALUE:
        return dict(others[0]) | _typed(types_of(schema))
    return schema


def _typed(types: frozenset[str]) -> dict[str, Any]:
    names = in_order(types)
    return {"type": names[0] if len(names) == 1 else names} if names else {"not": {}}


def _can_hold(schema: dict[str, Any]) -> bool:
    return all(map(_can_write, schema.values())) and _compiles(encode(schema))


@lru_cache(maxsize=1_000)
def _compiles(schema: bytes) -> bool:
    try:
        validator_of(_decode(schema))
    except ValueError:
        return False
    return True


def _can_write(value: Any, depth_left: int = _VALUE_DEPTH) -> bool:
    """Within the limits of a policy's YAML."""
    if isinstance(value, dict | list):
        items = (*value, *value.values()) if isinstance(value, dict) else value
        return depth_left > 0 and all(_can_write(item, depth_left - 1) for item in items)
    if isinstance(value, int | Decimal):
        return abs(Decimal(value).adjusted()) < 90 and len(str(value)) < 90
    return value is None or "\0" not in value


def _can_send(value: Any) -> bool:
    try:
        return _can_write(value) and _STARS not in parse(encode(value))[1] and not _holds_secret(value)
    except Unreadable:
        return False


def _holds_secret(value: Any) -> bool:
    """As `key: str = os.environ["KEY"]` would."""
    if isinstance(value, dict | list):
        return any(map(_holds_secret, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and any(map(may_be_secret, value.split()))
