"""The records that tell others about a proposal: grants, recalls, decisions and replies."""

from typing import Literal

from msgspec import UNSET
from msgspec.structs import replace

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import Listener, ProposalEntry
from supervisor_stream.core.findings import as_told, reason_of
from supervisor_stream.policy import model
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import LookUp
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.limits import MAX_SEALED_BYTES
from supervisor_stream.protocol.records import (
    Action,
    Approval,
    Decision,
    Finding,
    Grant,
    Join,
    Joined,
    Recall,
    Reply,
    State,
)
from supervisor_stream.protocol.times import from_ms, to_ms

_TOPICS = {"escalate": topics.ESCALATIONS, "revise": topics.REVISE, "block": topics.BLOCKED}


def _publish(ctx: Context, topic: str, record: Decision) -> None:
    ctx.record.verdict, ctx.record.reason = record.verdict, record.reason
    if record.tenant is None or record.run is None:
        ctx.send(topic, ctx.partition, None, record)
    else:
        key = f"{record.tenant}/{record.run}".encode()
        ctx.send(topic, topics.run_partition(key, ctx.partitions), key, record)


def _send_grant(ctx: Context, grant: Grant) -> None:
    key = f"{grant.tenant}/{grant.run}".encode()
    ctx.outbox.add_grant(topics.run_partition(key, ctx.partitions), key, grant, ctx.headers)


def grant(ctx: Context, entry: ProposalEntry, action: Action, spec: model.ActionSpec) -> None:
    step = ctx.record.step = entry.step
    ctx.record.action, ctx.record.verdict, ctx.record.reason = action.name, "approve", entry.reason
    record = Grant(
        id=entry.id,
        tenant=entry.tenant,
        agent=entry.agent,
        run=entry.run,
        branch=entry.branch,
        verdict="approve",
        reason=entry.reason,
        findings=[finding for finding in entry.findings if finding.step == step] if entry.findings else [],
        policy=ctx.policy.hash,
        decided_at=ctx.now,
        action=action,
        step=step,
        executor=spec.executor,
        idempotency_key=entry.idempotency_key(step),
        expires_at=from_ms(entry.expires_ms),
        timeout_ms=spec.timeout_ms,
        reviews=entry.reviews,
        echoes_joins=True,
        parts=True,
    )
    _send_grant(ctx, record)


def look_up(ctx: Context, entry: ProposalEntry, look_up: LookUp, action: Action) -> None:
    record = Grant(
        id=entry.id,
        tenant=entry.tenant,
        agent=entry.agent,
        run=entry.run,
        branch=entry.branch,
        verdict="approve",
        reason=f"The policy needs the fact `{look_up.fact}`.",
        findings=[],
        policy=ctx.policy.hash,
        decided_at=ctx.now,
        action=action,
        step=look_up.step,
        executor=look_up.executor,
        idempotency_key=entry.look_up_key(look_up),
        expires_at=look_up.expires_at,
        timeout_ms=min(ctx.policy.action(action.name).timeout_ms, to_ms(look_up.expires_at) - ctx.now_ms),
        echoes_joins=True,
        fact=look_up.fact,
    )
    _send_grant(ctx, record)


def recall(ctx: Context, partition: int, idempotency_keys: list[str], reason: str, expires_ms: int) -> None:
    record = Recall(
        executor="", recalled=idempotency_keys, reason=reason, decided_at=ctx.now, expires_at=from_ms(expires_ms)
    )
    ctx.send(topics.APPROVED, partition, None, record)


def grants_partition(ctx: Context, entry: ProposalEntry) -> int:
    return topics.run_partition(f"{entry.tenant}/{entry.run}".encode(), ctx.partitions)


