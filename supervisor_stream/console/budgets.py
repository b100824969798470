"""Budgets as they stand now, and what an escalation would do to them."""

from decimal import localcontext
from itertools import islice

from supervisor_stream.console.access import Person
from supervisor_stream.console.mirror import Mirror
from supervisor_stream.console.queries import Query
from supervisor_stream.console.shapes import Adjustment, Budget, Page
from supervisor_stream.console.wording import duration
from supervisor_stream.core.budgets import EXACT, key_for
from supervisor_stream.core.entries import STATE_FORMAT, BudgetEntry
from supervisor_stream.policy.model import Window
from supervisor_stream.protocol.records import BudgetEffect
from supervisor_stream.protocol.times import from_ms

MAX_RANKED = 20_000
"""Ranking means decoding, so past this many matching keys a query has to be narrower."""


def search(mirror: Mirror, person: Person, query: Query, now_ms: int) -> Page[Budget]:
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
        keys = sorted(islice(filter(wanted, mirror.budgets), MAX_RANKED))
        found = [entry for key in keys if (entry := mirror.budget(key, now_ms))]
        found.sort(key=_fullness, reverse=True)
        return query.page(found, lambda entry: _shown(mirror, entry))


def effects(mirror: Mirror, tenant: str, recorded: list[BudgetEffect], now_ms: int) -> list[Budget]:
    """Each key that a plan draws on: today's spend, since others have spent while it waited, and the plan's cost."""
    found: dict[bytes, Budget] = {}
    with localcontext(EXACT):
        for effect in recorded:
            key = key_for(tenant, effect.budget, effect.key)
            if key not in found:
                unused = BudgetEntry(v=STATE_FORMAT, tenant=tenant, budget=effect.budget, key=effect.key)
                entry = mirror.budget(key, now_ms) or unused
                if entry.limit is None:
                    entry.limit = effect.limit
                found[key] = _shown(mirror, entry)
            found[key].cost += effect.cost
    return list(found.values())


def _fullness(entry: BudgetEntry) -> float:
    if entry.limit is None:
        return 0
    limit = entry.limit + entry.extra
    return float(entry.spent + entry.held) / float(limit) if limit > 0 else float("inf")


def _shown(mirror: Mirror, entry: BudgetEntry) -> Budget:
    policy = mirror.policy(entry.tenant)
    declared = policy.budgets.get(entry.budget) if policy else None
    limit = None if entry.limit is None else entry.limit + entry.extra
    return Budget(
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
