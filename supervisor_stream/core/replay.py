"""The core away from Kafka: on inputs that a person wrote, and on a partition's audit records."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from supervisor_stream.core import commands, reviews
from supervisor_stream.core.context import Authenticated, Batch, Context, Handlers, Input, Message
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import PROPOSAL, ProposalEntry, key_of
from supervisor_stream.core.vault import AuditVault
from supervisor_stream.policy import parse_time
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord, PolicyText, Timer, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Review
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
LAST_MS = parse_time("9000-01-01T00:00:00Z")
"""It leaves room for the longest timeout before the calendar ends."""


def _review_as_it_stands(ctx: Context, review: Review) -> str:
    """Take the reviewer to have seen the escalation as it is now."""
    entry = ctx.state.get(key_of(PROPOSAL, review.tenant, review.proposal), ProposalEntry)
    digest = entry.escalation.digest if entry and entry.escalation else None
    return reviews.review(ctx, structs.replace(review, digest=digest))


DIGEST_OPTIONAL: Handlers = {
    **commands.HANDLERS,
    Review: lambda ctx, review: (reviews.review if review.digest else _review_as_it_stands)(ctx, review),
}
"""For inputs that are written by hand, before any digest is known."""


def clock_time(text: str) -> int:
    """Raises `SupervisorError`."""
    if not 0 <= (time_ms := parse_time(text)) <= LAST_MS:
        raise SupervisorError(f"the clock cannot show `{text}`", fix="use a year from 1970 to 8999")
    return time_ms


class Simulation:
    """One partition's engine, with a clock that moves only when it is told to."""

    def __init__(self, policy: Policy, start_ms: int) -> None:
        self.engine = Engine(handlers=DIGEST_OPTIONAL, stores_results=True)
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


class Rerun:
    """Given the recorded policies and a partition's whole history, it comes to the same decisions."""

    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None = None) -> None:
        """`policy_for` turns a recorded policy text into the policy to use. `first` serves until one is met."""
        self._vault = AuditVault(b"")
        self.engine = Engine(
            vault=self._vault, handlers={**commands.HANDLERS, Review: self._review}, stores_results=True
        )
        self._was_applied = False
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
        elif isinstance(given, Message):
            self._handle(record, given)
        elif topic := _TOPIC_OF_KIND.get(record.kind):  # this release cannot read it, and so refuses it
            engine.handle([Input(topic, bytes(record.input))], at_ms)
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
        self._vault.findings = ()
        outcome = {"id": grant.id, "tenant": grant.tenant, "step": grant.step, "status": "succeeded"}
        engine.handle([Input(topics.OUTCOMES, encode(outcome))], engine.now_ms)
        engine.load(policy, 0)
        return engine.take()

    def _handle(self, record: AuditRecord, message: Message) -> None:
        self._vault.findings, self._was_applied = [*record.findings, *record.shadow], record.result == "applied"
        written_ms = None if record.written_at is None else to_ms(record.written_at)
        if written_ms is None and self._was_applied and isinstance(message, Review):
            written_ms = 0  # its record does not say when it came, only that it came in time
        item = Authenticated(_TOPIC_OF_KIND[record.kind], bytes(record.input), written_ms=written_ms, message=message)
        item.fingerprint = record.fingerprint
        self.engine.handle([item], to_ms(record.at))

    def _review(self, ctx: Context, review: Review) -> str:
        """Under another policy the digest differs. A reviewer whose vote counted is taken to answer the same."""
        return (_review_as_it_stands if self._was_applied else reviews.review)(ctx, review)

    def _report_without_key(self, record: AuditRecord, outcome: Outcome, batch: Batch) -> None:
        """A grant's key covers the hashes of sensitive arguments, so it differs if other arguments are sensitive."""
        if outcome.idempotency_key is not None and batch.records[-1].state in ("checking", "approved", "unknown"):
            self._handle(record, structs.replace(outcome, idempotency_key=None))
            again = self.engine.take()
            batch.changes |= again.changes
            batch.outputs += again.outputs
            batch.records += again.records
            batch.errors += again.errors

    def _due_ms(self, at_ms: int) -> int | None:
        due_ms = self.engine.next_due_ms
        return due_ms if due_ms is not None and due_ms <= at_ms else None
