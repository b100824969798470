"""Reads the topics and the journals after a run, and says which promises were broken.

It imports nothing of the product, so it cannot share a bug with it. All it knows is the wire format.
"""

from tests.soak.checker import budgets, clocks, effects, halts, inputs, policies, verdicts
from tests.soak.checker.evidence import Evidence, at_rest, compacted, judged_all
from tests.soak.checker.reading import Subject
from tests.soak.checker.report import Report

__all__ = ["Evidence", "Report", "Subject", "at_rest", "check", "compacted", "judge", "judged_all"]


def check(subject: Subject) -> Report:
    return judge(Evidence.gather(subject))


def judge(evidence: Evidence) -> Report:
    report = Report()
    for rules in (inputs, verdicts, budgets, effects, halts, policies, clocks):
        rules.check(evidence, report)
    return report
