"""What the banner and `/status` say of Kafka and the processor."""

import asyncio
import time
from datetime import datetime

from msgspec import Struct

from supervisor_stream.console.sending import Answer
from supervisor_stream.console.state import StateView
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import GroupNotAuthorized
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.protocol.errors import SupervisorError

_ASK_EVERY_S = 3
_TIMEOUT_S = 10
# A restart, or a handover to another processor, is not an outage.
_EMPTY_FOR_S = 5
_OVERDUE_MS = 30_000


class Health(Struct):
    ready: bool
    kafka: str | None
    """What is wrong, if anything."""
    processor: str | None
    now: datetime
    disabled_endpoints: list[str]


class ProcessorWatch:
    """Whether the processor is at work. It sends no heartbeat, so this goes by three signs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._empty_since_s: float | None = None
        self._unanswered: dict[int, int] = {}
        """Partitions that left a command unanswered, and how far their audit had got by then."""

    def note(self, answer: Answer, state: StateView) -> None:
        self._unanswered |= {partition: state.next_seq(partition) for partition in answer.silent}
        for partition in answer.acknowledged:
            self._unanswered.pop(partition, None)

    def problem(self, state: StateView, now_ms: int) -> str | None:
        if self._empty_since_s is not None and time.monotonic() - self._empty_since_s > _EMPTY_FOR_S:
            return "No processor is running."
        if any(state.next_seq(partition) == seq for partition, seq in self._unanswered.items()):
            return "The processor has not answered a command."
        if state.inbox and (state.inbox[0].due_ms or now_ms) < now_ms - _OVERDUE_MS:
            return "The processor has not closed an escalation that is past its deadline."
        return None

    async def run(self) -> None:
        """Watch the processors' group, unless the broker's ACLs forbid it."""
        while True:
            try:
                await self._watch()
            except GroupNotAuthorized:
                return
            except (SupervisorError, OSError):
                self._empty_since_s = None
            await asyncio.sleep(_ASK_EVERY_S)

    async def _watch(self) -> None:
        async with GroupReader(self._connection, self._connection.names.processor_group) as group:
            while True:
                async with asyncio.timeout(_TIMEOUT_S):
                    members = await group.count_members()
                self._empty_since_s = None if members else self._empty_since_s or time.monotonic()
                await asyncio.sleep(_ASK_EVERY_S)
