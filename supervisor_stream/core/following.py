"""Doing to a state what an audit record says was done.

Nothing is judged again: the verdict, the holds, the charges and the remembered values are the record's. So it does
not matter that audit lacks sensitive values, or that another release would have decided otherwise. Only what
records leave out, such as a run's counters, is worked out as the processor does it.
"""

from contextlib import suppress
from decimal import localcontext
from typing import TypeVar

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core import (
    budgets,
    capacity,
    commands,
    endings,
    halts,
    intake,
    lifecycle,
    look_ups,
    outcomes,
    proposals,
    results,
    reviews,
    runs,
    standing,
)
from supervisor_stream.core.budgets import BudgetTable
from supervisor_stream.core.check import enter
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import PROPOSAL, Hold, ProposalEntry, is_on_audit, key_of
from supervisor_stream.core.findings import Findings, unseen
from supervisor_stream.core.memory import MemoryFull, Recollection
from supervisor_stream.core.outbox import EFFECTS_IF_TOO_LARGE
from supervisor_stream.core.plans import plan_of, stored_plan
from supervisor_stream.core.quorums import may_review, same_person
from supervisor_stream.core.vault import SealBroken
from supervisor_stream.policy import parse_policy
from supervisor_stream.policy.scope import MAX_STEPS, ExpressionError, Scope
from supervisor_stream.protocol import parts
from supervisor_stream.protocol.audit import AuditRecord, PolicyText, Timer, input_of
from supervisor_stream.protocol.codec import canonical, encode
from supervisor_stream.protocol.commands import Adjust, BaseCommand, Forget, Resolve, Resume, Review, Withdraw
from supervisor_stream.protocol.records import OPEN_STATES, BudgetEffect, Outcome, Proposal, Query, StepResult
from supervisor_stream.protocol.times import to_ms

M = TypeVar("M")
_UNREADABLE = "its input is unreadable"


class CannotFollow(Exception):
    """The record does not fit the state. The text is shown to every tenant, so it names none."""


class AuditFollower(Engine):
    """An engine that is told what was decided. It writes nothing: only its state is of use."""

    def follow(self, record: AuditRecord) -> None:
        """Raises `CannotFollow`. The record's spend counts even then."""
        self._ctx.now_ms, self._ctx.now = to_ms(record.at), record.at
        with localcontext(budgets.EXACT):
            if record.kind == "policy":
                error = self._attempt(self._load, record)
            elif record.kind == "timer" and record.id is None:
                error = self._sweep(record)
            else:
                error = self._attempt(self._apply, record)
                error = self._attempt(self._match_spend, record) or error
        self.state.changes = {}
        self._ctx.outbox.take(None)
        if error is not None:
            raise error if isinstance(error, CannotFollow) else CannotFollow(f"it causes {type(error).__name__}")

    def adopt(self, record: AuditRecord, *, verdict_only: bool = False) -> bool:
        """Follow one record of a proposal, on a state that other verdicts have built. False if it does not fit.

        With `verdict_only`, its input has been handled, and has left the proposal waiting for look-ups.
        """
        self._advance(to_ms(record.at))
        if isinstance(given := input_of(record), Outcome):  # under another policy, grants have other keys
            record = replace(record, input=Raw(encode(replace(given, idempotency_key=None))))
        queues = (None, *self.policy.queues)
        record = replace(
            record, findings=[f if f.queue in queues else replace(f, queue="default") for f in record.findings]
        )
        with localcontext(budgets.EXACT):
            return self._attempt(self._conclude if verdict_only else self._apply, record) is None

    def adopt_memories(self, record: AuditRecord, step: int) -> bool:
        """Remember what was remembered of this step's result. False if audit lacks that too."""

        def remember(record: AuditRecord) -> None:
            self._begin(record.kind)
            if (entry := _subject(self._ctx, record, "approved", "unknown")).awaits(step):
                _remember_as_recorded(self._ctx, record, entry, of_result=True)

        self._advance(to_ms(record.at))
        self._attempt(remember, record)
        return not any(effect.cut for effect in record.remembered)

    def _conclude(self, record: AuditRecord) -> None:
        self._begin(record.kind)
        _after_look_up(self._ctx, record, _subject(self._ctx, record, "checking"))

    def _load(self, record: AuditRecord) -> None:
        given = _input(record, PolicyText)
        policy = parse_policy(given.text, "a recorded policy")
        if (stored := self.stored_policy) is not None:
            # It was loaded, so nothing about the one before it may refuse it now.
            shapes = {
                name: window
                for name, window in stored.budgets.items()
                if name not in policy.budgets or policy.budgets[name].shape == window.shape
            }
            written_ms = given.written_ms or stored.written_ms
            self.stored_policy = replace(stored, hash="", budgets=shapes, written_ms=written_ms)
        self.load(policy, 0, None if stored else given.written_ms)

    def _sweep(self, record: AuditRecord) -> Exception | None:
        """An open proposal's timer has a record of its own, so here it waits."""
        state, waiting, error = self.state, [], None
        if not isinstance(given := input_of(record), Timer):
            return CannotFollow(_UNREADABLE)
        left = given.count
        while left > 0 and self._timer_due():
            if (timer := state.pop_timer()) is None:
                continue
            if timer[1].state in OPEN_STATES:
                waiting.append(timer)
                state.rollback()
            else:
                left -= is_on_audit(timer[0])
                error = self._attempt(self._forget, timer) or error
        for key, head in waiting:
            state.set_timer(key, head)
        return error

    def _apply(self, record: AuditRecord) -> None:
        ctx = self._ctx
        self._begin(record.kind)
        ctx.secrets.tenant = record.tenant or ""
        ctx.record.written_at, ctx.record.fingerprint = record.written_at, record.fingerprint
        if record.kind in ("proposal", "status", "cancel") and isinstance(given := input_of(record), Proposal | Query):
            ctx.asker = intake.asker_of(ctx, record.key, given)
            known = ctx.state.get(key_of(PROPOSAL, given.tenant, given.id), ProposalEntry)
            if known is not None and record.state is not None and (record.repeated or record.kind != "proposal"):
                proposals.listen(ctx, known)
        if record.kind == "proposal":
            _proposal(ctx, record, _input(record, Proposal))
        elif record.kind == "command":
            _command(ctx, record)
        elif record.kind == "invalid":
            _failure(ctx, record)
        elif record.result == "applied" and record.kind != "status":
            _event(ctx, record)
        _follow_notes(ctx, record)

    def _match_spend(self, record: AuditRecord) -> None:
        """Each effect says what its key has spent in all, which makes up for charges that were never seen."""
        for effect in record.budgets:
            assert record.tenant is not None
            if effect is _last_on_key(record.budgets, effect) and effect.budget in self._ctx.stored_policy.budgets:
                BudgetTable(self._ctx, record.tenant).spend_at_least(effect)


