"""Budgets as they stand under the policy in force, which may not be the one that last drew on them."""

from collections import Counter
from collections.abc import Iterable
from decimal import localcontext
from itertools import islice
from typing import Any, NoReturn

from msgspec.structs import replace

from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.ownership import agent_in, agent_of_key
from supervisor_stream.console.policy_text import text_for
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Adjustment, Budgets, DeclaredBudget, Page, ShownBudget, ShownHold
from supervisor_stream.console.state import HoldingProposal, StateView
from supervisor_stream.console.wording import duration, literal
from supervisor_stream.core.budgets import EXACT, amount_of, key_for
from supervisor_stream.core.check import enter
from supervisor_stream.core.entries import BUDGET, STATE_FORMAT, BudgetEntry, Hold, ProposalEntry, key_of
from supervisor_stream.policy.cel import Expression
from supervisor_stream.policy.model import BudgetSpec, Policy, Window
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.codec import canonical, decoder
from supervisor_stream.protocol.records import EVERY_TENANT, Amount
from supervisor_stream.protocol.times import from_ms

MAX_RANKED = 20_000
"""Ranking means decoding, so past this many matching keys a query has to be narrower."""
_read_key = decoder(list[Any]).decode
_OF_A_TENANT = frozenset({"tenant", "vars", "now"})
_OF_AN_AGENT = _OF_A_TENANT | {"agent", "scopes"}
_OF_A_STEP = _OF_AN_AGENT | {"run", "branch", "intent", "context", "action", "args", "risk"}


def in_use(state: StateView, person: Person, query: ListQuery, now_ms: int) -> Budgets:
    """The fullest first, and beside them every budget of the policy."""
    visible = query.tenants(person)

    def wanted(key: bytes) -> bool:
        _, tenant, budget, values = key.decode().split("\0", 3)
        if query.tenant not in (None, tenant) or query.budget not in (None, budget):
            return False
        if query.q and not query.found_in((tenant, budget, values)):
            return False
        if query.agent is None and visible(tenant):
            return True
        agent = agent_of(state, tenant, budget, _read_key(values))
        return query.agent in (None, agent) and visible(tenant, agent)

    with localcontext(EXACT):
        keys = sorted(islice(filter(wanted, state.budgets), MAX_RANKED))
        found = [entry for key in keys if (entry := state.budget(key, now_ms))]
        for entry in found:
            entry.limit = _limit_of_key(state.policy(entry.tenant), entry, now_ms)
        found.sort(key=_fullness, reverse=True)
        page = query.page(found, lambda entry: _shown(state, entry))
    if query.budget and not found:
        declared_as(state, person, query.tenant, query.budget)
    counts = Counter(entry.budget for entry in found)
    listed = [
        replace(one, keys=counts[one.budget])
        for one in declared(state, person, query.tenant)
        if query.budget in (None, one.budget) and (counts[one.budget] or query.found_in([one.budget]))
    ]
    return Budgets(page.items, page.total, page.offset, page.limit, listed)


def full_and_shared(state: StateView, tenant: str, now_ms: int) -> list[ShownBudget]:
    """The used-up keys that are no one agent's, so that any of a tenant's agents may meet them."""
    policy = state.policy(tenant)
    starts = tuple(
        key_of(BUDGET, tenant, f"{budget.id}\0")
        for budget in (policy.budgets.values() if policy else ())
        if not any(expression.canonical == "agent" for expression in budget.per)
    )
    with localcontext(EXACT):
        keys = sorted(islice((key for key in state.budgets if key.startswith(starts)), MAX_RANKED))
        found = [entry for key in keys if (entry := state.budget(key, now_ms))]
        for entry in found:
            entry.limit = _limit_of_key(policy, entry, now_ms)
        return [_shown(state, entry) for entry in found if _fullness(entry) >= 1]


