"""Turning a plan that must be revised into one that would be approved."""

from supervisor_stream.core import runs
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.sensitive import plan_of, with_defaults
from supervisor_stream.policy.model import ArgumentProblem
from supervisor_stream.policy.scope import MAX_STEPS
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from supervisor_stream.protocol.records import Action, Suggestion

# Repairing an argument's type lets rules run, whose repair may in turn meet a budget.
_ROUNDS = 4


def repaired(actions: list[Action], repairs: list[tuple[int, ArgumentProblem]]) -> list[Action]:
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
    for _ in range(_ROUNDS):
        actions = with_defaults(ctx.policy, actions)
        plan = plan_of(ctx.policy, ctx.vault, entry.tenant, actions)
        # A suggestion cannot carry a sensitive value, and without it the plan is not the one that was checked.
        if plan.hidden or not _can_be_sent(entry, actions):
            return None
        check = Check(ctx, entry, plan, steps=steps).whole_plan()
        if check.findings.verdict == "approve":
            return None if runs.would_stop(ctx, entry, actions) else Suggestion(actions=actions)
        if check.findings.verdict != "revise" or not check.repairs:
            return None
        actions, steps = repaired(actions, check.repairs), check.steps_left
    return None


def _can_be_sent(entry: ProposalEntry, actions: list[Action]) -> bool:
    try:
        codec.parse(codec.encode({"actions": actions, "context": entry.context}), MAX_INPUT_BYTES - 4_096)
    except codec.Unreadable:
        return False
    return True
