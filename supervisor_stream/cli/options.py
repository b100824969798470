"""Options that many commands share. Give `Broker` and `Prefix` the default None, then call `Connection.from_env`."""

from typing import Annotated, Any

import typer

Broker = Annotated[
    str | None,
    typer.Option(
        "--broker",
        metavar="HOST:PORT",
        help="Kafka's address; commas between several. TLS and SASL come from SUPERVISOR_KAFKA_*.",
        show_default=False,
    ),
]
Prefix = Annotated[
    str | None,
    typer.Option("--prefix", help="Put before every topic, group and transactional id.", show_default=False),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def text(help_text: str, metavar: str = "NAME", panel: str | None = None) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False, rich_help_panel=panel)


# Of the commands that call the console.
ConsoleUrl = Annotated[str | None, text("The console's address.", "URL", "Console")]
Token = Annotated[str | None, text("Your own, from the account page. Prefer the environment.", "TEXT", "Console")]
TokenFile = Annotated[str | None, text("A file that holds the token. It wins over --token.", "FILE", "Console")]
Comment = Annotated[str | None, text("Why. It goes on the audit record.", "TEXT")]
CommandId = Annotated[str | None, text("Only to retry a command that got no answer.", "ID")]
OnlyTenant = Annotated[str | None, text("Only this tenant's.")]
FoundTenant = Annotated[str | None, text("Needed only if several tenants could be meant.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="List at most this many.")]
