"""Work that must not hold up the event loop, nor the exit."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_TURNS = 8


async def off_loop(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but the process can end while `work` still runs."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def wait_for_event(event: asyncio.Event, timeout_s: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


async def let_others_run() -> None:
    """Several turns of the loop, since it takes that many for one answer from Kafka to reach whoever awaits it."""
    for _ in range(_TURNS):
        await asyncio.sleep(0)


async def cancel(task: asyncio.Task[Any]) -> None:
    """Cancel until it ends: aiokafka swallows a cancellation here and there."""
    while not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=1)
    if not task.cancelled():
        task.exception()
