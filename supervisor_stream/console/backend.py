"""The console without its HTTP: the views that follow Kafka, and commands sent in a person's name."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import uuid4

from supervisor_stream.console import ownership
from supervisor_stream.console.access import Access, Denied, Person
from supervisor_stream.console.follower import TopicFollower
from supervisor_stream.console.health import Health, ProcessorWatch
from supervisor_stream.console.history import AuditClock, AuditHistory
from supervisor_stream.console.ledger import Ledger
from supervisor_stream.console.oidc import OidcSettings, Provider, is_public
from supervisor_stream.console.sending import TIMEOUT_S, Answer, send_commands
from supervisor_stream.console.sessions import Identity, Sessions
from supervisor_stream.console.state import StateView
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.quorums import lacking, shortfall
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.commands import Adjust, Command, Halt, Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.records import EVERY_TENANT, Quorum
from supervisor_stream.protocol.times import from_ms

log = logging.getLogger(__name__)

Task = Callable[["Console"], Awaitable[None]]
"""Background work that lasts as long as the console. If it raises, it is logged and started again."""

TRACE_ID = "{trace_id}"

_MAX_COMMANDS_IN_FLIGHT = 64
_SETTLE_S = 3
_RESTART_S = 5
# Pages are served between batches, all through a long read.
_LEDGER_BATCH_RECORDS = 1_000


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsoleSettings:
    connection: Connection
    key: Key | None
    """None sends commands unsigned."""
    url: str
    """The address that people use, with no path."""
    secret: bytes
    """Signs sessions. Replicas must share it."""
    access: Access
    oidc: OidcSettings | None
    """None means local sign-in, which is only for a console on the loopback interface."""
    session_s: int = 8 * 3600
    command_timeout_s: float = TIMEOUT_S
    tasks: Sequence[Task] = ()
    trace_url: str | None = None
    """A trace's address, with `TRACE_ID` in it."""

    def __repr__(self) -> str:
        return f"ConsoleSettings(url={self.url!r})"


def proposal_path(tenant: str, proposal_id: str) -> str:
    """A proposal's stable address. Names go in the query, where `/` and `..` mean nothing."""
    return "/proposal?" + urlencode({"tenant": tenant, "id": proposal_id})


def command_id(person: Person, chosen: str) -> str:
    """Scoped to the person, so that nobody can use up, or collect the answer to, another's id."""
    return hashlib.sha256(codec.encode([person.by, chosen])).hexdigest()[:32]


