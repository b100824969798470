"""Ending in good order on Ctrl-C, SIGTERM or a closed terminal."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_signals() -> None:
    """Make each of them raise `KeyboardInterrupt`, so that every `with` block unwinds."""
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)


def run(work: Coroutine[Any, Any, None]) -> None:
    """`asyncio.run`, where a signal cancels the work and then raises `KeyboardInterrupt`."""

    async def main() -> None:
        task = asyncio.create_task(work)
        for number in _SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await task

    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        interrupt_on_signals()
