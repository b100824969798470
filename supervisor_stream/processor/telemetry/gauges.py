"""Gauges are read from the partitions' state rather than counted from events, so a restore leaves them right."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import HALTS, HaltsEntry, key_of
from supervisor_stream.policy.model import BudgetSpec, Policy, Rule
from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.budget_use import BudgetUse
from supervisor_stream.processor.telemetry.catalog import Labels, Metric
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.records import EVERY_TENANT

Values = defaultdict[Metric, dict[Labels, float]]

_MAX_NOTED_TENANTS = 100_000
_decode_halts = decoder(HaltsEntry).decode


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    """A partition that is assigned to this process."""

    partition: int
    open: bool
    lag: Mapping[str, int]
    """By input topic, without the prefix."""
    engine: Engine | None


class _Watch:
    """What spares a scrape from walking one engine's keys or tenants."""

    def __init__(self, engine: Engine) -> None:
        self.engine = weakref.ref(engine)  # a revoked partition's state must not stay in memory for our sake
        self.budgets = BudgetUse()
        self.tenants = {tenant for what, tenant in list(engine.state.counts) if what in ("unknown", HALTS)}
        """Those that may have unknown steps or halts."""


class Gauges:
    def __init__(self) -> None:
        self._watches: dict[int, _Watch] = {}
        self._restore_seconds: dict[int, float] = {}

    def restored(self, partition: int, seconds: float) -> None:
        self._restore_seconds[partition] = seconds

    def note(self, partition: int, records: Sequence[AuditRecord]) -> None:
        if (watch := self._watches.get(partition)) is None:
            return
        for record in records:
            if record.tenant is None:
                continue
            # A refusal's or an escalation's effects are only what an approval would have done.
            if record.budgets and (record.verdict == "approve" or record.kind != "proposal"):
                watch.budgets.note(record.tenant, record.budgets)
            if record.state == "unknown" or record.kind == "command":
                watch.tenants.add(record.tenant)
        if len(watch.tenants) > _MAX_NOTED_TENANTS:
            del self._watches[partition]  # scrapes have stopped; the next one starts afresh

    def read(self, statuses: Iterable[PartitionStatus], now_ms: int) -> Values:
        values: Values = defaultdict(dict)
        watches = {}
        for status in statuses:
            partition, engine = str(status.partition), status.engine
            values[catalog.PARTITION_OPEN][partition,] = int(status.open)
            values[catalog.LAG].update({(partition, topic): lag for topic, lag in status.lag.items()})
            if status.partition in self._restore_seconds:
                values[catalog.RESTORE_TIME][partition,] = self._restore_seconds[status.partition]
            if status.open and engine is not None:
                watch = self._watches.get(status.partition)
                watch = watches[status.partition] = watch if watch and watch.engine() is engine else _Watch(engine)
                _read_state(values, partition, engine, watch, max(now_ms, engine.now_ms))
        self._watches = watches
        return values

    def survey(self, now_ms: int) -> bool:
        """Do one slice of a survey of budget keys. False if none is under way."""
        for watch in self._watches.values():
            if watch.budgets.surveying and (engine := watch.engine()) is not None:
                watch.budgets.survey(engine.state.data, max(now_ms, engine.now_ms))
                return True
        return False


def _read_policy(values: Values, policy: Policy) -> None:
    values[catalog.POLICY][policy.hash, "shadow" if policy.shadow else "enforce"] = 1
    # These counters start at zero, or Prometheus would miss a rule's first objection and a budget's first charge.
    sources: list[Rule | BudgetSpec] = [*policy.rules.values(), *policy.budgets.values()]
    for source in sources:
        values[catalog.FINDINGS][source.id, source.then, "shadow" if source.shadow or policy.shadow else "enforce"] = 0
    for budget in policy.budgets:
        values[catalog.BUDGET_CHARGED][budget,] = 0


def _read_state(values: Values, partition: str, engine: Engine, watch: _Watch, now_ms: int) -> None:
    state, policy = engine.state, engine.policy
    _read_policy(values, policy)
    values[catalog.STATE_KEYS][partition,] = len(state.data)
    values[catalog.OPEN_ESCALATIONS][partition,] = len(state.escalated)
    values[catalog.ESCALATION_AGE][partition,] = (now_ms - min(state.escalated.values(), default=now_ms)) / 1000
    for budget, ratio in watch.budgets.ratios(state.data, policy.budgets, now_ms).items():
        values[catalog.BUDGET_USED][partition, budget] = ratio

    counts = state.counts
    watch.tenants = {tenant for tenant in watch.tenants if counts["unknown", tenant] or counts[HALTS, tenant]}
    values[catalog.UNKNOWN_STEPS][partition,] = sum(counts["unknown", tenant] for tenant in watch.tenants)
    halts = values[catalog.HALTS]
    halts[partition, "all"] = halts[partition, "tenant"] = 0
    # A halt whose tenant is a glob is stored with those of every tenant.
    for tenant in watch.tenants | {EVERY_TENANT}:
        if value := state.data.get(key_of(HALTS, tenant)):
            halts[partition, "all" if tenant == EVERY_TENANT else "tenant"] += len(_decode_halts(value).halts)
