"""How a proposal moves between its states. Each move sets its timer; the caller sends the reply."""

from msgspec.structs import replace

from supervisor_stream.core import answers, results, runs
from supervisor_stream.core.budgets import BudgetTable
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import MASKED_FORMAT, STATE_FORMAT, Escalation, Head, ProposalEntry, Vote, forget_at
from supervisor_stream.core.facts import Wanted
from supervisor_stream.core.findings import reason_of, verdict_of
from supervisor_stream.core.masks import masks_in
from supervisor_stream.core.plans import Plan
from supervisor_stream.core.state import COUNTED_STATES, bounded
from supervisor_stream.protocol.audit import LookUp
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.limits import MAX_RECORD_BYTES
from supervisor_stream.protocol.records import OPEN_STATES, Action, BudgetEffect, Finding, Quorum, State, Suggestion
from supervisor_stream.protocol.times import to_ms

TRANSITIONS: dict[State, dict[State, str]] = {
    "not_found": {  # a new proposal
        "checking": "the verdict needs facts, so they are looked up",
        "approved": "nothing objects, so its costs are held and its first step is granted",
        "escalated": "a person must decide",
        "revise": "the agent must change it",
        "blocked": "the policy, a halt, a stop or a cap refuses it, or it came too late",
    },
    "checking": {
        "checking": "a look-up is answered, and others are still out or can now be made",
        "approved": "with the facts, nothing objects that people have not overruled",
        "escalated": "with the facts, a person must decide",
        "revise": "with the facts, the agent must change it",
        "blocked": "with the facts it is refused, or a look-up fails, or the agent cancels",
    },
    "escalated": {
        "checking": "the last vote is in, or a review changes what is looked up",
        "approved": "every queue has its approvals, and the plan passes the check again",
        "escalated": "a review changes the plan, or the new check finds more to review",
        "revise": "a reviewer sends it back",
        "blocked": "a reviewer rejects it, the review times out, the agent cancels, or a restore gives it up",
    },
    "approved": {
        "checking": "a step succeeds, and the next one needs facts",
        "approved": "a step succeeds, and the next one passes the check and is granted",
        "blocked": "a step succeeds, but the next one is refused or was cancelled",
        "succeeded": "the last step succeeds",
        "failed": "the step fails with no effect, or is `read_only` and in doubt",
        "expired": "the step is never started",
        "unknown": "the executor is in doubt, or does not report in time",
    },
    "unknown": {
        "succeeded": "a late outcome or `resolve` says that the last step succeeded",
        "blocked": "either says that an earlier step succeeded; the steps after it never run",
        "failed": "either says that the step failed",
        "expired": "either says that the step was never started",
    },
}
"""From, to, and when. `_move` allows nothing else, so a state that is not a key here is final."""

# The rest is for the reason for the ending, and for each step's result.
_MAX_OPEN_BYTES = MAX_RECORD_BYTES - 64 * 1024
_RESULT_BYTES = results.STORED_BYTES + 1_024
_SMALL_INPUT_BYTES = 16 * 1024
_FACTS_HOLD_MS = 60_000


class IllegalTransition(Exception):
    """A bug, which undoes the input that met it."""


def transition_table() -> str:
    """`TRANSITIONS` in Markdown, as docs/architecture.md shows it."""
    rows = [
        f"| {'new' if before == 'not_found' else f'`{before}`'} | `{after}` | {when} |"
        for before, moves in TRANSITIONS.items()
        for after, when in moves.items()
    ]
    return "\n".join(["| From | To | When |", "|---|---|---|", *rows])


def require_room(entry: ProposalEntry) -> None:
    """Raises `TooLarge` unless an open proposal could still be stored however it ends."""
    bounded(encode(entry), _MAX_OPEN_BYTES - _RESULT_BYTES * (len(entry.actions) - len(entry.results)))


def _is_plainly_small(ctx: Context, entry: ProposalEntry) -> bool:
    """Most are: new, from a short input, and with little added. Measuring them would encode each twice."""
    is_new = entry is ctx.traced and len(ctx.record.input) < _SMALL_INPUT_BYTES
    return is_new and len(entry.actions) == 1 and not (entry.findings or entry.look_ups) and len(entry.holds) < 100