def _follow_notes(ctx: Context, record: AuditRecord) -> None:
    """Where results lie, and which refusals people were warned of."""
    tenant = record.tenant or ""
    if record.in_parts and (entry := ctx.state.get(key_of(PROPOSAL, tenant, record.id or ""), ProposalEntry)):
        moved = {result.step: result.parts for result in record.in_parts}
        for stored in (each for each in entry.results if each.step in moved):
            stored.result, stored.error = record.in_parts[0].result, results.brief(stored.error)
            stored.parts = moved[stored.step]
        ctx.state.put(entry.key, entry)
    for warning in record.warnings:
        if warning.event == "refused" and warning.budget in ctx.stored_policy.budgets:
            key = budgets.key_for(tenant, warning.budget, warning.key)
            BudgetTable(ctx, tenant).warn_of_refusal(key, warning)


def _input(record: AuditRecord, kind: type[M]) -> M:
    if not isinstance(given := input_of(record), kind):
        raise CannotFollow(_UNREADABLE)
    return given


def _last_on_key(effects: list[BudgetEffect], effect: BudgetEffect) -> BudgetEffect:
    return next(other for other in reversed(effects) if (other.budget, other.key) == (effect.budget, effect.key))


def _subject(ctx: Context, record: AuditRecord, *states: str) -> ProposalEntry:
    entry = ctx.state.get(key_of(PROPOSAL, record.tenant or "", record.id or ""), ProposalEntry)
    if entry is None or entry.state not in states:
        raise CannotFollow(f"its proposal is {'not known' if entry is None else f'already {entry.state}'}")
    try:
        stored_plan(ctx, entry)
    except SealBroken:
        entry.sealed = None  # the hashes stand in, as for a proposal that only audit knows
    return entry


