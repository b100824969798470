"""What the frameworks' tools have in common when an `Executor` runs them."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from decimal import Decimal
from typing import Any

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters import subagents
from supervisor_stream.sdk.errors import Failed, InDoubt
from supervisor_stream.sdk.executor import Executor

MakeContext = Callable[[Grant], Any]
"""Makes what a tool finds in place of the agent's own context."""

TOLD = "The tool told the model: "
ASKED_AGAIN = "The tool asked the model to try again: "
"""An error that begins with one of these goes on in the words that the tool's author meant the model to read."""
MISFIT = "The arguments do not fit "

_LISTED_ERRORS = 10


def register(
    executor: Executor,
    name: str,
    handler: Callable[[Grant], Coroutine[Any, Any, Any]],
    *,
    blocks: bool,
    tool: object,
    unsupervised: Collection[str],
) -> None:
    """A tool that `blocks` takes one of the executor's threads: in the loop's pool it could queue past its expiry."""
    names = tool_names(unsupervised)

    async def watched(grant: Grant) -> Any:
        try:
            with subagents.running(subagents.Parent(tool=name, unsupervised=names, in_executor=True)):
                return await handler(grant)
        except subagents.SubAgentRefused as refusal:  # the tool's own code has run until then
            raise InDoubt(str(refusal)) from None

    executor.action(name)((lambda grant: asyncio.run(watched(grant))) if blocks else watched)
    executor.served[name] = tool


def tool_names(names: Collection[str]) -> frozenset[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise SupervisorError("`unsupervised` must be a list of tool names.")
    return frozenset(names)


def own_error(opening: str, text: str, error: BaseException | None = None) -> Exception:
    """A framework's errors do not say whether the tool had an effect, unless one is raised `from Failed()`."""
    certain = error is not None and isinstance(error.__cause__, Failed)
    return (Failed if certain else InDoubt)(opening + text)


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
        raise Failed(f"{MISFIT}`{name}`: {problems}.") from None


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
