"""All of `audit`, added up as it is read: charges by day, objections by day and hour, and changes of policy.

Only sums are kept, and what is still open. Times stay the text that audit has, which is UTC, so that a day or an
hour is a slice of it.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import localcontext
from sys import intern
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.console.periods import Period
from supervisor_stream.core.budgets import EXACT
from supervisor_stream.core.outbox import EFFECTS_IF_TOO_LARGE
from supervisor_stream.protocol.audit import AUDIT_FORMAT, PolicyText, input_of
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.records import OPEN_STATES, Amount

MAX_SUMS = 200_000
"""In one tally: about 40 MB, and a pass over them still fits a page's time."""
_MAX_OPEN = 500_000
_HOURS_KEPT = 50
_DAY, _HOUR = len("2027-01-31"), len("2027-01-31T09")
# These tell how an escalation ended, and are nobody's objection to a plan.
_ENDINGS = frozenset({"review.rejected", "review.timeout", "review.changed", "cancelled", "restore"})


class _Finding(Struct, gc=False):
    rule: str
    verdict: str


class _Effect(Struct, gc=False):
    budget: str
    cost: Amount
    spent_before: Amount
    held_before: Amount
    spent: Amount
    held: Amount
    step: int | None = None


class _Record(Struct, gc=False):
    v: int
    seq: int
    at: str
    kind: str
    result: str
    reason: str = ""
    policy: str = ""
    tenant: str = ""
    id: str = ""
    agent: str = ""
    repeated: bool = False
    input: Raw = Raw()
    verdict: str | None = None
    state: str | None = None
    step: int | None = None
    action: str = ""
    findings: tuple[_Finding, ...] = ()
    shadow: tuple[_Finding, ...] = ()
    budgets: tuple[_Effect, ...] = ()


_read_record = decoder(_Record).decode


class _InDoubt(NamedTuple):
    day: str
    step: int | None
    action: str
    charges: list[tuple[str, Amount]]


class PolicyChange(NamedTuple):
    at: datetime
    hash: str
    text: str


class Tally:
    """Sums for each day or hour. When it is full the oldest go, and `kept_since` says so."""

    def __init__(self, width: int, max_spans: int = MAX_SUMS) -> None:
        self._width, self._max_spans = width, max_spans
        self._spans: dict[str, dict[tuple[Any, ...], Amount]] = {}
        self._size = 0
        self._dropped = ""

    def add(self, at: str, key: tuple[Any, ...], amount: Amount) -> None:
        if (span := at[: self._width]) <= self._dropped:
            return
        sums = self._spans.get(span) or self._spans.setdefault(span, {})
        if key in sums:
            sums[key] += amount
            return
        sums[tuple(intern(part) if type(part) is str else part for part in key)] = amount
        self._size += 1
        if self._size > MAX_SUMS or len(self._spans) > self._max_spans:
            self._dropped = min(self._spans)
            self._size -= len(self._spans.pop(self._dropped))

    @property
    def kept_since(self) -> datetime | None:
        length = timedelta(days=1) if self._width == _DAY else timedelta(hours=1)
        return _time(self._dropped) + length if self._dropped else None

    def within(self, period: Period) -> Iterator[tuple[datetime, dict[tuple[Any, ...], Amount]]]:
        for span, sums in self._spans.items():
            start = _time(span)
            if start >= (period.since or start) and (period.until is None or start < period.until):
                yield start, sums


