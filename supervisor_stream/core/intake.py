"""The way in: an input that has been read is handled here, forwarded to its partition or turned away."""

import hashlib
from typing import Any

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.core import answers, commands, look_ups, outcomes, proposals, results
from supervisor_stream.core.context import Context, Input, Message
from supervisor_stream.core.entries import PROPOSAL, Listener, ProposalEntry, key_of
from supervisor_stream.core.outbox import Output
from supervisor_stream.core.reading import Read
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.audit import InvalidInput
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.commands import Selection
from supervisor_stream.protocol.globs import is_glob
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH, MAX_RECORD_BYTES
from supervisor_stream.protocol.records import (
    DEFAULT_TENANT,
    EVERY_TENANT,
    Finding,
    Outcome,
    OutcomePart,
    Proposal,
    Query,
)
from supervisor_stream.protocol.signatures import BadSignature, Notary
from supervisor_stream.protocol.times import from_ms


class Claims(Struct):
    """Whom an input says it is from, read without touching the rest of it."""

    id: Any = None
    tenant: Any = DEFAULT_TENANT
    agent: Any = None
    run: Any = None
    request: Any = None
    op: Any = None


_read_claims = msgspec.json.Decoder(Claims).decode


def admit(ctx: Context, read: Read) -> bool:
    """Handle an input. False if it gets no audit record: it was only forwarded, or is one part of a result."""
    record, item, message, signer, found = ctx.record, read.item, read.message, read.signer, read.headers
    if headers.TRACEPARENT in found:
        record.parent = headers.traceparent(found[headers.TRACEPARENT])
    if origin := found.get(headers.ORIGIN):
        record.origin = origin[:80].decode("ascii", "replace").replace("\0", "")
    if signer is not None:
        record.key = found[headers.KEY].decode()
    try:
        if read.fault is not None:
            raise read.fault
        assert message is not None
        if not _route(ctx, item, message):
            return False
        if type(message) is OutcomePart:
            return not _keep_part(ctx, item, message, signer)
        if read.may_hold_secret:
            ctx.secrets.search(read.compact, may_quote_masks=item.topic == topics.COMMANDS)
        accept(ctx, item, message, read.compact, signer)
    except BadSignature as cause:
        turn_away(ctx, item, "identity", f"The input is not trusted: {cause}.")
    except Unreadable as cause:
        turn_away(ctx, item, "input.invalid", f"The input is invalid: {cause}.", signer, trusted=ctx.notary is None)
    return True


def accept(ctx: Context, item: Input, message: Message, compact: bytes, signer: KeyName | None = None) -> None:
    """Hand an authenticated input to its handler. `compact` is what audit keeps of it."""
    record = ctx.record
    record.input, ctx.secrets.tenant = Raw(compact), message.tenant
    if isinstance(message, Proposal):
        record.kind, ctx.asker = "proposal", asker_of(ctx, record.key, message)
        proposals.propose(ctx, message)
    elif isinstance(message, Outcome) and message.join is not None:
        record.kind = "outcome"
        results.audit_ignored(ctx, None, message)
        answers.echo(ctx, message.id, message.join)
    elif isinstance(message, Outcome):
        _outcome(ctx, item, message, signer)
    elif isinstance(message, Query):
        # It may be a whole proposal with `op` added, whose arguments nothing here would hide.
        record.kind, record.input = message.op, Raw(codec.encode(message))
        ctx.asker = asker_of(ctx, record.key, message)
        proposals.query(ctx, message)
    else:
        assert not isinstance(message, OutcomePart)
        record.kind, record.written_at = "command", None if item.written_ms is None else from_ms(item.written_ms)
        commands.command(ctx, message)


def asker_of(ctx: Context, key: str | None, message: Proposal | Query) -> Listener | None:
    if message.reply_to is None:
        return Listener(key=key) if key else None
    return Listener(key=key, partition=message.reply_to % ctx.partitions)


def _outcome(ctx: Context, item: Input, outcome: Outcome, signer: KeyName | None) -> None:
    entry = ctx.state.get(key_of(PROPOSAL, outcome.tenant, outcome.id), ProposalEntry)
    if entry and entry.state == "checking" and (look_up := look_ups.answered_by(entry, outcome)):
        _require_executor(signer, look_up.executor)
        ctx.record.kind = "outcome"
        ctx.record.written_at = None if item.written_ms is None else from_ms(item.written_ms)
        look_ups.report(ctx, entry, look_up, outcome)
        return
    # Only the latest step's executor is kept. A report on anything else is ignored, whoever signed it.
    if entry and entry.step == outcome.step and outcome.fact is None:
        _require_executor(signer, entry.executor)
    ctx.record.kind = "outcome"
    outcomes.report(ctx, outcome, entry)