def _proposal(ctx: Context, record: AuditRecord, proposal: Proposal) -> None:
    tenant, created_ms = proposal.tenant, None if proposal.created_at is None else to_ms(proposal.created_at)
    known = ctx.state.get(key_of(PROPOSAL, tenant, proposal.id), ProposalEntry)
    plan = plan_of(ctx, tenant, proposal.actions)
    rules = {finding.rule for finding in record.findings}
    if record.result != "applied":
        if known or endings.find(ctx, tenant, proposal.id):
            proposals.propose(ctx, proposal)  # a known id is not judged, but may be kept for longer
        elif "capacity" in rules:
            ctx.record.tenant, ctx.record.id, ctx.record.agent = tenant, proposal.id, proposal.agent
            capacity.objection(ctx, tenant, created_ms)
            proposals.refuse_for_room(ctx, proposal, plan, record.findings[0], created_ms)
        return
    if known is not None:
        if known.state in OPEN_STATES:
            raise CannotFollow("its id belongs to an open proposal")
        ctx.state.count(PROPOSAL, tenant, -1)
        ctx.state.count("unknown", tenant, -(known.state == "unknown"))
    capacity.objection(ctx, tenant, created_ms)  # a new tenant inherits the partition's refusals
    entry, plan = proposals.receive(ctx, proposal, plan, created_ms)
    entry.traceparent = record.traceparent or record.parent
    entry.forgotten = record.reason == proposals.TOO_OLD
    if "input.expired" not in rules:
        if "halt" in rules:
            runs.pause(ctx, entry, halts.halted_action(ctx, entry) or entry.actions[0].name)
        else:
            halts.drop_pause_if_working(ctx, entry)
            runs.count_proposal(ctx, entry, entry.actions, named=proposal.run is not None)
        _count_verdict(ctx, record, entry)
    if record.state == "checking":
        entry.request = proposal.request
    _first_verdict(ctx, record, entry)


