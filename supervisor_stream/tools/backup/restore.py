"""`state import` and `state accept-loss`. Each leaves a note on audit."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import UNSET

from supervisor_stream.core.entries import (
    ENDINGS,
    HALTS,
    PARTITION_KEY,
    POLICY_KEY,
    PROPOSAL,
    REFUSALS,
    EndingsEntry,
    HaltsEntry,
    PartitionEntry,
    PolicyEntry,
    ProposalEntry,
    RefusalsEntry,
    kind_and_tenant,
)
from supervisor_stream.core.state import PartitionState
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import parts
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.times import spell, to_ms
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.backup.catch_up import PartitionRestore, RestoreReport
from supervisor_stream.tools.backup.export import ExportedEntry, StateExport, read_export
from supervisor_stream.tools.backup.partitions import Rewrite, StateReader, StoredPartition, reading_state, rewrite

_NOT_THE_LAST_WORD = "the export was made beside running processors, and what they did next is not on this audit log"


@dataclass(slots=True)
class Imported(RestoreReport):
    entries: int
    tenants: int
    partitions: int


async def import_state(
    connection: Connection, path: Path, keyring: Keyring | None, *, by: str, replace: bool
) -> Imported:
    """Each tenant's entries go to its home partition, and are brought up to date from audit."""
    export = read_export(path)
    header, entries = export.header, {line.key.encode(): bytes(line.value) for line in export.lines}
    PartitionState(entries)  # refuses entries that are unreadable or of a newer format
    exported = spell(to_ms(header.exported_at))
    reason = f"{by} imported the state that was exported at {exported}."
    details = {"note": "import", "by": by, "sha256": export.sha256, "exported_at": exported, "prefix": header.prefix}
    checkpoints = {line.partition: line.checkpoint for line in export.lines if line.checkpoint}

    async with reading_state(connection) as reader:
        reader.require_equal_partition_counts()
        await reader.require_no_processors()
        in_place = (header.prefix, header.partitions) == (connection.prefix, reader.partitions)
        restores = []
        for partition, data in enumerate(_entries_by_partition(export, entries, reader.partitions, in_place=in_place)):
            found = await reader.read(partition)
            if not replace and found.state.data.keys() - {PARTITION_KEY, POLICY_KEY}:
                raise SupervisorError(
                    f"Partition {partition} already has state. Nothing was written.",
                    fix="import under a new prefix, or pass --replace to discard what is there",
                )
            checkpoint = checkpoints.get(partition) if in_place else None
            restores.append(restore := PartitionRestore(reader, keyring, found, data, checkpoint, export.sha256))
            await restore.read_audit()

        # A move that was interrupted has already reached some partitions.
        moving = all(restore.unused or restore.catch_up.moved for restore in restores)
        tenants = {kind_and_tenant(key)[1] for key in entries} - {EVERY_TENANT}
        done = Imported(len(export.lines), len(tenants), reader.partitions)

        def finish(restore: PartitionRestore, now_ms: int) -> Rewrite:
            if not (moving and restore.unused) or restore.catch_up.reached:
                return restore.finish(done, now_ms, reason, details)
            if header.processors:
                restore.catch_up.distrust(_NOT_THE_LAST_WORD)
            return restore.finish_move(done, now_ms, reason, details)

        await rewrite(reader, range(reader.partitions), lambda now_ms: [finish(each, now_ms) for each in restores])
        return done


def _entries_by_partition(
    export: StateExport, entries: dict[bytes, bytes], partitions: int, *, in_place: bool
) -> list[dict[bytes, bytes]]:
    """`in_place` gives each partition its own copy of a shared entry, which its audit records go on from."""
    states: list[dict[bytes, bytes]] = [{} for _ in range(partitions)]
    for key, value in entries.items():
        kind, tenant = kind_and_tenant(key)
        if tenant != EVERY_TENANT:
            leaves_replies = kind == PROPOSAL and not in_place and b'"partition":' in value
            states[home_partition(tenant, partitions)][key] = _without_old_replies(value) if leaves_replies else value
    shared: defaultdict[bytes, list[ExportedEntry]] = defaultdict(list)
    for line in export.lines:
        if kind_and_tenant(key := line.key.encode())[1] == EVERY_TENANT:
            shared[key].append(line)
    for key, copies in shared.items():
        # Copies come in the order of their partitions, so where none is missing they need no numbers.
        owners = range(partitions) if len(copies) == partitions else [copy.partition for copy in copies]
        if in_place and None not in owners:
            for owner, copy in zip(owners, copies, strict=True):
                states[owner or 0][key] = bytes(copy.value)
        else:
            merged = _merged(key, [bytes(copy.value) for copy in copies])
            for state in states:
                state[key] = merged
    return states


