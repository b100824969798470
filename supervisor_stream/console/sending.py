"""Sending one command and waiting for the processor's answer. It needs nothing of the web app.

Each command gets clients of its own. That costs a few round trips, and in return a halt never waits for a
view to load, and no producer is left behind to deliver a command long after its sender gave up.
"""

import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from supervisor_stream.console.answers import Answer, summarize
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, KafkaFailure, NotAuthorized
from supervisor_stream.kafka.producers import Sender
from supervisor_stream.kafka.reader import Place, Reader
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.commands import Command, Selection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.globs import is_glob
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.signatures import sign_input

TIMEOUT_S = 20.0
"""Longer than the 15 s in which another processor takes over from a dead one."""
_read_record = codec.decoder(AuditRecord).decode


async def send_command(
    connection: Connection, key: Key | None, command: Command, *, timeout_s: float = TIMEOUT_S
) -> Answer:
    """Raises `SupervisorError` only if the command was certainly not sent. With no key it goes unsigned."""
    value = _encode(command)
    signed = sign_input(key, topics.COMMANDS, connection.prefix, value) if key else []
    deadline = asyncio.get_running_loop().time() + timeout_s
    async with AsyncExitStack() as clients:
        try:
            async with asyncio.timeout_at(deadline), connection.explaining():
                count = await connection.partition_count([topics.COMMANDS, topics.AUDIT])
                everywhere = isinstance(command, Selection) and is_glob(command.tenant)
                partitions = list(range(count)) if everywhere else [topics.home_partition(command.tenant, count)]
                reader = await clients.enter_async_context(Reader(connection, fetch_max_wait_ms=200))
                await reader.assign_from_now([Place(topics.AUDIT, partition) for partition in partitions])
                # A command's id makes a copy harmless.
                sender = Sender(connection)
                clients.push_async_callback(sender.close)
                await sender.start()
        except TimeoutError:
            raise BrokerUnreachable(f"Kafka at {connection.broker} did not answer in {timeout_s:g} s.") from None

        if everywhere:
            signed.append((headers.BROADCAST, b"1"))
        tenant = command.tenant.encode()
        records: dict[int, AuditRecord] = {}
        cause = f"The processor did not answer in {timeout_s:g} s."
        try:
            async with asyncio.timeout_at(deadline):
                sends = [sender.send(Place(topics.COMMANDS, p), tenant, value, signed) for p in partitions]
                sent = await asyncio.gather(*sends, return_exceptions=True)
                errors = [error for error in sent if isinstance(error, BaseException)]
                if errors:
                    explained = connection.explain(errors[0])
                    if len(errors) == len(sent) and isinstance(explained, NotAuthorized):
                        raise explained
                    cause = explained.message
                offsets = {copy.partition: copy.offset for copy in sent if not isinstance(copy, BaseException)}
                await _collect(reader, command.id, offsets, records)
        except TimeoutError:
            pass
        except KafkaFailure as failure:
            cause = failure.message
        return summarize(command, partitions, records, cause)


def _encode(command: Command) -> bytes:
    value = codec.encode(replace(command, created_at=command.created_at or datetime.now(UTC)))
    try:
        codec.convert(codec.parse(value)[0], Command)
    except codec.Unreadable as cause:
        raise SupervisorError(f"The command is invalid: {cause}.") from None
    return value


async def _collect(reader: Reader, command_id: str, offsets: dict[int, int], found: dict[int, AuditRecord]) -> None:
    sign = b'"command":' + codec.encode(command_id)
    while len(found) < len(offsets):
        for source, messages in (await reader.poll(1_000)).items():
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
