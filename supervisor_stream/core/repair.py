"""Making what is left of a damaged state agree with itself."""

from collections import Counter, defaultdict
from decimal import localcontext
from typing import TypeVar

from supervisor_stream.core.budgets import EXACT, key_for
from supervisor_stream.core.entries import (
    BUDGET,
    MEMORY,
    PROPOSAL,
    RUN,
    STATE_FORMAT,
    BudgetEntry,
    Entry,
    ProposalEntry,
    RunEntry,
    forget_at,
    key_of,
    kind_and_tenant,
)
from supervisor_stream.policy.scope import Number
from supervisor_stream.protocol.codec import decoder, encode

E = TypeVar("E", bound=Entry)
Charges = dict[int | None, Number]
"""By when each leaves the window."""

_DAY_MS = 86_400_000


def repaired(data: dict[bytes, bytes], now_ms: int) -> dict[bytes, bytes]:
    """Budgets and runs are recounted from the surviving proposals."""
    proposals = list(_read(data, PROPOSAL, ProposalEntry).values())
    with localcontext(EXACT):
        budgets = _budgets(data, proposals, now_ms)
    runs = _runs(data, proposals, now_ms)
    return data | {key: encode(entry) for entries in (budgets, runs) for key, entry in entries.items()}


def _read(data: dict[bytes, bytes], kind: str, shape: type[E]) -> dict[bytes, E]:
    decode = decoder(shape).decode
    return {key: decode(value) for key, value in data.items() if kind_and_tenant(key)[0] == kind}


def _budgets(data: dict[bytes, bytes], proposals: list[ProposalEntry], now_ms: int) -> dict[bytes, BudgetEntry]:
    budgets = _read(data, BUDGET, BudgetEntry)
    for budget in budgets.values():
        budget.held = 0
    unknown: defaultdict[bytes, Charges] = defaultdict(dict)
    for proposal in proposals:
        for hold in proposal.holds:
            key = key_for(proposal.tenant, hold.budget, hold.key)
            new = BudgetEntry(v=STATE_FORMAT, tenant=proposal.tenant, budget=hold.budget, key=hold.key)
            budget = budgets.setdefault(key, new)
            if proposal.state == "approved":
                budget.held += hold.cost
            elif hold.cost:
                unknown[key][hold.until_ms] = unknown[key].get(hold.until_ms, 0) + hold.cost
    for key, budget in budgets.items():
        _charge_at_least(budget, unknown[key])
        budget.advance(now_ms)
        ends_ms = [until_ms for until_ms, _ in (*budget.charges, *budget.adjustments)]
        if budget.held or None in ends_ms:
            budget.due_ms = None
        else:
            budget.due_ms = forget_at(max(filter(None, ends_ms), default=now_ms + 1))
    return budgets


def _charge_at_least(budget: BudgetEntry, unknown: Charges) -> None:
    """An `unknown` step's charge must be there, or resolving the step would refund somebody else's."""
    charges: Charges = {}
    for until_ms, amount in budget.charges:
        charges[until_ms] = charges.get(until_ms, 0) + amount
    for until_ms, amount in unknown.items():
        charges[until_ms] = max(charges.get(until_ms, 0), amount)
    budget.charges = sorted(charges.items(), key=lambda charge: (charge[0] is None, charge[0] or 0))
    budget.spent = sum(charges.values())


def _runs(data: dict[bytes, bytes], proposals: list[ProposalEntry], now_ms: int) -> dict[bytes, RunEntry]:
    runs = _read(data, RUN, RunEntry)

    def find(tenant: str, name: str) -> RunEntry:
        new = RunEntry(v=STATE_FORMAT, tenant=tenant, run=name, started_ms=now_ms)
        return runs.setdefault(key_of(RUN, tenant, name), new)

    open_in_run = Counter((p.tenant, p.run, p.state) for p in proposals if p.in_run)
    for tenant, name, _ in open_in_run:
        find(tenant, name)
    # A run's memory has no timer of its own, so without its run it would never be forgotten.
    for key in data:
        match key.decode().split("\0"):
            case [kind, tenant, memory, "run", name] if kind == MEMORY:
                if memory not in (run := find(tenant, name)).memories:
                    run.memories.append(memory)
    for run in runs.values():
        run.waiting = open_in_run[run.tenant, run.run, "escalated"]
        run.open = run.waiting + open_in_run[run.tenant, run.run, "approved"]
        run.waiting_since_ms = (run.waiting_since_ms or now_ms) if run.waiting else 0
        run.due_ms = None if run.open else run.due_ms or forget_at(now_ms + _DAY_MS)
    return runs
