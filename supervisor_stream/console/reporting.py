"""Reports from the ledger, cut to what one person may see: where the money went, and which rules objected."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal, localcontext
from functools import cache
from operator import itemgetter
from typing import Any

from msgspec.structs import asdict

from supervisor_stream.console import budgets
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.ledger import Tally
from supervisor_stream.console.periods import DAY, Period, period_of
from supervisor_stream.console.policies import partitions_of
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.reports import Coverage, RankedRule, RuleRanking, SpendReport, SpendRow
from supervisor_stream.core.budgets import EXACT
from supervisor_stream.protocol.records import Amount
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.tools.audit.wording import when

GROUPINGS = ("day", "tenant", "agent", "action", "budget")


class ReportQuery(ListQuery):
    period: str | None = None  # type: ignore[assignment]
    since: str | None = None
    until: str | None = None
    by: str | None = None
    format: str | None = None

    def span(self, console: Console, usual: str, *, hours: bool = False) -> Period:
        return period_of(self.period or usual, self.since, self.until, from_ms(console.clock.now_ms()), hours=hours)

    def whose(self, person: Person) -> Callable[[str, str], bool]:
        visible = self.tenants(person)
        return cache(lambda tenant, agent: self.agent in (None, agent) and visible(tenant, agent))

    def groupings(self) -> list[str]:
        by = list(dict.fromkeys(name.strip().lower() for name in (self.by or "day").split(",")))
        if unknown := [name for name in by if name not in GROUPINGS]:
            raise Denied(400, f"Spend cannot be shown by `{unknown[0][:40]}`. Use some of {', '.join(GROUPINGS)}.")
        return [name for name in GROUPINGS if name in by]


def spend(console: Console, person: Person, query: ReportQuery, limit: int | None = None) -> SpendReport:
    """By day the oldest comes first, and otherwise the largest of each budget. `limit` keeps the end that matters."""
    by, period, wanted = query.groupings(), query.span(console, "30d"), query.whose(person)
    names = [name for name in GROUPINGS[1:-1] if name in by]
    # The budget comes twice, since `itemgetter` gives no tuple of one.
    pick = itemgetter(3, 3, *(GROUPINGS.index(name) - 1 for name in names))
    days: dict[datetime | None, dict[tuple[str, ...], Amount]] = defaultdict(dict)
    doubts: dict[tuple[Any, ...], Amount] = defaultdict(int)
    totals: dict[str, list[Amount]] = defaultdict(lambda: [0, 0])
    with localcontext(EXACT):
        for start, charges in console.ledger.charges.within(period):
            sums = days[day := start if "day" in by else None]
            for key, amount in charges.items():
                if amount and wanted(key[0], key[1]) and query.action in (None, key[2]):
                    group = pick(key)
                    sums[group] = sums.get(group, 0) + amount
                    if key[4]:
                        doubts[day, group] += amount
        found = [(day, group, amount) for day, sums in days.items() for group, amount in sums.items()]
        found = [row for row in found if row[1][0] == query.budget] if query.budget else found
        for _, group, amount in found:
            totals[group[0]][0] += amount
        for (_, group), amount in doubts.items():
            if group[0] in totals:
                totals[group[0]][1] += amount
        found.sort(key=lambda row: (row[0], row[1][0], -row[2], row[1]))
    if query.budget and not found:
        budgets.declared_as(console.state, person, query.tenant, query.budget)

    covered = cache(lambda span: _coverage(console, person, query, console.ledger.charges, span))
    whole = covered(period)
    rows = [
        SpendRow(
            day=day.date() if day else None,
            **dict(zip(names, group[2:], strict=True)),
            budget=group[0],
            charged=_plain(amount),
            in_doubt=_plain(doubts.get((day, group), 0)),
            complete=whole.complete or (day is not None and covered(Period(day, day + DAY)).complete),
        )
        for day, group, amount in (found[-limit:] if limit and "day" in by else found[:limit])
    ]
    summed = [
        SpendRow(budget=budget, charged=_plain(charged), in_doubt=_plain(in_doubt), complete=whole.complete)
        for budget, (charged, in_doubt) in sorted(totals.items())
    ]
    return SpendReport(**asdict(whole), by=by, rows=rows, total=len(found), totals=summed)


def _plain(amount: Amount) -> Amount:
    """300, and not 300.0, whichever other amounts it was added to."""
    return int(amount) if amount == int(amount) else Decimal(amount).normalize(EXACT)


def rules(console: Console, person: Person, query: ReportQuery) -> RuleRanking:
    period, wanted = query.span(console, "7d", hours=True), query.whose(person)
    tally = console.ledger.recent_objections if period.hourly else console.ledger.objections
    figures: dict[tuple[str, bool], dict[str, Any]] = defaultdict(lambda: defaultdict(int))
    for _, counts in tally.within(period):
        for (tenant, agent, rule, shadow, figure), count in counts.items():
            if wanted(tenant, agent):
                figures[rule, shadow][figure] += count

    def ranked(shadow: bool) -> list[RankedRule]:
        found = [RankedRule(rule=rule, **counts) for (rule, mode), counts in figures.items() if mode == shadow]
        return sorted(found, key=lambda one: (-one.refused - one.escalated, one.rule))

    coverage = _coverage(console, person, query, tally, period)
    return RuleRanking(**asdict(coverage), rules=ranked(False), shadow=ranked(True))


def _coverage(console: Console, person: Person, query: ReportQuery, tally: Tally, period: Period) -> Coverage:
    ledger, partitions = console.ledger, partitions_of(console.state, person, query.tenant)
    # Where every record has expired, the state still knows when the last one was written.
    cuts = [ledger.first_at.get(p) or from_ms(console.state.last_record_ms(p)) for p in ledger.cut & partitions]
    firsts = [at for partition, at in ledger.first_at.items() if partition in partitions]
    reach = max(cuts) if cuts else min(firsts, default=None)
    since, until, warnings = period.since or from_ms(0), period.until or from_ms(console.clock.now_ms()), []
    if cuts and since < max(cuts):
        warnings.append(f"Audit has every record only since {when(max(cuts))}.")
    if tally.kept_since and since < tally.kept_since:
        reach = max(tally.kept_since, reach or since)
        warnings.append(f"The console has room only for the sums since {when(tally.kept_since)}.")
    gaps = [gap for p, gap in ledger.gaps.items() if p in partitions and gap[0] <= until and gap[1] >= since]
    if gaps:
        first, last = min(gap[0] for gap in gaps), max(gap[1] for gap in gaps)
        warnings.append(f"Audit lacks records between {when(first)} and {when(last)}: run `audit verify`.")
    warning = " ".join([*warnings, "So these figures are only a part of the period's."]) if warnings else None
    return Coverage(since=period.since, until=until, audit_since=reach, complete=not warnings, warning=warning)
