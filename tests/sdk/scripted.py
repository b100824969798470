"""A transport whose other end is the test, for orders of events that a real processor seldom produces."""

import asyncio
import json

from supervisor_stream.protocol import codec
from supervisor_stream.sdk.transport import Delivery


class Script:
    prefix, partitions, connected, knows_time, reply_to = "", 1, True, True, 0

    def __init__(self):
        self.sent, self.time_ms = asyncio.Queue(), 1_800_000_000_000
        self.commits, self.stored, self.log, self.accepting = 0, None, [], True
        self.joins, self.current, self.sink = [], True, None

    def now_ms(self):
        return self.time_ms

    async def open_worker(self, tenant, on_reply, on_failure):
        self.on_reply = on_reply
        return self

    async def open_executor(self, name, on_failure):
        return self

    async def send(self, topic, tenant, value, headers):
        record = json.loads(value) | {"headers": dict(headers)}
        if "join" in record:
            self.joins.append(record["join"])
        else:
            self.sent.put_nowait(record)

    def rest(self):
        pass

    async def next(self):
        return await asyncio.wait_for(self.sent.get(), 30)

    def reply(self, to, state, *, echo=True, **fields):
        reply = {"id": to["id"], "tenant": "default", "agent": to["agent"], "state": state, "reason": ""}
        reply |= {"findings": [], "actions": [], "results": [], "request": to["request"] if echo else None}
        self.on_reply(json.dumps(reply | fields).encode())

    async def join(self, sink):
        self.sink = sink
        starts = sink.assign(0, self.stored, 0, len(self.log))
        sink.look_ahead(0, self.log[starts.look_ahead :])
        sink.feed(0, self.log[starts.feed :], len(self.log))

    def issue(self, record, headers=()):
        self.log.append(Delivery(len(self.log), codec.encode(record), headers))
        if self.sink:
            self.sink.look_ahead(0, self.log[-1:])
            self.sink.feed(0, self.log[-1:], len(self.log))

    def is_current(self, partition):
        return self.current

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
