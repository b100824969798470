"""`state import`: each tenant's entries go to its home under the new partition count."""

from dataclasses import dataclass
from pathlib import Path

from supervisor_stream.backup.file import read_export
from supervisor_stream.backup.rewrite import Rewrite, rewrite
from supervisor_stream.backup.survey import surveying
from supervisor_stream.core.entries import (
    HALTS,
    PARTITION_KEY,
    POLICY_KEY,
    HaltsEntry,
    PartitionEntry,
    PolicyEntry,
    key_of,
    kind_and_tenant,
)
from supervisor_stream.core.state import State
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.protocol.times import spell, to_ms
from supervisor_stream.protocol.topics import home_partition

_HALTS_KEY = key_of(HALTS, EVERY_TENANT)


@dataclass(slots=True)
class Imported:
    entries: int
    tenants: int
    partitions: int


async def import_state(
    connection: Connection, path: Path, notary: Notary | None, *, by: str, replace: bool
) -> Imported:
    header, entries, digest = read_export(path)
    State(dict(entries))  # refuses entries that are unreadable or of a newer format
    exported = spell(to_ms(header.exported_at))
    reason = f"{by} imported the state that was exported at {exported}."
    details = {"note": "import", "by": by, "sha256": digest, "exported_at": exported, "prefix": header.prefix}

    async with surveying(connection) as survey:
        survey.require_equal_partition_counts()
        await survey.require_no_processors()
        rewrites = []
        for partition, data in enumerate(_deal(entries, survey.partitions)):
            found = await survey.read(partition)
            if not replace and found.state.data.keys() - {PARTITION_KEY, POLICY_KEY}:
                raise SupervisorError(
                    f"Partition {partition} already has state. Nothing was written.",
                    fix="import under a new prefix, or pass --replace to discard what is there",
                )
            # Where anything has been judged, judging it again could grant it again.
            offsets = found.ends if found.used else found.starts
            rewrites.append(Rewrite(partition, data, found.state.data, offsets, True, reason, details))
        await rewrite(survey, rewrites, notary)
        tenants = {kind_and_tenant(key)[1] for key, _ in entries} - {EVERY_TENANT}
        return Imported(len(entries), len(tenants), survey.partitions)


def _deal(entries: list[tuple[bytes, bytes]], partitions: int) -> list[dict[bytes, bytes]]:
    hands: list[dict[bytes, bytes]] = [{} for _ in range(partitions)]
    copies: dict[bytes, list[bytes]] = {}
    for key, value in entries:
        if (tenant := kind_and_tenant(key)[1]) == EVERY_TENANT:
            copies.setdefault(key, []).append(value)
        else:
            hands[home_partition(tenant, partitions)][key] = value
    shared = {key: _merged(key, values) for key, values in copies.items()}
    return [hand | shared for hand in hands]


def _merged(key: bytes, values: list[bytes]) -> bytes:
    """Partitions may disagree, if a change had reached only some. Whatever any of them forbade stays forbidden."""
    if key == PARTITION_KEY:
        return max(values, key=lambda value: decoder(PartitionEntry).decode(value).now_ms)
    if key == POLICY_KEY:
        policies = sorted(map(decoder(PolicyEntry).decode, values), key=lambda policy: policy.forgotten_before_ms)
        policies[-1].budgets = {name: shape for policy in policies for name, shape in policy.budgets.items()}
        return encode(policies[-1])
    if key == _HALTS_KEY:
        first, *others = map(decoder(HaltsEntry).decode, values)
        halts = {(h.agent, h.run, h.action): h for entry in (*others, first) for h in entry.halts}
        first.halts = list(halts.values())
        return encode(first)
    return values[0]
