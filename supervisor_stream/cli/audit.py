"""The commands that read the audit log: `tail`, `explain`, `audit verify`, `audit export` and `backtest`."""

import asyncio
import contextlib
import sys
from collections.abc import Coroutine, Iterable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from supervisor_stream.cli.options import Broker, Json, Prefix
from supervisor_stream.cli.output import ending_with_the_reader, print_json, print_lines, progress_bar, writing
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible

if TYPE_CHECKING:
    from supervisor_stream.tools.audit.log import Log, LogSelection

T = TypeVar("T")
_WHEN = "2027-01-05T10:00:00Z, 2027-01-05 (UTC), or how long ago, as in 90m or 7d"

Export = Annotated[
    Path | None, typer.Argument(metavar="EXPORT", help="What `audit export` wrote. Default: the audit topic.")
]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"From this time on: {_WHEN}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only before this time.")]
Tenants = Annotated[list[str] | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant; repeatable.")]


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


app = typer.Typer(help="Verify or export the audit log.")


def tail(
    tenant: Tenants = None,
    agent: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only this agent.")] = None,
    run: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only this run.")] = None,
    verdict: Annotated[list[str] | None, typer.Option(help="approve, escalate, revise or block.")] = None,
    rule: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only where this rule objected.")] = None,
    action: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only about this action.")] = None,
    kind: Annotated[
        list[str] | None, typer.Option(help="proposal, status, cancel, command, outcome, invalid, timer, policy, note.")
    ] = None,
    since: Since = None,
    follow: Annotated[bool, typer.Option(help="Wait for more. Without it or --since, print the whole log.")] = True,
    broker: Broker = None,
    prefix: Prefix = None,
    as_json: Json = False,
) -> None:
    """Print audit records as they are committed.

    Example: supervisor-stream tail --tenant acme --verdict block --since 1h

    A repeated filter matches any of its values, and different filters must all match.
    """
    from supervisor_stream.tools.audit.tail import Filter, line_of, watch
    from supervisor_stream.tools.audit.wording import printable_json

    wanted = Filter(*(tuple(values or ()) for values in (tenant, agent, run, verdict, rule, action, kind)))
    connection, start = Connection.from_env(broker, prefix), _moment(since, "--since")

    def say_waiting() -> None:
        print(f"Following {connection.names.topic('audit')}. Ctrl-C stops.", file=sys.stderr, flush=True)

    async def print_records() -> None:
        async for records in watch(connection, wanted, since=start, follow=follow, on_following=say_waiting):
            print_lines(printable_json(value) if as_json else line_of(record) for record, value in records)

    with contextlib.suppress(KeyboardInterrupt):
        _complete(print_records())


def explain(
    id: Annotated[str, typer.Argument(metavar="ID", help="The proposal's id.")],
    export: Export = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Look only at this tenant's partition.")] = None,
    broker: Broker = None,
    prefix: Prefix = None,
    as_json: Json = False,
) -> None:
    """Tell one proposal's story: the objections, the budgets, the reviews and the result.

    Example: supervisor-stream explain p-1 --tenant acme
    """
    from supervisor_stream.tools.audit.explain import describe, find

    timelines = _complete(find(_log_of(export, broker, prefix), id, tenant))
    _report({"timelines": timelines} if as_json else None, describe(timelines))


@app.command()
def verify(
    export: Export = None,
    public_keys: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="What `keys public` printed. Without it, no signature is checked."),
    ] = None,
    heads: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Heads saved earlier, to detect a cut tail.")
    ] = None,
    save_heads: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each chain's head here, if there is no fault.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 if anything is unchecked, expired, filtered or noted.")
    ] = False,
    broker: Broker = None,
    prefix: Prefix = None,
    as_json: Json = False,
) -> None:
    """Check the hash chains and their signatures. Exits 1 if a record was changed, removed, inserted or reordered.

    Example: supervisor-stream audit verify --public-keys public.json --heads heads.json --save-heads heads.json
    """
    from supervisor_stream.protocol.keys import PublicKeys
    from supervisor_stream.tools.audit.verify import describe, load_heads
    from supervisor_stream.tools.audit.verify import verify as verify_log

    keys = PublicKeys.load(public_keys).public_keys if public_keys else None
    earlier = load_heads(heads) if heads else None
    with progress_bar("Verifying") as progress:
        found = _complete(verify_log(_log_of(export, broker, prefix), keys, earlier, prefix=prefix, progress=progress))
    _report(found if as_json else None, describe(found))
    if save_heads and found.intact:
        with writing(save_heads) as file:
            file.write(found.heads(earlier).to_json())
    if not found.intact or (strict and not found.complete):
        raise typer.Exit(1)


