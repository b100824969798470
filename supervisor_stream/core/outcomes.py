"""What became of a grant: settling its costs, and releasing the next step."""

from typing import Any

from msgspec.structs import replace

from supervisor_stream.core import budgets, halts, lifecycle, results, runs
from supervisor_stream.core.budgets import BudgetTable
from supervisor_stream.core.check import Check, enter
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import PROPOSAL, Hold, ProposalEntry, key_of
from supervisor_stream.core.findings import unseen
from supervisor_stream.core.memory import MemoryFull, Recollection
from supervisor_stream.core.plans import stored_plan
from supervisor_stream.core.proposals import CANCELLED
from supervisor_stream.core.vault import SealBroken
from supervisor_stream.policy.cel import Expression
from supervisor_stream.policy.scope import MAX_STEPS, ExpressionError, Number, Scope
from supervisor_stream.protocol import parts
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.commands import Resolve
from supervisor_stream.protocol.records import Action, Finding, Outcome, StepResult
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.wrapping import value_of

_ENDINGS = {
    "failed": "Step {} failed, with no effect.",
    "expired": "Step {} was not started in time, and never will be.",
    "unknown": "Whether step {} had an effect is not known.",
}


def report(ctx: Context, outcome: Outcome, entry: ProposalEntry | None) -> None:
    if entry is None:
        ctx.record.tenant, ctx.record.id = outcome.tenant, outcome.id
        ctx.conclude("ignored", "No proposal is known under this id.")
        results.audit_ignored(ctx, entry, outcome)
        return
    ctx.about(entry)
    if outcome.fact is not None:
        ctx.conclude("ignored", f"Step {outcome.step} is not waiting for this look-up.")
    elif outcome.idempotency_key not in (None, entry.idempotency_key(outcome.step)):
        ctx.conclude("ignored", "Its idempotency key is not that of this step's grant.")
    elif not entry.awaits(outcome.step):
        ctx.conclude("ignored", f"Step {outcome.step} is not waiting for an outcome.")
    elif entry.state == outcome.status:
        ctx.conclude("ignored", f"Step {outcome.step} is already unknown.")
    else:
        _receive(ctx, entry, outcome)
        return
    results.audit_ignored(ctx, entry, outcome)


def _receive(ctx: Context, entry: ProposalEntry, outcome: Outcome) -> None:
    damage = ctx.vault.recorded_damage()
    if outcome.parts is not None:
        try:
            outcome = results.joined(ctx, entry, outcome)
        except (Unreadable, SealBroken) as cause:
            outcome = replace(outcome, result=parts.note(str(cause)))
            reason = f"The result of step {entry.step} was lost, because {cause}."
            damage = Finding(rule="input.invalid", verdict="block", reason=reason)
    results.drop_parts(ctx, entry)
    _apply(ctx, entry, results.receive(ctx, entry, outcome), outcome, damage)
    if damage is not None:
        ctx.record.findings = [damage]


def resolve(ctx: Context, command: Resolve) -> str:
    entry = ctx.state.get(key_of(PROPOSAL, command.tenant, command.proposal), ProposalEntry)
    if entry is None:
        raise Refused("No proposal is known under this id.")
    ctx.about(entry)
    if entry.state != "unknown" or entry.step != command.step:
        raise Refused(f"Step {command.step} is not unknown: the proposal is {entry.state}, at step {entry.step}.")
    _apply(ctx, entry, StepResult(step=command.step, status=command.status))
    return f"Step {command.step} is recorded as {command.status}."


def time_out(ctx: Context, entry: ProposalEntry) -> None:
    _apply(ctx, entry, silence(entry))


def silence(entry: ProposalEntry) -> StepResult:
    return StepResult(step=entry.step, status="unknown", error="The executor did not report in time.")


def as_it_ends(entry: ProposalEntry, result: StepResult) -> StepResult:
    """What has no effect is never in doubt."""
    return replace(result, status="failed") if entry.read_only and result.status == "unknown" else result


def _apply(
    ctx: Context,
    entry: ProposalEntry,
    stored: StepResult,
    outcome: Outcome | None = None,
    damage: Finding | None = None,
) -> None:
    """With no `outcome`, a result is not null but missing."""
    late, step, in_doubt = entry.state == "unknown", entry.step, stored.status == "unknown"
    result = as_it_ends(entry, stored)
    status, entry.results[step:] = result.status, [result]
    scope = None
    if status == "succeeded" and _reads_result(ctx, entry):
        scope = learn(ctx, entry, outcome and outcome.result, reported=outcome is not None)
    table = BudgetTable(ctx, entry.tenant)
    for hold in entry.holds:
        if hold.step == step:
            charge = _settled(ctx, hold, scope) if scope else hold.cost if in_doubt or status == "succeeded" else 0
            ctx.record.budgets.append(table.correct(hold, charge) if late else table.charge(hold, charge))
    if status != "unknown":
        entry.holds = [hold for hold in entry.holds if hold.step != step]

    steps_left = status == "succeeded" and step + 1 < len(entry.actions)
    if steps_left and not late:
        entry.look_ups = []
        _stop_short(ctx, entry, [damage]) if damage else release_next(ctx, entry)
        return
    entry.reason = ctx.record.reason = ending_reason(entry, result)
    entry.findings = []
    halts.excuse_if_recalled(ctx, entry, result)
    lifecycle.end(ctx, entry, "blocked" if steps_left else status)
    lifecycle.tell(ctx, entry)


