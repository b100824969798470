"""The counters and the latency histogram. Plain dicts, because an OpenTelemetry instrument costs 10 µs a call."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import get_args

from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.catalog import Labels, Metric
from supervisor_stream.protocol.audit import AuditRecord, input_of
from supervisor_stream.protocol.commands import BaseCommand
from supervisor_stream.protocol.records import Finding, Status, Verdict
from supervisor_stream.protocol.times import to_ms

MAX_SERIES = 2_000
"""Of one metric. Only reloads that keep renaming rules or budgets can reach it."""
OVERFLOW = "(other)"

_STATUSES = get_args(Status)
_LOOK_UP_ENDINGS = ("succeeded", "failed", "timeout")
_RELOADED = ("policy", "keyring")
# Prometheus sees no increase in a series' first sample, so whatever an alert watches starts at zero.
_FROM_ZERO: dict[Metric, Iterable[Labels]] = {
    catalog.VERDICTS: list(product(get_args(Verdict))),
    catalog.OUTCOMES: list(product(_STATUSES)),
    catalog.FINDINGS: list(product(("identity", "input.invalid", "review.timeout"), ["block"], ["enforce"])),
    catalog.RELOADS: list(product(_RELOADED, ("ok", "failed"))),
}


def command_type(record: AuditRecord) -> str:
    return given.type if isinstance(given := input_of(record), BaseCommand) else "unreadable"


def outcome_status(record: AuditRecord) -> str | None:
    """How a step ended, if an executor or a timer ended one in this record."""
    if record.kind == "outcome" and record.result == "applied" and not record.look_ups_ended:
        # Only a success leads to another state: the next step's grant, or its refusal.
        return record.state if record.state in _STATUSES else "succeeded"
    # A `read_only` step whose outcome never comes has failed.
    return record.state if record.kind == "timer" and record.state in ("unknown", "failed") else None


def verdict_starts_ms(records: Sequence[AuditRecord], input_times_ms: Mapping[int, int]) -> Iterable[int]:
    """A proposal that waits for look-ups is timed when it has its verdict."""
    with_facts = [record for record in records if record.look_ups or record.checking_since]
    if not with_facts:
        return input_times_ms.values()
    waiting = {int(r.source.rpartition("/")[2]) for r in with_facts if r.kind == "proposal" and r.source}
    starts_ms = [to_ms(record.checking_since) for record in with_facts if record.checking_since]
    return starts_ms + [time_ms for offset, time_ms in input_times_ms.items() if offset not in waiting]


class Counters:
    def __init__(self) -> None:
        self.values: dict[Metric, dict[Labels, float]] = {
            metric: dict.fromkeys(_FROM_ZERO.get(metric, () if metric.labels else [()]), 0)
            for metric in catalog.ALL
            if metric.kind == "counter"
        }
        self.values[catalog.RELOAD_OK] = {(what,): 1 for what in _RELOADED}
        self.latency_counts = [0] * (len(catalog.LATENCY_BOUNDS_MS) + 1)
        self.latency_sum_ms = 0

    def add(self, metric: Metric, labels: Labels = (), amount: float = 1) -> None:
        series = self.values[metric]
        if labels not in series and len(series) >= MAX_SERIES:
            labels = (OVERFLOW, *labels[1:])
        series[labels] = series.get(labels, 0) + amount

    def count(self, records: Sequence[AuditRecord]) -> None:
        approvals = 0
        for record in records:
            for warning in record.warnings:
                self.add(catalog.BUDGET_WARNINGS, (warning.budget, warning.event))
            if record.verdict == "approve" and record.kind == "proposal" and not record.shadow:
                approvals += 1
            else:
                self._count_other(record)
        self.add(catalog.VERDICTS, ("approve",), approvals)

    def time(self, input_times_ms: Iterable[int], now_ms: int) -> None:
        # The broker's clock may be ahead of ours, and a record may have no timestamp at all (-1).
        waits_ms = sorted([now_ms - time_ms if time_ms < now_ms else 0 for time_ms in input_times_ms if time_ms > 0])
        self.latency_sum_ms += sum(waits_ms)
        counted = 0
        for bucket, bound_ms in enumerate(catalog.LATENCY_BOUNDS_MS):
            if counted == len(waits_ms):
                return
            within = bisect_right(waits_ms, bound_ms)
            self.latency_counts[bucket] += within - counted
            counted = within
        self.latency_counts[-1] += len(waits_ms) - counted

    def _count_other(self, record: AuditRecord) -> None:
        verdict, kind = record.verdict, record.kind
        if verdict is not None:
            self.add(catalog.VERDICTS, (verdict,))
        # Findings on any other record were counted when they were first raised.
        if record.findings and (kind == "invalid" or verdict not in (None, "approve")):
            self._count_findings(record.findings, "enforce")
        for look_up in record.look_ups:
            self.add(catalog.LOOK_UPS, (look_up.fact, "granted"))
            for ending in _LOOK_UP_ENDINGS:  # from zero, as above
                self.add(catalog.LOOK_UPS, (look_up.fact, ending), 0)
        for ended in record.look_ups_ended:
            self.add(catalog.LOOK_UPS, (ended.fact, ended.status))
        if kind == "proposal" or record.checking_since:
            if record.shadow:
                self._count_findings(record.shadow, "shadow")
            if record.would_be is not None and record.would_be != verdict:
                self.add(catalog.SHADOW_VERDICTS, (record.would_be,))
            return
        if (status := outcome_status(record)) is not None:
            self.add(catalog.OUTCOMES, (status,))
        elif kind == "command" and not record.repeated:
            self.add(catalog.COMMANDS, (command_type(record), record.result))
        for effect in record.budgets:
            if effect.spent > effect.spent_before:
                self.add(catalog.BUDGET_CHARGED, (effect.budget,), float(effect.spent - effect.spent_before))

    def _count_findings(self, findings: list[Finding], mode: str) -> None:
        for rule, verdict in {(finding.rule, finding.verdict) for finding in findings}:
            self.add(catalog.FINDINGS, (rule, verdict, mode))
            if rule == "capacity" and mode == "enforce":
                self.add(catalog.CAPACITY_REFUSALS)
            elif rule == "error" and mode == "enforce":
                self.add(catalog.CORE_ERRORS)
