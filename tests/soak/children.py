"""The processes under test. They are forked from a server that has done the imports, so a restart costs little."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "tests.soak.processor",
        "tests.soak.clients",
        "tests.soak.traffic",
        "tests.soak.witness",
        "supervisor_stream.cli.commands",
    ]
)
_EXIT_TIMEOUT_S = 60


class Child:
    def __init__(self, log: Path, target: Callable[..., None], *args: Any) -> None:
        self.name, self.log = log.stem, log
        self._arguments = (log, target, args)
        self._process: Any = None
        self._lock = threading.Lock()

    @property
    def pid(self) -> int:
        return int(self._process.pid)

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        with self._lock:
            return self._process.exitcode

    def start(self) -> "Child":
        process = CONTEXT.Process(target=_enter, args=self._arguments, daemon=True)
        with _starting, self._lock:
            process.start()
            # Or starting another child would read this one's exit status, from another thread than ours.
            multiprocessing.process._children.discard(process)
            self._process = process
        return self

    def signal(self, number: signal.Signals) -> None:
        if self.status is None:
            os.kill(self.pid, number)

    def wait(self) -> int | None:
        multiprocessing.connection.wait([self._process.sentinel], _EXIT_TIMEOUT_S)
        return self.status

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def stop(self) -> int | None:
        """SIGTERM. Returns the exit status, or None if it had to be killed."""
        self.signal(signal.SIGTERM)
        status = self.wait()
        self.kill()
        return status


_starting = threading.Lock()


def _enter(log: Path, target: Callable[..., None], args: tuple[Any, ...]) -> None:
    # Ctrl-C is for the parent, which ends everything. Linux also shares the CPU out by session, as between services.
    os.setsid()
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(file, 1)
    os.dup2(file, 2)
    print(f"--- process {os.getpid()}", flush=True)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    target(*args)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
