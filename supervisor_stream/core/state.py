"""One partition's entries, with their timers and counts.

Values stay bytes until they are needed. `get` decodes into an overlay; `commit` encodes what was `put`,
and `rollback` drops it all. Timers, counts and sizes are derived from the entries, so a restore rebuilds them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from supervisor_stream.core.entries import (
    IDLE,
    IDLE_MEMORY,
    MASKED_FORMAT,
    PROPOSAL,
    SHADOW,
    STANDING,
    ActionName,
    BudgetEntry,
    Entry,
    Head,
    ProposalEntry,
    RunEntry,
    key_of,
    kind_and_tenant,
)
from supervisor_stream.core.packing import Packer, unpacked
from supervisor_stream.core.timers import Timers
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_RECORD_BYTES
from supervisor_stream.protocol.records import EVERY_TENANT, OPEN_STATES, Action

E = TypeVar("E", bound=Entry)
COUNTED_STATES = ("escalated", "unknown", IDLE, IDLE_MEMORY, SHADOW)
_GRANTED = ("approved", "checking")
MAX_STALE_TIMERS = 20_000
"""How many one call may clear away."""
_MAX_DECODED_ROWS = 512  # a row with a full window takes 12 KiB

_DECODE: dict[type, Any] = {kind: decoder(kind).decode for kind in Entry.__subclasses__()}
_read_head = decoder(Head).decode
_MASKED_KEY = b'"[sensitive:'
_SAYS_SHADOW = encode(SHADOW)


class TooLarge(Exception):
    """A record that the broker would reject, which would stop the partition."""


def bounded(value: bytes, max_bytes: int = MAX_RECORD_BYTES) -> bytes:
    if len(value) > max_bytes:
        raise TooLarge(f"it would take a record of {len(value):,} bytes, over the limit of {max_bytes:,}")
    return value


def _is_shadow(value: bytes) -> bool:
    """Whether a stored budget row is a shadow budget's, which takes none of its tenant's room."""
    return _SAYS_SHADOW in value and _read_head(value).state == SHADOW


def _tally(names: dict[str, dict[str, int]], tenant: str, name: str, change: int) -> None:
    own = names.get(tenant) or names.setdefault(tenant, {})
    if count := own.get(name, 0) + change:
        own[name] = count
    else:
        del own[name]
        if not own:
            del names[tenant]


class PartitionState:
    def __init__(self, data: dict[bytes, Any], *, packs: bool = False) -> None:
        self.data = data
        """Each entry's JSON or, for a finished proposal, perhaps the `Pack` that has it."""
        self._packer = Packer(data) if packs else None
        self.changes: dict[bytes, bytes | None] = {}
        """What `commit` has changed, for the changelog."""
        self.counts: Counter[tuple[str, str]] = Counter()
        """By kind of entry or counted state, and tenant."""
        self.escalated: dict[bytes, int] = {}
        """When each open escalation was proposed."""
        self.checking: set[bytes] = set()
        """The keys of proposals that wait for look-ups."""
        self.agents: dict[str, dict[str, int]] = {}
        self.actions: dict[str, dict[str, int]] = {}
        self.runs: dict[str, dict[str, int]] = {}
        """These three count entries by tenant and name. A run that is one proposal's id is left out."""
        self.standing: set[bytes] = set()
        """The keys of standing approvals."""
        self.has_masked_keys = False
        """False only if no budget or memory is stored under a mask."""
        self.most_bytes = 0
        """No tenant has ever stored more."""
        self._sizes: dict[str, int] = {}
        # Each entry with a timer has an item here that is due no later than it is. Others are stale.
        self._timers = Timers()
        self._approved: set[bytes] = set()
        self._overlay: dict[bytes, Any] = {}
        self._rows: dict[bytes, tuple[bytes, Any]] = {}
        """Budget rows that were lately committed, as JSON and decoded, since the next inputs mostly need them again."""
        self._dirty: dict[bytes, None] = {}
        self._scheduled_ms: dict[bytes, int | None] = {}
        self._stored_actions: dict[bytes, list[Action]] = {}
        self._counts_before: dict[tuple[str, str], int] = {}
        self._index()

    def _index(self) -> None:
        for key, stored in self.data.items():
            try:
                value = unpacked(key, stored)
                kind, tenant = kind_and_tenant(key)
                head = _read_head(value)
            except (ValueError, msgspec.MsgspecError) as error:
                raise SupervisorError(
                    f"The stored entry {key[:200]!r} is unreadable: {error}.",
                    fix="find out what else writes to the state changelog, then import a backup",
                ) from None
            if head.v > MASKED_FORMAT:
                raise SupervisorError(
                    f"The state is stored in format {head.v}, and this program reads up to {MASKED_FORMAT}.",
                    fix="run the newer release that wrote it",
                )
            self.counts[kind, tenant] += 1
            if head.state in COUNTED_STATES:
                self.counts[head.state, tenant] += 1
            if head.state == IDLE and head.memories:
                self.counts[IDLE_MEMORY, tenant] += len(head.memories)
            if head.state in OPEN_STATES:
                self._track(key, head)
            if kind == STANDING:
                self.standing.add(key)
            self.has_masked_keys |= _MASKED_KEY in key
            if head.state != SHADOW:
                self._resize(tenant, len(key) + len(value))
            if head.run is not None:
                self._count_names(tenant, head.id, head.agent, head.run, 1)
                self._count_actions(tenant, head.actions, 1)
            if head.due_ms is not None:
                self._timers.add(head.due_ms, key)

    def get(self, key: bytes, kind: type[E]) -> E | None:
        """The entry, to be changed in place and then `put`."""
        entry: E | None = self._overlay.get(key)
        if entry is not None or key in self._dirty:
            return entry
        value = self.data.get(key)
        if value is None:
            return None
        # A row leaves for the overlay, so that a rollback drops it with its changes.
        if kind is BudgetEntry and (row := self._rows.pop(key, None)) and row[0] is value:
            stored: E = row[1]
        else:
            stored = _DECODE[kind](value if type(value) is bytes else unpacked(key, value))
        self._overlay[key] = stored
        self._scheduled_ms.setdefault(key, stored.due_ms)
        if isinstance(stored, ProposalEntry):
            self._stored_actions[key] = stored.actions
        return stored

    def may_contain(self, key: bytes, text: bytes) -> bool:
        """False only if the entry's JSON does not have `text` in it. This is far quicker than `get`."""
        return key in self._dirty or text in self.data.get(key, b"")

    def size_bytes(self, tenant: str) -> int:
        """As of the last `commit`, like `tenants`."""
        return self._sizes.get(tenant, 0)

    @property
    def tenants(self) -> int:
        return len(self._sizes) - (EVERY_TENANT in self._sizes)

    def put(self, key: bytes, entry: Entry) -> None:
        self._overlay[key] = entry
        self._dirty[key] = None

    def add(self, key: bytes, entry: Entry, kind: str, tenant: str) -> None:
        self.put(key, entry)
        self.count(kind, tenant, 1)

    def delete(self, key: bytes) -> None:
        self._overlay[key] = None
        self._dirty[key] = None
        self.count(*kind_and_tenant(key), -1)

    def count(self, what: str, tenant: str, change: int) -> None:
        counted = what, tenant
        before = self.counts.get(counted, 0)
        self._counts_before.setdefault(counted, before)
        self.counts[counted] = before + change

    def is_changed(self, key: bytes) -> bool:
        """Since the last `commit`."""
        return key in self._dirty

    def has(self, key: bytes) -> bool:
        return self._overlay[key] is not None if key in self._dirty else key in self.data

    def approved(self, tenant: str = EVERY_TENANT) -> Iterator[ProposalEntry]:
        """The proposals that have a grant out, for a step or a look-up, in the order of their keys."""
        prefix = PROPOSAL.encode() if tenant == EVERY_TENANT else key_of(PROPOSAL, tenant)
        for key in sorted({key for key in (*self._approved, *self._dirty) if key.startswith(prefix)}):
            entry = self.get(key, ProposalEntry)
            if entry is not None and entry.state in _GRANTED:
                yield entry

    def commit(self) -> None:
        overlay, data = self._overlay, self.data
        # Encoding can fail, so it comes before any change.
        values = {key: None if overlay[key] is None else encode(overlay[key]) for key in self._dirty}
        bounded(max(filter(None, values.values()), key=len, default=b""))
        growth: dict[str, int] = {}
        for key, value in values.items():
            if value is None:
                self._remove(key)
                continue
            entry, before = overlay[key], data.get(key)
            data[key] = value
            grown = len(key) + len(value) if before is None else len(value) - len(unpacked(key, before))
            if type(entry) is ProposalEntry:
                tenant = entry.tenant
                self._track(key, entry)
                if self._packer is not None and entry.state not in OPEN_STATES:
                    self._packer.offer(key, value)
                if before is None:
                    self._count_names(tenant, entry.id, entry.agent, entry.run, 1)
                    self._count_actions(tenant, entry.actions, 1)
                elif entry.actions is not (earlier := self._stored_actions[key]):
                    self._count_actions(tenant, entry.actions, 1)
                    self._count_actions(tenant, earlier, -1)
            elif type(entry) is BudgetEntry:
                tenant = entry.tenant
                self._rows[key] = value, entry
                self.has_masked_keys |= before is None and _MASKED_KEY in key
                if entry.state == SHADOW:
                    grown -= len(key) + len(value)
                if before is not None and _is_shadow(before):
                    grown += len(key) + len(before)
            elif type(entry) is RunEntry:
                tenant = entry.tenant
                if before is None:
                    self._count_names(tenant, None, None, entry.run, 1)
            else:
                kind, tenant = kind_and_tenant(key)
                self.has_masked_keys |= _MASKED_KEY in key
                if kind == STANDING:
                    self.standing.add(key)
            growth[tenant] = growth.get(tenant, 0) + grown
            if entry.due_ms is not None:
                scheduled_ms = self._scheduled_ms.get(key)
                if scheduled_ms is None or entry.due_ms < scheduled_ms:
                    self._timers.add(entry.due_ms, key)
        for tenant, grown in growth.items():
            self._resize(tenant, grown)
        self.changes.update(values)
        self._clear()
        if len(self._rows) > _MAX_DECODED_ROWS:
            self._rows.clear()
        if len(self._timers) > 2 * len(self.data) + 1_000:
            self._timers = self._timers.thinned(self.data)  # that at least halves them, so the cost is spread

    def _remove(self, key: bytes) -> None:
        if key not in self.data:
            return
        value = unpacked(key, self.data.pop(key))
        head, tenant = _read_head(value), kind_and_tenant(key)[1]
        self.standing.discard(key)
        if head.state != SHADOW:
            self._resize(tenant, -len(key) - len(value))
        if head.run is not None:
            self._count_names(tenant, head.id, head.agent, head.run, -1)
            self._count_actions(tenant, head.actions, -1)

    def _resize(self, tenant: str, change: int) -> None:
        if size := self._sizes.get(tenant, 0) + change:
            self._sizes[tenant] = size
            if size > self.most_bytes:
                self.most_bytes = size
        else:
            self._sizes.pop(tenant, None)

    def _count_names(self, tenant: str, id: str | None, agent: str | None, run: str, change: int) -> None:
        if agent is not None:
            _tally(self.agents, tenant, agent, change)
        if run != id:
            _tally(self.runs, tenant, run, change)

    def _count_actions(self, tenant: str, actions: Sequence[Action | ActionName], change: int) -> None:
        for action in actions:
            _tally(self.actions, tenant, action.name, change)

    def _head(self, key: bytes) -> Head | None:
        return _read_head(unpacked(key, self.data[key])) if key in self.data else None

    def _track(self, key: bytes, proposal: Head | ProposalEntry) -> None:
        if proposal.state in _GRANTED:
            self._approved.add(key)
        else:
            self._approved.discard(key)
        if proposal.state == "checking":
            self.checking.add(key)
        elif self.checking:
            self.checking.discard(key)
        if proposal.state == "escalated":
            self.escalated[key] = proposal.received_ms
        else:
            self.escalated.pop(key, None)

    def rollback(self) -> None:
        for counted, before in self._counts_before.items():
            self.counts[counted] = before
        self._clear()

    def _clear(self) -> None:
        for counted in self._counts_before:
            if not self.counts[counted]:
                del self.counts[counted]
        self._counts_before.clear()
        self._overlay.clear()
        self._dirty.clear()
        self._scheduled_ms.clear()
        self._stored_actions.clear()

    @property
    def next_due_ms(self) -> int | None:
        """No timer is due before this, though none may be due then."""
        return self._timers.next_ms

    def first_due(self, now_ms: int) -> bytes | None:
        """The key of the first timer that is really due. Stale items differ after a restore, so they do not count."""
        for _ in range(MAX_STALE_TIMERS):
            if (due_ms := self._timers.next_ms) is None or due_ms > now_ms:
                return None
            head = self._head(key := self._timers.next_key)
            if head is not None and head.due_ms is not None and head.due_ms <= due_ms:
                return key
            self.pop_timer()
        return b""  # one may be

    def set_timer(self, key: bytes, head: Head) -> None:
        """Put back what `pop_timer` gave."""
        assert head.due_ms is not None
        self._timers.add(head.due_ms, key)

    def pop_timer(self) -> tuple[bytes, Head] | None:
        """Take the timer at `next_due_ms`. None if it was stale: so real ones come in order of (due, key)."""
        due_ms, key = self._timers.pop()
        head = self._head(key)
        if head is None or head.due_ms is None:
            return None
        if head.due_ms > due_ms:
            self._timers.add(head.due_ms, key)
            return None
        self._scheduled_ms[key] = None
        return key, head
