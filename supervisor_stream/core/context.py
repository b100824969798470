"""What goes into the core, what comes out, and what its functions share while they handle one input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from supervisor_stream.core.entries import PolicyEntry, ProposalEntry
from supervisor_stream.core.sensitive import Vault
from supervisor_stream.core.state import PartitionState, bounded
from supervisor_stream.policy.model import Policy
from supervisor_stream.policy.scope import Scope
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import BaseCommand, Command
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.records import Finding, Outcome, Proposal, Query

Message = Proposal | Query | Outcome | Command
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


class Output(Struct, gc=False):
    topic: str
    """Without the prefix."""
    partition: int
    key: bytes | None
    value: bytes
    headers: Headers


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
    policy: Policy = field(init=False)
    stored_policy: PolicyEntry = field(init=False)
    now_ms: int = field(init=False)
    now: datetime = field(init=False)
    outputs: list[Output] = field(default_factory=list)

    record: AuditRecord = field(init=False)
    """The audit record of the input in hand, filled in as it is handled."""
    headers: list[tuple[str, bytes]] = field(init=False)
    """Shared by the input's outputs, and filled in once its verdict is known."""
    traced: ProposalEntry | None = None
    """A new proposal, whose later records continue this record's trace."""
    setback: Finding | None = None
    """Why the outcome in hand failed at the first attempt. The second counts it, and ends its plan there."""

    def send(self, topic: str, partition: int, key: bytes | None, value: Any) -> None:
        self.outputs.append(Output(topic, partition, key, bounded(encode(value)), self.headers))

    def about(self, entry: ProposalEntry) -> None:
        """Make the audit record part of this proposal's story."""
        record = self.record
        record.tenant, record.id, record.agent, record.run = entry.tenant, entry.id, entry.agent, entry.run
        record.state = entry.state
        first = entry.traceparent
        if first and not (record.parent and record.parent[:35] == first[:35]):  # version and trace id
            record.parent = first

    def conclude(self, result: Literal["applied", "refused", "ignored"], reason: str) -> None:
        self.record.result, self.record.reason = result, reason

    def scope(self, entry: ProposalEntry, memory: Callable[[str], list[Any]]) -> Scope:
        policy = self.policy
        return Scope(
            entry.agent,
            entry.tenant,
            entry.run,
            entry.branch,
            entry.intent,
            entry.context or {},
            policy.scopes_of(entry.agent),
            policy.vars_of(entry.tenant),
            self.now_ms,
            memory,
            policy.scopes_of,
        )
