"""Running one grant: verify it, call its handler, and report what happened.

Nothing here logs or reports an exception's text, which may quote an argument. Only `Failed` is taken at its word.
"""

import asyncio
import contextvars
import inspect
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor as Threads
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import msgspec

from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant, Joined, Outcome, Recall, Status
from supervisor_stream.protocol.seals import BadSeal
from supervisor_stream.protocol.signatures import BadSignature
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.sdk import tracing
from supervisor_stream.sdk.credentials import Credentials
from supervisor_stream.sdk.errors import Failed, InDoubt
from supervisor_stream.sdk.executor.queue import QueuedGrant
from supervisor_stream.sdk.executor.results import records_of
from supervisor_stream.sdk.transport import NOTICE, Delivery, ExecutorLink, OnFailure

Handler = Callable[[Grant], Any]
Objection = Callable[[], Awaitable[Outcome | None]]

REPORT_FOR_S = 300.0
LAST_REPORT_S = 5.0
_RETRY_S = 0.5
# How long a handler that a stop has cancelled may take to say how it ended.
_UNWIND_S = 1.0
# Past the number that fails the health probe, in case nothing acts on that. Each may hold a thread.
_SPARE_STUCK = 1_000
_MAX_ERROR_LENGTH = 2_000

log = logging.getLogger(__name__)
T = TypeVar("T")


class Postponed(Exception):
    """The grant has not started, and is to wait again."""


class _Addressee(msgspec.Struct, gc=False):
    executor: str
    joined: str | None = None
    tenant: str = ""


_read_addressee = msgspec.json.Decoder(_Addressee).decode
_read_recall = codec.decoder(Recall).decode
_read_echo = codec.decoder(Joined).decode


