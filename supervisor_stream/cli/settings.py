"""Where a command's settings may come from, and which of them may not be given together.

A shell keeps variables that were meant for another program. So a one-off command reads only those listed here, and
an option that is added to one reads none.
"""

from typing import Any

from typer.core import TyperCommand, TyperOption

from supervisor_stream.protocol.errors import SupervisorError

LONG_RUNNING = frozenset({"run", "console", "sidecar", "mcp gateway", "mcp executor", "dev"})
_KEYS = frozenset({"--keyring", "--worker-key", "--executor-key", "--console-key", "--halt-key"})
_CONNECTIONS = frozenset({"--broker", "--prefix", "--console-url", "--server-url"})
# Topics that were made in another shape cannot simply be made again.
_TOPICS = frozenset({"--partitions", "--replicas", "--audit-retention"})
_READ_BY_ALL = (
    _KEYS | _CONNECTIONS | _TOPICS | {"--unsigned", "--public-keys", "--token", "--token-file", "--server-token"}
)
# These make a one-off command of a long-running one.
_READ_BY_NONE = frozenset({"--help", "--openapi"})


def variable_of(command: str, option: TyperOption) -> str | None:
    """The variable that this option of, say, `mcp gateway` reads."""
    name = _name(option)
    if name in _READ_BY_ALL or (command in LONG_RUNNING and name not in _READ_BY_NONE):
        return "SUPERVISOR_" + name.lstrip("-").replace("-", "_").upper()
    return None


class CheckedCommand(TyperCommand):
    """Every command is one, so that none can leave a check out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        self._refuse_key_with_unsigned(ctx)
        return rest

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
