"""YAML 1.2 with line numbers, exact numbers and bounds.

The tree is built from the parser's events, so no tag constructs anything, and an alias is weighed before
anything expands it. Values are what JSON has: dates stay text, and so do `yes` and `no`.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from supervisor_stream.policy.diagnostics import PolicyError, Report, quote
from supervisor_stream.protocol.errors import may_be_secret
from supervisor_stream.protocol.text import UNCARRIED, decode_text

MAX_FILE_BYTES = 512 * 1024
"""A policy travels whole in one Kafka record, which holds 1 MB by default."""
MAX_DEPTH = 32
MAX_NODES = 100_000
"""With aliases expanded. A policy of 1,000 actions and 1,000 rules has about 30,000."""
MAX_EXPANDED_CHARACTERS = 8 * MAX_FILE_BYTES
_MAX_DIGITS = 100

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_BASED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_FRACTION = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?([0-9]+))?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_ODD_SPACE = re.compile(r"[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]")
# A key whose unquoted value YAML would read as something other than the text that was meant.
_NEEDS_QUOTES = re.compile(r"""\s*(?:- )?([\w-]+): +([!*@`%].*|[^\s"'\[{|>&].*: .*|(["']).*\3 *[^\s#,}\]].*)""")
_TAG_MESSAGE = "YAML reads an unquoted value that starts with `!` as a tag"
_QUOTE_IT = "put the whole value in quotes"
_STANDARD_TAG = "tag:yaml.org,2002:"


def read_text(path: str | os.PathLike[str]) -> str:
    """A whole file, normalized. Raises `PolicyError` if it cannot be read or is too large."""
    name = os.fspath(path)
    most_bytes = 4 * MAX_FILE_BYTES + 4  # The same text as UTF-32, with a byte-order mark.
    try:
        with open(path, "rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise _too_large(name)
        return normalize(decode_text(data))
    except OSError as error:
        message = f"the file cannot be read: {error.strerror or error}"
        raise Report(name).fatal(1, "unreadable-file", message, "check the path and its permissions") from None
    except UnicodeDecodeError as error:
        raise encoding_error(name, error) from None


def normalize(text: str) -> str:
    """With LF line ends and no byte-order mark, so that a policy has one hash however it was saved."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def encoding_error(name: str, error: UnicodeDecodeError, lines_before: int = 0) -> PolicyError:
    """A legacy encoding is refused, since a wrong guess would change names silently."""
    line = lines_before + normalize(error.object[: error.start].decode(error.encoding, "replace")).count("\n") + 1
    cause = "it may be Windows-1252 or Latin-1" if error.encoding == "utf-8" else error.reason
    message = f"the file is not valid {error.encoding.upper()} at byte 0x{error.object[error.start]:02X}: {cause}"
    return Report(name).fatal(line, "encoding", message, "save it as UTF-8")


def _too_large(name: str) -> PolicyError:
    message = f"the file is over the limit of {MAX_FILE_BYTES // 1024:,} KiB"
    return Report(name).fatal(1, "too-large", message, "shorten it: globs and YAML anchors remove repetition")


@dataclass(slots=True)
class YamlNode:
    value: Any
    """None, bool, int, Decimal, str, `list[YamlNode]` or `dict[str, YamlNode]`."""
    line: int
    """Of its key, if it has one."""
    text: str = ""
    """A scalar as it was written."""
    broken: bool = False
    """Its mistake has been reported, so readers should say no more about it."""
    size: int = 1
    characters: int = 0
    height: int = 1

    def plain(self) -> Any:
        """The value without line numbers."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


def read_yaml(text: str, report: Report) -> YamlNode:
    """The one document in normalized `text`; its value is None if there is none.

    Raises `PolicyError` if reading cannot go on. Lesser mistakes are added to `report`.
    """
    if len(text) > MAX_FILE_BYTES or len(text.encode(errors="replace")) > MAX_FILE_BYTES:
        raise _too_large(report.file)
    if found := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise report.fatal(line, "syntax", f"YAML cannot hold the character U+{ord(found[0]):04X}", "remove it")
    reader = _TreeBuilder(text, report)
    report.odd_spaces = {at: odd[0] for at, line in enumerate(reader.lines, 1) if (odd := _ODD_SPACE.search(line))}
    try:
        return _unless_secret(reader.document(), report)
    except MarkedYAMLError as error:
        raise reader.syntax_error(error) from None
    # The parser asserts on a `%YAML` version that it does not know, and overflows on an escape such as \UFFFFFFFF.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise report.fatal(reader.line, "syntax", f"this is not YAML 1.2: {error}", "correct or remove it") from None


def _unless_secret(root: YamlNode, report: Report) -> YamlNode:
    """The mistakes in a keyring or a token's file would quote it."""
    if "state_secret" in root.value if isinstance(root.value, dict) else may_be_secret(root.text):
        raise report.fatal(1, "bad-value", "the file holds what looks like a secret", "check the path")
    return root


class _TreeBuilder:
    def __init__(self, text: str, report: Report) -> None:
        self.report = report
        self.lines = text.split("\n")
        self.events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self.anchors: dict[str, YamlNode] = {}
        self.line = 1
        self.tagged_line = 0
        self.size = 0
        self.characters = 0

    def document(self) -> YamlNode:
        root = YamlNode(None, 1)
        for event in self.events:
            if isinstance(event, events.DocumentStartEvent):
                node = self.node(next(self.events), 1)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    message = "the file holds a second YAML document"
                    raise self.report.fatal(node.line, "syntax", message, "remove the `---` and join the two")
        return root

    def node(self, event: Any, depth: int) -> YamlNode:
        line = self.line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self.alias(event.anchor, depth)
        if isinstance(event, events.ScalarEvent):
            self.weigh(1, len(event.value), depth)
            node = self.scalar(event)
        else:
            size, characters = self.size, self.characters
            self.weigh(1, 0, depth)
            value = self.mapping(depth) if isinstance(event, events.MappingStartEvent) else self.sequence(depth)
            children = value.values() if isinstance(value, dict) else value
            height = 1 + max((child.height for child in children), default=0)
            node = YamlNode(value, line, "", False, self.size - size, self.characters - characters, height)
        if event.ctag is not None and not self.is_redundant(str(event.tag), node):
            self.report.error(line, "yaml-tag", _TAG_MESSAGE, self.quoting_fix(line) or _QUOTE_IT)
            self.tagged_line = line
            node.broken = True
        if event.anchor is not None:
            self.anchors[event.anchor] = node
        return node

    @staticmethod
    def is_redundant(tag: str, node: YamlNode) -> bool:
        names = {str: "str", int: "int", Decimal: "float", bool: "bool", list: "seq", dict: "map"}
        return tag == _STANDARD_TAG + names.get(type(node.value), "null")

    def alias(self, anchor: str, depth: int) -> YamlNode:
        if (target := self.anchors.get(anchor)) is None:
            message = f"YAML reads {quote('*' + anchor)} as an alias, and no finished anchor has that name"
            raise self.report.fatal(self.line, "syntax", message, "put a glob in quotes, or define the anchor above")
        self.weigh(target.size, target.characters, depth + target.height - 1)
        return replace(target, line=self.line)

    def weigh(self, size: int, characters: int, depth: int) -> None:
        self.size += size
        self.characters += characters
        if depth > MAX_DEPTH:
            raise self.report.fatal(
                self.line, "too-deep", f"nesting passes the limit of {MAX_DEPTH} levels", "flatten it"
            )
        if self.size > MAX_NODES or self.characters > MAX_EXPANDED_CHARACTERS:
            limit = f"{MAX_NODES:,} values" if self.size > MAX_NODES else f"{MAX_EXPANDED_CHARACTERS:,} characters"
            message = f"with its aliases expanded, the file passes the limit of {limit}"
            raise self.report.fatal(self.line, "too-large", message, "use fewer values, or fewer aliases of aliases")

    def sequence(self, depth: int) -> list[YamlNode]:
        items = []
        while not isinstance(event := next(self.events), events.SequenceEndEvent):
            items.append(self.node(event, depth + 1))
        return items

    def mapping(self, depth: int) -> dict[str, YamlNode]:
        entries: dict[str, YamlNode] = {}
        written: dict[str, int] = {}
        while not isinstance(event := next(self.events), events.MappingEndEvent):
            key, node = self.node(event, depth + 1), self.node(next(self.events), depth + 1)
            node.line = key.line
            if isinstance(key.value, list | dict):
                fix = "put text that starts with `{` or `[` in quotes; if this is a template, render it first"
                raise self.report.fatal(key.line, "syntax", "a list or mapping cannot be a key", fix)
            if key.text in written:
                message = f"{quote(key.text)} is already set on line {written[key.text]}"
                self.report.error(key.line, "duplicate-key", message, "remove one of them, or join the two")
                continue
            written[key.text] = key.line
            if key.text == "<<" and not getattr(event, "style", None):
                self.merge(node, entries)
            else:
                entries[key.text] = node
        return entries

    def merge(self, node: YamlNode, entries: dict[str, YamlNode]) -> None:
        for source in node.value if isinstance(node.value, list) else [node]:
            if isinstance(source.value, dict):
                for key, child in source.value.items():
                    entries.setdefault(key, child)
            else:
                self.report.error(node.line, "syntax", "`<<` can only merge mappings", "write `<<: *anchor`")

    def scalar(self, event: Any) -> YamlNode:
        text: str = event.value
        if event.style == '"' and UNCARRIED.search(text):
            # JSON writers spell an emoji as two escapes.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            if UNCARRIED.search(text):
                raise self.report.fatal(self.line, "syntax", "text cannot hold NUL or a lone surrogate", "remove it")
        node = YamlNode(text, self.line, text, characters=len(text))
        if event.style is None and (event.ctag is None or event.tag != _STANDARD_TAG + "str"):
            try:
                node.value = _resolve(text)
            except ValueError as error:
                fix = "write an ordinary number, or put it in quotes if it is text"
                self.report.error(self.line, "bad-number", f"{quote(text)} {error}", fix)
                node.broken = True
        return node

    def quoting_fix(self, line: int) -> str | None:
        found = _NEEDS_QUOTES.fullmatch("".join(self.lines[line - 1 : line])[:300].rstrip())
        if found is None:
            return None
        escaped = found[2].split(" #")[0].rstrip().replace("\\", "\\\\").replace('"', '\\"')
        return f'{_QUOTE_IT}: `{found[1]}: "{escaped}"`'

    def syntax_error(self, error: MarkedYAMLError) -> PolicyError:
        mark = error.problem_mark or error.context_mark
        line = min(mark.line + 1, len(self.lines)) if mark else self.line
        message = str(error.problem or error.context)
        if error.context and error.context_mark and error.context_mark.line + 1 != line:
            message += f", {error.context} that starts on line {error.context_mark.line + 1}"
        if "tag" in str(error.context) or line == self.tagged_line:
            return self.report.fatal(line, "yaml-tag", _TAG_MESSAGE, self.quoting_fix(line) or _QUOTE_IT)
        fix = self.quoting_fix(line) or "check the indentation, and put text that has `: `, `*`, `{` or `[` in quotes"
        if "'\\t'" in message:
            fix = "use spaces, not tabs"
        elif self.lines[line - 1].startswith("```"):
            fix = "remove the Markdown fence lines"
        elif "escape" in message:
            fix = "double each backslash, or use single quotes"
        return self.report.fatal(line, "syntax", f"this is not valid YAML: {message}", fix)


def _resolve(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError("is not a finite number")
    number = _FRACTION.fullmatch(text)
    if number is None and not _BASED.fullmatch(text):
        return text
    if len(text) > _MAX_DIGITS or (number and int(number[1] or 0) > _MAX_DIGITS):
        raise ValueError(f"passes the limit of {_MAX_DIGITS} digits")
    if number is None:
        return int(text, 0)
    return int(text) if _INTEGER.fullmatch(text) else Decimal(text)
