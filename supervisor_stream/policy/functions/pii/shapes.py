"""A pattern that RE2 looks for in a value's JSON, in linear time. Python sees only what matches."""

from collections.abc import Callable, Iterator
from typing import Any

import re2

Span = tuple[int, int]
Spend = Callable[[int], None]


def shape(pattern: str, *, groups: bool = True) -> Any:
    # Matching bytes keeps RE2 to its fast path, as long as its states fit in memory.
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 << 20
    options.never_capture = not groups
    return re2.compile(pattern.encode(), options)


def spans(compiled: Any, data: bytes, spend: Spend) -> Iterator[Span]:
    """Where a group matched. RE2 cannot look around, so a pattern names its neighbours outside the group."""
    position = 0
    while match := compiled.search(data, position):
        start, position = match.span(match.lastindex)
        spend(50 + (position - match.start()) // 4)
        yield start, position
