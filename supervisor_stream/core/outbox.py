"""Records on their way out: encoding, sealing, the audit chain and signatures.

Each of these is done for many records in a row, which takes half the time of doing all of them for each record in turn.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from supervisor_stream.core.state import bounded
from supervisor_stream.protocol import audit, topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.limits import MAX_RECORD_BYTES, MAX_SEALED_BYTES
from supervisor_stream.protocol.records import Grant, Named, Reply, SealedGrant, SealedReply
from supervisor_stream.protocol.signatures import Notary

EFFECTS_IF_TOO_LARGE = 100


class Output(Struct, gc=False):
    topic: str
    """Without the prefix."""
    partition: int
    key: bytes | None
    value: bytes
    headers: Headers

    @property
    def is_for_executors_only(self) -> bool:
        """A recall, or the echo of a join: it travels beside the grants, but is no verdict."""
        return self.value.startswith(b'{"executor":""')


class RecordOutbox:
    def __init__(self, seq: int = 0, prev: str = audit.CHAIN_START) -> None:
        self.outputs: list[Output] = []
        self.records: list[AuditRecord] = []
        self.seq, self.prev = seq, prev
        """Of the next audit record. `prev` is as of the last `write`."""
        self._grants: list[tuple[Output, Grant]] = []
        self._replies: list[tuple[Output, Reply, str | None]] = []
        self._audit: list[tuple[Output, AuditRecord]] = []

    def add(self, topic: str, partition: int, key: bytes | None, record: Any, headers: Headers) -> None:
        self.outputs.append(Output(topic, partition, key, bounded(encode(record)), headers))

    def add_grant(self, partition: int, key: bytes, grant: Grant, headers: Headers) -> None:
        """Like the next two, it must not be changed until `write`."""
        self.outputs.append(output := Output(topics.APPROVED, partition, key, b"", headers))
        self._grants.append((output, grant))

    def add_reply(self, partition: int, reply: Reply, key_name: str | None, headers: Headers, plain: bytes) -> None:
        """`plain` is empty if it is the reply's own JSON."""
        self.outputs.append(output := Output(topics.REPLIES, partition, reply.tenant.encode(), plain, headers))
        self._replies.append((output, reply, key_name))

    def add_audit(self, record: AuditRecord, headers: Headers) -> None:
        key = record.tenant.encode() if record.tenant else None
        self.outputs.append(output := Output(topics.AUDIT, record.partition, key, b"", headers))
        self.records.append(record)
        self._audit.append((output, record))
        self.seq += 1

    def mark(self) -> tuple[int, int, int, str]:
        """After a `write`."""
        return len(self.outputs), len(self.records), self.seq, self.prev

    def undo(self, mark: tuple[int, int, int, str]) -> None:
        outputs, records, self.seq, self.prev = mark
        del self.outputs[outputs:], self.records[records:]
        self._grants, self._replies, self._audit = [], [], []

    def write(self, notary: Notary | None) -> None:
        """Give each output its value. Raises `TooLarge`."""
        grants, replies, records = self._grants, self._replies, self._audit
        self._grants, self._replies, self._audit = [], [], []
        for output, grant in grants:
            output.value = encode(grant)
        for output, reply, _ in replies:
            output.value = output.value or _reply_json(reply)
        if notary is not None:
            _seal_grants(notary, grants)
            _seal_replies(notary, replies)
        bounded(max([each[0].value for each in grants] + [each[0].value for each in replies], key=len, default=b""))
        for output, record in records:
            record.prev = self.prev
            value = encode(record)
            output.value = value if len(value) <= MAX_RECORD_BYTES else _with_less_detail(record)
            self.prev = audit.link(output.value)

    def take(self, notary: Notary | None) -> tuple[list[Output], list[AuditRecord]]:
        """All that was written, as one transaction's."""
        outputs, records, self.outputs, self.records = self.outputs, self.records, [], []
        if notary is not None and records:
            _sign(notary, outputs)
        return outputs, records


def _reply_json(reply: Reply) -> bytes:
    value = encode(reply)
    # The agent knows its plan, and needs the rest.
    return value if len(value) <= MAX_SEALED_BYTES else encode(replace(reply, actions=[]))


def _seal_grants(notary: Notary, grants: list[tuple[Output, Grant]]) -> None:
    sealers = [notary.grant_sealer(grant.tenant, grant.executor) for _, grant in grants]
    seals = [sealer.seal(output.value) for (sealer, _), (output, _) in zip(sealers, grants, strict=True)]
    for (output, grant), (_, wraps), sealed in zip(grants, sealers, seals, strict=True):
        outside = SealedGrant(
            id=grant.id,
            tenant=grant.tenant,
            agent=grant.agent,
            run=grant.run,
            branch=grant.branch,
            verdict="approve",
            policy=grant.policy,
            decided_at=grant.decided_at,
            action=Named(name=grant.action.name),
            step=grant.step,
            executor=grant.executor,
            idempotency_key=grant.idempotency_key,
            expires_at=grant.expires_at,
            fact=grant.fact,
            generation=notary.generation,
            wraps=wraps,
            sealed=sealed,
        )
        output.value = encode(outside)


def _seal_replies(notary: Notary, replies: list[tuple[Output, Reply, str | None]]) -> None:
    for output, reply, key_name in replies:
        found = notary.reply_sealer(key_name) if key_name else None
        outside = SealedReply(
            id=reply.id,
            tenant=reply.tenant,
            agent=reply.agent,
            state=reply.state,
            request=reply.request,
            serial=found[1] if found else None,
            sealed=found[0].seal(output.value) if found else b"",
        )
        output.value = encode(outside)


def _with_less_detail(record: AuditRecord) -> bytes:
    """Detail gives way, so that it never changes a verdict or keeps a plan from ending."""
    record.seen = []
    if record.verdict != "approve":
        record.budgets = record.budgets[:EFFECTS_IF_TOO_LARGE]
    if len(encode(record)) > MAX_RECORD_BYTES:
        record.remembered = [
            replace(each, values=[], secrets=None, cut=bool(each.values)) for each in record.remembered
        ]
    return bounded(encode(record))


def _sign(notary: Notary, outputs: list[Output]) -> None:
    grants: list[Output] = []
    singles = [next(output for output in reversed(outputs) if output.topic == topics.AUDIT)]
    for output in outputs:
        if output.topic == topics.APPROVED:
            (singles if output.is_for_executors_only else grants).append(output)
    for output, signed in zip(grants, notary.sign_grants([grant.value for grant in grants]), strict=True):
        output.headers = [*output.headers, *signed] if output.headers else signed
    for output in singles:
        output.headers = [*output.headers, *notary.sign(output.topic, output.value)]
