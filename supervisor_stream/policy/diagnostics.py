"""Mistakes in a file: where, what, and what to do. Text and JSON come from one object."""

import difflib
import heapq
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import shorten, visible

MAX_DIAGNOSTICS = 200
"""Of each severity. More than this is one mistake repeated, and looking for near names is slow."""


@dataclass(frozen=True, slots=True)
class Diagnostic:
    file: str
    line: int
    severity: Literal["error", "warning"]
    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        label = self.code if self.severity == "error" else f"warning: {self.code}"
        return visible(f"{self.file}:{self.line}: {label}: {self.message}") + "\n  fix: " + visible(self.fix)

    def to_json(self) -> dict[str, Any]:
        # A file's name need not be valid Unicode, and JSON must be.
        return asdict(self) | {"file": visible(self.file)}


class PolicyError(SupervisorError):
    """A file does not load. `diagnostics` has every mistake that was found, in line order."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = list(diagnostics)


class Report:
    """Collects the diagnostics of one file."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.odd_spaces: dict[int, str] = {}
        """By line, a character that only looks like a space, as pasted from a web page."""
        # Dicts as ordered sets: an alias repeats its anchor's mistakes.
        self._errors: dict[Diagnostic, None] = {}
        self._warnings: dict[Diagnostic, None] = {}

    def error(self, line: int, code: str, message: str, fix: str) -> None:
        if len(self._errors) >= MAX_DIAGNOSTICS:
            message = f"stopped after {MAX_DIAGNOSTICS} mistakes"
            last = Diagnostic(self.file, line, "error", "too-many-errors", message, "put these right, then check again")
            raise PolicyError([*_by_line(self._errors), last])
        # YAML often notices a line late.
        for suspect in (line, line - 1) if code == "syntax" else (line,):
            if odd := self.odd_spaces.get(suspect):
                fix = f"line {suspect} has U+{ord(odd):04X}, which is not an ordinary space, so retype it; or {fix}"
                break
        self._errors[Diagnostic(self.file, line, "error", code, message, fix)] = None

    def warn(self, line: int, code: str, message: str, fix: str) -> None:
        if not self.is_full:
            self._warnings[Diagnostic(self.file, line, "warning", code, message, fix)] = None

    def fatal(self, line: int, code: str, message: str, fix: str) -> PolicyError:
        """The error to raise for a mistake that makes the rest of the file unreadable."""
        self.error(line, code, message, fix)
        return PolicyError(_by_line(self._errors))

    def raise_errors(self) -> None:
        if self._errors:
            raise PolicyError(_by_line(self._errors))

    @property
    def has_errors(self) -> bool:
        return bool(self._errors)

    @property
    def error_count(self) -> int:
        return len(self._errors)

    @property
    def is_full(self) -> bool:
        """Whether more warnings would be dropped."""
        return len(self._warnings) >= MAX_DIAGNOSTICS

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return _by_line([*self._errors, *self._warnings])


def _by_line(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda diagnostic: diagnostic.line)


def quote(text: str) -> str:
    return f"`{shorten(text, 80)}`"


def listing(names: Iterable[str], limit: int = 16) -> str:
    quoted = [quote(name) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    folded = {candidate.lower(): candidate for candidate in known}
    wanted = name[:80].lower()
    # difflib is slow over a thousand similar names, so it sees only those that share the most letter pairs.
    pairs = [wanted[at : at + 2] for at in range(len(wanted))]
    likely = heapq.nlargest(50, folded, key=lambda candidate: sum(map(candidate.__contains__, pairs)))
    close = difflib.get_close_matches(wanted, likely, n=1, cutoff=likeness)
    return folded[close[0]] if close else None


def respell(name: str, known: Iterable[str], otherwise: str, likeness: float = 0.6) -> str:
    """The fix for a name that is not known."""
    close = nearest(name, known, likeness)
    return otherwise if close is None else f"change it to {quote(close)}"
