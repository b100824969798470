"""One request, from its first send to its answer: when to resend, when to poll, and when to give up."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Reply
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.worker.link import Watch

FIRST_RESEND_S = 2.0
LONGEST_RESEND_S = 10.0
# Each poll is an audit record, so they thin out over a long review.
FIRST_POLL_S = 5.0
LONGEST_POLL_S = 300.0

Until = Literal["answer", "verdict", "end"]
"""Which reply to wait for: the first, the first that is not `checking`, or the final one."""

RESUME = "make the same call again with this error's `id` and `created_at`; a new id could run the action twice"


@dataclass(kw_only=True)
class Exchange:
    watch: Watch
    request: Callable[[], Awaitable[bytes]]
    poll: Callable[[], Awaitable[bytes]]
    """A status query with the watch's poll token."""
    send: Callable[[bytes], Awaitable[None]]
    now_ms: Callable[[], int]
    started: float
    """On the event loop's clock, like every time here that is not in milliseconds."""
    timeout: float | None
    patience: float
    until: Until

    def __post_init__(self) -> None:
        self.watch.until_end = self.until == "end"
        self._copies = 0
        self._sending: asyncio.Task[None] | None = None
        self._unreachable: BrokerUnreachable | None = None

    async def answer(self, *, may_be_unknown: bool) -> Reply:
        try:
            reply = await self._converse()
        finally:
            if self._sending is not None:
                self._sending.cancel()
        if reply.forgotten or (reply.state == "not_found" and not may_be_unknown):
            raise self.undetermined(
                "the processor has no memory of it, so it may have run and been forgotten",
                fix="look it up with `supervisor-stream explain` before proposing it again",
                forgotten=True,
            )
        return reply

    async def _converse(self) -> Reply:
        watch, clock = self.watch, asyncio.get_running_loop().time
        heard, resend_s, poll_s = 0, FIRST_RESEND_S, FIRST_POLL_S
        asked_at: float | None = self.started  # since when a question has gone unanswered
        next_send = self.started
        while (reply := self._conclusion()) is None:
            if watch.failure is not None:
                raise self.undetermined(watch.failure.message.rstrip("."), fix=watch.failure.fix) from watch.failure
            now = clock()
            if watch.heard != heard:
                heard, resend_s, asked_at = watch.heard, FIRST_RESEND_S, None
                next_send = now + poll_s if watch.last_open else now
                poll_s = min(poll_s * 2, LONGEST_POLL_S)
            if watch.missed:
                watch.missed, next_send = False, now
            if now >= self._deadline(asked_at, now):
                raise self._timed_out(now)
            if now >= next_send:
                self._start_sending()
                asked_at = asked_at or now
                next_send, resend_s = now + resend_s, min(resend_s * 2, LONGEST_RESEND_S)
            await watch.change(min(next_send, self._deadline(asked_at, now)))
        return reply

    def _conclusion(self) -> Reply | None:
        watch = self.watch
        latest = watch.latest
        if latest is None:
            return None
        if latest.standalone and latest.state == "blocked":
            # Such a refusal is not remembered, so a copy that is still on its way could yet be approved.
            passing = self._copies > 1 or any(finding.rule == "capacity" for finding in latest.findings)
            return None if passing and not watch.polled else latest
        if self.until != "end":
            return watch.first if self.until == "answer" else watch.verdict
        return latest if latest.final else None

    def _deadline(self, asked_at: float | None, now: float) -> float:
        if self.timeout is not None:
            return self.started + self.timeout
        if asked_at is None:
            return math.inf
        known = self.watch.last_open
        if known is not None and known.expires_at is not None:  # an escalation outlives an outage
            asked_at = max(asked_at, now + (to_ms(known.expires_at) - self.now_ms()) / 1000)
        return asked_at + self.patience

    def _start_sending(self) -> None:
        # A send that is still waiting for the broker needs no copy behind it.
        if self._sending is None or self._sending.done():
            if self.watch.latest is None:
                self._copies += 1
            self._sending = asyncio.create_task(self._send(polling=self.watch.latest is not None))

    async def _send(self, *, polling: bool) -> None:
        if self.watch.failure is not None:  # sending would connect a closed worker again
            return
        try:
            await self.send(await (self.poll if polling else self.request)())
            self._unreachable = None
        except BrokerUnreachable as error:
            self._unreachable = error
        except SupervisorError as error:
            self.watch.fail(error)

    def _timed_out(self, now: float) -> Unavailable:
        waited = f"{now - self.started:.3g} s" if now - self.started < 100 else f"{now - self.started:,.0f} s"
        if known := self.watch.last_open:
            cause = f"it was still {known.state} when last heard of, and the wait ended after {waited}"
        elif self.watch.unopened:
            cause = f"an answer came, but {self.watch.unopened}"
        elif self._unreachable is not None:
            cause = self._unreachable.message.rstrip(".")
        elif self._sending is not None and not self._sending.done():
            cause = f"Kafka did not take it within {waited}"
        else:
            cause = f"no answer came within {waited}. The processor may be down, or may not accept this worker's key"
        return self.undetermined(cause, fix=RESUME)

    def undetermined(self, cause: str, *, fix: str | None, forgotten: bool = False) -> Unavailable:
        return Unavailable(
            f"The proposal {self.watch.id!r} is undetermined: {cause}.",
            id=self.watch.id,
            reply=self.watch.last_open,
            forgotten=forgotten,
            fix=fix,
        )
