"""Regular expressions, on RE2, whose time is linear in the text."""

import re
from dataclasses import dataclass
from typing import Any

import re2

from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.text import shorten

MAX_CHARACTERS = 4096
MAX_MEMORY_BYTES = 1 << 20
# A pattern that is not a literal pays these whether or not RE2's cache has it, so that a replay spends the same.
_COMPILE_STEPS = 100
_CLASS_STEPS = 2_500
"""For a Unicode class, or a range whose case may be folded. RE2 spells each out, however small the result."""
_REFUSAL_STEPS = 50_000
_VISITS_PER_STEP = 96
"""Set so that the slowest patterns found, such as `a.{20}c` on random letters, use the step limit in about 0.2 s."""

# A short list of plain words, such as `(?i)\b(password|api key)\b`. Its automaton is small, so RE2 builds all of it.
_WORDS = re.compile(r"(?:\(\?i\))?(?:\^|\\b)?(?:\((?:\?:)?)?(?:[\w |@:/,=-]|\\\.){1,256}\)?(?:\$|\\b)?", re.ASCII)
_WORDS_STATES = 3
_WIDE_RANGE = re.compile(r"-(?:\\x\{|[^\x00-\xff])")

_OPTIONS = re2.Options()
_OPTIONS.max_mem = MAX_MEMORY_BYTES
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True


@dataclass(frozen=True, slots=True)
class Pattern:
    regex: Any
    states: int
    """At worst, RE2 visits this many for each byte."""


def read_pattern(scope: Scope, source: str) -> Pattern:
    if len(source) > MAX_CHARACTERS:
        raise ExpressionError(f"the pattern is over the limit of {MAX_CHARACTERS:,} characters")
    classes = source.count("\\p") + source.count("\\P") + (len(_WIDE_RANGE.findall(source)) if "(?" in source else 0)
    scope.spend(_CLASS_STEPS * classes)
    try:
        regex = re2.compile(source.encode(), _OPTIONS)
    except re2.error as error:
        scope.spend(_REFUSAL_STEPS)
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        if "too large" in cause:
            cause = f"it needs more than the limit of {MAX_MEMORY_BYTES >> 20} MiB"
        raise ExpressionError(f"{shorten(source, 60)!r} is not a usable RE2 pattern: {shorten(cause, 80)}") from None
    size = regex.programsize
    scope.spend(_COMPILE_STEPS + 2 * size + len(source))
    if _WORDS.fullmatch(source):
        return Pattern(regex, _WORDS_STATES)
    # A Unicode class is a thousand states of which few are live at once. Only `{n}` makes more live than was written.
    return Pattern(regex, size if "{" in source else min(size, len(source) + 1))


def matches(scope: Scope, text: str, pattern: Pattern) -> bool:
    data = text.encode()
    scope.spend(len(data) * pattern.states // _VISITS_PER_STEP)
    return pattern.regex.search(data) is not None
