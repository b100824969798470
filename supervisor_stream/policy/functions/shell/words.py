"""Words, as bash reads them: quotes, expansions and the bodies of here-documents."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from supervisor_stream.policy.cel.values import Spend

MAX_DEPTH = 16
"""Of substitutions and expansions inside one another."""

_STEPS_PER_PIECE = 4
_PLAIN = re.compile(rb"""[^ \t\n|&;()<>'"`$\\]++""")
_QUOTED = re.compile(rb"""[^"`$\\]++""")
_IN_BRACES = re.compile(rb"""(?:[^{}'"`$\\<>]|[<>](?![(\\]))++""")
_SINGLE = re.compile(rb"'([^']*+)'")
_ANSI = re.compile(rb"\$'(?:[^'\\]|\\.)*+'", re.DOTALL)
_BACKQUOTED = re.compile(rb"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_VARIABLE = re.compile(rb"\$(?:[A-Za-z_]\w*+|[0-9@*#?$!-])")
_PARAMETER = re.compile(
    rb"\$\{#?(?P<name>\w++|[@*#?$!-])(?:\[(?:[@*]|-?[0-9]++)\])?+"
    rb"(?:\}|:(?: -)?[0-9]++(?::-?[0-9]++)?\}|(?P<operator>:?[-+?=]|[#%/^,]))"
)
_ON_NUMBERS = re.compile(rb"\(\([0-9\s+*/%()<>=!&|^~?:,-]*\)\)")


class UnreadableShell(Exception):
    """The message never quotes the text, which may hold a secret."""


class Word(NamedTuple):
    text: str
    """Without its quotes. An expansion stays as it was written."""
    is_literal: bool
    source: bytes


@dataclass(slots=True)
class Commands:
    """What a text and the texts inside it have been found to run."""

    spend: Spend
    found: list[dict[str, Any]] = field(default_factory=list)
    unexpanded: set[str] = field(default_factory=set)
    depth: int = 0

    def add(self, name: str, words: list[Word], place: int | None = None) -> None:
        self.spend(10)
        unexpanded = [word.text for word in words if not word.is_literal]
        self.unexpanded.update(unexpanded)
        command = {"name": name, "args": [word.text for word in words], "literal": not unexpanded}
        self.found.insert(len(self.found) if place is None else place, command)


class WordReader(ABC):
    def __init__(self, text: bytes, commands: Commands) -> None:
        self.text = text
        self.commands = commands
        self.position = 0
        self._expansions = 0

    @abstractmethod
    def substitution(self) -> None:
        """Read the `$(…)`, `<(…)` or `>(…)` that starts here."""

    @abstractmethod
    def script(self, text: bytes) -> None:
        """Read text that bash parses by itself."""

    def refuse(self, problem: str) -> NoReturn:
        line = self.text.count(b"\n", 0, self.position) + 1
        raise UnreadableShell(f"line {line} {problem}")

    def at(self, *prefixes: bytes) -> bool:
        return self.text.startswith(prefixes, self.position)

    def take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def word(self) -> Word | None:
        start, expansions = self.position, self._expansions
        parts: list[bytes] = []
        bare: list[bytes] = []
        while True:
            self.commands.spend(_STEPS_PER_PIECE)
            if plain := self.take(_PLAIN):
                parts.append(plain[0])
                bare.append(plain[0])
            elif self.at(b"\\\n"):
                self.position += 2
            elif (part := self._quoted_or_expanded()) is not None:
                parts.append(part)
                bare.append(b"_")
            elif not parts:
                return None
            else:
                is_literal = expansions == self._expansions and not _is_pattern(b"".join(bare))
                source = self.text[start : self.position].replace(b"\\\n", b"")
                return Word(b"".join(parts).decode(), is_literal, source)

    def _quoted_or_expanded(self) -> bytes | None:
        start = self.position
        if self.at(b"\\"):
            self.position = min(start + 2, len(self.text))
            return self.text[start + 1 : start + 2] or b"\\"
        if self.at(b"'"):
            return (self.take(_SINGLE) or self.refuse("has a quote that is never closed"))[1]
        if self.at(b'"', b'$"'):
            self._expansions += self.at(b"$")  # Bash may translate it.
            self.position = self.text.index(b'"', start) + 1
            return self.quoted()
        if self.at(b"$'"):
            self._expansions += 1
            return (self.take(_ANSI) or self.refuse("has a quote that is never closed"))[0]
        return self._expansion(is_quoted=False) if self.at(b"$", b"`", b"<(", b">(") else None

    def quoted(self, body_end: int | None = None) -> bytes:
        """The rest of a double-quoted string, or a here-document up to `body_end`."""
        parts = []
        end = len(self.text) if body_end is None else body_end
        while self.position < end:
            self.commands.spend(_STEPS_PER_PIECE)
            if plain := _QUOTED.match(self.text, self.position, end):
                self.position = plain.end()
                parts.append(plain[0])
            elif self.at(b'"'):
                self.position += 1
                if body_end is None:
                    return b"".join(parts)
            elif self.at(b"\\"):
                pair = self.text[self.position : self.position + 2]
                self.position += 2
                parts.append(b"" if pair == b"\\\n" else pair[1:] if pair[1:] in b'"$`\\' else pair)
            else:
                parts.append(self._expansion(is_quoted=True))
        if self.position != body_end:
            self.refuse("has a quote or a substitution that is never closed")
        return b""

    def _expansion(self, *, is_quoted: bool) -> bytes:
        start = self.position
        with self._nested():
            if self.at(b"`"):
                self._backquoted(is_quoted)
            elif self.at(b"$((", b"$["):
                self.position += 1
                self.arithmetic()
            elif self.at(b"$(", b"<(", b">("):
                self.substitution()
            elif self.at(b"${"):
                self._parameter(is_quoted)
            elif self.at(b"$\\\n"):
                self.refuse("breaks after a `$`")
            elif not self.take(_VARIABLE):
                self.position += 1
                return b"$"
        self._expansions += 1
        self.commands.spend(_STEPS_PER_PIECE + (self.position - start) // 64)
        return self.text[start : self.position]

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self.commands.depth += 1
        if self.commands.depth > MAX_DEPTH:
            self.refuse(f"nests substitutions past the limit of {MAX_DEPTH} levels")
        yield
        self.commands.depth -= 1

    def _backquoted(self, is_quoted: bool) -> None:
        inner = (self.take(_BACKQUOTED) or self.refuse("has a backquote that is never closed"))[1]
        if is_quoted and b'\\"' in inner:  # Whether it is a quote depends on all that encloses it.
            self.refuse('has `\\"` between backquotes; write `$(…)`')
        self.script(re.sub(rb"\\(?:([$`\\])|\n)", rb"\1", inner))

    def arithmetic(self) -> None:
        """Bash evaluates a variable's text as arithmetic too, and runs any substitution in a subscript there."""
        found = _ON_NUMBERS.match(self.text, self.position)
        depth = 0
        for offset, byte in enumerate(found[0] if found else b""):
            self.commands.spend(1)
            depth += (byte == ord("(")) - (byte == ord(")"))
            if offset and depth == 1 and self.text.startswith(b"))", self.position + offset):
                self.position += offset + 2
                return
            if offset and depth == 1:
                break
        self.refuse("does arithmetic on more than plain numbers, which can run commands that the text does not show")

    def _parameter(self, is_quoted: bool) -> None:
        found = self.take(_PARAMETER) or self.refuse("has a `${…}` that can run commands that the text does not show")
        if not found["operator"]:
            return
        place = len(self.commands.found)
        while not self.at(b"}"):
            self.commands.spend(_STEPS_PER_PIECE)
            if self.take(_IN_BRACES):
                continue
            if is_quoted and self.at(b"$", b"`") and not self.at(b"$'", b'$"'):
                self._expansion(is_quoted=True)
            elif self.at(b"<", b">") or (is_quoted and not self.at(b"\\")) or self._quoted_or_expanded() is None:
                self.refuse("has quotes or brackets inside `${…}` that versions of bash read differently")
        self.position += 1
        if found["operator"].endswith(b"="):
            value = self.text[found.end() : self.position - 1]
            words = [Word(found["name"].decode(), True, found["name"]), Word(value.decode(), False, value)]
            self.commands.add("=", words, place)


def _is_pattern(bare: bytes) -> bool:
    """Whether a word, with `_` for each quoted part, is a glob, a list in braces or a home directory."""
    braced = bare.partition(b"{")[2].rpartition(b"}")[0]
    is_glob = b"*" in bare or b"?" in bare or b"]" in bare.partition(b"[")[2]
    return is_glob or bare.startswith(b"~") or b"," in braced or b".." in braced
