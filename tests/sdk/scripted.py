"""A transport whose other end is the test, for orders of events that a real processor seldom produces."""

import asyncio
import json

from supervisor_stream.protocol import codec
from supervisor_stream.sdk.transport import Delivery


class Script:
    prefix, partitions, connected, knows_time = "", 1, True, True

    def __init__(self):
        self.sent, self.time_ms = asyncio.Queue(), 1_800_000_000_000
        self.commits, self.stored, self.log, self.accepting = 0, None, [], True

    def now_ms(self):
        return self.time_ms

    async def open_worker(self, tenant, on_reply, on_failure):
        self.on_reply = on_reply
        return self

    async def open_executor(self, name, on_failure):
        return self

    async def send(self, topic, tenant, value, headers):
        self.sent.put_nowait(json.loads(value) | {"headers": dict(headers)})

    async def next(self):
        return await asyncio.wait_for(self.sent.get(), 30)

    def reply(self, to, state, *, echo=True, **fields):
        reply = {"id": to["id"], "tenant": "default", "agent": to["agent"], "state": state, "reason": ""}
        reply |= {"findings": [], "actions": [], "results": [], "request": to["request"] if echo else None}
        self.on_reply(json.dumps(reply | fields).encode())

    async def join(self, sink):
        self.sink = sink
        sink.feed(0, self.log[sink.assign(0, self.stored, 0, len(self.log)) :], len(self.log))

    def issue(self, grant, headers=()):
        self.log.append(Delivery(len(self.log), codec.encode(grant), headers))
        self.sink.feed(0, self.log[-1:], len(self.log))

    async def commit(self, commits):
        self.commits += 1
        if self.accepting:
            self.stored = commits[0]
        return self.accepting

    def pause(self, partition, paused):
        pass

    async def leave(self):
        pass

    async def close(self):
        pass
