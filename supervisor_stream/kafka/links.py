"""Links: the sockets between a client and its brokers, which are replaced before they lapse and once they are dead.

A broker may limit a sign-in's life (`connections.max.reauth.ms`, or a token's expiry), and aiokafka does not sign in
again. So a link is replaced before its time is up, once its requests are answered, which keeps them in order. Signing
in again on the same socket would fail on MSK, whenever new AWS credentials bring a new session name.

Like `hooks`, this leans on private parts of aiokafka 0.14, and `tests/kafka/test_hooks.py` checks them.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest

from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.kafka.errors import KafkaFailure

MAX_IDLE_MS = 180_000
"""Load balancers forget an idle connection without a word: Azure's after 240 s, and AWS's after 350 s."""
_USABLE_PART_OF_SESSION = 0.8
# aiokafka's own timeout comes first, for a caller who is still waiting.
_TIMEOUT_SLACK_S = 0.5
_CLOSE_TIMEOUT_S = 1.0
_DRAIN_POLL_S = 0.005
_SIGN_IN_PAUSE_S = 0.1


class BrokerLink(AIOKafkaConnection):  # type: ignore[misc]
    renew_at_ms: int | None = None
    _watchdog: asyncio.TimerHandle | None = None
    _busy_since = 0.0

    def send(self, request: Any, expect_response: bool = True) -> Any:
        # A topic that the broker creates on demand has the wrong partition count and cleanup policy.
        if type(request) is MetadataRequest:
            request._allow_auto_topic_creation = False
        if not self._requests:
            self._busy_since = time.monotonic()
        answer = super().send(request, expect_response)
        if self._watchdog is None:
            self._watch()
        return self._sign_in(answer, steady_ms()) if type(request) is SaslAuthenticateRequest else answer

    def close(self, reason: Any = None, exc: BaseException | None = None) -> Any:
        if self._watchdog is not None:
            self._watchdog.cancel()
        writer, closed = self._writer, super().close(reason, exc)
        if writer is not None:
            # A polite close waits for a peer that may be gone.
            self._loop.call_later(_CLOSE_TIMEOUT_S, lambda: closed.done() or writer.transport.abort())
        return closed

    async def retire(self) -> None:
        while self._requests:
            await asyncio.sleep(_DRAIN_POLL_S)
        self.close(CloseReason.IDLE_DROP)

    def _watch(self) -> None:
        """aiokafka drops a silent link only if the request's own caller is still waiting, and ours give up sooner."""
        self._watchdog = None
        if self._requests:
            silent_s = time.monotonic() - max(self._busy_since, self._last_action)
            if (left_s := self._request_timeout + _TIMEOUT_SLACK_S - silent_s) > 0:
                self._watchdog = self._loop.call_later(left_s, self._watch)
            else:
                self.close(CloseReason.CONNECTION_TIMEOUT)

    async def _sign_in(self, answer: Awaitable[Any], sent_ms: int) -> Any:
        response = await answer
        # A refused token is answered with a reason and no error code, which aiokafka takes for success.
        if self._sasl_mechanism == "OAUTHBEARER" and response.sasl_auth_bytes and not response.error_code:
            raise errors.SaslAuthenticationFailed(response.sasl_auth_bytes.decode(errors="replace"))
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self.renew_at_ms = sent_ms + int(lifetime_ms * _USABLE_PART_OF_SESSION)
        return response


async def open_link(host: str, port: int, **options: Any) -> BrokerLink:
    """Connected and signed in. A token that cannot be had, or is refused, raises a `KafkaFailure`."""
    if tokens := options.get("sasl_oauth_token_provider"):
        await tokens.token()
    link = BrokerLink(host, port, **options)
    try:
        await link.connect()
    except errors.SaslAuthenticationFailed as error:
        if tokens:
            raise tokens.note_refused(f"{host}:{port}", str(error.args[0])) from None
        raise
    if tokens:
        tokens.note_accepted()
    return link


class Client(AIOKafkaClient):  # type: ignore[misc]
    diagnose: Callable[[], Awaitable[None]]
    sasl_options: Callable[[], dict[str, Any]]

    async def bootstrap(self) -> None:
        await self.diagnose()
        await super().bootstrap()

    async def _get_conn(self, node_id: Any, *, group: int = ConnectionGroup.DEFAULT, no_hint: bool = False) -> Any:
        link = self._conns.get((node_id, group))
        if (renew_at_ms := getattr(link, "renew_at_ms", None)) is not None and renew_at_ms <= steady_ms():
            await link.retire()
        if link is not None and link.connected():
            return link
        try:
            async with self._get_conn_lock:
                link = self._conns.get((node_id, group))
                if link is None or not link.connected():
                    link = self._conns[node_id, group] = await self._open(node_id)
                return link
        except KafkaFailure:
            await asyncio.sleep(_SIGN_IN_PAUSE_S)  # it may have failed with no wait, and the caller will be back
        except (OSError, errors.KafkaError):
            pass
        self.force_metadata_update()
        return None

    async def _open(self, node_id: Any) -> BrokerLink:
        if (broker := self.cluster.broker_metadata(node_id)) is None:
            raise errors.StaleMetadata(f"there is no broker {node_id}")
        return await open_link(
            broker.host,
            broker.port,
            client_id=self._client_id,
            request_timeout_ms=self._request_timeout_ms,
            security_protocol=self._security_protocol,
            ssl_context=self._ssl_context,
            on_close=self._on_connection_closed,
            max_idle_ms=MAX_IDLE_MS,
            **self.sasl_options(),
        )
