"""The gateway on standard input and output, or on streamable HTTP."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.stdio import stdio_server

from supervisor_stream.gateways.mcp.gateway import Gateway
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible
from supervisor_stream.sdk.worker import Worker

# Whoever reaches the gateway speaks as its agent, so it is never offered to the network.
LOOPBACK = "127.0.0.1"
_DRAIN_S = 5

log = logging.getLogger(__name__)


async def serve_stdio(gateway: Gateway) -> None:
    async with _connecting(gateway.worker), stdio_server() as (reading, writing):
        await gateway.server.run(reading, writing, gateway.server.create_initialization_options())


async def serve_http(gateway: Gateway, port: int) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise SupervisorError(f"Cannot listen on {LOOPBACK}:{port}: {cause}.", fix="use another --http-port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Given a loopback host, the app refuses other Host and Origin headers, which keeps web pages out.
    app = gateway.server.streamable_http_app(host=LOOPBACK)
    config = uvicorn.Config(app, ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=_DRAIN_S)
    with listener:
        async with _connecting(gateway.worker):
            log.info("The gateway is at http://%s:%d/mcp", *listener.getsockname())
            await uvicorn.Server(config).serve([listener])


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
