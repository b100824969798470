"""Putting the console on a port."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from urllib.parse import urlsplit

from supervisor_stream.console.app import build_app
from supervisor_stream.console.service import TRACE_ID, Console
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.service.http import HttpServer
from supervisor_stream.service.signals import on_stop_signal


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
    server = HttpServer(build_app(console), drain_s=int(console.settings.command_timeout_s) + 5, proxy_headers=True)
    with listener:
        async with console.running(), server.running(listener):
            yield


async def serve_until_signalled(console: Console, listener: socket.socket) -> None:
    stop = asyncio.Event()
    with ExitStack() as stack:
        async with serve(console, listener):
            # Only now, so that a signal still ends a start that is waiting for Kafka.
            stack.enter_context(on_stop_signal(stop.set))
            print(f"The console is at {console.settings.url}", flush=True)
            await stop.wait()