def _first_verdict(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    if record.state == "checking":
        _look_up(ctx, record, entry)
        return
    entry.request = None
    if record.verdict == "approve":
        if record.standing is not None:
            entry.findings = record.findings
            standing.use(ctx, entry, record.standing)
        _grant(ctx, record, entry, record.budgets)
    elif record.verdict == "escalate":
        queues = dict.fromkeys(finding.queue for finding in record.findings if finding.queue)
        quorums = [lifecycle.quorum_of(ctx, queue) for queue in queues]
        lifecycle.escalate(ctx, entry, record.findings, record.budgets, quorums, [], record.digest)
    else:
        lifecycle.refuse(ctx, entry, record.findings, record.suggestion)


def _look_up(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    lifecycle.look_up(ctx, entry, [(replace(each), each.action) for each in record.look_ups])


def _count_verdict(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    findings = Findings(ctx.policy.shadow)
    findings.enforced, findings.shadow = record.findings, record.shadow
    if findings.refuses and not any(finding.rule == "halt" for finding in record.findings):
        runs.count_refusal(ctx, entry)
    stop = next((f for f in (*record.findings, *record.shadow) if f.rule.startswith("stop.")), None)
    if runs.objection(ctx, entry, entry.actions) is None:
        if stop is not None:
            runs.stop(ctx, entry, stop)
    elif stop is None:
        runs.restart(ctx, entry.tenant, entry.run)


def _failure(ctx: Context, record: AuditRecord) -> None:
    """A proposal that the processor failed on was answered `blocked`, and must stay so."""
    rule = record.findings[0].rule if record.findings and record.verdict else ""
    if rule in ("error", "capacity") and record.tenant and record.id and record.agent:
        proposals.keep_refused(ctx, record.tenant, record.id, record.agent, rule)


def _event(ctx: Context, record: AuditRecord) -> None:
    """An outcome, a cancellation, or an open proposal's timer."""
    if record.kind == "outcome":
        _outcome(ctx, record, _input(record, Outcome))
        return
    entry = _subject(ctx, record, *OPEN_STATES)
    if record.kind == "cancel":
        proposals.cancel(ctx, entry)
    elif entry.state == "checking":
        look_ups.give_up_overdue(ctx, entry)
        _after_look_up(ctx, record, entry)
    elif record.verdict is None:
        _settle(ctx, record, entry, outcomes.silence(entry))
    else:
        if record.findings[0].rule == "review.timeout" and not halts.halted_action(ctx, entry):
            runs.count_refusal(ctx, entry)
        lifecycle.refuse(ctx, entry, record.findings)


def _outcome(ctx: Context, record: AuditRecord, outcome: Outcome) -> None:
    if outcome.fact is not None:
        entry = _subject(ctx, record, "checking")
        if (look_up := look_ups.answered_by(entry, outcome)) is None:
            raise CannotFollow("its look-up was not granted")
        look_ups.take_answer(ctx, look_up, outcome)
        _after_look_up(ctx, record, entry)
        return
    entry = _subject(ctx, record, "approved", "unknown")
    results.drop_parts(ctx, entry)
    result = StepResult(step=outcome.step, status=outcome.status, result=outcome.result, error=outcome.error)
    size_bytes = len(encode(result))
    if size_bytes > results.STORED_BYTES and not results.has_room(entry, size_bytes):
        result.result, result.error = parts.note("there was no room for it"), results.brief(result.error)
    _settle(ctx, record, entry, result, outcome)


def _after_look_up(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    if entry.results:
        _after_step(ctx, record, entry)
    elif entry.escalation is not None:
        _after_votes(ctx, record, entry)
    else:
        if not any(finding.rule == "error" for finding in record.findings):
            _count_verdict(ctx, record, entry)
        _first_verdict(ctx, record, entry)


def _command(ctx: Context, record: AuditRecord) -> None:
    """`review` and `resolve` judge, so their results are taken from the record. Any other command is applied again."""
    command = _input(record, BaseCommand)
    if record.repeated or (record.result != "applied" and commands.find(ctx, command)):
        return
    match command if record.result == "applied" else None:
        case None:
            pass
        case Resolve(step=step, status=status):
            _settle(ctx, record, _subject(ctx, record, "unknown"), StepResult(step=step, status=status))
        case Review() as review:
            _review(ctx, record, _subject(ctx, record, "escalated"), review)
        case Resume() | Forget() | Withdraw() | Adjust(remove=str()):
            with suppress(Refused):  # what it removed may not be here, such as an earlier restore's halt
                ctx.handlers[type(command)](ctx, command)
        case _:
            ctx.handlers[type(command)](ctx, command)
    commands.keep(ctx, command, record)


def _review(ctx: Context, record: AuditRecord, entry: ProposalEntry, review: Review) -> None:
    if review.decision != "approve":
        runs.count_refusal(ctx, entry)
        lifecycle.refuse(ctx, entry, record.findings, record.suggestion)
        return
    escalation = entry.escalation
    assert escalation is not None
    quorums = reviews.current_quorums(ctx, entry)
    queues = [quorum.queue for quorum in quorums if may_review(quorum, review.by, review.groups)]
    plan, shown, edited = reviews.reviewed_plan(ctx, entry, review)
    new = unseen(record.findings, shown) if record.verdict == "escalate" or record.look_ups else []
    quorums = reviews.with_queues_of(ctx, quorums, new)
    vote = reviews.vote_of(review, quorums, queues)
    others = [other for other in escalation.votes if not same_person(other.by, vote.by)]
    votes = [vote] if edited else [] if new else [*others, vote]
    reviews.take_vote(ctx, entry, review, plan, shown, quorums, votes, edited=edited)
    if record.look_ups:
        entry.look_ups = []
    if record.state == "escalated" and record.verdict is None:
        lifecycle.save(ctx, entry)
    else:
        _after_votes(ctx, record, entry)


def _after_votes(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    assert entry.escalation is not None
    if record.state == "checking":
        _look_up(ctx, record, entry)
    elif record.verdict == "escalate":
        new = [finding for finding in unseen(record.findings, entry.findings) if finding.rule != "review.changed"]
        quorums, votes = reviews.counted(ctx, entry, new)
        lifecycle.escalate(ctx, entry, record.findings, record.budgets, quorums, votes, record.digest)
    elif record.verdict == "approve":
        reviews.accept_votes(ctx, entry, record.findings)
        _grant(ctx, record, entry, record.budgets, entry.reason)
    else:
        lifecycle.refuse(ctx, entry, record.findings)


def _grant(ctx: Context, record: AuditRecord, entry: ProposalEntry, held: list[BudgetEffect], reason: str = "") -> None:
    step = record.step or 0
    for effect in held:
        _hold(ctx, entry, Hold(step=effect.step or 0, budget=effect.budget, key=effect.key, cost=effect.cost), effect)
    if not _remember_as_recorded(ctx, record, entry, of_result=False):
        _remember_arguments(ctx, entry, range(step, step + 1 if step else len(entry.actions)))
    entry.reason = reason or record.reason
    lifecycle.grant(ctx, entry, entry.actions[step], step)


def _hold(ctx: Context, entry: ProposalEntry, hold: Hold, effect: BudgetEffect | None = None) -> None:
    table, key = BudgetTable(ctx, entry.tenant), budgets.key_for(entry.tenant, hold.budget, hold.key)
    found = table.row(key, hold.budget, hold.key)
    limit = found.limit if effect is None or effect.limit is None else effect.limit - found.extra
    table.hold(key, hold, limit)
    entry.holds.append(hold)


def _settle(
    ctx: Context, record: AuditRecord, entry: ProposalEntry, result: StepResult, outcome: Outcome | None = None
) -> None:
    step, charged = entry.step, result.status in ("succeeded", "unknown")
    if not entry.awaits(result.step):
        raise CannotFollow("its step was not granted")
    result = outcomes.as_it_ends(entry, result)
    entry.results[step:] = [result]
    if result.status == "succeeded" and not _remember_as_recorded(ctx, record, entry, of_result=True):
        _remember_result(ctx, record, entry, outcome)
    charges = {(e.budget, canonical(e.key)): e.cost for e in record.budgets if e.step == step}
    # A record that was too large lists only its first effects.
    cut = len(record.budgets) == EFFECTS_IF_TOO_LARGE and charged
    table = BudgetTable(ctx, entry.tenant)
    for hold in (hold for hold in entry.holds if hold.step == step):
        charge = charges.get((hold.budget, canonical(hold.key)), hold.cost if cut else 0)
        # With its policy lost, a charge has no window, and would never leave it.
        charge = charge if hold.budget in ctx.stored_policy.budgets else 0
        (table.correct if entry.state == "unknown" else table.charge)(hold, charge)
    if result.status != "unknown":
        entry.holds = [hold for hold in entry.holds if hold.step != step]

    if record.verdict is not None or record.state == "checking":
        entry.look_ups = []
        _after_step(ctx, record, entry)
    else:
        assert record.state is not None
        entry.reason, entry.findings = outcomes.ending_reason(entry, result), []
        halts.excuse_if_recalled(ctx, entry, result)
        lifecycle.end(ctx, entry, record.state)


def _after_step(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    step = entry.step + 1
    if record.state == "checking":
        _look_up(ctx, record, entry)
    elif record.verdict == "approve":
        _next_step(ctx, record, entry)
    else:
        if any(finding.rule == "halt" for finding in record.findings):
            runs.pause(ctx, entry, halts.halted_action(ctx, entry, step) or entry.actions[step].name)
        elif any(finding.step is not None or finding.rule.startswith("stop.") for finding in record.findings):
            runs.count_refusal(ctx, entry)
        lifecycle.refuse(ctx, entry, record.findings)


def _next_step(ctx: Context, record: AuditRecord, entry: ProposalEntry) -> None:
    """If the step's costs have changed, the record releases its holds and then lists the new ones."""
    stored_plan(ctx, entry).store(entry, ctx.vault)
    held = [hold for hold in entry.holds if hold.step == record.step]
    entry.holds = [hold for hold in entry.holds if hold.step != record.step]
    changed = [effect for effect in record.budgets if effect.step == record.step]
    for hold in held:
        BudgetTable(ctx, entry.tenant).release(hold)
        if not changed:
            _hold(ctx, entry, hold)
    _grant(ctx, record, entry, changed[len(held) :])


def _remember_as_recorded(ctx: Context, record: AuditRecord, entry: ProposalEntry, *, of_result: bool) -> bool:
    """False if the record lists no values: there were none, they were cut, or it is too early to have the field."""
    effects = [effect for effect in record.remembered if (effect.step is None) == of_result]
    if not effects or any(effect.cut for effect in effects):
        return False
    recollection = Recollection(ctx, entry)
    for effect in effects:
        if (kind := ctx.policy.memories.get(effect.memory)) is not None:
            recollection.add_recorded(kind, effect)
    recollection.save(record.step or 0)
    return True


def _remember_result(ctx: Context, record: AuditRecord, entry: ProposalEntry, outcome: Outcome | None) -> None:
    """Where audit lacks both the values and the result as the rules saw it, the memory becomes an error."""
    if not (record.cut or record.masked):
        outcomes.learn(ctx, entry, outcome and outcome.result, reported=outcome is not None)
    elif any(effect.cut for effect in record.remembered):
        outcomes.learn(ctx, entry, parts.note("audit does not have it"), reported=True)


def _remember_arguments(ctx: Context, entry: ProposalEntry, steps: range) -> None:
    recollection, step = Recollection(ctx, entry), 0
    scope: Scope = ctx.scope(entry, lambda name: recollection.read(name, scope, step))
    for step in steps:
        spec = ctx.policy.action(entry.actions[step].name)
        enter(scope, entry.actions[step], spec, entry.hidden[step] if entry.hidden else ())
        for kind, expression in spec.remember:
            scope.steps_left = MAX_STEPS
            with suppress(ExpressionError, MemoryFull):  # only shadow mode grants a step that fails here
                recollection.add(kind, expression.evaluate(scope), scope, step)
    recollection.save(steps.start)
