"""The gateway on standard input and output, or on streamable HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp.server.stdio import stdio_server

from supervisor_stream.gateways.mcp.gateway import Gateway
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible
from supervisor_stream.sdk.worker import Worker
from supervisor_stream.service.http import LOOPBACK, HttpServer, listen
from supervisor_stream.service.signals import on_stop_signal

_DRAIN_S = 5

log = logging.getLogger(__name__)


async def serve_stdio(gateway: Gateway) -> None:
    async with _connecting(gateway.worker), stdio_server() as (reading, writing):
        await gateway.server.run(reading, writing, gateway.server.create_initialization_options())


async def serve_http(gateway: Gateway, port: int) -> None:
    # Whoever reaches the gateway speaks as its agent, so it is never offered to the network.
    # Given a loopback host, the app refuses other Host and Origin headers, which keeps web pages out.
    server = HttpServer(gateway.server.streamable_http_app(host=LOOPBACK), drain_s=_DRAIN_S, lifespan=True)
    with listen(LOOPBACK, port, "--http-port") as listener, on_stop_signal(server.interrupt):
        async with _connecting(gateway.worker):
            log.info("The gateway is at http://%s:%d/mcp", *listener.getsockname())
            await server.serve([listener])


@asynccontextmanager
async def _connecting(worker: Worker) -> AsyncIterator[None]:
    """Clients seldom start a server a second time, so the gateway serves even while Kafka is away."""

    async def connect() -> None:
        try:
            await worker.start()
        except SupervisorError as error:
            log.warning("%s", visible(str(error), keep="\n"))

    connecting = asyncio.create_task(connect())
    try:
        yield
    finally:
        connecting.cancel()
        await worker.close()