def save(ctx: Context, entry: ProposalEntry) -> None:
    if ctx.secrets.any:
        ctx.secrets.store(entry)
    if entry.secrets or entry.v != STATE_FORMAT:
        to_come = entry.state in OPEN_STATES and (entry.state != "approved" or entry.step + 1 < len(entry.actions))
        entry.v = MASKED_FORMAT if to_come and masks_in([entry.actions, entry.intent, entry.context]) else STATE_FORMAT
    if entry.state in OPEN_STATES and not _is_plainly_small(ctx, entry):
        require_room(entry)
    ctx.state.put(entry.key, entry)


def _move(ctx: Context, entry: ProposalEntry, state: State, due_ms: int | None) -> None:
    if state not in TRANSITIONS.get(entry.state, ()):
        raise IllegalTransition(f"from {entry.state} to {state}")
    if entry.state in COUNTED_STATES:
        ctx.state.count(entry.state, entry.tenant, -1)
    if state in COUNTED_STATES:
        ctx.state.count(state, entry.tenant, 1)
    runs.follow(ctx, entry, state)
    entry.state = ctx.record.state = state
    entry.due_ms = due_ms
    save(ctx, entry)


def look_up(ctx: Context, entry: ProposalEntry, wanted: list[Wanted]) -> None:
    """Grant these look-ups, and wait for them and for any that are already out."""
    if entry.state == "escalated":
        assert entry.escalation is not None
        entry.escalation.due_ms = entry.due_ms
    ctx.record.look_ups = [replace(each) for each, _ in wanted]
    again = {(each.step, each.fact) for each, _ in wanted}
    _recall(ctx, entry, [each for each in entry.look_ups if (each.step, each.fact) in again])
    entry.look_ups = [each for each in entry.look_ups if (each.step, each.fact) not in again]
    for each, action in wanted:
        entry.look_ups.append(each)
        entry.looked_up += 1
        answers.look_up(ctx, entry, each, action)
    awaited = [each for each in entry.look_ups if each.is_out]
    names = ", ".join(dict.fromkeys(each.fact for each in awaited))
    ctx.record.reason = f"Looking up {names}."
    if not entry.results:
        entry.reason = ctx.record.reason
    ctx.record.action = entry.actions[len(entry.results)].name
    _move(ctx, entry, "checking", min(to_ms(each.expires_at) for each in awaited))


def _stop_waiting(ctx: Context, entry: ProposalEntry) -> None:
    if entry.state == "checking":
        _recall(ctx, entry, entry.look_ups)
        entry.look_ups = [each for each in entry.look_ups if not each.is_out]


def _recall(ctx: Context, entry: ProposalEntry, unwanted: list[LookUp]) -> None:
    """A halt finds only the look-ups that a proposal is waiting for, so no other may be left to start."""
    if out := [each for each in unwanted if each.is_out]:
        keys, expires_ms = list(map(entry.look_up_key, out)), max(to_ms(each.expires_at) for each in out)
        answers.recall(ctx, answers.grants_partition(ctx, entry), keys, "The fact is no longer needed.", expires_ms)


def release_step(ctx: Context, entry: ProposalEntry, plan: Plan, check: Check, step: int) -> None:
    """Accept a check, and grant one step."""
    check.accept()
    grant(ctx, entry, plan.real[step], step)


def grant(ctx: Context, entry: ProposalEntry, action: Action, step: int) -> None:
    spec = ctx.policy.action(action.name)
    _stop_waiting(ctx, entry)
    entry.escalation = None
    entry.step, entry.executor, entry.read_only = step, spec.executor, spec.read_only
    entry.expires_ms = ctx.now_ms + ctx.policy.grant_ttl_ms
    if entry.look_ups:
        entry.look_ups = [each for each in entry.look_ups if each.step == step]  # the console shows them
        if not ctx.policy.shadow and not all(fact.shadow for fact in spec.facts):
            entry.expires_ms = min(entry.expires_ms, ctx.now_ms + _FACTS_HOLD_MS)
    _move(ctx, entry, "approved", entry.expires_ms + spec.timeout_ms)
    answers.grant(ctx, entry, action, spec)


