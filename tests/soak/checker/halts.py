"""A halt halts: nothing that it covers is granted, and what was granted before does not start."""

import math
from fnmatch import fnmatchcase

from tests.soak.checker.evidence import Evidence, Grant
from tests.soak.checker.look_ups import by_step
from tests.soak.checker.report import Report

Selector = tuple[str, ...]
_GRACE_S = 1


def check(evidence: Evidence, report: Report) -> None:
    grants = {grant.step: grant for grant in evidence.grants}
    look_ups = {step: iter(each) for step, each in by_step(evidence.look_ups).items()}
    started = {effect["key"]: effect["at"] for effect in evidence.effects + evidence.looked_up}
    report.figures["grants recalled"] = len(evidence.recalled)
    report.figures["grants recalled in time"] = len(evidence.recalled - started.keys())
    for partition, records in evidence.audit.items():
        in_force: set[Selector] = set()
        ran: list[tuple[float, Grant]] = []
        for record in records:
            granted = [next(look_ups.get((*record.name, step), iter(())), None) for step in record.look_ups]
            if record.step is not None:
                granted.append(grants.get((*record.name, record.step)))
            for grant in filter(None, granted):
                if any(covers(selector, grant) for selector in in_force):
                    report.violation("granted under a halt", grant.step)
                ran.append((started.get(grant.key, -math.inf), grant))
            if record.input and (kind := record.input.get("type")) in ("halt", "resume"):
                selector = selector_of(record.input)
                if kind == "resume":
                    in_force.discard(selector)
                    continue
                in_force.add(selector)
                if (acknowledged := evidence.witnessed.get((partition, record.seq))) is None:
                    report.violation("halt not witnessed", record.input)
                    continue
                for at, grant in ran:
                    if at > acknowledged + _GRACE_S and covers(selector, grant):
                        report.violation("action started after its halt", f"{grant.step}, by {at - acknowledged:.2f} s")


def selector_of(command: dict[str, str]) -> Selector:
    return tuple(command.get(name, "*") for name in ("tenant", "agent", "run", "action"))


def covers(selector: Selector, grant: Grant) -> bool:
    return all(map(fnmatchcase, (grant.step[0], grant.agent, grant.run, grant.action["name"]), selector))
