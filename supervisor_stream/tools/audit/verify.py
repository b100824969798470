"""`audit verify`: checking every chain of a log, and saying what was found."""

from collections.abc import Iterator, Mapping
from contextlib import aclosing
from pathlib import Path

import msgspec
from msgspec import Struct

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import decode_text
from supervisor_stream.tools.audit.chain import ChainCheck, ChainHead, ChainNotice, Fault
from supervisor_stream.tools.audit.log import BrokenExport, Log, LogSelection, Progress
from supervisor_stream.tools.audit.wording import counted, selection_text, table

HEADS_FORMAT = 1


class SavedHeads(Struct, kw_only=True):
    """Kept so that a later check can tell whether a tail was cut off."""

    version: int
    prefix: str
    heads: list[ChainHead]

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def load_heads(path: Path) -> SavedHeads:
    try:
        heads = msgspec.json.decode(decode_text(path.read_bytes()), type=SavedHeads)
    except OSError as error:
        raise SupervisorError(
            f"Cannot read the heads in {path}: {error.strerror}.", fix="the first time, give only --save-heads"
        ) from None
    except ValueError as error:
        raise SupervisorError(f"{path} is not a list of heads: {error}.", fix="use what --save-heads wrote") from None
    if heads.version > HEADS_FORMAT:
        raise SupervisorError(f"{path} has format {heads.version}.", fix="upgrade supervisor-stream")
    return heads


class ChainSummary(Struct, kw_only=True):
    partition: int
    records: int
    vouched: int
    """How many of them a signature was shown to vouch for."""
    first_seq: int | None
    head: ChainHead | None


class Verification(Struct, kw_only=True):
    intact: bool
    """No fault was found."""
    complete: bool
    """And a signature vouches for every record, from the very first, with no notice."""
    source: str
    prefix: str
    selection: LogSelection
    signatures_checked: bool
    heads_checked: bool
    records: int
    vouched: int
    faults: list[Fault]
    """The first of each partition, and then the export's own."""
    notices: list[ChainNotice]
    chains: list[ChainSummary]

    def heads(self, earlier: SavedHeads | None = None) -> SavedHeads:
        """A partition with no records here keeps its earlier head."""
        found = {head.partition: head for head in earlier.heads} if earlier else {}
        found |= {chain.partition: chain.head for chain in self.chains if chain.head}
        return SavedHeads(version=HEADS_FORMAT, prefix=self.prefix, heads=[found[number] for number in sorted(found)])


async def verify(
    log: Log,
    public_keys: Mapping[int, bytes] | None,
    heads: SavedHeads | None = None,
    *,
    prefix: str | None = None,
    progress: Progress | None = None,
) -> Verification:
    """`prefix` is the deployment that the log must be from. By default an export's header is believed."""
    extent = await log.extent()
    for claim, expected in (("--prefix is", prefix), ("the heads were saved from", heads.prefix if heads else None)):
        if expected not in (None, extent.prefix):
            raise SupervisorError(f"The prefix of {log.name} is {extent.prefix!r}, but {claim} {expected!r}.")
    saved = {head.partition: head for head in heads.heads} if heads else {}
    numbers = sorted({*range(extent.partitions), *saved})
    chains = {number: ChainCheck(number, extent, public_keys, saved.get(number)) for number in numbers}

    broken = None
    try:
        async with aclosing(log.read(progress=progress)) as lists:
            async for batch in lists:
                add = chains[batch[0].partition].add
                for stored in batch:
                    add(stored)
    except BrokenExport as error:
        broken = Fault("truncated" if error.truncated else "damaged", error.message)
    for chain in chains.values():
        chain.finish(cut_short=broken is not None and broken.kind == "truncated")

    faults = [fault for fault in (*(chain.fault for chain in chains.values()), broken) if fault]
    notices = [notice for chain in chains.values() for notice in chain.notices]
    records, vouched = sum(chain.records for chain in chains.values()), sum(chain.vouched for chain in chains.values())
    return Verification(
        intact=not faults,
        complete=not (faults or notices or extent.selection) and vouched == records,
        source=log.name,
        prefix=extent.prefix,
        selection=extent.selection,
        signatures_checked=public_keys is not None,
        heads_checked=heads is not None,
        records=records,
        vouched=vouched,
        faults=faults,
        notices=notices,
        chains=[
            ChainSummary(
                partition=c.partition, records=c.records, vouched=c.vouched, first_seq=c.first_seq, head=c.head
            )
            for c in chains.values()
        ],
    )


def describe(found: Verification) -> Iterator[str]:
    rows = [("partition", "records", "first", "head", "head's SHA-256")]
    for chain in found.chains:
        first = "-" if chain.first_seq is None else str(chain.first_seq)
        seq, digest = (str(chain.head.seq), chain.head.hash) if chain.head else ("-", "-")
        rows.append((str(chain.partition), f"{chain.records:,}", first, seq, digest))
    yield from table(rows, left=0)
    yield ""
    for notice in found.notices:
        at = "" if notice.seq is None else f", record {notice.seq}"
        yield f"NOTICE {notice.kind}: partition {notice.partition}{at}. {notice.message}"
    for fault in found.faults:
        where = "" if fault.partition is None else f"partition {fault.partition}. "
        yield f"FAULT {fault.kind}: {where}{fault.message}"
    if found.notices or found.faults:
        yield ""
    yield from _conclusion(found)


def _conclusion(found: Verification) -> Iterator[str]:
    size = f"{counted(found.records, 'record')} of {found.source}"
    if found.faults:
        yield f"NOT INTACT: {counted(len(found.faults), 'fault')} in {size}. A chain is checked up to its first fault."
    elif not found.signatures_checked:
        yield f"The hashes link up in {size}."
    elif found.vouched == found.records:
        yield f"Intact: signatures vouch for all {size}."
    else:
        yield f"No fault found, but signatures vouch for only {found.vouched:,} of {size}."
    if not found.signatures_checked:
        yield "Signatures were NOT checked, so a forgery that was hashed again would pass. Give --public-keys."
    if found.selection:
        yield (
            f"The export is filtered ({selection_text(found.selection)}). A record whose signature was left out with "
            "the rest cannot be checked, and nothing shows whether one that belongs here was left out too."
        )
    elif not found.heads_checked and not found.faults:
        yield "A tail that was cut off would not show. Keep --save-heads elsewhere, and give it as --heads next time."
