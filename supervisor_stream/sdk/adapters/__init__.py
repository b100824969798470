"""Agent frameworks under supervision. Each framework's module needs the extra of the same name.

`calls` is the agent's side of them all, `serving` the executor's, and `results` what passes between the two.
`feedback` is what the model is told, `tasks` what the person asked for, and `subagents` is for tools that run agents.
"""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes round a framework's imports, so that a missing one says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise ModuleNotFoundError(
            f"This adapter needs `{package}`, which is not installed.\n  fix: pip install 'supervisor-stream[{extra}]'",
            name=package,
        ) from error
