"""Telling what broke a chain, from the links before the break and all those after it."""

from collections.abc import Callable, Sequence

from supervisor_stream.protocol.audit import link
from supervisor_stream.tools.audit.links import Fault, FaultKind, Link, Mark


class Break:
    """`odd` came where record `seq`, naming the hash `prev`, was due. `before` are the last links that fitted."""

    def __init__(self, odd: Link, seq: int, prev: str | None, before: Sequence[Mark]) -> None:
        self._odd, self._seq, self._prev = odd, seq, prev
        self._before = {mark.seq: mark for mark in before}
        self._next: Link | None = None
        self._due_at: int | None = None
        """The offset at which the chain goes on as if nothing had come between."""
        self._seq_comes_later = self._odd_seq_comes_again = False
        self._highest_seq = -1

    def watch(self, later: Link) -> None:
        self._next = self._next or later
        if later.seq == self._seq:
            self._seq_comes_later = True
            if self._due_at is None and self._prev in (later.prev, None):
                self._due_at = later.stored.offset
        self._odd_seq_comes_again |= later.seq == self._odd.seq
        self._highest_seq = max(self._highest_seq, later.seq)

    def diagnose(self, vouches: Callable[[Link, bytes], bool]) -> Fault:
        """`vouches` says whether a link's signature holds for these bytes."""
        odd, seq = self._odd, self._seq
        if odd.seq == seq:
            return self._wrong_hash(vouches)
        if odd.seq < 0:
            if self._due_at is not None or self._next is None:
                return self._here("inserted", "What is at {offset} is not an audit record of this partition.")
            return self._here("changed", "Record {seq} ({offset}) was changed into something else.")
        if odd.prev == self._prev and not self._seq_comes_later:
            return self._here("changed", f"Record {{seq}} ({{offset}}) was changed: it is now numbered {odd.seq}.")
        return self._too_early() if odd.seq > seq else self._too_late()

    def _wrong_hash(self, vouches: Callable[[Link, bytes], bool]) -> Fault:
        odd, last = self._odd, self._before.get(self._seq - 1)
        if self._due_at is not None:
            return self._here("inserted", "A record was inserted at {offset}, before record {seq}.")
        mended = odd.stored.value.replace(odd.prev.encode(), (self._prev or "").encode(), 1)
        if last is None or (self._next and self._next.prev == link(mended)) or vouches(odd, mended):
            return self._here("changed", "Record {seq} ({offset}) was changed: its `prev` is not what it was.")
        message = f"{last.place.capitalize()} was changed: its hash is not the one that the next record names."
        if self._next is None and not vouches(odd, odd.stored.value):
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