class Ledger:
    def __init__(self) -> None:
        self.charges = Tally(_DAY)
        """By tenant, agent, action, budget, and whether the step is `unknown`."""
        self.objections, self.recent_objections = Tally(_DAY), Tally(_HOUR, _HOURS_KEPT)
        """By tenant, agent, rule, whether in shadow, and a field of `RankedRule`."""
        self.policies: dict[int, deque[PolicyChange]] = defaultdict(lambda: deque(maxlen=2))
        self.first_at: dict[int, datetime] = {}
        self.cut: set[int] = set()
        """Partitions whose history began before their first record here."""
        self.gaps: dict[int, tuple[datetime, datetime]] = {}
        """From the first time at which a partition lacks a record to the last."""
        self._ranges: dict[int, range] = {}
        self._read_to: dict[int, int] = {}
        self._last: dict[int, _Record] = {}
        self._granted: dict[tuple[str, str], str] = {}
        """The action of each step that is out. Its outcome's record names only the next one."""
        self._in_doubt: dict[tuple[str, str], _InDoubt] = {}
        self._escalated: dict[tuple[str, str], dict[str, str]] = {}
        """When each rule first escalated it."""

    def start(self, ranges: dict[int, range]) -> dict[int, int]:
        self._ranges = ranges
        self._read_to = {partition: offsets.start for partition, offsets in ranges.items()}
        self.cut = {partition for partition, offsets in ranges.items() if offsets.start}
        return dict(self._read_to)

    @property
    def share_read(self) -> float:
        done = sum(self._read_to[partition] - offsets.start for partition, offsets in self._ranges.items())
        return min(done / (sum(map(len, self._ranges.values())) or 1), 1)

    def apply(self, partition: int, messages: Sequence[Any]) -> None:
        last = self._last.get(partition)
        with localcontext(EXACT):
            for message in messages:
                try:
                    record = _read_record(message.value or b"")
                except msgspec.DecodeError:
                    continue  # if it was one of the chain, the next `seq` shows it
                if last is None or record.seq != last.seq + 1 or record.v > AUDIT_FORMAT:
                    self._break(partition, last, record)
                self._add(partition, last := record)
        if last is not None:
            self._last[partition] = last
        if messages:
            self._read_to[partition] = messages[-1].offset + 1
        for kept in (self._granted, self._in_doubt, self._escalated):
            for key in list(kept)[: -_MAX_OPEN // 2] if len(kept) > _MAX_OPEN else ():
                del kept[key]  # what ends with no record, as in a restore, must not stay for ever

    def _break(self, partition: int, last: _Record | None, record: _Record) -> None:
        if last is not None:
            self._gap(partition, last.at, record.at)
            return
        self.first_at[partition] = _time(record.at)
        (self.cut.add if record.seq else self.cut.discard)(partition)

    def _gap(self, partition: int, after: str, before: str) -> None:
        self.gaps[partition] = self.gaps.get(partition, (_time(after),))[0], _time(before)

    def _add(self, partition: int, record: _Record) -> None:
        if record.repeated or record.kind == "status":
            return
        if record.kind == "policy" and isinstance(given := input_of(record), PolicyText):
            self.policies[partition].append(PolicyChange(_time(record.at), record.policy, intern(given.text)))
        elif record.kind == "note" and record.seq <= 1:
            self.cut.add(partition)  # the chain starts on state that came from elsewhere
        key = record.tenant, record.id
        if record.verdict and (record.findings or record.shadow):
            self._count_objections(key, record)
        if record.result != "applied" or record.state is None:
            return
        if record.verdict and record.verdict != "escalate" and key in self._escalated:
            self._count_answer(record, self._escalated.pop(key))
        if record.kind == "proposal":
            self._in_doubt.pop(key, None)  # its id was forgotten, and is used again
        elif record.budgets:
            if len(record.budgets) == EFFECTS_IF_TOO_LARGE and record.budgets[0].step == record.budgets[-1].step:
                self._gap(partition, record.at, record.at)
            self._charge(key, record)
        if record.verdict == "approve":
            self._granted[key] = record.action
        elif record.state not in OPEN_STATES:
            self._granted.pop(key, None)

    def _charge(self, key: tuple[str, str], record: _Record) -> None:
        """A late outcome corrects the day on which its step was first charged."""
        who = record.tenant, record.agent
        if (doubt := self._in_doubt.pop(key, None)) is not None:
            for budget, amount in doubt.charges:
                self.charges.add(doubt.day, (*who, doubt.action, budget, True), -amount)
            for effect in record.budgets:
                if effect.cost and effect.step == doubt.step:
                    self.charges.add(doubt.day, (*who, doubt.action, effect.budget, False), effect.cost)
            return
        action, unknown = self._granted.get(key, ""), record.state == "unknown"
        # With neither a grant nor a hold behind it, it corrects a charge from before audit's first record.
        charges = [
            (effect.budget, effect.spent - effect.spent_before)
            for effect in record.budgets
            if effect.spent > effect.spent_before and (action or effect.held < effect.held_before)
        ]
        for budget, amount in charges:
            self.charges.add(record.at, (*who, action, budget, unknown), amount)
        if unknown:
            self._in_doubt[key] = _InDoubt(record.at, record.budgets[0].step, action, charges)

    def _count_objections(self, key: tuple[str, str], record: _Record) -> None:
        """A rule counts once for a decision, and once for an escalation however often that is issued."""
        if record.verdict == "escalate":
            first = key not in self._escalated
            since = self._escalated.setdefault(key, {})
            for rule in _rules(record.findings, escalating=True) - since.keys():
                since[rule] = record.at
                self._count(record, record.at, rule, False, "escalated")
        else:
            first = key not in self._escalated or record.result != "applied"
            for rule in _rules(record.findings, escalating=False) if record.verdict != "approve" else ():
                self._count(record, record.at, rule, False, "refused")
        if first and record.shadow:
            for figure in ("refused", "escalated"):
                for rule in _rules(record.shadow, escalating=figure == "escalated"):
                    self._count(record, record.at, rule, True, figure)

    def _count_answer(self, record: _Record, since: dict[str, str]) -> None:
        """It is counted when the escalation was, so that a period's answers are to its own escalations."""
        if record.verdict == "approve":
            changed = record.reason.startswith("Approved with changes by")
            figure = "approved_with_changes" if changed else "approved_unchanged"
        else:
            figure = "turned_down" if any(f.rule == "review.rejected" for f in record.findings) else "unanswered"
        for rule, at in since.items():
            self._count(record, at, rule, False, figure)

    def _count(self, record: _Record, at: str, rule: str, shadow: bool, figure: str) -> None:
        key = record.tenant, record.agent, rule, shadow, figure
        self.objections.add(at, key, 1)
        self.recent_objections.add(at, key, 1)


def _rules(findings: Collection[_Finding], *, escalating: bool) -> set[str]:
    return {finding.rule for finding in findings if (finding.verdict == "escalate") == escalating} - _ENDINGS


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)
