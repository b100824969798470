"""Wrong clocks, faked inside a process. The machine's own is never touched, and the journals go by it."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

true_time, _true_time_ns = time.time, time.time_ns


def run_with_clock(ahead_s: ctypes.c_int64, target: Callable[..., None], *args: Any) -> None:
    """`ahead_s` is shared with the parent, which may change it at any moment."""
    time.time = lambda: true_time() + ahead_s.value
    time.time_ns = lambda: _true_time_ns() + ahead_s.value * 10**9
    target(*args)
