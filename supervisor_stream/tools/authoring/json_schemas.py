"""Reading other people's JSON Schemas, of any draft: which types a value may have, and which names an object."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from supervisor_stream.policy.argument_schema import TYPES, refuse_retrieval

Schema = dict[str, Any] | bool

LEAVES = frozenset(
    {"type", "enum", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"}
    | {"minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
    | {"required", "dependentRequired", "minProperties", "maxProperties"}
)
UNEVALUATED = ("unevaluatedItems", "unevaluatedProperties")
HOLD_ONE = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else", *UNEVALUATED}
)
HOLD_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
HOLD_NAMED = frozenset({"properties", "patternProperties", "dependentSchemas"})
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
CONSTRAINTS = LEAVES | HOLD_ONE | HOLD_LISTS | HOLD_NAMED | REFERENCES
# A policy fills in defaults before it checks, and under these a value could then stop fitting.
UPSET_BY_DEFAULTS = frozenset(
    {"oneOf", "not", "if", "enum", "const", "contains", "uniqueItems", "maxProperties", "propertyNames"}
    | {"dependentRequired", "dependentSchemas", "patternProperties", *UNEVALUATED}
)
OF_THE_SAME_VALUE = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "if", "enum", "const"})
_ACROSS_ARGUMENTS = (UPSET_BY_DEFAULTS - {"patternProperties", *UNEVALUATED}) | {"anyOf", "minProperties"}


def types_of(schema: Any) -> frozenset[str]:
    """Those that a value may have. `integer` is there whenever `number` is."""
    return Document(schema).types(schema)


def in_order(types: frozenset[str]) -> list[str]:
    return [name for name in TYPES if name in types and not (name == "integer" and "number" in types)]


@dataclass
class Shape:
    """What a schema says of the names in an object."""

    properties: dict[str, Any] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    described: bool = False
    open: bool = False
    """It says that it takes other names. Most schemas that take none do not trouble to say so."""
    closed: bool = False
    across: set[str] = field(default_factory=set)

    def add(self, other: "Shape") -> None:
        for name, part in other.properties.items():
            known = self.properties.get(name, True)
            self.properties[name] = part if known is True else known if part is True else {"allOf": [known, part]}
        self.required |= other.required
        self.across |= other.across
        self.described |= other.described
        self.open |= other.open
        self.closed |= other.closed


def _either(shapes: list[Shape]) -> Shape:
    properties: dict[str, Any] = {}
    for name in dict.fromkeys(name for shape in shapes for name in shape.properties):
        parts = [shape.properties.get(name, True) for shape in shapes if name in shape.properties or not shape.closed]
        properties[name] = any(part is True for part in parts) or {"anyOf": parts}
    return Shape(
        properties,
        set.intersection(*(shape.required for shape in shapes)),
        described=any(shape.described for shape in shapes),
        open=any(shape.open for shape in shapes),
        closed=all(shape.closed for shape in shapes),
        across=set().union(*(shape.across for shape in shapes)),
    )


class Document:
    """A whole schema, whose parts may refer to each other."""

    def __init__(self, root: Any, pydantic: bool = False) -> None:
        self.root, self.pydantic = root, pydantic
        self._old = isinstance(root, dict) and "/draft-0" in str(root.get("$schema"))
        self._types: dict[int, frozenset[str]] = {}
        self._shapes: dict[int, Shape] = {}

    def target(self, reference: Any) -> Schema | None:
        """None if it is not in this document. Nothing is ever fetched."""
        if not isinstance(reference, str):
            return None
        base, _, pointer = reference.partition("#")
        if base not in ("", self.root.get("$id")) or pointer[:1] not in ("", "/"):
            return None
        node = self.root
        for step in unquote(pointer).split("/")[1:]:
            children = {str(at): item for at, item in enumerate(node)} if isinstance(node, list) else node
            node = children.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
        return node if isinstance(node, dict | bool) else None

    def refuses(self, node: dict[str, Any], value: Any) -> bool:
        """Whether a part certainly does, formats aside."""
        try:
            whole = jsonschema_rs.Registry([("urn:tool", self.root | {"x-part": node})], retriever=refuse_retrieval)
            part = {"$ref": "urn:tool#/x-part"}
            validator = jsonschema_rs.validator_for(
                part, registry=whole, validate_formats=False, retriever=refuse_retrieval
            )
        except (ValueError, jsonschema_rs.ReferencingError):
            return False
        return not validator.is_valid(value)

    def keywords(self, node: dict[str, Any]) -> dict[str, Any]:
        """As JSON Schema 2020-12 spells them."""
        if self._old and "$ref" in node:  # it then stood alone
            return {keyword: value for keyword, value in node.items() if keyword not in CONSTRAINTS - {"$ref"}}
        found = dict(node)
        if isinstance(found.get("items"), list):
            found["prefixItems"] = found.pop("items")
            if "additionalItems" in found:
                found["items"] = found["additionalItems"]
        if "discriminator" in found and "oneOf" in found and "anyOf" not in found:
            found["anyOf"] = found.pop("oneOf")  # only one can fit, so its defaults can be filled in
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(found.get(exclusive), bool) and found.pop(exclusive) and bound in found:
                found[exclusive] = found.pop(bound)
        for name, needs in _mapping(found.get("dependencies")).items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            found[keyword] = _mapping(found.get(keyword)) | {name: needs}
        return found

    def types(self, node: Any) -> frozenset[str]:
        if not isinstance(node, dict):
            return frozenset(() if node is False else TYPES)
        if id(node) not in self._types:
            self._types[id(node)] = frozenset(TYPES)  # for a part that refers to itself
            found = frozenset(TYPES).intersection(*self._limits_on_type(self.keywords(node)))
            self._types[id(node)] = found | {"null"} if node.get("nullable") is True else found
        return self._types[id(node)]

    def _limits_on_type(self, keywords: dict[str, Any]) -> Iterator[frozenset[str]]:
        named = [keywords["type"]] if isinstance(keywords.get("type"), str) else as_list(keywords.get("type"))
        if named and all(name in TYPES for name in named):
            yield frozenset([*named, "integer"] if "number" in named else named)
        if values := [keywords["const"]] if "const" in keywords else as_list(keywords.get("enum")):
            yield frozenset(name for value in values for name in _types_of_value(value))
        yield from map(self.types, [self.target(keywords.get("$ref")), *as_list(keywords.get("allOf"))])
        for keyword in ("anyOf", "oneOf"):
            if branches := as_list(keywords.get(keyword)):
                yield frozenset().union(*map(self.types, branches))

    def shape(self, node: Any) -> Shape:
        if not isinstance(node, dict):
            return Shape(open=node is None)
        if id(node) not in self._shapes:
            self._shapes[id(node)] = Shape()
            self._shapes[id(node)] = self._shape(self.keywords(node))
        return self._shapes[id(node)]

    def _shape(self, keywords: dict[str, Any]) -> Shape:
        required = [name for name in as_list(keywords.get("required")) if isinstance(name, str)]
        needed = [name for names in _mapping(keywords.get("dependentRequired")).values() for name in as_list(names)]
        properties = dict(_mapping(keywords.get("properties")))
        properties |= {name: True for name in (*required, *needed) if isinstance(name, str) and name not in properties}
        others = keywords.get("additionalProperties", keywords.get("unevaluatedProperties"))
        patterns = bool(keywords.get("patternProperties"))
        shape = Shape(
            properties,
            set(required),
            described="properties" in keywords or others is False,
            open=patterns or (others is not None and others is not False),
            closed=keywords.get("additionalProperties") is False and not patterns,
            across=keywords.keys() & _ACROSS_ARGUMENTS,
        )
        targets = [self.target(keywords[keyword]) for keyword in keywords if keyword in REFERENCES]
        for part in (*targets, *as_list(keywords.get("allOf"))):
            shape.add(self.shape(part))
        sometimes = [keywords[keyword] for keyword in ("if", "then", "else") if keyword in keywords]
        sometimes += _mapping(keywords.get("dependentSchemas")).values()
        for branches in (as_list(keywords.get("anyOf")), as_list(keywords.get("oneOf")), [*sometimes, True]):
            if branches:
                shape.add(_either([self.shape(branch) for branch in branches]))
        return shape


def _types_of_value(value: Any) -> tuple[str, ...]:
    if isinstance(value, Decimal):
        return ("integer",) if value == value.to_integral_value() else ("number", "integer")
    names = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}
    return (names.get(type(value), "null"),)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
