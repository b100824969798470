"""The sidecar's server: it refuses a request, or hands it to its worker.

Being able to connect is the only credential, so a web page in a browser on this machine must get nowhere. It
cannot send JSON to another origin without an `Origin` header, nor hide its own name in `Host` by rebinding DNS.
"""

import asyncio
import logging
import re
import socket
from collections import Counter
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from starlette import requests as http
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from supervisor_stream.gateways.sidecar.api import (
    OPERATIONS,
    PAGES,
    REFUSALS,
    AgentRequest,
    Call,
    Cancel,
    ErrorCause,
    ProposalRequest,
    Propose,
    Refusal,
    Undetermined,
    Wait,
    describe,
    whole_reply,
)
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import TRACEPARENT
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from supervisor_stream.protocol.records import Reply
from supervisor_stream.protocol.text import visible
from supervisor_stream.sdk import tracing
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.worker import Worker
from supervisor_stream.sdk.worker.proposals import Options
from supervisor_stream.service import health
from supervisor_stream.service.http import LOOPBACK, HttpServer, listen
from supervisor_stream.service.logs import log_as_text
from supervisor_stream.service.models import validate
from supervisor_stream.service.signals import on_stop_signal

# For each operation, so that a crowd of waits cannot keep a cancel out.
MAX_WAITING = 256
BODY_TIMEOUT_S = 10

_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_RESUME = "send the same request again, with this `id` and `created_at`; a new id could run the action twice"
# How long requests in progress may go on after SIGTERM before they are answered 503.
DRAIN_S = 5


class Relay(Worker):
    """A worker that takes the sidecar's requests."""

    stopped = False

    async def stop(self) -> None:
        """Unlike after `close`, a later request does not connect again."""
        self.stopped = True
        await self.close()

    async def answer(self, request: AgentRequest) -> Struct:
        """Raises `Unavailable`, or `SupervisorError` if the request was not sent."""
        if isinstance(request, Call | Propose):
            reply, created_at = await self._relay_proposal(request)
        else:
            reply, created_at = await self._relay_query(request)
        return whole_reply(reply, created_at)

    async def _relay_proposal(self, request: Call | Propose) -> tuple[Reply, datetime | None]:
        if isinstance(request, Propose):
            actions = [(action.name, action.args) for action in request.actions]
        else:
            actions = [(request.action, request.args)]
        watch, draft = self._draft(actions, _options(request))
        self._refuse_if_stopped(request.id, draft.proposal.created_at)
        reply = await self._propose(watch, draft, request.timeout, "end" if isinstance(request, Call) else "verdict")
        return reply, draft.proposal.created_at

    async def _relay_query(self, request: AgentRequest) -> tuple[Reply, datetime | None]:
        created_at = self._first_times.of(request.id, request.created_at)
        self._refuse_if_stopped(request.id, created_at)
        op: Literal["status", "cancel"] = "cancel" if isinstance(request, Cancel) else "status"
        reply = await self._query(
            op, request.id, created_at, request.timeout, "end" if isinstance(request, Wait) else "answer"
        )
        return reply, created_at

    def _refuse_if_stopped(self, id: str, created_at: datetime | None) -> None:
        if self.stopped:
            raise Unavailable(
                f"The proposal {id!r} is undetermined: the sidecar is stopping.", id=id, created_at=created_at
            )


def _options(request: ProposalRequest) -> Options:
    return Options(
        id=request.id,
        run=request.run,
        branch=request.branch,
        intent=request.intent,
        context=request.context,
        task=request.task,
        created_at=request.created_at,
        timeout=request.timeout,
    )


class _Refused(Exception):
    """The request was not sent to Kafka."""

    def __init__(self, code: str, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.status, self.body = REFUSALS[code][0], Refusal(ErrorCause(code, message, fix))


class App:
    def __init__(self, relay: Relay, port: int) -> None:
        self._relay, self._description = relay, describe(port)
        self.waiting: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(http.Request(scope, receive))
        except http.ClientDisconnect:
            return
        except _Refused as refusal:
            response = _json(refusal.status, refusal.body)
            if refusal.status == 405:
                response.headers["Allow"] = "POST" if scope["path"] in OPERATIONS else "GET"
        except Unavailable as undetermined:
            response = _undetermined(undetermined)
        await response(scope, receive, send)

    async def _respond(self, incoming: http.Request) -> Response:
        if "origin" in incoming.headers:
            raise _Refused("forbidden", "The request has an `Origin` header, and web pages may not use the sidecar.")
        if not _LOCAL_HOST.fullmatch(incoming.headers.get("host", "")):
            raise _Refused("forbidden", "The `Host` header is not this machine.", "use 127.0.0.1 or localhost")
        path = incoming.scope["path"]
        if path not in OPERATIONS and path not in PAGES:
            raise _Refused("not_found", "There is no such path.", f"use one of {', '.join([*OPERATIONS, *PAGES])}")
        if incoming.method != (method := "POST" if path in OPERATIONS else "GET"):
            raise _Refused("method_not_allowed", f"{path} takes only {method}.")
        if path in PAGES:
            return _json(200, self._description if path == "/openapi.json" else {"ok": True})
        if self.waiting[path] >= MAX_WAITING:
            raise _Refused("busy", f"{MAX_WAITING} requests to {path} are waiting already.", "send it again later")
        self.waiting[path] += 1
        try:
            request = _read(await _body(incoming), OPERATIONS[path])
            with tracing.continuing(incoming.headers.get(TRACEPARENT)):
                return _json(200, await _while_connected(incoming, self._answer(request)))
        finally:
            self.waiting[path] -= 1

    async def _answer(self, request: AgentRequest) -> Struct:
        try:
            return await self._relay.answer(request)
        except Unavailable:
            raise
        except SupervisorError as error:
            raise _Refused("invalid", error.message, error.fix) from None


async def _body(incoming: http.Request) -> bytes:
    headers = incoming.headers
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise _Refused("not_json", "The content type is not JSON.", "send `Content-Type: application/json`")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise _Refused("not_json", "The body is compressed.", "send it without `Content-Encoding`")
    too_large = _Refused("too_large", f"The body is over the limit of {MAX_INPUT_BYTES:,} bytes.")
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
        raise _Refused("too_slow", f"The body did not arrive within {BODY_TIMEOUT_S} s.") from None
    return bytes(body)


def _read(body: bytes, kind: type[AgentRequest]) -> AgentRequest:
    fix = None
    try:
        value, _ = codec.parse(body)
        if isinstance(value, dict) and value.keys() & {"agent", "tenant"}:
            fix = "leave out `agent` and `tenant`: the sidecar's configuration sets them"
        elif isinstance(value, dict) and "id" not in value:
            fix = "choose an `id`, such as a UUID, and keep it for every retry"
        return validate(kind, value)
    except codec.Unreadable as cause:
        raise _Refused("invalid", f"The body cannot be read: {cause}.", fix) from None


async def _while_connected(incoming: http.Request, work: Coroutine[Any, Any, Struct]) -> Struct:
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
    cause = ErrorCause("undetermined", error.message, fix)
    response = _json(503, Undetermined(cause, error.id, error.created_at, error.state, error.forgotten))
    if not error.forgotten:
        response.headers["Retry-After"] = "1"
    return response


def _json(status: int, value: object) -> Response:
    return Response(codec.encode(value), status, {"Cache-Control": "no-store"}, "application/json")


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
