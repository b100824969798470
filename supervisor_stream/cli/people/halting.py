"""`halt` and `resume`: what they select, and the one command that may go straight to Kafka."""

import asyncio
import getpass
import logging
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import typer

from supervisor_stream.cli.people import api, screen
from supervisor_stream.console.answers import Answer
from supervisor_stream.console.sending import send_command
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.commands import Halt
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, KeyName
from supervisor_stream.protocol.records import EVERY_TENANT

Verb = Literal["halt", "resume"]
_FIELDS = ("tenant", "agent", "run", "action")


@dataclass(frozen=True, slots=True)
class Direct:
    """Halts with a halt key, for when the console or sign-in is down."""

    key_source: str
    by: str | None
    broker: str | None
    prefix: str | None

    def __repr__(self) -> str:
        return "Direct()"  # the source may be the key's own text

    def command(self, fields: dict[str, Any]) -> Answer:
        key = Key.load("halt", self.key_source)
        halt = Halt(by=self.by or _default_name(key), **{name: v for name, v in fields.items() if name != "type"})
        # It logs every failed attempt to connect; the error says it once.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        try:
            return asyncio.run(send_command(Connection.from_env(self.broker, self.prefix), key, halt))
        except UnicodeError:
            raise SupervisorError("An argument is not valid UTF-8.") from None


def _default_name(key: Key) -> str:
    try:
        names = KeyName.parse(key.name).names
        return names[0] if len(names) == 1 and "*" not in names[0] else getpass.getuser()
    except (ValueError, KeyError, OSError):
        raise SupervisorError("Neither the key nor this machine says who you are.", fix="give --by") from None


def listed_tenant(context: typer.Context) -> str | None:
    tenant: str | None = context.params["tenant"]
    return None if tenant == EVERY_TENANT else tenant


def selector(context: typer.Context, verb: Verb, everything: bool) -> dict[str, str]:
    """Everything has to be asked for by name, so that an empty shell variable cannot select it."""
    given = {name: context.params[name] for name in _FIELDS if context.params[name] is not None}
    if everything:
        if given:
            raise SupervisorError(f"Both --all and --{next(iter(given))} are given.", fix="leave one out")
        return {"tenant": EVERY_TENANT}
    if empty := [name for name, value in given.items() if not value]:
        raise SupervisorError(f"--{empty[0]} is empty.", fix="give it a value, or leave it out")
    if not given:
        raise SupervisorError(
            f"Say what to {verb}.", fix="give --tenant, --agent, --run or --action, or --all; --list shows the halts"
        )
    return {"tenant": EVERY_TENANT} | given


def send(way: api.Client | Direct, verb: Verb, selected: Mapping[str, str | None], context: typer.Context) -> None:
    command_id = api.command_id(context.params["command_id"])
    answer = way.command({"id": command_id, "type": verb, "comment": context.params["comment"], **selected})
    screen.finish(answer, shlex.join(["--command-id", command_id]), context.params["as_json"])
