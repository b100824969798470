"""The door: each input is verified, read, and either handled here, forwarded home or turned away."""

import hashlib

from msgspec import Raw

from supervisor_stream.core import answers, commands, outcomes, proposals
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import PROPOSAL, ProposalEntry, key_of
from supervisor_stream.core.messages import Input, Output
from supervisor_stream.core.reading import Message, claims_of, read
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.audit import InvalidInput
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.commands import Halt, Selection
from supervisor_stream.protocol.globs import is_glob, matches
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES, MAX_RECORD_BYTES
from supervisor_stream.protocol.records import EVERY_TENANT, Finding, Outcome, Proposal, Query
from supervisor_stream.protocol.signatures import BadSignature, Notary
from supervisor_stream.protocol.times import from_ms

_ROLES = {topics.PROPOSALS: ("worker",), topics.OUTCOMES: ("executor",), topics.COMMANDS: ("console", "halt")}


def admit(ctx: Context, item: Input, notary: Notary | None) -> bool:
    """Handle an input. False if it was only forwarded, which leaves its audit record to its home."""
    record, found = ctx.record, dict(item.headers)
    if found:
        record.parent = headers.traceparent(found.get(headers.TRACEPARENT))
        if origin := found.get(headers.ORIGIN):
            record.origin = origin[:80].decode("ascii", "replace").replace("\0", "")
    signer = None
    try:
        if notary is not None and item.value:
            name = found.get(headers.KEY)
            signer = notary.verify(item.topic, item.value, name, found.get(headers.SIGNATURE))
            record.key = (name or b"").decode()
            if signer.role not in _ROLES[item.topic]:
                raise BadSignature(f"a {signer.role} key cannot sign {item.topic}")
        # An input can grow when it is recorded: 1e-6 is spelt out, and a short secret gets a longer stand-in.
        max_bytes = MAX_INPUT_BYTES if ctx.recorded is None else MAX_RECORD_BYTES
        message, compact = read(item, signed=notary is not None, max_bytes=max_bytes)
        if signer is not None:
            _authorize(signer, message)
        if type(message) is Outcome and message.join is not None:
            record.kind, record.input = "outcome", Raw(compact)
            answers.echo(ctx, message.id, message.join)
            return True
        if message.tenant == EVERY_TENANT or (isinstance(message, Selection) and is_glob(message.tenant)):
            if isinstance(message, Selection) and headers.ORIGIN not in found and headers.BROADCAST not in found:
                _forward(ctx, item, message.tenant, [p for p in range(ctx.partitions) if p != ctx.partition])
        elif (home := topics.home_partition(message.tenant, ctx.partitions)) != ctx.partition:
            _forward(ctx, item, message.tenant, [home])
            return False
        record.input = Raw(compact)
        if item.written_ms is not None and item.topic == topics.COMMANDS:
            record.written_at = from_ms(item.written_ms)
        _dispatch(ctx, message, signer)
    except BadSignature as cause:
        turn_away(ctx, item, "identity", f"The input is not trusted: {cause}.")
    except Unreadable as cause:
        turn_away(ctx, item, "input.invalid", f"The input is invalid: {cause}.", signer, trusted=notary is None)
    return True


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
    claims = claims_of(value)
    record.kind, record.tenant = "invalid", claims.tenant
    record.input = Raw(codec.encode(InvalidInput(sha256=hashlib.sha256(value).hexdigest(), size_bytes=len(value))))
    finding = Finding(rule=rule, verdict="block", reason=reason)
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
            answers.standalone_reply(ctx, "blocked", claims.request)
            # A copy is just as unreadable, but it may not meet the same error.
            if rule != "input.invalid" and claims.op is None:
                proposals.keep_refused(ctx, claims.tenant, claims.id, claims.agent, rule)


def _authorize(signer: KeyName, message: Message) -> None:
    if not signer.covers_tenant(message.tenant):
        raise BadSignature("its key does not speak for this tenant")
    if isinstance(message, Proposal | Query):
        if not signer.covers_name(message.agent):
            raise BadSignature("its key does not speak for this agent")
    elif isinstance(message, Outcome):
        if message.join is not None and not signer.covers_name(message.join.executor):
            raise BadSignature("its key does not speak for this executor")
    else:
        # In a key's name `?` is only itself, and in a halt it is any character.
        plain = (pattern for pattern in signer.tenants if "?" not in pattern)
        if isinstance(message, Selection) and not any(matches(pattern, message.tenant) for pattern in plain):
            raise BadSignature("its key does not speak for every tenant that this matches")
        if signer.role == "halt" and not isinstance(message, Halt):
            raise BadSignature("a halt key can sign nothing but halts")
        if not signer.covers_name(message.by):
            raise BadSignature("its key does not speak for this person")


def _dispatch(ctx: Context, message: Message, signer: KeyName | None) -> None:
    record = ctx.record
    if isinstance(message, Proposal):
        record.kind = "proposal"
        proposals.propose(ctx, message)
    elif isinstance(message, Outcome):
        entry = ctx.state.get(key_of(PROPOSAL, message.tenant, message.id), ProposalEntry)
        # Only the latest step's executor is kept. A report on any other step is ignored, whoever signed it.
        executor = entry.executor if entry and entry.step == message.step else None
        if signer and executor and not signer.covers_name(executor):
            raise BadSignature("its key does not speak for this step's executor")
        record.kind = "outcome"
        outcomes.report(ctx, message, entry)
    elif isinstance(message, Query):
        # It may be a whole proposal with `op` added, whose arguments nothing here would hide.
        record.kind, record.input = message.op, Raw(codec.encode(message))
        proposals.query(ctx, message)
    else:
        record.kind = "command"
        commands.command(ctx, message)


def _forward(ctx: Context, item: Input, tenant: str, partitions: list[int]) -> None:
    assert item.value is not None and ctx.record.source is not None
    # Each header also costs a few bytes of lengths.
    if len(item.value) + sum(len(name) * 4 + len(value or b"") + 10 for name, value in item.headers) > MAX_RECORD_BYTES:
        raise Unreadable("it is on the wrong partition, and too large to forward")
    marked = [*item.headers, (headers.ORIGIN, ctx.record.source.encode())]
    ctx.outputs += [Output(item.topic, partition, tenant.encode(), item.value, marked) for partition in partitions]
