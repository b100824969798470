"""The core away from Kafka: on inputs that a person wrote, and on a partition's audit records."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from supervisor_stream.core import commands, reviews, standing
from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.context import Authenticated, Batch, Context, Handlers, Input, Message, Refused
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import PROPOSAL, BudgetEntry, ProposalEntry, key_of
from supervisor_stream.core.following import AuditFollower
from supervisor_stream.core.vault import AuditVault
from supervisor_stream.policy import parse_time
from supervisor_stream.policy.model import BudgetSpec, Policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord, LookUp, PolicyText, Timer, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import EVERY_TENANT, OPEN_STATES, BudgetEffect, Outcome
from supervisor_stream.protocol.times import to_ms

_TOPIC_OF_KIND = {
    "proposal": topics.PROPOSALS,
    "status": topics.PROPOSALS,
    "cancel": topics.PROPOSALS,
    "command": topics.COMMANDS,
    "outcome": topics.OUTCOMES,
}
Veto = Callable[[AuditRecord, bool], bool]
"""Whether to undo an input or a timer, given its record and whether an expression has read a masked memory."""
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


def _remembering_no_results(policy: Policy) -> Policy:
    return replace(policy, action=lambda name: replace(policy.action(name), remember_result=()))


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


class _Vetoed(Exception):
    pass


class _VetoableEngine(AuditFollower):
    veto: Veto | None = None
    timed_out: bytes | None = None
    """The key of the last proposal whose timer fired."""

    def end_standing_approvals(self) -> None:
        standing.end(self._ctx, EVERY_TENANT)
        self.state.commit()

    def _admit_alone(self, item: Input) -> None:
        self._ctx.secrets.saw_masks = False
        super()._admit_alone(item)
        self._ask()

    def _time_out(self, key: bytes) -> None:
        self._ctx.secrets.saw_masks, self.timed_out = False, key
        super()._time_out(key)
        self._ask()

    def _ask(self) -> None:
        if self.veto is not None and self.veto(self._ctx.record, self._ctx.secrets.saw_masks):
            raise _Vetoed

    def _recover(self, item: Input, error: Exception) -> None:
        if not isinstance(error, _Vetoed):
            super()._recover(item, error)


class Rerun:
    """Given the recorded policies and a partition's whole history, it comes to the same decisions."""

    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None = None) -> None:
        """`policy_for` turns a recorded policy text into the policy to use. `first` serves until one is met."""
        self._vault = AuditVault(b"")
        self.engine = _VetoableEngine(
            vault=self._vault, handlers={**commands.HANDLERS, Review: self._review}, stores_results=True
        )
        self._was_applied = False
        self._policy_for = policy_for
        self._first = first

    def prepare(self, record: AuditRecord) -> list[AuditRecord]:
        """Do what comes before this record. Returns the records of that."""
        self._prepare(record)
        return self.engine.take().records

    def apply(self, record: AuditRecord, veto: Veto | None = None) -> Batch:
        """The last of the batch's records answers this one, if it is an input. Timers' records come before it."""
        engine, at_ms, given = self.engine, to_ms(record.at), input_of(record)
        self._prepare(record)
        if isinstance(given, Timer):
            self._fire(record, given.count, veto)
        elif isinstance(given, PolicyText):
            engine.load(self._policy_for(given.text), at_ms)
            engine.end_standing_approvals()  # as the change did, even if one policy now stands for both
        elif isinstance(given, Outcome):
            return self._report(record, given, veto)
        elif isinstance(given, Message):
            self._handle(record, given, veto)
        elif topic := _TOPIC_OF_KIND.get(record.kind):  # this release cannot read it, and so refuses it
            engine.handle([Input(topic, bytes(record.input))], at_ms)
        return engine.take()

    def answer(self, look_up: LookUp, recorded: AuditRecord, veto: Veto | None = None) -> Batch:
        """Give a look-up the answer that a like one had."""
        outcome = input_of(recorded)
        assert isinstance(outcome, Outcome)
        self._handle(recorded, structs.replace(outcome, fact=look_up.fact, idempotency_key=None), veto)
        return self.engine.take()

    def settle_as_recorded(self, record: AuditRecord, veto: Veto | None = None) -> Batch:
        """For an outcome whose result is masked or cut. What expressions made of the real one is on its record."""
        engine, policy, outcome = self.engine, self.engine.policy, input_of(record)
        if not isinstance(outcome, Outcome):
            return self.apply(record, veto)
        charges = {effect.budget: effect.cost for effect in record.budgets if effect.step == outcome.step}

        def settled(budget: BudgetSpec) -> BudgetSpec:
            if budget.settle is None or budget.id not in charges:
                return budget
            return replace(budget, settle=replace(budget.settle, evaluate=lambda _: charges[budget.id]))

        changed = replace(policy, budgets={name: settled(budget) for name, budget in policy.budgets.items()})
        if engine.adopt_memories(record, outcome.step):
            changed = _remembering_no_results(changed)
            outcome = structs.replace(outcome, result=None) if record.cut else outcome
        # With the same hash, this changes nothing that is stored.
        engine.load(changed, 0)
        batch = self._report(record, outcome, veto)
        engine.load(policy, 0)
        return batch

    def effects_here(self, adopted: AuditRecord) -> list[BudgetEffect]:
        """An adopted record's effects on this policy's budgets, moved to what those hold here."""
        state, effects = self.engine.state, []
        recorded = {key_for(adopted.tenant or "", each.budget, each.key): each.held for each in adopted.budgets}
        for effect in adopted.budgets:
            if effect.budget in self.engine.policy.budgets:
                entry = state.get(key := key_for(adopted.tenant or "", effect.budget, effect.key), BudgetEntry)
                shift = (entry.held if entry else 0) - recorded[key]
                effects.append(
                    structs.replace(effect, held_before=effect.held_before + shift, held=effect.held + shift)
                )
        state.rollback()
        return effects

    def proposal(self, tenant: str, id: str) -> ProposalEntry | None:
        entry = self.engine.state.get(key_of(PROPOSAL, tenant, id), ProposalEntry)
        self.engine.state.rollback()
        return entry

    def assume_success(self, grant: AuditRecord) -> Batch:
        """Report a step that never ran as done. It is charged its whole cost, and has no result to remember."""
        engine, policy = self.engine, self.engine.policy
        engine.load(_remembering_no_results(policy), 0)
        self._vault.findings = ()
        outcome = {"id": grant.id, "tenant": grant.tenant, "step": grant.step, "status": "succeeded"}
        engine.handle([Input(topics.OUTCOMES, encode(outcome))], engine.now_ms)
        engine.load(policy, 0)
        return engine.take()

    def _prepare(self, record: AuditRecord) -> None:
        engine, at_ms = self.engine, to_ms(record.at)
        if engine.stored_policy is None and record.kind != "policy":
            if self._first is None:
                raise SupervisorError("The history does not start with a policy, so its beginning has expired.")
            engine.load(self._first, at_ms)
        # None is due here under the recorded policy. Under another, its own timers fire, each on time.
        while record.kind != "timer" and not record.timers_waiting and (due_ms := self._due_ms(at_ms)) is not None:
            engine.tick(due_ms)

    def _fire(self, record: AuditRecord, count: int, veto: Veto | None) -> None:
        """Under another policy, other timers may be due before the one that this record is about."""
        engine, at_ms = self.engine, to_ms(record.at)
        entry = self.proposal(record.tenant, record.id) if record.tenant and record.id else None
        is_due = entry is not None and entry.state in OPEN_STATES and (entry.due_ms or 0) <= at_ms
        awaited = entry.key if entry and is_due else None
        engine.veto, engine.timed_out = veto, None
        while (count > 0 or awaited not in (None, engine.timed_out)) and self._due_ms(at_ms) is not None:
            count -= engine.tick(at_ms, max(count, 1))
        engine.veto = None

    def _handle(self, record: AuditRecord, message: Message, veto: Veto | None) -> None:
        self._vault.findings, self._was_applied = [*record.findings, *record.shadow], record.result == "applied"
        written_ms = None if record.written_at is None else to_ms(record.written_at)
        if written_ms is None and self._was_applied and isinstance(message, Review):
            written_ms = 0  # its record does not say when it came, only that it came in time
        item = Authenticated(_TOPIC_OF_KIND[record.kind], bytes(record.input), written_ms=written_ms, message=message)
        item.fingerprint = record.fingerprint
        self.engine.veto = veto
        self.engine.handle([item], to_ms(record.at))
        self.engine.veto = None

    def _review(self, ctx: Context, review: Review) -> str:
        """Under another policy the digest differs. A reviewer whose vote counted is taken to answer the same."""
        if not self._was_applied:
            return reviews.review(ctx, review)
        if review.standing is not None:
            with suppress(Refused):  # where it cannot stand, the person still approves this one call
                return _review_as_it_stands(ctx, review)
        return _review_as_it_stands(ctx, structs.replace(review, standing=None))

    def _report(self, record: AuditRecord, outcome: Outcome, veto: Veto | None) -> Batch:
        """A grant's key covers the hashes of sensitive arguments, so it differs if other arguments are sensitive."""
        self._handle(
            record, structs.replace(outcome, idempotency_key=None) if record.result == "applied" else outcome, veto
        )
        return self.engine.take()

    def _due_ms(self, at_ms: int) -> int | None:
        due_ms = self.engine.next_due_ms
        return due_ms if due_ms is not None and due_ms <= at_ms else None
