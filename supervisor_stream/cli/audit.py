"""`tail`, `explain`, `audit verify` and `audit export`."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Coroutine, Iterable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from supervisor_stream.cli.options import Broker, Json, Prefix
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible

if TYPE_CHECKING:
    from supervisor_stream.tools.audit.log import Log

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

    wanted = Filter(*(tuple(values or ()) for values in (tenant, agent, run, verdict, rule, action, kind)))
    connection, start = Connection.from_env(broker, prefix), moment(since, "--since")

    def say_waiting() -> None:
        print(f"Following {connection.names.topic('audit')}. Ctrl-C stops.", file=sys.stderr, flush=True)

    async def print_records() -> None:
        async for records in watch(connection, wanted, since=start, follow=follow, on_following=say_waiting):
            show(_json_text(value) if as_json else line_of(record) for record, value in records)

    with contextlib.suppress(KeyboardInterrupt):
        complete(print_records())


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
    from supervisor_stream.tools.audit.explain import find
    from supervisor_stream.tools.audit.timeline_text import describe

    timelines = complete(find(log_of(export, broker, prefix), id, tenant))
    report({"timelines": timelines} if as_json else None, describe(timelines))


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
    from supervisor_stream.tools.audit import heads as saved
    from supervisor_stream.tools.audit.progress import on_terminal
    from supervisor_stream.tools.audit.verify import verify as verify_log
    from supervisor_stream.tools.audit.verify_text import describe

    keys = PublicKeys.load(public_keys).public_keys if public_keys else None
    earlier = saved.load(heads) if heads else None
    with on_terminal("Verifying") as progress:
        found = complete(verify_log(log_of(export, broker, prefix), keys, earlier, prefix=prefix, progress=progress))
    report(found if as_json else None, describe(found))
    if save_heads and found.intact:
        saved.save(found.heads(earlier), save_heads)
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
    from supervisor_stream.tools.audit.files import writing
    from supervisor_stream.tools.audit.log import Selection
    from supervisor_stream.tools.audit.progress import on_terminal

    start, end = period(since, until)
    selection = Selection(tenants=tenant or [], since=start, until=end)
    as_csv = format == Format.CSV if format else output is not None and output.suffix.lower() == ".csv"
    log = log_of(None, broker, prefix)
    with writing(output) as file, on_terminal("Exporting", wanted=output is not None) as progress:
        summary = complete(write_export(log, file, selection, as_csv=as_csv, progress=progress))
    print(*map(visible, summary), sep="\n", file=sys.stderr)


def log_of(export: Path | None, broker: str | None, prefix: str | None) -> "Log":
    from supervisor_stream.tools.audit.export_file import ExportFile
    from supervisor_stream.tools.audit.topic import Topic

    return ExportFile(export) if export else Topic(Connection.from_env(broker, prefix))


def moment(text: str | None, option: str) -> datetime | None:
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


def period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    start, end = moment(since, "--since"), moment(until, "--until")
    if start and end and start >= end:
        raise SupervisorError("--since is not before --until, so no record could match.")
    return start, end


def complete(work: Coroutine[Any, Any, T]) -> T:
    silence_client_logs()
    try:
        return asyncio.run(work)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would otherwise complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None


def report(data: Any, lines: Iterable[str]) -> None:
    """Print `data` as JSON, or else the lines."""
    show(lines if data is None else [_json_text(encode(data))])


def show(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(visible(line) + "\n" for line in lines))
    sys.stdout.flush()


def _json_text(value: bytes) -> str:
    from supervisor_stream.tools.audit.wording import printable_json

    return printable_json(value)
