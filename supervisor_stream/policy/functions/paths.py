"""`under(path, dir, cwd)`: whether a POSIX path stays inside a directory, by its text alone."""

from typing import Any

from supervisor_stream.policy.cel.display import excerpt, require_text
from supervisor_stream.policy.functions.shell import is_unexpanded
from supervisor_stream.policy.scope import ExpressionError, Scope


def under(scope: Scope, path: Any, directory: Any, cwd: Any = None) -> bool:
    start = None if cwd is None else _resolved(scope, cwd, None)
    inner, outer = _resolved(scope, path, start), _resolved(scope, directory, start)
    return inner[: len(outer)] == outer


def _resolved(scope: Scope, value: Any, start: list[str] | None) -> list[str]:
    text = require_text("under", value)
    scope.spend(4 + len(text) // 100 + text.count("/"))
    if is_unexpanded(scope, text):
        raise ExpressionError(f"under() cannot place {excerpt(text)}: the shell would expand it first")
    if problem := _problem(text):
        raise ExpressionError(problem)
    if text.startswith("/"):
        start = []
    elif start is None:
        raise ExpressionError(f"under() cannot place {excerpt(text)}: it is relative, and there is no absolute `cwd`")
    names = list(start)
    for name in text.split("/"):
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return names


def _problem(text: str) -> str | None:
    if not text:
        return "under() needs a path, not empty text"
    if text.startswith("~"):
        return f"under() cannot place {excerpt(text)}: only some programs expand a leading `~`"
    if "\\" in text or "\0" in text:
        return f"under() cannot place {excerpt(text)}: programs disagree about a backslash or NUL"
    return None


def check_constant(position: int, value: Any) -> str | None:
    if not isinstance(value, str):
        return "under() needs a string"
    if position == 2 and not value.startswith("/"):
        return "under() needs a `cwd` that starts with `/`"
    return _problem(value)
