"""Gauges are read from the partitions' state rather than counted from events, so a restore leaves them right."""

import heapq
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import BUDGET, HALTS, BudgetEntry, HaltsEntry, key_of
from supervisor_stream.policy.model import BudgetSpec, Policy, Rule
from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.catalog import Labels, Metric
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.records import EVERY_TENANT, Amount, BudgetEffect

Values = defaultdict[Metric, dict[Labels, float]]

SHORTLIST_KEYS = 32
SLICE_KEYS = 1_000
"""About 3 ms of work."""
MIN_PAUSE_SECONDS = 10
_PAUSE_PER_SECOND_SCANNED = 100  # so scans take 1% of a core

_PREFIX = f"{BUDGET}\0".encode()
_decode = decoder(BudgetEntry).decode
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


class _Tracked:
    """What spares a scrape from walking one engine's keys or tenants."""

    def __init__(self, engine: Engine) -> None:
        self.engine = weakref.ref(engine)  # a revoked partition's state must not stay in memory for our sake
        self.budgets = BudgetUse()
        self.tenants = {tenant for what, tenant in list(engine.state.counts) if what in ("unknown", HALTS)}
        """Those that may have unknown steps or halts."""


class Gauges:
    def __init__(self) -> None:
        self._tracked: dict[int, _Tracked] = {}
        self._restore_seconds: dict[int, float] = {}

    def restored(self, partition: int, seconds: float) -> None:
        self._restore_seconds[partition] = seconds

    def note(self, partition: int, records: Sequence[AuditRecord]) -> None:
        if (tracked := self._tracked.get(partition)) is None:
            return
        for record in records:
            if record.tenant is None:
                continue
            # A refusal's or an escalation's effects are only what an approval would have done.
            if record.budgets and (record.verdict == "approve" or record.kind != "proposal"):
                tracked.budgets.note(record.tenant, record.budgets)
            if record.state == "unknown" or record.kind == "command":
                tracked.tenants.add(record.tenant)
        if len(tracked.tenants) > _MAX_NOTED_TENANTS:
            del self._tracked[partition]  # scrapes have stopped; the next one starts afresh

    def read(self, statuses: Iterable[PartitionStatus], now_ms: int) -> Values:
        values: Values = defaultdict(dict)
        kept = {}
        for status in statuses:
            partition, engine = str(status.partition), status.engine
            values[catalog.PARTITION_OPEN][partition,] = int(status.open)
            values[catalog.LAG].update({(partition, topic): lag for topic, lag in status.lag.items()})
            if status.partition in self._restore_seconds:
                values[catalog.RESTORE_TIME][partition,] = self._restore_seconds[status.partition]
            if status.open and engine is not None:
                tracked = self._tracked.get(status.partition)
                if tracked is None or tracked.engine() is not engine:
                    tracked = _Tracked(engine)
                kept[status.partition] = tracked
                _read_state(values, partition, engine, tracked, max(now_ms, engine.now_ms))
        self._tracked = kept
        return values

    def scan(self, now_ms: int) -> bool:
        """Do one slice of a scan of budget keys. False if none is under way."""
        for tracked in self._tracked.values():
            if tracked.budgets.scanning and (engine := tracked.engine()) is not None:
                tracked.budgets.scan(engine.state.data, max(now_ms, engine.now_ms))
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
        values[catalog.BUDGET_WARNINGS].update({(budget, "near"): 0, (budget, "refused"): 0})


def _read_state(values: Values, partition: str, engine: Engine, tracked: _Tracked, now_ms: int) -> None:
    state, policy = engine.state, engine.policy
    _read_policy(values, policy)
    values[catalog.STATE_KEYS][partition,] = len(state.data)
    values[catalog.CHECKING][partition,] = len(state.checking)
    values[catalog.OPEN_ESCALATIONS][partition,] = len(state.escalated)
    values[catalog.ESCALATION_AGE][partition,] = (now_ms - min(state.escalated.values(), default=now_ms)) / 1000
    for budget, ratio in tracked.budgets.ratios(state.data, policy.budgets, now_ms).items():
        values[catalog.BUDGET_USED][partition, budget] = ratio

    counts = state.counts
    tracked.tenants = {tenant for tenant in tracked.tenants if counts["unknown", tenant] or counts[HALTS, tenant]}
    values[catalog.UNKNOWN_STEPS][partition,] = sum(counts["unknown", tenant] for tenant in tracked.tenants)
    halts = values[catalog.HALTS]
    halts[partition, "all"] = halts[partition, "tenant"] = 0
    # A halt whose tenant is a glob is stored with those of every tenant.
    for tenant in tracked.tenants | {EVERY_TENANT}:
        if value := state.data.get(key_of(HALTS, tenant)):
            halts[partition, "all" if tenant == EVERY_TENANT else "tenant"] += len(_decode_halts(value).halts)


