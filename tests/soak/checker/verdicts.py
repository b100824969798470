"""Every proposal is judged once and comes to an end, and audit, verdicts and replies all tell the same story."""

from collections import Counter
from datetime import datetime

from tests.soak.checker.evidence import OPEN, Evidence, Name, Verdict
from tests.soak.checker.report import Report


def check(evidence: Evidence, report: Report) -> None:
    _match_audit(evidence, report)
    _one_each(evidence, report)
    _replies(evidence, report)


def _match_audit(evidence: Evidence, report: Report) -> None:
    balance = Counter((v.name, v.verdict, v.step, v.at) for v in evidence.verdicts)
    balance.subtract(
        (r.name, r.verdict, r.step, r.at) for records in evidence.audit.values() for r in records if r.verdict
    )
    for verdict, surplus in balance.items():
        if surplus:
            report.violation("verdict not audited" if surplus > 0 else "verdict lost", verdict)


def _one_each(evidence: Evidence, report: Report) -> None:
    """From the verdict topics alone. A proposal may be escalated once, have a grant a step, and be refused once."""
    seen: set[tuple[Name, object]] = set()
    judged: set[Name] = set()
    for verdict in evidence.verdicts:
        report.figures[f"verdicts: {verdict.verdict}"] += 1
        if verdict.verdict == "block":
            report.figures[f"blocked by {verdict.rule}"] += 1
        if verdict.standalone:
            continue
        judged.add(verdict.name)
        if _too_old_to_know(evidence, verdict):
            continue
        slot = verdict.name, {"approve": verdict.step, "escalate": "escalated"}.get(verdict.verdict, "refused")
        if slot in seen:
            report.violation("verdict doubled", verdict)
        seen.add(slot)
    proposals = {item.proposal for item in evidence.inputs if item.proposal}
    report.figures["proposals"] = len(proposals)
    for name in proposals - judged:
        report.violation("verdict lost", name)
    for name in judged - proposals:
        report.violation("verdict for nothing", name)
    for name, slot in seen:
        if slot == "refused" and (name, 0) in seen and name not in evidence.plans:
            report.violation("verdict doubled", f"{name} was both granted and refused")


def _too_old_to_know(evidence: Evidence, verdict: Verdict) -> bool:
    """A copy that comes after its id is forgotten is refused for its age, whatever the first verdict was."""
    if verdict.rule != "input.expired" or verdict.name not in evidence.created:
        return False
    age = datetime.fromisoformat(verdict.at) - datetime.fromisoformat(evidence.created[verdict.name])
    return age.total_seconds() >= evidence.subject.retention_s - 0.001


def _replies(evidence: Evidence, report: Report) -> None:
    forwarded = {item.origin for item in evidence.inputs}
    balance = Counter(item.request for item in evidence.inputs if item.request and item.place not in forwarded)
    balance.subtract(evidence.answers)
    for request, unanswered in balance.items():
        if unanswered:
            report.violation("reply lost" if unanswered > 0 else "reply doubled", request)

    heard = {(entry["tenant"], entry["id"]) for entry in evidence.heard}
    last: dict[Name, str] = {}
    states: set[tuple[Name, str]] = set()
    for records in evidence.audit.values():
        for record in records:
            if record.state:
                last[record.name] = record.state
                if record.name in heard:
                    states.add((record.name, record.state))
    for name, state in last.items():
        if state in OPEN:
            report.violation("proposal left open", name)
        told = [evidence.last_replies.get((name, number)) for number in range(evidence.subject.partitions)]
        if state not in told:
            report.violation("reply lost", f"{name} is {state}, but its last reply on each partition is {told}")
    for entry in evidence.heard:
        report.figures["calls through the SDK"] += 1
        if entry["heard"] != "undetermined" and ((entry["tenant"], entry["id"]), entry["heard"]) not in states:
            report.violation("worker misled", entry)
