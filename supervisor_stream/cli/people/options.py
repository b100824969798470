"""Options of the commands that call the console."""

from typing import Annotated, Any

import typer


def text(help_text: str, metavar: str = "NAME", panel: str | None = None) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False, rich_help_panel=panel)


ConsoleUrl = Annotated[str | None, text("The console's address.", "URL", "Console")]
Token = Annotated[str | None, text("Your own, from the account page. Prefer the environment.", "TEXT", "Console")]
TokenFile = Annotated[str | None, text("A file that holds the token. It wins over --token.", "FILE", "Console")]
Comment = Annotated[str | None, text("Why. It goes on the audit record.", "TEXT")]
CommandId = Annotated[str | None, text("Only to retry a command that got no answer.", "ID")]
OnlyTenant = Annotated[str | None, text("Only this tenant's.")]
FoundTenant = Annotated[str | None, text("Needed only if several tenants could be meant.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="List at most this many.")]