class Runner:
    def __init__(
        self,
        name: str,
        handlers: Mapping[str | None, Handler],
        credentials: Credentials,
        link: ExecutorLink,
        threads: Threads,
        on_failure: OnFailure,
        *,
        max_stuck: int,
    ) -> None:
        """The handler under None takes every action that has no other."""
        self._name, self._handlers, self._credentials = name, handlers, credentials
        self._link, self._threads, self._on_failure, self._max_stuck = link, threads, on_failure, max_stuck
        self._stuck: dict[asyncio.Task[Outcome], asyncio.Task[None]] = {}
        """Each call that is past its timeout, and the task that reports it if it ends."""
        self.late_reports: set[asyncio.Task[None]] = set()

    @property
    def healthy(self) -> bool:
        return len(self._stuck) < self._max_stuck

    @property
    def exhausted(self) -> bool:
        return len(self._stuck) >= self._max_stuck + _SPARE_STUCK

    def read(self, partition: int, delivery: Delivery, quiet: bool) -> Grant | Recall | Joined | None:
        """What a record holds, if it concerns us and can be trusted."""
        value = delivery.value or b""
        try:
            addressee = _read_addressee(value)
            if addressee.executor not in (self._name, "") or addressee.joined not in (self._name, None):
                return None
            self._credentials.verify(value, delivery.headers)
            if addressee.joined:
                return echo if (echo := _read_echo(value)).partition == partition else None
            if not addressee.executor:
                return _read_recall(value)
            if not self._credentials.covers_tenant(addressee.tenant):
                raise BadSignature(f"this executor's key does not cover the tenant {addressee.tenant!r}")
            grant = self._credentials.open_grant(value)
            self._check_place(grant, partition)
        except (BadSignature, BadSeal, ValueError, ArithmeticError, RecursionError) as error:
            if not quiet:
                cause = error if isinstance(error, BadSignature | BadSeal) else "it is not a grant"
                log.error("Refused the record at %s/%d/%d: %s.", topics.APPROVED, partition, delivery.offset, cause)
            return None
        return grant

    def notices(self, partition: int, deliveries: Sequence[Delivery]) -> Iterator[Recall | Joined]:
        for delivery in deliveries:
            if NOTICE in (delivery.value or b""):
                found = self.read(partition, delivery, quiet=True)
                if isinstance(found, Recall | Joined):
                    yield found

    async def execute(self, entry: QueuedGrant, objection: Objection) -> bool:
        """Whether the grant is finished with: false if its outcome could not be delivered.

        `objection` is asked at the last moment before the handler starts.
        """
        grant = entry.grant
        if entry.traceparent is None and tracing.is_off():
            return await self.report(await self._outcome(entry, objection, None), grant, None)
        with tracing.continuing(entry.traceparent), tracing.executing(grant) as span:
            traceparent = tracing.traceparent()
            outcome = await self._outcome(entry, objection, traceparent)
            span.set_attribute("supervisor.status", outcome.status)
            if outcome.status != "succeeded":
                tracing.mark_error(span, outcome.status)
        return await self.report(outcome, grant, traceparent)

    def abandon(self) -> None:
        """Stop waiting for the handlers that are past their timeouts."""
        for call, watcher in self._stuck.items():
            watcher.cancel()
            call.cancel()

    def _check_place(self, grant: Grant, partition: int) -> None:
        # On another partition, a copy would reach an executor that has not seen the original.
        key = f"{grant.tenant}/{grant.run}".encode()
        if self._credentials.signed and topics.run_partition(key, self._link.partitions) != partition:
            raise BadSignature("it is not on its run's partition, so the processor did not put it there")

    async def _outcome(self, entry: QueuedGrant, objection: Objection, traceparent: str | None) -> Outcome:
        grant = entry.grant
        overdue: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        call = asyncio.create_task(self._attempt(entry, objection, overdue))
        try:
            await asyncio.wait([call, overdue], return_when=asyncio.FIRST_COMPLETED)
            error = f"The handler was still running at its timeout of {grant.timeout_ms / 1000:g} s."
        except asyncio.CancelledError:
            call.cancel()
            await asyncio.wait([call], timeout=_UNWIND_S)
            error = "The handler was still running when the executor stopped."
        if not call.done():
            self._stuck[call] = asyncio.create_task(self._report_late(call, grant, traceparent))
        elif not call.cancelled() and (call.result().status != "unknown" or not overdue.done()):
            return call.result()
        log.error("Step %d of %r is unknown. %s", grant.step, grant.id, error)
        return _outcome(grant, "unknown", error=error)

    async def _attempt(self, entry: QueuedGrant, objection: Objection, overdue: asyncio.Future[None]) -> Outcome:
        grant, loop = entry.grant, asyncio.get_running_loop()
        if outcome := await objection():
            return outcome
        if (handler := self._handlers.get(grant.action.name, self._handlers.get(None))) is None:
            error = f"The executor `{self._name}` has no handler for `{grant.action.name}`."
            log.error("%s", visible(error))
            return _outcome(grant, "unknown" if entry.redelivered else "failed", error=error)
        timer = loop.call_later(grant.timeout_ms / 1000, overdue.set_result, None)
        try:
            result = await self._call(handler, grant, timer.when())
        except (Failed, InDoubt) as failure:
            error = shorten(str(failure), _MAX_ERROR_LENGTH)
            status: Status = "failed" if isinstance(failure, Failed) else "unknown"
            return _outcome(grant, status, error=visible(error, keep="\n\t") or None)
        except BaseException as error:  # an exit or a cancellation too: the effect may have happened
            kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__)).rstrip()
            log.error("Step %d of %r is unknown: its handler raised %s at\n%s", grant.step, grant.id, kind, frames)
            return _outcome(grant, "unknown", error=f"The handler raised {kind}.")
        finally:
            timer.cancel()
        return _outcome(grant, "succeeded", result=result)

    async def _call(self, handler: Handler, grant: Grant, deadline: float) -> Any:
        """What is async is cancelled at the deadline. A thread cannot be, so we hear how it ends."""
        if inspect.iscoroutinefunction(handler):
            result = handler(grant)
        else:
            context, loop = contextvars.copy_context(), asyncio.get_running_loop()
            result = await loop.run_in_executor(self._threads, context.run, _call_in_thread, handler, grant)
        if not inspect.isawaitable(result):
            return result
        async with asyncio.timeout_at(deadline):
            return await result

    async def _report_late(self, call: asyncio.Task[Outcome], grant: Grant, traceparent: str | None) -> None:
        await asyncio.wait([call])
        self.late_reports.add(watcher := self._stuck.pop(call))
        try:
            if not call.cancelled() and call.result().status != "unknown":
                await self.report(call.result(), grant, traceparent)
        except SupervisorError as failure:
            self._on_failure(failure)
        finally:
            self.late_reports.discard(watcher)

    async def report(self, outcome: Outcome, grant: Grant, traceparent: str | None) -> bool:
        """Whether it was delivered."""
        records, task = records_of(outcome, grant), asyncio.current_task()
        try:
            async with asyncio.timeout(LAST_REPORT_S if task and task.cancelling() else REPORT_FOR_S):
                while records:
                    try:
                        signed = self._credentials.sign(topics.OUTCOMES, records[0], traceparent)
                        await self._link.send(topics.OUTCOMES, outcome.tenant, records[0], signed)
                        del records[0]
                    except BrokerUnreachable:
                        await asyncio.sleep(_RETRY_S)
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


def not_started(grant: Grant, reason: str | None, *, certain: bool) -> Outcome:
    """The outcome of a grant that we will not start. With no reason, it has expired."""
    log.warning("Step %d of %r is not started. %s", grant.step, grant.id, visible(reason or "It has expired."))
    if certain:
        return _outcome(grant, "expired", error=reason)
    return _outcome(grant, "unknown", error=f"{reason or 'The grant has expired.'} It may have been started before.")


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
        fact=grant.fact,
    )


class DaemonThreads(Threads):
    """Threads for blocking handlers. The standard pool's are joined at exit, so one that hung would prevent that.

    Each call starts at once: on a thread that is idle, or else on a new one.
    """

    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name=f"{self._name}_{self._count}", daemon=True).start()
            self._count += 1
        future: Future[T] = Future()
        self._calls.put((future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Never waits."""
        for _ in range(self._count):
            self._calls.put(None)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        if (call := self._calls.get()) is None:
            return False
        future, function = call
        finish: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                finish = partial(future.set_result, function())
            except BaseException as error:
                finish = partial(future.set_exception, error)
        self._idle.release()  # first, or the caller's next call would make a needless thread
        if finish:
            finish()
        return True
