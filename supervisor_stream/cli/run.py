"""`run`: the processor."""

from typing import Annotated

import typer

from supervisor_stream.cli.options import Broker, Prefix
from supervisor_stream.protocol.errors import SupervisorError


def run(
    policy: Annotated[str, typer.Option(metavar="FILE", help="The policy. Changes are picked up while running.")],
    broker: Broker = None,
    prefix: Prefix = None,
    web_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, metavar="PORT", help="Serve /healthz, /readyz and /metrics.")
    ] = None,
    web_host: Annotated[str, typer.Option(metavar="HOST", help="The address to serve them on.")] = "127.0.0.1",
    keyring: Annotated[
        str | None, typer.Option(metavar="FILE", help="The keyring. Changes are picked up while running.")
    ] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="Verify no input and sign no grant.")] = False,
    session_timeout: Annotated[
        float,
        typer.Option(
            min=1, max=1800, metavar="SECONDS", help="How long this processor may be silent before others take over."
        ),
    ] = 6,
) -> None:
    """Run the processor, which judges proposals until it is stopped.

    Example: supervisor-stream run --policy policy.yaml --broker localhost:9092 --keyring keyring.json

    Start several with the same options to share the partitions; any beyond their number stand by.
    """
    from supervisor_stream.kafka.connection import Connection

    if not keyring and not unsigned:
        raise SupervisorError(
            "There is no keyring, so the processor could not tell who sent an input.",
            fix="make one with `supervisor-stream keys init` and pass --keyring FILE, or pass --unsigned to try things",
        )
    connection = Connection.from_env(broker, prefix)

    from supervisor_stream.processor.main import serve
    from supervisor_stream.processor.processor import ProcessorSettings

    serve(ProcessorSettings(connection, policy, keyring or None, session_timeout), web_host, web_port)
