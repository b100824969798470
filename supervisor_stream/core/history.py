"""Running a partition's audit records through the core again."""

from collections.abc import Callable

from supervisor_stream.core.engine import Engine
from supervisor_stream.core.messages import Batch, Input
from supervisor_stream.core.sensitive import Vault
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Record
from supervisor_stream.protocol.times import to_ms

_TOPIC_OF_KIND = {
    "proposal": topics.PROPOSALS,
    "status": topics.PROPOSALS,
    "cancel": topics.PROPOSALS,
    "command": topics.COMMANDS,
    "outcome": topics.OUTCOMES,
}


class _Details(Record, kw_only=True):
    text: str = ""
    count: int = 0


_read_details = decoder(_Details).decode


class Rerun:
    """Given the recorded policies and a partition's whole history, it comes to the same decisions."""

    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None = None) -> None:
        """`policy_for` turns a recorded policy text into the policy to use. `first` serves until one is met."""
        self.engine = Engine(vault=Vault(b"", rerun=True))
        self._policy_for = policy_for
        self._first = first

    def apply(self, record: AuditRecord) -> Batch:
        engine, at_ms = self.engine, to_ms(record.at)
        if engine.stored_policy is None and record.kind != "policy":
            if self._first is None:
                raise SupervisorError("The history does not start with a policy, so its beginning has expired.")
            engine.load(self._first, at_ms)
        if record.kind == "timer":
            left = _read_details(record.input).count
            while left > 0 and self._timer_due(at_ms):
                left -= engine.tick(at_ms, left)
            return engine.take()

        # None is due here under the recorded policy. Under another, its own timers must fire.
        while not record.timers_waiting and self._timer_due(at_ms):
            engine.tick(at_ms)
        if record.kind == "policy":
            engine.load(self._policy_for(_read_details(record.input).text), at_ms)
        elif topic := _TOPIC_OF_KIND.get(record.kind):
            engine.handle([Input(topic, bytes(record.input))], at_ms, recorded=record)
        return engine.take()

    def _timer_due(self, at_ms: int) -> bool:
        due_ms = self.engine.next_due_ms
        return due_ms is not None and due_ms <= at_ms
