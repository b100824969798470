"""Sending one command and waiting for the processor's answer. It needs nothing of the web app.

Each command gets clients of its own. That costs a few round trips, and in return a halt never waits for a
view to load, and no producer is left behind to deliver a command long after its sender gave up.
"""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from msgspec import Struct
from msgspec.structs import replace

from supervisor_stream.console.clients import running
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.audit import AuditRecord, LiveGrants
from supervisor_stream.protocol.commands import Command
from supervisor_stream.protocol.connection import BrokerUnreachable, Connection, NotAuthorized
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.records import EVERY_TENANT, State
from supervisor_stream.protocol.signatures import sign_input

TIMEOUT_S = 20.0
"""Longer than the 15 s in which another processor takes over from a dead one."""
_LISTED_GRANTS = 100
_read_record = codec.decoder(AuditRecord).decode


class Answer(Struct, kw_only=True):
    """What came of a command. `undetermined` means that it may yet be applied."""

    id: str
    result: Literal["applied", "refused", "undetermined"]
    reason: str
    repeated: bool = False
    state: State | None = None
    """Of the proposal that a `review` or `resolve` was about."""
    live_grants: LiveGrants | None = None
    acknowledged: dict[int, int] = {}
    """The `seq` of the audit record, by partition."""
    silent: list[int] = []
    """The partitions that did not answer."""


async def send_command(
    connection: Connection, key: Key | None, command: Command, *, timeout_s: float = TIMEOUT_S
) -> Answer:
    """Raises `SupervisorError` only if the command was certainly not sent. With no key it goes unsigned."""
    value = _encode(command)
    marks = sign_input(key, topics.COMMANDS, connection.prefix, value) if key else []
    deadline = asyncio.get_running_loop().time() + timeout_s
    async with AsyncExitStack() as clients:
        try:
            async with asyncio.timeout_at(deadline), connection.explaining():
                count = await connection.partition_count([topics.COMMANDS, topics.AUDIT])
                everywhere = command.tenant == EVERY_TENANT
                partitions = list(range(count)) if everywhere else [topics.home_partition(command.tenant, count)]
                consumer = await clients.enter_async_context(running(connection.consumer(fetch_max_wait_ms=200)))
                await _listen_from_now(consumer, connection.names.topic(topics.AUDIT), partitions)
                # A command's id makes a copy harmless, and an idempotent producer would retry for ever.
                producer = connection.producer(enable_idempotence=False, acks="all")
                await clients.enter_async_context(running(producer))
        except TimeoutError:
            raise BrokerUnreachable(f"Kafka at {connection.broker} did not answer in {timeout_s:g} s.") from None

        if everywhere:
            marks.append((headers.BROADCAST, b"1"))
        topic, tenant = connection.names.topic(topics.COMMANDS), command.tenant.encode()
        records: dict[int, AuditRecord] = {}
        cause = f"The processor did not answer in {timeout_s:g} s."
        try:
            async with asyncio.timeout_at(deadline):
                sends = [producer.send_and_wait(topic, value, tenant, p, headers=marks) for p in partitions]
                sent = await asyncio.gather(*sends, return_exceptions=True)
                errors = [error for error in sent if isinstance(error, BaseException)]
                if errors:
                    explained = connection.explain(errors[0])
                    if len(errors) == len(sent) and isinstance(explained, NotAuthorized):
                        raise explained
                    cause = explained.message
                offsets = {copy.partition: copy.offset for copy in sent if not isinstance(copy, BaseException)}
                await _collect(consumer, command.id, offsets, records)
        except TimeoutError:
            pass
        except KafkaError as error:
            cause = connection.explain(error).message
        return summarize(command.id, partitions, records, cause)


def summarize(command_id: str, partitions: list[int], records: Mapping[int, AuditRecord], cause: str) -> Answer:
    """One answer from each partition's. `cause` says why any are missing."""
    answer = Answer(id=command_id, result="undetermined", reason="")
    answer.acknowledged = {partition: record.seq for partition, record in sorted(records.items())}
    answer.silent = [partition for partition in partitions if partition not in records]
    answer.live_grants = _all_live_grants([record.live_grants for record in records.values() if record.live_grants])
    applied = [record for record in records.values() if record.result == "applied"]
    if answer.silent:
        so_far = f" {len(applied)} of {len(partitions)} partitions have applied it." if records else ""
        answer.reason = f"{cause}{so_far} The command may still take effect."
        return answer

    refusal = next((record for record in records.values() if record.result != "applied"), None)
    record = refusal or applied[0]
    answer.result, answer.reason, answer.state = "refused" if refusal else "applied", record.reason, record.state
    answer.repeated = all(record.repeated for record in records.values())
    if refusal and applied:
        answer.reason = f"Only {len(applied)} of {len(partitions)} partitions applied it. {refusal.reason}"
    elif not refusal and len(partitions) > 1 and answer.live_grants and answer.live_grants.last_expires_at:
        last = answer.live_grants.last_expires_at.isoformat(timespec="seconds").replace("+00:00", "Z")
        count = answer.live_grants.count
        answer.reason = f"Halted. Matching grants that may still run: {count:,}; the last expires at {last}."
    elif not refusal:
        # A repeated halt has only its first reasons to tell of live grants, and the longest is one that does.
        answer.reason = max((record.reason for record in applied), key=len)
    return answer


def _encode(command: Command) -> bytes:
    value = codec.encode(replace(command, created_at=command.created_at or datetime.now(UTC)))
    try:
        codec.convert(codec.parse(value)[0], Command)
    except codec.Unreadable as cause:
        raise SupervisorError(f"The command is invalid: {cause}.") from None
    return value


async def _listen_from_now(consumer: Any, topic: str, partitions: list[int]) -> None:
    assigned = [TopicPartition(topic, partition) for partition in partitions]
    consumer.assign(assigned)
    for partition, offset in (await consumer.end_offsets(assigned)).items():
        consumer.seek(partition, offset)


async def _collect(consumer: Any, command_id: str, offsets: dict[int, int], found: dict[int, AuditRecord]) -> None:
    sign = b'"command":' + codec.encode(command_id)
    while len(found) < len(offsets):
        for source, messages in (await consumer.getmany(timeout_ms=1_000)).items():
            # The id is not enough: someone else's input could claim it, and be refused.
            ours = f"{topics.COMMANDS}/{source.partition}/{offsets.get(source.partition)}"
            for message in messages:
                if message.value and sign in message.value:
                    try:
                        record = _read_record(message.value)
                    except msgspec.DecodeError:
                        continue
                    if record.command == command_id and record.source == ours:
                        found[source.partition] = record


def _all_live_grants(parts: list[LiveGrants]) -> LiveGrants | None:
    if not parts:
        return None
    grants = sorted((grant for part in parts for grant in part.grants), key=lambda g: g.expires_at, reverse=True)
    return LiveGrants(
        count=sum(part.count for part in parts),
        last_expires_at=max((part.last_expires_at for part in parts if part.last_expires_at), default=None),
        grants=grants[:_LISTED_GRANTS],
    )
