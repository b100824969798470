"""A step's result, on its way from the executor to the agent.

Only a small result stays in the state. A larger one is written to `replies` in parts, and the state keeps where they
lie. Parts from an executor wait in the state, encrypted, for the outcome that follows them.
"""

import hashlib
from typing import Any

from msgspec import UNSET, Raw
from msgspec.structs import replace

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import PART, STATE_FORMAT, PartEntry, ProposalEntry, forget_at, key_of
from supervisor_stream.policy.functions.pii import masked
from supervisor_stream.protocol import codec, parts, topics
from supervisor_stream.protocol.audit import Digest
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.limits import MAX_PLAIN_RESULT_BYTES, MAX_RESULT_JSON_BYTES, MAX_SEALED_BYTES
from supervisor_stream.protocol.records import MAX_PARTS, Outcome, OutcomePart, ReplyPart, ReplyParts, StepResult
from supervisor_stream.protocol.text import shorten

STORED_BYTES = 4 * 1024
_PARTS_WAIT_MS = 600_000
"""Twice as long as an executor tries to report."""
_IN_PARTS = parts.note("it is sent in parts")


def brief(error: Any) -> str | None:
    return shorten(error, 500) if isinstance(error, str) else None


def keep_part(ctx: Context, part: OutcomePart, entry: ProposalEntry | None) -> str | None:
    """Returns why not, if it is not kept. A part that is sent again takes the earlier one's place."""
    if entry is None or not entry.awaits(part.step) or part.idempotency_key != entry.idempotency_key(part.step):
        return f"step {part.step} is not waiting for an outcome"
    if ctx.state.size_bytes(entry.tenant) >= (most := ctx.policy.capacity.bytes):
        return f"the tenant is at its cap of {most:,} bytes of stored state (`capacity.bytes`)"
    key = _part_key(entry, part.part)
    if ctx.state.get(key, PartEntry) is None:
        ctx.state.count(PART, entry.tenant, 1)
    due_ms = forget_at(ctx.now_ms + _PARTS_WAIT_MS)
    ctx.state.put(key, PartEntry(v=STATE_FORMAT, due_ms=due_ms, sealed=ctx.vault.seal_bytes(part.data)))
    return None


def joined(ctx: Context, entry: ProposalEntry, outcome: Outcome) -> Outcome:
    """With the result that came in parts. Raises `Unreadable`."""
    assert outcome.parts is not None
    stored = {number: ctx.state.get(_part_key(entry, number), PartEntry) for number in range(outcome.parts.count)}
    found = {number: ctx.vault.unseal_bytes(part.sealed) for number, part in stored.items() if part}
    result, compact = codec.parse(parts.join(outcome.parts, found), MAX_RESULT_JSON_BYTES)
    ctx.secrets.search(compact)
    return replace(outcome, result=result)


def drop_parts(ctx: Context, entry: ProposalEntry) -> None:
    for number in range(MAX_PARTS if (PART, entry.tenant) in ctx.state.counts else 0):
        if ctx.state.get(key := _part_key(entry, number), PartEntry) is not None:
            ctx.state.delete(key)


def receive(ctx: Context, entry: ProposalEntry, outcome: Outcome) -> StepResult:
    """The result as it is stored. Audit gets its copy."""
    record, secrets = ctx.record, ctx.secrets
    given = StepResult(step=outcome.step, status=outcome.status, result=outcome.result, error=outcome.error)
    kinds = ctx.policy.action(entry.actions[entry.step].name).mask
    if len(record.input) <= STORED_BYTES and not (kinds or secrets.any or outcome.parts or ctx.setback):
        return given
    told = replace(given, result=masked(given.result, kinds), error=masked(given.error, kinds)) if kinds else given
    whole = encode(told)
    size_bytes = len(whole)
    shown = replace(told, error=secrets.mask(told.error, everything=secrets.unknown))
    if size_bytes <= MAX_PLAIN_RESULT_BYTES:
        shown.result = secrets.mask(told.result, everything=secrets.unknown)
        size_bytes = max(size_bytes, len(encode(shown)))
    if size_bytes > MAX_PLAIN_RESULT_BYTES:
        record.cut = _digest(ctx, entry, outcome)
        shown = replace(shown, result=parts.note("it is too large to keep on audit"), error=brief(shown.error))
    else:
        record.masked = shown != given
    record.input = Raw(encode(replace(outcome, result=shown.result, error=shown.error, parts=None)))
    if size_bytes <= STORED_BYTES and not ctx.setback:
        return shown
    if not (record.cut or ctx.setback) and _waits_for_the_end(ctx, entry, size_bytes):
        return shown
    return _sent_in_parts(ctx, entry, shown, whole)


