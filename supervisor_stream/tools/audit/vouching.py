"""Which records of an unbroken run the processor's signatures vouch for.

A signature vouches for every record before it in its run, and checking one costs as much as hashing a hundred
records. So only the last of every few hundred is checked, and the others only if that one fails.
"""

from collections.abc import Mapping

from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.signatures import BadSignature, verify_output
from supervisor_stream.tools.audit.links import Fault, Link, Mark

_MAX_UNCHECKED = 200


class Vouching:
    def __init__(self, partition: int, public_keys: Mapping[int, bytes], prefix: str) -> None:
        self._partition, self._keys, self._prefix = partition, public_keys, prefix
        self.vouched = 0
        self.failed_seq = -1
        """Of the record whose signature made the last run fail."""
        self._first_open: Mark | None = None
        """The first record of this run that nothing vouches for yet."""
        self._open = 0
        self._unchecked: list[tuple[Link, int]] = []
        self._after: dict[int, Mark] = {}
        """The record after each of those, by the count of records up to it."""
        self._count = 0
        self._bad: Link | None = None

    def holds(self, signed: Link, value: bytes) -> bool:
        found = [(headers.KEY, signed.stored.generation), (headers.SIGNATURE, signed.stored.signature)]
        try:
            verify_output(self._keys, topics.AUDIT, self._prefix, value, found)
        except BadSignature:
            return False
        return True

    def add(self, link: Link, mark: Mark) -> None:
        if self._first_open is None:
            self._first_open = mark
        if self._unchecked and self._unchecked[-1][1] == self._count:
            self._after[self._count] = mark
        self._count += 1
        self._open += 1
        if link.stored.signature:
            self._unchecked.append((link, self._count))
            if len(self._unchecked) >= _MAX_UNCHECKED:
                self._check()

    def end_run(self, *, must_be_signed: bool) -> Fault | None:
        self._check()
        first, bad, count = self._first_open, self._bad, self._open
        self._first_open, self._bad, self._open = None, None, 0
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
        for link, count in reversed(self._unchecked[-1:] if self._bad else self._unchecked):
            if self.holds(link, link.stored.value):
                self.vouched += self._open - (self._count - count)
                self._open, self._first_open = self._count - count, self._after.get(count)
                self._bad = next((later for later, place in self._unchecked if place > count), None)
                break
        else:
            self._bad = self._bad or next((link for link, _ in self._unchecked), None)
        self._unchecked, self._after = [], {}

    def _mismatch(self, first: Mark, bad: Link) -> Fault:
        generation, where = bad.stored.generation or b"", (self._partition, first.seq, first.offset)
        signed = f"record {bad.seq} (offset {bad.stored.offset})"
        if generation not in [b"%d" % known for known in self._keys]:
            message = f"No key is known for the signature on {signed}. Give the newest output of `keys public`."
            return Fault("unknown_key", message, *where)
        doubt = "" if self.vouched else " No signature here holds, so check too that the keys and the prefix are right."
        if first.seq == bad.seq:
            message = f"{signed.capitalize()} was changed or forged: its signature does not match."
            return Fault("changed", message + doubt, *where)
        message = (
            f"The chain was forged and hashed again: the signature on {signed} does not match. "
            f"The first change is between {first.place} and there."
        )
        return Fault("forged", message + doubt, *where)
