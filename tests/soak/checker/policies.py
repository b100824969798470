"""No verdict by an outdated policy. The operator's journal says which editions there were, and in what order."""

import math

from tests.soak.checker.evidence import Audit, Evidence, Grant, Step, seconds
from tests.soak.checker.report import Report

# From the last file to the last partition. A processor that is paused meanwhile takes about ten seconds.
_ROLLOUT_S = 30
_OUTDATED = "verdict by an outdated policy"


def check(evidence: Evidence, report: Report) -> None:
    grants = {grant.step: grant for grant in evidence.grants}
    report.figures["policy editions"] = len(evidence.editions)
    for partition, records in evidence.audit.items():
        newest, loaded, edition = 0, None, None
        for record in records:
            if record.kind == "policy" and record.input:
                seen = evidence.witnessed.get((partition, record.seq), math.inf)
                loaded, edition = record, _edition(evidence, record, seen)
                if edition is None:
                    report.violation("policy never written", record.input["text"])
                newest = max(newest, edition or 0)
            elif record.verdict and loaded and edition is not None:
                # A text that was written again, while it was still in force here, is not loaded again.
                if edition < (due := max(newest, _everywhere(evidence, record))):
                    edition = max(edition, _edition(evidence, loaded, seconds(record.at)) or 0)
                if edition < due:
                    report.violation(_OUTDATED, f"{record.name} was judged by edition {edition}, not {due}")
                elif record.policy != loaded.policy or _frozen(grants, record, evidence.editions[edition]["frozen"]):
                    report.violation(_OUTDATED, f"{record.name} was not judged by the policy that audit names")


def _edition(evidence: Evidence, record: Audit, by: float) -> int | None:
    """The latest that had this text by then."""
    text = (record.input or {})["text"]
    return max((n for n, e in enumerate(evidence.editions) if e["text"] == text and e["at"] <= by), default=None)


def _everywhere(evidence: Evidence, record: Audit) -> int:
    """The latest edition that every processor had long had."""
    by = seconds(record.at) - _ROLLOUT_S
    return max((n for n, e in enumerate(evidence.editions) if e.get("everywhere", math.inf) <= by), default=0)


def _frozen(grants: dict[Step, Grant], record: Audit, amount: int) -> bool:
    grant = None if record.step is None else grants.get((*record.name, record.step))
    return grant is not None and grant.action["name"] == "pay" and grant.action["args"]["amount"] == amount
