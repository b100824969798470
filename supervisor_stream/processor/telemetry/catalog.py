"""Every metric. The names are the same on `/metrics` and over OTLP, and are a compatibility promise.

No label's value comes from a worker: each is fixed here, a partition's number, or an id from the policy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

Labels = tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: Labels
    help: str


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Every value at one moment. Nothing changes it afterwards, so any thread may read it."""

    values: dict[Metric, dict[Labels, float]]
    latency_counts: list[int]
    """For each of `LATENCY_BOUNDS_MS` and then for the rest, not cumulative."""
    latency_sum_ms: int


LATENCY_BOUNDS_MS = (2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 15_000, 60_000)
ALL: list[Metric] = []


def _metric(name: str, kind: Literal["counter", "gauge", "histogram"], labels: str, help: str) -> Metric:
    ALL.append(Metric(f"supervisor_{name}", kind, tuple(labels.split()), help))
    return ALL[-1]


VERDICTS = _metric("verdicts_total", "counter", "verdict", "Verdicts given. Each granted step is one approval.")
FINDINGS = _metric("findings_total", "counter", "rule verdict mode", "Decisions in which a rule objected.")
SHADOW_VERDICTS = _metric(
    "shadow_verdicts_total", "counter", "verdict", "Verdicts that would have been given in place of milder ones."
)
OUTCOMES = _metric("outcomes_total", "counter", "status", "Steps that ended, as reported or as assumed by a timer.")
LOOK_UPS = _metric(
    "look_ups_total",
    "counter",
    "fact status",
    "Look-ups `granted`, and those that ended as `succeeded`, `failed` or `timeout`.",
)
COMMANDS = _metric("commands_total", "counter", "type result", "Commands from people, applied or refused.")
CAPACITY_REFUSALS = _metric("capacity_refusals_total", "counter", "", "Inputs refused at a cap or a size limit.")
CORE_ERRORS = _metric("core_errors_total", "counter", "", "Inputs refused because the processor failed on them.")
LATENCY = _metric(
    "verdict_latency_seconds", "histogram", "", "From a proposal's Kafka timestamp to the commit of its verdict."
)
BUDGET_CHARGED = _metric("budget_charged_total", "counter", "budget", "What was charged, in the budget's own unit.")
BUDGET_WARNINGS = _metric(
    "budget_warnings_total", "counter", "budget event", "Keys that came `near` their limit, or `refused` a call."
)
BUDGET_USED = _metric(
    "budget_used_ratio", "gauge", "partition budget", "Spent and held, over the limit, for a budget's fullest key."
)
CHECKING = _metric("checking_proposals", "gauge", "partition", "Proposals that are waiting for look-ups.")
OPEN_ESCALATIONS = _metric("open_escalations", "gauge", "partition", "Escalations that are waiting for people.")
ESCALATION_AGE = _metric(
    "oldest_escalation_age_seconds", "gauge", "partition", "How long the oldest has waited; 0 if none is open."
)
UNKNOWN_STEPS = _metric("unknown_steps", "gauge", "partition", "Steps that may have had an effect, not yet resolved.")
HALTS = _metric(
    "halts", "gauge", "partition scope", "Halts in force, for one `tenant`, or for `all` that a glob selects."
)
PARTITION_OPEN = _metric("partition_open", "gauge", "partition", "1 if an assigned partition is being judged, else 0.")
LAG = _metric("input_lag_records", "gauge", "partition topic", "Offsets of an input topic that are still to be judged.")
STATE_KEYS = _metric("state_keys", "gauge", "partition", "Entries in a partition's state.")
RESTORES = _metric("restores_total", "counter", "", "Times that a partition's state was restored.")
RESTORED_KEYS = _metric("restored_keys_total", "counter", "", "Entries in the states that were restored.")
RESTORE_TIME = _metric("last_restore_seconds", "gauge", "partition", "How long the latest restore took.")
TRANSACTION_FAILURES = _metric(
    "transaction_failures_total", "counter", "partition", "Transactions that failed, or whose result was not known."
)
RELOADS = _metric("reloads_total", "counter", "what result", "Attempts to load a changed `policy` or `keyring`.")
RELOAD_OK = _metric(
    "last_reload_ok", "gauge", "what", "0 while the latest `policy` or `keyring` is not in force, else 1."
)
POLICY = _metric("policy_info", "gauge", "hash mode", "1 for each policy by which an open partition is judged.")
SPANS = _metric("spans_total", "counter", "result", "Spans `exported`, `failed` at the collector, or `dropped` unsent.")
TELEMETRY_ERRORS = _metric("telemetry_errors_total", "counter", "", "Failures of telemetry itself, each one ignored.")


class _Families(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Family]:
        snapshot = self._snapshot
        for metric in ALL:
            if metric.kind == "histogram":
                bounds = [*(str(bound_ms / 1000) for bound_ms in LATENCY_BOUNDS_MS), "+Inf"]
                buckets = list(zip(bounds, accumulate(snapshot.latency_counts), strict=True))
                yield HistogramMetricFamily(metric.name, metric.help, buckets, snapshot.latency_sum_ms / 1000)
                continue
            kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=metric.labels)
            for labels, value in sorted(snapshot.values.get(metric, {}).items()):
                family.add_metric(labels, value)
            yield family
        yield from PROCESS_COLLECTOR.collect()


def render(snapshot: Snapshot) -> bytes:
    """In Prometheus's text format."""
    return generate_latest(_Families(snapshot))
