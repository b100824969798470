"""Every input has exactly one audit record, and the chain of those is whole."""

import base64
import json
from collections import Counter

from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from tests.soak.checker.evidence import CHECKPOINT, Evidence
from tests.soak.checker.report import Report


def check(evidence: Evidence, report: Report) -> None:
    _each_once(evidence, report)
    for number in range(evidence.subject.partitions):
        _chain(evidence, number, report)
        entries = evidence.state[number]
        counted = json.loads(entries[CHECKPOINT])["keys"] if CHECKPOINT in entries else None
        if counted != (found := sum(not key.startswith(b"runtime\0") for key in entries)):
            report.violation("state differs", f"partition {number} has {found} entries, and counted {counted}")


def _each_once(evidence: Evidence, report: Report) -> None:
    audited = Counter(record.source for records in evidence.audit.values() for record in records if record.source)
    copies = Counter(item.origin for item in evidence.inputs if item.origin)
    report.figures["inputs"] = len(evidence.inputs) - copies.total()
    report.figures["inputs forwarded"] = copies.total()
    forwarded_again = _before_first_record_after_restore(evidence)
    for item in evidence.inputs:
        # An input that was sent home has its record there. One for every tenant has a record on each partition.
        expected = evidence.subject.partitions if item.broadcast and not item.origin else 1
        forwards = copies.pop(item.place, 0)
        found = audited.pop(item.place, 0) + (min(forwards, 1) if item.place in forwarded_again else forwards)
        if found != expected and not (item.part and found == 0):
            report.violation("input not audited" if found < expected else "input audited twice", item.place)
    for place in audited.keys() | copies.keys():
        report.violation("input lost", f"{place} was handled, but is not on its topic")


def _before_first_record_after_restore(evidence: Evidence) -> set[str]:
    """Forwarding leaves no audit record, so a restore cannot know of the last few. Their copies count as repeats."""
    places = set()
    for records in evidence.audit.values():
        next_offsets: dict[str, int] = {}
        restored: set[str] = set()
        for record in records:
            if record.kind == "note":
                restored = set(next_offsets)
            elif record.source:
                log, _, offset = record.source.rpartition("/")
                if log in restored:
                    restored.remove(log)
                    places |= {f"{log}/{between}" for between in range(next_offsets[log], int(offset))}
                next_offsets[log] = int(offset) + 1
    return places


def _chain(evidence: Evidence, number: int, report: Report) -> None:
    records, seq, prev = evidence.audit.get(number, []), 0, "0" * 64
    report.figures["audit records"] += len(records)
    for record in records:
        if (record.seq, record.prev) != (seq, prev):
            report.violation("chain broken", f"partition {number}: record {record.seq} does not follow {seq - 1}")
        seq, prev = record.seq + 1, record.digest
        if record.timer:
            report.figures[f"timers: {record.timer}"] += 1
    if not records:
        return
    # Each record names the one before it, so the last signature covers them all.
    signed = b"audit\0" + evidence.subject.prefix.encode() + b"\0" + evidence.last_audit[number]
    try:
        key = VerifyKey(base64.b64decode(evidence.subject.public_key))
        key.verify(signed, base64.b64decode(records[-1].signature or b""))
    except (BadSignatureError, ValueError):
        report.violation("chain broken", f"partition {number}: its last record is not signed by the processor")
    head = json.loads(evidence.state[number].get(b"partition\0*\0", b"{}"))
    if (head.get("seq"), head.get("prev")) != (seq, prev):
        report.violation("chain broken", f"partition {number}: audit ends before {seq}, the state at {head.get('seq')}")
