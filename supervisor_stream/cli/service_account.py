"""`service-account`: a token for a program that calls the console."""

import os
from pathlib import Path
from typing import Annotated

import typer

from supervisor_stream.protocol.errors import SupervisorError


def service_account(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Audit shows it as service:NAME.")],
    out: Annotated[Path, typer.Option(metavar="FILE", show_default=False, help="A new file for the token.")],
) -> None:
    """Make a token for a program that calls the console, and print its entry for the access file.

    Example: supervisor-stream service-account deploy --out deploy.token
    """
    from pydantic import ValidationError

    from supervisor_stream.console.service_accounts import ServiceAccount, hash_of, new_token

    token = new_token()
    try:
        account = ServiceAccount(name=name, token_hashes=[hash_of(token)])
    except ValidationError:
        raise SupervisorError(
            f"A service account cannot be called {name!r}.",
            fix="use up to 63 lower-case letters, digits, `.`, `_` and `-`",
        ) from None
    try:
        with open(out, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(token + "\n")
    except OSError as error:
        raise SupervisorError(f"Cannot write {out}: {error.strerror}.", fix="name a new file with --out") from None
    print(f'service_accounts:\n  - name: "{account.name}"\n    token_hashes: ["{account.token_hashes[0]}"]')
    typer.echo(
        f"Wrote the token to {out}. Add the entry above to the access file, and give {account.by} a role there.",
        err=True,
    )
