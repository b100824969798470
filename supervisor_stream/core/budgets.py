"""Holding, charging and releasing costs.

An approval holds its cost, in no window at all. The outcome turns the hold into a charge in the window of
that moment, or releases it. A key's `held` always equals the sum of the open proposals' holds on it.
"""

from decimal import ROUND_CEILING, Decimal
from decimal import Context as DecimalContext
from typing import Any

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import BUDGET, SHADOW, STATE_FORMAT, BudgetEntry, Hold, forget_at
from supervisor_stream.core.windows import charged_until
from supervisor_stream.policy.cel import type_name
from supervisor_stream.policy.scope import ExpressionError, Number
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.records import BudgetEffect

# Amounts have at most 24 + 18 digits, so their sums never round under this context.
EXACT = DecimalContext(prec=64)
_MAX_AMOUNT = 10**24
_SMALLEST = Decimal("1e-18")
MAX_KEY_BYTES = 1_024


def amount_of(value: Any, what: str, *, signed: bool = False) -> Number:
    """A cost, limit or adjustment. Raises `ExpressionError`."""
    if type(value) is not int and type(value) is not Decimal:
        raise ExpressionError(f"{what} is {type_name(value)}, not a number")
    if value < 0 and not signed:
        raise ExpressionError(f"{what} is negative")
    if not -_MAX_AMOUNT < value < _MAX_AMOUNT:
        raise ExpressionError(f"{what} has more than 24 digits")
    if isinstance(value, int):
        return value
    if value == (whole := int(value)):
        return whole  # as it would be once stored and read again
    rounded = value.quantize(_SMALLEST, ROUND_CEILING)
    return value if rounded == value else rounded


def spell(amount: Number) -> str:
    return canonical(amount).decode()


def key_for(tenant: str, budget: str, values: list[Any]) -> bytes:
    """Raises `ExpressionError`."""
    spelt = canonical(values)
    if len(spelt) > MAX_KEY_BYTES:
        raise ExpressionError(f"its `per` values are over {MAX_KEY_BYTES:,} bytes")
    return f"{BUDGET}\0{tenant}\0{budget}\0".encode() + spelt


def find(ctx: Context, key: bytes) -> BudgetEntry | None:
    entry = ctx.state.get(key, BudgetEntry)
    if entry is not None:
        entry.advance(ctx.now_ms)
    return entry


def find_or_add(ctx: Context, key: bytes, tenant: str, budget: str, values: list[Any]) -> BudgetEntry:
    entry = find(ctx, key)
    if entry is None:
        entry = BudgetEntry(v=STATE_FORMAT, tenant=tenant, budget=budget, key=values)
        ctx.state.add(key, entry, BUDGET, tenant)
    spec = ctx.policy.budgets.get(budget)
    if spec is not None and spec.shadow != (entry.state == SHADOW):
        entry.state = SHADOW if spec.shadow else None
        ctx.state.count(SHADOW, tenant, 1 if spec.shadow else -1)
    return entry


def save(ctx: Context, key: bytes, entry: BudgetEntry) -> None:
    """Store a key until nothing in it matters any more."""
    if entry.held or (entry.charges and entry.charges[-1][0] is None):
        entry.due_ms = None
    else:
        ends_ms = [until_ms or 0 for until_ms, _ in (*entry.charges[-1:], *entry.adjustments)]
        entry.due_ms = forget_at(max(ends_ms, default=ctx.now_ms + 1))
    ctx.state.put(key, entry)


def room_for_keys(ctx: Context, tenant: str, *, shadow: bool) -> int:
    """Shadow budgets have a cap of the same size to themselves, or they could get real proposals refused."""
    in_shadow = ctx.state.counts[SHADOW, tenant]
    return ctx.policy.capacity.budget_keys - (in_shadow if shadow else ctx.state.counts[BUDGET, tenant] - in_shadow)


def take(ctx: Context, tenant: str, key: bytes, hold: Hold, limit: Number | None) -> None:
    entry = find_or_add(ctx, key, tenant, hold.budget, hold.key)
    entry.limit = limit
    entry.held += hold.cost
    save(ctx, key, entry)


def close(ctx: Context, tenant: str, hold: Hold, charge: Number) -> BudgetEffect:
    """Release a hold, and charge `charge` in its place."""
    key = key_for(tenant, hold.budget, hold.key)
    entry = find_or_add(ctx, key, tenant, hold.budget, hold.key)
    before = entry.spent, entry.held
    entry.held -= hold.cost
    assert entry.held >= 0
    if charge:
        hold.until_ms = _charge(ctx, entry, charge)
    save(ctx, key, entry)
    return effect(entry, before, charge, hold.step)


def correct(ctx: Context, tenant: str, hold: Hold, charge: Number) -> BudgetEffect:
    """Replace what an `unknown` step was charged. A charge that has left the window frees no room in a later one."""
    key = key_for(tenant, hold.budget, hold.key)
    entry = find_or_add(ctx, key, tenant, hold.budget, hold.key)
    before = entry.spent, entry.held
    if charge > hold.cost:
        _charge(ctx, entry, charge - hold.cost)
    elif refund := hold.cost - charge:
        for index, (until_ms, amount) in enumerate(entry.charges):
            if until_ms == hold.until_ms:
                entry.charges[index] = until_ms, amount - refund
                entry.spent -= refund
        entry.charges = [kept for kept in entry.charges if kept[1]]
    save(ctx, key, entry)
    return effect(entry, before, charge, hold.step)


def spend_at_least(ctx: Context, tenant: str, recorded: BudgetEffect) -> None:
    """What the key lacks is charged now, so it leaves the window no earlier than it should."""
    key = key_for(tenant, recorded.budget, recorded.key)
    found = find(ctx, key)
    if (missing := recorded.spent - (found.spent if found else 0)) > 0:
        entry = find_or_add(ctx, key, tenant, recorded.budget, recorded.key)
        _charge(ctx, entry, missing)
        save(ctx, key, entry)


def _charge(ctx: Context, entry: BudgetEntry, amount: Number) -> int | None:
    window = ctx.stored_policy.budgets.get(entry.budget)
    until_ms = charged_until(window, ctx.now_ms) if window else None
    if entry.charges and entry.charges[-1][0] == until_ms:
        entry.charges[-1] = until_ms, entry.charges[-1][1] + amount
    else:
        entry.charges.append((until_ms, amount))
    entry.spent += amount
    return until_ms


def effect(entry: BudgetEntry, before: tuple[Number, Number], cost: Number, step: int | None) -> BudgetEffect:
    return BudgetEffect(
        budget=entry.budget,
        key=entry.key,
        step=step,
        cost=cost,
        limit=None if entry.limit is None else entry.limit + entry.extra,
        spent_before=before[0],
        held_before=before[1],
        spent=entry.spent,
        held=entry.held,
    )
