"""Showing who did what, a line at a time."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.records import Action
from supervisor_stream.protocol.text import visible

_COLOURS = {"approved": "green", "succeeded": "green", "escalated": "yellow", "revise": "cyan", "blocked": "red"}


def spell(action: Action) -> str:
    return f"{action.name}({', '.join(f'{name}={encode(value).decode()}' for name, value in action.args.items())})"


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def note(self, text: str) -> None:
        self._console.print(Text(text, "dim"))

    def heading(self, text: str) -> None:
        self._console.print(Text(f"\n{text}", "bold"))

    def say(self, who: str, verb: str, *lines: str) -> None:
        row = Table.grid(padding=(0, 1))
        row.add_column(width=12)
        row.add_column(width=9)
        row.add_column(overflow="fold")
        style = f"bold {_COLOURS[verb]}" if verb in _COLOURS else ""
        row.add_row(Text(f"  {who}", "dim"), Text(verb, style), Text("\n".join(map(visible, lines))))
        self._console.print(row)
