"""Putting the console on a port."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import uvicorn

from supervisor_stream.console.app import build_app
from supervisor_stream.console.service import TRACE_ID, Console
from supervisor_stream.protocol.errors import SupervisorError


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program that the console is part of."""
        yield


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SupervisorError(
            f"The console cannot listen on {host}:{port}: {cause}.", fix="choose another port"
        ) from None
    # The connections inherit it. Without it, each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def public_url(text: str) -> str:
    """An address as browsers spell it in `Origin`."""
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        url, port = urlsplit(""), None
    if url.scheme not in ("http", "https") or not url.hostname or url.path.strip("/") or url.query or url.username:
        raise SupervisorError(
            f"{text!r} cannot be the console's address.",
            fix="give a scheme and a host with no path, as in --url https://supervisor.example.com",
        )
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{url.scheme}://{host}" + ("" if port in (None, {"http": 80, "https": 443}[url.scheme]) else f":{port}")


def trace_template(text: str | None) -> str | None:
    if text and not (text.startswith(("http://", "https://")) and TRACE_ID in text):
        raise SupervisorError(
            f"--trace-url must be an http or https address with {TRACE_ID} in it.",
            fix=f"write it as in --trace-url 'https://jaeger.example.com/trace/{TRACE_ID}'",
        )
    return text


@asynccontextmanager
async def serve(console: Console, listener: socket.socket) -> AsyncIterator[None]:
    """Answer requests while the block runs. `console.ready` turns true once Kafka has been read."""
    config = uvicorn.Config(
        build_app(console),
        lifespan="off",
        ws="none",
        log_config=None,
        # Sign-in codes and links travel in addresses.
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=int(console.settings.command_timeout_s) + 5,
    )
    server = _Server(config)
    with listener:
        async with console.running():
            serving = asyncio.create_task(server.serve([listener]))
            try:
                while not server.started and not serving.done():
                    await asyncio.sleep(0.01)
                yield
            finally:
                server.should_exit = True
                await serving


async def until_signalled() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
