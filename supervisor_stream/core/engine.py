"""One partition's state machine.

`load`, `handle`, `tick` and `note` change the state at once, and gather what must be written; `take` hands
that over as one `Batch`. So if a batch is not committed, the engine is ahead of the log and must be thrown
away. Given the same calls, an engine gives the same records, however the inputs are cut into batches. Only
their seals and signatures differ.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from decimal import localcontext
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core import (
    capacity,
    commands,
    endings,
    halts,
    intake,
    lifecycle,
    look_ups,
    memory_pages,
    outcomes,
    reading,
    reloads,
    reviews,
    runs,
    standing,
)
from supervisor_stream.core.budgets import EXACT
from supervisor_stream.core.context import Authenticated, Batch, Context, Handlers, Input
from supervisor_stream.core.entries import (
    ENDINGS,
    MEMORY,
    PARTITION_KEY,
    POLICY_KEY,
    PROPOSAL,
    RUN,
    STATE_FORMAT,
    Head,
    PartitionEntry,
    PolicyEntry,
    ProposalEntry,
    is_on_audit,
    kind_and_tenant,
)
from supervisor_stream.core.outbox import RecordOutbox
from supervisor_stream.core.state import COUNTED_STATES, MAX_STALE_TIMERS, PartitionState, TooLarge
from supervisor_stream.core.vault import Vault
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol import audit, headers, topics
from supervisor_stream.protocol.audit import AuditRecord, PolicyText, Timer
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import EVERY_TENANT, OPEN_STATES, Finding, State
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.protocol.times import from_ms

Tracer = Callable[[AuditRecord], str | None]
"""Gives a finished audit record the `traceparent` of its own span. It must be pure."""

TIMERS_PER_TICK = 500
_READ_TOGETHER = 100
_SWEEPS = {RUN: runs.sweep, MEMORY: memory_pages.delete, ENDINGS: endings.sweep}
_TIME_OUTS: dict[State, Callable[[Context, ProposalEntry], None]] = {
    "checking": look_ups.time_out,
    "escalated": reviews.time_out,
    "approved": outcomes.time_out,
}


class _TimerMoved(Exception):
    """An input changed the timer that was due, so those after it must each see whether another is."""


class Engine:
    def __init__(
        self,
        data: dict[bytes, bytes] | None = None,
        *,
        partition: int = 0,
        partitions: int = 1,
        notary: Notary | None = None,
        vault: Vault | None = None,
        tracer: Tracer | None = None,
        handlers: Handlers = commands.HANDLERS,
        stores_results: bool = False,
        packs: bool = False,
    ) -> None:
        """`data` is the restored state, which the engine takes over. No `notary` means no signatures or seals.

        With `packs`, finished proposals are compressed, so not all the values of `state.data` are bytes.
        """
        self.state = PartitionState({} if data is None else data, packs=packs)
        self._tracer = tracer
        self._ctx = Context(self.state, vault or Vault(b""), partition, partitions, handlers, notary, stores_results)
        self._errors: list[Exception] = []
        self._waiting_timer: bytes | None = None
        self._read_ahead: defaultdict[str, deque[reading.Read]] = defaultdict(deque)
        """By topic: the inputs that an earlier call read and had no time for."""

        stored = self.state.get(PARTITION_KEY, PartitionEntry)
        if stored is not None and stored.partitions != partitions:
            raise SupervisorError(
                f"The state was built for {stored.partitions} partitions, but the topics now have {partitions}, "
                "so tenants would lose their budgets.",
                fix="move the state to a new prefix with `state export` and `state import`",
            )
        self._ctx.outbox = RecordOutbox(stored.seq, stored.prev) if stored else RecordOutbox()
        self._ctx.now_ms = stored.now_ms if stored else 0
        self.stored_policy = self.state.get(POLICY_KEY, PolicyEntry)
        """The last good policy. `load` it, or a newer one, before anything else."""
        self.state.rollback()

    @property
    def policy(self) -> Policy:
        return self._ctx.policy

    @property
    def notary(self) -> Notary | None:
        return self._ctx.notary

    @notary.setter
    def notary(self, notary: Notary | None) -> None:
        self._ctx.notary = notary
        self._read_ahead.clear()  # a key that signed them may now be revoked

    @property
    def now_ms(self) -> int:
        return self._ctx.now_ms

    @property
    def next_due_ms(self) -> int | None:
        """When `tick` next has anything to do."""
        return self.state.next_due_ms

    def load(self, policy: Policy, now_ms: int, written_ms: int | None = None) -> None:
        """Judge by `policy` from now on. `written_ms` is its file's modification time, if it comes from one.

        Raises `SupervisorError`, and changes nothing, if it is older than the policy in force or would lose spend.
        """
        ctx, stored = self._ctx, self.stored_policy
        self._advance(now_ms)
        if written_ms is not None:
            written_ms = min(written_ms, ctx.now_ms)
        if stored is not None and stored.hash == policy.hash:
            if written_ms is not None and written_ms > stored.written_ms:
                stored = replace(stored, written_ms=written_ms)
                self._keep(POLICY_KEY, stored)
            ctx.policy = policy
            ctx.stored_policy = self.stored_policy = stored
            return
        entry = reloads.next_entry(stored, policy, ctx.now_ms, written_ms)
        standing.end(ctx, EVERY_TENANT)
        self._keep(POLICY_KEY, entry)
        ctx.policy = policy
        ctx.stored_policy = self.stored_policy = entry
        self._begin("policy", PolicyText(text=policy.text, written_ms=written_ms or None))
        self._finish_alone()

    def note_not_loaded(self, errors: str | None, now_ms: int) -> None:
        """Store why the policy file is not in force, for the console to show. None says that it is."""
        stored = self.stored_policy
        if stored is not None and (entry := reloads.with_errors(stored, errors, now_ms)) is not stored:
            self._keep(POLICY_KEY, entry)
            self._ctx.stored_policy = self.stored_policy = entry

    def handle(self, inputs: Sequence[Input], now_ms: int, should_stop: Callable[[], bool] = lambda: False) -> int:
        """Handle inputs in order, asking `should_stop` after each. Returns how many were handled."""
        self._advance(now_ms)
        count = tried = 0

        def admit_together(inputs: Sequence[Input]) -> None:
            nonlocal tried
            for item in self._read(inputs):
                tried += 1
                self._admit(item)
                if should_stop():
                    break
            if tried > 1 and self._waiting_timer and self.state.is_changed(self._waiting_timer):
                raise _TimerMoved

        with localcontext(EXACT):
            # Failures are rare, so the inputs share one overlay until one fails.
            if self._can_share_overlay(inputs) and self._attempt(admit_together, inputs) is None:
                return tried
            for count, item in enumerate(inputs, 1):
                if (error := self._attempt(self._admit_alone, item)) is not None:
                    self._recover(item, error)
                if self._waiting_timer is not None:
                    self._waiting_timer = self.state.first_due(self._ctx.now_ms)
                # Stopping short of those that were just undone would have the next call try them in vain again.
                if count >= tried and should_stop():
                    break
        return count

    def tick(self, now_ms: int, limit: int = TIMERS_PER_TICK) -> int:
        """Fire up to `limit` due timers, oldest first. Returns how many fired."""
        self._advance(now_ms)
        self._waiting_timer = None
        fired = swept = stale = 0
        with localcontext(EXACT):
            while fired < limit and stale < MAX_STALE_TIMERS and self._timer_due():
                if (timer := self.state.pop_timer()) is None:
                    stale += 1
                    continue
                fired += 1
                key, head = timer
                if head.state in OPEN_STATES:
                    swept = self._record_sweep(swept)
                    error = self._attempt(self._time_out, key)
                else:
                    swept += is_on_audit(key)
                    error = self._attempt(self._forget, timer)
                if error is not None:
                    self._errors.append(error)  # its timer is gone until the next restore, so it cannot spin
        self._record_sweep(swept)
        return fired

    def note(self, reason: str, details: dict[str, Any], now_ms: int, *, halted: bool = False) -> None:
        """Put on audit something that was done to the state from outside. If that `halted` it, recall its grants."""
        self._advance(now_ms)
        self._begin("note", details)
        self._ctx.record.reason = reason
        if halted:
            halts.recall_for_restore(self._ctx)
            self.state.commit()
        self._finish_alone()

    def take(self) -> Batch:
        """Everything since the last call."""
        ctx, outbox = self._ctx, self._ctx.outbox
        outputs, records = outbox.take(ctx.notary)
        if records:
            entry = PartitionEntry(
                v=STATE_FORMAT, partitions=ctx.partitions, now_ms=ctx.now_ms, seq=outbox.seq, prev=outbox.prev
            )
            self._keep(PARTITION_KEY, entry)
        batch = Batch(self.state.changes, outputs, records, self._errors)
        self.state.changes, self._errors = {}, []
        return batch

    def _advance(self, now_ms: int) -> None:
        ctx = self._ctx
        ctx.now_ms = max(ctx.now_ms, now_ms)
        ctx.now = from_ms(ctx.now_ms)
        self._waiting_timer = self.state.first_due(ctx.now_ms)

    def _can_share_overlay(self, inputs: Sequence[Input]) -> bool:
        """Sizes and known names follow commits, so an input that may depend on them needs one just before it."""
        if len(inputs) < 2 or capacity.is_near(self._ctx, len(inputs)):
            return False
        return not [item for item in inputs if item.topic == topics.COMMANDS or type(item) is Authenticated]

    def _timer_due(self) -> bool:
        due_ms = self.state.next_due_ms
        return due_ms is not None and due_ms <= self._ctx.now_ms

    def _keep(self, key: bytes, entry: PartitionEntry | PolicyEntry) -> None:
        if key not in self.state.data:
            self.state.count(*kind_and_tenant(key), 1)
        self.state.put(key, entry)
        self.state.commit()

    def _attempt(self, work: Callable[[Any], None], subject: Any) -> Exception | None:
        """Do all of `work`, or none of it."""
        outbox = self._ctx.outbox
        mark = outbox.mark()
        try:
            work(subject)
            outbox.write(self._ctx.notary)
            self.state.commit()
        except Exception as error:
            self.state.rollback()
            outbox.undo(mark)
            return error
        return None

    def _read(self, inputs: Sequence[Input]) -> Iterator[reading.Read]:
        ahead = self._read_ahead[inputs[0].topic]
        for index, item in enumerate(inputs):
            if not ahead or ahead[0].item is not item:
                ahead.clear()
                ahead.extend(reading.read(inputs[index : index + _READ_TOGETHER], self._ctx.notary))
            yield ahead.popleft()

    def _admit(self, read: reading.Read) -> None:
        self._begin_input(read.item)
        if intake.admit(self._ctx, read):
            self._finish()

    def _admit_alone(self, item: Input) -> None:
        if type(item) is not Authenticated:
            self._admit(*reading.read([item], self._ctx.notary))
            return
        self._begin_input(item)
        self._ctx.record.fingerprint = item.fingerprint
        self._ctx.secrets.search(item.value or b"")
        intake.accept(self._ctx, item, item.message, item.value or b"")
        self._finish()

    def _recover(self, item: Input, error: Exception) -> None:
        """Refuse an input that failed. An outcome tells what has already happened, so it is tried once more."""
        if isinstance(error, TooLarge):
            rule, reason = "capacity", f"The input cannot be handled: {error}."
        else:
            # The exception's text stays out of the records: it could quote a sensitive value.
            rule, reason = "error", f"The processor failed on this input ({type(error).__name__}), and undid it."
            self._errors.append(error)
        if item.topic == topics.OUTCOMES:
            cause = error if rule == "capacity" else f"the processor failed ({type(error).__name__})"
            self._ctx.setback = Finding(rule=rule, verdict="block", reason=f"The plan cannot go on: {cause}.")
            again = self._attempt(self._admit_alone, item)
            self._ctx.setback = None
            if again is None:
                return
        self._begin_input(item)
        intake.turn_away(self._ctx, item, rule, reason, intake.signer_of(item, self.notary), trusted=not self.notary)
        self._finish_alone()
        self.state.commit()

    def _time_out(self, key: bytes) -> None:
        entry = self.state.get(key, ProposalEntry)
        assert entry is not None
        self._begin("timer", Timer(timer="review" if entry.state == "escalated" else "outcome", count=1))
        self._ctx.secrets.tenant = entry.tenant
        self._ctx.about(entry)
        _TIME_OUTS[entry.state](self._ctx, entry)
        self._finish()

    def _forget(self, timer: tuple[bytes, Head]) -> None:
        key, head = timer
        kind, tenant = kind_and_tenant(key)
        if sweep := _SWEEPS.get(kind):
            sweep(self._ctx, key)
            return
        if kind == PROPOSAL and lifecycle.keep_longer(self._ctx, key, head):
            return
        if head.undated:
            endings.keep_undated(self._ctx, key)
        if head.state in COUNTED_STATES:
            self.state.count(head.state, tenant, -1)
        self.state.delete(key)

    def _record_sweep(self, count: int) -> int:
        if count:
            self._begin("timer", Timer(timer="sweep", count=count))
            self._finish_alone()
        return 0

    def _begin_input(self, item: Input) -> None:
        self._begin("invalid")
        self._ctx.record.source = f"{item.topic}/{self._ctx.partition}/{item.offset}"

    def _begin(self, kind: audit.Kind, details: PolicyText | Timer | dict[str, Any] | None = None) -> None:
        ctx = self._ctx
        ctx.headers, ctx.traced, ctx.asker = [], None, None
        if ctx.secrets.any:
            ctx.secrets.clear()
        ctx.record = AuditRecord(
            v=audit.AUDIT_FORMAT,
            partition=ctx.partition,
            seq=ctx.outbox.seq,
            prev="",
            at=ctx.now,
            kind=kind,
            result="applied",
            policy=ctx.policy.hash,
            timers_waiting=self._waiting_timer is not None,
        )
        if details is not None:
            ctx.record.input = Raw(encode(details))

    def _finish_alone(self) -> None:
        """Outside an `_attempt`."""
        self._finish()
        self._ctx.outbox.write(self._ctx.notary)

    def _finish(self) -> None:
        ctx, record = self._ctx, self._ctx.record
        if self._tracer is not None:
            ctx.outbox.write(ctx.notary)
            record.prev = ctx.outbox.prev
            record.traceparent = self._tracer(record)
        if traceparent := record.traceparent or record.parent:
            ctx.headers.append((headers.TRACEPARENT, traceparent.encode()))
            if ctx.traced is not None:
                ctx.traced.traceparent = traceparent
        ctx.outbox.add_audit(record, ctx.headers)
