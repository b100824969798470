"""What the frameworks' tools have in common when an `Executor` runs them."""

import asyncio
from collections.abc import Callable, Coroutine
from decimal import Decimal
from typing import Any

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.errors import Failed
from supervisor_stream.sdk.executor import Executor

MakeContext = Callable[[Grant], Any]
"""Makes what a tool finds in place of the agent's own context."""

_LISTED_ERRORS = 10


def register(
    executor: Executor, name: str, handler: Callable[[Grant], Coroutine[Any, Any, Any]], *, blocks: bool, tool: object
) -> None:
    """A tool that `blocks` takes one of the executor's threads: in the loop's pool it could queue past its expiry."""
    executor.action(name)((lambda grant: asyncio.run(handler(grant))) if blocks else handler)
    executor.served[name] = tool


def with_floats(value: Any) -> Any:
    """As `json.loads` would have given it. Nothing is lost: only numbers that a double can spell ever travel."""
    if isinstance(value, dict):
        return {key: with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_floats(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def validated(name: str, validate: Callable[[], Any]) -> Any:
    """The tool has not started, so any error is `Failed`. Its text goes into the audit log, and quotes no value."""
    try:
        return validate()
    except Exception as error:
        errors = error.errors()[:_LISTED_ERRORS] if hasattr(error, "errors") else []
        problems = "; ".join(_problem(each) for each in errors) or f"checking them raised {type(error).__name__}"
        raise Failed(f"The arguments do not fit `{name}`: {problems}.") from None


def require_context(name: str, context: MakeContext | None) -> None:
    if context is None:
        raise SupervisorError(
            f"`{name}` takes the agent's run context, which an executor does not have.",
            fix="pass `context=`, a function that makes a stand-in from the Grant, or make the value an argument",
        )


def _problem(error: Any) -> str:
    place = ".".join(str(part) for part in error["loc"]) or "args"
    # These are worded by the tool's own validators, or repeat the input.
    quoting = error["type"].startswith(("value_error", "assertion_error", "union_tag_invalid"))
    return f"`{place}`: {'it is not valid' if quoting else error['msg']}"
