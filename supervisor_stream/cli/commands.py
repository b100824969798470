"""The list of commands. Each is imported only when it is used, so that start-up stays quick."""

import difflib
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption
from typer.exceptions import TyperException

from supervisor_stream.cli import operate
from supervisor_stream.cli.settings import CheckedCommand, variable_of
from supervisor_stream.protocol.errors import without_random_text

# Help section -> command -> `module:attribute`, where the attribute is a function or a `typer.Typer`.
COMMANDS = {
    "Try it": {"demo": "local:demo", "dev": "local:dev"},
    "Write a policy": {
        "init": "policy:init",
        "check": "policy:check",
        "test": "policy:test",
        "replay": "policy:replay",
        "backtest": "audit:backtest",
    },
    "Serve": {
        "run": "run:run",
        "console": "console:console",
        "sidecar": "sidecar:sidecar",
        "executor": "executor:executor",
        "mcp": "mcp:app",
    },
    "Review and intervene": {
        "review": "review:app",
        **{command.__name__: f"operate:{command.__name__}" for command in operate.COMMANDS},
    },
    "See what happened": {
        "spend": "spend:spend",
        "tail": "audit:tail",
        "explain": "audit:explain",
        "audit": "audit:app",
    },
    "Set up a cluster": {
        "setup": "setup:setup",
        "topics": "cluster:topics",
        "keys": "keys:app",
        "service-account": "service_account:service_account",
        "acls": "cluster:acls",
        "doctor": "cluster:doctor",
        "state": "state:app",
    },
}
_TARGETS = {name: (section, target) for section, names in COMMANDS.items() for name, target in names.items()}


@contextmanager
def _discreet_usage_errors() -> Iterator[None]:
    """They quote a word that no option takes, which may be a secret whose option was left out."""
    try:
        yield
    except TyperException as error:
        error.message = without_random_text(error.message)
        raise


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_TARGETS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return load(cmd_name) if cmd_name in _TARGETS else None

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _discreet_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _discreet_usage_errors():
            return super().invoke(ctx)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        # Typer suggests only among the commands that are loaded.
        if args[0] not in _TARGETS and (close := difflib.get_close_matches(args[0], _TARGETS, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)


def load(name: str) -> Any:
    """The command or group called `name`."""
    section, target = _TARGETS[name]
    module, _, attribute = target.partition(":")
    found = getattr(importlib.import_module(f"supervisor_stream.cli.{module}"), attribute)
    parent = typer.Typer(add_completion=False)
    if isinstance(found, typer.Typer):
        for child in found.registered_commands:
            child.cls = CheckedCommand
        parent.add_typer(found, name=name, rich_help_panel=section, no_args_is_help=True)
    else:
        parent.command(name, cls=CheckedCommand, rich_help_panel=section)(found)
    command = typer.main.get_group(parent).commands[name]
    _finish_options(name, command)
    return command


def _finish_options(path: str, command: Any) -> None:
    """Give each option its variable, if it has one, and keep the help from giving a flag a value."""
    for option in command.get_params(typer.Context(command)):
        if isinstance(option, TyperOption):
            option.envvar = variable_of(path, option)
            if option.is_flag:
                option.metavar = ""
    for name, child in getattr(command, "commands", {}).items():
        _finish_options(f"{path} {name}", child)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("supervisor-stream"))
        raise typer.Exit


app = typer.Typer(cls=_LazyGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Policy, budgets and human review between an agent's proposal and its execution.

    Start with `supervisor-stream demo`. Connections, keys, tokens and the options of long-running programs
    also read SUPERVISOR_<OPTION>.
    Exit 0 is success, 1 is "the answer is no", 2 is bad usage or input, 3 is no answer or a failure.
    """
