"""One partition's engine, with a clock that moves only when it is told to."""

from collections.abc import Iterator

from supervisor_stream.core import Batch, Engine, Input, Output
from supervisor_stream.policy import Policy, parse_time
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

LAST_MS = parse_time("9000-01-01T00:00:00Z")
"""It leaves room for the longest timeout before the calendar ends."""


def clock_time(text: str) -> int:
    """Raises `SupervisorError`."""
    if not 0 <= (time_ms := parse_time(text)) <= LAST_MS:
        raise SupervisorError(f"the clock cannot show `{text}`", fix="use a year from 1970 to 8999")
    return time_ms


def is_for_executors_only(output: Output) -> bool:
    """A recall, or the echo of a join: it travels beside the grants, but is no verdict."""
    return output.topic == topics.APPROVED and output.value.startswith(b'{"executor":""')


class Simulation:
    def __init__(self, policy: Policy, start_ms: int) -> None:
        self.engine = Engine(digest_optional=True)
        self.engine.load(policy, start_ms)
        self.engine.take()
        self.now_ms = start_ms

    def advance(self, to_ms: int, before: str | None = None) -> Iterator[Batch]:
        """Move the clock, never backwards, and fire each timer on the way at its own time.

        `before` is the topic of the input that comes next: as on Kafka, a command or an outcome that arrives
        exactly at a deadline beats the timer.
        """
        self.now_ms = max(self.now_ms, to_ms)
        last_ms = self.now_ms - (before in (topics.COMMANDS, topics.OUTCOMES))
        while (due_ms := self.engine.next_due_ms) is not None and due_ms <= last_ms:
            self.engine.tick(due_ms)
            yield self.engine.take()

    def send(self, topic: str, value: bytes, offset: int) -> Batch:
        self.engine.handle([Input(topic, value, (), offset)], self.now_ms)
        return self.engine.take()