def audit_ignored(ctx: Context, entry: ProposalEntry | None, outcome: Outcome) -> None:
    """With no proposal to say what is sensitive in it, a result is left out."""
    record = ctx.record
    kinds = entry is not None and any(ctx.policy.action(action.name).mask for action in entry.actions)
    unsure = entry is None or entry.first_hidden or entry.hidden or kinds
    if unsure or outcome.parts or len(record.input) > MAX_PLAIN_RESULT_BYTES:
        result, error = None if outcome.result is None else parts.note("the outcome was ignored"), None
    else:
        result, error = ctx.secrets.mask([outcome.result, outcome.error])
    if outcome.parts or (result, error) != (outcome.result, outcome.error):
        record.input = Raw(encode(replace(outcome, result=result, error=error, parts=None)))
        record.masked = True


def move_to_parts(ctx: Context, entry: ProposalEntry) -> None:
    """The results that waited for the last reply, once it has been sent."""
    if ctx.stores_results or not ctx.vault.is_live:
        return
    for index, result in enumerate(entry.results):
        if result.parts is UNSET and len(whole := ctx.secrets.restore_json(encode(result))) > STORED_BYTES:
            entry.results[index] = _sent_in_parts(ctx, entry, result, whole)
            ctx.secrets.store(entry)
            ctx.state.put(entry.key, entry)


def _waits_for_the_end(ctx: Context, entry: ProposalEntry, size_bytes: int) -> bool:
    """A worker that names no `reply_to` may know nothing of parts, so it gets what fits in its last reply."""
    if entry.listener is not None and entry.listener.partition is not None and not ctx.stores_results:
        return False
    return has_room(entry, size_bytes)


def has_room(entry: ProposalEntry, size_bytes: int) -> bool:
    earlier = len(encode(entry.results[: entry.step])) if entry.step else 0
    return earlier + size_bytes <= MAX_PLAIN_RESULT_BYTES and len(encode(entry)) + size_bytes <= MAX_SEALED_BYTES


def _sent_in_parts(ctx: Context, entry: ProposalEntry, shown: StepResult, whole: bytes) -> StepResult:
    # The name covers the content, so its key encrypts nothing else.
    name = ctx.vault.hash(entry.tenant, [entry.token, hashlib.sha256(whole).hexdigest()])
    pieces = parts.split(whole, ctx.vault.parts_key(name) if ctx.notary else None)
    partition, sent = ctx.partition_for(entry.listener or ctx.asker), parts.describe(pieces)
    for number, data in enumerate(pieces):
        part = ReplyPart(id=entry.id, tenant=entry.tenant, agent=entry.agent, part_of=name, part=number, data=data)
        ctx.send(topics.REPLIES, partition, entry.tenant.encode(), part)
    where = ReplyParts(
        count=sent.count,
        size_bytes=sent.size_bytes,
        sha256=sent.sha256,
        name=name,
        partition=partition,
        written_at=ctx.now,
    )
    stored = replace(shown, result=_IN_PARTS, error=brief(shown.error), parts=where)
    ctx.record.in_parts.append(stored)
    return stored


def _digest(ctx: Context, entry: ProposalEntry, outcome: Outcome) -> Digest:
    compact = encode(outcome.result)
    sha256 = hashlib.sha256(compact).hexdigest()
    # A plain hash would let whoever knows the rest of a result try out a short sensitive value.
    return Digest(sha256=ctx.vault.hash(entry.tenant, sha256) if entry.hidden else sha256, size_bytes=len(compact))


def _part_key(entry: ProposalEntry, number: int) -> bytes:
    return key_of(PART, entry.tenant, f"{entry.idempotency_key(entry.step)}\0{number}")
