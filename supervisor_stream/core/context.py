"""What goes into the core, what comes out, and what its functions share while they handle one input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from supervisor_stream.core.entries import Listener, PolicyEntry, ProposalEntry
from supervisor_stream.core.masks import Secrets
from supervisor_stream.core.outbox import Output, RecordOutbox
from supervisor_stream.core.state import PartitionState
from supervisor_stream.core.vault import Vault
from supervisor_stream.policy.model import Policy
from supervisor_stream.policy.scope import Scope
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.commands import BaseCommand, Command
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.records import Finding, Outcome, OutcomePart, Proposal, Query
from supervisor_stream.protocol.signatures import Notary

Message = Proposal | Query | Outcome | OutcomePart | Command
Handlers = Mapping[type[BaseCommand], Callable[["Context", Any], str]]


class Input(Struct, gc=False):
    topic: str
    """Without the prefix."""
    value: bytes | None
    headers: Headers = ()
    offset: int = 0
    written_ms: int | None = None
    """The broker's own timestamp. None if the record has only its sender's."""


class Authenticated(Input, kw_only=True):
    """An input from audit, which was verified, read and sent to its partition when it first came."""

    message: Message
    fingerprint: str | None = None


class Batch(Struct):
    """All of this commits in one transaction, or none of it does."""

    changes: dict[bytes, bytes | None]
    """For the state changelog; None deletes."""
    outputs: list[Output]
    """In order, audit included."""
    records: list[AuditRecord]
    """The audit outputs before encoding, for telemetry to report after the commit."""
    errors: list[Exception]
    """Bugs in the core, each of which made it refuse one input. They are for the log."""


class Refused(Exception):
    """A command that cannot be applied, raised before it has changed anything."""


@dataclass(slots=True)
class Context:
    state: PartitionState
    vault: Vault
    partition: int
    partitions: int
    handlers: Handlers
    notary: Notary | None = None
    stores_results: bool = False
    """Whether results that audit could keep whole also stay in the state."""
    secrets: Secrets = field(init=False)
    policy: Policy = field(init=False)
    stored_policy: PolicyEntry = field(init=False)
    now_ms: int = field(init=False)
    now: datetime = field(init=False)
    outbox: RecordOutbox = field(default_factory=RecordOutbox)

    record: AuditRecord = field(init=False)
    """The audit record of the input in hand, filled in as it is handled."""
    headers: list[tuple[str, bytes]] = field(init=False)
    """Shared by the input's outputs, and filled in once its verdict is known."""
    traced: ProposalEntry | None = None
    """A new proposal, whose later records continue this record's trace."""
    asker: Listener | None = None
    """Who hears the reply, if the proposal has no listener."""
    setback: Finding | None = None
    """Why the outcome in hand failed at the first attempt. The second counts it, and ends its plan there."""

    def __post_init__(self) -> None:
        self.secrets = Secrets(self.vault)

    def send(self, topic: str, partition: int, key: bytes | None, value: Any) -> None:
        self.outbox.add(topic, partition, key, value, self.headers)

    def about(self, entry: ProposalEntry) -> None:
        """Make the audit record part of this proposal's story."""
        record = self.record
        record.tenant, record.id, record.agent, record.run = entry.tenant, entry.id, entry.agent, entry.run
        record.state = entry.state
        if entry.secrets or entry.hidden:
            self.secrets.take_up(entry)
        first = entry.traceparent
        if first and not (record.parent and record.parent[:35] == first[:35]):  # version and trace id
            record.parent = first

    def partition_for(self, listener: Listener | None) -> int:
        return self.partition if listener is None or listener.partition is None else listener.partition

    def key_values(self, values: list[Any], key_for: Callable[[list[Any]], bytes]) -> tuple[list[Any], bytes]:
        """The `per` values that a budget or a memory is stored under, and its key.

        Where they hold a secret, each is masked whole. Once stored, a spelling stays: else an agent could make a
        budget start again by calling part of its key sensitive.
        """
        state, secrets, key = self.state, self.secrets, key_for(values)
        if not (secrets.any or state.has_masked_keys) or state.has(key):
            return values, key
        masked = secrets.as_key(values)
        if state.has(masked_key := key_for(masked)) or secrets.mask(values) is not values:
            state.has_masked_keys = True
            return masked, masked_key
        return values, key

    def conclude(self, result: Literal["applied", "refused", "ignored"], reason: str) -> None:
        self.record.result, self.record.reason = result, reason

    def scope(self, entry: ProposalEntry, memory: Callable[[str], list[Any]]) -> Scope:
        policy, intent, context, task = self.policy, entry.intent, entry.context, entry.task
        if self.secrets.any:
            intent, context, task = self.secrets.restore((intent, context, task))
        return Scope(
            entry.agent,
            entry.tenant,
            entry.run,
            entry.branch,
            intent,
            context or {},
            policy.scopes_of(entry.agent),
            policy.vars_of(entry.tenant),
            self.now_ms,
            memory,
            policy.scopes_of,
            task=task or "",
        )
