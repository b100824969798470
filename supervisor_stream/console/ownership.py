"""Which agent a thing belongs to, for roles that are narrowed by `agents`.

What agents share, such as a budget with no `agent` in its `per`, belongs to none and takes the role on all of them.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from supervisor_stream.console.access import Person
from supervisor_stream.console.history import AuditHistory
from supervisor_stream.console.responses import Detail
from supervisor_stream.console.state import StateView
from supervisor_stream.core.entries import RUN, key_of
from supervisor_stream.policy.cel import Expression
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.commands import Adjust, Command, Forget, ProposalCommand, Resume, Withdraw
from supervisor_stream.protocol.records import BudgetEffect
from supervisor_stream.tools.audit.timeline import Event

_FROM_OTHERS = frozenset({"input.id_reused", "identity"})


def agent_in(per: Sequence[Expression] | None, key: Sequence[Any]) -> str | None:
    named = (value for expression, value in zip(per or (), key, strict=False) if expression.canonical == "agent")
    return agent if isinstance(agent := next(named, None), str) else None


def agent_of_key(policy: Policy | None, budget: str, key: Sequence[Any]) -> str | None:
    return agent_in(policy.budgets[budget].per, key) if policy and budget in policy.budgets else None


def agent_of_proposal(state: StateView, history: AuditHistory, tenant: str, proposal_id: str) -> str | None:
    if (entry := state.proposal(tenant, proposal_id)) is not None:
        return entry.agent
    for given in state.standing.values():
        if given.tenant == tenant and any(approval.proposal == proposal_id for approval in given.approvals):
            return given.of[0]
    events = reversed(history.of_proposal(tenant, proposal_id))
    return next((event.agent for event in events if event.result == "applied" and event.state), None)


def authorize(state: StateView, history: AuditHistory, person: Person, command: Command) -> None:
    """Raises `Denied` unless all that the command can change is the person's."""
    agent = None
    if isinstance(command, Withdraw):
        # It can outlast the console's memory of its proposal.
        own = (entry for entry in state.standing.values() if entry.tenant == command.tenant)
        agent = next((e.of[0] for e in own if any(one.proposal == command.proposal for one in e.approvals)), None)
        agent = agent or agent_of_proposal(state, history, command.tenant, command.proposal)
    elif isinstance(command, ProposalCommand):
        agent = agent_of_proposal(state, history, command.tenant, command.proposal)
    elif isinstance(command, Adjust):
        agent = agent_of_key(state.policy(command.tenant), command.budget, command.key)
    elif isinstance(command, Forget):
        memory = policy.memories.get(command.memory) if (policy := state.policy(command.tenant)) else None
        agent = agent_in(memory.per if memory else None, command.key)
    elif isinstance(command, Resume) and command.run and not person.may_throughout("operator", command.tenant):
        # It both lifts a halt and restarts a run, and only one of the two may be this person's to do.
        run = state.stopped_runs.get(key_of(RUN, command.tenant, command.run))
        agent = run.stopped_agent if run else None
        if command.only is None and command.agent is None:
            command.only = "run"
        elif command.only is None and not person.may("operator", command.tenant, agent):
            command.only = "halt"
    person.require_role_for(command, agent)


def keep_own(state: StateView, person: Person, found: Detail) -> None:
    """Take out of a proposal's story what it tells of other agents."""
    tenant, policy = found.tenant, state.policy(found.tenant)
    if person.may("viewer", tenant):
        return

    def own(effects: list[BudgetEffect]) -> list[BudgetEffect]:
        return [e for e in effects if person.may("viewer", tenant, agent_of_key(policy, e.budget, e.key))]

    def cut(event: Event) -> Event:
        objections = [
            replace(one, values={name: value for name, value in one.values.items() if "memory" not in name})
            for one in event.objections
        ]
        budgets, if_approved = own(event.budgets), own(event.budgets_if_approved)
        return replace(event, objections=objections, budgets=budgets, budgets_if_approved=if_approved)

    found.events = [event for event in found.events if event.agent in (None, found.agent)]
    found.run_so_far = [other for other in found.run_so_far if person.may("viewer", tenant, other.agent)]
    found.timeline = [cut(e) for e in found.timeline if not any(o.finding.rule in _FROM_OTHERS for o in e.objections)]
