"""Making a restored state safe to open, and what is left of a damaged one agree with itself."""

from collections import Counter, defaultdict
from decimal import localcontext
from typing import TypeVar

from supervisor_stream.core.budgets import EXACT, key_for
from supervisor_stream.core.entries import (
    BUDGET,
    HALTS,
    MEMORY,
    PAGE,
    PROPOSAL,
    REPEATS,
    RUN,
    STATE_FORMAT,
    ActiveHalt,
    BudgetEntry,
    Entry,
    HaltsEntry,
    Head,
    MemoryEntry,
    ProposalEntry,
    RunEntry,
    forget_at,
    key_of,
    kind_and_tenant,
)
from supervisor_stream.core.masks import masks_in
from supervisor_stream.core.memory_pages import page_key
from supervisor_stream.core.vault import LOST, SealBroken, Vault, is_stand_in
from supervisor_stream.policy.scope import Number
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.records import EVERY_TENANT, OPEN_STATES

E = TypeVar("E", bound=Entry)
Charges = dict[int | None, Number]
"""By when each leaves the window."""

_DAY_MS = 86_400_000


def give_up_open_proposals(data: dict[bytes, bytes], vault: Vault, doubt_ms: int, now_ms: int) -> int:
    """Mark those that lack a sensitive value, or may have gone on unseen before `doubt_ms`. Returns how many.

    The processor then blocks them and tells their agents. A step that is already granted is settled as ever.
    """
    count = 0
    for key, entry in _open_proposals(data).items():
        first = entry.step + 1 if entry.state == "approved" else len(entry.results)
        doubtful = entry.received_ms <= doubt_ms
        if first < len(entry.actions) and not entry.cancelled and (doubtful or _lacks_values(entry, first, vault)):
            entry.sealed, entry.forgotten = LOST, entry.forgotten or doubtful
            if entry.state != "approved":
                entry.due_ms = now_ms
            data[key] = encode(entry)
            count += 1
    return count


def take_seals(data: dict[bytes, bytes], survivors: dict[bytes, bytes]) -> None:
    """Audit has only the hashes of sensitive values, but a surviving entry has them whole."""
    rebuilt = _open_proposals(data)
    for key, survivor in _open_proposals(survivors).items():
        if (entry := rebuilt.get(key)) and (entry.token, entry.actions) == (survivor.token, survivor.actions):
            entry.v, entry.sealed, entry.secrets = survivor.v, survivor.sealed, survivor.secrets
            data[key] = encode(entry)


def halt_everything(data: dict[bytes, bytes], why: str, now_ms: int) -> None:
    key = key_of(HALTS, EVERY_TENANT)
    entry = decoder(HaltsEntry).decode(data[key]) if key in data else HaltsEntry(v=STATE_FORMAT)
    narrower = [halt for halt in entry.halts if halt.tenant or halt.agent or halt.run or halt.action]
    comment = f"The state may be incomplete, because {why}. An operator lifts this with `resume --all`."
    if earlier := next((halt for halt in entry.halts if halt not in narrower and not halt.by_restore), None):
        comment += f" {earlier.by} had also halted everything."
    entry.halts = [ActiveHalt(by="a restore", comment=comment, since_ms=now_ms, by_restore=True), *narrower]
    data[key] = encode(entry)


def combined(preferred: dict[bytes, bytes], other: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """A memory's pages come from the same side as its entry."""
    foreign = _pages_of({key: value for key, value in preferred.items() if key in other})
    return {key: value for key, value in other.items() if key not in foreign} | preferred


def repaired(data: dict[bytes, bytes], now_ms: int) -> dict[bytes, bytes]:
    """Budgets and runs are recounted from the surviving proposals."""
    proposals = list(_read(data, PROPOSAL, ProposalEntry).values())
    with localcontext(EXACT):
        budgets = _budgets(data, proposals, now_ms)
    runs = _runs(data, proposals, now_ms)
    whole = data | {key: encode(entry) for entries in (budgets, runs) for key, entry in entries.items()}
    pages = _pages_of(data)
    return {key: value for key, value in whole.items() if not _is_orphan(key, pages, runs)}


def _is_orphan(key: bytes, pages: set[bytes], runs: dict[bytes, RunEntry]) -> bool:
    """These have no timer of their own."""
    kind, tenant, name, *_ = key.decode().split("\0")
    if kind == REPEATS:
        run = runs.get(key_of(RUN, tenant, name))
        return run is None or not run.spread_plans
    return kind == PAGE and key not in pages


def _pages_of(data: dict[bytes, bytes]) -> set[bytes]:
    return {page_key(key, number) for key, entry in _read(data, MEMORY, MemoryEntry).items() for number in entry.pages}


def _open_proposals(data: dict[bytes, bytes]) -> dict[bytes, ProposalEntry]:
    head, prefix = decoder(Head).decode, PROPOSAL.encode()
    found = {key: value for key, value in data.items() if key.startswith(prefix) and head(value).state in OPEN_STATES}
    return _read(found, PROPOSAL, ProposalEntry)


def _lacks_values(entry: ProposalEntry, first_step: int, vault: Vault) -> bool:
    try:
        steps = vault.unseal(entry.sealed)[first_step:] if entry.sealed else []
        known = vault.unseal(entry.secrets) if entry.secrets else {}
    except SealBroken:
        return False  # it cannot be granted as it is
    if masks_in([entry.actions[first_step:], entry.intent, entry.context, entry.task, entry.look_ups]) - known.keys():
        return True
    return any(is_stand_in(value) for values in steps for value in values.values())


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
            if proposal.state in OPEN_STATES:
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
        new = RunEntry(v=STATE_FORMAT, tenant=tenant, run=name, started_ms=now_ms, active_ms=now_ms)
        return runs.setdefault(key_of(RUN, tenant, name), new)

    open_in_run = Counter[tuple[str, str, str]]((p.tenant, p.run, p.state) for p in proposals if p.in_run)
    for tenant, name, _ in open_in_run:
        find(tenant, name)
    # Unless it has outlived its run, a run's memory has no timer of its own, and would never be forgotten.
    for key, entry in _read(data, MEMORY, MemoryEntry).items():
        match key.decode().split("\0"):
            case [_, tenant, memory, "run", name] if entry.due_ms is None:
                if memory not in (run := find(tenant, name)).memories:
                    run.memories.append(memory)
    for run in runs.values():
        run.waiting = open_in_run[run.tenant, run.run, "escalated"]
        run.open = sum(open_in_run[run.tenant, run.run, state] for state in OPEN_STATES)
        run.state = None if run.open else run.state
        run.waiting_since_ms = (run.waiting_since_ms or now_ms) if run.waiting else 0
        run.due_ms = None if run.open else run.due_ms or forget_at(now_ms + _DAY_MS)
    return runs
