"""Name patterns. `*` is any run of characters and, except in a key's name, `?` is one. Nothing else is special."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase, translate
from typing import Generic, TypeVar

T = TypeVar("T")


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text


def selects(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]")) if is_glob(pattern) else pattern == name


def matches(pattern: str, name: str) -> bool:
    """For a key's name."""
    if pattern == "*":
        return True
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    position = len(first)
    for part in middle:
        found = name.find(part, position)
        if found < 0:
            return False
        position = found + len(part)
    return name.endswith(last, position)


class Glob:
    def __init__(self, text: str) -> None:
        self.text = text
        fixed = re.split(r"[*?]", text)
        self._head, self._tail = fixed[0], fixed[-1]
        # fnmatch puts each `*` in an atomic group, so a match takes time in proportion to the name.
        self._match = re.compile(translate(text.replace("[", "[[]"))).match

    def matches(self, name: str) -> bool:
        return self._match(name) is not None

    def overlaps(self, other: "Glob") -> bool:
        """Whether some name matches both. With `?` it may wrongly say yes, never no."""
        heads = self._head.startswith(other._head) or other._head.startswith(self._head)
        return heads and (self._tail.endswith(other._tail) or other._tail.endswith(self._tail))

    def covers(self, other: "Glob") -> bool:
        """Whether this matches every name that `other` does. With `?` it may wrongly say no, never yes."""
        return self.matches(other.text) and not ("?" in self.text and "*" in other.text)


class NameIndex(Generic[T]):
    """Values filed under names and globs. A look-up pays nothing for other exact names."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._exact: dict[str, list[T]] = {}
        patterns: dict[str, list[T]] = {}
        for text, value in entries:
            (patterns if is_glob(text) else self._exact).setdefault(text, []).append(value)
        self._globs = [(Glob(text), values) for text, values in patterns.items()]

    def find(self, name: str) -> list[T]:
        """Those under the exact name, then those under each matching glob in order."""
        matched = [value for glob, values in self._globs if glob.matches(name) for value in values]
        return self._exact.get(name, []) + matched

    def overlapping(self, pattern: Glob) -> list[T]:
        """Those that a name matching `pattern` could find."""
        exact = [value for name, values in self._exact.items() if pattern.matches(name) for value in values]
        return exact + [value for glob, values in self._globs if glob.overlaps(pattern) for value in values]
