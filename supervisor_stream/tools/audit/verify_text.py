"""A verification, for a terminal."""

from collections.abc import Iterator

from supervisor_stream.tools.audit.verify import Verification
from supervisor_stream.tools.audit.wording import counted, selection_text, table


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
