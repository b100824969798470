"""Serving an ASGI app, as the console, the sidecar and the MCP gateway do."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Any

import uvicorn

from supervisor_stream.service.health import cannot_listen

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    """Port 0 takes any free one. `option` is how the user chooses another."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise cannot_listen(host, port, error, fix=f"choose another {option}") from None
    # The connections inherit it. Without it, each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class HttpServer(uvicorn.Server):
    def __init__(
        self, app: Callable[..., Any], *, drain_s: int, lifespan: bool = False, proxy_headers: bool = False
    ) -> None:
        """After a stop, requests in progress have `drain_s` to finish."""
        config = uvicorn.Config(
            app,
            lifespan="on" if lifespan else "off",
            ws="none",
            log_config=None,
            # Sign-in codes and links travel in addresses.
            access_log=False,
            server_header=False,
            proxy_headers=proxy_headers,
            timeout_graceful_shutdown=drain_s,
        )
        super().__init__(config)

    @asynccontextmanager
    async def running(self, listener: socket.socket) -> AsyncIterator[asyncio.Task[None]]:
        """Answer requests while the block runs. The task ends when the server has stopped."""
        serving = asyncio.create_task(self.serve([listener]))
        try:
            while not self.started and not serving.done():
                await asyncio.sleep(0.01)
            yield serving
        finally:
            self.should_exit = True
            await serving

    def interrupt(self) -> None:
        """Stop, and end the process's event streams, whose library hooks `handle_exit`. Twice, and nothing drains."""
        self.handle_exit(signal.SIGINT, None)

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        # They belong to the program. uvicorn would raise each again after its stop, and the exit status would not be 0.
        return nullcontext()
