"""What the executors really did: each action once, in order, as granted, and as reported."""

from tests.soak.checker.budgets import definite_outcomes
from tests.soak.checker.evidence import Evidence, Step, mark
from tests.soak.checker.report import Report


def check(evidence: Evidence, report: Report) -> None:
    done = _effects(evidence, report)
    for overrun in evidence.overruns:
        report.violation("handler never stopped", overrun)
    outcomes = definite_outcomes(evidence)
    succeeded = {outcome.step for outcome in outcomes.values() if outcome.status == "succeeded"}
    for grant in evidence.grants:
        tenant, id, step = grant.step
        if mark(grant.step, grant.action) not in evidence.asked:
            report.violation("grant not asked for", grant)
        if step and (tenant, id, step - 1) not in succeeded:
            report.violation("action out of order", f"{grant.step} was granted, but the step before did not succeed")
        outcome = outcomes.get((grant.step, grant.key))
        report.figures[f"grants: {outcome.status if outcome else 'unknown'}"] += 1
        if outcome and outcome.status != done.get(grant.step, "expired"):
            report.violation("outcome untrue", f"{grant.step} was reported as {outcome.status}")


def _effects(evidence: Evidence, report: Report) -> dict[Step, str]:
    """Returns the only definite status that each started step may have."""
    grants = {(grant.step, grant.key): grant for grant in evidence.grants}
    done: dict[Step, str] = {}
    latest_offsets: dict[tuple[str, str], int] = {}
    for effect in evidence.effects:
        tenant, id, number = step = effect["tenant"], effect["id"], effect["step"]
        report.figures["actions run"] += 1
        report.figures["handlers hung"] += effect["ending"] == "unknown"
        if step in done:
            report.violation("action run twice", step)
        if number and done.get((tenant, id, number - 1)) != "succeeded":
            report.violation("action out of order", f"{step} ran before the step before it had succeeded")
        done[step] = effect["ending"]
        grant = grants.get((step, effect["key"]))
        if grant is None or grant.action != effect["action"]:
            report.violation("action without a grant", step)
            continue
        if grant.offset < latest_offsets.get((tenant, grant.run), -1):
            report.violation("action out of order", f"{step} ran after a later grant of its run")
        latest_offsets[tenant, grant.run] = grant.offset
    return done
