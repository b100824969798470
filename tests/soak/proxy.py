"""A loopback proxy in front of each broker, which can lose or delay the request that commits a transaction."""

import asyncio
import struct
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, Self

import uvloop

from supervisor_stream.tools.dev.kafka import HOST

_END_TXN = 26
Cut = Literal["request", "answer", "late"]
"""Lose the request, lose its answer, or keep the request back for `deliver`. Each cuts the client's connection."""


@dataclass(frozen=True)
class Caught:
    transactional_id: str
    request: bytes
    port: int


class Proxy:
    def __init__(self, routes: Mapping[int, int]) -> None:
        """`routes` gives the broker's port for each port to listen on."""
        self._routes = routes
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers: list[asyncio.Server] = []
        self.ends: set[_End] = set()
        self.armed: tuple[Cut, Future[Caught]] | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def arm(self, cut: Cut) -> Future[Caught]:
        """Applies to the next commit. Cancel the future to disarm."""
        self.armed = cut, (caught := Future())
        return caught

    def deliver(self, caught: Caught) -> int:
        """Hand the broker a request that was kept back, as a slow network would. Returns its error code."""

        async def exchange() -> int:
            async with asyncio.timeout(10):
                reader, writer = await asyncio.open_connection(HOST, caught.port)
                try:
                    writer.write(caught.request)
                    # The size, the correlation id, the throttle time and the error code.
                    return int(struct.unpack(">iiih", await reader.readexactly(14))[3])
                finally:
                    writer.close()

        return asyncio.run_coroutine_threadsafe(exchange(), self._loop).result()

    async def _listen(self) -> None:
        for port, target in self._routes.items():
            self._servers.append(await self._loop.create_server(lambda to=target: _Client(self, to), HOST, port))

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        for end in list(self.ends):
            end.transport.abort()
        await asyncio.sleep(0)


class _End(asyncio.Protocol):
    """One side of a forwarded connection. It reads no faster than the other side can write."""

    transport: Any

    def __init__(self, proxy: Proxy, other: "_End | None" = None) -> None:
        self.proxy, self.other = proxy, other
        self.swallowing: tuple[Future[Caught], Caught] | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.proxy.ends.add(self)

    def data_received(self, data: bytes) -> None:
        if self.swallowing:
            future, caught = self.swallowing
            self.swallowing = None
            self.transport.abort()
            _resolve(future, caught)
        elif self.other and not self.other.transport.is_closing():
            self.other.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.proxy.ends.discard(self)
        if self.other:
            self.other.transport.close()

    def pause_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.resume_reading()


class _Client(_End):
    def __init__(self, proxy: Proxy, port: int) -> None:
        super().__init__(proxy)
        self._port = port
        self._buffer = bytearray()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._connecting = asyncio.ensure_future(self._connect())

    async def _connect(self) -> None:
        try:
            loop = asyncio.get_running_loop()
            transport, self.other = await loop.create_connection(lambda: _End(self.proxy, self), HOST, self._port)
        except OSError:
            self.transport.abort()
            return
        self.data_received(b"")
        if self.transport.is_closing():
            transport.close()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while self.other and len(buffer) >= 4 and len(buffer) >= (size := 4 + int.from_bytes(buffer[:4])):
            request = bytes(buffer[:size])
            del buffer[:size]
            if self.proxy.armed and _is_commit(request) and not self._passes_trap(request):
                buffer.clear()
                self.transport.abort()
            elif not self.other.transport.is_closing():
                self.other.transport.write(request)

    def _passes_trap(self, request: bytes) -> bool:
        assert self.proxy.armed and self.other
        (cut, future), self.proxy.armed = self.proxy.armed, None
        if future.cancelled():
            return True
        caught = Caught(_transactional_id(request), request, self._port)
        if cut == "answer":
            self.other.swallowing = future, caught
            return True
        _resolve(future, caught)
        return False


def _resolve(future: Future[Caught], caught: Caught) -> None:
    if future.set_running_or_notify_cancel():
        future.set_result(caught)


def _is_commit(request: bytes) -> bool:
    """EndTxn up to version 2, which aiokafka sends. Its last byte says whether to commit or abort."""
    key, version = struct.unpack_from(">hh", request, 4)
    return key == _END_TXN and version <= 2 and request[-1] == 1


def _transactional_id(request: bytes) -> str:
    at = 14 + int.from_bytes(request[12:14])  # past the client id
    return request[at + 2 : at + 2 + int.from_bytes(request[at : at + 2])].decode()
