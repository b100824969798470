"""A worker's link to Kafka: sending, and telling each request's own answers from the rest of the replies partition.

Nothing about an id is believed until a reply echoes the request's token, because an earlier one may be
about another proposal that used the same id.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.records import Reply, ReplyParts
from supervisor_stream.protocol.seals import BadSeal
from supervisor_stream.protocol.topics import PROPOSALS
from supervisor_stream.sdk.transport import ReplyLink, Transport
from supervisor_stream.sdk.worker.results import Found, read_part

# A machine's steady clock drifts by a few tenths of a second in this time.
_TIME_HOLDS_MS = 3_600_000


class _Address(msgspec.Struct, gc=False):
    id: str
    tenant: str
    agent: str
    state: str | None = None
    request: str | None = None
    part_of: str | None = None


_read_address = msgspec.json.Decoder(_Address).decode


class Watch:
    """What one request has heard."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.token = secrets.token_hex(12)
        self.poll_token = f"{self.token}.poll"
        self.first: Reply | None = None
        """The direct answer."""
        self.verdict: Reply | None = None
        """The first that is not `checking`."""
        self.latest: Reply | None = None
        self.parts: Found = {}
        self.missed = False
        """There is news that was sealed for another key."""
        self.last_open: Reply | None = None
        self.heard = 0
        self.polled = False
        """A poll was answered, and so was everything sent before it."""
        self.unopened: str | None = None
        """Why our own answer did not open."""
        self.failure: SupervisorError | None = None
        self.until_end = False
        """An approval is then not worth waking for."""
        self._changed = False
        self._waiter: asyncio.Future[None] | None = None

    def hear(self, reply: Reply) -> None:
        latest = self.latest
        if latest is None or latest.standalone:
            # A resent copy may be accepted although the first was turned away.
            if reply.request == self.token:
                self.first = self.latest = reply
            elif reply.request == self.poll_token:
                self.polled = True
            else:
                return
        elif not latest.final and (not reply.standalone or reply.request == self.poll_token):
            self.latest = reply
        else:
            return
        if self.latest is not None and not self.latest.final:
            self.last_open = self.latest
        if self.latest is reply and reply.state != "checking" and (self.verdict is None or self.verdict.standalone):
            self.verdict = reply
        self.heard += 1
        if not (self.until_end and self.heard == 1 and reply.state == "approved"):
            self._wake()

    def miss(self, state: str | None, request: str | None, cause: BadSeal) -> None:
        """A reply does not open. Only a new state is worth asking about, or two waiters would set each other off."""
        if request in (self.token, self.poll_token):
            self.unopened = str(cause)
        elif self.latest is not None and state != self.latest.state:
            self.missed = True
            self._wake()

    def fail(self, failure: SupervisorError) -> None:
        self.failure = failure
        self._wake()

    async def change(self, until: float) -> None:
        """Wait for news, or for the event loop's clock to reach `until`."""
        if not self._changed:
            loop = asyncio.get_running_loop()
            self._waiter, timer = loop.create_future(), loop.call_at(until, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._changed = False

    def _wake(self) -> None:
        self._changed = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class Replies:
    """Hands one agent's replies to the requests that wait for them."""

    def __init__(self, tenant: str, agent: str, open_reply: Callable[[bytes], Reply]) -> None:
        self._tenant, self._agent, self._open = tenant, agent, open_reply
        self._watches: dict[str, set[Watch]] = {}

    @property
    def awaited(self) -> bool:
        return bool(self._watches)

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        watches = self._watches.setdefault(watch.id, set())
        watches.add(watch)
        try:
            yield
        finally:
            watches.discard(watch)
            if not watches:
                del self._watches[watch.id]

    def deliver(self, value: bytes) -> None:
        if not self._watches:
            return
        try:
            address = _read_address(value)
            if address.id not in self._watches or (address.tenant, address.agent) != (self._tenant, self._agent):
                return
            record = self._open(value) if address.part_of is None else read_part(value)
        except (ValueError, RecursionError):
            return
        except BadSeal as cause:
            for watch in self._watches[address.id]:
                watch.miss(address.state, address.request, cause)
            return
        for watch in self._watches.get(record.id, ()):
            if isinstance(record, Reply):
                watch.hear(record)
            else:
                watch.parts.setdefault(record.part_of, {})[record.part] = record.data

    def fail(self, failure: SupervisorError) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.fail(failure)


class WorkerLink:
    """Opens the link on first use, and again after it has failed."""

    def __init__(self, transport: Transport, tenant: str, replies: Replies) -> None:
        self._transport, self._tenant, self._replies = transport, tenant, replies
        self._opening: asyncio.Task[ReplyLink] | None = None
        self._broken = False
        self._sent_ms = steady_ms()
        self._learning = asyncio.Lock()

    @property
    def knows_time(self) -> bool:
        return self._transport.knows_time and steady_ms() - self._sent_ms < _TIME_HOLDS_MS

    @property
    def reply_to(self) -> int | None:
        """Known once it is open."""
        link = self._open_link()
        return None if link is None else link.reply_to

    def rest_if_idle(self) -> None:
        if not self._replies.awaited and not self._broken and (link := self._open_link()) is not None:
            link.rest()

    async def fetch(self, where: ReplyParts) -> dict[int, bytes]:
        return await (await self.link()).fetch(where)

    def _open_link(self) -> ReplyLink | None:
        return _result(self._opening) if self._opening is not None and self._opening.done() else None

    async def learn_time(self, query: bytes, headers: Headers) -> None:
        """The broker's answer to any write has its time. Calls that start together share one."""
        link = await self.link()
        async with self._learning:
            if not self.knows_time:
                await self._send(link, query, headers)

    async def send(self, value: bytes, headers: Headers) -> None:
        await self._send(await self.link(), value, headers)

    async def _send(self, link: ReplyLink, value: bytes, headers: Headers) -> None:
        await link.send(PROPOSALS, self._tenant, value, headers)
        self._sent_ms = steady_ms()

    async def link(self) -> ReplyLink:
        opening = self._opening
        if opening is not None and opening.get_loop() is not asyncio.get_running_loop():
            if not opening.get_loop().is_closed():
                raise SupervisorError(
                    "This Worker is in use on another event loop.", fix="make one for each loop, or a BlockingWorker"
                )
            opening = None
        if opening is None:
            self._learning = asyncio.Lock()  # a lock belongs to one event loop
        if opening is None or (opening.done() and (self._broken or _result(opening) is None)):
            self._broken = False
            opening = self._opening = asyncio.create_task(self._open(_result(opening) if opening else None))
            opening.add_done_callback(_result)
        if not opening.done():
            await asyncio.wait([opening])  # it is shared, so one caller's cancellation must not reach it
        if opening.cancelled():
            raise SupervisorError("The worker was closed.")
        return opening.result()

    async def close(self) -> None:
        opening, self._opening = self._opening, None
        self._replies.fail(SupervisorError("The worker was closed."))
        if opening is not None and not opening.get_loop().is_closed():
            opening.cancel()
            await asyncio.wait([opening])
            if link := _result(opening):
                await link.close()

    async def _open(self, broken: ReplyLink | None) -> ReplyLink:
        if broken is not None:
            await broken.close()
        return await self._transport.open_worker(self._tenant, self._replies.deliver, self._fail)

    def _fail(self, failure: SupervisorError) -> None:
        self._broken = True
        self._replies.fail(failure)


def _result(opening: asyncio.Task[ReplyLink]) -> ReplyLink | None:
    return None if opening.cancelled() or opening.exception() else opening.result()
