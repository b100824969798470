"""Making what is left of a damaged state agree with itself."""

from collections import Counter
from decimal import localcontext

from supervisor_stream.core.budgets import EXACT, key_for
from supervisor_stream.core.entries import (
    BUDGET,
    PROPOSAL,
    RUN,
    STATE_FORMAT,
    BudgetEntry,
    ProposalEntry,
    RunEntry,
    forget_at,
    key_of,
    kind_and_tenant,
)
from supervisor_stream.protocol.codec import decoder, encode

_DAY_MS = 86_400_000


def repaired(data: dict[bytes, bytes], now_ms: int) -> dict[bytes, bytes]:
    """Budgets hold exactly what the surviving plans hold, and runs count exactly the surviving proposals."""
    kinds = {key: kind_and_tenant(key)[0] for key in data}
    read_proposal, read_budget, read_run = (decoder(kind).decode for kind in (ProposalEntry, BudgetEntry, RunEntry))
    budgets = {key: read_budget(data[key]) for key, kind in kinds.items() if kind == BUDGET}
    runs = {key: read_run(data[key]) for key, kind in kinds.items() if kind == RUN}
    for budget in budgets.values():
        budget.held = 0

    open_in_run: Counter[tuple[bytes, str]] = Counter()
    with localcontext(EXACT):
        for proposal in (read_proposal(data[key]) for key, kind in kinds.items() if kind == PROPOSAL):
            tenant = proposal.tenant
            for hold in proposal.holds if proposal.state == "approved" else ():
                new = BudgetEntry(v=STATE_FORMAT, tenant=tenant, budget=hold.budget, key=hold.key)
                budget = budgets.setdefault(key_for(tenant, hold.budget, hold.key), new)
                budget.held, budget.due_ms = budget.held + hold.cost, None
            if proposal.in_run:
                key = key_of(RUN, tenant, proposal.run)
                runs.setdefault(key, RunEntry(v=STATE_FORMAT, tenant=tenant, run=proposal.run, started_ms=now_ms))
                open_in_run[key, proposal.state] += 1

    for key, run in runs.items():
        run.waiting = open_in_run[key, "escalated"]
        run.open = run.waiting + open_in_run[key, "approved"]
        run.waiting_since_ms = (run.waiting_since_ms or now_ms) if run.waiting else 0
        run.due_ms = None if run.open else run.due_ms or forget_at(now_ms + _DAY_MS)
    return data | {key: encode(entry) for entries in (budgets, runs) for key, entry in entries.items()}
