"""`Worker`: its calls, each made into a request and an exchange."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self, Unpack

from msgspec import UNSET

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.codec import Unreadable, check_task
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import CLOCK_ID, DEFAULT_TENANT, EVERY_TENANT, Proposal, Query, Reply
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.protocol.topics import PROPOSALS
from supervisor_stream.sdk import tracing, values
from supervisor_stream.sdk.credentials import Credentials, KeySource, NoKey, checked_name
from supervisor_stream.sdk.describing import Unreached, describing
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.kafka import KafkaTransport
from supervisor_stream.sdk.transport import Transport
from supervisor_stream.sdk.worker.exchange import RESUME, Exchange, Until
from supervisor_stream.sdk.worker.link import Replies, Watch, WorkerLink
from supervisor_stream.sdk.worker.proposals import (
    FirstTimes,
    Options,
    ProposalDraft,
    Step,
    as_undated,
    is_undated,
    plan_of,
)
from supervisor_stream.sdk.worker.results import with_whole_results

# Longer than the 15 s in which another processor takes over from a dead one.
PATIENCE_S = 20.0
_LONGEST_WAIT_S = 366 * 86_400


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
        if describing.get():
            _transport, key = Unreached(), NoKey.IN_MEMORY
        self._patience = _seconds(patience, "patience")
        self._transport = _transport or KafkaTransport(connection, broker, prefix)
        self._credentials = Credentials(
            "worker", key, unsigned, prefix=self._transport.prefix, name=self.agent, tenant=self.tenant
        )
        self._replies = Replies(self.tenant, self.agent, self._credentials.open_reply)
        self._link = WorkerLink(self._transport, self.tenant, self._replies)
        self._first_times = FirstTimes()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Connect now, or raise the reason why not. Otherwise the first call connects."""
        await self._link.link()

    async def close(self) -> None:
        """Disconnect. Calls that are still waiting raise `Unavailable`; their proposals are not withdrawn."""
        await self._link.close()

    async def call(self, action: str, args: Any = None, **options: Unpack[Options]) -> Reply:
        """Propose one action, and wait for its final reply, through a review if need be. A refusal is returned."""
        return await self._propose(*self._draft([(action, args)], options), options.get("timeout"), "end")

    async def propose(self, actions: Sequence[Step], **options: Unpack[Options]) -> Reply:
        """Propose a plan, and return its verdict. If that is not `final`, `wait` gives the one that is."""
        return await self._propose(*self._draft(actions, options), options.get("timeout"), "verdict")

    async def wait(self, id: str, *, created_at: datetime | str | None = None, timeout: float | None = None) -> Reply:
        """The final reply to an earlier proposal. `created_at` is only handed on to `Unavailable`."""
        return await self._query("status", id, created_at, timeout, "end")

    async def status(self, id: str, *, timeout: float | None = None) -> Reply:
        """Where a proposal stands now. `not_found` means never received or else forgotten, not refused."""
        return await self._query("status", id, None, timeout, "answer")

    async def cancel(self, id: str, *, timeout: float | None = None) -> Reply:
        """Withdraw an escalation, or the steps that are not granted yet. A granted step still runs."""
        return await self._query("cancel", id, None, timeout, "answer")

    def _now(self) -> datetime:
        """The broker's time, once this worker has sent anything."""
        return from_ms(self._transport.now_ms())

    def _draft(self, actions: Sequence[Step], options: Options) -> tuple[Watch, ProposalDraft]:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}; an action's arguments go in a dict")
        started, now_ms = asyncio.get_running_loop().time(), self._transport.now_ms()
        window_s = _timeout(options.get("timeout")) or self._patience
        id, given = options.get("id"), options.get("created_at")
        watch = Watch(str(uuid.uuid4()) if id is None else _id(id))
        first = self._first_times.of(watch.id, given)
        undated = id is not None and given is None
        created_at = first or (as_undated(from_ms(now_ms)) if undated else from_ms(now_ms))
        try:
            proposal = Proposal(
                id=watch.id,
                tenant=self.tenant,
                agent=self.agent,
                run=options.get("run"),
                branch=options.get("branch"),
                intent=options.get("intent"),
                context=values.plain(options.get("context"), "context"),
                task=options.get("task") or None,
                created_at=created_at,
                undated=undated or is_undated(created_at),
                # A little before we give up, so that a verdict given at the last moment still reaches us.
                decide_by=from_ms(now_ms + int(1000 * (window_s - min(1.0, window_s / 10)))),
                request=watch.token,
                reply_to=self._link.reply_to,
                actions=plan_of(actions),
            )
            value = values.checked(proposal)[1]
            check_task(proposal.task)
        except Unreadable as cause:
            raise SupervisorError(f"The proposal was not sent: {cause}.") from None
        draft = ProposalDraft(proposal=proposal, value=value, new=first is None, started=started, started_ms=now_ms)
        if self._link.knows_time:
            self._settle(draft)
        return watch, draft

    def _settle(self, draft: ProposalDraft) -> None:
        assert draft.proposal.created_at is not None
        self._first_times.remember(draft.proposal.id, draft.proposal.created_at)
        draft.settled = True

    async def _propose(self, watch: Watch, draft: ProposalDraft, timeout: float | None, until: Until) -> Reply:
        async def request() -> bytes:
            if not draft.settled:
                query = await self._encode_query("status", CLOCK_ID, CLOCK_ID)
                await self._link.learn_time(query, self._credentials.sign(PROPOSALS, query, None))
                draft.correct(self._transport.now_ms())
                self._settle(draft)
            draft.answer_on((await self._link.link()).reply_to)
            return draft.value

        try:
            return await self._exchange("propose", watch, request, draft.started, timeout, until)
        except Unavailable as undetermined:
            undetermined.created_at = draft.proposal.created_at
            raise

    async def _query(
        self,
        op: Literal["status", "cancel"],
        id: str,
        created_at: datetime | str | None,
        timeout: float | None,
        until: Until,
    ) -> Reply:
        watch, started = Watch(_id(id)), asyncio.get_running_loop().time()
        first = self._first_times.of(id, created_at)

        request = partial(self._encode_query, op, id, watch.token)
        try:
            return await self._exchange(op, watch, request, started, _timeout(timeout), until)
        except Unavailable as undetermined:
            undetermined.created_at = first
            raise

    async def _exchange(
        self,
        op: str,
        watch: Watch,
        request: Callable[[], Awaitable[bytes]],
        started: float,
        timeout: float | None,
        until: Until,
    ) -> Reply:
        topic = self._transport.prefix + PROPOSALS
        with tracing.sending(topic, watch.id, self.tenant, self.agent, op) as span:
            traceparent = tracing.traceparent()
            exchange = Exchange(
                watch=watch,
                request=request,
                poll=partial(self._encode_query, "status", watch.id, watch.poll_token),
                send=lambda value: self._link.send(value, self._credentials.sign(PROPOSALS, value, traceparent)),
                now_ms=self._transport.now_ms,
                started=started,
                timeout=timeout,
                patience=self._patience,
                until=until,
            )
            try:
                with self._replies.watching(watch):
                    reply = await exchange.answer(may_be_unknown=op == "status" and until == "answer")
            finally:
                self._link.rest_if_idle()
            span.set_attribute("supervisor.state", reply.state)
            if all(result.parts is UNSET for result in reply.results):
                return reply
            try:
                return await with_whole_results(reply, watch.parts, self._link.fetch)
            except SupervisorError as error:
                cause = f"it is {reply.state}, but its result could not be fetched. {error.message.rstrip('.')}"
                raise exchange.undetermined(cause, fix=RESUME) from error

    async def _encode_query(self, op: Literal["status", "cancel"], id: str, token: str) -> bytes:
        reply_to = (await self._link.link()).reply_to
        return codec.encode(Query(op=op, id=id, tenant=self.tenant, agent=self.agent, request=token, reply_to=reply_to))


def _id(id: str) -> str:
    return checked_name(id, "proposal", "pass a string as `id`")


def _timeout(seconds: float | None) -> float | None:
    return None if seconds is None else _seconds(seconds, "timeout")


def _seconds(seconds: float, what: str) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_WAIT_S:
        raise SupervisorError(f"`{what}` must be a number of seconds, above zero and within a year.")
    return seconds
