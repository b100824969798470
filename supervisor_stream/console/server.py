"""The console on a port: its routes, the headers on every response, and how errors are shown."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from supervisor_stream.console import api, auth
from supervisor_stream.console.access import Denied
from supervisor_stream.console.backend import TRACE_ID, Console
from supervisor_stream.console.oidc import LOOPBACK_HOSTS
from supervisor_stream.console.pages.routes import ROUTES
from supervisor_stream.console.pages.signin import turn_down
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.service.http import HttpServer
from supervisor_stream.service.signals import on_stop_signal

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    # With `no-referrer`, browsers send `Origin: null` on a form's post.
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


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
    server = HttpServer(_build_app(console), drain_s=int(console.settings.command_timeout_s) + 5, proxy_headers=True)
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


def _build_app(console: Console) -> ASGIApp:
    routes = [
        Route("/healthz", _alive),
        Route("/readyz", _ready),
        Mount("/api/v1", routes=api.ROUTES),
        *ROUTES,
    ]
    app = Starlette(routes=routes, exception_handlers={Denied: _turn_down, HTTPException: _turn_down})
    app.state.console = console
    return _Guard(app, loopback_only=console.provider is None)


class _Guard:
    def __init__(self, app: ASGIApp, *, loopback_only: bool) -> None:
        self._app, self._loopback_only = app, loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        app = self._app
        # A page elsewhere can point its own name at 127.0.0.1, but cannot change the name that it sends.
        if self._loopback_only and scope["type"] == "http" and _host(scope) not in LOOPBACK_HOSTS:
            app = PlainTextResponse("This console answers only as 127.0.0.1 or localhost.\n", 421)
        await app(scope, receive, send_with_headers)


def _host(scope: Scope) -> str | None:
    try:
        return urlsplit("//" + Headers(scope=scope).get("host", "")).hostname
    except ValueError:
        return None


async def _alive(request: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _ready(request: Request) -> Response:
    """It stays ready when Kafka goes, because a console that says so is more use than a proxy's error page."""
    ready = auth.console_of(request).ready
    return PlainTextResponse("ok\n" if ready else "reading Kafka\n", 200 if ready else 503)


async def _turn_down(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Denied(
            error.status_code, "There is nothing at this address." if error.status_code == 404 else error.detail
        )
    assert isinstance(error, Denied)
    if not request.url.path.startswith("/api/"):
        return turn_down(request, error)
    response = api.json_response({"error": error.message}, error.status)
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
