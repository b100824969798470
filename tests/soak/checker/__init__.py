"""Reads the topics and the journals after a run, and says which promises were broken.

It imports nothing of the product, so it cannot share a bug with it. All it knows is the wire format.
"""

from tests.soak.checker import budgets, clocks, effects, halts, inputs, look_ups, policies, results, reviews, verdicts
from tests.soak.checker.budgets import charges
from tests.soak.checker.evidence import Evidence, at_rest, compacted, digest, judged_all, stored
from tests.soak.checker.reading import Subject
from tests.soak.checker.report import Report

__all__ = [
    "Evidence",
    "Report",
    "Subject",
    "at_rest",
    "charges",
    "compacted",
    "digest",
    "judge",
    "judged_all",
    "stored",
]


def judge(evidence: Evidence) -> Report:
    report = Report()
    for rules in (inputs, verdicts, budgets, effects, look_ups, results, reviews, halts, policies, clocks):
        rules.check(evidence, report)
    return report
