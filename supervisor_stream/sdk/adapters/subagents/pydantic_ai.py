"""Notices Pydantic AI's sub-agents. It has no hook for every run, so this goes round `Agent.iter`."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from typing import Any, TypeVar

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

from supervisor_stream.sdk.adapters.subagents import Parent, current_parent


class SupervisingCapability(AbstractCapability[Any]):
    """Marks a supervised run."""


C = TypeVar("C", bound=SupervisingCapability)


def supervising(ctx: RunContext[Any], kind: type[C]) -> C | None:
    """The run's capability of that kind."""
    found: list[AbstractCapability[Any]] = []
    if ctx.root_capability is not None:
        ctx.root_capability.apply(found.append)
    return next((each for each in found if isinstance(each, kind)), None)


class _Watcher(AbstractCapability[Any]):
    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self._parent = parent

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        supervised = supervising(ctx, SupervisingCapability) is not None
        offered = request_context.model_request_parameters
        for name in [tool.name for tool in offered.function_tools] + [tool.kind for tool in offered.native_tools]:
            self._parent.check(name, supervised=supervised)
        return request_context


@cache
def _watch() -> None:
    start = Agent.iter

    @wraps(start)
    def watched(*args: Any, **options: Any) -> Any:
        if parent := current_parent():
            options["capabilities"] = [*(options.get("capabilities") or ()), _Watcher(parent)]
        return start(*args, **options)

    Agent.iter = watched  # type: ignore[method-assign]


def watching(parent: Parent) -> AbstractContextManager[None]:
    _watch()
    return nullcontext()
