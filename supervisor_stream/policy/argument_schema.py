"""Reading one entry of `args`: a JSON Schema, or just a type."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from supervisor_stream.policy.diagnostics import Report, listing, quote, respell
from supervisor_stream.policy.field_types import FieldType, Mistake, wrong_type
from supervisor_stream.policy.yaml_reader import YamlNode
from supervisor_stream.protocol.text import shorten

MAX_REFERENCE_DEPTH = 16
MAX_SCHEMA_PARTS = 1_000
TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_OTHER_SPELLINGS = {"float": "number", "decimal": "number", "list": "array", "dict": "object", "map": "object"}
_OTHER_SPELLINGS |= {"text": "string", "str": "string", "int": "integer", "bool": "boolean"}
ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment"}
)
_HOLDS_SCHEMAS = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}
    | {"not", "if", "then", "else", "allOf", "anyOf", "oneOf", "prefixItems"}
)
_HOLDS_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_KEYWORDS = (
    ANNOTATIONS
    | _HOLDS_SCHEMAS
    | _HOLDS_NAMED_SCHEMAS
    | {"type", "enum", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems", "minContains"}
    | {"maxContains", "required", "dependentRequired", "minProperties", "maxProperties", "$ref", "$schema"}
    | {"contentEncoding", "contentMediaType"}
)
_FIXES = {
    "pattern": "correct it; patterns run in linear time, so they have no look-around or back-references",
    "required": "list an object's required properties; an argument is required unless it is under `optional`",
    "format": "use a standard format, such as `email`, `date-time`, `uri` or `uuid`, or a `pattern`",
}


@dataclass(frozen=True, slots=True)
class ArgumentSchema:
    schema: dict[str, Any]
    is_valid: Callable[[Any], bool]
    validate: Callable[[Any], None]
    has_alternatives: bool
    written_out: Any
    """The schema with each `$ref` replaced by an `allOf` of its target, so that any part can stand alone."""


def refuse_retrieval(uri: str) -> Any:
    raise ValueError("schemas are never fetched")


def validator_of(schema: Any) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(
        schema,
        validate_formats=True,
        ignore_unknown_formats=False,
        retriever=refuse_retrieval,
        pattern_options=jsonschema_rs.RegexOptions(),
        mask="the value",
    )


def _read(node: YamlNode, key: str, report: Report) -> ArgumentSchema | None:
    if node.value is True or node.text == "any":
        node = YamlNode({}, node.line)
    elif isinstance(node.value, str | list):
        node = YamlNode({"type": node}, node.line)
    elif not isinstance(node.value, dict):
        raise wrong_type(node, key, "a type or a JSON Schema", f"use one of {listing((*TYPES, 'any'))}")
    node = _spelled_out(node)
    mistakes = [found for part in _subschemas(node) for found in _check_keywords(part)]
    for line, mistake in mistakes:
        report.error(line, mistake.code, mistake.message, mistake.fix)
    if mistakes:
        return None
    _check_expansion(node, key)
    schema = node.plain()
    try:
        validator = validator_of(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        path = [str(part) for part in getattr(error, "instance_path", ())]
        cause = shorten(str(getattr(error, "message", error)), 200)
        where = f" at {quote('.'.join(path))}" if path else ""
        fix = _FIXES.get("".join(path[-1:]), "write it as JSON Schema 2020-12")
        raise Mistake(f"the schema of {quote(key)} is wrong{where}: {cause}", fix, "bad-schema") from None
    has_alternatives = any(part.value.keys() & {"anyOf", "oneOf"} for part in _subschemas(node))
    return ArgumentSchema(schema, validator.is_valid, validator.validate, has_alternatives, _written_out(node, node))


def _written_out(node: YamlNode, root: YamlNode) -> Any:
    if isinstance(node.value, list):
        return [_written_out(child, root) for child in node.value]
    if not isinstance(node.value, dict):
        return node.plain()
    schema = {}
    for keyword, child in node.value.items():
        if keyword in _HOLDS_SCHEMAS:
            schema[keyword] = _written_out(child, root)
        elif keyword in _HOLDS_NAMED_SCHEMAS and isinstance(child.value, dict):
            schema[keyword] = {name: _written_out(named, root) for name, named in child.value.items()}
        elif keyword != "$ref":
            schema[keyword] = child.plain()
    if reference := node.value.get("$ref"):
        schema["allOf"] = [_written_out(_target(root, reference.text), root), *schema.get("allOf", ())]
    return schema


def _spelled_out(node: YamlNode) -> YamlNode:
    """A copy in which every bare type, as in `items: string`, is a whole schema."""
    if isinstance(node.value, str):
        return YamlNode({} if node.text == "any" else {"type": node}, node.line)
    if isinstance(node.value, list):
        return YamlNode([_spelled_out(child) for child in node.value], node.line)
    if not isinstance(node.value, dict):
        return node
    keywords = dict(node.value)
    for keyword, child in node.value.items():
        if keyword in _HOLDS_SCHEMAS:
            keywords[keyword] = _spelled_out(child)
        elif keyword in _HOLDS_NAMED_SCHEMAS and isinstance(child.value, dict):
            keywords[keyword] = YamlNode({name: _spelled_out(named) for name, named in child.value.items()}, child.line)
        elif keyword == "type" and isinstance(child.value, list):
            # Unquoted, YAML reads `null` as no value.
            keywords[keyword] = YamlNode(
                [YamlNode(name.text, name.line, name.text) for name in child.value], child.line
            )
    return YamlNode(keywords, node.line)


def _subschemas(node: YamlNode) -> Iterator[YamlNode]:
    if isinstance(node.value, list):
        for child in node.value:
            yield from _subschemas(child)
    elif isinstance(node.value, dict):
        yield node
        for keyword, child in node.value.items():
            if keyword in _HOLDS_SCHEMAS:
                yield from _subschemas(child)
            elif keyword in _HOLDS_NAMED_SCHEMAS and isinstance(child.value, dict):
                for named in child.value.values():
                    yield from _subschemas(named)


def _check_expansion(root: YamlNode, key: str) -> None:
    """A schema that refers to itself can take exponential time: one took 38 s on 18 nested lists."""
    parts = 0
    pending = [(root, 0)]
    while pending:
        node, hops = pending.pop()
        for part in _subschemas(node):
            parts += 1
            if hops > MAX_REFERENCE_DEPTH or parts > MAX_SCHEMA_PARTS:
                limit = f"{MAX_REFERENCE_DEPTH} `$ref`s deep and {MAX_SCHEMA_PARTS:,} parts"
                message = f"the schema of {quote(key)} refers to itself, or passes the limit of {limit}"
                raise Mistake(message, "spell out the levels that matter, and use `object` below them", "bad-schema")
            if reference := part.value.get("$ref"):
                pending.append((_target(root, reference.text), hops + 1))


def _target(root: YamlNode, reference: str) -> YamlNode:
    node = root
    for step in unquote(reference).split("/")[1:]:
        children = {str(at): item for at, item in enumerate(node.value)} if isinstance(node.value, list) else node.value
        name = step.replace("~1", "/").replace("~0", "~")
        if not isinstance(children, dict) or name not in children:
            raise Mistake(f"{quote(reference)} does not exist", "define it under this argument's `$defs`", "bad-schema")
        node = children[name]
    return node


def _check_keywords(schema: YamlNode) -> Iterator[tuple[int, Mistake]]:
    """JSON Schema ignores a keyword that it does not know, so `maximun` would be no limit at all."""
    for keyword, node in schema.value.items():
        if keyword not in _KEYWORDS and not keyword.startswith("x-"):
            fix = respell(keyword, sorted(_KEYWORDS), "remove it; an object's fields go under `properties`")
            yield node.line, Mistake(f"{quote(keyword)} is not a supported JSON Schema keyword", fix, "unknown-key")
        elif keyword == "$ref" and node.text.split("/")[0] != "#":
            message = f"{quote(node.text)} is outside this schema, and nothing is ever fetched"
            yield node.line, Mistake(message, "copy it here, or share it with a YAML anchor", "bad-schema")
        elif keyword == "type":
            yield from _check_types(node.value if isinstance(node.value, list) else [node])


def _check_types(nodes: list[YamlNode]) -> Iterator[tuple[int, Mistake]]:
    for node in nodes:
        if node.text not in TYPES:
            meant = _OTHER_SPELLINGS.get(node.text.lower(), node.text)
            fix = respell(meant, TYPES, f"use one of {listing(TYPES)}; allowed values go in `{{enum: [...]}}`")
            yield node.line, Mistake(f"no type is named {quote(node.text)}", fix, "bad-schema")


_TYPE_SCHEMA = {"anyOf": [{"enum": list(TYPES)}, {"type": "array", "items": {"enum": [*TYPES, None]}}]}
ARGUMENT = FieldType(
    {"anyOf": [_TYPE_SCHEMA, {"enum": ["any", True]}, {"type": "object", "properties": {"type": _TYPE_SCHEMA}}]}, _read
)