def declared(state: StateView, person: Person, tenant: str | None) -> list[DeclaredBudget]:
    if (policy := state.policy(tenant or EVERY_TENANT)) is None:
        return []
    readable = None if person.may("viewer", EVERY_TENANT) else text_for(policy.text, person.reach["viewer"]).lines
    return [
        DeclaredBudget(
            budget=budget.id,
            per=_per(budget),
            window=_window(budget.window),
            limit=budget.limit.source,
            shadow=budget.shadow,
        )
        for budget in policy.budgets.values()
        if readable is None or ("budgets", budget.id) in readable
    ]


def declared_as(state: StateView, person: Person, tenant: str | None, budget: str) -> DeclaredBudget:
    if found := next((one for one in declared(state, person, tenant) if one.budget == budget), None):
        return found
    # Its expressions name other tenants, but it may apply to this person's too.
    policy = state.policy(tenant or EVERY_TENANT)
    if policy is None or (spec := policy.budgets.get(budget)) is None:
        raise Denied(404, f"The policy has no budget `{budget}`.")
    return DeclaredBudget(budget=budget, per=_per(spec), window=_window(spec.window), limit="", shadow=spec.shadow)


def agent_of(state: StateView, tenant: str, budget: str, key: list[Any]) -> str | None:
    return agent_of_key(state.policy(tenant), budget, key)


def keys_in_use(state: StateView, tenant: str, budget: str) -> list[list[Any]]:
    start = key_of(BUDGET, tenant, f"{budget}\0")
    return [_read_key(key.removeprefix(start)) for key in state.budgets if key.startswith(start)]


def one_key(
    state: StateView, person: Person, tenant: str, budget: str, key: list[Any], now_ms: int
) -> ShownBudget | None:
    """None if nothing is stored under it."""
    person.require("viewer", tenant, agent_of(state, tenant, budget, key))
    with localcontext(EXACT):
        if (entry := state.budget(_stored_as(tenant, budget, key), now_ms)) is None:
            return None
        entry.limit = _limit_of_key(state.policy(tenant), entry, now_ms)
        return _shown(state, entry)


def holds(
    state: StateView, person: Person, query: ListQuery, tenant: str, budget: str, key: list[Any]
) -> Page[ShownHold]:
    """The proposals that hold something in one key, the oldest first."""
    person.require("viewer", tenant, agent_of(state, tenant, budget, key))
    if _stored_as(tenant, budget, key) not in state.budgets:
        declared_as(state, person, tenant, budget)
        raise Denied(404, f"Nothing is spent, held or adjusted under the key {literal(key)} of {budget}.")
    spelt = canonical(key)
    found = [
        (holder, own)
        for holder in state.holders.values()
        if holder.tenant == tenant
        and (own := [hold for hold in holder.holds if hold.budget == budget and canonical(hold.key) == spelt])
    ]
    found.sort(key=lambda pair: (pair[0].received_ms, pair[0].id))
    with localcontext(EXACT):
        return query.page(found, lambda pair: _shown_hold(*pair))


def _shown_hold(holder: HoldingProposal, own: list[Hold]) -> ShownHold:
    return ShownHold(
        tenant=holder.tenant,
        id=holder.id,
        agent=holder.agent,
        run=holder.run,
        actions=[holder.actions[hold.step].name for hold in own],
        held=sum(hold.cost for hold in own),
        received_at=from_ms(holder.received_ms),
    )


def _stored_as(tenant: str, budget: str, key: list[Any]) -> bytes:
    try:
        return key_for(tenant, budget, key)
    except ExpressionError as error:
        raise Denied(400, f"The key is not valid: {error}.") from None


def _per(budget: BudgetSpec) -> list[str]:
    return [expression.source for expression in budget.per]


