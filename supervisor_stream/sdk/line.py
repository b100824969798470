"""A worker's link, opened on first use and again after it has failed."""

import asyncio

from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.topics import PROPOSALS
from supervisor_stream.sdk.replies import Inbox
from supervisor_stream.sdk.transport import Link, Transport

# A machine's steady clock drifts by a few tenths of a second in this time.
_TIME_HOLDS_MS = 3_600_000


class Line:
    def __init__(self, transport: Transport, tenant: str, inbox: Inbox) -> None:
        self._transport, self._tenant, self._inbox = transport, tenant, inbox
        self._opening: asyncio.Task[Link] | None = None
        self._broken = False
        self._sent_ms = steady_ms()
        self._learning = asyncio.Lock()

    @property
    def knows_time(self) -> bool:
        return self._transport.knows_time and steady_ms() - self._sent_ms < _TIME_HOLDS_MS

    async def learn_time(self, query: bytes, headers: Headers) -> None:
        """The broker's answer to any write has its time. Calls that start together share one."""
        link = await self.link()
        async with self._learning:
            if not self.knows_time:
                await self._send(link, query, headers)

    async def send(self, value: bytes, headers: Headers) -> None:
        await self._send(await self.link(), value, headers)

    async def _send(self, link: Link, value: bytes, headers: Headers) -> None:
        await link.send(PROPOSALS, self._tenant, value, headers)
        self._sent_ms = steady_ms()

    async def link(self) -> Link:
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
        self._inbox.fail(SupervisorError("The worker was closed."))
        if opening is not None and not opening.get_loop().is_closed():
            opening.cancel()
            await asyncio.wait([opening])
            if link := _result(opening):
                await link.close()

    async def _open(self, broken: Link | None) -> Link:
        if broken is not None:
            await broken.close()
        return await self._transport.open_worker(self._tenant, self._inbox.deliver, self._fail)

    def _fail(self, failure: SupervisorError) -> None:
        self._broken = True
        self._inbox.fail(failure)


def _result(opening: asyncio.Task[Link]) -> Link | None:
    return None if opening.cancelled() or opening.exception() else opening.result()
