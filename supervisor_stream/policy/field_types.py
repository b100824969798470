"""The types of a YAML file's fields. Each both reads a node and describes itself in JSON Schema, so the two agree."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from supervisor_stream.policy.diagnostics import Report, listing, nearest, quote, respell
from supervisor_stream.policy.time_formats import parse_duration
from supervisor_stream.policy.yaml_reader import YamlNode
from supervisor_stream.protocol.errors import SupervisorError

# What other policy languages call it. Spelling alone would turn `review` into `revise`.
_OUR_WORD = {
    **dict.fromkeys(("deny", "reject", "refuse", "forbid"), "block"),
    **dict.fromkeys(("review", "ask", "confirm", "approval", "require_approval"), "escalate"),
    **dict.fromkeys(("allow", "permit", "accept"), "approve"),
}
_OUR_KEY = {
    **dict.fromkeys(("if", "condition"), "when"),
    **dict.fromkeys(("sensitive_result", "sensitive_results", "sensitive_output", "redact"), "mask"),
    "effect": "then",
    "message": "reason",
    "name": "id",
    "tools": "actions",
}
_SIZE = re.compile(r"([0-9][0-9_]{0,30}(?:\.[0-9]{1,30})?)\s*([A-Za-z]*)")
_MAX_SIZE_BYTES = 1 << 50
_UNITS_BYTES = dict.fromkeys(("", "b", "byte", "bytes"), 1) | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


class Mistake(Exception):
    """Raised by a `FieldType`; reported at the node that it was reading."""

    def __init__(self, message: str, fix: str, code: str = "bad-value") -> None:
        super().__init__(message)
        self.message, self.fix, self.code = message, fix, code


@dataclass(frozen=True, slots=True)
class FieldType:
    schema: Mapping[str, Any]
    convert: Callable[[YamlNode, str, Report], Any]
    """Takes the node and its key, which is for messages."""

    def read(self, node: YamlNode, key: str, report: Report) -> Any:
        """The value, or None after reporting why there is none."""
        if node.broken:
            return None
        try:
            return self.convert(node, key, report)
        except Mistake as mistake:
            report.error(node.line, mistake.code, mistake.message, mistake.fix)
            return None


class Name(NamedTuple):
    text: str
    line: int


@dataclass(slots=True)
class Section:
    """A mapping that has been read. A key with a bad value is in `lines` but not in `values`."""

    line: int = 1
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def section(self, key: str) -> "Section":
        return self.values.get(key) or Section(self.line)

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.text for name in self.values.get(key, ())))

    def items(self) -> Iterator[tuple[str, Any]]:
        return iter(self.values.items())

    def read(self, key: str, field_type: FieldType, node: YamlNode, report: Report) -> None:
        self.lines[key] = node.line
        if (value := field_type.read(node, key, report)) is not None:
            self.values[key] = value


def wrong_type(node: YamlNode, key: str, wanted: str, fix: str) -> Mistake:
    found = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(node.value), quote(node.text))
    return Mistake(f"{quote(key)} must be {wanted}, but is {found}", fix)


def scalar_text(node: YamlNode, key: str, wanted: str, fix: str) -> str:
    if node.value is None or isinstance(node.value, list | dict) or not node.text.strip():
        raise wrong_type(node, key, wanted, fix)
    return node.text


def text(pattern: str, allowed: str) -> FieldType:
    compiled = re.compile(pattern)

    def convert(node: YamlNode, key: str, report: Report) -> str:
        if not compiled.fullmatch(scalar_text(node, key, "a name", f"use {allowed}")):
            raise Mistake(f"{quote(node.text)} cannot be used as a name in {quote(key)}", f"use {allowed}", "bad-name")
        return node.text

    return FieldType({"type": ["string", "number"], "pattern": f"^{pattern}$"}, convert)


def located(field_type: FieldType) -> FieldType:
    """Text with its line."""
    return FieldType(
        field_type.schema, lambda node, key, report: Name(field_type.convert(node, key, report), node.line)
    )


def choice(*options: str) -> FieldType:
    def convert(node: YamlNode, key: str, report: Report) -> str:
        if node.text not in options:
            meant = _OUR_WORD.get(node.text.lower(), node.text)
            fix = respell(meant if meant in options else node.text, options, "use one of those")
            if key == "then" and meant == "approve":
                fix = "a listed action is approved unless something objects; write an exception as `unless`"
            raise wrong_type(node, key, f"one of {listing(options)}", fix)
        return node.text

    return FieldType({"enum": list(options)}, convert)


def whole_number(least: int, most: int = 10**12) -> FieldType:
    def convert(node: YamlNode, key: str, report: Report) -> int:
        value = node.value
        if type(value) not in (int, Decimal) or value != int(value) or not least <= value <= most:
            raise wrong_type(node, key, "a whole number", f"write one from {least} to {most:,}, without quotes")
        return int(value)

    return FieldType({"type": "integer", "minimum": least, "maximum": most}, convert)


def _boolean(node: YamlNode, key: str, report: Report) -> bool:
    if not isinstance(node.value, bool):
        raise wrong_type(node, key, "true or false", "write `true` or `false`, without quotes")
    return node.value


def _duration_ms(node: YamlNode, key: str, report: Report) -> int:
    try:
        length_ms = parse_duration(scalar_text(node, key, "a duration", "write it like `90s`, `5m` or `7d`"))
    except SupervisorError as error:
        raise Mistake(f"{quote(key)}: {error.message}", error.fix or "", "bad-duration") from None
    if length_ms == 0:
        raise Mistake(f"{quote(key)} must be longer than zero", "write it like `90s`, `5m` or `7d`", "bad-duration")
    return length_ms


def _size_bytes(node: YamlNode, key: str, report: Report) -> int:
    fix = "write a number of bytes, or a size such as `512MiB` or `2 GB`"
    found = _SIZE.fullmatch(scalar_text(node, key, "a size", fix).strip())
    if type(node.value) in (int, Decimal):
        size_bytes = node.value
    elif not found:
        raise wrong_type(node, key, "a size", fix)
    elif found[2] == "m":  # Kubernetes reads it as a thousandth
        raise wrong_type(node, key, "a size", f"write {quote(found[1] + 'MB')} or {quote(found[1] + 'MiB')}")
    elif found[2].lower() not in _UNITS_BYTES:
        raise Mistake(f"{quote(found[2])} is not a unit of size", "use `B`, `kB`, `MB`, `GB`, `TB`, or `KiB` to `TiB`")
    else:
        size_bytes = Decimal(found[1].replace("_", "")) * _UNITS_BYTES[found[2].lower()]
    if not 1 <= size_bytes <= _MAX_SIZE_BYTES:
        raise wrong_type(node, key, "from 1 byte to 1,024 TiB", fix)
    if size_bytes != int(size_bytes) and not (found and found[2]):
        raise wrong_type(node, key, "a whole number of bytes", fix)
    return int(size_bytes)


DURATION = FieldType(
    {"type": "string", "pattern": "[0-9].*[A-Za-z]", "examples": ["90s", "5m", "24h", "7d"]}, _duration_ms
)
SIZE = FieldType(
    {"type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9.]", "examples": ["512MiB", "2 GB"]}, _size_bytes
)
BOOLEAN = FieldType({"type": "boolean"}, _boolean)
ANYTHING = FieldType({}, lambda node, key, report: node)


def list_of(item: FieldType, *, if_empty: str | None = None) -> FieldType:
    """A list, or one item by itself. `if_empty` is the fix where an empty list could mean all or none."""

    def convert(node: YamlNode, key: str, report: Report) -> list[Any]:
        nodes = node.value if isinstance(node.value, list) else [] if node.value is None else [node]
        if if_empty and not nodes:
            raise Mistake(f"{quote(key)} is empty", if_empty)
        return [value for child in nodes if (value := item.read(child, key, report)) is not None]

    many = {"type": "array", "minItems": 1} if if_empty else {"type": ["array", "null"]}
    return FieldType({"anyOf": [{**many, "items": item.schema}, item.schema]}, convert)


def entries_of(item: FieldType) -> FieldType:
    """A list of mappings."""
    lenient = list_of(item)

    def convert(node: YamlNode, key: str, report: Report) -> Any:
        if node.value is not None and not isinstance(node.value, list):
            raise wrong_type(node, key, "a list", "start each entry with `- id: NAME`")
        return lenient.convert(node, key, report)

    return FieldType({"type": ["array", "null"], "items": item.schema}, convert)


def map_of(item: FieldType, keys: FieldType, *, if_null: str | None = None) -> FieldType:
    """A mapping whose keys the author chooses."""

    def convert(node: YamlNode, key: str, report: Report) -> Section:
        if if_null and node.value is None:
            raise Mistake(f"{quote(key)} is empty", if_null)
        section = Section(node.line)
        for name, child in _entries(node, key).items():
            if keys.read(YamlNode(name, child.line, name), key, report) is not None:
                section.read(name, item, child, report)
        return section

    types = "object" if if_null else ["object", "null"]
    names = {"pattern": keys.schema["pattern"]}
    return FieldType({"type": types, "propertyNames": names, "additionalProperties": item.schema}, convert)


def record(fields: Mapping[str, tuple[FieldType, str]], required: Mapping[str, str] | None = None) -> FieldType:
    """A mapping with fixed keys, each with its description. `required` gives an example value for each it needs."""
    needed = required or {}

    def convert(node: YamlNode, key: str, report: Report) -> Section:
        section = Section(node.line)
        entries = _entries(node, key)
        for name, child in entries.items():
            if name in fields:
                section.read(name, fields[name][0], child, report)
                continue
            unused = fields.keys() - entries.keys()
            meant = nearest(_OUR_KEY[name] if _OUR_KEY.get(name) in fields else name, unused)
            fix = f"change it to {quote(meant)}" if meant else f"remove it, or use one of {listing(fields)}"
            if child.value is None and not meant and " " in name:
                fix = "inside `{ }` a comma ends a value, so put the text before this in quotes"
            report.error(child.line, "unknown-key", f"{quote(name)} is not a key of {quote(key)}", fix)
            if meant:
                # One slip should not be reported again as a missing key, or as every name declared under it.
                section.read(meant, fields[meant][0], child, report)
        for name, example in needed.items():
            if name not in section.lines:
                message = f"this entry of {quote(key)} has no `{name}`"
                report.error(node.line, "missing-key", message, f"add one, such as `{name}: {example}`")
        return section

    schema = {
        "type": "object" if needed else ["object", "null"],
        "properties": {
            name: {"description": about, **field_type.schema} for name, (field_type, about) in fields.items()
        },
        "additionalProperties": False,
    }
    return FieldType({**schema, "required": list(needed)} if needed else schema, convert)


def _entries(node: YamlNode, key: str) -> dict[str, YamlNode]:
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise wrong_type(node, key, "a mapping", "write `key: value` pairs, with a space after each colon")
    return node.value
