"""The agent's side: propose actions, and hear what became of them. A worker never runs a tool."""

import asyncio
import os
import uuid
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, Unpack

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import DEFAULT_TENANT, EVERY_TENANT, Action, Proposal, Query, Reply
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.protocol.topics import PROPOSALS
from supervisor_stream.sdk import tracing, values
from supervisor_stream.sdk.credentials import Credentials, KeySource, checked_name
from supervisor_stream.sdk.exchange import Exchange
from supervisor_stream.sdk.kafka import KafkaTransport
from supervisor_stream.sdk.line import Line
from supervisor_stream.sdk.replies import Inbox, Watch
from supervisor_stream.sdk.transport import Transport

Step = Action | Mapping[str, Any] | tuple[str, Any]
"""An `Action`, `{"name": ..., "args": ...}` or `(name, args)`."""

# Longer than the 15 s in which another processor takes over from a dead one.
PATIENCE_S = 20.0
_LONGEST_WAIT_S = 366 * 86_400
_REMEMBERED_IDS = 10_000


class Options(TypedDict, total=False):
    """What `call` and `propose` take besides the actions."""

    id: str | None
    """The same id with the same content gets the stored answer and runs nothing again. Default: a new UUID."""
    run: str | None
    branch: str | None
    intent: str | None
    context: Mapping[str, Any] | None
    created_at: datetime | str | None
    """When this id was first proposed. Pass it to resume."""
    timeout: float | None
    """Seconds until `Unavailable`. By default, the worker's `patience` applies."""


