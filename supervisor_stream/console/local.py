"""The console inside another program, for one person's own machine.

    async with serve_locally(connection, key) as console:
        print(console.link())

There is no provider: whoever has a link or a token is an operator of every tenant, and may take any name.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

from supervisor_stream.console.access import Access, Assignment
from supervisor_stream.console.backend import Console, ConsoleSettings, Task
from supervisor_stream.console.sending import TIMEOUT_S
from supervisor_stream.console.server import serve
from supervisor_stream.console.sessions import Identity, person_name
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key
from supervisor_stream.service.http import listen

DEFAULT_NAME = "developer"
_LIFETIME_S = 30 * 86_400
_READY_TIMEOUT_S = 120


@dataclass(frozen=True, slots=True)
class LocalConsole:
    """With no `groups`, a person is in every group that the policy's queues name."""

    console: Console

    @property
    def url(self) -> str:
        return self.console.settings.url

    def link(self, name: str = DEFAULT_NAME, groups: Sequence[str] | None = None) -> str:
        """An address that signs a browser in."""
        return f"{self.url}/auth/local?" + urlencode({"key": self.console.sessions.issue("link", _as(name, groups))})

    def token(self, name: str = DEFAULT_NAME, groups: Sequence[str] | None = None) -> str:
        """A bearer token for the API."""
        return self.console.sessions.issue("token", _as(name, groups))


def _as(name: str, groups: Sequence[str] | None) -> Identity:
    return Identity(person_name(name), None if groups is None else sorted(groups), int(time.time()) + _LIFETIME_S)


@asynccontextmanager
async def serve_locally(
    connection: Connection,
    key: Key | None,
    *,
    port: int = 0,
    tasks: Sequence[Task] = (),
    command_timeout_s: float = TIMEOUT_S,
    trace_url: str | None = None,
) -> AsyncIterator[LocalConsole]:
    """Serve on 127.0.0.1, and enter the block once Kafka has been read. Port 0 takes any free one.

    Links and tokens last through a restart with the same key. With no key, commands go unsigned.
    """
    listener = listen("127.0.0.1", port)
    settings = ConsoleSettings(
        connection=connection,
        key=key,
        url=f"http://127.0.0.1:{listener.getsockname()[1]}",
        secret=key.secret if key else os.urandom(32),
        access=Access([Assignment(who=["*"], role="operator", tenants=["*"])]),
        oidc=None,
        session_s=_LIFETIME_S,
        command_timeout_s=command_timeout_s,
        tasks=tasks,
        trace_url=trace_url,
    )
    console = Console(settings)
    async with serve(console, listener):
        deadline = time.monotonic() + _READY_TIMEOUT_S
        while not console.ready:
            if time.monotonic() > deadline:
                raise SupervisorError(console.health().kafka or f"The console was not ready in {_READY_TIMEOUT_S} s.")
            await asyncio.sleep(0.02)
        yield LocalConsole(console)
