"""Suggesting a plan that would be approved, in place of one that must be revised."""

from supervisor_stream.core import runs
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.plans import plan_of, with_defaults
from supervisor_stream.policy import model
from supervisor_stream.policy.scope import MAX_STEPS
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.limits import MAX_PLAIN_RESULT_BYTES
from supervisor_stream.protocol.records import Action, Suggestion

# Repairing an argument's type lets rules run, whose repair may in turn meet a budget.
_REPAIR_ROUNDS = 4


def repaired(actions: list[Action], repairs: list[tuple[int, model.ArgumentProblem]]) -> list[Action]:
    changed = [Action(name=action.name, args=dict(action.args)) for action in actions]
    for step, repair in repairs:
        if repair.fix == "replace":
            changed[step].args[repair.argument] = repair.replacement
        elif repair.fix == "drop":
            changed[step].args.pop(repair.argument, None)
    return changed


def suggest(ctx: Context, entry: ProposalEntry, actions: list[Action]) -> Suggestion | None:
    """These actions, repaired further if need be, provided that they would be approved right now."""
    steps = MAX_STEPS
    for _ in range(_REPAIR_ROUNDS):
        actions = with_defaults(ctx.policy, actions)
        plan = plan_of(ctx, entry.tenant, actions)
        # A suggestion cannot carry a sensitive value, and without it the plan is not the one that was checked.
        if plan.hidden or not _can_be_sent(entry, actions):
            return None
        check = Check(ctx, entry, plan, steps=steps).whole_plan()
        if check.findings.verdict == "approve":
            return None if check.waits or runs.would_stop(ctx, entry, plan.shown) else Suggestion(actions=plan.shown)
        if check.findings.verdict != "revise" or not check.repairs:
            return None
        actions, steps = repaired(actions, check.repairs), check.steps_left
    return None


def _can_be_sent(entry: ProposalEntry, actions: list[Action]) -> bool:
    """And stored beside the plan that it changes."""
    try:
        codec.parse(codec.encode({"actions": actions, "context": entry.context}), MAX_PLAIN_RESULT_BYTES)
    except codec.Unreadable:
        return False
    return True
