"""Budgets: holding, charging and releasing costs, and when a charge leaves its window."""

from datetime import datetime, time, timedelta
from decimal import ROUND_CEILING, Decimal
from decimal import Context as DecimalContext
from functools import partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import BUDGET, SHADOW, STATE_FORMAT, BudgetEntry, Hold, WindowShape, forget_at
from supervisor_stream.policy.cel import type_name
from supervisor_stream.policy.scope import ExpressionError, Number
from supervisor_stream.protocol.audit import BudgetWarning
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.commands import Adjust
from supervisor_stream.protocol.records import BudgetEffect
from supervisor_stream.protocol.times import from_ms, to_ms
from supervisor_stream.protocol.times import spell as spell_time

# Amounts have at most 24 + 18 digits, so their sums never round under this context.
EXACT = DecimalContext(prec=64)
_MAX_AMOUNT = 10**24
_SMALLEST = Decimal("1e-18")
MAX_KEY_BYTES = 1_024
MAX_ADJUSTMENTS = 100
SLICES = 60
"""A rolling window keeps one sum per slice, so it forgets a charge up to one slice late."""
_CALENDAR_END_MS = 253_402_300_800_000  # the year 10000
_DAY_MS = 86_400_000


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


class BudgetTable:
    """One tenant's budgets, with a row for each budget and key.

    An approval holds its cost, in no window at all. The outcome turns the hold into a charge in the window of that
    moment, or releases it. So, whenever an input has been handled, every row keeps this invariant:

    - `held` is the sum of the holds that approved proposals have on it;
    - `spent` is the sum of its charges that are still in their window.
    """

    __slots__ = ("_ctx", "_tenant")

    def __init__(self, ctx: Context, tenant: str) -> None:
        self._ctx, self._tenant = ctx, tenant

    def hold(self, key: bytes, hold: Hold, limit: Number | None) -> None:
        """Whether the limit allows it is for the check to say, since a person may overrule that."""
        row = self.row(key, hold.budget, hold.key)
        row.limit = limit
        row.held += hold.cost
        self._warn_if_near(row)
        self.save(key, row)

    def charge(self, hold: Hold, amount: Number) -> BudgetEffect:
        """Put a charge of `amount` in the place of a hold."""
        key = key_for(self._tenant, hold.budget, hold.key)
        row = self.row(key, hold.budget, hold.key)
        before = row.spent, row.held
        row.held -= hold.cost
        assert row.held >= 0
        if amount:
            hold.until_ms = self.spend(row, amount)
        if amount > hold.cost:
            self._warn_if_near(row)
        self.save(key, row)
        return _effect(row, before, amount, hold.step)

    def release(self, hold: Hold) -> BudgetEffect:
        return self.charge(hold, 0)

    def correct(self, hold: Hold, amount: Number) -> BudgetEffect:
        """Replace what an `unknown` step was charged. A charge that has left its window frees no room in this one."""
        key = key_for(self._tenant, hold.budget, hold.key)
        row = self.row(key, hold.budget, hold.key)
        before = row.spent, row.held
        if amount > hold.cost:
            self.spend(row, amount - hold.cost)
        elif refund := hold.cost - amount:
            for index, (until_ms, charged) in enumerate(row.charges):
                if until_ms == hold.until_ms:
                    row.charges[index] = until_ms, charged - refund
                    row.spent -= refund
            row.charges = [kept for kept in row.charges if kept[1]]
        self.save(key, row)
        return _effect(row, before, amount, hold.step)

    def spend_at_least(self, recorded: BudgetEffect) -> None:
        """What the row lacks is charged now, so it leaves the window no earlier than it should."""
        key = key_for(self._tenant, recorded.budget, recorded.key)
        found = self.find(key)
        if (missing := recorded.spent - (found.spent if found else 0)) > 0:
            row = self.row(key, recorded.budget, recorded.key)
            self.spend(row, missing)
            self.save(key, row)

    def warn_of_refusal(self, key: bytes, refused: BudgetEffect | BudgetWarning) -> None:
        assert refused.limit is not None
        if self.find(key) is not None or self.room_for_keys(shadow=False) > 0:
            row = self.row(key, refused.budget, refused.key)
            if self._warn(row, "refused", refused.limit):
                row.limit = refused.limit - row.extra
                self.save(key, row)

    def _warn_if_near(self, row: BudgetEntry) -> None:
        spec = self._ctx.policy.budgets.get(row.budget)
        if spec is not None and row.limit is not None and not spec.shadow:
            limit, used = row.limit + row.extra, row.spent + row.held
            if used and used >= limit * spec.warn_at:
                self._warn(row, "near", limit)

    def _warn(self, row: BudgetEntry, event: Literal["near", "refused"], limit: Number) -> bool:
        ctx = self._ctx
        if row.warned.get(event, 0) > ctx.now_ms:
            return False
        row.warned[event] = charged_until(ctx.stored_policy.budgets[row.budget], ctx.now_ms) or _CALENDAR_END_MS
        used = row.spent + row.held
        ctx.record.warnings.append(BudgetWarning(event=event, budget=row.budget, key=row.key, used=used, limit=limit))
        return True

    def room_for_keys(self, *, shadow: bool) -> int:
        """Shadow budgets have a cap of the same size to themselves, or they could get real proposals refused."""
        counts = self._ctx.state.counts
        in_shadow = counts[SHADOW, self._tenant]
        used = in_shadow if shadow else counts[BUDGET, self._tenant] - in_shadow
        return self._ctx.policy.capacity.budget_keys - used

    def find(self, key: bytes) -> BudgetEntry | None:
        """The row as it stands now."""
        ctx = self._ctx
        row = ctx.state.get(key, BudgetEntry)
        if row is not None:
            row.advance(ctx.now_ms)
        return row

    def row(self, key: bytes, budget: str, values: list[Any]) -> BudgetEntry:
        """The same, or a new one, to be changed and then saved."""
        ctx, row = self._ctx, self.find(key)
        if row is None:
            row = BudgetEntry(v=STATE_FORMAT, tenant=self._tenant, budget=budget, key=values)
            ctx.state.add(key, row, BUDGET, self._tenant)
        spec = ctx.policy.budgets.get(budget)
        if spec is not None and spec.shadow != (row.state == SHADOW):
            row.state = SHADOW if spec.shadow else None
            ctx.state.count(SHADOW, self._tenant, 1 if spec.shadow else -1)
        return row

    def spend(self, row: BudgetEntry, amount: Number) -> int | None:
        """Add a charge to a row. Returns when it leaves the window."""
        window = self._ctx.stored_policy.budgets.get(row.budget)
        until_ms = charged_until(window, self._ctx.now_ms) if window else None
        if row.charges and row.charges[-1][0] == until_ms:
            row.charges[-1] = until_ms, row.charges[-1][1] + amount
        else:
            row.charges.append((until_ms, amount))
        row.spent += amount
        return until_ms

    def save(self, key: bytes, row: BudgetEntry) -> None:
        """Store a row until nothing in it matters any more."""
        if row.held or (row.charges and row.charges[-1][0] is None):
            row.due_ms = None
        else:
            ends_ms = [until_ms or 0 for until_ms, _ in (*row.charges[-1:], *row.adjustments)]
            # A warning is kept for its window or, where that never ends, for a day.
            ends_ms += [ms if ms < _CALENDAR_END_MS else self._ctx.now_ms + _DAY_MS for ms in row.warned.values()]
            row.due_ms = forget_at(max([*ends_ms, self._ctx.now_ms + 1]))
        self._ctx.state.put(key, row)


