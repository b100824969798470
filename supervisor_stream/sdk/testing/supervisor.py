"""A whole deployment in one object, for unit tests."""

import itertools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, TypeVar

from supervisor_stream.core.replay import clock_time
from supervisor_stream.policy import load_policy, parse_duration
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import DEFAULT_TENANT, Decision, Grant, Reply
from supervisor_stream.sdk.credentials import NoKey
from supervisor_stream.sdk.executor import Executor
from supervisor_stream.sdk.testing.transport import MemoryTransport
from supervisor_stream.sdk.worker import BlockingWorker, Worker
from supervisor_stream.sdk.worker.blocking import LoopThread
from supervisor_stream.sdk.worker.proposals import Step, plan_of

Reviewer = TypeVar("Reviewer", bound=Callable[[Decision], object])

_REVIEWER = "reviewer@example.com"
_SETTLE_S = 10.0


class MemorySupervisor:
    """The real policy, core, `Worker` and `Executor`, with memory in place of Kafka and a clock that stands still."""

    def __init__(self, policy: str | os.PathLike[str], *, now: str | None = None) -> None:
        """`policy` is the path of the file, and `now` an RFC 3339 time."""
        self._policy = load_policy(policy)
        start_ms = time.time_ns() // 1_000_000 if now is None else clock_time(now)
        self._transport = MemoryTransport(self._policy, start_ms, self._escalated)
        self._reviewer: Callable[[Decision], object] | None = None
        self._reviewer_failure: BaseException | None = None
        self._executors: dict[str, Executor] = {}
        self._thread: LoopThread | None = None
        self._ids = itertools.count(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the executors. Raises what the `reviewer` function raised, if anything."""
        thread, self._thread = self._thread, None
        self._transport.executors.clear()
        if thread is not None:
            try:
                while self._executors:
                    thread.submit(self._executors.popitem()[1].stop()).result()
            finally:
                thread.finish()
        failure, self._reviewer_failure = self._reviewer_failure, None
        if failure is not None:
            raise failure

    def worker(self, agent: str, tenant: str = DEFAULT_TENANT) -> Worker:
        return Worker(agent, tenant, key=NoKey.IN_MEMORY, _transport=self._transport)

    def blocking_worker(self, agent: str, tenant: str = DEFAULT_TENANT) -> BlockingWorker:
        return BlockingWorker(agent, tenant, key=NoKey.IN_MEMORY, _transport=self._transport)

    def executor(self, name: str = "default") -> Executor:
        """The executor of that name, already running on a thread of its own. Give it handlers before proposing."""
        if name not in self._executors:
            executor = Executor(name, key=NoKey.IN_MEMORY, drain_timeout=_SETTLE_S, _transport=self._transport)
            self._thread = self._thread or LoopThread()
            self._thread.submit(executor.start()).result()
            self._executors[name] = executor
            self._transport.executors.add(name)
        return self._executors[name]

    @property
    def grants(self) -> list[Grant]:
        """Every action that was allowed to run, in order."""
        return list(self._transport.grants)

    @property
    def look_ups(self) -> list[Grant]:
        """Those that the policy's `facts` made, in order. They are not among the `grants`."""
        return list(self._transport.look_ups)

    @property
    def decisions(self) -> list[Decision]:
        """Every `revise`, `block` and `escalate`, in order."""
        return list(self._transport.decisions)

    def advance(self, duration: str | timedelta) -> None:
        """Let the executors finish, then move the clock by `"4h"` or so, firing the timers on the way."""
        by_ms = parse_duration(duration) if isinstance(duration, str) else duration // timedelta(milliseconds=1)
        with self._transport.changed:
            self._transport.changed.wait_for(self._transport.is_settled, _SETTLE_S)
        self._transport.advance(by_ms)

    def reviewer(self, answer: Reviewer) -> Reviewer:
        """Decorates a function that gets each escalation as it is issued, for an agent that waits for its answer."""
        self._reviewer = answer
        return answer

    def approve(
        self,
        escalation: Decision | Reply,
        actions: Sequence[Step] | None = None,
        *,
        by: str = _REVIEWER,
        groups: Sequence[str] | None = None,
        standing: Mapping[str, Any] | None = None,
    ) -> None:
        """With no `groups`, the reviewer is in every group. Like each command, it raises if it is refused."""
        self._review(escalation, "approve", by, groups, actions=actions and plan_of(actions), standing=standing)

    def reject(
        self,
        escalation: Decision | Reply,
        comment: str | None = None,
        *,
        by: str = _REVIEWER,
        groups: Sequence[str] | None = None,
    ) -> None:
        self._review(escalation, "reject", by, groups, comment=comment)

    def command(self, type: str, *, tenant: str = DEFAULT_TENANT, by: str = _REVIEWER, **fields: Any) -> None:
        """Any command of the protocol, as in `command("halt", agent="support-7")`."""
        command = {"id": f"command-{next(self._ids)}", "type": type, "tenant": tenant, "by": by} | fields
        record = self._transport.send(topics.COMMANDS, encode(command))[-1]
        if record.result != "applied":
            raise SupervisorError(f"The {type} was refused: {record.reason}")

    def _review(
        self, escalation: Decision | Reply, decision: str, by: str, groups: Sequence[str] | None, **fields: Any
    ) -> None:
        if groups is None:
            named = (reviewer for queue in self._policy.queues.values() for reviewer in queue.reviewers)
            groups = [name.removeprefix("group:") for name in named if name.startswith("group:")]
        tenant = escalation.tenant or DEFAULT_TENANT
        self.command("review", tenant=tenant, by=by, proposal=escalation.id, decision=decision, groups=groups, **fields)

    def _escalated(self, escalation: Decision) -> None:
        try:
            if self._reviewer is not None:
                self._reviewer(escalation)
        except BaseException as error:
            # It runs inside the agent's call, which would take any other error for silence and wait for ever.
            self._reviewer_failure = error
            raise SupervisorError(f"The test's reviewer raised {error!r}.") from error
