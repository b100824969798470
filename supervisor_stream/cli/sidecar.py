"""`sidecar`: the worker's calls over HTTP on localhost."""

from typing import Annotated

import typer

from supervisor_stream.cli.options import Broker, Prefix
from supervisor_stream.cli.settings import require_key
from supervisor_stream.protocol.errors import SupervisorError


def sidecar(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="The agent that every request speaks for.")] = None,
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Its tenant.")] = "default",
    broker: Broker = None,
    prefix: Prefix = None,
    worker_key: Annotated[str | None, typer.Option(metavar="FILE", help="The key that signs proposals.")] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="For a processor that runs with --unsigned.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The API's port, always on 127.0.0.1.")] = 7400,
    web_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, metavar="PORT", help="Serve only /healthz and /readyz here too.")
    ] = None,
    web_host: Annotated[str, typer.Option(metavar="HOST", help="The address to serve them on.")] = "127.0.0.1",
    openapi: Annotated[bool, typer.Option("--openapi", help="Only print the API's OpenAPI description.")] = False,
) -> None:
    """Offer a worker's calls over HTTP on localhost, for an agent in any language.

    Example: supervisor-stream sidecar --agent support-7 --tenant acme --broker kafka:9092 --worker-key worker.key

    Every process that can reach its port speaks as that agent, so give each agent a pod or a machine of its own.
    """
    if openapi:
        import orjson

        from supervisor_stream.gateways.sidecar.api import describe

        typer.echo(orjson.dumps(describe(port), option=orjson.OPT_INDENT_2))
        return
    if not agent:
        raise SupervisorError("The sidecar has no agent to speak for.", fix="pass --agent NAME or set SUPERVISOR_AGENT")
    require_key("worker", worker_key, unsigned)

    from supervisor_stream.gateways.sidecar.server import Relay, serve

    relay = Relay(agent, tenant, broker=broker, prefix=prefix, key=worker_key or None, unsigned=unsigned)
    serve(relay, port, web_host, web_port)
