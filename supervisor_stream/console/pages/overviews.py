"""The values of an operator's overviews: spend, rules, the policy and agents."""

import math
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from supervisor_stream.console import agents, api, policies, reporting
from supervisor_stream.console.access import Denied
from supervisor_stream.console.pages.render import render, visitor
from supervisor_stream.console.periods import NAMED
from supervisor_stream.console.policy_text import text_for
from supervisor_stream.console.reporting import GROUPINGS, ReportQuery
from supervisor_stream.console.reports import SpendReport, SpendRow
from supervisor_stream.protocol.globs import selects
from supervisor_stream.protocol.records import Amount

_LEDGER_WAIT_S = 0.2
_LISTED_ROWS = 200
_CHARTS = 6
_MIN_DAYS, _MAX_COLUMNS = 7, 92
# Where the policy sets what a built-in finding enforces.
_SECTIONS = {"stop": "stop", "capacity": "capacity", "review": "queues", "memory": "memory"}


class Column(NamedTuple):
    day: date
    charged: Amount
    complete: bool
    height: float
    """In percent."""


class SpendChart(NamedTuple):
    total: SpendRow
    top: Amount
    days_each: int
    columns: list[Column]


async def spend(request: Request) -> Response:
    console, person = visitor(request)
    await console.require_ledger(_LEDGER_WAIT_S)
    query = ReportQuery.read(request.query_params)
    choices = {"periods": ("7d", "90d", *NAMED), "groupings": GROUPINGS[1:]}
    if query.format:
        return api.spend_response(reporting.spend(console, person, query), query)
    try:
        report = reporting.spend(console, person, query, _LISTED_ROWS)
    except Denied as refusal:
        return render(request, "spend.html", refusal.status, report=None, problem=refusal.message, **choices)
    daily = report
    if report.by != ["day"] or report.total > _LISTED_ROWS:
        daily = reporting.spend(console, person, query.model_copy(update={"by": "day"}))
    charts = [_chart(daily, total) for total in report.totals[:_CHARTS]]
    return render(request, "spend.html", report=report, charts=charts, problem="", **choices)


def _chart(daily: SpendReport, total: SpendRow) -> SpendChart:
    """It starts no earlier than audit does, or it would show a lull that never was."""
    rows = [row for row in daily.rows if row.budget == total.budget]
    last = max((daily.until - timedelta(milliseconds=1)).date(), *(row.day or date.min for row in rows))
    first = min(row.day or last for row in daily.rows)
    if daily.complete:
        first = min(first, daily.since.date() if daily.since else last - timedelta(days=_MIN_DAYS - 1))
    days_each = (last - first).days // _MAX_COLUMNS + 1
    groups: list[list[SpendRow]] = [[] for _ in range((last - first).days // days_each + 1)]
    for row in rows:
        groups[((row.day or last) - first).days // days_each].append(row)
    sums = [sum(row.charged for row in group) for group in groups]
    scale = Decimal(10) ** math.floor(math.log10(max(sums)))
    top = next(step * scale for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * scale >= max(sums))
    columns = [
        Column(
            first + timedelta(days=n * days_each), charged, all(r.complete for r in group), float(100 * charged / top)
        )
        for n, (group, charged) in enumerate(zip(groups, sums, strict=True))
    ]
    return SpendChart(total, top, days_each, columns)


async def rules(request: Request) -> Response:
    console, person = visitor(request)
    await console.require_ledger(_LEDGER_WAIT_S)
    return render(
        request, "rules.html", report=reporting.rules(console, person, ReportQuery.read(request.query_params))
    )


async def policy(request: Request) -> Response:
    console, person = visitor(request)
    console.require_ready()
    query = ReportQuery.read(request.query_params)
    shown = policies.in_force(console, person, query.tenant, request.query_params.get("hash"))
    stored = console.state.policy_entries[shown.partitions[0]]
    lines = text_for(stored.text, person.reach["viewer"]).lines
    marked = _lines_of(lines, query.rule, query.action) if query.rule else []
    return render(request, "policy.html", p=shown, marked=marked, reading=not console.ledger_ready)


def _lines_of(lines: dict[tuple[str, str], range], rule: str, action: str | None) -> list[int]:
    """A built-in finding leads to the settings behind it."""
    family, _, name = rule.partition(".")
    places = [("rules", rule), ("budgets", rule)]
    if family in ("action", "fact") and action:
        places += [place for place in lines if place[0] == "actions" and place[1] and selects(place[1], action)]
    if rule == "action.unknown":
        places.append(("default", ""))
    elif (section := _SECTIONS.get(family)) is not None:
        places.append((section, name) if (section, name) in lines else (section, ""))
    return sorted({line for place in places for line in lines.get(place, ())})


async def agent(request: Request) -> Response:
    console, person = visitor(request)
    console.require_ready()
    query = ReportQuery.read(request.query_params)
    values: dict[str, Any] = {"a": agents.status(console, person, query), "rules": None, "spend": None}
    if console.ledger_ready:
        week = ReportQuery(tenant=query.tenant, agent=query.agent, period="7d", by="budget")
        values |= {"rules": reporting.rules(console, person, week), "spend": reporting.spend(console, person, week)}
    return render(request, "agent.html", **values)
