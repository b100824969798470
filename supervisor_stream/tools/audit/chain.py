"""Checking one partition's chain as it streams past, up to its first fault."""

from collections import deque
from collections.abc import Mapping

from supervisor_stream.protocol.audit import CHAIN_START
from supervisor_stream.tools.audit.breaks import Break
from supervisor_stream.tools.audit.heads import Head
from supervisor_stream.tools.audit.links import Fault, Link, Mark, Notice, NoticeKind
from supervisor_stream.tools.audit.log import Extent, Stored, decode
from supervisor_stream.tools.audit.vouching import Vouching
from supervisor_stream.tools.audit.wording import when

_MARKS_KEPT = 256
_MAX_NOTICES = 100


class Chain:
    def __init__(self, partition: int, extent: Extent, keys: Mapping[int, bytes] | None, saved: Head | None) -> None:
        self.partition = partition
        self.records = 0
        self.first_seq: int | None = None
        self.fault: Fault | None = None
        self.notices: list[Notice] = []
        self._expired, self._filtered = partition in extent.expired, bool(extent.selection)
        self._vouching = None if keys is None else Vouching(partition, keys, extent.prefix)
        self._saved = saved
        """A head that was saved earlier, until it is met."""
        self._saved_replaced_at: int | None = None
        self._seq = 0
        self._prev: str | None = CHAIN_START
        """None after a record that a filtered export has redacted."""
        self._marks: deque[Mark] = deque(maxlen=_MARKS_KEPT)
        self._policy_before_note: Link | None = None
        self._break: Break | None = None

    @property
    def vouched(self) -> int:
        return self._vouching.vouched if self._vouching else 0

    @property
    def head(self) -> Head | None:
        if self.fault or not self._marks or self._prev is None:
            return None
        last = self._marks[-1]
        return Head(partition=self.partition, seq=last.seq, offset=last.offset, hash=last.hash)

    def add(self, stored: Stored) -> None:
        self.records += 1
        if self.fault is not None:
            return
        link = Link.of(stored)
        if self._policy_before_note is not None:
            self._resolve(self._policy_before_note, link)
        if self._break is not None:
            self._break.watch(link)
        elif link.seq == self._seq and link.prev == self._prev and not stored.redacted:
            self._accept(link)
        elif link.kind == "policy" and self._may_start_anew(link):
            self._policy_before_note = link
        else:
            self._unexpected(link)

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

    def _accept(self, link: Link) -> None:
        mark = Mark(link.seq, link.stored.offset, link.hash)
        self._marks.append(mark)
        self._seq, self._prev = link.seq + 1, link.hash
        if self.first_seq is None:
            self.first_seq = link.seq
        if self._vouching is not None and not link.stored.redacted:
            self._vouching.add(link, mark)
        if (saved := self._saved) is not None:
            if saved.hash in (link.hash, link.prev):
                self._saved = None
            elif saved.seq == link.seq and not link.stored.redacted:
                self._saved_replaced_at = link.stored.offset
        if link.kind == "note" and (note := decode(link.stored.value)) is not None:
            self._notice("note", f"The state was changed from outside at {when(note.at)}: {note.reason}", link.seq)

    def _unexpected(self, link: Link) -> None:
        stored = link.stored
        gap = self._filtered and (stored.omitted > 0 or stored.redacted or self._prev is None)
        if gap:
            self._end_run(must_be_signed=False)
            self._seq += max(stored.omitted, 0)
            self._prev = None
        if self.first_seq is None and self._expired and link.seq >= 0:
            self._notice("expired", "Its beginning has expired, or was deleted.", link.seq)
        elif self.first_seq is None and link.kind == "note":
            self._notice("restarted", "It continues a chain from another topic.", link.seq)
        elif not gap or (link.seq != self._seq and not self._may_be_renumbered(link)):
            self._break = Break(link, self._seq, self._prev, self._marks)
            return
        self._accept(link)
        if stored.redacted:
            self._prev = None

    def _may_be_renumbered(self, link: Link) -> bool:
        """What a filter left out may have held the start of a chain."""
        return link.seq >= 0 and (self.first_seq is None or link.seq < link.stored.omitted)

    def _may_start_anew(self, link: Link) -> bool:
        if self.first_seq is None:
            return link.seq > 0 and not self._expired and not link.stored.omitted
        return link.seq == 0 and link.prev == CHAIN_START and all(mark.hash != link.hash for mark in self._marks)

    def _resolve(self, policy: Link, following: Link | None) -> None:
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
            self._marks.clear()
        self._accept(policy)
        if policy.stored.redacted:
            self._prev = None

    def _end_run(self, *, must_be_signed: bool) -> None:
        if self._vouching is not None and self.fault is None:
            self.fault = self._vouching.end_run(must_be_signed=must_be_signed)

    def _name_break(self, broken: Break) -> None:
        vouching = self._vouching
        fault = broken.diagnose(vouching.holds if vouching else lambda *_: False)
        self._end_run(must_be_signed=False)
        # A signature that fails before the record that broke the chain shows an earlier change, hashed over.
        earlier = self.fault
        if earlier is None or earlier.kind == "unknown_key" or (vouching and vouching.failed_seq >= (fault.seq or 0)):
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
            self.notices.append(Notice(kind, message, self.partition, seq))