def _without_old_replies(value: bytes) -> bytes:
    """`replies` does not move. The new one lacks the large results, and may lack a listener's partition."""
    entry = decoder(ProposalEntry).decode(value)
    if entry.listener is not None:
        entry.listener.partition = None
    for result in entry.results:
        if result.parts is not UNSET:
            result.result, result.parts = parts.note("it stayed behind when the deployment moved"), UNSET
    return encode(entry)


def _merged(key: bytes, values: list[bytes]) -> bytes:
    """Partitions may disagree, if a change had reached only some. Whatever any of them forbade stays forbidden."""
    kind = kind_and_tenant(key)[0]
    if key == PARTITION_KEY:
        latest = max(map(decoder(PartitionEntry).decode, values), key=lambda entry: entry.now_ms)
        latest.prev = ""  # no one chain goes on from it
        return encode(latest)
    if key == POLICY_KEY:
        policies = sorted(map(decoder(PolicyEntry).decode, values), key=lambda p: (p.written_ms, p.forgotten_before_ms))
        policies[-1].budgets = {name: shape for policy in policies for name, shape in policy.budgets.items()}
        policies[-1].forgotten_before_ms = max(policy.forgotten_before_ms for policy in policies)
        return encode(policies[-1])
    if kind == HALTS:
        first, *others = map(decoder(HaltsEntry).decode, values)
        halts = {(h.tenant, h.agent, h.run, h.action): h for entry in (*others, first) for h in entry.halts}
        first.halts = list(halts.values())
        return encode(first)
    if kind == ENDINGS:
        entries = sorted(map(decoder(EndingsEntry).decode, values), key=lambda entry: entry.due_ms or 0)
        entries[0].ids = {digest: ending for entry in entries for digest, ending in entry.ids.items()}
        return encode(entries[0])
    if kind == REFUSALS:
        return max(values, key=lambda value: decoder(RefusalsEntry).decode(value).created_ms)
    return values[0]


@dataclass(slots=True)
class Accepted(RestoreReport):
    accepted: list[str] = field(default_factory=list)
    """What had been lost."""


async def accept_loss(connection: Connection, keyring: Keyring | None, *, by: str, why: str) -> Accepted:
    """Rebuild from audit what can be, and go on without the rest. A partition that is whole is left alone."""
    async with reading_state(connection) as reader:
        reader.require_equal_partition_counts()
        await reader.require_no_processors()
        done, restores = Accepted(), []
        for partition in range(reader.partitions):
            found = await reader.read_and_check(partition)
            if (checkpoint := found.state.checkpoint) and checkpoint.partitions != reader.partitions:
                raise SupervisorError(
                    f"The state was built for {checkpoint.partitions} partitions, not {reader.partitions}.",
                    fix="nothing need be lost: move it to a new prefix with `state export` and `state import`",
                )
            if loss := found.state_loss or found.input_loss:
                done.accepted.append(loss.message)
                restores.append(await _restore_from_changelog(reader, keyring, found))

        def finish(restore: PartitionRestore, lost: str, now_ms: int) -> Rewrite:
            details = {"note": "accept-loss", "by": by, "why": why, "lost": lost}
            go_on = restore.finish if restore.found.state_loss else restore.finish_without_inputs
            return go_on(done, now_ms, f"{by} accepted a loss: {why}", details)

        await rewrite(
            reader,
            [restore.found.partition for restore in restores],
            lambda now_ms: [finish(*each, now_ms) for each in zip(restores, done.accepted, strict=True)],
        )
        return done


async def _restore_from_changelog(
    reader: StateReader, keyring: Keyring | None, found: StoredPartition
) -> PartitionRestore:
    stored, checkpoint = found.state.data, found.state.checkpoint
    if checkpoint is not None and checkpoint.keys == len(stored):
        # At most its end is missing, so it is a whole state of an earlier time.
        restore = PartitionRestore(reader, keyring, found, dict(stored), checkpoint)
    else:
        PartitionState(stored)  # refuses entries that are unreadable or of a newer format
        restore = PartitionRestore(reader, keyring, found, {}, checkpoint, survivors=stored)
    if found.state_loss:
        await restore.read_audit()
    return restore
