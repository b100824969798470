"""`console`: the reviewers' web app and its API."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from supervisor_stream.cli.options import Broker, Prefix
from supervisor_stream.protocol.errors import SupervisorError

_MIN_SECRET_LENGTH = 32

Notifications = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The YAML file of webhooks and Slack channels to notify.")
]
TraceUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="A trace's address in your tracing system, with {trace_id} in it.")
]


def _sign_in(text: str, metavar: str = "TEXT") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Sign-in")


def console(
    broker: Broker = None,
    prefix: Prefix = None,
    host: Annotated[str, typer.Option(help="The interface to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8080,
    url: Annotated[str | None, typer.Option(help="The address that people use, if it is not the one above.")] = None,
    console_key: Annotated[str | None, typer.Option(metavar="FILE", help="The key that signs commands.")] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="For a processor that runs with --unsigned.")] = False,
    command_timeout: Annotated[str, typer.Option(help="How long to wait for the processor's answer.")] = "20s",
    notifications: Notifications = None,
    trace_url: TraceUrl = None,
    access: Annotated[Path | None, _sign_in("The YAML file that gives people and groups their roles.", "FILE")] = None,
    oidc_issuer: Annotated[str | None, _sign_in("The OpenID Connect provider.", "URL")] = None,
    oidc_client_id: Annotated[str | None, _sign_in("The console's client there.")] = None,
    oidc_client_secret: Annotated[str | None, _sign_in("Its secret, if any. Prefer the environment.")] = None,
    oidc_audience: Annotated[str | None, _sign_in("The `aud` that bearer tokens must have.")] = None,
    oidc_scopes: Annotated[str, _sign_in("The scopes to ask for.")] = "openid email profile",
    oidc_name_claim: Annotated[str, _sign_in("The claim that names a person.")] = "email",
    oidc_trust_email: Annotated[
        bool,
        typer.Option(
            "--oidc-trust-email",
            help="Accept addresses that the provider does not mark as verified. Only if people cannot set their own.",
            rich_help_panel="Sign-in",
        ),
    ] = False,
    oidc_groups_claim: Annotated[str, _sign_in("The claim that lists groups; dots reach into objects.")] = "groups",
    session_secret: Annotated[str | None, _sign_in("Signs sessions. By default it comes from the console key.")] = None,
    session_lifetime: Annotated[str, _sign_in("How long a sign-in lasts.")] = "8h",
) -> None:
    """Serve the web app and JSON API in which people review, halt and resolve.

    Example: supervisor-stream console --broker kafka:9092 --console-key console.key --access access.yaml
    --url https://supervisor.example.com --oidc-issuer https://id.example.com/realms/main --oidc-client-id supervisor
    """
    import asyncio

    from supervisor_stream.console.access import Access
    from supervisor_stream.console.backend import Console, ConsoleSettings
    from supervisor_stream.console.notifications import load_endpoints, notifying
    from supervisor_stream.console.oidc import LOOPBACK_HOSTS, Naming, OidcSettings
    from supervisor_stream.console.server import public_url, serve_until_signalled, trace_template
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.protocol.keys import Key
    from supervisor_stream.service.http import listen
    from supervisor_stream.service.logs import log_as_text

    if not (oidc_issuer and oidc_client_id and access):
        given = {"--oidc-issuer": oidc_issuer, "--oidc-client-id": oidc_client_id, "--access": access}
        raise SupervisorError(
            "The console does not start without sign-in.",
            fix=f"give {', '.join(name for name, value in given.items() if not value)}; "
            "to try it on this machine, run `supervisor-stream dev`",
        )
    if not console_key and not unsigned:
        raise SupervisorError(
            "The console has no key to sign commands.",
            fix="give either --console-key (from `supervisor-stream keys issue console`) or --unsigned",
        )
    if not url and host not in LOOPBACK_HOSTS:
        raise SupervisorError("The provider needs an address to send people back to.", fix="give --url")
    if session_secret and len(session_secret) < _MIN_SECRET_LENGTH:
        raise SupervisorError(
            f"The session secret is shorter than {_MIN_SECRET_LENGTH} characters.", fix="use `openssl rand -hex 32`"
        )
    key = Key.load("console", console_key) if console_key else None
    if not key and not session_secret:
        print("warning: with no key or --session-secret, sign-ins hold only for this one process", file=sys.stderr)
    listener = listen(host, port)
    settings = ConsoleSettings(
        connection=Connection.from_env(broker, prefix),
        key=key,
        url=public_url(url or f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"),
        secret=session_secret.encode() if session_secret else key.secret if key else os.urandom(32),
        access=Access.load(access),
        oidc=OidcSettings(
            issuer=oidc_issuer,
            client_id=oidc_client_id,
            client_secret=oidc_client_secret,
            audience=oidc_audience,
            scopes=oidc_scopes,
            naming=Naming(oidc_name_claim, oidc_groups_claim, oidc_trust_email),
        ),
        session_s=_seconds("--session-lifetime", session_lifetime),
        command_timeout_s=_seconds("--command-timeout", command_timeout),
        tasks=notifying(load_endpoints(notifications) if notifications else []),
        trace_url=trace_template(trace_url),
    )
    log_as_text()
    asyncio.run(serve_until_signalled(Console(settings), listener))


def _seconds(option: str, text: str) -> int:
    from supervisor_stream.policy import parse_duration

    try:
        if seconds := parse_duration(text) // 1_000:
            return seconds
    except (ValueError, SupervisorError):
        pass
    raise SupervisorError(f"{option} is {text!r}.", fix="give a second or more with its unit, such as 30s or 8h")
