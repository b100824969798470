"""The sidecar's HTTP API.

Being able to connect is the only credential, so a web page in a browser on this machine must get nowhere. It
cannot send JSON to another origin without an `Origin` header, nor hide its own name in `Host` by rebinding DNS.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from starlette import requests as http
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from supervisor_stream.gateways.sidecar.openapi import PAGES, describe
from supervisor_stream.gateways.sidecar.refusals import Refused
from supervisor_stream.gateways.sidecar.relay import Relay
from supervisor_stream.gateways.sidecar.requests import OPERATIONS, Request
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import TRACEPARENT
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from supervisor_stream.sdk import tracing
from supervisor_stream.sdk.errors import Unavailable

# For each operation, so that a crowd of waits cannot keep a cancel out.
MAX_WAITING = 256
BODY_TIMEOUT_S = 10

_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_PATHS = {f"/v1/{name}": kind for name, kind in OPERATIONS.items()}
_RESUME = "send the same request again, with this `id` and `created_at`; a new id could run the action twice"


class App:
    def __init__(self, relay: Relay, port: int) -> None:
        self._relay, self._description = relay, describe(port)
        self.waiting: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(http.Request(scope, receive))
        except http.ClientDisconnect:
            return
        except Refused as refusal:
            response = _json(refusal.status, {"error": refusal.body})
            if refusal.status == 405:
                response.headers["Allow"] = "POST" if scope["path"] in _PATHS else "GET"
        except Unavailable as undetermined:
            response = _undetermined(undetermined)
        await response(scope, receive, send)

    async def _respond(self, incoming: http.Request) -> Response:
        if "origin" in incoming.headers:
            raise Refused("forbidden", "The request has an `Origin` header, and web pages may not use the sidecar.")
        if not _LOCAL_HOST.fullmatch(incoming.headers.get("host", "")):
            raise Refused("forbidden", "The `Host` header is not this machine.", "use 127.0.0.1 or localhost")
        path = incoming.scope["path"]
        if path not in _PATHS and path not in PAGES:
            raise Refused("not_found", "There is no such path.", f"use one of {', '.join([*_PATHS, *PAGES])}")
        if incoming.method != (method := "POST" if path in _PATHS else "GET"):
            raise Refused("method_not_allowed", f"{path} takes only {method}.")
        if path in PAGES:
            return _json(200, self._description if path == "/openapi.json" else {"ok": True})
        if self.waiting[path] >= MAX_WAITING:
            raise Refused("busy", f"{MAX_WAITING} requests to {path} are waiting already.", "send it again later")
        self.waiting[path] += 1
        try:
            request = _read(await _body(incoming), _PATHS[path])
            with tracing.continuing(incoming.headers.get(TRACEPARENT)):
                return _json(200, await _while_connected(incoming, self._answer(request)))
        finally:
            self.waiting[path] -= 1

    async def _answer(self, request: Request) -> dict[str, Any]:
        try:
            return await self._relay.answer(request)
        except Unavailable:
            raise
        except SupervisorError as error:
            raise Refused("invalid", error.message, error.fix) from None


async def _body(incoming: http.Request) -> bytes:
    headers = incoming.headers
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refused("not_json", "The content type is not JSON.", "send `Content-Type: application/json`")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refused("not_json", "The body is compressed.", "send it without `Content-Encoding`")
    too_large = Refused("too_large", f"The body is over the limit of {MAX_INPUT_BYTES:,} bytes.")
    if int(headers.get("content-length", 0)) > MAX_INPUT_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in incoming.stream():
                body += chunk
                if len(body) > MAX_INPUT_BYTES:
                    raise too_large
    except TimeoutError:
        raise Refused("too_slow", f"The body did not arrive within {BODY_TIMEOUT_S} s.") from None
    return bytes(body)


def _read(body: bytes, kind: type[Request]) -> Request:
    fix = None
    try:
        value, _ = codec.parse(body)
        if isinstance(value, dict) and value.keys() & {"agent", "tenant"}:
            fix = "leave out `agent` and `tenant`: the sidecar's configuration sets them"
        elif isinstance(value, dict) and "id" not in value:
            fix = "choose an `id`, such as a UUID, and keep it for every retry"
        request: Request = codec.convert(value, kind)
    except codec.Unreadable as cause:
        raise Refused("invalid", f"The body cannot be read: {cause}.", fix) from None
    return request


async def _while_connected(incoming: http.Request, work: Coroutine[Any, Any, dict[str, Any]]) -> dict[str, Any]:
    """A caller that hangs up frees its place. Its proposal is not withdrawn."""
    answer = asyncio.create_task(work)
    hang_up = asyncio.ensure_future(incoming.receive())
    try:
        await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise http.ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        hang_up.cancel()


def _undetermined(error: Unavailable) -> Response:
    fix = error.fix if error.forgotten else _RESUME
    body = {
        "error": {"code": "undetermined", "message": error.message, "fix": fix},
        "id": error.id,
        "created_at": error.created_at,
        "state": error.state,
        "forgotten": error.forgotten,
    }
    response = _json(503, body)
    if not error.forgotten:
        response.headers["Retry-After"] = "1"
    return response


def _json(status: int, value: object) -> Response:
    return Response(codec.encode(value), status, {"Cache-Control": "no-store"}, "application/json")
