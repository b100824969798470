"""Spelling numbers, times and values for a terminal. Whoever prints a line passes it through `visible`."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from supervisor_stream.protocol.audit import BudgetWarning
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.text import is_hidden, shorten
from supervisor_stream.protocol.times import spell, to_ms
from supervisor_stream.tools.audit.log import LogSelection


def when(time: datetime) -> str:
    return spell(to_ms(time))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def value_text(value: Any, limit: int = 400) -> str:
    return shorten(canonical(value).decode(), limit)


def warning_text(warning: BudgetWarning) -> str:
    name = warning.budget + (f" {value_text(warning.key)}" if warning.key else "")
    what = "is near its limit" if warning.event == "near" else "has begun to refuse calls"
    return f"The budget {name} {what}: {value_text(warning.used)} of {value_text(warning.limit)} is used."


def selection_text(selection: LogSelection) -> str:
    parts = [f"the tenant {name}" for name in selection.tenants]
    bounds = (("from", selection.since), ("before", selection.until))
    return ", ".join(parts + [f"{word} {when(time)}" for word, time in bounds if time])


def printable_json(value: bytes) -> str:
    """The same JSON value on one line, with the characters that a terminal would obey or hide escaped."""
    text = value.decode(errors="replace")
    if text.isascii() and text.isprintable():
        return text
    # In JSON these three can only be white space, and any other hidden character only part of a string.
    return "".join(" " if c in "\t\r\n" else json.dumps(c)[1:-1] if is_hidden(c) else c for c in text)


def table(rows: Sequence[Sequence[str]], *, left: int = 1) -> Iterator[str]:
    """The first `left` columns are aligned left, and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        yield ("  " + "  ".join(cells)).rstrip()
