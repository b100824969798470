"""Whatever a process's own clock says, everything goes by the broker's, which the journals share."""

from tests.soak.checker.evidence import Evidence, seconds
from tests.soak.checker.report import Report

# A process learns the broker's time from an answer, and a fault can hold that answer up. Jumps are larger.
_SLACK_S = 15
# A proposal can wait to be sent for as long as a broker is down.
_UNSENT_S = 60
_WRONG = "wrong clock followed"
_RECALLED_BECAUSE = ("Halted by", "The fact is no longer needed")


def check(evidence: Evidence, report: Report) -> None:
    written = {item.place: item.written for item in evidence.inputs}
    for records in evidence.audit.values():
        for record in records:
            if not written.get(record.source or "", 0) - _SLACK_S <= seconds(record.at) <= evidence.gathered + 1:
                report.violation(_WRONG, f"a processor handled {record.source or record.kind} at {record.at}")

    for item in evidence.inputs:
        if item.decide_by and not -_UNSENT_S < item.decide_by - item.written < evidence.subject.patience_s + 1:
            report.violation(_WRONG, f"a worker allowed {item.decide_by - item.written:.0f} s for {item.place}")

    expiries = {grant.key: grant.expires for grant in evidence.grants + evidence.look_ups}
    for effect in evidence.effects + evidence.looked_up:
        if effect["at"] > expiries.get(effect["key"], effect["at"]) + _SLACK_S:
            report.violation(_WRONG, f"an executor started {effect['id']} after it had expired")
    for outcome in evidence.outcomes:
        early = outcome.written < expiries.get(outcome.key or "", 0) - 1
        # An executor also heeds a recall whose transaction was then aborted, and gives its reason.
        recalled = outcome.key in evidence.recalled or str(outcome.error).startswith(_RECALLED_BECAUSE)
        if outcome.status == "expired" and early and not recalled:
            report.violation(_WRONG, f"an executor gave {outcome.step} up before it had expired")
