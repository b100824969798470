"""What is true now: the part of the processor's state that people act on, read from its changelog."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from decimal import localcontext
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from supervisor_stream.core import entries
from supervisor_stream.core.budgets import EXACT
from supervisor_stream.core.entries import (
    ActionName,
    ActiveHalt,
    BudgetEntry,
    Entry,
    HaltsEntry,
    Hold,
    PartitionEntry,
    PolicyEntry,
    ProposalEntry,
    RunEntry,
    StandingEntry,
)
from supervisor_stream.core.quorums import in_force
from supervisor_stream.policy import Policy, parse_policy
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import EVERY_TENANT, Amount, Quorum
from supervisor_stream.protocol.topics import home_partition

log = logging.getLogger(__name__)

_PROPOSAL, _BUDGET, _RUN, _HALTS, _STANDING = (
    f"{kind}\0".encode() for kind in (entries.PROPOSAL, entries.BUDGET, entries.RUN, entries.HALTS, entries.STANDING)
)
_DECODE = {kind: decoder(kind).decode for kind in Entry.__subclasses__()}


class HoldingProposal(Struct, gc=False):
    """As much of a proposal as tells what it holds."""

    state: str
    tenant: str
    id: str
    agent: str
    run: str
    received_ms: int
    actions: list[ActionName] = []
    holds: list[Hold] = []


class BudgetAlarm(NamedTuple):
    """A key as it stood when it was warned of."""

    tenant: str
    budget: str
    key: list[Any]
    used: Amount
    limit: Amount
    until_ms: int
    place: tuple[int, int]


_decode_holder = decoder(HoldingProposal).decode


class StateView:
    """Everything here is bounded by the policy's `capacity`. Closed proposals are not kept."""

    def __init__(self) -> None:
        self.escalations: dict[bytes, ProposalEntry] = {}
        self.unknown: dict[bytes, ProposalEntry] = {}
        self.stopped_runs: dict[bytes, RunEntry] = {}
        self.standing: dict[bytes, StandingEntry] = {}
        self.budgets: dict[bytes, bytes] = {}
        """Undecoded, since they change with every approval and are seldom looked at."""
        self.budget_alarms: dict[bytes, dict[str, BudgetAlarm]] = {}
        self.holders: dict[bytes, HoldingProposal] = {}
        self.halts: dict[tuple[str, int], list[ActiveHalt]] = {}
        """By tenant and partition: each partition has its own copy of those for every tenant."""
        self.partitions = 1
        self.written_at: dict[bytes, tuple[int, int]] = {}
        """The partition and offset of the latest record of each escalation and unknown step."""
        self.revision = 0
        """It grows whenever one of those changes, or a policy, or a budget's warnings."""
        self.read_to: dict[int, int] = defaultdict(int)
        self._heads: dict[int, bytes] = {}
        self.policy_entries: dict[int, PolicyEntry] = {}
        self._policies: dict[str, Policy | None] = {}
        self._inbox: list[ProposalEntry] | None = None

    def start(self, ranges: dict[int, range]) -> dict[int, int]:
        self.partitions = len(ranges)
        return {partition: offsets.start for partition, offsets in ranges.items()}

    def apply(self, partition: int, messages: Sequence[Any]) -> None:
        escalations, unknown = self.escalations, self.unknown
        for message in messages:
            key, value = message.key or b"", message.value
            if key.startswith(_PROPOSAL):
                if value and b'"holds"' in value:
                    self._holder(key, value)
                else:
                    self.holders.pop(key, None)
                # Nearly all are closed, and a search of the bytes says so without decoding them.
                if (
                    key in escalations
                    or key in unknown
                    or (value and (b'"escalated"' in value or b'"unknown"' in value))
                ):
                    self._proposal(key, value, (partition, message.offset))
            elif key.startswith(_BUDGET):
                _store(self.budgets, key, value)
                if key in self.budget_alarms or (value and b'"warned"' in value):
                    self._alarms(key, value, (partition, message.offset))
            elif key.startswith(_RUN):
                run = _read(RunEntry, key, value) if value and b'"stopped"' in value else None
                _store(self.stopped_runs, key, run if run and run.stopped else None)
            elif key == entries.PARTITION_KEY:
                _store(self._heads, partition, value)
            elif key.startswith(_HALTS):
                entry = _read(HaltsEntry, key, value)
                _store(self.halts, (entries.kind_and_tenant(key)[1], partition), entry and entry.halts)
            elif key.startswith(_STANDING):
                _store(self.standing, key, _read(StandingEntry, key, value))
            elif key == entries.POLICY_KEY:
                _store(self.policy_entries, partition, _read(PolicyEntry, key, value))
                self.revision += 1
        if messages:
            self.read_to[partition] = messages[-1].offset + 1

    def _alarms(self, key: bytes, value: bytes | None, place: tuple[int, int]) -> None:
        row, known, alarms = _read(BudgetEntry, key, value), self.budget_alarms.get(key, {}), {}
        for event, until_ms in row.warned.items() if row else ():
            if event in known and known[event].until_ms == until_ms:
                alarms[event] = known[event]
                continue
            with localcontext(EXACT):
                used, limit = row.spent + row.held, (row.limit or 0) + row.extra
            alarms[event] = BudgetAlarm(row.tenant, row.budget, row.key, used, limit, until_ms, place)
        self.revision += alarms != known
        _store(self.budget_alarms, key, alarms)

    def _holder(self, key: bytes, value: bytes) -> None:
        try:
            holder = _decode_holder(value)
        except msgspec.DecodeError:
            holder = None
        # What an `unknown` step lists has been charged.
        _store(self.holders, key, holder if holder and holder.holds and holder.state != "unknown" else None)

    def _proposal(self, key: bytes, value: bytes | None, place: tuple[int, int]) -> None:
        entry = _read(ProposalEntry, key, value)
        if entry is not None:
            entry.sealed = entry.secrets = None
        # After its last vote it can be `checking`, and still have its escalation.
        _store(self.escalations, key, entry if entry and entry.escalation and entry.state == "escalated" else None)
        _store(self.unknown, key, entry if entry and entry.state == "unknown" else None)
        _store(self.written_at, key, place if key in self.escalations or key in self.unknown else None)
        self._inbox = None
        self.revision += 1

    @property
    def inbox(self) -> list[ProposalEntry]:
        """The escalations, soonest deadline first, in the same order on every replica."""
        if self._inbox is None:
            self._inbox = sorted(self.escalations.values(), key=lambda entry: (entry.due_ms, entry.tenant, entry.id))
        return self._inbox

    def proposal(self, tenant: str, proposal_id: str) -> ProposalEntry | None:
        key = entries.key_of(entries.PROPOSAL, tenant, proposal_id)
        return self.escalations.get(key) or self.unknown.get(key)

    def budget(self, key: bytes, now_ms: int) -> BudgetEntry | None:
        entry: BudgetEntry | None = _read(BudgetEntry, key, self.budgets.get(key))
        if entry is not None:
            entry.advance(now_ms)
        return entry

    def halts_on(self, tenant: str) -> list[ActiveHalt]:
        home = home_partition(tenant, self.partitions)
        return [*self.halts.get((tenant, home), ()), *self.halts.get((EVERY_TENANT, home), ())]

    def next_seq(self, partition: int) -> int:
        """The state includes what every audit record before this one did."""
        head = _read(PartitionEntry, entries.PARTITION_KEY, self._heads.get(partition))
        return head.seq if head else 0

    def last_record_ms(self, partition: int) -> int:
        head = _read(PartitionEntry, entries.PARTITION_KEY, self._heads.get(partition))
        return head.now_ms if head else 0

    def policy(self, tenant: str) -> Policy | None:
        """The policy that judges this tenant. None if there is none yet, or only a newer release can read it."""
        entry = self.policy_entries.get(home_partition(tenant, self.partitions))
        if entry is None:
            return None
        if entry.hash not in self._policies:
            in_use = {other.hash for other in self.policy_entries.values()}
            self._policies = {name: policy for name, policy in self._policies.items() if name in in_use}
            try:
                self._policies[entry.hash] = parse_policy(entry.text)
            except SupervisorError as error:
                log.warning("The stored policy %s cannot be read: %s", entry.hash, error)
                self._policies[entry.hash] = None
        return self._policies[entry.hash]

    def quorums(self, entry: ProposalEntry, at_ms: int) -> list[Quorum]:
        """As the processor would count them at that time."""
        policy, asked = self.policy(entry.tenant), entry.escalation.quorums if entry.escalation else []
        return in_force(policy, asked, at_ms - entry.received_ms) if policy else asked

    def reviewer_groups(self) -> list[str]:
        policy = self.policy(EVERY_TENANT)
        queues = policy.queues.values() if policy else ()
        named = {
            who for queue in queues for who in (*queue.reviewers, *(queue.hand_over.to if queue.hand_over else ()))
        }
        return sorted(name.removeprefix("group:") for name in named if name.startswith("group:"))


def _store(kept: dict[Any, Any], key: Any, value: Any) -> None:
    if value:
        kept[key] = value
    else:
        kept.pop(key, None)


def _read(kind: type[Entry], key: bytes, value: bytes | None) -> Any:
    if not value:
        return None
    try:
        entry = _DECODE[kind](value)
    except msgspec.DecodeError as error:
        log.warning("The stored entry %r is unreadable, and is left out: %s", key[:200], error)
        return None
    if entry.v > entries.MASKED_FORMAT:
        raise SupervisorError(f"The state is stored in format {entry.v}, which needs a newer console.")
    return entry
