"""An executor whose handlers are the paths of an HTTP service.

A request is sent once. A step is `failed` only if it was never sent, or the service says that it refused it.
"""

import asyncio
import json
import logging
import os
import secrets
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from supervisor_stream.gateways.endpoints import check_url, read_token
from supervisor_stream.protocol import parts
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_RESULT_BYTES
from supervisor_stream.protocol.records import Grant
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.sdk import tracing
from supervisor_stream.sdk.errors import Failed, InDoubt
from supervisor_stream.sdk.executor import Executor

_CONNECT_S = 10.0
# A request that crosses the service's closing of an idle connection is `unknown`. gunicorn's 2 s is the shortest.
_IDLE_S = 1.0
# A timeout and a conflict: the service may have begun this request, or done it before.
_UNSURE = (408, 409)
_BEGINNING_BYTES = 16 * 1024
_MAX_ERROR_LENGTH = 1_500

log = logging.getLogger(__name__)


class HttpExecutor(Executor):
    def __init__(self, name: str, url: str, *, token_file: str | None = None, **options: Any) -> None:
        check_url(url, "--to", "--service-token", has_token=token_file is not None)
        try:
            self._url = URL(url)
        except ValueError:
            raise SupervisorError("--to is not an HTTP URL.", fix="check its host's name") from None
        if token_file is not None:
            read_token(token_file)
        self._token_file = token_file
        super().__init__(name, **options)
        self.fallback(self._post)

    async def serve(self) -> None:
        # `concurrency` is the only limit. One tenant's cookie must not go out with another's call.
        connections = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S)
        async with aiohttp.ClientSession(connector=connections, cookie_jar=aiohttp.DummyCookieJar()) as self._session:
            await self.run()

    async def _post(self, grant: Grant) -> Any:
        url, token = self._url_of(grant.action.name), self._token()
        # Sooner than the action's timeout, which cannot tell that nothing was sent.
        patience = aiohttp.ClientTimeout(connect=min(_CONNECT_S, grant.timeout_ms / 2_000))
        try:
            # aiohttp sends only idempotent methods again.
            async with self._session.post(
                url, data=encode(grant.args), headers=_headers(grant, token), timeout=patience, allow_redirects=False
            ) as response:
                if 200 <= response.status < 300:
                    return _result(response, await _body(response, MAX_RESULT_BYTES))
                raise await _refusal(response, token)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            log.error("The service at %s cannot be reached: %s.", self._url.origin(), _cause(error))
            raise Failed(f"The service `{self.name}` cannot be reached, so the request was not sent.") from None
        except aiohttp.ClientError as error:
            raise InDoubt(f"The service gave no whole answer: {_cause(error)}.") from None

    def _url_of(self, action: str) -> URL:
        # Escaping is not enough: many servers and proxies undo it before they route.
        if "/" in action or "\\" in action or not action.strip(". "):
            raise Failed(f"The name `{action}` is not one part of a path, so the request was not sent.")
        path = f"{self._url.raw_path.rstrip('/')}/{quote(action, safe=':@')}"
        return self._url.with_path(path, encoded=True, keep_query=True)

    def _token(self) -> str | None:
        try:
            return None if self._token_file is None else read_token(self._token_file)
        except SupervisorError as error:
            log.error("%s", visible(error.message))
            raise Failed(f"The token for `{self.name}` cannot be read, so the request was not sent.") from None


def _headers(grant: Grant, token: str | None) -> dict[str, str]:
    names = {"Id": grant.id, "Tenant": grant.tenant, "Agent": grant.agent, "Run": grant.run}
    headers = {f"Supervisor-{header}": quote(name, safe=":@/") for header, name in names.items()}
    return headers | {
        "Content-Type": "application/json",
        "Accept": "application/json, */*;q=0.5",
        "Idempotency-Key": grant.idempotency_key,
        # With no trace to continue, one begins here. Marked as not sampled, it would silence the service's own spans.
        "traceparent": tracing.traceparent() or f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01",
        **({"Authorization": f"Bearer {token}"} if token else {}),
    }


async def _body(response: aiohttp.ClientResponse, limit_bytes: int) -> bytes:
    """One byte more than the limit, if there is more."""
    try:
        return await response.content.readexactly(limit_bytes + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


def _result(response: aiohttp.ClientResponse, body: bytes) -> Any:
    if not body:
        return None
    if len(body) > MAX_RESULT_BYTES:
        beginning = _text(response, body[:_BEGINNING_BYTES], "replace")
        return parts.note(f"it is over the limit of {MAX_RESULT_BYTES:,} bytes", beginning)
    try:
        text = _text(response, body, "replace" if response.content_type.startswith("text/") else "strict")
    except UnicodeError:
        return body
    if response.content_type.endswith(("/json", "+json")) or "Content-Type" not in response.headers:
        with suppress(ValueError, ArithmeticError, RecursionError):
            return json.loads(text, parse_float=Decimal)
    return text


def _text(response: aiohttp.ClientResponse, body: bytes, errors: str) -> str:
    try:
        text = body.decode(response.charset or "utf-8", errors)
    except LookupError:
        text = body.decode("utf-8", errors)
    return text.removeprefix("\ufeff")


async def _refusal(response: aiohttp.ClientResponse, token: str | None) -> Failed | InDoubt:
    """Only a 4xx's body is written for the caller. A 5xx's may be a stack trace, with the service's secrets."""
    status = response.status
    if 300 <= status < 400:
        return InDoubt(f"The service answered {status}. A redirect is never followed.")
    if not 400 <= status < 500:
        return InDoubt(f"The service answered {status}.")
    said = ""
    with suppress(aiohttp.ClientError, UnicodeError):
        said = _text(response, await _body(response, _BEGINNING_BYTES), "replace").strip()
    said = shorten(said.replace(token, "[token]") if token else said, _MAX_ERROR_LENGTH)
    return (InDoubt if status in _UNSURE else Failed)(f"The service answered {status}{f': {said}' if said else '.'}")


def _cause(error: aiohttp.ClientError) -> str:
    """Not aiohttp's own text, which quotes the URL and the service's bytes."""
    if isinstance(error, TimeoutError):
        return "it did not accept a connection in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'no reason')})"
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
        return str(error.strerror)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ClientConnectionError):
        return "the connection was closed"
    return "its body was cut short or damaged" if isinstance(error, aiohttp.ClientPayloadError) else "it was not HTTP"