class Console:
    def __init__(self, settings: ConsoleSettings) -> None:
        self.settings = settings
        self.provider = Provider(settings.oidc) if settings.oidc else None
        issuer = settings.oidc.issuer if settings.oidc else "local"
        self.public_sign_in = is_public(issuer)
        self.sessions = Sessions(settings.secret, f"{issuer}\0{settings.connection.prefix}")
        self.clock = AuditClock()
        self._state = TopicFollower(settings.connection, topics.CHANGELOG, StateView)
        self._audit = TopicFollower(settings.connection, topics.AUDIT, AuditHistory, self._set_clock)
        self._ledger = TopicFollower(settings.connection, topics.AUDIT, Ledger, batch_records=_LEDGER_BATCH_RECORDS)
        self._processor = ProcessorWatch(settings.connection)
        self._in_flight = 0
        self.audit_search = asyncio.Lock()
        self.disabled_endpoints: set[str] = set()
        """Those that have told this replica that they are gone."""

    @property
    def state(self) -> StateView:
        return self._state.view

    @property
    def history(self) -> AuditHistory:
        return self._audit.view

    @property
    def ledger(self) -> Ledger:
        return self._ledger.view

    @property
    def ledger_ready(self) -> bool:
        return self._ledger.loaded and not self._ledger.problem

    async def require_ledger(self, wait_s: float) -> None:
        """A sum over part of audit, or over an old view of it, would pass for the whole."""
        deadline = time.monotonic() + wait_s
        while not self.ledger_ready:
            if time.monotonic() > deadline:
                reading = f"The console has added up {self.ledger.share_read:.0%} of audit. Try again in a moment."
                raise Denied(503, self._ledger.problem or reading)
            await asyncio.sleep(0.02)

    @property
    def ready(self) -> bool:
        return self._state.loaded and self._audit.loaded

    def health(self, person: Person | None = None) -> Health:
        """An endpoint's name may tell of a tenant, so only those who see every tenant are given it."""
        gone = sorted(self.disabled_endpoints) if person and person.may("viewer", EVERY_TENANT) else []
        kafka, now_ms = self._state.problem or self._audit.problem, self.clock.now_ms()
        processor = self._processor.problem(self.state, now_ms) if self.ready and not kafka else None
        return Health(self.ready, kafka, processor, from_ms(now_ms), gone)

    def require_ready(self) -> None:
        if not self.ready:
            raise Denied(503, self.health().kafka or "The console is still reading Kafka. Try again in a moment.")

    def link(self, tenant: str, proposal_id: str) -> str:
        return self.settings.url + proposal_path(tenant, proposal_id)

    def quorums(self, entry: ProposalEntry) -> list[Quorum]:
        return self.state.quorums(entry, self.clock.now_ms())

    def person(self, identity: Identity) -> Person:
        groups = self.state.reviewer_groups() if identity.groups is None else identity.groups
        return self.settings.access.person(identity.by, groups, identity.groups_missing, public=self.public_sign_in)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises `SupervisorError` if Kafka or the sign-in provider is not there at the start."""
        await self.settings.connection.partition_count([topics.CHANGELOG, topics.AUDIT, topics.COMMANDS])
        if self.provider is not None:
            await self.provider.discover()
        work = [self._state.run(), self._audit.run(), self._processor.run(), self.settings.access.follow()]
        work.append(self._add_up_audit())
        tasks = [asyncio.create_task(job) for job in (*work, *map(self._keep_up, self.settings.tasks))]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=10)

    def prepare(self, person: Person, fields: dict[str, Any]) -> Command:
        """The command that `fields` describe, in this person's name, if they may send it."""
        for name in ("by", "groups", "created_at"):
            if name in fields:
                raise Denied(400, f"`{name}` is set by the console. Leave it out.")
        chosen = fields.get("id", uuid4().hex)
        if not isinstance(chosen, str) or not chosen:
            raise Denied(400, "`id` must be text.")
        try:
            value, _ = codec.parse(codec.encode(fields | {"id": command_id(person, chosen), "by": person.by}))
            command: Command = codec.convert(value, Command)
        except codec.Unreadable as cause:
            raise Denied(400, f"The command is invalid: {cause}.") from None
        command.created_at = from_ms(self.clock.now_ms())
        ownership.authorize(self.state, self.history, person, command)
        if isinstance(command, Review):
            if command.digest is None:
                raise Denied(400, "A review must give the `digest` of the escalation that was shown.")
            command.groups = person.groups
        if isinstance(command, Adjust) and isinstance(command.amount, bool | str | list | dict):
            raise Denied(400, "`amount` must be a number.")
        return command

    async def send(self, person: Person, fields: dict[str, Any]) -> Answer:
        """Raises `Denied` only if the command was certainly not sent."""
        return (await self.send_all(person, [self.prepare(person, fields)]))[0]

    async def send_all(self, person: Person, commands: Sequence[Command]) -> list[Answer]:
        """The same for commands from `prepare`."""
        # Halts have room of their own, so that a flood of reviews cannot keep one out.
        if self._in_flight >= _MAX_COMMANDS_IN_FLIGHT * (2 if isinstance(commands[0], Halt) else 1):
            raise Denied(503, "Nothing was sent: too many commands are waiting for the processor.")
        settings = self.settings
        self._in_flight += 1
        try:
            answers = await send_commands(
                settings.connection, settings.key, commands, timeout_s=settings.command_timeout_s
            )
        except SupervisorError as error:
            raise Denied(503, f"Nothing was sent. {error.message}") from None
        finally:
            self._in_flight -= 1
        for command, answer in zip(commands, answers, strict=True):
            log.info("%s %s by %r: %s", command.type, command.id, command.by, answer.result)
            self._processor.note(answer, self.state)
        await self.catch_up(place for answer in answers for place in answer.acknowledged.items())
        for command, answer in zip(commands, answers, strict=True):
            if isinstance(command, Review):
                self._add_to_answer(person, command, answer)
        return answers

    async def catch_up(self, records: Iterable[tuple[int, int]]) -> None:
        """Let the views reach these audit records, by partition and `seq`, so that a sender sees a command's effect."""
        deadline = time.monotonic() + _SETTLE_S
        for partition, seq in records:
            while self.ready and time.monotonic() < deadline:
                if min(self.state.next_seq(partition), self.history.next_seq[partition]) > seq:
                    break
                await asyncio.sleep(0.01)

    def _add_to_answer(self, person: Person, review: Review, answer: Answer) -> None:
        if answer.result == "refused" and "is not a reviewer" in answer.reason:
            answer.reason = person.explain(answer.reason)
        # A repeat has no `state`, and must not look finished either.
        if answer.result == "applied" and (answer.state == "escalated" or answer.repeated):
            answer.still_waiting = self.still_waiting(review.tenant, review.proposal)

    def still_waiting(self, tenant: str, proposal_id: str) -> str | None:
        """For whom an open escalation waits, and why."""
        entry = self.state.proposal(tenant, proposal_id)
        if entry is None or entry.escalation is None:
            return None
        quorums = self.quorums(entry)
        short = shortfall(quorums, entry.escalation.votes)
        people = dict.fromkeys(who for q in quorums if q.queue in short for who in q.reviewers or ["any reviewer"])
        needs = f"{lacking(quorums, entry.escalation.votes)} ({', '.join(people)})" if short else "one more approval"
        return f"Nothing has run. It still needs {needs}. Why: {entry.reason}"

    async def _add_up_audit(self) -> None:
        """It can take long, and reviews and halts must not wait for it."""
        while not self.ready:
            await asyncio.sleep(0.05)
        await self._ledger.run()

    def _set_clock(self, history: AuditHistory) -> None:
        if history.last_ms is not None:
            self.clock.observe(history.last_ms)

    async def _keep_up(self, task: Task) -> None:
        while True:
            try:
                return await task(self)
            except Exception:
                log.exception("A background task failed, and starts again in %d s", _RESTART_S)
            await asyncio.sleep(_RESTART_S)