def adjust(ctx: Context, command: Adjust) -> str:
    budget = ctx.policy.budgets.get(command.budget)
    if budget is None:
        raise Refused(f"The policy has no budget `{command.budget}`.")
    if len(command.key) != len(budget.per):
        wanted = ", ".join(expression.source for expression in budget.per)
        raise Refused(f"The key of {budget.id} is [{wanted}], so it takes {len(budget.per)}, not {len(command.key)}.")
    try:
        values, key = ctx.key_values(command.key, partial(key_for, command.tenant, budget.id))
        amount = 0 if command.remove else amount_of(command.amount, "its amount", signed=True)
    except ExpressionError as error:
        raise Refused(f"The adjustment is not valid: {error}.") from None
    table = BudgetTable(ctx, command.tenant)
    found = table.find(key)
    if command.until is None:
        if found is None or (taken := found.adjusted_by.pop(command.remove or "", None)) is None:
            raise Refused(f"No adjustment `{command.remove}` is in force for this key of {budget.id}.")
        row, reason = found, f"The change of {budget.id}'s limit by {spell(taken[1])} is taken back."
        row.adjustments = _without(row.adjustments, taken)
    else:
        until_ms = to_ms(command.until)
        _check_new_adjustment(ctx, found, until_ms, has_room=table.room_for_keys(shadow=budget.shadow) > 0)
        row = table.row(key, budget.id, values)
        row.adjustments.append((until_ms, amount))
        row.adjusted_by[command.id] = until_ms, amount
        reason = f"The limit of {budget.id} is changed by {spell(amount)} until {spell_time(until_ms)}."
    table.save(key, row)
    ctx.record.budgets.append(_effect(row, (row.spent, row.held), 0, None))
    return reason if found else f"{reason} Nothing is spent or held under this key yet."


def _check_new_adjustment(ctx: Context, found: BudgetEntry | None, until_ms: int, *, has_room: bool) -> None:
    if until_ms <= ctx.now_ms:
        raise Refused("Its `until` has already passed.")
    if until_ms >= _CALENDAR_END_MS:
        raise Refused("Its `until` is after the year 9999.")
    if found is None and not has_room:
        raise Refused(f"The tenant is at its cap of {ctx.policy.capacity.budget_keys:,} budget keys.")
    if found is not None and len(found.adjustments) >= MAX_ADJUSTMENTS:
        raise Refused(f"This key is at its cap of {MAX_ADJUSTMENTS} adjustments.")


def _without(adjustments: list[tuple[int, Number]], taken: tuple[int, Number]) -> list[tuple[int, Number]]:
    index = adjustments.index(taken)
    return adjustments[:index] + adjustments[index + 1 :]


def _effect(row: BudgetEntry, before: tuple[Number, Number], cost: Number, step: int | None) -> BudgetEffect:
    return BudgetEffect(
        budget=row.budget,
        key=row.key,
        step=step,
        cost=cost,
        limit=None if row.limit is None else row.limit + row.extra,
        spent_before=before[0],
        held_before=before[1],
        spent=row.spent,
        held=row.held,
    )


def charged_until(window: WindowShape, now_ms: int) -> int | None:
    if window.kind == "never":
        return None
    if window.kind == "rolling":
        slice_ms = max(1, window.length_ms // SLICES)
        return -(-now_ms // slice_ms) * slice_ms + window.length_ms

    zone = ZoneInfo(window.timezone or "UTC")
    today = from_ms(now_ms).astimezone(zone).date()
    if window.kind == "day":
        first_day = today + timedelta(days=1)
    elif window.kind == "week":
        first_day = today + timedelta(days=7 - today.weekday())
    else:
        first_day = (today.replace(day=1) + timedelta(days=32)).replace(day=1)
    # Where a clock change skips midnight, this is the moment of the change.
    midnight = datetime.combine(first_day, time(), zone)
    return max(to_ms(midnight), now_ms + 1)
