"""One grant's passage: verify it, run its handler, and report what happened.

Nothing here logs or reports an exception's text, which may quote an argument. Only `Failed` is taken at its word.
"""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from msgspec.structs import replace

from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.connection import BrokerUnreachable
from supervisor_stream.protocol.records import Grant, Outcome, Status
from supervisor_stream.protocol.signatures import BadSignature
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk import tracing, values
from supervisor_stream.sdk.credentials import Credentials
from supervisor_stream.sdk.errors import Failed, InDoubt
from supervisor_stream.sdk.lane import Ticket
from supervisor_stream.sdk.transport import Delivery, ExecutorLink

Handler = Callable[[Grant], Any]

REPORT_FOR_S = 300.0
LAST_REPORT_S = 5.0
_RETRY_S = 0.5
_MAX_ERROR_LENGTH = 2_000

log = logging.getLogger(__name__)


class _Addressee(msgspec.Struct, gc=False):
    executor: str


_read_addressee = msgspec.json.Decoder(_Addressee).decode
_read_grant = codec.decoder(Grant).decode


class Runner:
    def __init__(
        self,
        name: str,
        handlers: Mapping[str | None, Handler],
        credentials: Credentials,
        link: ExecutorLink,
        now_ms: Callable[[], int],
        threads: ThreadPoolExecutor,
    ) -> None:
        """The handler under None takes every action that has no other."""
        self._name, self._handlers, self._credentials = name, handlers, credentials
        self._link, self._now_ms, self._threads = link, now_ms, threads

    def read(self, partition: int, delivery: Delivery, quiet: bool) -> Grant | None:
        """The grant in a record, if it is ours and can be trusted."""
        value = delivery.value or b""
        try:
            if _read_addressee(value).executor != self._name:
                return None
            self._credentials.verify(value, delivery.headers)
            grant = _read_grant(value)
            self._check_place(grant, partition)
        except (BadSignature, ValueError, ArithmeticError, RecursionError) as error:
            if not quiet:
                cause = error if isinstance(error, BadSignature) else "it is not a grant"
                log.error("Refused the record at %s/%d/%d: %s.", topics.APPROVED, partition, delivery.offset, cause)
            return None
        return grant

    async def execute(self, ticket: Ticket) -> bool:
        """Whether the grant is finished with: false if its outcome could not be delivered."""
        grant = ticket.grant
        with tracing.continuing(ticket.traceparent), tracing.executing(grant) as span:
            outcome = await self._outcome(ticket)
            span.set_attribute("supervisor.status", outcome.status)
            if outcome.status != "succeeded":
                tracing.mark_error(span, outcome.status)
            traceparent = tracing.traceparent()
        return await self._report(outcome, traceparent)

    def _check_place(self, grant: Grant, partition: int) -> None:
        if not self._credentials.covers_tenant(grant.tenant):
            raise BadSignature(
                f"this executor's key does not cover the tenant {grant.tenant!r}, so it could not report"
            )
        # On another partition, a copy would reach an executor that has not seen the original.
        key = f"{grant.tenant}/{grant.run}".encode()
        if self._credentials.signed and topics.run_partition(key, self._link.partitions) != partition:
            raise BadSignature("it is not on its run's partition, so the processor did not put it there")

    async def _outcome(self, ticket: Ticket) -> Outcome:
        grant = ticket.grant
        handler = self._handlers.get(grant.action.name, self._handlers.get(None))
        if to_ms(grant.expires_at) <= self._now_ms():
            log.warning("Step %d of %r expired before it could start.", grant.step, grant.id)
            if ticket.doubtful:
                return _outcome(grant, "unknown", error="The grant has expired, and may have been started before.")
            return _outcome(grant, "expired")
        if handler is None:
            error = f"The executor `{self._name}` has no handler for `{grant.action.name}`."
            log.error("%s", visible(error))
            return _outcome(grant, "unknown" if ticket.redelivered else "failed", error=error)
        try:
            result = await self._call(handler, grant)
        except (Failed, InDoubt) as failure:
            error = shorten(str(failure), _MAX_ERROR_LENGTH)
            status: Status = "failed" if isinstance(failure, Failed) else "unknown"
            return _outcome(grant, status, error=visible(error, keep="\n\t") or None)
        except BaseException as error:  # an exit or a cancellation too: the effect may have happened
            kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__)).rstrip()
            log.error("Step %d of %r is unknown: its handler raised %s at\n%s", grant.step, grant.id, kind, frames)
            return _outcome(grant, "unknown", error=f"The handler raised {kind}.")
        return _outcome(grant, "succeeded", result=result)

    async def _call(self, handler: Handler, grant: Grant) -> Any:
        if inspect.iscoroutinefunction(handler):
            return await handler(grant)
        context, loop = contextvars.copy_context(), asyncio.get_running_loop()
        result = await loop.run_in_executor(self._threads, context.run, _call_in_thread, handler, grant)
        return await result if inspect.isawaitable(result) else result

    async def _report(self, outcome: Outcome, traceparent: str | None) -> bool:
        value, task = _encode(outcome), asyncio.current_task()
        try:
            async with asyncio.timeout(LAST_REPORT_S if task and task.cancelling() else REPORT_FOR_S):
                while True:
                    try:
                        signed = self._credentials.sign(topics.OUTCOMES, value, traceparent)
                        await self._link.send(topics.OUTCOMES, outcome.tenant, value, signed)
                    except BrokerUnreachable:
                        await asyncio.sleep(_RETRY_S)
                    else:
                        return True
        except BaseException as error:
            log.error(
                "Step %d of %r ended as `%s`, but that could not be reported. `supervisor-stream resolve` records it.",
                outcome.step,
                outcome.id,
                outcome.status,
            )
            if not isinstance(error, TimeoutError):
                raise
            return False


def _call_in_thread(handler: Handler, grant: Grant) -> Any:
    try:
        return handler(grant)
    except StopIteration as error:  # a future cannot carry this one, and would never finish
        raise RuntimeError("the handler raised StopIteration") from error


def _outcome(grant: Grant, status: Status, *, result: Any = None, error: str | None = None) -> Outcome:
    key = grant.idempotency_key
    return Outcome(
        id=grant.id,
        tenant=grant.tenant,
        step=grant.step,
        status=status,
        result=result,
        error=error,
        idempotency_key=key,
    )


def _encode(outcome: Outcome) -> bytes:
    """The status counts even if the result cannot be carried."""
    try:
        return values.checked(replace(outcome, result=values.plain(outcome.result, "result")))[1]
    except Exception as error:
        cause = str(error) if isinstance(error, Unreadable) else f"converting it raised {type(error).__name__}"
    log.warning("The result of step %d of %r was left out.", outcome.step, outcome.id)
    return codec.encode(replace(outcome, result={"omitted": f"The result was left out, because {cause}."}))
