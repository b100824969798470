"""Python processes that end with this one, and the processor as one of them."""

import asyncio
import json
import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.dev.end_with_parent import end_with_parent
from supervisor_stream.tools.dev.kafka import HOST, free_port

_READY_TIMEOUT_S = 180
_MAX_LINE_BYTES = 4 << 20


class Child:
    def __init__(self, name: str, process: asyncio.subprocess.Process, on_line: Callable[[str], None]) -> None:
        self.name = name
        self._process = process
        self._last_lines: deque[str] = deque(maxlen=20)
        self._ended = asyncio.create_task(self._follow(on_line))

    async def _follow(self, on_line: Callable[[str], None]) -> None:
        assert self._process.stdout is not None
        async for raw in self._process.stdout:
            self._last_lines.append(line := raw.decode(errors="replace").rstrip())
            on_line(line)
        await self._process.wait()

    async def wait(self) -> None:
        await asyncio.wait([self._ended])  # unlike awaiting the task, this leaves it running when cancelled

    def failure(self) -> SupervisorError:
        said = [line.removeprefix("error: ") for line in self._last_lines if not line.startswith("{")]
        return SupervisorError(f"The {self.name} stopped: " + "\n".join(said or list(self._last_lines)[-3:]))

    async def wait_ready(self, port: int) -> None:
        deadline = asyncio.get_running_loop().time() + _READY_TIMEOUT_S
        while not await _is_ready(port):
            if self._ended.done():
                raise self.failure()
            if asyncio.get_running_loop().time() > deadline:
                raise SupervisorError(f"The {self.name} was not ready within {_READY_TIMEOUT_S} s.")
            await asyncio.sleep(0.05)


async def _is_ready(port: int) -> bool:
    with suppress(OSError):
        async with asyncio.timeout(5):
            reader, writer = await asyncio.open_connection(HOST, port)
            try:
                writer.write(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                return b" 200 " in await reader.readline()
            finally:
                writer.close()
    return False


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Without the caller's own SUPERVISOR_* variables, which may point at a real deployment."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SUPERVISOR_")} | dict(settings)


@asynccontextmanager
async def child(
    name: str, arguments: Sequence[str], settings: Mapping[str, str], on_line: Callable[[str], None]
) -> AsyncIterator[Child]:
    process = await asyncio.create_subprocess_exec(
        *end_with_parent(sys.executable, "-P", "-u", *arguments),
        env=_environment(settings),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        limit=_MAX_LINE_BYTES,
        # Ctrl-C must reach only us, so that Kafka is the last to stop.
        start_new_session=True,
    )
    running = Child(name, process, on_line)
    try:
        yield running
    finally:
        assert process.stdin is not None
        process.stdin.close()  # the wrapper takes that as the word to stop
        await running.wait()


@asynccontextmanager
async def processor(
    connection: Connection, policy: Path, keyring: Path | None, on_event: Callable[[dict[str, str]], None]
) -> AsyncIterator[Child]:
    """A processor that is ready. `on_event` gets each line of its log."""

    def on_line(line: str) -> None:
        with suppress(ValueError):
            on_event(dict(json.loads(line)))

    port = free_port()
    keys = ["--keyring", str(keyring)] if keyring else ["--unsigned"]
    arguments = ["-m", "supervisor_stream", "run", "--policy", str(policy), "--web-port", str(port), *keys]
    async with child("processor", arguments, connection.env(), on_line) as running:
        await running.wait_ready(port)
        yield running
