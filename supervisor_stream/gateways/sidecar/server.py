"""The process round the API: its ports, its start and its clean stop."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack

from supervisor_stream.gateways.sidecar.app import BODY_TIMEOUT_S, App, Relay
from supervisor_stream.protocol.text import visible
from supervisor_stream.service import health
from supervisor_stream.service.http import LOOPBACK, HttpServer, listen
from supervisor_stream.service.logs import log_as_text
from supervisor_stream.service.signals import on_stop_signal

# How long requests in progress may go on after SIGTERM before they are answered 503.
DRAIN_S = 5


def serve(relay: Relay, port: int, web_host: str, web_port: int | None) -> None:
    """Returns after SIGTERM or SIGINT."""
    log_as_text(logging.WARNING)
    with listen(LOOPBACK, port) as listener:
        asyncio.run(_serve(relay, listener, web_host, web_port))


async def _serve(relay: Relay, listener: socket.socket, web_host: str, web_port: int | None) -> None:
    port = listener.getsockname()[1]
    server, stop = HttpServer(App(relay, port), drain_s=BODY_TIMEOUT_S + 1), asyncio.Event()

    def why_not_ready() -> str | None:
        # Not Kafka's health: an outage would take every agent's pod out of service, whatever else it does.
        return "stopping" if stop.is_set() else None if server.started else "connecting to Kafka"

    async with AsyncExitStack() as stack:
        stack.enter_context(on_stop_signal(stop.set))
        try:
            if web_port is not None:
                await health.serve(web_host, web_port, health.probes(lambda: None, why_not_ready))
            await relay.start()
            serving = await stack.enter_async_context(server.running(listener))
            serving.add_done_callback(lambda _: stop.set())
            url = f"http://{LOOPBACK}:{port}"
            print(visible(f"The sidecar for {relay.agent} of {relay.tenant} is at {url}"), flush=True)
            await stop.wait()
            server.should_exit = True
            await asyncio.wait([serving], timeout=DRAIN_S)
        finally:
            await relay.stop()  # before the server's end, since this is what answers the requests that still wait