@app.command()
def export(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="Default: csv for a file named *.csv, else jsonl. Only jsonl verifies.")
    ] = None,
    tenant: Tenants = None,
    since: Since = None,
    until: Until = None,
    broker: Broker = None,
    prefix: Prefix = None,
) -> None:
    """Write the audit log as JSON Lines or CSV.

    Example: supervisor-stream audit export --tenant acme --since 30d -o acme.jsonl
    """
    from supervisor_stream.tools.audit.export import export as write_export

    selection = _selection(tenant, since, until)
    as_csv = format == Format.CSV if format else output is not None and output.suffix.lower() == ".csv"
    log = _log_of(None, broker, prefix)
    with writing(output) as file, progress_bar("Exporting", wanted=output is not None) as progress:
        summary = _complete(write_export(log, file, selection, as_csv=as_csv, progress=progress))
    print(*map(visible, summary), sep="\n", file=sys.stderr)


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
    fail_on_change: Annotated[
        bool,
        typer.Option(
            "--fail-on-change", help="Exit 1 if any verdict changes, or lacks a task or a fact to be judged by."
        ),
    ] = False,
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
    from supervisor_stream.tools.backtest.report import describe
    from supervisor_stream.tools.backtest.run import backtest as run_backtest

    selection = _selection(tenant, since, until)
    candidate, log = load_policy(policy), _log_of(export, broker, prefix)
    with progress_bar("Backtesting") as progress:
        work = run_backtest(
            log, candidate, selection, whole_history=whole_history, examples=examples, jobs=jobs, progress=progress
        )
        found = _complete(work)
    _report(found if as_json else None, describe(found, str(policy)))
    if fail_on_change and found.may_change:
        raise typer.Exit(1)


def _log_of(export: Path | None, broker: str | None, prefix: str | None) -> "Log":
    from supervisor_stream.tools.audit.export_file import ExportFile
    from supervisor_stream.tools.audit.topic import AuditTopic

    return ExportFile(export) if export else AuditTopic(Connection.from_env(broker, prefix))


def _moment(text: str | None, option: str) -> datetime | None:
    """A time, a date, or a duration before now."""
    from supervisor_stream.policy.time_formats import parse_duration

    if text is None:
        return None
    with contextlib.suppress(ValueError, OverflowError, SupervisorError):
        return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise SupervisorError(f"{option} is {text!r}, which is not a time.", fix=f"write {_WHEN}") from None


def _selection(tenants: list[str] | None, since: str | None, until: str | None) -> "LogSelection":
    from supervisor_stream.tools.audit.log import LogSelection

    start, end = _moment(since, "--since"), _moment(until, "--until")
    if start and end and start >= end:
        raise SupervisorError("--since is not before --until, so no record could match.")
    return LogSelection(tenants=tenants or [], since=start, until=end)


def _complete(work: Coroutine[Any, Any, T]) -> T:
    silence_client_logs()
    with ending_with_the_reader():
        return asyncio.run(work)


def _report(data: Any, lines: Iterable[str]) -> None:
    """Print `data` as JSON, or else the lines."""
    if data is None:
        print_lines(lines)
    else:
        print_json(data)