class Worker:
    """Proposes actions as one agent of one tenant. Any number of calls may be in progress at once.

    What is not given comes from the environment. `patience` is how many seconds a call with no `timeout`
    bears silence for; an open escalation is waited for until it expires, whatever happens meanwhile.
    """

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
        agent = os.environ.get("SUPERVISOR_AGENT") if agent is None else agent
        tenant = (os.environ.get("SUPERVISOR_TENANT") or DEFAULT_TENANT) if tenant is None else tenant
        self.agent = checked_name(agent, "agent", "pass `agent=` or set SUPERVISOR_AGENT")
        self.tenant = checked_name(tenant, "tenant", "pass `tenant=` or set SUPERVISOR_TENANT")
        if tenant == EVERY_TENANT:
            raise SupervisorError("No tenant may be named `*`.")
        self._patience = _seconds(patience, "patience")
        self._transport = _transport or KafkaTransport(connection, broker, prefix)
        self._credentials = Credentials(
            "worker", key, unsigned, prefix=self._transport.prefix, name=self.agent, tenant=self.tenant
        )
        self._inbox = Inbox(self.tenant, self.agent)
        self._line = Line(self._transport, self.tenant, self._inbox)
        self._created: OrderedDict[str, datetime] = OrderedDict()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Connect now, or raise the reason why not. Otherwise the first call connects."""
        await self._line.link()

    async def close(self) -> None:
        """Disconnect. Calls that are still waiting raise `Unavailable`; their proposals are not withdrawn."""
        await self._line.close()

    async def call(self, action: str, args: Any = None, **options: Unpack[Options]) -> Reply:
        """Propose one action, and wait for its final reply, through a review if need be. A refusal is returned."""
        return await self._propose([(action, args)], options, to_end=True)

    async def propose(self, actions: Sequence[Step], **options: Unpack[Options]) -> Reply:
        """Propose a plan, and return the first reply. If that is not `final`, `wait` gives the one that is."""
        return await self._propose(actions, options, to_end=False)

    async def wait(self, id: str, *, created_at: datetime | str | None = None, timeout: float | None = None) -> Reply:
        """The final reply to an earlier proposal. `created_at` is only handed on to `Unavailable`."""
        return await self._query("status", id, created_at, timeout, to_end=True)

    async def status(self, id: str, *, timeout: float | None = None) -> Reply:
        """Where a proposal stands now. `not_found` means never received or else forgotten, not refused."""
        return await self._query("status", id, None, timeout, to_end=False)

    async def cancel(self, id: str, *, timeout: float | None = None) -> Reply:
        """Withdraw an escalation, or the steps that are not granted yet. A granted step still runs."""
        return await self._query("cancel", id, None, timeout, to_end=False)

    async def _propose(self, actions: Sequence[Step], options: Options, *, to_end: bool) -> Reply:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}; an action's arguments go in a dict")
        started, now_ms = asyncio.get_running_loop().time(), self._transport.now_ms()
        timeout = _timeout(options.get("timeout"))
        window_s = timeout or self._patience
        id = options.get("id")
        watch = Watch(str(uuid.uuid4()) if id is None else _id(id))
        created_at = self._created_at(watch.id, options.get("created_at")) or from_ms(now_ms)
        try:
            proposal = Proposal(
                id=watch.id,
                tenant=self.tenant,
                agent=self.agent,
                run=options.get("run"),
                branch=options.get("branch"),
                intent=options.get("intent"),
                context=values.plain(options.get("context"), "context"),
                created_at=created_at,
                # A little before we give up, so that a verdict given at the last moment still reaches us.
                decide_by=from_ms(now_ms + int(1000 * (window_s - min(1.0, window_s / 10)))),
                request=watch.token,
                actions=plan_of(actions),
            )
            request = values.checked(proposal)[1]
        except Unreadable as cause:
            raise SupervisorError(f"The proposal was not sent: {cause}.") from None
        self._created[watch.id] = created_at
        if len(self._created) > _REMEMBERED_IDS:
            self._created.popitem(last=False)
        return await self._exchange("propose", watch, request, created_at, started, timeout, to_end)

    async def _query(
        self,
        op: Literal["status", "cancel"],
        id: str,
        created_at: datetime | str | None,
        timeout: float | None,
        *,
        to_end: bool,
    ) -> Reply:
        watch, started = Watch(_id(id)), asyncio.get_running_loop().time()
        request, first = self._encode_query(op, id, watch.token), self._created_at(id, created_at)
        return await self._exchange(op, watch, request, first, started, _timeout(timeout), to_end)

    async def _exchange(
        self,
        op: str,
        watch: Watch,
        request: bytes,
        created_at: datetime | None,
        started: float,
        timeout: float | None,
        to_end: bool,
    ) -> Reply:
        topic = self._transport.prefix + PROPOSALS
        with tracing.sending(topic, watch.id, self.tenant, self.agent, op) as span, self._inbox.watching(watch):
            traceparent = tracing.traceparent()

            async def send(value: bytes) -> None:
                link = await self._line.link()
                await link.send(PROPOSALS, self.tenant, value, self._credentials.sign(PROPOSALS, value, traceparent))

            exchange = Exchange(
                watch=watch,
                request=request,
                poll=self._encode_query("status", watch.id, watch.poll_token),
                send=send,
                now_ms=self._transport.now_ms,
                created_at=created_at,
                started=started,
                timeout=timeout,
                patience=self._patience,
                to_end=to_end,
            )
            reply = await exchange.answer(may_be_unknown=op == "status" and not to_end)
            span.set_attribute("supervisor.state", reply.state)
            return reply

    def _encode_query(self, op: Literal["status", "cancel"], id: str, token: str) -> bytes:
        return codec.encode(Query(op=op, id=id, tenant=self.tenant, agent=self.agent, request=token))

    def _created_at(self, id: str, given: datetime | str | None) -> datetime | None:
        """With a later time, a proposal that ran and was forgotten would be taken for a new one."""
        if given is None:
            return self._created.get(id)
        try:
            time = datetime.fromisoformat(given) if isinstance(given, str) else given
            if time.utcoffset() is not None:
                return min(time, self._created.get(id, time))
        except (ValueError, AttributeError):
            pass
        raise SupervisorError("`created_at` must be a time with a time zone.", fix="pass `Unavailable.created_at`")


def plan_of(steps: Sequence[Step]) -> list[Action]:
    if not isinstance(steps, list | tuple):
        raise Unreadable("`actions` must be a list of actions")
    return [_action(step, f"actions[{index}]." if len(steps) > 1 else "") for index, step in enumerate(steps)]


def _action(step: Step, path: str) -> Action:
    args: Any
    if isinstance(step, Action):
        name, args = step.name, step.args
    elif isinstance(step, Mapping) and "name" in step and step.keys() <= {"name", "args"}:
        name, args = step["name"], step.get("args")
    elif isinstance(step, tuple) and len(step) == 2:
        name, args = step
    else:
        raise Unreadable('each action must be an `Action`, `(name, args)` or `{"name": ..., "args": ...}`')
    return Action(name=name, args={} if args is None else values.plain(args, f"{path}args"))


def _id(id: str) -> str:
    return checked_name(id, "proposal", "pass a string as `id`")


def _timeout(seconds: float | None) -> float | None:
    return None if seconds is None else _seconds(seconds, "timeout")


def _seconds(seconds: float, what: str) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_WAIT_S:
        raise SupervisorError(f"`{what}` must be a number of seconds, above zero and within a year.")
    return seconds
