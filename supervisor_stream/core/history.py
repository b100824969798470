"""Running a partition's audit records through the core again."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import PROPOSAL, ProposalEntry, key_of
from supervisor_stream.core.messages import Batch, Input
from supervisor_stream.core.sensitive import Vault
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord, PolicyText, Timer, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Outcome
from supervisor_stream.protocol.times import to_ms

_TOPIC_OF_KIND = {
    "proposal": topics.PROPOSALS,
    "status": topics.PROPOSALS,
    "cancel": topics.PROPOSALS,
    "command": topics.COMMANDS,
    "outcome": topics.OUTCOMES,
}


class Rerun:
    """Given the recorded policies and a partition's whole history, it comes to the same decisions."""

    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None = None) -> None:
        """`policy_for` turns a recorded policy text into the policy to use. `first` serves until one is met."""
        self.engine = Engine(vault=Vault(b"", rerun=True))
        self._policy_for = policy_for
        self._first = first

    def apply(self, record: AuditRecord) -> Batch:
        """The last of the batch's records answers this one, if it is an input. Timers' records come before it."""
        engine, at_ms, given = self.engine, to_ms(record.at), input_of(record)
        if engine.stored_policy is None and record.kind != "policy":
            if self._first is None:
                raise SupervisorError("The history does not start with a policy, so its beginning has expired.")
            engine.load(self._first, at_ms)
        if isinstance(given, Timer):
            left = given.count
            while left > 0 and self._due_ms(at_ms) is not None:
                left -= engine.tick(at_ms, left)
            return engine.take()

        # None is due here under the recorded policy. Under another, its own timers fire, each on time.
        while not record.timers_waiting and (due_ms := self._due_ms(at_ms)) is not None:
            engine.tick(due_ms)
        if isinstance(given, PolicyText):
            engine.load(self._policy_for(given.text), at_ms)
        elif topic := _TOPIC_OF_KIND.get(record.kind):
            written_ms = None if record.written_at is None else to_ms(record.written_at)
            engine.handle([Input(topic, bytes(record.input), written_ms=written_ms)], at_ms, recorded=record)
        batch = engine.take()
        if isinstance(given, Outcome) and record.result == "applied" and batch.records[-1].result == "ignored":
            self._report_without_key(record, given, batch)
        return batch

    def proposal(self, tenant: str, id: str) -> ProposalEntry | None:
        entry = self.engine.state.get(key_of(PROPOSAL, tenant, id), ProposalEntry)
        self.engine.state.rollback()
        return entry

    def assume_success(self, grant: AuditRecord) -> Batch:
        """Report a step that never ran as done. It is charged its whole cost, and has no result to remember."""
        engine, policy = self.engine, self.engine.policy
        # With the same hash, this changes nothing that is stored.
        engine.load(replace(policy, action=lambda name: replace(policy.action(name), remember_result=())), 0)
        outcome = {"id": grant.id, "tenant": grant.tenant, "step": grant.step, "status": "succeeded"}
        engine.handle([Input(topics.OUTCOMES, encode(outcome))], engine.now_ms)
        engine.load(policy, 0)
        return engine.take()

    def _report_without_key(self, record: AuditRecord, outcome: Outcome, batch: Batch) -> None:
        """A grant's key covers the hashes of sensitive arguments, so it differs if other arguments are sensitive."""
        if outcome.idempotency_key is not None and batch.records[-1].state in ("approved", "unknown"):
            outcome = structs.replace(outcome, idempotency_key=None)
            self.engine.handle([Input(topics.OUTCOMES, encode(outcome))], self.engine.now_ms, recorded=record)
            again = self.engine.take()
            batch.changes |= again.changes
            batch.outputs += again.outputs
            batch.records += again.records
            batch.errors += again.errors

    def _due_ms(self, at_ms: int) -> int | None:
        due_ms = self.engine.next_due_ms
        return due_ms if due_ms is not None and due_ms <= at_ms else None