def decision(ctx: Context, entry: ProposalEntry, verdict: Literal["escalate", "revise", "block"]) -> None:
    record = Decision(
        id=entry.id,
        tenant=entry.tenant,
        agent=entry.agent,
        run=entry.run,
        branch=entry.branch,
        verdict=verdict,
        reason=entry.reason,
        findings=entry.findings,
        policy=ctx.policy.hash,
        decided_at=ctx.now,
        actions=entry.actions,
        suggestion=entry.suggestion,
    )
    if verdict == "escalate":
        escalation = entry.escalation
        assert escalation is not None and entry.due_ms is not None
        record.digest = ctx.record.digest = escalation.digest
        record.expires_at, record.intent = from_ms(entry.due_ms), entry.intent
        record.quorums, record.budgets = escalation.quorums, escalation.budgets
        record.reviews = [Approval(by=vote.by, comment=vote.comment) for vote in escalation.votes]
    ctx.record.findings, ctx.record.suggestion = entry.findings, entry.suggestion
    if entry.actions:
        ctx.record.action = entry.actions[0].name
    _publish(ctx, _TOPICS[verdict], record)


def reply(ctx: Context, entry: ProposalEntry, request: str | None = None) -> None:
    record = Reply(
        id=entry.id,
        tenant=entry.tenant,
        agent=entry.agent,
        state=entry.state,
        reason=entry.reason,
        findings=entry.findings,
        suggestion=entry.suggestion,
        actions=entry.actions,
        results=[*entry.results],
        edited=entry.edited,
        expires_at=from_ms(entry.due_ms) if entry.state == "escalated" and entry.due_ms else None,
        request=request,
        forgotten=entry.forgotten,
    )
    if entry.findings and any(finding.told for finding in entry.findings):
        record.findings = list(map(as_told, entry.findings))
        if entry.reason == reason_of(entry.findings):
            record.reason = reason_of(record.findings)
    for index, result in enumerate(entry.results):
        if result.parts is not UNSET and ctx.notary is not None:
            key = ctx.vault.parts_key(result.parts.name)
            record.results[index] = replace(result, parts=replace(result.parts, key=key))
    ctx.record.state = entry.state
    listener = entry.listener or ctx.asker
    send_reply(ctx, record, listener, ctx.partition_for(listener))


def send_reply(ctx: Context, reply: Reply, listener: Listener | None, partition: int) -> None:
    plain = ctx.secrets.restore_json(encode(reply)) if ctx.secrets.any else b""
    if len(plain) > MAX_SEALED_BYTES:
        plain = ctx.secrets.restore_json(encode(replace(reply, actions=[])))
    ctx.outbox.add_reply(partition, reply, listener.key if listener else None, ctx.headers, plain)


def echo(ctx: Context, id: str, join: Join) -> None:
    """Leave word of an executor beside its grants, where it outlives the executor's consumer group."""
    for partition in sorted(set(join.partitions) & set(range(ctx.partitions))):
        joined = Joined(
            executor="", joined=join.executor, group=join.group, id=id, partition=partition, decided_at=ctx.now
        )
        ctx.send(topics.APPROVED, partition, None, joined)
    ctx.conclude("ignored", f"The executor {join.executor} has joined.")


def standalone_block(ctx: Context, finding: Finding, actions: list[Action]) -> None:
    """Block the input in hand, under the names in its audit record, without touching any proposal."""
    about = ctx.record
    about.result, about.findings = "refused", [finding]
    record = Decision(
        id=about.id,
        tenant=about.tenant,
        agent=about.agent,
        run=about.run,
        verdict="block",
        reason=finding.reason,
        findings=[finding],
        policy=ctx.policy.hash,
        decided_at=ctx.now,
        actions=actions,
        standalone=True,
        source=about.source,
    )
    _publish(ctx, topics.BLOCKED, record)


def standalone_reply(ctx: Context, state: State, request: str | None, *, forgotten: bool = False) -> None:
    """Answer the input in hand as its audit record says."""
    about = ctx.record
    assert about.id and about.tenant and about.agent
    record = Reply(
        id=about.id,
        tenant=about.tenant,
        agent=about.agent,
        state=state,
        reason=about.reason,
        findings=about.findings,
        actions=[],
        results=[],
        request=request,
        standalone=True,
        forgotten=forgotten,
    )
    partition = ctx.asker.partition if ctx.asker else None
    send_reply(
        ctx, record, ctx.asker, topics.home_partition(about.tenant, ctx.partitions) if partition is None else partition
    )
