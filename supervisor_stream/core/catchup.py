"""Bringing an earlier state of one partition up to date from its audit records, and opening it again.

A state names the audit record that comes after it. From there on, every record is followed. Wherever that leaves
something unknown there is a doubt: what can still be followed is, and the partition opens halted.
"""

import re
from typing import Any

from msgspec.structs import replace

from supervisor_stream.core import repair
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import PARTITION_KEY, POLICY_KEY, STATE_FORMAT, PartitionEntry, PolicyEntry
from supervisor_stream.core.following import AuditFollower, CannotFollow
from supervisor_stream.core.vault import Vault
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol.audit import AUDIT_FORMAT, CHAIN_START, AuditRecord, Note, input_of, link
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.protocol.times import spell, to_ms

_NO_POLICY = "# The stored policy was lost. This one blocks everything until a processor loads its own.\nversion: 1\n"
_SOURCE = re.compile(r"(\w+)/\d+/(\d{1,19})")
_read_record = decoder(AuditRecord).decode


def _head(value: bytes | None) -> PartitionEntry | None:
    try:
        return decoder(PartitionEntry).decode(value or b"")
    except ValueError:
        return None


class CatchUp:
    def __init__(
        self, data: dict[bytes, bytes], *, partition: int, partitions: int, vault: Vault, sha256: str | None = None
    ) -> None:
        """`data` is a whole state, which this takes over. `sha256` names the export that it comes from."""
        self.doubt: str | None = None
        """The first reason why the state may be incomplete."""
        self.offsets: dict[str, int] = {}
        """By input: the record after the last that audit shows as judged."""
        self.reached = False
        """Whether audit has come to the state's own place in it."""
        self.moved = False
        """Whether that place is an earlier import of the same export."""
        self.whole_history = False
        """Whether audit still has its first record."""
        self.used = False
        """Whether audit shows more than policies being loaded."""
        self.reopened = False
        """Whether an earlier restore lies after the state."""
        self.followed = 0
        self.blocked = 0
        """How many open proposals could not be rebuilt."""
        self._partition, self._partitions, self._vault, self._sha256 = partition, partitions, vault, sha256
        self._start = PartitionEntry(v=STATE_FORMAT, partitions=partitions, now_ms=0, seq=0, prev=CHAIN_START)
        if PARTITION_KEY in data:
            self._start = decoder(PartitionEntry).decode(data.pop(PARTITION_KEY))
        self._seq, self._prev, self._at_ms = 0, CHAIN_START, 0
        self._doubt_ms = self._forgotten_ms = 0
        self._follower = AuditFollower(data, vault=vault.for_audit(), partition=partition, partitions=partitions)
        self._policy_record: AuditRecord | None = None
        if (stored := self._follower.stored_policy) is not None:
            self._follower.load(parse_policy(stored.text, "the stored policy"), 0)

    def take_as_it_is(self) -> None:
        """In place of audit, for a state that is known to be the latest."""
        self._seq, self._prev, self.reached = self._start.seq, self._start.prev, True

    def add(self, value: bytes) -> None:
        """The next audit record, whose signature the caller has checked. They may begin long before the state."""
        try:
            record = _read_record(value)
        except (ValueError, RecursionError):
            self.pass_over()
            return
        if record.v > AUDIT_FORMAT:
            raise SupervisorError(f"An audit record has format {record.v}.", fix="run the newer release that wrote it")
        note = input_of(record) if record.kind == "note" else None
        if record.kind == "note" and note is None:
            self.pass_over()
            return
        at_ms, linked = to_ms(record.at), (record.seq, record.prev) == (self._seq, self._prev)
        if record.partition != self._partition or not (linked or record.seq >= self._seq or at_ms > self._at_ms):
            self.pass_over()  # a copy of an earlier record
            return
        if self.reached and not linked:
            self.distrust(f"audit breaks off after its record {self._seq - 1}", at_ms)
        self.whole_history = linked and (self.whole_history or record.seq == 0)
        self._seq, self._prev, self._at_ms = record.seq + 1, link(value), at_ms
        self.used |= record.kind != "policy"
        self.reached |= record.prev == self._start.prev
        if source := _SOURCE.fullmatch(record.source or ""):
            self.offsets[source[1]] = int(source[2]) + 1
        if isinstance(note, Note):
            self._pass_note(record, note)
        elif self.reached or at_ms > self._start.now_ms:
            self._follow(record)
        self.reached |= self._prev == self._start.prev

    def pass_over(self) -> None:
        """The next record cannot be believed."""
        self.used = True
        if self.reached or not self._start.seq:
            self.distrust(f"what follows audit's record {self._seq - 1} is altered, or not signed by this keyring")

    def conclude(self, stored: bytes | None = None, *, never_used: bool = False) -> None:
        """Audit has no more. `stored` is the partition's entry in the changelog that is being replaced."""
        seen = _head(stored)
        if not self.reached:
            if self._start.seq or not never_used:
                self._distrust_the_gap(None)
        elif seen is not None and seen.seq > self._seq and seen.now_ms >= self._at_ms:
            self.distrust(f"audit ends at its record {self._seq - 1}, but the changelog shows later ones")

    def distrust(self, why: str, until_ms: int | None = None) -> None:
        """Something may have happened unseen: before `until_ms`, or else at any time."""
        self.doubt = self.doubt or why
        self._doubt_ms = max(self._doubt_ms, 2**62 if until_ms is None else until_ms)

    def reopen(
        self,
        now_ms: int,
        reason: str,
        details: dict[str, Any],
        notary: Notary | None = None,
        survivors: dict[bytes, bytes] | None = None,
    ) -> Engine:
        """An engine with the new state, which has put its policy and a note on audit.

        `survivors` are what is left of a changelog that the state was rebuilt without.
        """
        now_ms = max(now_ms, self._at_ms, self._start.now_ms)
        self._require_policy()
        data = self._follower.state.data
        if survivors:
            repair.take_seals(data, survivors)
        self.blocked = repair.give_up_open_proposals(data, self._vault, self._doubt_ms, now_ms)
        if self.doubt:
            if survivors:
                head = _head(survivors.get(PARTITION_KEY))
                current = head is not None and (head.prev == self._prev or head.now_ms > self._at_ms)
                if not (head and head.prev == self._prev):
                    survivors = dict(survivors)
                    self.blocked += repair.give_up_open_proposals(survivors, self._vault, now_ms, now_ms)
                data = repair.combined(survivors, data) if current else repair.combined(data, survivors)
            data = repair.repaired(data, now_ms)
            repair.halt_everything(data, self.doubt, now_ms)
            reason += f" The partition is halted, because {self.doubt}."
        # An id that may be missing is answered as undetermined, not as new.
        forgotten_ms = now_ms if self.doubt or details.get("moved") else self._forgotten_ms
        data[PARTITION_KEY] = encode(
            PartitionEntry(v=STATE_FORMAT, partitions=self._partitions, now_ms=now_ms, seq=self._seq, prev=self._prev)
        )
        policy = decoder(PolicyEntry).decode(data[POLICY_KEY])
        # With no hash, the policy is put on audit again.
        data[POLICY_KEY] = encode(
            replace(policy, hash="", forgotten_before_ms=max(policy.forgotten_before_ms, forgotten_ms))
        )
        engine = Engine(data, partition=self._partition, partitions=self._partitions, notary=notary, vault=self._vault)
        engine.load(parse_policy(policy.text, "the stored policy"), now_ms, policy.written_ms or None)
        engine.note(reason, details | {"caught_up": self.reached and not self.doubt}, now_ms, halted=bool(self.doubt))
        return engine

    def _follow(self, record: AuditRecord) -> None:
        at_ms = to_ms(record.at)
        if not self.reached:
            if record.kind == "policy":  # the note of an import may come next, and be this state's place
                self._policy_record = record
                return
            self._distrust_the_gap(at_ms)
            if (policy := self._policy_record) is not None:
                self._policy_record = None
                self._apply(policy)
        self._apply(record)

    def _apply(self, record: AuditRecord) -> None:
        if record.kind != "policy":
            self._require_policy()
        try:
            self._follower.follow(record)
        except CannotFollow as cause:
            self.distrust(f"audit's record {record.seq} cannot be followed ({cause})", to_ms(record.at))
        self.followed += 1

    def _require_policy(self) -> None:
        if self._follower.stored_policy is None:
            self._follower.load(parse_policy(_NO_POLICY, "the stored policy"), 0)

    def _pass_note(self, record: AuditRecord, note: Note) -> None:
        """A restore that only lost or regained something can be passed. One that brought in a state cannot."""
        at_ms = to_ms(record.at)
        self.offsets |= note.offsets
        ours = note.sha256 is not None and note.sha256 == self._sha256
        if not self.reached:
            if ours and (note.moved or note.caught_up is None):
                self.reached = self.moved = True
                self._forgotten_ms = at_ms
            return
        self.reopened = True
        if record.seq == 1 and not ours:  # after its policy
            self.distrust(f"audit begins at {spell(at_ms)}, with a state that was there before", at_ms)
        elif note.note == "import" and not (ours or note.caught_up):
            self.distrust(f"another export was imported at {spell(at_ms)}", at_ms)

    def _distrust_the_gap(self, until_ms: int | None) -> None:
        if not self._start.seq:
            self.distrust("audit has lost its beginning", until_ms)
        elif self.whole_history:
            self.distrust("the state is not from this audit log: it is another deployment's, or audit is new", until_ms)
        else:
            self.distrust(f"audit does not reach back to the state of {spell(self._start.now_ms)}", until_ms)