def _reads_result(ctx: Context, entry: ProposalEntry) -> bool:
    for hold in entry.holds:
        if (budget := ctx.policy.budgets.get(hold.budget)) is not None and budget.settle is not None:
            return True
    return bool(ctx.policy.action(entry.actions[entry.step].name).remember_result)


def ending_reason(entry: ProposalEntry, last: StepResult) -> str:
    if last.status != "succeeded":
        error = f" {shorten(last.error, 500)}" if isinstance(last.error, str) and last.error else ""
        return _ENDINGS[last.status].format(last.step) + error
    if last.step + 1 < len(entry.actions):
        return f"Step {last.step} succeeded, but too late: the steps after it never ran."
    return "Every step succeeded." if last.step else "The action succeeded."


def learn(ctx: Context, entry: ProposalEntry, result: Any, *, reported: bool) -> Scope:
    """Remember what the policy says to of a result. Returns the scope in which it can be read."""
    action = entry.actions[entry.step]
    if ctx.secrets.any:
        action = Action(name=action.name, args=ctx.secrets.restore(action.args))
    spec = ctx.policy.action(action.name)
    memory = Recollection(ctx, entry)
    scope: Scope = ctx.scope(entry, lambda name: memory.read(name, scope, entry.step + 1))
    enter(scope, action, spec, entry.hidden[entry.step] if entry.hidden else ())
    scope.result = result = value_of(result, entry.id)
    for kind, expression in spec.remember_result:
        try:
            if parts.is_note(result):
                raise ExpressionError("it was too large or unreadable")
            memory.add(kind, _value(expression, scope, null_result=reported and result is None), scope, None)
        except (ExpressionError, MemoryFull) as error:
            scope.steps_left = MAX_STEPS
            # The agent is told the cause, and an expression's error may quote a piece of the result.
            detail = "" if spec.mask and isinstance(error, ExpressionError) else f": {error}"
            cause = ctx.secrets.mask(shorten(f"a result of `{action.name}` could not be remembered{detail}", 500))
            memory.add_gap(kind, cause, scope)
    memory.save(entry.step)
    return scope


def _value(expression: Expression, scope: Scope, *, null_result: bool) -> Any:
    """A null result has no fields, so reading one adds nothing. A constant, such as a flag, still counts."""
    try:
        return expression.evaluate(scope)
    except ExpressionError:
        if null_result and any(path[0] == "result" for path in expression.paths):
            return None
        raise


def _settled(ctx: Context, hold: Hold, scope: Scope) -> Number:
    budget = ctx.policy.budgets.get(hold.budget)
    if budget is None or budget.settle is None or parts.is_note(scope.result):
        return hold.cost
    try:
        return budgets.amount_of(budget.settle.evaluate(scope), "the settled cost")
    except ExpressionError:
        return hold.cost


def release_next(ctx: Context, entry: ProposalEntry) -> None:
    step = entry.step + 1
    if stop := CANCELLED if entry.cancelled else ctx.setback:
        _stop_short(ctx, entry, [stop])
        return
    try:
        plan = stored_plan(ctx, entry)
    except SealBroken as error:
        _stop_short(ctx, entry, [Finding(rule="error", verdict="block", reason=f"The plan cannot go on: {error}.")])
        return
    plan.store(entry, ctx.vault)
    check = Check(ctx, entry, plan).next_step(step)
    check.findings.audit(ctx.record)
    new = unseen(check.findings.enforced, entry.findings)
    if check.waits and not new:
        lifecycle.look_up(ctx, entry, check.wanted)
        return
    for key, effect in check.overspent if new else ():
        BudgetTable(ctx, entry.tenant).warn_of_refusal(key, effect)
    if new:
        if any(finding.rule == "halt" for finding in new):
            runs.pause(ctx, entry, halts.halted_action(ctx, entry, step) or entry.actions[step].name)
        else:
            runs.count_refusal(ctx, entry)
        _stop_short(ctx, entry, [replace(finding, verdict="block", queue=None) for finding in new])
        return
    # The policy may have changed what the step costs, so its holds are taken afresh.
    held = [hold for hold in entry.holds if hold.step == step]
    released = [BudgetTable(ctx, entry.tenant).release(hold) for hold in held]
    if [(hold.budget, hold.key, hold.cost) for hold in held] != [(e.budget, e.key, e.cost) for e in check.effects]:
        ctx.record.budgets += released + check.effects
    entry.holds = [hold for hold in entry.holds if hold.step != step]
    lifecycle.release_step(ctx, entry, plan, check, step)


def _stop_short(ctx: Context, entry: ProposalEntry, findings: list[Finding]) -> None:
    lifecycle.refuse(ctx, entry, findings)
    lifecycle.tell(ctx, entry)
