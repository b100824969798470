"""A halt halts: nothing that it covers is granted, and what was granted before does not start."""

import math
from fnmatch import fnmatchcase

from tests.soak.checker.evidence import Evidence, Grant
from tests.soak.checker.report import Report

Selector = tuple[str, ...]
_GRACE_S = 1


def check(evidence: Evidence, report: Report) -> None:
    grants = {grant.step: grant for grant in evidence.grants}
    started = {effect["key"]: effect["at"] for effect in evidence.effects}
    report.figures["grants recalled"] = len(evidence.recalled)
    report.figures["grants recalled in time"] = len(evidence.recalled - started.keys())
    for partition, records in evidence.audit.items():
        in_force: set[Selector] = set()
        ran: list[tuple[float, Grant]] = []
        for record in records:
            if record.step is not None and (grant := grants.get((*record.name, record.step))):
                if any(_covers(selector, grant) for selector in in_force):
                    report.violation("granted under a halt", grant.step)
                ran.append((started.get(grant.key, -math.inf), grant))
            elif record.input and (kind := record.input.get("type")) in ("halt", "resume"):
                selector = tuple(record.input.get(name, "*") for name in ("tenant", "agent", "run", "action"))
                if kind == "resume":
                    in_force.discard(selector)
                    continue
                in_force.add(selector)
                if (acknowledged := evidence.witnessed.get((partition, record.seq))) is None:
                    report.violation("halt not witnessed", record.input)
                    continue
                for at, grant in ran:
                    if at > acknowledged + _GRACE_S and _covers(selector, grant):
                        report.violation("action started after its halt", f"{grant.step}, by {at - acknowledged:.2f} s")


def _covers(selector: Selector, grant: Grant) -> bool:
    return all(map(fnmatchcase, (grant.step[0], grant.agent, grant.run, grant.action["name"]), selector))
