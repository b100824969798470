"""Printing for people. Everything goes through `visible`, and nothing is read as markup."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import typer

from supervisor_stream.console.answers import Answer
from supervisor_stream.console.shapes import ShownAction
from supervisor_stream.console.wording import duration
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.text import visible
from supervisor_stream.tools.audit.wording import printable_json, table, when

_EXIT_CODES = {"applied": 0, "refused": 1, "undetermined": 3}
_OPENINGS = {"applied": "", "refused": "Refused: ", "undetermined": "Not known to be done: "}


def say(lines: Iterable[str], *, aside: bool = False) -> None:
    """An aside goes to standard error, so that what a program reads stays clean."""
    for line in lines:
        print(visible(line), file=sys.stderr if aside else sys.stdout)


def say_json(value: Any) -> None:
    print(printable_json(encode(value)))


def say_table(heads: Sequence[str], rows: Iterable[Sequence[str]], *, left: int | None = None) -> None:
    cells = [[visible(cell) for cell in row] for row in (heads, *rows)]
    say(line.removeprefix("  ") for line in table(cells, left=len(heads) if left is None else left))


def finish(answer: Answer, retry: str, as_json: bool) -> None:
    """Print what came of a command, and exit accordingly. `retry` is the options that make it the same command."""
    if as_json:
        say_json(answer)
    else:
        say([_OPENINGS[answer.result] + answer.reason + (" (It was sent before.)" if answer.repeated else "")])
        _say_live_grants(answer)
    if answer.unmatched:
        say(
            ["warning: check the spelling. Each option takes one name or glob, not a list."],
            aside=True,
        )
    if answer.result == "undetermined":
        say([f"To find out, run it again with {retry}. It cannot be applied twice."], aside=True)
    raise typer.Exit(_EXIT_CODES[answer.result])


def _say_live_grants(answer: Answer) -> None:
    if (live := answer.live_grants) and live.grants:
        rows = [(g.tenant, g.id, str(g.step), g.action, when(g.expires_at)) for g in live.grants]
        say_table(("TENANT", "PROPOSAL", "STEP", "ACTION", "EXPIRES"), rows)
        say([f"... and {live.count - len(rows):,} more."] if live.count > len(rows) else [])


def value(given: Any) -> str:
    """As JSON, so that text cannot pass for a number or for another argument."""
    return printable_json(encode(given))


def arguments(action: ShownAction) -> dict[str, str]:
    return {name: value(given) for name, given in action.args.items()} | dict.fromkeys(action.hidden, "(sensitive)")


def call(action: ShownAction) -> str:
    return f"{action.name}({', '.join(f'{name}={text}' for name, text in arguments(action).items())})"


def time_left(until: datetime | None) -> str:
    return duration(int((until - datetime.now(UTC)).total_seconds() * 1000)) if until else ""
