"""Results arrive whole, grants and replies are sealed, and no secret lies where anybody else can read it."""

from collections import defaultdict

from tests.soak.checker.evidence import Evidence, Step, seconds
from tests.soak.checker.report import Report


def check(evidence: Evidence, report: Report) -> None:
    for place in evidence.leaks:
        report.violation("secret leaked", place)
    for place in evidence.unopened:
        report.violation("seal does not open", place)
    done = {(e["tenant"], e["id"], e["step"]): e for e in evidence.effects}
    restores = _restores_since_grant(evidence)

    def compare(step: Step, digest: str | None, at: float, how: str) -> None:
        if step not in done or digest == done[step]["result"]:
            return
        if step in evidence.resolved:  # an operator says how it ended, and has no result to give
            return
        # Audit has neither secrets nor the parts that wait for their outcome, so a restore cannot bring them back.
        action = done[step]["action"]
        beyond_audit = action["name"] == "log_in" or action["args"].get("size", 0) > 256 * 1024
        if beyond_audit and restores.get(step, at + 1) <= at:
            report.figures["results that a restore could not rebuild"] += 1
        else:
            report.violation("result not whole", f"{step}, {how}")

    for delivery in evidence.deliveries:
        report.figures["results in parts"] += delivery.in_parts
        compare(delivery.step, delivery.digest, delivery.written, "on `replies`")
    for entry in evidence.heard:
        for number, digest in entry["results"].items():
            compare((entry["tenant"], entry["id"], int(number)), digest, entry["at"], "as a worker got it")
    report.figures["calls with secrets"] = sum(effect["action"]["name"] == "log_in" for effect in done.values())


def _restores_since_grant(evidence: Evidence) -> dict[Step, float]:
    """When the first restore after each step's grant was."""
    restores: dict[Step, float] = {}
    granted: dict[int, list[Step]] = defaultdict(list)
    for partition, records in evidence.audit.items():
        for record in records:
            if record.step is not None:
                granted[partition].append((*record.name, record.step))
            elif record.kind == "note":
                restores |= dict.fromkeys(granted.pop(partition, ()), seconds(record.at))
    return restores
