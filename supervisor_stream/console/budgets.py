"""Budgets as they stand under the policy in force, which may not be the one that last drew on them."""

from collections.abc import Iterable
from decimal import localcontext
from itertools import islice
from typing import Any, NoReturn

from supervisor_stream.console.access import Person
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Adjustment, Page, ShownBudget
from supervisor_stream.console.state import StateView
from supervisor_stream.console.wording import duration
from supervisor_stream.core.budgets import EXACT, amount_of, key_for
from supervisor_stream.core.check import enter
from supervisor_stream.core.entries import STATE_FORMAT, BudgetEntry, ProposalEntry
from supervisor_stream.policy.cel import Expression
from supervisor_stream.policy.model import Policy, Window
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.records import Amount
from supervisor_stream.protocol.times import from_ms

MAX_RANKED = 20_000
"""Ranking means decoding, so past this many matching keys a query has to be narrower."""
_OF_A_TENANT = frozenset({"tenant", "vars", "now"})
_OF_AN_AGENT = _OF_A_TENANT | {"agent", "scopes"}
_OF_A_STEP = _OF_AN_AGENT | {"run", "branch", "intent", "context", "action", "args", "risk"}


def in_use(state: StateView, person: Person, query: ListQuery, now_ms: int) -> Page[ShownBudget]:
    """The fullest first."""
    visible = query.tenants(person)

    def wanted(key: bytes) -> bool:
        _, tenant, budget, values = key.decode().split("\0", 3)
        return (
            visible(tenant)
            and query.budget in (None, budget)
            and (not query.q or query.found_in((tenant, budget, values)))
        )

    with localcontext(EXACT):
        keys = sorted(islice(filter(wanted, state.budgets), MAX_RANKED))
        found = [entry for key in keys if (entry := state.budget(key, now_ms))]
        for entry in found:
            entry.limit = _limit_of_key(state.policy(entry.tenant), entry, now_ms)
        found.sort(key=_fullness, reverse=True)
        return query.page(found, lambda entry: _shown(state, entry))


def drawn_on(state: StateView, escalations: Iterable[ProposalEntry], now_ms: int) -> list[ShownBudget]:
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
    return list(found.values())


def _limit_of_key(policy: Policy | None, entry: BudgetEntry, now_ms: int) -> Amount | None:
    if policy is None or (budget := policy.budgets.get(entry.budget)) is None:
        return entry.limit
    agent = next((value for per, value in zip(budget.per, entry.key, strict=False) if per.canonical == "agent"), "")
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
    declared = policy.budgets.get(entry.budget) if policy else None
    limit = None if entry.limit is None else entry.limit + entry.extra
    return ShownBudget(
        tenant=entry.tenant,
        budget=entry.budget,
        key=entry.key,
        per=[expression.source for expression in declared.per] if declared else [],
        window=_window(declared.window) if declared else None,
        limit=limit,
        spent=entry.spent,
        held=entry.held,
        free=None if limit is None else limit - entry.spent - entry.held,
        adjustments=[Adjustment(amount, from_ms(until_ms)) for until_ms, amount in entry.adjustments],
    )


def _window(window: Window) -> str:
    if window.kind == "rolling":
        return f"rolling {duration(window.length_ms)}"
    return "never resets" if window.kind == "never" else f"per {window.kind} ({window.timezone or 'UTC'})"
