"""One tool call, in every framework: give it an id that lasts, propose it, wait, and decide whether to pause."""

import asyncio
import contextvars
import logging
import secrets
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self, TypedDict, Unpack

import msgspec

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.records import Action, Name, Proposal, Reply, Time
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.sdk import values
from supervisor_stream.sdk.adapters import tasks
from supervisor_stream.sdk.adapters.feedback import describe, describe_edit, describe_unavailable, describe_unsent
from supervisor_stream.sdk.adapters.serving import tool_names
from supervisor_stream.sdk.adapters.subagents import Parent, current_parent
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.worker import BlockingWorker, Worker
from supervisor_stream.sdk.worker.proposals import as_undated

KEY = "supervisor_stream"
"""Where a stamp is kept in a framework's metadata."""
PAUSE_AFTER_S = 30.0
TIMEOUT_S = 60.0
_OTHER_FIELDS_BYTES = 512

AnyWorker = Worker | BlockingWorker
_Request = Callable[..., Awaitable[Reply]]
"""Calls one of a worker's methods."""

log = logging.getLogger(__name__)


class Stamp(msgspec.Struct, kw_only=True, frozen=True):
    """What makes a tool call the same proposal every time that its checkpoint is resumed.

    A model's response is stamped as it arrives, and the stamp is saved wherever the framework saves the response.
    Nothing that the frameworks already save would do: models reuse call ids, and a forked checkpoint gets a new id
    and time, with which a call that ran and was forgotten would pass for a new one.
    """

    v: Literal[1]
    run: Name
    turn: str
    created_at: Time

    @classmethod
    def new(cls, run: object, now: datetime) -> Self:
        """With no `run`, a new one begins."""
        turn = secrets.token_hex(16)
        name = f"run-{turn}" if run is None or run == "" else str(run)
        if len(name) > MAX_NAME_LENGTH:
            name = f"run-{codec.fingerprint(name)}"
        return cls(v=1, run=name, turn=turn, created_at=now)

    @classmethod
    def load(cls, saved: Any) -> Self:
        try:
            return msgspec.convert(saved, cls)
        except msgspec.ValidationError as error:
            raise SupervisorError(
                f"The checkpoint's `{KEY}` stamp cannot be read: {error}.",
                fix="resume it with the version of supervisor-stream that saved it",
            ) from None

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = msgspec.to_builtins(self)
        return saved

    def proposal_id(self, call_id: str | None, position: int = 0) -> str:
        """The arguments are no part of it: a call that is edited while paused must not become a second proposal."""
        return f"call-{codec.fingerprint([self.run, self.turn, ascii(call_id), position])}"


class AdapterOptions(TypedDict, total=False):
    """What every adapter takes besides the worker."""

    pause_after: float | None
    """Seconds to wait for a review before the run is paused. None waits for as long as the review takes."""
    timeout: float | None
    """Seconds to wait for an approved call's outcome. None waits until the processor gives up on it."""
    unsupervised: Collection[str]
    """The names of tools that go on running as they did, unseen by the supervisor."""
    task: tasks.TaskOption
    """In place of the user's messages: a function of the framework's run context, or False to send nothing."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    """The proposal's."""
    stamp: Stamp
    name: str
    args: Any
    task: str


@dataclass(frozen=True)
class ToolAnswer:
    text: str
    """For the model."""
    reply: Reply | None = None

    @property
    def ok(self) -> bool:
        return self.reply is not None and self.reply.ok

    @property
    def returned(self) -> Reply | None:
        """The reply, if it holds what the tool returned."""
        return self.reply if self.reply is not None and self.reply.ok and self.reply.results else None

    @property
    def edit(self) -> str | None:
        """What must come before a result, if a reviewer changed the call."""
        return describe_edit(self.reply) if self.reply is not None and self.reply.edited else None

    def error_after(self, opening: str) -> str | None:
        """The rest of the tool's error, if it begins so and the call ran as it was proposed."""
        error = self.reply.results[-1].error if self.reply and self.reply.results and not self.reply.edited else None
        return error.removeprefix(opening) if isinstance(error, str) and error.startswith(opening) else None


@dataclass(frozen=True)
class Pause:
    notice: dict[str, Any]
    """For the application: what the run is waiting for."""


