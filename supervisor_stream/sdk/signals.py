"""SIGTERM and Ctrl-C, shared among all the executors that run in one process."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_listeners: list[tuple[asyncio.AbstractEventLoop, Callable[[], None]]] = []
_replaced: dict[signal.Signals, Any] = {}


@contextmanager
def on_stop_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Inside the block, each signal calls `callback` on this event loop. Only the main thread can listen."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _listeners:
        _replaced.update({number: signal.signal(number, _tell) for number in (signal.SIGTERM, signal.SIGINT)})
    _listeners.append(listener := (asyncio.get_running_loop(), callback))
    try:
        yield
    finally:
        _listeners.remove(listener)
        if not _listeners:
            for number, handler in _replaced.items():
                signal.signal(number, handler or signal.SIG_DFL)


def _tell(number: int, frame: object) -> None:
    for loop, callback in _listeners:
        loop.call_soon_threadsafe(callback)
