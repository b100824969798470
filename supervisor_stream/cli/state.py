"""`state`: backup, moving, and going on after a loss."""

import asyncio
import getpass
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor_stream.cli.options import Broker, Json, Prefix
from supervisor_stream.cli.output import print_json, print_lines, writing
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.protocol.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor_stream.protocol.keys import Keyring
    from supervisor_stream.tools.backup.catch_up import RestoreReport

app = typer.Typer(
    help="Back up the state, or move it to another cluster or partition count.\n\n"
    "Example: supervisor-stream state export state.jsonl --broker localhost:9092",
    callback=silence_client_logs,
)

KeyringFile = Annotated[str | None, typer.Option(metavar="FILE", help="The processor's, to verify and sign audit.")]
Unsigned = Annotated[bool, typer.Option("--unsigned", help="For a processor that runs with --unsigned.")]
By = Annotated[str | None, typer.Option(help="Whom the note on audit names. Default: your login name.")]


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="Where to write, or - for standard output.")] = Path("-"),
    broker: Broker = None,
    prefix: Prefix = None,
    as_json: Json = False,
) -> None:
    """Write budgets, holds, halts, escalations and all other state to a file. Processors may be running."""
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.tools.backup.export import export_state

    connection = Connection.from_env(broker, prefix)
    with writing(file) as stream:
        done = asyncio.run(export_state(connection, stream))
    text = f"Exported {done.entries:,} entries from {done.partitions} partitions."
    if done.processors:
        text += " Processors were running, so this is a backup: to move the state, stop them and export again."
    elif done.unjudged:
        text += " Some inputs have not been judged, and would not move: let a processor finish them, and export again."
    beside = sys.stderr if str(file) == "-" else sys.stdout
    if as_json:
        print_json(done, beside)
    else:
        print(text, file=beside)


@app.command("import")
def import_(
    file: Path,
    broker: Broker = None,
    prefix: Prefix = None,
    keyring: KeyringFile = None,
    unsigned: Unsigned = False,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the state that is already there.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Load an export into topics of any partition count, and bring it up to date from audit. Stop processors first."""
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.tools.backup.restore import import_state

    connection = Connection.from_env(broker, prefix)
    keys = _keyring(keyring, unsigned)
    done = asyncio.run(import_state(connection, file, keys, by=_person(by), replace=replace))
    text = f"Imported {done.entries:,} entries of {done.tenants:,} tenants into {done.partitions} partitions."
    _report(done, [text], as_json)


@app.command("accept-loss")
def accept_loss(
    reason: Annotated[str, typer.Option(help="Why going on is acceptable. It is recorded on audit.")],
    broker: Broker = None,
    prefix: Prefix = None,
    keyring: KeyringFile = None,
    unsigned: Unsigned = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Let processors start again after a loss. Lost state is rebuilt from audit, as far as that reaches."""
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.tools.backup.restore import accept_loss as accept

    if not reason.strip():
        raise SupervisorError("The reason is empty.", fix="say why, for whoever reads the audit log")
    connection = Connection.from_env(broker, prefix)
    keys = _keyring(keyring, unsigned)
    done = asyncio.run(accept(connection, keys, by=_person(by), why=reason))
    ending = "Accepted, and recorded on audit." if done.accepted else "Nothing is missing, so nothing was changed."
    _report(done, [*done.accepted, ending], as_json)


def _report(done: "RestoreReport", lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(done)
        return
    if done.followed:
        lines.append(f"Audit records that were caught up with: {done.followed:,}.")
    if done.blocked:
        lines.append(f"Open proposals that could not be rebuilt, and will be blocked: {done.blocked:,}.")
    lines += [f"Partition {partition} opens halted, because {why}." for partition, why in done.halted.items()]
    if done.halted:
        lines.append("Spend, halts and memories may be missing there. Start the processors and put them right.")
        lines.append("Then lift the halt: supervisor-stream resume --all")
    print_lines(lines)


def _keyring(keyring: str | None, unsigned: bool) -> "Keyring | None":
    from supervisor_stream.protocol.keys import Keyring

    if not (keyring or unsigned):
        raise SupervisorError("There is no keyring to sign the note on audit.", fix="pass --keyring, or --unsigned")
    return Keyring.load(keyring) if keyring else None


def _person(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):
        raise SupervisorError("This process has no login name for the note on audit.", fix="pass --by NAME") from None