class Caller:
    def __init__(self, worker: AnyWorker, **options: Unpack[AdapterOptions]) -> None:
        if unknown := options.keys() - AdapterOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if not isinstance(worker, Worker | BlockingWorker):
            raise SupervisorError(f"An adapter needs a Worker or a BlockingWorker, not {type(worker).__name__}.")
        self._worker = worker
        self._pause_after = options.get("pause_after", PAUSE_AFTER_S)
        self._timeout = options.get("timeout", TIMEOUT_S)
        # Checked now, since the worker would object only after the action had been proposed.
        if self._pause_after != 0:
            _check_seconds(self._pause_after, "pause_after")
        _check_seconds(self._timeout, "timeout")
        self.unsupervised = tool_names(options.get("unsupervised", ()))
        self._task = options.get("task")
        if not (self._task is None or self._task is False or callable(self._task)):
            raise SupervisorError("`task` must be a function or False.", fix="for fixed text, pass `lambda _: text`")

    def refuse_unless_exempt(self, name: str, why: str) -> None:
        """For a tool whose calls would never reach the supervisor."""
        if name not in self.unsupervised:
            shown = visible(shorten(name, 100))
            raise SupervisorError(
                f"`{shown}` cannot be supervised: {why}.",
                fix=f"replace it with a function tool, or accept that with `unsupervised=[{shown!r}]`",
            )

    def task(self, context: object, said: Callable[[], Iterable[str]]) -> str:
        """`said` gives the person's messages. A sub-agent's are its parent's instructions, so it is not asked."""
        if self._task is False:
            return ""
        if parent := current_parent():
            return parent.task
        return tasks.given(self._task(context)) if self._task else tasks.joined(said())

    def as_parent(self, tool: str, run: str, task: str) -> Parent:
        """For a tool that stays in the agent, and so may run a sub-agent."""
        if (outer := current_parent()) and outer.in_executor:
            outer.check(tool, supervised=False)
            return outer
        return Parent(tool=tool, unsupervised=self.unsupervised, run=run, task=task)

    def new_stamp(self, run: object) -> Stamp:
        return Stamp.new(run, self._worker._now())

    async def call(self, call: ToolCall, *, can_pause: bool) -> ToolAnswer | Pause:
        return await self._call(self._request, call, can_pause)

    def call_blocking(self, call: ToolCall, *, can_pause: bool) -> ToolAnswer | Pause:
        if not isinstance(self._worker, BlockingWorker):
            raise SupervisorError(
                "A synchronous agent cannot use an async Worker.", fix="pass a BlockingWorker, which serves both kinds"
            )
        try:
            self._call(_request_blocking, call, can_pause).send(None)
        except StopIteration as finished:
            answer: ToolAnswer | Pause = finished.value
            return answer
        raise AssertionError("blocking requests never suspend")

    async def withdraw(self, id: str) -> ToolAnswer:
        """After a local refusal of a paused call. A reviewer may have been quicker, and then it has run."""
        try:
            return await self._finish(self._request, await self._request(self._worker.cancel, id))
        except Unavailable as error:
            return _undetermined(error)

    async def under_review(self, id: str) -> bool:
        """Raises `Unavailable` if the supervisor does not say."""
        return (await self._request(self._worker.status, id)).state == "escalated"

    async def _call(self, request: _Request, call: ToolCall, can_pause: bool) -> ToolAnswer | Pause:
        try:
            action = self._sendable(call)
        except Unreadable as cause:
            return unsent(str(cause))
        try:
            # A run that can pause may come back for its answer long after `retention`.
            created_at = as_undated(call.stamp.created_at) if can_pause else call.stamp.created_at
            reply = await request(
                self._worker.propose, [action], id=call.id, run=call.stamp.run, task=call.task, created_at=created_at
            )
            if reply.state == "escalated":
                reply = await self._await_review(request, reply, self._pause_after if can_pause else None)
            if reply.state == "escalated":
                return Pause(_notice(call, reply))
            return await self._finish(request, reply)
        except Unavailable as error:
            return _undetermined(error)

    def _sendable(self, call: ToolCall) -> Action:
        """Tried in a proposal as large as the worker's, whose own refusal would end the run and not reach the model."""
        action = Action(name=call.name, args=values.plain(call.args, "args"))
        worker, other_fields = self._worker, " " * _OTHER_FIELDS_BYTES
        trial = Proposal(
            id=call.id,
            tenant=worker.tenant,
            agent=worker.agent,
            run=call.stamp.run,
            intent=other_fields,
            task=call.task,
            actions=[action],
        )
        checked: Action = values.checked(trial)[0].actions[0]
        return checked

    async def _await_review(self, request: _Request, reply: Reply, limit_s: float | None) -> Reply:
        if limit_s == 0:
            return reply
        try:
            return await request(self._worker.wait, reply.id, timeout=limit_s)
        except Unavailable as error:
            if limit_s is None or error.forgotten:
                raise
            return error.reply or reply

    async def _finish(self, request: _Request, reply: Reply) -> ToolAnswer:
        if not reply.final:
            try:
                reply = await request(self._worker.wait, reply.id, timeout=self._timeout)
            except Unavailable as error:
                error.reply = error.reply or reply
                raise
        return ToolAnswer(describe(reply), reply)

    async def _request(self, method: Callable[..., Any], *args: Any, **options: Any) -> Reply:
        work = partial(method, *args, **options)
        reply: Reply = await (work() if isinstance(self._worker, Worker) else _in_thread(work))
        return reply


def inherited_run() -> str | None:
    parent = current_parent()
    return parent.run if parent else None


def unsent(cause: str) -> ToolAnswer:
    return ToolAnswer(describe_unsent(SupervisorError(f"The arguments could not be sent: {cause}.")))


async def _request_blocking(method: Callable[..., Reply], *args: Any, **options: Any) -> Reply:
    return method(*args, **options)


def _in_thread(work: Callable[[], Reply]) -> Awaitable[Reply]:
    """A thread for each call in progress: in the loop's small pool, a few long reviews would starve everything else."""
    future: Future[Reply] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="supervisor-call", daemon=True).start()
    return asyncio.wrap_future(future)


def _undetermined(error: Unavailable) -> ToolAnswer:
    hint = " Is its executor running, and is `timeout` long enough?" if error.state == "approved" else ""
    log.warning("%s%s", visible(error.message), hint)
    return ToolAnswer(describe_unavailable(error))


def _notice(call: ToolCall, reply: Reply) -> dict[str, Any]:
    return {
        "type": "supervisor_escalation",
        "proposal": reply.id,
        "tenant": reply.tenant,
        "action": call.name,
        "reason": reply.reason,
        "expires_at": reply.expires_at.isoformat() if reply.expires_at else None,
    }


def _check_seconds(seconds: object, what: str) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= 366 * 86_400):
        raise SupervisorError(f"`{what}` must be None or a positive number of seconds, within a year.")
