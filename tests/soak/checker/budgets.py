"""Spend, worked out from grants and outcomes: never over the limit, and in the end what the changelog says.

Audit gives only the order of events. No amount is taken from it.
"""

import json
import math
from collections import Counter, defaultdict

from tests.soak.checker.evidence import Evidence, Outcome, Step
from tests.soak.checker.report import Report

Account = tuple[str, str]
# No more fits than a plan's small second payment.
_USED_UP_WITHIN = 30


def definite_outcomes(evidence: Evidence) -> dict[tuple[Step, str | None], Outcome]:
    """The first for each grant, which is the one that counts."""
    first: dict[tuple[Step, str | None], Outcome] = {}
    for outcome in evidence.outcomes:
        if outcome.status != "unknown":
            first.setdefault((outcome.step, outcome.key), outcome)
    return first


def check(evidence: Evidence, report: Report) -> None:
    limit, spent = evidence.subject.limit, Counter[Account]()
    for account, changes in _changes(evidence).items():
        peak = 0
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
            stored[entry["tenant"], entry["key"][0]] = entry.get("spent", 0), entry.get("held", 0)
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

    outcomes, changes = definite_outcomes(evidence), defaultdict(list)
    for grant in evidence.grants:
        if grant.action["name"] == "pay":
            account, cost = (grant.step[0], grant.action["args"]["account"]), grant.action["args"]["amount"]
            changes[account].append((granted_at.get(grant.step, -1), cost))
            if outcome := outcomes.get((grant.step, grant.key)):
                charge = (outcome.amount or 0) if outcome.status == "succeeded" else 0
                changes[account].append((reported_at.get(outcome.place, math.inf), charge - cost))
    return changes
