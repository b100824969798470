"""An executor's joins, whose echoes on `approved` show a later executor that its group was deleted.

What must stay true: a life of the group has sent its join before it starts a grant, and all the joins of one
executor name go to one partition. So an earlier life's echo always comes before our own.
"""

import uuid
from collections.abc import Callable, Collection

from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.records import DEFAULT_TENANT, Join, Outcome
from supervisor_stream.sdk.credentials import Credentials
from supervisor_stream.sdk.lane import Lane
from supervisor_stream.sdk.transport import Link

# Far under any sound retention of `approved`, so that an echo outlasts the grants that it speaks for.
RENEW_MS = 600_000
# A processor that was being upgraded may have ignored the last one.
UNANSWERED_MS = 5_000


class Joins:
    def __init__(self, name: str, credentials: Credentials, link: Link, now_ms: Callable[[], int]) -> None:
        self._name, self._credentials, self._link, self._now_ms = name, credentials, link, now_ms

    def due(self, lane: Lane) -> bool:
        if lane.joined_ms is None:
            return True
        lasts_ms = UNANSWERED_MS if lane.expects_echo and not lane.echoed else RENEW_MS
        return bool(lane.open) and self._now_ms() - lane.joined_ms >= lasts_ms

    async def send(self, lanes: Collection[Lane]) -> None:
        """Their marks must be committed, or a crash would make this life look like an earlier one."""
        for group in {lane.group for lane in lanes}:
            await self._send(group, [lane.partition for lane in lanes if lane.group == group])
        for lane in lanes:
            lane.joined_ms = self._now_ms()

    async def ask_the_time(self) -> None:
        """A join of no partition has no effect, but the broker's answer carries its time."""
        await self._send("clock", [])

    async def _send(self, group: str, partitions: list[int]) -> None:
        join = Join(executor=self._name, group=group, partitions=partitions)
        value = codec.encode(Outcome(id=str(uuid.uuid4()), tenant=self._tenant(), step=0, status="unknown", join=join))
        await self._link.send(topics.OUTCOMES, self._name, value, self._credentials.sign(topics.OUTCOMES, value, None))

    def _tenant(self) -> str:
        """Any that our key covers."""
        if self._credentials.covers_tenant(DEFAULT_TENANT):
            return DEFAULT_TENANT
        key_name = dict(self._credentials.sign(topics.OUTCOMES, b"", None))[headers.KEY].decode()
        return KeyName.parse(key_name).tenants[0].replace("*", "-")
