"""Every command and option there is, so that a new one is tested without anyone asking."""

from typer.core import TyperOption

from supervisor_stream.cli.commands import COMMANDS, load


def _leaves(path, command):
    if not hasattr(command, "commands"):
        return {path: command}
    return {k: v for name, child in command.commands.items() for k, v in _leaves(f"{path} {name}", child).items()}


EVERY_COMMAND = {k: v for names in COMMANDS.values() for name in names for k, v in _leaves(name, load(name)).items()}


def options(path):
    return {max(p.opts, key=len): p for p in EVERY_COMMAND[path].params if isinstance(p, TyperOption)}


def variable(option):
    return "SUPERVISOR_" + option[2:].upper().replace("-", "_")


def required(path):
    """The arguments without which the command would not be parsed."""
    words = []
    for parameter in EVERY_COMMAND[path].params:
        if parameter.required:
            value = "worker" if parameter.name == "role" else "1"
            words += [parameter.opts[0], value] if isinstance(parameter, TyperOption) else [value]
    return words
