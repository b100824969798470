"""Sending commands and waiting for the processor's answers. It needs nothing of the web app.

Each call gets clients of its own. That costs a few round trips, and in return a halt never waits for a
view to load, and no producer is left behind to deliver a command long after its sender gave up.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from itertools import chain
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, KafkaFailure, NotAuthorized
from supervisor_stream.kafka.producers import Sender
from supervisor_stream.kafka.reader import Place, Reader
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.audit import AuditRecord, LiveGrants
from supervisor_stream.protocol.commands import Command, Halt, Resume, Selection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.globs import is_glob
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.records import State
from supervisor_stream.protocol.signatures import sign_input

TIMEOUT_S = 20.0
"""Longer than the 15 s in which another processor takes over from a dead one."""
_read_record = codec.decoder(AuditRecord).decode
_LISTED_GRANTS = 100
_LISTED_BLOCKS = 10

_Awaited = dict[tuple[str | None, str | None], dict[int, AuditRecord]]
"""By a command's id and its place in the log: where its audit record goes, by partition."""


class Answer(Struct, kw_only=True):
    """What came of a command. `undetermined` means that it may yet be applied."""

    id: str
    result: Literal["applied", "refused", "undetermined"]
    reason: str
    repeated: bool = False
    state: State | None = None
    """Of the proposal that a `review` or `resolve` was about."""
    still_waiting: str | None = None
    """After a `review` that leaves it escalated: for whom it waits, and why. Only the console fills it in."""
    live_grants: LiveGrants | None = None
    unmatched: list[str] = []
    """A halt's selectors that match nothing that is known."""
    still_blocking: list[str] = []
    """After a `resume`: each halt or stop that still covers some of the same work."""
    acknowledged: dict[int, int] = {}
    """The `seq` of the audit record, by partition."""
    silent: list[int] = []
    """The partitions that did not answer."""


async def send_command(
    connection: Connection, key: Key | None, command: Command, *, timeout_s: float = TIMEOUT_S
) -> Answer:
    """Raises `SupervisorError` only if the command was certainly not sent. With no key it goes unsigned."""
    return (await send_commands(connection, key, [command], timeout_s=timeout_s))[0]


async def send_commands(
    connection: Connection, key: Key | None, commands: Sequence[Command], *, timeout_s: float = TIMEOUT_S
) -> list[Answer]:
    """The same for several, which are sent together and answered one by one."""
    values = [_encode(command) for command in commands]
    deadline = asyncio.get_running_loop().time() + timeout_s
    async with AsyncExitStack() as clients:
        try:
            async with asyncio.timeout_at(deadline), connection.explaining():
                count = await connection.partition_count([topics.COMMANDS, topics.AUDIT])
                routes = [_route(command, count) for command in commands]
                reader = await clients.enter_async_context(Reader(connection, fetch_max_wait_ms=200))
                await reader.assign_from_now([Place(topics.AUDIT, partition) for partition in set(chain(*routes))])
                # A command's id makes a copy harmless.
                sender = Sender(connection)
                clients.push_async_callback(sender.close)
                await sender.start()
        except TimeoutError:
            raise BrokerUnreachable(f"Kafka at {connection.broker} did not answer in {timeout_s:g} s.") from None

        async def send(number: int, partition: int) -> None:
            command, value = commands[number], values[number]
            signed = sign_input(key, topics.COMMANDS, connection.prefix, value) if key else []
            if _is_for_many_tenants(command):
                signed.append((headers.BROADCAST, b"1"))
            copy = await sender.send(Place(topics.COMMANDS, partition), command.tenant.encode(), value, signed)
            # The id is not enough: someone else's input could claim it, and be refused.
            awaited[command.id, f"{topics.COMMANDS}/{partition}/{copy.offset}"] = records[number]

        records: list[dict[int, AuditRecord]] = [{} for _ in commands]
        awaited: _Awaited = {}
        cause = f"The processor did not answer in {timeout_s:g} s."
        try:
            async with asyncio.timeout_at(deadline):
                sends = [send(number, partition) for number, route in enumerate(routes) for partition in route]
                if errors := [error for error in await asyncio.gather(*sends, return_exceptions=True) if error]:
                    explained = connection.explain(errors[0])
                    if not awaited and isinstance(explained, NotAuthorized):
                        raise explained
                    cause = explained.message
                await _collect(reader, awaited)
        except TimeoutError:
            pass
        except KafkaFailure as failure:
            cause = failure.message
        return [summarize(*one, cause) for one in zip(commands, routes, records, strict=True)]


