"""`state`: backup, moving, and going on after a loss."""

import asyncio
import getpass
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor_stream.cli.options import Broker, Json, Prefix
from supervisor_stream.protocol.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor_stream.protocol.signatures import Notary

app = typer.Typer(
    help="Back up the state, or move it to another cluster or partition count.\n\n"
    "Example: supervisor-stream state export state.jsonl --broker localhost:9092"
)

KeyringFile = Annotated[str | None, typer.Option(metavar="FILE", help="The processor's, to sign the note on audit.")]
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
    from supervisor_stream.audit.files import writing
    from supervisor_stream.backup.export import export_state
    from supervisor_stream.protocol.connection import Connection

    connection = Connection.from_env(broker, prefix)
    with writing(file) as stream:
        done = asyncio.run(export_state(connection, stream))
    text = f"Exported {done.entries:,} entries from {done.partitions} partitions."
    if done.processors:
        text += " Processors were running, so this is a backup: to move the state, stop them and export again."
    print(json.dumps(asdict(done)) if as_json else text, file=sys.stderr if str(file) == "-" else sys.stdout)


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
    """Load an export into topics of any partition count. No processor may be running."""
    from supervisor_stream.backup.importing import import_state
    from supervisor_stream.protocol.connection import Connection

    connection = Connection.from_env(broker, prefix)
    notary = _notary(keyring, unsigned, connection.prefix)
    done = asyncio.run(import_state(connection, file, notary, by=_person(by), replace=replace))
    text = f"Imported {done.entries:,} entries of {done.tenants:,} tenants into {done.partitions} partitions."
    print(json.dumps(asdict(done)) if as_json else text)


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
    """Let processors start again without the state or inputs that were lost. Lost spend and halts stay lost."""
    from supervisor_stream.backup import loss
    from supervisor_stream.protocol.connection import Connection

    if not reason.strip():
        raise SupervisorError("The reason is empty.", fix="say why, for whoever reads the audit log")
    connection = Connection.from_env(broker, prefix)
    notary = _notary(keyring, unsigned, connection.prefix)
    losses = asyncio.run(loss.accept_loss(connection, notary, by=_person(by), why=reason))
    ending = "Accepted, and recorded on audit." if losses else "Nothing is missing, so nothing was changed."
    print(json.dumps({"accepted": losses}) if as_json else "\n".join([*losses, ending]))


def _notary(keyring: str | None, unsigned: bool, prefix: str) -> "Notary | None":
    from supervisor_stream.protocol.keys import Keyring
    from supervisor_stream.protocol.signatures import Notary

    if unsigned:
        return None
    if not keyring:
        raise SupervisorError("There is no keyring to sign the note on audit.", fix="pass --keyring, or --unsigned")
    return Notary(Keyring.load(keyring), prefix)


def _person(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):
        raise SupervisorError("This process has no login name for the note on audit.", fix="pass --by NAME") from None