def _ratio(used: Amount, limit: Amount) -> float:
    return float(used) / float(limit) if limit > 0 else 1.0


def _read(value: bytes | None, now_ms: int) -> tuple[str, float]:
    if value is None:
        return "", 0.0
    entry = _decode(value)
    entry.advance(now_ms)
    return entry.budget, 0.0 if entry.limit is None else _ratio(entry.spent + entry.held, entry.limit + entry.extra)


class _Shortlist:
    def __init__(self) -> None:
        self.ratios: dict[bytes, float] = {}
        self.floor = 0.0
        """A key must be fuller than this to get on."""
        self.partial = False

    def add(self, key: bytes, ratio: float) -> None:
        self.ratios[key] = ratio
        if len(self.ratios) > 2 * SHORTLIST_KEYS:
            kept = heapq.nlargest(SHORTLIST_KEYS, self.ratios.items(), key=lambda item: item[1])
            self.ratios, self.floor, self.partial = dict(kept), kept[-1][1], True

    def refresh(self, data: dict[bytes, bytes], now_ms: int) -> float:
        """Read the listed keys again. Returns the fullest one's ratio."""
        self.ratios = {key: _read(data.get(key), now_ms)[1] for key in self.ratios if key in data}
        self.floor = min(self.floor, min(self.ratios.values(), default=0.0))
        return max(self.ratios.values(), default=0.0)


class BudgetUse:
    """How full each budget's fullest key is, on one partition, without reading every key at every scrape.

    Each budget has a shortlist of its fullest keys, and a scrape reads only those from the state. Commits keep the
    list current. A scan of the whole state, in short slices, fills it after a restore. The scan is repeated
    for as long as some keys are left off, because one of those becomes the fullest when the listed ones empty.
    """

    def __init__(self) -> None:
        self._lists: defaultdict[str, _Shortlist] = defaultdict(_Shortlist)
        self._unread: list[bytes] = []
        self._scanned = False
        self._scan_seconds = 0.0
        self._scan_ended = 0.0

    @property
    def scanning(self) -> bool:
        return bool(self._unread)

    def note(self, tenant: str, effects: list[BudgetEffect]) -> None:
        for effect in effects:
            if effect.limit is not None:
                shortlist = self._lists[effect.budget]
                if (ratio := _ratio(effect.spent + effect.held, effect.limit)) > shortlist.floor:
                    shortlist.add(key_for(tenant, effect.budget, effect.key), ratio)

    def ratios(self, data: dict[bytes, bytes], budgets: Iterable[str], now_ms: int) -> dict[str, float]:
        """Empty until the first scan has ended, since no number is better than one that is too low."""
        wanted = list(budgets)
        for gone in self._lists.keys() - wanted:
            del self._lists[gone]
        if wanted and not self.scanning and self._scan_due():
            self._unread, self._scan_seconds = list(data), 0.0
            for shortlist in self._lists.values():
                shortlist.refresh(data, now_ms)  # or keys that have emptied would keep fuller ones out
                shortlist.floor, shortlist.partial = 0.0, False
        if self.scanning:
            self.scan(data, now_ms)
        return {budget: self._lists[budget].refresh(data, now_ms) for budget in wanted} if self._scanned else {}

    def scan(self, data: dict[bytes, bytes], now_ms: int) -> None:
        """Read one slice."""
        started, unread, decoded = time.perf_counter(), self._unread, 0
        for _ in range(min(len(unread), 20 * SLICE_KEYS)):  # other kinds of key are only skipped
            if (key := unread.pop()).startswith(_PREFIX):
                budget, ratio = _read(data.get(key), now_ms)
                if ratio and ratio > (shortlist := self._lists[budget]).floor:
                    shortlist.add(key, ratio)
                if (decoded := decoded + 1) == SLICE_KEYS:
                    break
        self._scan_seconds += time.perf_counter() - started
        if not unread:
            self._scanned, self._scan_ended = True, time.monotonic()

    def _scan_due(self) -> bool:
        pause_seconds = max(MIN_PAUSE_SECONDS, _PAUSE_PER_SECOND_SCANNED * self._scan_seconds)
        rested = time.monotonic() - self._scan_ended >= pause_seconds
        return not self._scanned or (rested and any(shortlist.partial for shortlist in self._lists.values()))
