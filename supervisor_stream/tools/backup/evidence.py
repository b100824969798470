"""Reading a partition's audit records into a catch-up: those that the processor's signatures vouch for."""

from collections.abc import Mapping
from dataclasses import dataclass

from supervisor_stream.core.catchup import CatchUp
from supervisor_stream.tools.audit.chain import ChainRecord, RecordPosition, SignatureCheck
from supervisor_stream.tools.audit.log import Log


@dataclass(slots=True)
class _Run:
    """Records that each name the hash of the one before."""

    signatures: SignatureCheck
    records: int = 0


async def present(audit: Log, partition: int, public_keys: Mapping[int, bytes] | None, catch_up: CatchUp) -> None:
    """A signature comes after what it vouches for, so the log is read twice. Unsigned, there is only the chain."""
    doubtful = [] if public_keys is None else await _unvouched(audit, partition, public_keys)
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


async def _unvouched(audit: Log, partition: int, public_keys: Mapping[int, bytes]) -> list[range]:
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
