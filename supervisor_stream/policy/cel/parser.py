"""Source in, a tree out, by way of the reference CEL parser.

The library hands over its tree only as a serialized `cel.expr.ParsedExpr` and ships no classes for it, so this reads
the protobuf wire format. The field numbers are those of cel/expr/syntax.proto in the CEL specification.
"""

import re
import struct
from functools import cache, cached_property
from typing import Any

from cel_expr_python import cel

from supervisor_stream.policy.cel import numbers
from supervisor_stream.policy.cel.syntax import CompileError, Node
from supervisor_stream.policy.cel.values import type_name
from supervisor_stream.protocol.text import UNCARRIED, shorten, visible

MAX_CHARACTERS = 16_384
MAX_DEPTH = 32
"""The reference parser's own limit."""
_MAX_TREE_DEPTH = 4 * MAX_DEPTH
"""A macro, or a long run of `&&`, is several levels in the tree for one in the source."""

_OPERATORS = {f"_{name}_": name for name in ("||", "&&", "==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%")}
_OPERATORS |= {"_?_:_": "?:", "@in": "in", "!_": "!", "-_": "negate"}
_NUMERAL = re.compile(r"(?:[-\s]|//.*\n)*([0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?)")
_COMPLAINT = re.compile(r"<input>:(\d+):(\d+): (?:Syntax error: )?(.*)")
_STRING = re.compile(r"""(['"])(?:(?!\1)[^\\]|\\.)*+(\1)?""", re.DOTALL)
# Habits from other languages, looked for once strings are blanked out.
_HABITS = (
    (r"\$\{", "leave out `${` and `}`: they belong only in a `reason`"),
    ("[\u2018\u2019\u201c\u201d]", "use straight quotes"),
    (r"['\"]", "close the quote"),
    (r"(?i)\bnot\s+in\b", "write `!(x in list)`"),
    (r"(?i)\band\b", "write `&&` for `and`"),
    (r"(?i)\bor\b", "write `||` for `or`"),
    (r"(?i)\bnot\b", "write `!` for `not`"),
    (r"(?<![=!<>])=(?!=)|===", "compare with `==`, `!=`, `<=` or `>=`"),
    (r"\.\?|\?\.|\[\?", "test for the field with `has(a.b)`"),
    (r"\b\d+_\d", "write the number without `_`"),
    (r"(?<![.\d])\d{19,}(?![.\d])", "end so large a number with `.0`"),
)

_Message = dict[int, list[Any]]


def parse(source: str) -> Node:
    if len(source) > MAX_CHARACTERS:
        raise CompileError(
            f"the expression has {len(source):,} characters, over the limit of {MAX_CHARACTERS:,}",
            "move long lists to `vars`, or split the rule",
        )
    if not source.strip():
        raise CompileError("the expression is empty", "write one, such as `args.amount > 100`")
    if UNCARRIED.search(source):
        raise CompileError("the expression holds a NUL or half of a surrogate pair", "remove it")
    try:
        packed = _environment().compile(source, disable_check=True).serialize()
    except RuntimeError as error:
        raise _syntax_error(source, str(error)) from None
    except UnicodeDecodeError as error:  # the parser quotes a bad escape by bytes, and may cut a character in two
        raise _syntax_error(source, error.object.decode(errors="replace")) from None
    parsed = _fields(_fields(packed)[2][0])
    return _Reader(source, parsed[3][0]).node(parsed[2][0], 0)


@cache
def _environment() -> Any:
    return cel.NewEnv()


def _too_deep() -> CompileError:
    return CompileError(f"the expression is nested past the limit of {MAX_DEPTH} levels", "split it into several rules")


def _syntax_error(source: str, report: str) -> CompileError:
    if "recursion" in report.partition("\n")[0]:
        return _too_deep()
    bare = _STRING.sub(lambda string: " " if string[2] else string[1], source)
    fix = next((fix for habit, fix in _HABITS if re.search(habit, bare)), None)
    if not (found := _COMPLAINT.search(report)):
        return CompileError("syntax error: " + visible(shorten(report.partition("\n")[0], 160)), fix)
    line, column = int(found[1]), int(found[2])
    rest = "".join(source.split("\n")[line - 1 : line])[max(column - 1, 0) :].strip()
    place = f"at `{shorten(rest, 24)}`" if rest else "at the end"
    complaint = shorten(found[3].removesuffix(" [INVALID_ARGUMENT]"), 160)
    if "escape" in complaint:
        fix = r"write a pattern as a raw string, such as r'\d+', or double each backslash"
    return CompileError(visible(f"syntax error {place}: {complaint}"), fix)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def _fields(data: bytes) -> _Message:
    """The values of each field of one message: ints for varints, else bytes."""
    fields: _Message = {}
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value: int | bytes
        if tag & 7 == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
            value, at = data[at : at + size], at + size
        fields.setdefault(tag >> 3, []).append(value)
    return fields


