"""A reviewer's changes to a plan: other arguments or fewer steps, never a new action."""

from functools import cache

from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.sensitive import Plan, plan_of, with_defaults
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import Action


def edit(ctx: Context, tenant: str, plan: Plan, changed: list[Action]) -> tuple[Plan, list[int]]:
    """The changed plan with its real sensitive values, and the step of `plan` that each of its steps was."""
    origins = _align(plan.shown, changed)
    actions = []
    for action, origin in zip(changed, origins, strict=True):
        real, shown = plan.real[origin].args, plan.shown[origin].args
        args = dict(action.args)
        for name in sorted({*ctx.policy.action(action.name).sensitive, *(plan.hidden[origin] if plan.hidden else ())}):
            if args.get(name) not in (None, shown.get(name)):
                raise Refused(f"`{name}` is sensitive, so a review cannot change it. Leave it as it was shown.")
            args.pop(name, None)
            if name in real:
                args[name] = real[name]
        actions.append(Action(name=action.name, args=args))
    once_hidden = [plan.hidden[origin] for origin in origins] if plan.hidden else []
    return plan_of(ctx.policy, ctx.vault, tenant, with_defaults(ctx.policy, actions), once_hidden), origins


def _align(before: list[Action], after: list[Action]) -> list[int]:
    """Where a plan repeats an action, each changed step is taken for the one that it is most like."""
    old, new = ([{(k, canonical(v)) for k, v in action.args.items()} for action in plan] for plan in (before, after))

    @cache
    def best(i: int, j: int) -> tuple[int, tuple[int, ...]] | None:
        if j == len(after):
            return 0, ()
        if i == len(before):
            return None
        skipping = best(i + 1, j)
        if before[i].name != after[j].name or (rest := best(i + 1, j + 1)) is None:
            return skipping
        taking = len(old[i] & new[j]) + rest[0], (i, *rest[1])
        return taking if skipping is None or taking[0] >= skipping[0] else skipping

    found = best(0, 0)
    if found is None:
        raise Refused("A review may change arguments or drop steps, but not add, swap or reorder actions.")
    return list(found[1])
