"""Options that many commands share. Give `Broker` and `Prefix` the default None, then call `Connection.from_env`."""

from typing import Annotated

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
