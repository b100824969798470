"""The worker for code that is not async."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Reply
from supervisor_stream.sdk.credentials import KeySource
from supervisor_stream.sdk.transport import Transport
from supervisor_stream.sdk.worker.proposals import Options, Step
from supervisor_stream.sdk.worker.worker import PATIENCE_S, Worker

T = TypeVar("T")


class BlockingWorker:
    """A `Worker` on a thread of its own. Any thread may call it, even one that runs an event loop."""

    def __init__(
        self,
        agent: str | None = None,
        tenant: str | None = None,
        *,
        broker: str | None = None,
        prefix: str | None = None,
        connection: Connection | None = None,
        key: KeySource | None = None,
        unsigned: bool | None = None,
        patience: float = PATIENCE_S,
        _transport: Transport | None = None,
    ) -> None:
        self._worker = Worker(
            agent,
            tenant,
            broker=broker,
            prefix=prefix,
            connection=connection,
            key=key,
            unsigned=unsigned,
            patience=patience,
            _transport=_transport,
        )
        self.agent, self.tenant = self._worker.agent, self._worker.tenant
        self._lock = threading.Lock()
        self._thread: LoopThread | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Connect now, or raise the reason why not. Otherwise the first call connects."""
        self._run(self._worker.start())

    def close(self) -> None:
        """Disconnect. Calls that are still waiting raise `Unavailable`; their proposals are not withdrawn."""
        with self._lock:
            thread, self._thread = self._thread, None
            if thread is not None and thread.pid == os.getpid():
                try:
                    thread.submit(self._worker.close()).result()
                finally:
                    thread.finish()

    def call(self, action: str, args: Any = None, **options: Unpack[Options]) -> Reply:
        """Propose one action, and wait for its final reply, through a review if need be. A refusal is returned."""
        return self._run(self._worker.call(action, args, **options))

    def propose(self, actions: Sequence[Step], **options: Unpack[Options]) -> Reply:
        """Propose a plan, and return its verdict. If that is not `final`, `wait` gives the one that is."""
        return self._run(self._worker.propose(actions, **options))

    def wait(self, id: str, *, created_at: datetime | str | None = None, timeout: float | None = None) -> Reply:
        """The final reply to an earlier proposal. `created_at` is only handed on to `Unavailable`."""
        return self._run(self._worker.wait(id, created_at=created_at, timeout=timeout))

    def status(self, id: str, *, timeout: float | None = None) -> Reply:
        """Where a proposal stands now. `not_found` means never received or else forgotten, not refused."""
        return self._run(self._worker.status(id, timeout=timeout))

    def cancel(self, id: str, *, timeout: float | None = None) -> Reply:
        """Withdraw an escalation, or the steps that are not granted yet. A granted step still runs."""
        return self._run(self._worker.cancel(id, timeout=timeout))

    def _now(self) -> datetime:
        return self._worker._now()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            thread = self._thread = self._thread or LoopThread()
            if thread.pid != os.getpid():
                work.close()
                raise SupervisorError(
                    "This BlockingWorker was connected before a fork.", fix="make one in each process"
                )
            future = thread.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, so that the proposal is not sent again


class LoopThread:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._finished = asyncio.Event()
        self._thread = threading.Thread(target=self._main, name="supervisor-stream", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def finish(self) -> None:
        self._loop.call_soon_threadsafe(self._finished.set)
        self._thread.join()

    def _main(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._finished.wait())
