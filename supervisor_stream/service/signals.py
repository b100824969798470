"""Stopping in good order on SIGTERM or Ctrl-C. Several listeners may share a process, as executors do."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

_STOP = (signal.SIGTERM, signal.SIGINT)

_listeners: list[tuple[asyncio.AbstractEventLoop, Callable[[], object]]] = []
_replaced: dict[signal.Signals, Any] = {}


@contextmanager
def on_stop_signal(callback: Callable[[], object], *, hangup: bool = False) -> Iterator[None]:
    """Inside the block, each signal calls `callback` on this event loop. Only the main thread can listen.

    With `hangup`, a closed terminal counts too.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    for number in (*_STOP, signal.SIGHUP) if hangup else _STOP:
        _replaced.setdefault(number, signal.signal(number, _tell))
    _listeners.append(listener := (asyncio.get_running_loop(), callback))
    try:
        yield
    finally:
        _listeners.remove(listener)
        while _replaced and not _listeners:
            number, handler = _replaced.popitem()
            signal.signal(number, handler or signal.SIG_DFL)


def _tell(number: int, frame: object) -> None:
    for loop, callback in _listeners:
        loop.call_soon_threadsafe(callback)


def interrupt_on_signals() -> None:
    """For code with no event loop: a stop signal or a closed terminal raises `KeyboardInterrupt`."""
    for number in (*_STOP, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def run_until_interrupted(work: Coroutine[Any, Any, None]) -> None:
    """`asyncio.run`, where a stop signal or a closed terminal cancels the work and then raises `KeyboardInterrupt`."""

    async def main() -> None:
        task = asyncio.create_task(work)
        with on_stop_signal(task.cancel, hangup=True):
            await task

    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
