"""A tiny HTTP server for probes and scrapes: one GET for each connection, answered from memory."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus

from supervisor_stream.protocol.errors import SupervisorError

Response = tuple[int, str, bytes]
"""Status, content type and body."""
WhyNot = Callable[[], str | None]

TEXT = "text/plain; charset=utf-8"
_MAX_HEAD_BYTES = 16 * 1024
_MAX_CONNECTIONS = 256
_EXCHANGE_TIMEOUT_S = 10

log = logging.getLogger(__name__)


async def serve(host: str, port: int, routes: Mapping[str, Callable[[], Response]]) -> asyncio.Server:
    """Start answering `routes`, by path. The caller closes the server."""
    clients: set[asyncio.StreamWriter] = set()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(writer)
        try:
            if len(clients) <= _MAX_CONNECTIONS:
                with suppress(OSError, asyncio.IncompleteReadError):
                    async with asyncio.timeout(_EXCHANGE_TIMEOUT_S):
                        writer.write(await _respond(reader, routes))
                        writer.close()
                        await writer.wait_closed()
        finally:
            clients.discard(writer)
            writer.transport.abort()

    try:
        return await asyncio.start_server(answer, host, port, limit=_MAX_HEAD_BYTES)
    except (OSError, OverflowError) as error:
        raise cannot_listen(host, port, error, fix="choose another port, or stop what is using this one") from None


def cannot_listen(host: str, port: int, error: OSError | OverflowError, *, fix: str) -> SupervisorError:
    number = getattr(error, "errno", None) or 0
    cause = os.strerror(number).lower() if number > 0 else str(error).partition(" (while")[0].rstrip(".")
    return SupervisorError(f"Cannot listen on {host}:{port}: {cause}.", fix=fix)


def probes(why_not_healthy: WhyNot, why_not_ready: WhyNot) -> dict[str, Callable[[], Response]]:
    """The routes `/healthz` and `/readyz`: 200 and `ok`, or 503 and the reason."""

    def answer(problem: str | None) -> Response:
        return 503 if problem else 200, TEXT, f"{problem or 'ok'}\n".encode()

    return {"/healthz": lambda: answer(why_not_healthy()), "/readyz": lambda: answer(why_not_ready())}


async def _respond(reader: asyncio.StreamReader, routes: Mapping[str, Callable[[], Response]]) -> bytes:
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except asyncio.LimitOverrunError:
        return _spell(_plain(431))
    words = head.partition(b"\r\n")[0].decode("latin-1").split(" ")
    if len(words) != 3 or not words[2].startswith("HTTP/1."):
        return _spell(_plain(400))
    method, path = words[0], words[1].partition("?")[0]
    if method not in ("GET", "HEAD"):
        return _spell(_plain(405))
    try:
        response = routes[path]() if path in routes else _plain(404)
    except Exception:
        log.exception("The route %s failed.", path)
        response = _plain(500)
    return _spell(response, with_body=method == "GET")


def _plain(status: int) -> Response:
    return status, TEXT, f"{HTTPStatus(status).phrase}\n".encode()


def _spell(response: Response, *, with_body: bool = True) -> bytes:
    status, content_type, body = response
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + (body if with_body else b"")