def _keep_part(ctx: Context, item: Input, part: OutcomePart, signer: KeyName | None) -> bool:
    entry = ctx.state.get(key_of(PROPOSAL, part.tenant, part.id), ProposalEntry)
    if entry and entry.step == part.step:
        _require_executor(signer, entry.executor)
    if cause := results.keep_part(ctx, part, entry):
        turn_away(ctx, item, "input.invalid", f"Part {part.part} of a result is dropped, because {cause}.")
    return cause is None


def _require_executor(signer: KeyName | None, executor: str) -> None:
    if signer and executor and not signer.covers_name(executor):
        raise BadSignature("its key does not speak for this step's executor")


def signer_of(item: Input, notary: Notary | None) -> KeyName | None:
    """Who signed an input, if its signature holds."""
    if notary is None:
        return None
    found = dict(item.headers)
    try:
        return notary.verify(item.topic, item.value or b"", found.get(headers.KEY), found.get(headers.SIGNATURE))
    except BadSignature:
        return None


def turn_away(
    ctx: Context, item: Input, rule: str, reason: str, signer: KeyName | None = None, *, trusted: bool = False
) -> None:
    """Refuse an input that changes nothing. Its content is not recorded, since it may hold secrets."""
    record, value = ctx.record, item.value or b""
    claims = _claims_of(value)
    record.kind, record.tenant = "invalid", claims.tenant
    record.input = Raw(codec.encode(InvalidInput(sha256=hashlib.sha256(value).hexdigest(), size_bytes=len(value))))
    # A reason may name a field, and a field's name may be a key.
    ctx.secrets.tenant = claims.tenant or ""
    ctx.secrets.search(codec.encode(reason))
    finding = Finding(rule=rule, verdict="block", reason=(reason := ctx.secrets.mask(reason)))
    if item.topic == topics.COMMANDS:
        record.command = claims.id
    else:
        record.id, record.agent, record.run = claims.id, claims.agent, claims.run or claims.id
    if item.topic != topics.PROPOSALS and rule != "identity":
        record.findings = [finding]
        ctx.conclude("refused", reason)
        return
    answers.standalone_block(ctx, finding, [])
    if claims.id and claims.tenant and claims.agent:
        vouched = signer is not None and signer.covers_tenant(claims.tenant) and signer.covers_name(claims.agent)
        if trusted or vouched:
            ctx.asker = Listener(key=str(signer)) if signer else None
            answers.standalone_reply(ctx, "blocked", claims.request)
            # A copy is just as unreadable, but it may not meet the same error.
            if rule != "input.invalid" and claims.op is None:
                proposals.keep_refused(ctx, claims.tenant, claims.id, claims.agent, rule)


def _route(ctx: Context, item: Input, message: Message) -> bool:
    """Send copies to the other partitions that an input is for. Returns whether it is for this one."""
    if type(message) is Outcome and message.join is not None:
        return True
    if message.tenant == EVERY_TENANT or (isinstance(message, Selection) and is_glob(message.tenant)):
        copied = any(name in (headers.ORIGIN, headers.BROADCAST) for name, _ in item.headers)
        if isinstance(message, Selection) and not copied:
            _forward(ctx, item, message.tenant, [p for p in range(ctx.partitions) if p != ctx.partition])
    elif (home := topics.home_partition(message.tenant, ctx.partitions)) != ctx.partition:
        _forward(ctx, item, message.tenant, [home])
        return False
    return True


def _forward(ctx: Context, item: Input, tenant: str, partitions: list[int]) -> None:
    assert item.value is not None and ctx.record.source is not None
    # Each header also costs a few bytes of lengths.
    if len(item.value) + sum(len(name) * 4 + len(value or b"") + 10 for name, value in item.headers) > MAX_RECORD_BYTES:
        raise Unreadable("it is on the wrong partition, and too large to forward")
    marked = [*item.headers, (headers.ORIGIN, ctx.record.source.encode())]
    ctx.outbox.outputs += [
        Output(item.topic, partition, tenant.encode(), item.value, marked) for partition in partitions
    ]


def _claims_of(value: bytes) -> Claims:
    try:
        claims = _read_claims(value)
    except (ValueError, RecursionError):
        return Claims(tenant=None)
    names = msgspec.structs.astuple(claims)
    return Claims(*(n if type(n) is str and 0 < len(n) <= MAX_NAME_LENGTH and "\0" not in n else None for n in names))
