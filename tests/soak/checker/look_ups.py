"""Each look-up is audited and runs at most once, and no refund is granted but on a fresh answer that allows it."""

from collections import Counter, defaultdict

from tests.soak.checker.evidence import Answer, Evidence, Grant, Name, Step
from tests.soak.checker.report import Report


def check(evidence: Evidence, report: Report) -> None:
    report.figures["look-ups"] = len(evidence.look_ups)
    balance = Counter(grant.step for grant in evidence.look_ups)
    balance.subtract((*r.name, step) for records in evidence.audit.values() for r in records for step in r.look_ups)
    for step, surplus in balance.items():
        if surplus:
            report.violation("look-up not audited" if surplus > 0 else "look-up lost", step)
    waiting = {grant.key: grant.action for grant in evidence.look_ups}
    for effect in evidence.looked_up:
        if waiting.pop(effect["key"], None) != effect["action"]:
            report.violation("look-up run twice, or without a grant", effect)
    _refunds(evidence, report)


def by_step(look_ups: list[Grant]) -> dict[Step, list[Grant]]:
    """In the order in which they were granted: a run has one partition."""
    found = defaultdict(list)
    for grant in look_ups:
        found[grant.step].append(grant)
    return found


def _refunds(evidence: Evidence, report: Report) -> None:
    grants = {grant.step: grant for grant in evidence.grants}
    keys = {step: [grant.key for grant in each] for step, each in by_step(evidence.look_ups).items()}
    for records in evidence.audit.values():
        # A vote, and an earlier step's grant, outdate whatever was asked before them.
        asked: dict[Name, set[str]] = defaultdict(set)
        answers: dict[str, Answer] = {}
        for record in records:
            if record.input and record.input.get("type") == "review":
                asked.pop(record.name, None)
            for step in record.look_ups:
                if left := keys.get((*record.name, step)):
                    asked[record.name].add(left.pop(0))
            if answer := evidence.facts.get(record.source or ""):
                answers.setdefault(answer.key, answer)
            if record.step is not None and (grant := grants.get((*record.name, record.step))):
                orders = [answers[key].order for key in asked.pop(record.name, ()) if key in answers]
                if grant.action["name"] == "refund":
                    report.figures["refunds granted"] += 1
                    if not any(o and o["delivered"] and o["id"] == grant.action["args"]["order"] for o in orders):
                        report.violation("granted without its fact", grant.step)
