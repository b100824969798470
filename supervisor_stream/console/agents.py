"""The agents that were seen lately, and what stands in the way of one."""

from supervisor_stream.console import budgets, queries
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.queries import VERDICTS, ListQuery
from supervisor_stream.console.reports import AgentStatus, SeenAgent
from supervisor_stream.console.responses import Page, ShownBudget
from supervisor_stream.protocol.globs import selects
from supervisor_stream.protocol.times import from_ms

_LISTED = 100


def seen(console: Console, person: Person, query: ListQuery) -> Page[SeenAgent]:
    """The latest first."""
    visible = query.tenants(person)
    found: dict[tuple[str, str], SeenAgent] = {}
    for e in console.history.newest_first(query.tenant):
        if e.verdict in VERDICTS and e.tenant and e.agent and e.kind != "invalid" and visible(e.tenant, e.agent):
            if (key := (e.tenant, e.agent)) not in found:
                verdicts = dict.fromkeys(VERDICTS, 0)
                found[key] = SeenAgent(tenant=e.tenant, agent=e.agent, last_seen=from_ms(e.at_ms), verdicts=verdicts)
            found[key].verdicts[e.verdict] += 1
    matching = [one for key, one in found.items() if query.agent in (None, one.agent) and query.found_in(key)]
    return query.page(matching, lambda one: one)


def status(console: Console, person: Person, query: ListQuery) -> AgentStatus:
    tenant, agent, state, now_ms = query.tenant, query.agent, console.state, console.clock.now_ms()
    if not (tenant and agent):
        raise Denied(400, "Name the agent with `tenant` and `agent`.")
    person.require("viewer", tenant, agent)
    halts = queries.halts(state, person, ListQuery.model_construct(tenant=tenant, limit=10**6)).items
    # A run that another agent stopped blocks this one too, if it works in it.
    runs = {e.run for e in console.history.newest_first(tenant) if e.agent == agent and e.tenant == tenant}
    stopped = [
        run
        for run in state.stopped_runs.values()
        if run.tenant == tenant
        and (run.stopped_agent == agent or run.run in runs)
        and person.may("viewer", tenant, run.stopped_agent)
    ]
    stopped.sort(key=lambda run: -run.started_ms)
    policy = state.policy(tenant)

    def blocks(row: ShownBudget) -> bool:
        spec = policy.budgets.get(row.budget) if policy and not policy.shadow else None
        return spec is not None and not spec.shadow and row.free is not None and row.free <= 0

    own = budgets.in_use(state, person, ListQuery(tenant=tenant, agent=agent, limit=_LISTED), now_ms).items
    shared, sees_all = (
        list(filter(blocks, budgets.full_and_shared(state, tenant, now_ms))),
        person.may("viewer", tenant),
    )
    return AgentStatus(
        tenant=tenant,
        agent=agent,
        halts=[halt for halt in halts if selects(halt.tenant, tenant) and selects(halt.agent or "*", agent)],
        stopped_runs=[queries.shown_run(run) for run in stopped[:_LISTED]],
        full_budgets=[*filter(blocks, own), *(shared[:_LISTED] if sees_all else ())],
        full_shared_budgets=[] if sees_all else [row.budget for row in shared if not row.key],
        budgets=[row for row in own if not blocks(row)],
        escalations=sum((entry.tenant, entry.agent) == (tenant, agent) for entry in state.escalations.values()),
        unknown_steps=sum((entry.tenant, entry.agent) == (tenant, agent) for entry in state.unknown.values()),
    )
