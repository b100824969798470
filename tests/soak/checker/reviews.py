"""What needs a person was approved by one: for itself, or by a standing approval that still covered it."""

from dataclasses import dataclass
from typing import Any

from tests.soak.checker.evidence import Audit, Evidence, Grant, Name, seconds
from tests.soak.checker.halts import covers, selector_of
from tests.soak.checker.report import Report


@dataclass
class _Standing:
    grant: Grant
    terms: dict[str, Any]
    given: float
    policy: str
    used: int = 0


def check(evidence: Evidence, report: Report) -> None:
    grants = {grant.step: grant for grant in evidence.grants}
    for records in evidence.audit.values():
        approved: set[Name] = set()
        standing: dict[Name, _Standing] = {}
        for record in records:
            command = record.input or {}
            grant = None if record.step is None else grants.get((*record.name, record.step))
            if command.get("decision") == "approve":
                approved.add(record.name)
                if grant and "standing" in command:
                    standing[record.name] = _Standing(grant, command["standing"], seconds(record.at), record.policy)
            elif command.get("type") == "halt":
                standing = {name: s for name, s in standing.items() if not covers(selector_of(command), s.grant)}
            elif record.kind == "policy" and command:
                standing = {name: s for name, s in standing.items() if s.policy == record.policy}
            if grant and record.name not in approved and _needs_a_person(evidence, grant):
                report.figures["calls under a standing approval"] += 1
                leave = standing.get((record.name[0], record.standing or ""))
                if leave is None or not _uses(leave, grant, record):
                    report.violation("granted with no approval", grant.step)


def _needs_a_person(evidence: Evidence, grant: Grant) -> bool:
    return grant.action["name"] == "wire" or grant.action["args"].get("amount", 0) > evidence.subject.review_above


def _uses(leave: _Standing, grant: Grant, record: Audit) -> bool:
    leave.used += 1
    first, terms, args = leave.grant, leave.terms, grant.action["args"]
    vary, lower = terms.get("vary", ()), terms.get("lower", ())
    return (
        (grant.agent, grant.run, grant.action["name"]) == (first.agent, first.run, first.action["name"])
        and leave.used <= terms["calls"]
        and seconds(record.at) - leave.given <= int(terms["for"].removesuffix("s"))
        and args.keys() == first.action["args"].keys()
        and all(
            name in vary or (0 <= args[name] <= most if name in lower else args[name] == most)
            for name, most in first.action["args"].items()
        )
    )
