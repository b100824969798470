"""The programs under test, each of which ends when the benchmark does."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar
from urllib.request import ProxyHandler, build_opener

import psutil

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.dev.end_with_parent import end_with_parent
from supervisor_stream.tools.dev.kafka import HOST

T = TypeVar("T")
PATIENCE_S = 180
_http = build_opener(ProxyHandler({}))


class Missing(Exception):
    """Something optional is not installed. The text says how to get it."""


def get(port: int, path: str) -> str | None:
    """The page, if it is served with a 200."""
    with suppress(OSError), _http.open(f"http://{HOST}:{port}{path}", timeout=10) as answer:
        return str(answer.read().decode())
    return None


def cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def environment(added: Mapping[str, str] | None) -> dict[str, str]:
    """Without the caller's own settings, which may point at a real deployment, or turn tracing on."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("SUPERVISOR_", "OTEL_"))}
    return inherited | dict(added or {})


class Program:
    def __init__(self, name: str, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.name, self.log = name, log
        with log.open("wb") as output:
            self._wrapper = subprocess.Popen(
                end_with_parent(*map(str, command)),
                env=environment(env),
                cwd=log.parent,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._process: psutil.Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def process(self) -> psutil.Process:
        """The program itself, once it is ready, and not the wrapper that started it."""
        self._process = self._process or psutil.Process(self._wrapper.pid).children()[0]
        return self._process

    @property
    def peak_memory_bytes(self) -> int:
        """Only Linux keeps the peak. Elsewhere it is the present size."""
        with suppress(OSError):
            return 1024 * int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        return self.process.memory_info().rss

    def require_running(self) -> None:
        if self._wrapper.poll() is not None:
            raise SupervisorError(f"{self.name} stopped:\n{self.log.read_text(errors='replace')[-2_000:]}")

    async def wait_for(self, condition: Callable[[], T | None], what: str = "start") -> T:
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            self.require_running()
            if time.monotonic() > deadline:
                raise SupervisorError(f"{self.name} did not {what} within {PATIENCE_S} s.")
            await asyncio.sleep(0.05)
        return result

    async def wait_to_say(self, word: str) -> None:
        await self.wait_for(lambda: word in self.log.read_text(errors="replace").splitlines())

    def stop(self) -> None:
        if self._wrapper.returncode is None:
            self._wrapper.communicate()  # closing its input tells the wrapper to stop the program


def python(*arguments: object) -> list[object]:
    return [sys.executable, "-P", *arguments]
