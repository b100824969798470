"""`Executor`: its handlers, its start and its stop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar, overload

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import RESERVED_GROUPS
from supervisor_stream.sdk.credentials import Credentials, KeySource, NoKey, checked_name
from supervisor_stream.sdk.describing import NotStarted, Unreached, describing
from supervisor_stream.sdk.executor.dispatcher import Dispatcher, Joins
from supervisor_stream.sdk.executor.runner import LAST_REPORT_S, DaemonThreads, Handler, Runner
from supervisor_stream.sdk.executor.tools import Tool
from supervisor_stream.sdk.kafka import KafkaTransport
from supervisor_stream.sdk.transport import ExecutorLink, Transport
from supervisor_stream.service import health
from supervisor_stream.service.signals import on_stop_signal

H = TypeVar("H", bound=Handler)
F = TypeVar("F", bound=Callable[..., Any])

# Longer than a rebalance that has to wait for a dead member.
_JOIN_TIMEOUT_S = 90
_RETRY_S = 0.5
_STUCK_PER_SLOT = 4

log = logging.getLogger(__name__)


class Executor:
    """Runs the grants addressed to `name`. Processes with the same name share them.

    What is not given comes from the environment. At most `concurrency` handlers run at once, and one for each
    run. `at_least_once` runs a grant again after a crash, so it is only for idempotent handlers. A stop waits
    `drain_timeout` seconds for those running. With a `health_port`, it serves `/healthz` and `/readyz`.
    """

    def __init__(
        self,
        name: str = "default",
        *,
        broker: str | None = None,
        prefix: str | None = None,
        connection: Connection | None = None,
        key: KeySource | None = None,
        unsigned: bool | None = None,
        concurrency: int = 16,
        at_least_once: bool = False,
        drain_timeout: float = 600.0,
        health_port: int | None = None,
        health_host: str = "127.0.0.1",
        _transport: Transport | None = None,
    ) -> None:
        self.name = checked_name(name, "executor", "pass the name that the policy's `executor:` gives")
        if name in RESERVED_GROUPS:
            raise SupervisorError(f"`{name}` is the supervisor's own group.", fix="give the executor another name")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise SupervisorError("`concurrency` must be a whole number, at least 1.")
        if describing.get():
            _transport, key = Unreached(), NoKey.IN_MEMORY
        self._transport = _transport or KafkaTransport(connection, broker, prefix)
        self._credentials = Credentials("executor", key, unsigned, prefix=self._transport.prefix, name=name)
        self._concurrency, self._at_least_once, self._drain_timeout = concurrency, at_least_once, drain_timeout
        self._health_host, self._health_port = health_host, health_port
        self._handlers: dict[str | None, Handler] = {}
        self.served: dict[str | None, object] = {}
        """For `init` and `check`: by action, its `Tool`, a framework's tool, or None. The fallback is under None."""
        self._serving: asyncio.Task[None] | None = None
        self._link: ExecutorLink | None = None
        self._dispatcher: Dispatcher | None = None
        self._runner: Runner | None = None

    def action(self, name: str) -> Callable[[H], H]:
        """Decorates the handler of one action. It takes the `Grant`; one that is not async runs in a thread."""
        checked_name(name, "action", 'write `@executor.action("NAME")`')
        return lambda handler: self._register(name, handler)

    @overload
    def tool(self, function: F, /, *, name: str | None = None, read_only: bool = False) -> F: ...
    @overload
    def tool(
        self, action: str | None = None, /, *, name: str | None = None, read_only: bool = False
    ) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, name: str | None = None, *, read_only: bool = False) -> Any:
        """Decorates a typed function, which gets the arguments as the types that it names, and stays as it was.

        `read_only` says that it has no effect, for the policy that `init --from-python` drafts.
        """
        if function is None or isinstance(function, str):
            return lambda decorated: self.tool(decorated, name=function or name, read_only=read_only)
        tool = Tool(function, name, read_only)
        self._register(tool.name, tool.handler)
        self.served[tool.name] = tool
        return function

    def fallback(self, handler: H) -> H:
        """Decorates the handler of every action that has none of its own."""
        return self._register(None, handler)

    @property
    def ready(self) -> bool:
        """Whether it has joined its group, is in touch with it, and is not stopping."""
        return self._link is not None and self._link.connected and not self._stopping.done()

    @property
    def _healthy(self) -> bool:
        return self._failure is None and (self._runner is None or self._runner.healthy)

    async def run(self) -> None:
        """Serve until SIGTERM, Ctrl-C or `stop`, then finish what is running. A second signal interrupts that."""
        serving = self._begin()
        with on_stop_signal(self._signalled):
            try:
                await asyncio.wait([serving])
            finally:
                await self.stop()

    def run_blocking(self) -> None:
        """`run`, for a script's last line."""
        asyncio.run(self.run())

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        """Serve in the background, leaving signals alone. Returns once the executor has joined its group."""
        serving = self._begin()
        try:
            await asyncio.wait([serving, self._joined], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not self._joined.done():
                await self.stop()

    async def stop(self) -> None:
        """Take no new grant, and finish and report those running. Raises the failure that ended it, if any."""
        if (serving := self._serving) is not None:
            self._request_stop()
            await asyncio.shield(serving)

    def _register(self, name: str | None, handler: H) -> H:
        if name in self._handlers:
            raise SupervisorError(f"The executor already has {f'a handler for `{name}`' if name else 'a fallback'}.")
        self._handlers[name], self.served[name] = handler, None
        return handler

    def _begin(self) -> asyncio.Task[None]:
        if describing.get():
            raise NotStarted
        if self._serving is not None and not self._serving.done():
            raise SupervisorError(f"The executor `{self.name}` is already running.")
        for tool in self.served.values():
            if isinstance(tool, Tool):
                tool.describe()  # a type that is still undefined would otherwise fail each call
        loop = asyncio.get_running_loop()
        self._joined: asyncio.Future[None] = loop.create_future()
        self._stopping: asyncio.Future[None] = loop.create_future()
        self._failure: BaseException | None = None
        self._serving = asyncio.create_task(self._serve())
        return self._serving

    async def _serve(self) -> None:
        async with AsyncExitStack() as stack:
            if self._health_port is not None:
                routes = {"/healthz": lambda: _probe(self._healthy), "/readyz": lambda: _probe(self.ready)}
                stack.callback((await health.serve(self._health_host, self._health_port, routes)).close)
            link = await self._transport.open_executor(self.name, self._fail)
            stack.push_async_callback(link.close)
            threads = DaemonThreads(f"executor-{self.name}")
            stack.callback(threads.shutdown)
            now_ms, slots = self._transport.now_ms, self._concurrency
            runner = Runner(
                self.name,
                self._handlers,
                self._credentials,
                link,
                threads,
                self._fail,
                max_stuck=_STUCK_PER_SLOT * slots,
            )
            stack.callback(runner.abandon)
            joins = Joins(self.name, self._credentials, link, now_ms)
            dispatcher = Dispatcher(
                link, runner, joins, now_ms, self._fail, concurrency=slots, at_least_once=self._at_least_once
            )
            dispatcher.stopping = self._stopping.done()
            self._link, self._dispatcher, self._runner = link, dispatcher, runner
            stack.callback(self._spawn(dispatcher.dispatch()).cancel)
            joining = self._spawn(self._join(link, dispatcher, joins))
            try:
                await asyncio.shield(self._stopping)
            finally:
                joining.cancel()
                self._request_stop()
                await self._drain(link, dispatcher, runner)
        if self._failure is not None:
            raise self._failure

    async def _join(self, link: ExecutorLink, dispatcher: Dispatcher, joins: Joins) -> None:
        try:
            async with asyncio.timeout(_JOIN_TIMEOUT_S):
                while not self._transport.knows_time:
                    try:
                        await joins.ask_the_time()
                    except BrokerUnreachable:
                        await asyncio.sleep(_RETRY_S)
                await link.join(dispatcher)
        except TimeoutError:
            raise SupervisorError(
                f"The executor `{self.name}` could not join its group within {_JOIN_TIMEOUT_S} s.",
                fix="check the broker, and that no other kind of consumer uses this group",
            ) from None
        log.info("The executor `%s` is ready.", self.name)
        self._joined.set_result(None)

    async def _drain(self, link: ExecutorLink, dispatcher: Dispatcher, runner: Runner) -> None:
        overdue = asyncio.get_running_loop().call_later(self._drain_timeout, self._interrupt)
        try:
            # The partitions are handed on soon, so that one slow handler does not hold up their other grants.
            await dispatcher.revoke()
            await link.leave()
            if tasks := dispatcher.tasks:
                await asyncio.wait(tasks, timeout=self._drain_timeout + LAST_REPORT_S)
            if runner.late_reports:
                await asyncio.wait(runner.late_reports, timeout=LAST_REPORT_S)
        finally:
            overdue.cancel()

    def _interrupt(self) -> None:
        """Cancel the handlers, which are then reported as `unknown`."""
        for task in self._dispatcher.tasks if self._dispatcher else ():
            task.cancel()

    def _signalled(self) -> None:
        if self._stopping.done():
            self._interrupt()
        self._request_stop()

    def _request_stop(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.stopping = True
        if not self._stopping.done():
            self._stopping.set_result(None)

    def _fail(self, failure: BaseException) -> None:
        if self._failure is None:
            log.error("The executor `%s` is stopping: %s", self.name, failure)
            self._failure = failure
        self._request_stop()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (failure := task.exception()):
                self._fail(failure)

        task = asyncio.create_task(work)
        task.add_done_callback(check)
        return task


def _probe(passing: bool) -> health.Response:
    return (200, health.TEXT, b"yes\n") if passing else (503, health.TEXT, b"no\n")
