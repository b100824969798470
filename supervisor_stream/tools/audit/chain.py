"""Checking one partition's hash chain and signatures as its records stream past, up to the first fault."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.audit import CHAIN_START, link
from supervisor_stream.protocol.signatures import BadSignature, verify_output
from supervisor_stream.tools.audit.log import Extent, Stored, decode
from supervisor_stream.tools.audit.wording import when

FaultKind = Literal[
    "changed",
    "removed",
    "inserted",
    "reordered",
    "forged",
    "unsigned",
    "unknown_key",
    "cut",
    "missing",
    "truncated",
    "damaged",
]
NoticeKind = Literal["expired", "note", "restarted", "unchecked"]
_POSITIONS_KEPT = 256
_MAX_NOTICES = 100
_MAX_UNCHECKED = 200


class Fault(Struct, omit_defaults=True):
    """A sign of tampering or loss. `seq` and `offset` name the first record that it touches."""

    kind: FaultKind
    message: str
    partition: int | None = None
    seq: int | None = None
    offset: int | None = None


class ChainNotice(Struct, omit_defaults=True):
    """No fault, but a limit on what the chain proves."""

    kind: NoticeKind
    message: str
    partition: int
    seq: int | None = None


class _Fields(Struct, gc=False):
    partition: int
    seq: int
    prev: str
    kind: str


_read_fields = msgspec.json.Decoder(_Fields).decode


class ChainRecord(Struct, gc=False):
    """A stored record, with only the fields that chain it to the one before."""

    stored: Stored
    hash: str
    seq: int = -1
    """-1 for what is not an audit record of this partition."""
    prev: str = ""
    kind: str = ""

    @classmethod
    def of(cls, stored: Stored) -> "ChainRecord":
        try:
            fields = _read_fields(stored.value)
        except (ValueError, RecursionError):
            return cls(stored, link(stored.value))
        seq = fields.seq if fields.partition == stored.partition else -1
        return cls(stored, link(stored.value), seq, fields.prev, fields.kind)


class RecordPosition(Struct, gc=False):
    """Where a record is, and its hash."""

    seq: int
    offset: int
    hash: str

    @property
    def place(self) -> str:
        return f"record {self.seq} (offset {self.offset})"


class ChainHead(Struct, kw_only=True):
    partition: int
    seq: int
    offset: int
    hash: str


class SignatureCheck:
    """Counts the records that the processor's signatures cover.

    A run is records that each hold the hash of the one before, so one valid signature covers its whole run so far.
    Checking a signature costs as much as hashing a hundred records, so only the last of every few hundred is
    checked, and the others only if that one fails.
    """

    def __init__(self, partition: int, public_keys: Mapping[int, bytes], prefix: str) -> None:
        self._partition, self._keys, self._prefix = partition, public_keys, prefix
        self.vouched = 0
        self.failed_seq = -1
        """Of the record whose signature made the last run fail."""
        self._first_uncovered: RecordPosition | None = None
        """The first record of this run that no signature covers yet."""
        self._uncovered = 0
        self._unchecked: list[tuple[ChainRecord, int]] = []
        self._after: dict[int, RecordPosition] = {}
        """The record after each of those, by the count of records up to it."""
        self._count = 0
        self._bad: ChainRecord | None = None

    def is_valid(self, signed: ChainRecord, value: bytes) -> bool:
        found = [(headers.KEY, signed.stored.generation), (headers.SIGNATURE, signed.stored.signature)]
        try:
            verify_output(self._keys, topics.AUDIT, self._prefix, value, found)
        except BadSignature:
            return False
        return True

    def add(self, record: ChainRecord, position: RecordPosition) -> None:
        if self._first_uncovered is None:
            self._first_uncovered = position
        if self._unchecked and self._unchecked[-1][1] == self._count:
            self._after[self._count] = position
        self._count += 1
        self._uncovered += 1
        if record.stored.signature:
            self._unchecked.append((record, self._count))
            if len(self._unchecked) >= _MAX_UNCHECKED:
                self._check()

    def end_run(self, *, must_be_signed: bool) -> Fault | None:
        self._check()
        first, bad, count = self._first_uncovered, self._bad, self._uncovered
        self._first_uncovered, self._bad, self._uncovered = None, None, 0
        if first is not None and bad is not None:
            self.failed_seq = bad.seq
            return self._mismatch(first, bad)
        if first is None or not must_be_signed:
            return None
        if self.vouched:
            message = (
                f"The tail is unsigned: no signature vouches for the {count:,} from {first.place} on. They were "
                "appended, their signatures were stripped, or the end of their transaction was cut off."
            )
        else:
            message = "No record is signed: the signatures were stripped, or the processor ran with --unsigned."
        return Fault("unsigned", message, self._partition, first.seq, first.offset)

    def _check(self) -> None:
        # Once one has failed, only a later success matters, and it costs little to wait for the next round.
        for record, count in reversed(self._unchecked[-1:] if self._bad else self._unchecked):
            if self.is_valid(record, record.stored.value):
                self.vouched += self._uncovered - (self._count - count)
                self._uncovered, self._first_uncovered = self._count - count, self._after.get(count)
                self._bad = next((later for later, place in self._unchecked if place > count), None)
                break
        else:
            self._bad = self._bad or next((record for record, _ in self._unchecked), None)
        self._unchecked, self._after = [], {}

    def _mismatch(self, first: RecordPosition, bad: ChainRecord) -> Fault:
        generation, where = bad.stored.generation or b"", (self._partition, first.seq, first.offset)
        signed = f"record {bad.seq} (offset {bad.stored.offset})"
        if generation not in [b"%d" % known for known in self._keys]:
            message = f"No key is known for the signature on {signed}. Give the newest output of `keys public`."
            return Fault("unknown_key", message, *where)
        doubt = (
            "" if self.vouched else " No signature here is valid, so check too that the keys and the prefix are right."
        )
        if first.seq == bad.seq:
            message = f"{signed.capitalize()} was changed or forged: its signature does not match."
            return Fault("changed", message + doubt, *where)
        message = (
            f"The chain was forged and hashed again: the signature on {signed} does not match. "
            f"The first change is between {first.place} and there."
        )
        return Fault("forged", message + doubt, *where)


class ChainBreak:
    """Tells what broke a chain, from the records before the break and all those after it.

    `odd` came where record `seq`, naming the hash `prev`, was due. `before` are the last records that fitted.
    """

    def __init__(self, odd: ChainRecord, seq: int, prev: str | None, before: Sequence[RecordPosition]) -> None:
        self._odd, self._seq, self._prev = odd, seq, prev
        self._before = {position.seq: position for position in before}
        self._next: ChainRecord | None = None
        self._due_at: int | None = None
        """The offset at which the chain goes on as if nothing had come between."""
        self._seq_comes_later = self._odd_seq_comes_again = False
        self._highest_seq = -1

    def watch(self, later: ChainRecord) -> None:
        self._next = self._next or later
        if later.seq == self._seq:
            self._seq_comes_later = True
            if self._due_at is None and self._prev in (later.prev, None):
                self._due_at = later.stored.offset
        self._odd_seq_comes_again |= later.seq == self._odd.seq
        self._highest_seq = max(self._highest_seq, later.seq)

    def diagnose(self, is_signed: Callable[[ChainRecord, bytes], bool]) -> Fault:
        """`is_signed` says whether a record's signature holds for these bytes."""
        odd, seq = self._odd, self._seq
        if odd.seq == seq:
            return self._wrong_hash(is_signed)
        if odd.seq < 0:
            if self._due_at is not None or self._next is None:
                return self._here("inserted", "What is at {offset} is not an audit record of this partition.")
            return self._here("changed", "Record {seq} ({offset}) was changed into something else.")
        if odd.prev == self._prev and not self._seq_comes_later:
            return self._here("changed", f"Record {{seq}} ({{offset}}) was changed: it is now numbered {odd.seq}.")
        return self._too_early() if odd.seq > seq else self._too_late()

    def _wrong_hash(self, is_signed: Callable[[ChainRecord, bytes], bool]) -> Fault:
        odd, last = self._odd, self._before.get(self._seq - 1)
        if self._due_at is not None:
            return self._here("inserted", "A record was inserted at {offset}, before record {seq}.")
        mended = odd.stored.value.replace(odd.prev.encode(), (self._prev or "").encode(), 1)
        if last is None or (self._next and self._next.prev == link(mended)) or is_signed(odd, mended):
            return self._here("changed", "Record {seq} ({offset}) was changed: its `prev` is not what it was.")
        message = f"{last.place.capitalize()} was changed: its hash is not the one that the next record names."
        if self._next is None and not is_signed(odd, odd.stored.value):
            message += " Or that record was, since nothing comes after it to tell."
        return Fault("changed", message, odd.stored.partition, last.seq, last.offset)

    def _too_early(self) -> Fault:
        odd, seq = self._odd, self._seq
        if not self._seq_comes_later:
            what = "Record {seq} was" if odd.seq == seq + 1 else f"Records {{seq}} to {odd.seq - 1} were"
            return self._here("removed", f"{what} removed: record {odd.seq} comes next, at {{offset}}.")
        if self._odd_seq_comes_again or self._highest_seq < odd.seq - 1:
            return self._here("inserted", f"A record numbered {odd.seq} was inserted at {{offset}}.")
        return self._here("reordered", f"Records were reordered: {odd.seq} ({{offset}}) comes before {{seq}}.")

    def _too_late(self) -> Fault:
        odd = self._odd
        twin, parent = self._before.get(odd.seq), self._before.get(odd.seq - 1)
        if twin is not None and twin.hash == odd.hash:
            return self._here("inserted", f"A copy of record {odd.seq} was inserted at {{offset}}.")
        if twin and parent and odd.prev == parent.hash and self._due_at is None and self._next is not None:
            # Two records claim one place, and the chain goes on from the later one.
            message = f"A record was inserted at offset {twin.offset}, before the real record {odd.seq}."
            return Fault("inserted", message, odd.stored.partition, twin.seq, twin.offset)
        if not self._seq_comes_later and self._next is not None and self._next.seq == self._seq + 1:
            return self._here("changed", f"Record {{seq}} ({{offset}}) was replaced by one numbered {odd.seq}.")
        return self._here("inserted", f"A record numbered {odd.seq} was inserted at {{offset}}.")

    def _here(self, kind: FaultKind, template: str) -> Fault:
        stored = self._odd.stored
        message = template.format(seq=self._seq, offset=f"offset {stored.offset}")
        return Fault(kind, message, stored.partition, self._seq, stored.offset)