def drawn_on(state: StateView, person: Person, escalations: Iterable[ProposalEntry], now_ms: int) -> list[ShownBudget]:
    """Each key that these plans draw on: today's spend, since others have spent meanwhile, and the plans' cost."""
    found: dict[bytes, ShownBudget] = {}
    with localcontext(EXACT):
        for entry in escalations:
            policy = state.policy(entry.tenant)
            for effect in entry.escalation.budgets if entry.escalation else ():
                key = key_for(entry.tenant, effect.budget, effect.key)
                unused = BudgetEntry(v=STATE_FORMAT, tenant=entry.tenant, budget=effect.budget, key=effect.key)
                row, cost = state.budget(key, now_ms) or unused, effect.cost
                if effect.limit is not None:
                    row.limit = effect.limit - row.extra
                if policy is not None:
                    if (budget := policy.budgets.get(effect.budget)) is None:
                        continue
                    scope = _scope_of_step(policy, entry, effect.step or 0, now_ms)
                    row.limit = _amount(budget.limit, scope, _OF_A_STEP, row.limit)
                    cost = _amount(budget.cost, scope, _OF_A_STEP, cost)
                found.setdefault(key, _shown(state, row)).cost += cost
    return [row for row in found.values() if person.may("viewer", row.tenant, row.agent)]


def _limit_of_key(policy: Policy | None, entry: BudgetEntry, now_ms: int) -> Amount | None:
    if policy is None or (budget := policy.budgets.get(entry.budget)) is None:
        return entry.limit
    agent = agent_in(budget.per, entry.key) or ""
    scope = _scope(policy, entry.tenant, agent, now_ms)
    limit: Amount | None = _amount(budget.limit, scope, _OF_AN_AGENT if agent else _OF_A_TENANT, entry.limit)
    return limit


def _amount(expression: Expression, scope: Scope, known: frozenset[str], recorded: Any) -> Any:
    """What was recorded stands where the expression reads what only the processor has."""
    if not all(path[0] in known for path in expression.paths):
        return recorded
    try:
        return amount_of(expression.evaluate(scope), "it")
    except ExpressionError:
        return recorded


def _scope(policy: Policy, tenant: str, agent: str, now_ms: int) -> Scope:
    scopes, variables = policy.scopes_of(agent), policy.vars_of(tenant)
    return Scope(agent, tenant, "", None, None, {}, scopes, variables, now_ms, _no_memory, policy.scopes_of)


def _scope_of_step(policy: Policy, entry: ProposalEntry, step: int, now_ms: int) -> Scope:
    scope, action = _scope(policy, entry.tenant, entry.agent, now_ms), entry.actions[step]
    scope.run, scope.branch, scope.intent, scope.context = entry.run, entry.branch, entry.intent, entry.context or {}
    enter(scope, action, policy.action(action.name), entry.hidden[step] if entry.hidden else ())
    return scope


def _no_memory(name: str) -> NoReturn:
    raise ExpressionError(f"the console does not keep memory.{name}")


def _fullness(entry: BudgetEntry) -> float:
    if entry.limit is None:
        return 0
    limit = entry.limit + entry.extra
    return float(entry.spent + entry.held) / float(limit) if limit > 0 else float("inf")


def _shown(state: StateView, entry: BudgetEntry) -> ShownBudget:
    policy = state.policy(entry.tenant)
    spec = policy.budgets.get(entry.budget) if policy else None
    limit = None if entry.limit is None else entry.limit + entry.extra
    named = list(entry.adjusted_by.values())
    unnamed = [(None, one) for one in (Counter(entry.adjustments) - Counter(named)).elements()]
    return ShownBudget(
        tenant=entry.tenant,
        budget=entry.budget,
        key=entry.key,
        per=_per(spec) if spec else [],
        window=_window(spec.window) if spec else None,
        limit=limit,
        spent=entry.spent,
        held=entry.held,
        free=None if limit is None else limit - entry.spent - entry.held,
        adjustments=[Adjustment(one[1], from_ms(one[0]), id) for id, one in (*unnamed, *entry.adjusted_by.items())],
        agent=agent_in(spec.per if spec else None, entry.key),
        warns=spec is not None and limit is not None and entry.spent + entry.held >= spec.warn_at * limit,
    )


def _window(window: Window) -> str:
    if window.kind == "rolling":
        return f"rolling {duration(window.length_ms)}"
    return "never resets" if window.kind == "never" else f"per {window.kind} ({window.timezone or 'UTC'})"