def _text(message: _Message, number: int) -> str:
    return str(message[number][0].decode()) if number in message else ""


class _Reader:
    def __init__(self, source: str, source_info: bytes) -> None:
        self._source = source
        self._source_info = source_info

    @cached_property
    def _offsets(self) -> dict[int, int]:
        entries = map(_fields, _fields(self._source_info).get(4, []))
        return {entry[1][0]: entry.get(2, [0])[0] for entry in entries}

    def node(self, data: bytes, depth: int) -> Node:
        if depth > _MAX_TREE_DEPTH:
            raise _too_deep()
        expression = _fields(data)
        (node_id,) = expression.pop(2)
        ((form, (payload,)),) = expression.items()
        body = _fields(payload)
        match form:
            case 3:
                return Node("literal", value=self._literal(body, node_id))
            case 4:
                return Node("name", _text(body, 1))
            case 5:
                return Node("has" if 3 in body else "field", _text(body, 2), self._nodes(body[1], depth))
            case 6:
                return _call(_text(body, 2), self._nodes(body.get(1, []) + body.get(3, []), depth), 1 in body)
            case 7:
                return Node("list", children=self._nodes(body.get(1, []), depth))
            case 8 if 1 not in body:
                entries = map(_fields, body.get(2, []))
                return Node("map", children=self._nodes([each[n][0] for each in entries for n in (3, 4)], depth))
            case 9:
                return _macro(_text(body, 1), *self._nodes(body[2] + body[4] + body[6], depth))
        raise CompileError("protobuf messages are not supported", "write a map, such as `{'name': 1}`")

    def _nodes(self, encoded: list[bytes], depth: int) -> tuple[Node, ...]:
        return tuple([self.node(each, depth + 1) for each in encoded])

    def _literal(self, constant: _Message, node_id: int) -> Any:
        ((kind, (value,)),) = constant.items()
        match kind:
            case 1:
                return None
            case 2:
                return bool(value)
            case 3:
                return value - 2**64 if value >= 2**63 else value
            case 5:
                return self._exact(struct.unpack("<d", value)[0], node_id)
            case 6:
                return value.decode()
        return value

    def _exact(self, rounded: float, node_id: int) -> Any:
        """The parser has rounded the number to a double, so read its digits again."""
        found = _NUMERAL.match(self._source, self._offsets[node_id])
        number = numbers.read(found[1]) if found and float(found[1]) == abs(rounded) else None
        if number is None:
            raise CompileError(
                f"a number is outside the range of 1e-{numbers.MAX_EXPONENT} to 1e{numbers.MAX_EXPONENT}"
            )
        return numbers.negate(number) if str(rounded).startswith("-") else number


def _call(name: str, children: tuple[Node, ...], has_target: bool) -> Node:
    """Also gives one tree to things that are spelt in two ways."""
    if name == "_[_]":
        if isinstance(children[1].value, str):
            return Node("field", children[1].value, children[:1])
        return Node("index", children=children)
    if has_target and name == "quote" and children[0] == Node("name", "strings"):
        return Node("function", "strings.quote", children[1:])
    if (operator := _OPERATORS.get(name)) is None:
        return Node("method" if has_target else "function", name, children)
    if operator == "negate" and type_name(children[0].value) == "number":
        return Node("literal", value=numbers.negate(children[0].value))
    if operator in ("&&", "||"):
        return _chain(operator, children)
    return Node("operator", operator, children)


def _chain(operator: str, operands: tuple[Node, ...]) -> Node:
    flat: list[Node] = []
    for each in operands:
        flat += each.children if each.form == "operator" and each.name == operator else [each]
    return Node("operator", operator, tuple(flat))


def _macro(variable: str, over: Node, start: Node, step: Node) -> Node:
    """The parser expands each macro to a fold. Tell which it was from the fold's first value and its step."""

    def macro(name: str, *bodies: Node) -> Node:
        return Node("macro", name, (over, Node("name", variable), *bodies))

    if step.name in ("&&", "||"):
        rest = step.children[1:]
        return macro("all" if step.name == "&&" else "exists", _chain(step.name, rest) if rest[1:] else rest[0])
    if step.name == "+":
        return macro("map", step.children[1].children[0])
    test, append, _ = step.children
    if start.form == "literal":
        return macro("exists_one", test)
    item = append.children[1].children[0]
    return macro("filter", test) if item == Node("name", variable) else macro("map", test, item)
