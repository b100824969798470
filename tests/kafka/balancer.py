"""A load balancer on loopback that forgets connections: it closes nothing, and drops whatever comes next."""

import asyncio
import time

HOST = "127.0.0.1"


class Balancer:
    """In front of one broker, whose own address it replaces in every answer. `idle_s` may be changed."""

    def __init__(self, port, idle_s=3600):
        self.idle_s, self.dropped_bytes = idle_s, 0
        self._port, self._used_at, self._tasks = port, {}, set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, HOST, 0)
        self._own_port = self._server.sockets[0].getsockname()[1]
        self.broker = f"{HOST}:{self._own_port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for client in list(self._used_at):
            client.close()
        await asyncio.gather(*self._tasks)

    def forget_all(self):
        self._used_at = dict.fromkeys(self._used_at, float("-inf"))

    async def _serve(self, from_client, client):
        self._tasks.add(asyncio.current_task())
        from_broker, broker = await asyncio.open_connection(HOST, self._port)
        self._used_at[client] = time.monotonic()
        await asyncio.gather(self._pump(client, from_client, broker), self._pump(client, from_broker, client))
        del self._used_at[client]

    async def _pump(self, client, source, target):
        theirs, ours = (HOST.encode() + port.to_bytes(4) for port in (self._port, self._own_port))
        try:
            while True:
                frame = (size := await source.readexactly(4)) + await source.readexactly(int.from_bytes(size))
                if time.monotonic() - self._used_at[client] > self.idle_s:
                    self.dropped_bytes += len(frame)
                else:
                    self._used_at[client] = time.monotonic()
                    target.write(frame.replace(theirs, ours))
        except (EOFError, OSError):
            target.close()
