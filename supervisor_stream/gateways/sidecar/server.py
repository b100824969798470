"""The process round the API: its ports, its start and its clean stop."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from supervisor_stream.gateways.sidecar.app import BODY_TIMEOUT_S, App, Relay
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible
from supervisor_stream.service import health

LOOPBACK = "127.0.0.1"
# How long requests in progress may go on after SIGTERM before they are answered 503.
DRAIN_S = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn would raise the signal again after its stop, and the exit status would not be 0.
        yield


def serve(relay: Relay, port: int, web_host: str, web_port: int | None) -> None:
    """Returns after SIGTERM or SIGINT."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    silence_client_logs()
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise SupervisorError(f"Cannot listen on {LOOPBACK}:{port}: {cause}.", fix="choose another --port") from None
    # The connections inherit it. Without it, each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        asyncio.run(_serve(relay, listener, web_host, web_port))


async def _serve(relay: Relay, listener: socket.socket, web_host: str, web_port: int | None) -> None:
    port = listener.getsockname()[1]
    config = uvicorn.Config(
        App(relay, port),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=BODY_TIMEOUT_S + 1,
    )
    server, stop = _Server(config), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    def readiness() -> health.Response:
        # Not Kafka's health: an outage would take every agent's pod out of service, whatever else it does.
        if server.started and not stop.is_set():
            return 200, health.TEXT, b"ok\n"
        return 503, health.TEXT, b"stopping\n" if stop.is_set() else b"connecting to Kafka\n"

    try:
        if web_port is not None:
            routes = {"/healthz": lambda: (200, health.TEXT, b"ok\n"), "/readyz": readiness}
            await health.serve(web_host, web_port, routes)
        await relay.start()
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        print(visible(f"The sidecar for {relay.agent} of {relay.tenant} is at http://{LOOPBACK}:{port}"), flush=True)
        await stop.wait()
        server.should_exit = True
        await asyncio.wait([serving], timeout=DRAIN_S)
    finally:
        await relay.stop()
    await serving
