"""`mcp tools`, `mcp gateway` and `mcp executor`."""

from typing import Annotated

import typer

from supervisor_stream.cli.options import Broker, Prefix
from supervisor_stream.cli.settings import require_key

app = typer.Typer(help="Supervise an unchanged MCP client and server.")

Command = Annotated[
    list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Starts the server, on stdio.", show_default=False)
]
Server = Annotated[
    str, typer.Option(metavar="NAME", help="Your name for the server. Its tools become the actions NAME.TOOL.")
]
ServerUrl = Annotated[str | None, typer.Option(metavar="URL", help="A streamable HTTP server, in place of a command.")]
ServerToken = Annotated[str | None, typer.Option(metavar="FILE", help="Holds a bearer token for that URL.")]
PassEnv = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Repeatable. A variable that the command needs.")
]
Unsigned = Annotated[bool, typer.Option("--unsigned", help="For a processor that runs with --unsigned.")]


@app.command()
def tools(
    server: Server,
    command: Command = None,
    server_url: ServerUrl = None,
    server_token: ServerToken = None,
    pass_env: PassEnv = None,
) -> None:
    """Print a server's tool list as JSON, for the gateway and for `init --from-mcp`.

    Example: supervisor-stream mcp tools --server git -- mcp-server-git > git.tools.json
    """
    import asyncio

    from supervisor_stream.gateways.mcp.catalogue import check_server_name
    from supervisor_stream.gateways.mcp.upstream import Address, fetch_catalogue

    _log_to_stderr()
    address = Address(command or (), pass_env or (), server_url, server_token)
    typer.echo(asyncio.run(fetch_catalogue(check_server_name(server), address)).text().encode(), nl=False)


@app.command()
def gateway(
    tool_list: Annotated[str, typer.Option("--tools", metavar="FILE", help="What `mcp tools` printed.")],
    agent: Annotated[str, typer.Option(metavar="NAME", help="The agent that every call speaks for.")],
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Its tenant.")] = "default",
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Default: a new run at each start.")] = None,
    journal: Annotated[
        str | None, typer.Option(metavar="FILE", help="Keeps open calls. Default: in ~/.local/state.")
    ] = None,
    wait: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            max=86_400,
            metavar="SECONDS",
            help="Until a call is told as PENDING. Default: 4 for a review, 30 for a slow tool.",
        ),
    ] = None,
    http_port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="Serve streamable HTTP on 127.0.0.1, in place of stdio.")
    ] = None,
    broker: Broker = None,
    prefix: Prefix = None,
    worker_key: Annotated[str | None, typer.Option(metavar="FILE", help="The key that signs proposals.")] = None,
    unsigned: Unsigned = False,
) -> None:
    """Be the MCP server that a client connects to. Each tool call becomes a proposal.

    Example: supervisor-stream mcp gateway --tools git.tools.json --agent coder

    It never connects to the real server: `mcp executor` does.
    """
    from supervisor_stream.gateways.mcp import catalogue
    from supervisor_stream.gateways.mcp.gateway import serve
    from supervisor_stream.gateways.mcp.journal import default_path
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.sdk.worker import Worker

    _log_to_stderr()
    offered = catalogue.load(tool_list)
    require_key("worker", worker_key, unsigned)
    connection = Connection.from_env(broker, prefix)
    worker = Worker(agent, tenant, connection=connection, key=worker_key or None, unsigned=unsigned)
    journal = journal or default_path(connection, tenant, agent)
    serve(offered, worker, journal, run=run, wait_s=wait, http_port=http_port)


@app.command()
def executor(
    server: Server,
    command: Command = None,
    server_url: ServerUrl = None,
    server_token: ServerToken = None,
    pass_env: PassEnv = None,
    trust_read_only: Annotated[
        bool, typer.Option("--trust-read-only", help="An error from a tool marked read-only had no effect.")
    ] = False,
    no_effect: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Repeatable; may hold `*`. Its errors had no effect.")
    ] = None,
    call_timeout: Annotated[
        float, typer.Option(min=0.01, max=86_400, metavar="SECONDS", help="Until a call with no result is unknown.")
    ] = 600,
    concurrency: Annotated[int, typer.Option(min=1, help="Calls at once, each from a different run.")] = 16,
    broker: Broker = None,
    prefix: Prefix = None,
    executor_key: Annotated[str | None, typer.Option(metavar="FILE", help="The key that signs outcomes.")] = None,
    unsigned: Unsigned = False,
    web_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, metavar="PORT", help="Serve /healthz and /readyz here.")
    ] = None,
    web_host: Annotated[str, typer.Option(metavar="HOST", help="The address to serve them on.")] = "127.0.0.1",
) -> None:
    """Call an MCP server's tools for the grants that the processor issues.

    Example: supervisor-stream mcp executor --server git -- mcp-server-git --repository .

    NAME is also the executor's name in the policy.
    """
    import asyncio

    from supervisor_stream.gateways.mcp.executor import McpExecutor
    from supervisor_stream.gateways.mcp.upstream import Address, Upstream

    _log_to_stderr()
    address = Address(command or (), pass_env or (), server_url, server_token)
    require_key("executor", executor_key, unsigned)
    served = McpExecutor(
        server,
        Upstream(address),
        trust_read_only=trust_read_only,
        no_effect=no_effect or (),
        call_timeout_s=call_timeout,
        concurrency=concurrency,
        broker=broker,
        prefix=prefix,
        key=executor_key or None,
        unsigned=unsigned,
        health_port=web_port,
        health_host=web_host,
    )
    asyncio.run(served.serve())


def _log_to_stderr() -> None:
    from supervisor_stream.service.logs import log_as_text

    # The MCP library logs a traceback, and the server's own bytes, for each line that it cannot parse.
    log_as_text(tracebacks=False)