class ChainCheck:
    def __init__(
        self, partition: int, extent: Extent, keys: Mapping[int, bytes] | None, saved: ChainHead | None
    ) -> None:
        self.partition = partition
        self.records = 0
        self.first_seq: int | None = None
        self.fault: Fault | None = None
        self.notices: list[ChainNotice] = []
        self._expired, self._filtered = partition in extent.expired, bool(extent.selection)
        self._signatures = None if keys is None else SignatureCheck(partition, keys, extent.prefix)
        self._saved = saved
        """A head that was saved earlier, until it is met."""
        self._saved_replaced_at: int | None = None
        self._seq = 0
        self._prev: str | None = CHAIN_START
        """None after a record that a filtered export has redacted."""
        self._recent: deque[RecordPosition] = deque(maxlen=_POSITIONS_KEPT)
        self._policy_before_note: ChainRecord | None = None
        self._break: ChainBreak | None = None

    @property
    def vouched(self) -> int:
        return self._signatures.vouched if self._signatures else 0

    @property
    def head(self) -> ChainHead | None:
        if self.fault or not self._recent or self._prev is None:
            return None
        last = self._recent[-1]
        return ChainHead(partition=self.partition, seq=last.seq, offset=last.offset, hash=last.hash)

    def add(self, stored: Stored) -> None:
        self.records += 1
        if self.fault is not None:
            return
        record = ChainRecord.of(stored)
        if self._policy_before_note is not None:
            self._resolve(self._policy_before_note, record)
        if self._break is not None:
            self._break.watch(record)
        elif record.seq == self._seq and record.prev == self._prev and not stored.redacted:
            self._accept(record)
        elif record.kind == "policy" and self._may_start_anew(record):
            self._policy_before_note = record
        else:
            self._unexpected(record)

    def finish(self, *, cut_short: bool = False) -> None:
        """`cut_short` says that the export's end is already known to be missing."""
        if self._policy_before_note is not None:
            self._resolve(self._policy_before_note, None)
        if self._break is not None:
            self._name_break(self._break)
        self._end_run(must_be_signed=not (self._filtered or cut_short))
        if self.fault is None and not cut_short:
            self._check_saved_head()
            self._check_presence()

    def _accept(self, record: ChainRecord) -> None:
        position = RecordPosition(record.seq, record.stored.offset, record.hash)
        self._recent.append(position)
        self._seq, self._prev = record.seq + 1, record.hash
        if self.first_seq is None:
            self.first_seq = record.seq
        if self._signatures is not None and not record.stored.redacted:
            self._signatures.add(record, position)
        if (saved := self._saved) is not None:
            if saved.hash in (record.hash, record.prev):
                self._saved = None
            elif saved.seq == record.seq and not record.stored.redacted:
                self._saved_replaced_at = record.stored.offset
        if record.kind == "note" and (note := decode(record.stored.value)) is not None:
            self._notice("note", f"The state was changed from outside at {when(note.at)}: {note.reason}", record.seq)

    def _unexpected(self, record: ChainRecord) -> None:
        stored = record.stored
        gap = self._filtered and (stored.omitted > 0 or stored.redacted or self._prev is None)
        if gap:
            self._end_run(must_be_signed=False)
            self._seq += max(stored.omitted, 0)
            self._prev = None
        if self.first_seq is None and self._expired and record.seq >= 0:
            self._notice("expired", "Its beginning has expired, or was deleted.", record.seq)
        elif self.first_seq is None and record.kind == "note":
            self._notice("restarted", "It continues a chain from another topic.", record.seq)
        elif not gap or (record.seq != self._seq and not self._may_be_renumbered(record)):
            self._break = ChainBreak(record, self._seq, self._prev, self._recent)
            return
        self._accept(record)
        if stored.redacted:
            self._prev = None

    def _may_be_renumbered(self, record: ChainRecord) -> bool:
        """What a filter left out may have held the start of a chain."""
        return record.seq >= 0 and (self.first_seq is None or record.seq < record.stored.omitted)

    def _may_start_anew(self, record: ChainRecord) -> bool:
        if self.first_seq is None:
            return record.seq > 0 and not self._expired and not record.stored.omitted
        return (
            record.seq == 0
            and record.prev == CHAIN_START
            and all(position.hash != record.hash for position in self._recent)
        )

    def _resolve(self, policy: ChainRecord, following: ChainRecord | None) -> None:
        """A chain may start anew, or come from another topic, only with a policy and then a note that says why."""
        self._policy_before_note = None
        if following is None or following.kind != "note":
            self._unexpected(policy)
            return
        if self.first_seq is None:
            self._notice("restarted", "It continues a chain from another topic.", policy.seq)
        else:
            self._end_run(must_be_signed=not self._filtered)
            message = f"It restarts at offset {policy.stored.offset}. Nothing links that to record {self._seq - 1}."
            self._notice("restarted", message, 0)
            self._recent.clear()
        self._accept(policy)
        if policy.stored.redacted:
            self._prev = None

    def _end_run(self, *, must_be_signed: bool) -> None:
        if self._signatures is not None and self.fault is None:
            self.fault = self._signatures.end_run(must_be_signed=must_be_signed)

    def _name_break(self, broken: ChainBreak) -> None:
        signatures = self._signatures
        fault = broken.diagnose(signatures.is_valid if signatures else lambda *_: False)
        self._end_run(must_be_signed=False)
        # A signature that fails before the record that broke the chain shows an earlier change, hashed over.
        earlier = self.fault
        if (
            earlier is None
            or earlier.kind == "unknown_key"
            or (signatures and signatures.failed_seq >= (fault.seq or 0))
        ):
            self.fault = fault

    def _check_saved_head(self) -> None:
        if (saved := self._saved) is None:
            return
        if self._saved_replaced_at is not None:
            message = f"Record {saved.seq} is not the head that was saved: it, or one before it, was changed."
            self.fault = Fault("changed", message, self.partition, saved.seq, self._saved_replaced_at)
        elif self._filtered or (self._expired and (self.first_seq is None or self.first_seq > saved.seq)):
            self._notice("unchecked", "The saved head is not among these records, so it was not checked.", saved.seq)
        else:
            there = f"ends at record {self._seq - 1}" if self.records else "is empty"
            message = f"The tail was cut off: the chain {there}, but record {saved.seq} was saved as its head."
            self.fault = Fault("cut", message, self.partition, self._seq)

    def _check_presence(self) -> None:
        if self.records or self.fault or self._filtered:
            return
        if self._expired:
            self._notice("expired", "All its records have expired, or were deleted.", None)
        else:
            message = "It is missing: it has no records, though a processor writes one as soon as it serves it."
            self.fault = Fault("missing", message, self.partition)

    def _notice(self, kind: NoticeKind, message: str, seq: int | None) -> None:
        if len(self.notices) < _MAX_NOTICES:
            self.notices.append(ChainNotice(kind, message, self.partition, seq))
