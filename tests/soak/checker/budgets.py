"""Spend, worked out from grants and outcomes: never over the limit, and in the end what the changelog says.

Audit gives only the order of events. No amount is taken from it.
"""

import json
import math
from collections import Counter, defaultdict

from tests.soak.checker.evidence import Evidence, Grant, Outcome, Step
from tests.soak.checker.report import Report

Account = tuple[str, str, str]
"""A tenant, a budget and its key."""
_BUDGETS = {"pay": ("spend", "account"), "refund": ("per-order", "order")}
"""By action: its budget, and the argument that is the key."""
# No more fits than a plan's small second payment.
_USED_UP_WITHIN = 30


def definite_outcomes(evidence: Evidence) -> dict[tuple[Step, str | None], Outcome]:
    """The first for each grant, which is the one that counts."""
    first: dict[tuple[Step, str | None], Outcome] = {}
    for outcome in evidence.outcomes:
        if outcome.status != "unknown":
            first.setdefault((outcome.step, outcome.key), outcome)
    return first


def _endings(evidence: Evidence) -> dict[tuple[Step, str | None], Outcome]:
    """An operator's word stands in for an outcome that never came. It has no result to settle by."""
    said = {
        (grant.step, grant.key): Outcome("", grant.step, grant.key, status, grant.action["args"].get("amount"), 0)
        for grant in evidence.grants
        if (status := evidence.resolved.get(grant.step))
    }
    return {**said, **definite_outcomes(evidence)}


def charges(evidence: Evidence) -> Counter[tuple[str, str, str, str]]:
    """What is charged in the end, by tenant, budget, agent and action."""
    outcomes, charged = _endings(evidence), Counter[tuple[str, str, str, str]]()
    for grant in evidence.grants:
        if (action := grant.action["name"]) in _BUDGETS:
            charge = _charge(grant, outcomes.get((grant.step, grant.key)))
            charged[grant.step[0], _BUDGETS[action][0], grant.agent, action] += charge
    return +charged


def check(evidence: Evidence, report: Report) -> None:
    spent = Counter[Account]()
    totals = {fact.order["id"]: fact.order["total"] for fact in evidence.facts.values() if fact.order}
    for account, changes in _changes(evidence).items():
        peak, limit = 0, evidence.subject.limit if account[1] == "spend" else totals.get(account[2], 0)
        for _, amount in sorted(changes):
            spent[account] += amount
            peak = max(peak, spent[account])
        if peak > limit:
            report.violation("budget exceeded", f"{account} reached {peak} of {limit}")
        report.figures["budgets"] += 1
        report.figures["budgets used up"] += peak > limit - _USED_UP_WITHIN

    stored = {}
    for entries in evidence.state.values():
        for entry in (json.loads(value) for key, value in entries.items() if key.startswith(b"budget\0")):
            stored[entry["tenant"], entry["budget"], entry["key"][0]] = entry.get("spent", 0), entry.get("held", 0)
    for account in spent.keys() | stored.keys():
        if (found := stored.get(account, (0, 0))) != (spent[account], 0):
            report.violation("state differs", f"{account} has spent {spent[account]}; stored, with holds: {found}")


def _changes(evidence: Evidence) -> dict[Account, list[tuple[float, int]]]:
    """By account: when, and by how much, what may have been paid went up or down."""
    granted_at: dict[Step, int] = {}
    reported_at: dict[str | None, int] = {}
    for records in evidence.audit.values():
        for position, record in enumerate(records):
            if record.step is not None:
                granted_at.setdefault((*record.name, record.step), position)
            if record.kind == "outcome":
                reported_at.setdefault(record.source, position)

    outcomes, changes = _endings(evidence), defaultdict(list)
    for grant in evidence.grants:
        if grant.action["name"] in _BUDGETS:
            budget, key = _BUDGETS[grant.action["name"]]
            account, cost = (grant.step[0], budget, grant.action["args"][key]), grant.action["args"]["amount"]
            changes[account].append((granted_at.get(grant.step, -1), cost))
            if outcome := outcomes.get((grant.step, grant.key)):
                changes[account].append((reported_at.get(outcome.place, math.inf), _charge(grant, outcome) - cost))
    return changes


def _charge(grant: Grant, outcome: Outcome | None) -> int:
    """Only a payment is settled by its result."""
    if outcome and outcome.status != "succeeded":
        return 0
    return (outcome.amount or 0) if outcome and grant.action["name"] == "pay" else grant.action["args"]["amount"]
