"""`spend`: where the money went."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor_stream.cli.options import ConsoleUrl, Json, OnlyTenant, Token, TokenFile, text
from supervisor_stream.cli.output import ending_with_the_reader, print_json, print_lines, writing
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible

if TYPE_CHECKING:
    from supervisor_stream.console.reports import SpendReport

_BY = "day (the default), tenant, budget, agent or action. Repeat it, or use commas, for several."
_PERIOD = "Days such as 7d; today, yesterday, this-week, last-week, this-month, last-month or all. Default: 30d."


def spend(
    by: Annotated[list[str] | None, text(_BY, "WHAT")] = None,
    period: Annotated[str | None, text(_PERIOD, "PERIOD")] = None,
    since: Annotated[str | None, text("Or from this day, such as 2027-01-04. Days are UTC's.", "DAY")] = None,
    until: Annotated[str | None, text("Up to and including this day.", "DAY")] = None,
    tenant: OnlyTenant = None,
    budget: Annotated[str | None, text("Only this budget's.", "ID")] = None,
    agent: Annotated[str | None, text("Only this agent's.")] = None,
    action: Annotated[str | None, text("Only this action's.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")] = False,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Report what was charged to budgets, as it was finally settled.

    Example: supervisor-stream spend --by agent --period last-week

    Exits 1 if audit does not cover the whole period, after printing the part that it has.
    """
    from supervisor_stream.console import client

    if as_csv and as_json:
        raise SupervisorError("Both --csv and --json are given.", fix="leave one out")
    if period and (since or until):
        raise SupervisorError("Both --period and a day are given.", fix="give either --period, or --since and --until")
    query = {"period": period, "since": since, "until": until, "tenant": tenant, "budget": budget}
    query |= {"agent": agent, "action": action}
    if empty := [name for name, value in query.items() if value == ""]:
        raise SupervisorError(f"--{empty[0]} is empty.", fix="give it a value, or leave it out")
    with client.connect(console_url, token, token_file) as console:
        report = console.spend(query | {"by": ",".join(by or ())})
    with ending_with_the_reader():
        if as_json:
            print_json(report)
        elif as_csv:
            with writing(None) as file:
                file.write(report.as_csv())
        else:
            print_lines(_lines(report))
    if report.warning:
        print(f"warning: {report.warning}", file=sys.stderr)
        raise typer.Exit(1)


def _lines(report: "SpendReport") -> Iterator[str]:
    from supervisor_stream.console.wording import amount
    from supervisor_stream.tools.audit.wording import table, when

    columns, doubts = report.columns, any(row.in_doubt for row in report.totals)
    rows = [[name.upper() for name in (*columns, "charged", *["in-doubt"] * doubts)]]
    for row in (*report.rows, *(report.totals if len(columns) > 1 else ())):
        names = [getattr(row, name) for name in columns]
        names[0] = "(total)" if names[0] is None else names[0]
        figures = ["at least " * (not row.complete) + amount(row.charged), *[amount(row.in_doubt)] * doubts]
        rows.append([*(visible(str(name or "-")) for name in names), *figures])
    if report.rows:
        yield from (line.removeprefix("  ") for line in table(rows, left=len(columns)))
    else:
        yield "Nothing was charged." if report.complete else "Audit has no charge in this period."
    yield ""
    yield f"From {when(report.since) if report.since else 'the beginning'} until {when(report.until)}."
    yield f"Audit reaches back to {when(report.audit_since)}." if report.audit_since else "Audit is empty."
