"""Running one partition's recorded inputs through the core again, under another policy."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from supervisor_stream.core import budgets, reloads
from supervisor_stream.core.budgets import BudgetTable, charged_until
from supervisor_stream.core.context import Context
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import BudgetEntry
from supervisor_stream.core.replay import Rerun
from supervisor_stream.core.vault import Vault
from supervisor_stream.policy import parse_policy
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import AuditRecord, PolicyText, input_of
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Amount, BudgetEffect, Finding
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.tools.audit.log import Log, decode
from supervisor_stream.tools.backtest.judging import Judge

_MAX_TIMED_OUT = 100_000
MAX_KEYS = 2_000_000
"""Keys that first appear after this many start from zero."""


class RecordedPolicies:
    """The policies that a history records, and which of them the candidate replaces."""

    def __init__(self, candidate: Policy, *, whole_history: bool) -> None:
        self.candidate = candidate
        self._whole_history = whole_history
        self._texts: dict[str, str] = {}
        self._latest: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A compiled policy cannot be pickled, so its text goes to another process."""
        return self.__dict__ | {"candidate": self.candidate.text}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"candidate": self.recorded(state["candidate"])}

    @staticmethod
    @lru_cache(maxsize=64)
    def recorded(text: str) -> Policy:
        return parse_policy(text, "a policy in the history")

    async def collect(self, log: Log, partitions: list[int] | None, until: datetime | None) -> None:
        latest_at = None
        async with aclosing(log.read(partitions, containing=b'"kind":"policy"')) as lists:
            async for found in lists:
                for record in (decode(stored.value) for stored in found):
                    if record is None or record.kind != "policy" or (until and record.at >= until):
                        continue
                    if not isinstance(given := input_of(record), PolicyText):
                        continue
                    self._texts[record.policy] = given.text
                    if latest_at is None or record.at >= latest_at:
                        latest_at, self._latest = record.at, record.policy

    @property
    def replaced(self) -> str | None:
        """None means all."""
        return None if self._whole_history else self._latest

    def is_replaced(self, hash: str) -> bool:
        return self.replaced in (None, hash)

    def find(self, hash: str) -> Policy | None:
        if hash in self._texts:
            return self.recorded(self._texts[hash])
        return self.candidate if hash == self.candidate.hash else None

    def for_rerun(self, text: str) -> Policy:
        return self.candidate if self.replaced is None or text == self._texts[self.replaced] else self.recorded(text)

    def first_for_rerun(self, hash: str) -> Policy:
        return self.candidate if self.is_replaced(hash) else self.find(hash) or self.candidate

    def reload_refusal(self) -> str | None:
        """Why a processor that runs the latest policy would not take the candidate."""
        try:
            latest = self.find(self._latest or "")
        except SupervisorError:
            return None
        try:
            reloads.next_entry(reloads.next_entry(None, latest, 0) if latest else None, self.candidate, 0)
        except SupervisorError as error:
            return error.message
        return None


def took_place(record: AuditRecord, effect: BudgetEffect) -> bool:
    """A refusal or an escalation records the holds that an approval would have taken."""
    return effect.held <= effect.held_before or record.verdict == "approve"


@dataclass(slots=True)
class _Key:
    recorded_spent: Amount
    left: Amount = 0
    """Of the spend from before the history."""
    until_ms: int | None = None


def _forget_oldest(entry: BudgetEntry, amount: Amount) -> None:
    while amount > 0 and entry.charges:
        until_ms, charge = entry.charges.pop(0)
        taken = min(charge, amount)
        if taken < charge:
            entry.charges.insert(0, (until_ms, charge - taken))
        entry.spent -= taken
        amount -= taken


class OpeningBalances:
    """Budgets for a history that starts mid-window.

    Each recorded effect says what its key had spent and held just before, and the first one is the key's opening
    balance. Later ones show how much of that spend has left the window, and what became of the grants that were out.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ctx = Context(engine.state, Vault(b""), 0, 1, {})
        self._keys: dict[bytes, _Key] = {}
        self.keys_opened = 0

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
                    self.keys_opened += 1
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
        """The oldest charges leave a window first, and those are the opening balance."""
        if gone <= 0 or not known.left or known.until_ms is None or known.until_ms <= self._ctx.now_ms:
            return
        gone = min(gone, known.left)
        known.left -= gone
        table = BudgetTable(self._ctx, tenant)
        if (entry := table.find(key)) is not None:
            _forget_oldest(entry, gone)
            table.save(key, entry)


class PartitionRerun:
    """One partition's history under other policies, with a stand-in for what the history cannot tell."""

    def __init__(self, policy_for: Callable[[str], Policy], first: Policy | None) -> None:
        self._rerun = Rerun(policy_for, first)
        self.judge = Judge(self._rerun)
        self._first = first
        self._timed_out: OrderedDict[tuple[str | None, str | None], AuditRecord] = OrderedDict()
        """Escalations that timed out here alone. Their recorded review may come after the core has forgotten them."""
        self.balances: OpeningBalances | None = None
        self.answer: AuditRecord | None = None
        """What came of the last record this time, if it was an input."""
        self.inherited = False
        """That record was about a proposal from before the history, so it is taken as it is."""

    def start_midway(self) -> None:
        self.balances = self.balances or OpeningBalances(self._rerun.engine)

    def apply(self, record: AuditRecord) -> list[AuditRecord]:
        """Everything that happens up to and with this record."""
        self.answer, self.inherited = None, False
        if self.balances is not None and record.tenant is not None:
            self._open_balances(self.balances, record, record.tenant)
        try:
            records = self.judge.apply(record)
        except SupervisorError as error:
            if record.kind != "policy" or self._rerun.engine.stored_policy is None:
                raise
            raise SupervisorError(
                f"The policy cannot follow the one that was in force before {record.at:%Y-%m-%d %H:%M:%S}. "
                + error.message,
                fix=f"{error.fix}; or try it from the start with --whole-history",
            ) from None
        timeout = self._timeout_of(record, records)
        if self.inherited and timeout is None:
            return [*records, record]
        if not self.judge.unjudged and (self.judge.answer is not None or record.kind != "timer"):
            self.answer = timeout or self.judge.answer
        return records

    def findings_behind(self, answer: AuditRecord) -> list[Finding]:
        """An input that came too late has none of its own: a timer ended its proposal."""
        if answer.findings or answer.tenant is None or answer.id is None:
            return answer.findings
        entry = self._rerun.proposal(answer.tenant, answer.id)
        return entry.findings if entry else []

    def _timeout_of(self, record: AuditRecord, happened: list[AuditRecord]) -> AuditRecord | None:
        """The timeout that has already ended the proposal that this record is about."""
        timed_out, key = self._timed_out, (record.tenant, record.id)
        for event in happened:
            if event.kind == "timer" and event.verdict == "block":
                timed_out[event.tenant, event.id] = event
                if len(timed_out) > _MAX_TIMED_OUT:
                    timed_out.popitem(last=False)
        if record.kind == "proposal":
            timed_out.pop(key, None)
        return timed_out.pop(key, None) if record.kind == "timer" else timed_out.get(key)

    def _open_balances(self, balances: OpeningBalances, record: AuditRecord, tenant: str) -> None:
        engine = self._rerun.engine
        if engine.stored_policy is None and self._first is not None:
            engine.load(self._first, to_ms(record.at))
        if record.kind != "proposal" and record.id is not None:
            self.inherited = self._rerun.proposal(tenant, record.id) is None
        if record.budgets:
            balances.prepare(record, inherited=self.inherited)
