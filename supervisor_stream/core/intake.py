"""The way in: each input is verified and read, and then handled here, forwarded to its partition or turned away."""

import hashlib
import json
import re
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.core import answers, commands, look_ups, outcomes, proposals, results
from supervisor_stream.core.context import Context, Input, Message, Output
from supervisor_stream.core.entries import PROPOSAL, Listener, ProposalEntry, key_of
from supervisor_stream.protocol import codec, headers, parts, topics
from supervisor_stream.protocol.audit import InvalidInput
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.commands import Command, Halt, Selection
from supervisor_stream.protocol.globs import is_glob, matches
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.limits import MAX_ACTIONS, MAX_NAME_LENGTH, MAX_RECORD_BYTES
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
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms

_ROLES = {topics.PROPOSALS: ("worker",), topics.OUTCOMES: ("executor",), topics.COMMANDS: ("console", "halt")}
_NEEDED_OF_OUTCOME = ("id", "tenant", "step", "status", "idempotency_key", "fact")
_STRING_BRACKET_OR_REST = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]|[^"\[\]{}]++', re.DOTALL)


class Claims(Struct):
    """Whom an input says it is from, read without touching the rest of it."""

    id: Any = None
    tenant: Any = DEFAULT_TENANT
    agent: Any = None
    run: Any = None
    request: Any = None
    op: Any = None


_read_claims = msgspec.json.Decoder(Claims).decode


def admit(ctx: Context, item: Input) -> bool:
    """Handle an input. False if it gets no audit record: it was only forwarded, or is one part of a result."""
    record, found, notary = ctx.record, dict(item.headers), ctx.notary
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
        message, compact = _read(item)
        if signer is not None:
            _authorize(signer, message)
        if not _route(ctx, item, message):
            return False
        if type(message) is OutcomePart:
            return not _keep_part(ctx, item, message, signer)
        accept(ctx, item, message, compact, signer)
    except BadSignature as cause:
        turn_away(ctx, item, "identity", f"The input is not trusted: {cause}.")
    except Unreadable as cause:
        turn_away(ctx, item, "input.invalid", f"The input is invalid: {cause}.", signer, trusted=notary is None)
    return True


def accept(ctx: Context, item: Input, message: Message, compact: bytes, signer: KeyName | None = None) -> None:
    """Hand an authenticated input to its handler. `compact` is what audit keeps of it."""
    record = ctx.record
    record.input, ctx.secrets.tenant = Raw(compact), message.tenant
    ctx.secrets.search(compact)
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


def _authorize(signer: KeyName, message: Message) -> None:
    if type(message) is Proposal and message.created_at is None:
        raise Unreadable("a signed proposal must have `created_at`, so that it cannot be played twice")
    if not signer.covers_tenant(message.tenant):
        raise BadSignature("its key does not speak for this tenant")
    if isinstance(message, Proposal | Query):
        if not signer.covers_name(message.agent):
            raise BadSignature("its key does not speak for this agent")
    elif isinstance(message, Outcome | OutcomePart):
        if isinstance(message, Outcome) and message.join is not None and not signer.covers_name(message.join.executor):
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
    ctx.outputs += [Output(item.topic, partition, tenant.encode(), item.value, marked) for partition in partitions]


def _read(item: Input) -> tuple[Message, bytes]:
    """The record, and its compact JSON. Raises `Unreadable`."""
    try:
        value, compact = codec.parse(item.value)
    except Unreadable as cause:
        if item.topic != topics.OUTCOMES:
            raise
        value, compact = codec.parse(_without_result(item.value or b"", cause))
    if item.topic != topics.PROPOSALS:
        # Some languages have only one kind of number.
        if type(value) is dict and type(step := value.get("step")) is Decimal and step in range(MAX_ACTIONS):
            compact = codec.encode(value := value | {"step": int(step)})
        if item.topic == topics.COMMANDS:
            return codec.convert(value, Command), compact
        return codec.convert(
            value, OutcomePart if type(value) is dict and "data" in value and "part" in value else Outcome
        ), compact
    message = codec.convert(value, Query if type(value) is dict and "op" in value else Proposal)
    if message.tenant == EVERY_TENANT:
        raise Unreadable("no tenant may be named `*`")
    if type(message) is Proposal and message.task:
        codec.check_task(message.task)
    return message, compact


def _without_result(raw: bytes, cause: Unreadable) -> bytes:
    """An outcome's status counts even if its result cannot be carried. Raises `cause` if the fault is elsewhere."""
    try:
        text = _unnested(raw).decode(errors="replace")
        pairs = json.loads(text, object_pairs_hook=tuple, parse_int=lambda digits: int(digits[:30]), strict=False)
    except (ValueError, RecursionError):
        raise cause from None
    kept = [pair for pair in pairs if pair[0] in _NEEDED_OF_OUTCOME] if isinstance(pairs, tuple) else None
    if kept is None or len(dict(kept)) < len(kept) or any("\ufffd" in str(value) for _, value in kept):
        raise cause
    error = dict(pairs).get("error")
    error = shorten(error, 1_000) if isinstance(error, str) and error.isprintable() else None
    return json.dumps(dict(kept, result=parts.note(str(cause)), error=error)).encode()


def _unnested(raw: bytes) -> bytes:
    """Null in place of each inner list or object, because `json` gives up on a very deep one."""
    kept, depth = [], 0
    for part in _STRING_BRACKET_OR_REST.findall(raw):
        depth += part in b"[{"
        closes = part in b"]}"
        if depth <= 1 or (depth == 2 and closes):
            kept.append(part if depth <= 1 else b"null")
        depth -= closes
    return b"".join(kept)


def _claims_of(value: bytes) -> Claims:
    try:
        claims = _read_claims(value)
    except (ValueError, RecursionError):
        return Claims(tenant=None)
    names = msgspec.structs.astuple(claims)
    return Claims(*(n if type(n) is str and 0 < len(n) <= MAX_NAME_LENGTH and "\0" not in n else None for n in names))
