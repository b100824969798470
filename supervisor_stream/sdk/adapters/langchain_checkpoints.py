"""Waiting until LangGraph has saved the model's response, before its tool calls are proposed.

By default LangGraph saves a step while it runs the next. A crash in between would lose the response and its stamp,
the model would be asked again, and its calls would run a second time as new proposals.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig

from supervisor_stream.protocol.errors import SupervisorError

SAVE_TIMEOUT_S = 30.0


def checkpointer_of(config: RunnableConfig) -> Any:
    return config.get("configurable", {}).get("__pregel_checkpointer")


def wait_until_saved(config: RunnableConfig) -> None:
    if wanted := _being_saved(config):
        for pause_s in _pauses():
            if _holds(checkpointer_of(config).get_tuple({"configurable": wanted}), wanted):
                return
            time.sleep(pause_s)


async def await_saved(config: RunnableConfig) -> None:
    if wanted := _being_saved(config):
        for pause_s in _pauses():
            if _holds(await checkpointer_of(config).aget_tuple({"configurable": wanted}), wanted):
                return
            await asyncio.sleep(pause_s)


def _being_saved(config: RunnableConfig) -> dict[str, Any] | None:
    """The checkpoint that this step began from. With another durability it is saved already, or is not meant to be."""
    settings = config.get("configurable", {})
    if not checkpointer_of(config) or settings.get("__pregel_durability", "async") != "async":
        return None
    namespace, id = next(reversed(settings["checkpoint_map"].items()))
    return settings | {"checkpoint_ns": namespace, "checkpoint_id": id}


def _holds(saved: Any, wanted: dict[str, Any]) -> bool:
    # Ids sort by time, and a saver that keeps only the latest checkpoint answers with that one.
    return saved is not None and bool(saved.checkpoint["id"] >= wanted["checkpoint_id"])


def _pauses() -> Iterator[float]:
    deadline, pause_s = time.monotonic() + SAVE_TIMEOUT_S, 0.002
    while time.monotonic() < deadline:
        yield pause_s
        pause_s = min(2 * pause_s, 0.5)
    raise SupervisorError(
        f"The model's response was not saved within {SAVE_TIMEOUT_S:g} s, so its tool call was not proposed.",
        fix='check the checkpointer; with `durability="sync"`, LangGraph reports its failure',
    )
