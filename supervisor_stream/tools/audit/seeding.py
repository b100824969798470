"""Budgets for a history that starts mid-window.

Each recorded effect says what its key had spent and held just before. The first one seeds the key. Later ones show
how much of that older spend has left the window, and what became of the grants that were already out.
"""

from dataclasses import dataclass

from supervisor_stream.core import budgets
from supervisor_stream.core.budgets import BudgetTable, charged_until
from supervisor_stream.core.context import Context
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import BudgetEntry
from supervisor_stream.core.sensitive import Vault
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.records import Amount, BudgetEffect
from supervisor_stream.protocol.times import to_ms

MAX_KEYS = 2_000_000
"""Keys that first appear after this many start from zero."""


def took_place(record: AuditRecord, effect: BudgetEffect) -> bool:
    """A refusal or an escalation records the holds that an approval would have taken."""
    return effect.held <= effect.held_before or record.verdict == "approve"


@dataclass(slots=True)
class _Key:
    recorded_spent: Amount
    left: Amount = 0
    """Of the spend from before the history."""
    until_ms: int | None = None


class Seeder:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ctx = Context(engine.state, Vault(b""), 0, 1, {})
        self._keys: dict[bytes, _Key] = {}
        self.seeded = 0

    def prepare(self, record: AuditRecord, *, inherited: bool) -> None:
        """Call before the record is applied. `inherited` says that its proposal is older than the history."""
        assert record.tenant is not None
        ctx = self._ctx
        ctx.policy = self._engine.policy
        ctx.now_ms = max(self._engine.now_ms, to_ms(record.at))
        for effect in record.budgets:
            key = budgets.key_for(record.tenant, effect.budget, effect.key)
            if (known := self._keys.get(key)) is not None:
                self._age(key, record.tenant, known, known.recorded_spent - effect.spent_before)
            elif len(self._keys) < MAX_KEYS:
                known = self._keys[key] = _Key(0, effect.spent_before)
                if effect.spent_before or effect.held_before:
                    self.seeded += 1
                    known.until_ms = self._add(key, record.tenant, effect, effect.spent_before, effect.held_before)
            else:
                continue
            known.recorded_spent = effect.spent
            if inherited and took_place(record, effect):
                spent, held = effect.spent - effect.spent_before, effect.held - effect.held_before
                self._add(key, record.tenant, effect, spent, held)
        ctx.state.commit()

    def _add(self, key: bytes, tenant: str, effect: BudgetEffect, spent: Amount, held: Amount) -> int | None:
        ctx, stored = self._ctx, self._engine.stored_policy
        if stored is None or (window := stored.budgets.get(effect.budget)) is None:
            return None
        ctx.stored_policy, table = stored, BudgetTable(ctx, tenant)
        row = table.row(key, effect.budget, effect.key)
        row.held = max(row.held + held, 0)
        if spent > 0:
            table.spend(row, spent)
        else:
            _forget_oldest(row, -spent)
        table.save(key, row)
        return charged_until(window, ctx.now_ms)

    def _age(self, key: bytes, tenant: str, known: _Key, gone: Amount) -> None:
        """The oldest charges leave a window first, and those are the seeded ones."""
        if gone <= 0 or not known.left or known.until_ms is None or known.until_ms <= self._ctx.now_ms:
            return
        gone = min(gone, known.left)
        known.left -= gone
        table = BudgetTable(self._ctx, tenant)
        if (entry := table.find(key)) is not None:
            _forget_oldest(entry, gone)
            table.save(key, entry)


def _forget_oldest(entry: BudgetEntry, amount: Amount) -> None:
    while amount > 0 and entry.charges:
        until_ms, charge = entry.charges.pop(0)
        taken = min(charge, amount)
        if taken < charge:
            entry.charges.insert(0, (until_ms, charge - taken))
        entry.spent -= taken
        amount -= taken
