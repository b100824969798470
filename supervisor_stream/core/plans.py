"""A plan as it runs and as it is shown. `sensitive` arguments are real in grants, encrypted in state, and a keyed hash
everywhere else. A key in any other argument is masked."""

from collections.abc import Sequence
from dataclasses import dataclass

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.vault import Vault
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.records import Action


@dataclass(slots=True)
class Plan:
    real: list[Action]
    shown: list[Action]
    """The same list, if nothing is hidden or masked."""
    hidden: list[list[str]]
    """For each step, its sensitive arguments. Empty if there are none."""
    has_masks: bool = False

    def store(self, entry: ProposalEntry, vault: Vault) -> None:
        entry.actions, entry.hidden, entry.sealed = self.shown, self.hidden, None
        if self.hidden:
            steps = zip(self.real, self.hidden, strict=True)
            entry.sealed = vault.seal([{name: action.args[name] for name in names} for action, names in steps])


def hide(vault: Vault, tenant: str, actions: list[Action], hidden: Sequence[Sequence[str]]) -> list[Action]:
    if len(hidden) != len(actions):
        return actions
    return [
        Action(name=a.name, args={k: vault.stand_in(tenant, v) if k in names else v for k, v in a.args.items()})
        for a, names in zip(actions, hidden, strict=True)
    ]


def with_keys_masked(ctx: Context, actions: list[Action]) -> list[Action]:
    """A sensitive value is not masked in other arguments, or an agent could hide them from a reviewer."""
    if not ctx.secrets.any:
        return actions
    masked = ctx.secrets.mask(given := [action.args for action in actions], keys_only=True)
    if masked is given:
        return actions
    return [Action(name=action.name, args=args) for action, args in zip(actions, masked, strict=True)]


def names_to_hide(policy: Policy, action: Action) -> set[str]:
    spec = policy.action(action.name)
    names = set(spec.sensitive)
    if names and spec.check_args:  # an undeclared argument may be the sensitive one, misspelt
        names.update(problem.argument for problem in spec.check_args(action.args) if problem.fix == "drop")
    return names


def with_defaults(policy: Policy, actions: list[Action]) -> list[Action]:
    """The same list if no argument's `default` is needed."""
    filled = actions
    for step, action in enumerate(actions):
        fill = policy.action(action.name).with_defaults
        if fill is not None and (args := fill(action.args)) is not action.args:
            filled = [*filled[:step], Action(name=action.name, args=args), *filled[step + 1 :]]
    return filled


def plan_of(ctx: Context, tenant: str, actions: list[Action], once_hidden: Sequence[Sequence[str]] = ()) -> Plan:
    """What an earlier policy hid stays hidden."""
    if not once_hidden and not ctx.secrets.any:
        for action in actions:
            if ctx.policy.action(action.name).sensitive:
                break
        else:
            return Plan(actions, actions, [])
    hidden = []
    for step, action in enumerate(actions):
        names = names_to_hide(ctx.policy, action).union(once_hidden[step] if step < len(once_hidden) else ())
        hidden.append(sorted(name for name in names if action.args.get(name) is not None))
        ctx.secrets.add_sensitive([action.args[name] for name in hidden[-1]])
    hidden = hidden if any(hidden) else []
    shown = with_keys_masked(ctx, hashed := hide(ctx.vault, tenant, actions, hidden))
    return Plan(actions, shown, hidden, has_masks=shown is not hashed)


def stored_plan(ctx: Context, entry: ProposalEntry) -> Plan:
    """An open proposal's plan, after `ctx.about`. Raises `SealBroken`."""
    actions = entry.actions
    if ctx.secrets.broken:
        raise ctx.secrets.broken
    if entry.secrets:
        actions = [Action(name=action.name, args=ctx.secrets.restore(action.args)) for action in actions]
    if entry.sealed:
        steps = zip(actions, ctx.vault.unseal(entry.sealed), strict=True)
        actions = [Action(name=action.name, args=action.args | values) for action, values in steps]
    return plan_of(ctx, entry.tenant, with_defaults(ctx.policy, actions), entry.hidden)