def quorum_of(ctx: Context, queue: str) -> Quorum:
    found = ctx.policy.queues[queue]
    return Quorum(queue=queue, reviewers=list(found.reviewers), approvals=found.approvals)


def escalate(
    ctx: Context,
    entry: ProposalEntry,
    findings: list[Finding],
    effects: list[BudgetEffect],
    quorums: list[Quorum],
    votes: list[Vote],
    digest: str | None = None,
) -> None:
    """Put a plan before people, for the first time or again. The timeout never moves. A restore gives `digest`."""
    _stop_waiting(ctx, entry)
    earlier = entry.escalation
    digest = digest or fingerprint([earlier.digest if earlier else entry.token, entry.actions, findings])
    entry.findings, entry.reason = findings, reason_of(findings)
    entry.escalation = Escalation(digest=digest, issued_ms=ctx.now_ms, quorums=quorums, votes=votes, budgets=effects)
    if earlier:
        due_ms = earlier.due_ms or entry.due_ms
    else:
        due_ms = ctx.now_ms + min(ctx.policy.queues[q.queue].timeout_ms for q in quorums)
    _move(ctx, entry, "escalated", due_ms)
    answers.decision(ctx, entry, "escalate")


def refuse(ctx: Context, entry: ProposalEntry, findings: list[Finding], suggestion: Suggestion | None = None) -> None:
    """End a plan, or what is left of it, as `revise` or `blocked`."""
    revise = verdict_of(findings) == "revise"
    entry.findings, entry.suggestion = findings, suggestion
    entry.reason = reason_of(findings)
    answers.decision(ctx, entry, "revise" if revise else "block")
    if not entry.results:
        entry.actions, entry.hidden = [], []  # nothing ran, so there is nothing to tell or keep
    end(ctx, entry, "revise" if revise else "blocked")


def release_holds(ctx: Context, entry: ProposalEntry, from_step: int) -> None:
    for hold in entry.holds:
        if hold.step >= from_step:
            ctx.record.budgets.append(BudgetTable(ctx, entry.tenant).release(hold))
    entry.holds = [hold for hold in entry.holds if hold.step < from_step]


def end(ctx: Context, entry: ProposalEntry, state: State) -> None:
    """Close a proposal. An `unknown` one keeps what it takes to settle its step later."""
    _stop_waiting(ctx, entry)
    entry.escalation = None
    # Counted from `created_at` if that is later, or a copy could outlive the memory of the first.
    due_ms: int | None = forget_at(max(ctx.now_ms, entry.received_ms + entry.ahead_ms) + ctx.policy.retention_ms)
    if state == "unknown":
        release_holds(ctx, entry, entry.step + 1)
        if ctx.state.counts["unknown", entry.tenant] < ctx.policy.capacity.unknown_steps:
            due_ms = None
    else:
        if entry.holds:
            release_holds(ctx, entry, 0)
        ctx.asker = entry.listener or ctx.asker
        entry.intent = entry.context = entry.task = entry.sealed = entry.listener = None
        entry.expires_ms, entry.look_ups, entry.looked_up, entry.read_only = 0, [], 0, False
    _move(ctx, entry, state, due_ms)


def tell(ctx: Context, entry: ProposalEntry, request: str | None = None) -> None:
    """Send the reply. After the last one, large results leave the state."""
    answers.reply(ctx, entry, request)
    may_be_large = len(entry.actions) > 1 or len(ctx.record.input) > results.STORED_BYTES or ctx.secrets.any
    if may_be_large and entry.results and entry.state not in OPEN_STATES:
        results.move_to_parts(ctx, entry)


def keep_longer(ctx: Context, key: bytes, head: Head) -> bool:
    """Put off forgetting a proposal if `retention` has grown since it ended, or a copy would be taken for new."""
    until_ms = head.received_ms + head.ahead_ms + ctx.policy.retention_ms
    if until_ms <= ctx.now_ms:
        return False
    entry = ctx.state.get(key, ProposalEntry)
    assert entry is not None
    entry.due_ms = forget_at(until_ms)
    ctx.state.put(key, entry)
    return True
