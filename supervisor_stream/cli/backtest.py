"""`backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from supervisor_stream.cli.audit import Export, Tenants, Until, complete, log_of, period, report
from supervisor_stream.cli.options import Broker, Json, Prefix


def backtest(
    policy: Annotated[Path, typer.Option(metavar="FILE", help="The policy to try.")],
    export: Export = None,
    whole_history: Annotated[
        bool, typer.Option("--whole-history", help="Put it in place of every recorded policy, not only the latest.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Report from this time on, such as 7d. What came before still fills budgets."
        ),
    ] = None,
    until: Until = None,
    tenant: Tenants = None,
    examples: Annotated[int, typer.Option(min=0, max=1_000_000, help="How many to list for each kind of change.")] = 3,
    fail_on_change: Annotated[bool, typer.Option("--fail-on-change", help="Exit 1 if any verdict changes.")] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes that share the partitions. Default: one a core, up to 8.")
    ] = None,
    broker: Broker = None,
    prefix: Prefix = None,
    as_json: Json = False,
) -> None:
    """Show what a policy would have changed in the recorded history: verdicts, spend and reviewers' load.

    Example: supervisor-stream backtest --policy policy.yaml --since 7d --fail-on-change

    The policy takes the place of the latest recorded one. Earlier periods run under the policies that they had.
    """
    from supervisor_stream.policy import load_policy
    from supervisor_stream.tools.audit.backtest import backtest as run_backtest
    from supervisor_stream.tools.audit.backtest_text import describe
    from supervisor_stream.tools.audit.log import Selection
    from supervisor_stream.tools.audit.progress import on_terminal

    start, end = period(since, until)
    selection = Selection(tenants=tenant or [], since=start, until=end)
    candidate, log = load_policy(policy), log_of(export, broker, prefix)
    with on_terminal("Backtesting") as progress:
        work = run_backtest(
            log, candidate, selection, whole_history=whole_history, examples=examples, jobs=jobs, progress=progress
        )
        found = complete(work)
    report(found if as_json else None, describe(found, str(policy)))
    if fail_on_change and found.changed:
        raise typer.Exit(1)
