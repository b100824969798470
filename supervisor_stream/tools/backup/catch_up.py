"""Bringing one partition's state up to date from audit, and finding the inputs with which judging goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from supervisor_stream.core import Vault
from supervisor_stream.core.catchup import CatchUp
from supervisor_stream.core.entries import PARTITION_KEY
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.tools.audit.chain import ChainRecord, RecordPosition, SignatureCheck
from supervisor_stream.tools.audit.log import Log
from supervisor_stream.tools.audit.topic import AuditTopic
from supervisor_stream.tools.backup.partitions import Rewrite, StateReader, StoredPartition


@dataclass(slots=True, kw_only=True)
class RestoreReport:
    followed: int = 0
    """Audit records that were applied."""
    blocked: int = 0
    """Open proposals that could not be rebuilt."""
    halted: dict[int, str] = field(default_factory=dict)
    """By partition: why."""


class PartitionRestore:
    def __init__(
        self,
        reader: StateReader,
        keyring: Keyring | None,
        found: StoredPartition,
        data: dict[bytes, bytes],
        checkpoint: Checkpoint | None,
        sha256: str | None = None,
        survivors: dict[bytes, bytes] | None = None,
    ) -> None:
        """`data` is a whole state from some earlier time, and `checkpoint` says which inputs it reflects."""
        self.found, self._reader, self._checkpoint = found, reader, checkpoint
        self._keyring, self._survivors = keyring, survivors
        vault = Vault(keyring.state_secret if keyring else b"")
        self.catch_up = CatchUp(
            data, partition=found.partition, partitions=reader.partitions, vault=vault, sha256=sha256
        )
        self._audit_expired = False

    async def read_audit(self) -> None:
        audit, partition = AuditTopic(self._reader.connection), self.found.partition
        self._audit_expired = partition in (await audit.extent()).expired
        await _add_signed_records(
            audit, partition, self._keyring.public_keys() if self._keyring else None, self.catch_up
        )

    @property
    def unused(self) -> bool:
        """Whether nothing shows that an input was ever judged here."""
        found, checkpoint = self.found, self._checkpoint
        judged = any(lineage and offset for offset, lineage in found.history.group_offsets.values())
        exported_here = checkpoint is not None and not all(map(self._is_another_log, topics.INPUTS))
        return not (self.catch_up.used or self._audit_expired or judged or exported_here)

    def finish(self, report: RestoreReport, now_ms: int, reason: str, details: dict[str, Any]) -> Rewrite:
        """Once audit has been read."""
        self.catch_up.conclude(self.found.state.data.get(PARTITION_KEY), never_used=self.unused)
        offsets = {topic: self._next_input(topic) for topic in topics.INPUTS}
        return self._reopen(report, now_ms, reason, details, offsets)

    def finish_move(self, report: RestoreReport, now_ms: int, reason: str, details: dict[str, Any]) -> Rewrite:
        """Into an unused deployment, where there is nothing to catch up with."""
        return self._reopen(report, now_ms, reason, details | {"moved": not self.catch_up.doubt}, self.found.starts)

    def finish_without_inputs(
        self, report: RestoreReport, now_ms: int, reason: str, details: dict[str, Any]
    ) -> Rewrite:
        """The state is the latest, and judging goes on with the first input that is left."""
        assert self._checkpoint is not None
        self.catch_up.take_as_it_is()
        starts, ends = self.found.starts, self.found.ends
        offsets = {
            topic: starts[topic] if self._is_another_log(topic) else min(max(offset, starts[topic]), ends[topic])
            for topic, offset in self._checkpoint.offsets.items()
        }
        return replace(self._reopen(report, now_ms, reason, details, offsets), replaces=False)

    def _reopen(
        self, report: RestoreReport, now_ms: int, reason: str, details: dict[str, Any], offsets: dict[str, int]
    ) -> Rewrite:
        catch_up, found = self.catch_up, self.found
        notary = Notary(self._keyring, self._reader.connection.prefix) if self._keyring else None
        engine = catch_up.reopen(now_ms, reason, details | {"offsets": offsets}, notary, self._survivors)
        report.followed += catch_up.followed
        report.blocked += catch_up.blocked
        if catch_up.doubt:
            report.halted[found.partition] = catch_up.doubt
        return Rewrite(engine, found.state.data, offsets, self._checkpoint.revocations if self._checkpoint else None)

    def _is_another_log(self, topic: str) -> bool:
        known = self._checkpoint.topic_ids.get(topic) if self._checkpoint else None
        return known not in (None, self._reader.facts[topic].id)

    def _next_input(self, topic: str) -> int:
        catch_up, found = self.catch_up, self.found
        start, end = found.starts[topic], found.ends[topic]
        if catch_up.doubt and topic == topics.PROPOSALS:
            return end  # the state may not know an id that was granted
        known = [catch_up.offsets[topic]] if topic in catch_up.offsets else []
        if self._checkpoint is not None and not (catch_up.moved or catch_up.reopened):
            if not self._is_another_log(topic):
                known.append(self._checkpoint.offsets[topic])
            elif catch_up.reached:
                return start  # it was created again, and no processor judges that without a restore
        # The group's offsets also count inputs that were only forwarded. In doubt, commands and outcomes that audit
        # does not show are judged again: that brings halts back, and nothing that was open can be granted.
        if not catch_up.doubt and topic in found.history.group_offsets:
            known.append(found.history.group_offsets[topic][0])
        if not known and topic == topics.PROPOSALS and not catch_up.whole_history:
            return end
        if (offset := max([start, *known])) > end:
            catch_up.distrust(f"the topic `{topic}` has lost its end, so what was sent to it since is skipped", 0)
        return min(offset, end)


@dataclass(slots=True)
class _Run:
    """Records that each name the hash of the one before."""

    signatures: SignatureCheck
    records: int = 0


async def _add_signed_records(
    audit: Log, partition: int, public_keys: Mapping[int, bytes] | None, catch_up: CatchUp
) -> None:
    """A signature comes after the records that it covers, so the log is read twice. With no keys, all are added."""
    doubtful = [] if public_keys is None else await _unsigned_positions(audit, partition, public_keys)
    doubtful.reverse()
    position = 0
    async for records in audit.read([partition]):
        for stored in records:
            while doubtful and position >= doubtful[-1].stop:
                doubtful.pop()
            if doubtful and position in doubtful[-1]:
                catch_up.pass_over()
            else:
                catch_up.add(stored.value)
            position += 1


async def _unsigned_positions(audit: Log, partition: int, public_keys: Mapping[int, bytes]) -> list[range]:
    """By position in the log: the end of each run, after its last good signature."""
    prefix = (await audit.extent()).prefix
    found: list[range] = []
    run, position, prev = None, 0, None

    def close(run: _Run | None) -> None:
        if run is not None:
            run.signatures.end_run(must_be_signed=False)
            if left := run.records - run.signatures.vouched:
                found.append(range(position - left, position))

    async for records in audit.read([partition]):
        for stored in records:
            record = ChainRecord.of(stored)
            if run is None or record.prev != prev:
                close(run)
                run = _Run(SignatureCheck(partition, public_keys, prefix))
            run.signatures.add(record, RecordPosition(record.seq, stored.offset, record.hash))
            run.records += 1
            position, prev = position + 1, record.hash
    close(run)
    return found
