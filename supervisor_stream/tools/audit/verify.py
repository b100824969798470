"""Verifying every chain of a log."""

from collections.abc import Mapping
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit.chain import Chain
from supervisor_stream.tools.audit.heads import HEADS_FORMAT, Head, Heads
from supervisor_stream.tools.audit.links import Fault, Notice
from supervisor_stream.tools.audit.log import BrokenExport, Extent, Log, Progress, Selection


class ChainSummary(Struct, kw_only=True):
    partition: int
    records: int
    vouched: int
    """How many of them a signature was shown to vouch for."""
    first_seq: int | None
    head: Head | None


class Verification(Struct, kw_only=True):
    intact: bool
    """No fault was found."""
    complete: bool
    """And a signature vouches for every record, from the very first, with no notice."""
    source: str
    prefix: str
    selection: Selection
    signatures_checked: bool
    heads_checked: bool
    records: int
    vouched: int
    faults: list[Fault]
    """The first of each partition, and then the export's own."""
    notices: list[Notice]
    chains: list[ChainSummary]

    def heads(self, earlier: Heads | None = None) -> Heads:
        """A partition with no records here keeps its earlier head."""
        found = {head.partition: head for head in earlier.heads} if earlier else {}
        found |= {chain.partition: chain.head for chain in self.chains if chain.head}
        return Heads(version=HEADS_FORMAT, prefix=self.prefix, heads=[found[number] for number in sorted(found)])


async def verify(
    log: Log,
    public_keys: Mapping[int, bytes] | None,
    heads: Heads | None = None,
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
    chains = {number: Chain(number, extent, public_keys, saved.get(number)) for number in numbers}

    broken = None
    try:
        async with aclosing(log.read(progress=progress)) as lists:
            async for records in lists:
                add = chains[records[0].partition].add
                for stored in records:
                    add(stored)
    except BrokenExport as error:
        broken = Fault("truncated" if error.truncated else "damaged", error.message)
    for chain in chains.values():
        chain.finish(cut_short=broken is not None and broken.kind == "truncated")
    found = _summarize(log.name, extent, list(chains.values()), broken)
    return replace(found, signatures_checked=public_keys is not None, heads_checked=heads is not None)


def _summarize(source: str, extent: Extent, chains: list[Chain], broken: Fault | None) -> Verification:
    faults = [fault for fault in (*(chain.fault for chain in chains), broken) if fault]
    notices = [notice for chain in chains for notice in chain.notices]
    records, vouched = sum(chain.records for chain in chains), sum(chain.vouched for chain in chains)
    return Verification(
        intact=not faults,
        complete=not (faults or notices or extent.selection) and vouched == records,
        source=source,
        prefix=extent.prefix,
        selection=extent.selection,
        signatures_checked=False,
        heads_checked=False,
        records=records,
        vouched=vouched,
        faults=faults,
        notices=notices,
        chains=[
            ChainSummary(
                partition=c.partition, records=c.records, vouched=c.vouched, first_seq=c.first_seq, head=c.head
            )
            for c in chains
        ],
    )
