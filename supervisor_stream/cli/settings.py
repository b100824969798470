"""Where a command's settings may come from, and what is refused before any command starts.

A shell keeps variables that were meant for another program. So a one-off command reads only those listed here, and
an option that is added to one reads none.
"""

import os
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

from supervisor_stream.protocol.errors import SupervisorError, holds_secret, may_be_secret

LONG_RUNNING = frozenset({"run", "console", "sidecar", "executor", "mcp gateway", "mcp executor", "dev"})
_KEYS = frozenset({"--keyring", "--worker-key", "--executor-key", "--console-key", "--halt-key"})
_CONNECTIONS = frozenset({"--broker", "--prefix", "--console-url", "--server-url"})
# Topics that were made in another shape cannot simply be made again.
_TOPICS = frozenset({"--partitions", "--replicas", "--audit-retention"})
_READ_BY_ALL = (
    _KEYS | _CONNECTIONS | _TOPICS | {"--unsigned", "--public-keys", "--token", "--token-file", "--server-token"}
)
# These make a one-off command of a long-running one.
_READ_BY_NONE = frozenset({"--help", "--openapi"})

# `command` is an MCP server's own command line, and `--set` a tool's argument.
_TAKE_SECRETS = _KEYS | {"--public-keys", "--token", "--oidc-client-secret", "--session-secret", "command", "--set"}
# Options, by their name or their metavar, that may rightly be given random text: ids, and other people's names.
_TAKE_IDS = frozenset(
    {"NAME", "GLOB", "ID", "[ID]", "[ID]...", "DIGEST", "VALUE", "WORDS", "TOOL", "BUDGET", "ROLE=USER", "HOST", "key"}
    | {"--prefix", "--host", "--by", "--tenants", "--names", "--comment", "--reason", "--match", "--strimzi-cluster"}
    | {"--oidc-client-id", "--oidc-audience", "--oidc-scopes", "--oidc-name-claim", "--oidc-groups-claim"}
)


def variable_of(command: str, option: TyperOption) -> str | None:
    """The variable that this option of, say, `mcp gateway` reads."""
    name = _name(option)
    if name in _READ_BY_ALL or (command in LONG_RUNNING and name not in _READ_BY_NONE):
        return "SUPERVISOR_" + name.lstrip("-").replace("-", "_").upper()
    return None


def require_key(role: str, key: str | None, unsigned: bool) -> None:
    if not key and not unsigned:
        raise SupervisorError(
            f"No {role} key is given.",
            fix=f"give either --{role}-key (from `supervisor-stream keys issue {role}`) or --unsigned",
        )


class CheckedCommand(TyperCommand):
    """Every command is one, so that none can leave a check out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._refuse_misplaced_secrets(self.make_parser(ctx).parse_args(list(args))[0])
        rest = super().parse_args(ctx, args)
        self._refuse_key_with_unsigned(ctx)
        return rest

    def _refuse_misplaced_secrets(self, typed: dict[str, Any]) -> None:
        """Before anything can quote one, name a file after it, or send it to Kafka."""
        for option in self.params:
            name, given = _name(option), typed.get(option.name or "")
            # A `Path` is a file that the command may write to, so it cannot be the file's text.
            if name in _TAKE_SECRETS and not isinstance(option.default, Path):
                continue
            is_secret = holds_secret if {name, option.metavar} & _TAKE_IDS else may_be_secret
            if given is None and isinstance(option.envvar, str):
                name, given = option.envvar, os.environ.get(option.envvar)
            if any(is_secret(str(value)) for value in (given if isinstance(given, list | tuple) else [given])):
                raise SupervisorError(
                    f"{name if name.startswith('-') else name.upper()} is given what looks like a secret.",
                    fix="see --help for what belongs there; write a file with such a name as ./NAME",
                )

    def _refuse_key_with_unsigned(self, ctx: Any) -> None:
        # An empty key counts: it is what `--keyring "$UNSET"` gives.
        given = {_name(option): option for option in self.params if ctx.params.get(option.name) not in (None, False)}
        if "--unsigned" in given and (keys := _KEYS & given.keys()):
            key, unsigned = _as_given(ctx, given[min(keys)]), _as_given(ctx, given["--unsigned"])
            raise SupervisorError(
                f"Both {key} and {unsigned} are given.",
                fix=f"{_take_away(unsigned)} to use signatures, or {_take_away(key)} to go without",
            )


def _name(option: Any) -> str:
    return str(max(option.opts, key=len))


def _as_given(ctx: Any, option: Any) -> str:
    return str(option.envvar) if ctx.get_parameter_source(option.name).name == "ENVIRONMENT" else _name(option)


def _take_away(setting: str) -> str:
    return f"leave out {setting}" if setting.startswith("-") else f"unset {setting}"
