"""Telling a request's own answers from everything else on the replies partition.

Nothing about an id is believed until a reply echoes the request's token, because an earlier one may be
about another proposal that used the same id.
"""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Reply


class _Address(msgspec.Struct, gc=False):
    id: str
    tenant: str
    agent: str


_read_address = msgspec.json.Decoder(_Address).decode
_read_reply = codec.decoder(Reply).decode


class Watch:
    """What one request has heard."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.token = secrets.token_hex(12)
        self.poll_token = f"{self.token}.poll"
        self.first: Reply | None = None
        """The direct answer."""
        self.latest: Reply | None = None
        self.last_open: Reply | None = None
        self.heard = 0
        self.polled = False
        """A poll was answered, and so was everything sent before it."""
        self.failure: SupervisorError | None = None
        self._changed = asyncio.Event()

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
        self.heard += 1
        self._changed.set()

    def fail(self, failure: SupervisorError) -> None:
        self.failure = failure
        self._changed.set()

    async def change(self, until: float) -> None:
        """Wait for news, or for the event loop's clock to reach `until`."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until):
                await self._changed.wait()
        self._changed.clear()


class Inbox:
    """Hands one agent's replies to the requests that wait for them."""

    def __init__(self, tenant: str, agent: str) -> None:
        self._tenant, self._agent = tenant, agent
        self._watches: dict[str, set[Watch]] = {}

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
            reply = _read_reply(value)
        except (ValueError, RecursionError):
            return
        for watch in self._watches[reply.id]:
            watch.hear(reply)

    def fail(self, failure: SupervisorError) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.fail(failure)
