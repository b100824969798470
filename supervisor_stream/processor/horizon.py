"""Whether the commands and outcomes that were in the log at some moment have all been applied.

Empty inboxes do not show it: the records may not have been fetched yet. So the broker is asked where those two
logs end. The ends are fixed once known, so a steady stream cannot keep a horizon out of reach.
"""

import asyncio
from collections.abc import Callable, Mapping

from supervisor_stream.processor.inbox import Inbox
from supervisor_stream.processor.logs import Logs
from supervisor_stream.protocol import topics


class Horizon:
    def __init__(self, logs: Logs, partition: int, at_ms: int, on_answer: Callable[[], None]) -> None:
        self.at_ms = at_ms
        self._ends = asyncio.create_task(logs.ends((topics.COMMANDS, topics.OUTCOMES), partition))
        self._ends.add_done_callback(lambda _: on_answer())

    def reached(self, inboxes: Mapping[str, Inbox]) -> bool:
        """Raises if the broker did not answer."""
        return self._ends.done() and all(inboxes[topic].offset >= end for topic, end in self._ends.result().items())

    def commands_reached(self, inboxes: Mapping[str, Inbox]) -> bool:
        return self._ends.done() and inboxes[topics.COMMANDS].offset >= self._ends.result()[topics.COMMANDS]

    def abandon(self) -> None:
        self._ends.cancel()
