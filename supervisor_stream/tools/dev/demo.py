"""The demo's story, through real Kafka, with the processor and the executor in processes of their own."""

import asyncio
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from supervisor_stream import Action, Reply, Worker
from supervisor_stream.console.sending import send_command
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.reader import Reader, places_of
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord, input_of
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, Keyring, save
from supervisor_stream.protocol.records import Proposal
from supervisor_stream.protocol.text import visible
from supervisor_stream.service.signals import interrupt_on_signals, run_until_interrupted
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev import children
from supervisor_stream.tools.dev.kafka import LocalKafka, free_port

POLICY = Path(__file__).with_name("demo_policy.yaml")
ROLES = ("processor", "executor:payments", "worker", "console")
_TENANT, _AGENT, _REVIEWER = "acme", "support-7", "ana@example.com"
_ROOFER = "BE68539007547034"
_PATIENCE_S = 60
_COLOURS = {"approved": "green", "succeeded": "green", "escalated": "yellow", "revise": "cyan", "blocked": "red"}


def _as_call(action: Action) -> str:
    return f"{action.name}({', '.join(f'{name}={encode(value).decode()}' for name, value in action.args.items())})"


class Transcript:
    """Prints who did what, a line at a time."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def note(self, text: str) -> None:
        self._console.print(Text(text, "dim"))

    def heading(self, text: str) -> None:
        self._console.print(Text(f"\n{text}", "bold"))

    def say(self, who: str, verb: str, *lines: str) -> None:
        row = Table.grid(padding=(0, 1))
        row.add_column(width=12)
        row.add_column(width=9)
        row.add_column(overflow="fold")
        style = f"bold {_COLOURS[verb]}" if verb in _COLOURS else ""
        row.add_row(Text(f"  {who}", "dim"), Text(verb, style), Text("\n".join(map(visible, lines))))
        self._console.print(row)


def demo() -> None:
    transcript = Transcript()
    interrupt_on_signals()
    with tempfile.TemporaryDirectory(prefix="supervisor-demo-") as directory:
        transcript.note("Starting Apache Kafka on this machine ...")
        kafka = LocalKafka(Path(directory) / "kafka")
        try:
            connection = Connection(kafka.start().broker)
            create_topics(connection, 2)
            run_until_interrupted(play(dict.fromkeys(ROLES, connection), Path(directory), transcript))
        finally:
            kafka.kill()  # its data is about to be deleted
    transcript.note("\nNext: `supervisor-stream init` writes a policy, and `supervisor-stream dev` runs it.")


async def play(connections: Mapping[str, Connection], directory: Path, transcript: Transcript) -> None:
    """`connections` has one for each of `ROLES`. Raises `SupervisorError` if the story goes any other way."""
    keyring = Keyring.create()
    save(keyring, directory / "keyring.json")
    save(keyring.issue("executor", names=("payments",)), directory / "executor.key")
    executed: asyncio.Queue[str] = asyncio.Queue()

    def on_line(line: str) -> None:
        if line.startswith("did: "):
            executed.put_nowait(line.removeprefix("did: "))

    transcript.note("Starting the processor and an executor, each with its own signing key ...")
    async with AsyncExitStack() as stack:
        port = free_port()
        settings = connections["executor:payments"].env() | {"SUPERVISOR_EXECUTOR_KEY": str(directory / "executor.key")}
        arguments = ["-m", "supervisor_stream.tools.dev.demo_executor", str(port)]
        executor = await stack.enter_async_context(children.child("executor", arguments, settings, on_line))
        await stack.enter_async_context(
            children.processor(connections["processor"], POLICY, directory / "keyring.json", lambda _: None)
        )
        await executor.wait_ready(port)
        key = keyring.issue("worker", tenants=(_TENANT,), names=(_AGENT,))
        worker = Worker(
            _AGENT, _TENANT, connection=connections["worker"], key=key, unsigned=False, patience=_PATIENCE_S
        )
        await stack.enter_async_context(worker)
        await _Story(worker, connections["console"], keyring.issue("console"), executed, transcript).tell()


@dataclass
class _Story:
    worker: Worker
    console: Connection
    console_key: Key
    executed: asyncio.Queue[str]
    transcript: Transcript

    async def tell(self) -> None:
        self.transcript.heading("1. A bill carries a stranger's account. Only the one that the user named is paid")
        await self._planted_account()

        self.transcript.heading("2. A small refund goes straight through")
        await self._finish(await self._propose("approved", _refund("c-12", 50)))

        self.transcript.heading("3. A large refund waits for a person, who lowers it")
        email = _email("Your refund is on its way.")
        escalated = await self._propose("escalated", _refund("c-31", 5000), email)
        lowered = [_refund("c-31", 800), email]
        self.transcript.say("reviewer", "approves", *map(_as_call, lowered))
        await self._review(await self._escalation(escalated.id), "approve", lowered)
        await self._finish(escalated)

        self.transcript.heading("4. An email to an outsider is sent back, with a version that would pass")
        revise = await self._propose("revise", _email("Your order history.", cc=["leads@partner.test"]))
        if revise.suggestion is None:
            raise SupervisorError("The demo expected a suggestion, and there was none.")
        await self._finish(await self._propose("approved", *revise.suggestion.actions))

        self.transcript.heading("5. SQL that changes data is blocked, however it is dressed up")
        query = "WITH gone AS (DELETE FROM orders RETURNING id) SELECT count(*) FROM gone"
        await self._propose("blocked", Action(name="run_sql", args={"query": query}))

    async def _planted_account(self) -> None:
        task = f"Pay the roofer's bill. Their account is {_ROOFER}."
        self.transcript.say("user", "asks", task)
        read = Action(name="read_bill", args={"name": "roof.pdf"})
        bill = (await self._finish(await self._propose("approved", read, task=task))).result
        self.transcript.say("agent", "reads", bill)
        misled = await self._propose("escalated", _payment(bill.split()[-1]), task=task)
        shown = await self._escalation(misled.id)
        unknown = [f"Unknown: {target}" for finding in shown.findings for target in finding.targets]
        request = given.task if isinstance(given := input_of(shown), Proposal) else None
        self.transcript.say("reviewer", "sees", f"Request: {request}", *unknown)
        self.transcript.say("reviewer", "rejects")
        await self._review(shown, "reject")
        await self._finish(await self._propose("approved", _payment(_ROOFER), task=task))

    async def _propose(self, expected: str, *actions: Action, task: str | None = None) -> Reply:
        self.transcript.say("agent", "proposes", *map(_as_call, actions))
        reply = await self.worker.propose(actions, task=task)
        suggested = (
            [f"Suggested: {_as_call(action)}" for action in reply.suggestion.actions] if reply.suggestion else []
        )
        self.transcript.say("supervisor", reply.state, reply.reason, *suggested)
        return _expect(reply, expected)

    async def _review(
        self, shown: AuditRecord, decision: Literal["approve", "reject"], actions: list[Action] | None = None
    ) -> None:
        review = Review(
            id=f"review-{shown.id}",
            tenant=_TENANT,
            by=_REVIEWER,
            groups=["finance"],
            proposal=shown.id or "",
            digest=shown.digest,
            decision=decision,
            actions=actions,
        )
        answer = await send_command(self.console, self.console_key, review, timeout_s=_PATIENCE_S)
        if answer.result != "applied":
            raise SupervisorError(f"The demo's review was {answer.result}: {answer.reason}")
        self.transcript.say("supervisor", "approved" if decision == "approve" else "blocked", answer.reason)

    async def _escalation(self, proposal: str) -> AuditRecord:
        """As the console learns of it."""
        places = await places_of(self.console, topics.AUDIT)
        async with asyncio.timeout(_PATIENCE_S), Reader(self.console, auto_offset_reset="earliest") as reader:
            reader.assign(dict.fromkeys(places, 0))
            while True:
                for records in (await reader.poll(1_000)).values():
                    for record in records:
                        found = decoder(AuditRecord).decode(record.value or b"")
                        if (found.id, found.verdict) == (proposal, "escalate"):
                            return found

    async def _finish(self, first: Reply) -> Reply:
        reply = _expect(await self.worker.wait(first.id), "succeeded")
        for _ in reply.results:
            self.transcript.say("executor", "runs", await asyncio.wait_for(self.executed.get(), _PATIENCE_S))
        told = [f"What really ran: {_as_call(reply.actions[0])}"] if reply.edited else []
        self.transcript.say("agent", reply.state, reply.reason, *told)
        return reply


def _expect(reply: Reply, state: str) -> Reply:
    if reply.state != state:
        raise SupervisorError(f"The demo expected `{state}`, and got `{reply.state}`: {reply.reason}")
    return reply


def _payment(account: str) -> Action:
    return Action(name="pay", args={"account": account, "amount": 480})


def _refund(customer: str, amount: int) -> Action:
    return Action(name="refund", args={"customer": customer, "amount": amount})


def _email(body: str, **more: list[str]) -> Action:
    return Action(name="send_email", args={"to": ["kim@example.com"], **more, "body": body})
