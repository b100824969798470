"""Threads for blocking handlers. The standard pool's are joined at exit, so one that hung would prevent that."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class DaemonThreads(Executor):
    """Each call starts at once: on a thread that is idle, or else on a new one."""

    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name=f"{self._name}_{self._count}", daemon=True).start()
            self._count += 1
        future: Future[T] = Future()
        self._calls.put((future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Never waits."""
        for _ in range(self._count):
            self._calls.put(None)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        if (call := self._calls.get()) is None:
            return False
        future, function = call
        finish: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                finish = partial(future.set_result, function())
            except BaseException as error:
                finish = partial(future.set_exception, error)
        self._idle.release()  # first, or the caller's next call would make a needless thread
        if finish:
            finish()
        return True
