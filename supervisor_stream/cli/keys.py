"""`keys`: the processor's keyring, and the keys that it issues."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from supervisor_stream.cli.options import Json
from supervisor_stream.cli.output import print_json, print_lines
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Keyring, PublicKeys, Role, save
from supervisor_stream.tools.cluster import rotation

app = typer.Typer(
    help="Create, issue, rotate and revoke signing keys.\n\n"
    "Example: supervisor-stream keys issue worker --tenants acme --names 'support-*' --out worker.key"
)

KeyringFile = Annotated[Path, typer.Option("--keyring", help="The processor's secret keyring.")]
KeyringSource = Annotated[str, typer.Option("--keyring", help="The processor's secret keyring.")]
_KEYRING = Path("keyring.json")
_SERIAL = re.compile(r"[0-9a-f]{12}")


@app.command()
def init(keyring: KeyringFile = _KEYRING) -> None:
    """Create the keyring. Only the processor, and whoever issues keys, may hold it."""
    if keyring.exists():
        raise SupervisorError(
            f"{keyring} exists, and replacing it would void every key.", fix="use `keys rotate`, or another path"
        )
    save(Keyring.create(), keyring)
    print(f"Wrote {keyring}. Keep a backup: it also encrypts sensitive arguments in the state.")


@app.command()
def issue(
    role: Annotated[Role, typer.Argument(help="What the key may sign.")],
    tenants: Annotated[
        str,
        typer.Option(
            help="Whose work it may touch: names or * patterns, with commas. For an executor, * may only end one."
        ),
    ] = "*",
    names: Annotated[
        str, typer.Option(help="A worker's agents, an executor's names, or the people that a key may name in `by`.")
    ] = "*",
    out: Annotated[Path | None, typer.Option(help="Where to write it. Default: standard output.")] = None,
    keyring: KeyringSource = _KEYRING.name,
) -> None:
    """Issue a key for a worker, an executor, the console, or for halting alone."""
    if out is not None and os.path.realpath(out) == os.path.realpath(keyring):
        raise SupervisorError("--out is the keyring itself.", fix="write the key to another file")
    key = Keyring.load(keyring).issue(role, tenants=patterns(tenants, "--tenants"), names=patterns(names, "--names"))
    if out is None:
        print(msgspec.json.encode(key).decode())
        return
    save(key, out)
    print(f"Wrote {out} for {key.name}\nUse it with SUPERVISOR_{role.upper()}_KEY={out}")


@app.command()
def show(keyring: KeyringSource = _KEYRING.name, as_json: Json = False) -> None:
    """List the keyring's generations and revoked keys. It shows no secret."""
    ring = Keyring.load(keyring)
    facts = {
        "accepted": sorted(ring.generations),
        "signing": ring.signing,
        "retired": sorted(ring.retired_public_keys),
        "revoked": sorted(ring.revoked),
    }
    if as_json:
        print_json(facts)
    else:
        print_lines(f"{name}: {value or 'none'}" for name, value in facts.items())


@app.command()
def public(keyring: KeyringSource = _KEYRING.name) -> None:
    """Print the public keys, retired ones too, for `audit verify`."""
    print(msgspec.json.encode(PublicKeys.of(Keyring.load(keyring))).decode())


@app.command()
def rotate(keyring: KeyringFile = _KEYRING) -> None:
    """Start a rotation: add a generation. Old keys keep working."""
    ring = rotation.rotate(Keyring.load(keyring))
    save(ring, keyring)
    print(
        f"Added generation {max(ring.generations)}.\n"
        "Next: give the processors this keyring, then issue everyone a new key, then run `keys promote`."
    )


@app.command()
def promote(keyring: KeyringFile = _KEYRING) -> None:
    """Sign and seal with the newest generation. Every executor must have a key of that generation first."""
    before = Keyring.load(keyring)
    ring = rotation.promote(before)
    save(ring, keyring)
    print(
        f"Generation {ring.signing} now signs.\n"
        f"Next: give the processors this keyring, then run `keys retire {before.signing}`."
    )


@app.command()
def retire(generation: int, keyring: KeyringFile = _KEYRING) -> None:
    """End a rotation: stop accepting an old generation's keys."""
    save(rotation.retire(Keyring.load(keyring), generation), keyring)
    print(
        f"Generation {generation} is retired once the processors have this keyring.\n"
        "If the keyring had leaked, wait for `grant_ttl` and issue the executors' keys once more, so that they stop "
        "trusting it too."
    )


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="The key's name as audit shows it, or the serial at its end.")],
    keyring: KeyringFile = _KEYRING,
) -> None:
    """Stop accepting one key."""
    serial = key.rpartition(";")[2]
    if not _SERIAL.fullmatch(serial):
        raise SupervisorError("That is no key's name or serial.", fix="give the 12 hex digits that end the name")
    save(rotation.revoke(Keyring.load(keyring), serial), keyring)
    print(f"The key {serial} is revoked once the processors have this keyring.")


def patterns(text: str, option: str) -> tuple[str, ...]:
    found = tuple(part.strip() for part in text.split(","))
    if not all(found) or len(text) > 600:
        raise SupervisorError(f"{option} takes names or * patterns, separated by commas, up to 600 characters.")
    return found