def _is_for_many_tenants(command: Command) -> bool:
    return isinstance(command, Selection) and is_glob(command.tenant)


def _route(command: Command, count: int) -> list[int]:
    return list(range(count)) if _is_for_many_tenants(command) else [topics.home_partition(command.tenant, count)]


def _encode(command: Command) -> bytes:
    value = codec.encode(replace(command, created_at=command.created_at or datetime.now(UTC)))
    try:
        codec.convert(codec.parse(value)[0], Command)
    except codec.Unreadable as cause:
        raise SupervisorError(f"The command is invalid: {cause}.") from None
    return value


async def _collect(reader: Reader, awaited: _Awaited) -> None:
    while awaited:
        for place, messages in (await reader.poll(1_000)).items():
            for message in messages:
                if message.value and b'"command":' in message.value:
                    try:
                        record = _read_record(message.value)
                    except msgspec.DecodeError:
                        continue
                    if (found := awaited.pop((record.command, record.source), None)) is not None:
                        found[place.partition] = record


def summarize(command: Command, partitions: list[int], records: Mapping[int, AuditRecord], cause: str) -> Answer:
    """One answer from every partition's audit record. `cause` says why any records are missing."""
    answer = Answer(id=command.id, result="undetermined", reason="")
    answer.acknowledged = {partition: record.seq for partition, record in sorted(records.items())}
    answer.silent = [partition for partition in partitions if partition not in records]
    answer.live_grants = _all_live_grants([record.live_grants for record in records.values() if record.live_grants])
    applied = [record for record in records.values() if record.result == "applied"]
    if answer.silent:
        so_far = f" {len(applied)} of {len(partitions)} partitions have applied it." if records else ""
        answer.reason = f"{cause}{so_far} The command may still take effect."
        return answer

    answer.repeated = all(record.repeated for record in records.values())
    answer.still_blocking = sorted({phrase for record in records.values() for phrase in record.still_blocking})
    refusals = [record for record in records.values() if record.result != "applied"]
    if applied and isinstance(command, Resume):
        # A halt that had reached only some partitions is gone once those have lifted it.
        refusals = [record for record in refusals if not record.reason.startswith("No halt")]
    if refusals:
        so_far = f"Only {len(applied)} of {len(partitions)} partitions applied it. " if applied else ""
        answer.result, answer.reason, answer.state = "refused", so_far + refusals[0].reason, refusals[0].state
        return answer

    answer.result, answer.reason, answer.state = "applied", applied[0].reason, applied[0].state
    # A partition knows only its own tenants, so a name is unknown only if all of them say so.
    answer.unmatched = [name for name in applied[0].unmatched if all(name in other.unmatched for other in applied)]
    if len(partitions) > 1:
        answer.reason = _halted(command, answer, applied) if isinstance(command, Halt) else _lifted(answer)
    return answer


def _halted(halt: Halt, answer: Answer, applied: list[AuditRecord]) -> str:
    if answer.unmatched:
        # Nothing can be known within a tenant that is not.
        names = ["tenant"] if "tenant" in answer.unmatched else answer.unmatched
        named = " and ".join(f"the {name} `{getattr(halt, name)}`" for name in names)
        return f"The halt is in force, but {named} match{'es' * (len(names) == 1)} nothing that is known."
    if any(record.repeated for record in applied):
        return "Halted."  # a repeat does not tell of grants again
    if answer.live_grants and answer.live_grants.count:
        return f"Halted. Matching grants that are recalled, unless they have started: {answer.live_grants.count:,}."
    return "Halted. No matching grant is out."


def _lifted(answer: Answer) -> str:
    blocks = answer.still_blocking
    more = "; and more" if len(blocks) > _LISTED_BLOCKS else ""
    return "The halt is lifted." + (f" Still blocked by {'; '.join(blocks[:_LISTED_BLOCKS])}{more}." if blocks else "")


def _all_live_grants(parts: list[LiveGrants]) -> LiveGrants | None:
    if not parts:
        return None
    grants = sorted((grant for part in parts for grant in part.grants), key=lambda g: g.expires_at, reverse=True)
    return LiveGrants(
        count=sum(part.count for part in parts),
        last_expires_at=max((part.last_expires_at for part in parts if part.last_expires_at), default=None),
        grants=grants[:_LISTED_GRANTS],
    )
