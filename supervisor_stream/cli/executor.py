"""`executor`: an HTTP service as an executor."""

from typing import Annotated

import typer

from supervisor_stream.cli.options import Broker, Prefix
from supervisor_stream.cli.settings import require_key


def executor(
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The `executor:` of its actions in the policy.")],
    to: Annotated[str, typer.Option(metavar="URL", help="The service. Each action is a path below this.")],
    service_token: Annotated[
        str | None, typer.Option(metavar="FILE", help="Holds a bearer token for the service.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Requests at once, each from a different run.")] = 16,
    drain_timeout: Annotated[
        float, typer.Option(min=0, max=86_400, metavar="SECONDS", help="How long a stop waits for answers.")
    ] = 600,
    broker: Broker = None,
    prefix: Prefix = None,
    executor_key: Annotated[str | None, typer.Option(metavar="FILE", help="The key that signs outcomes.")] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="For a processor that runs with --unsigned.")] = False,
    web_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, metavar="PORT", help="Serve /healthz and /readyz here.")
    ] = None,
    web_host: Annotated[str, typer.Option(metavar="HOST", help="The address to serve them on.")] = "127.0.0.1",
) -> None:
    """Run an HTTP service's tools, in any language: each grant is sent once, as POST URL/ACTION.

    Example: supervisor-stream executor --name payments --to http://127.0.0.1:8000/tools

    A 2xx is `succeeded`. A 4xx but 408 and 409, or a request that was never sent, is `failed`. All else is `unknown`.
    """
    require_key("executor", executor_key, unsigned)

    import asyncio

    from supervisor_stream.gateways.http import HttpExecutor
    from supervisor_stream.service.logs import log_as_text

    log_as_text()
    served = HttpExecutor(
        name,
        to,
        token_file=service_token,
        concurrency=concurrency,
        drain_timeout=drain_timeout,
        broker=broker,
        prefix=prefix,
        key=executor_key or None,
        unsigned=unsigned,
        health_port=web_port,
        health_host=web_host,
    )
    asyncio.run(served.serve())
