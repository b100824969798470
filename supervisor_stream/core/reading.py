"""Reading an input's bytes as a record, or as much as can be saved of one."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from supervisor_stream.core import outcomes
from supervisor_stream.core.messages import Input
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.commands import Command
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES, MAX_NAME_LENGTH
from supervisor_stream.protocol.records import DEFAULT_TENANT, EVERY_TENANT, Outcome, Proposal, Query
from supervisor_stream.protocol.text import shorten

Message = Proposal | Query | Outcome | Command
_STRING_OR_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]++|[\]}]++', re.DOTALL)


class Claims(Struct):
    """Whom an input says it is from, read without touching the rest of it."""

    id: Any = None
    tenant: Any = DEFAULT_TENANT
    agent: Any = None
    run: Any = None
    request: Any = None
    op: Any = None


_read_claims = msgspec.json.Decoder(Claims).decode


def read(item: Input, *, signed: bool, max_bytes: int = MAX_INPUT_BYTES) -> tuple[Message, bytes]:
    if item.topic == topics.OUTCOMES:
        return _read_outcome(item.value, max_bytes)
    value, compact = codec.parse(item.value, max_bytes)
    if item.topic == topics.COMMANDS:
        return codec.convert(value, Command), compact
    message = codec.convert(value, Query if type(value) is dict and "op" in value else Proposal)
    if message.tenant == EVERY_TENANT:
        raise Unreadable("no tenant may be named `*`")
    if signed and type(message) is Proposal and message.created_at is None:
        raise Unreadable("a signed proposal must have `created_at`, so that it cannot be played twice")
    return message, compact


def _read_outcome(raw: bytes | None, max_bytes: int) -> tuple[Outcome, bytes]:
    try:
        value, compact = codec.parse(raw, max_bytes)
    except Unreadable as cause:
        value, compact = codec.parse(_without_result(raw, cause))
    return codec.convert(value, Outcome), compact


def _without_result(raw: bytes | None, cause: Unreadable) -> bytes:
    """An outcome's status counts even if its result cannot be carried. Raises `cause` if the fault is elsewhere."""
    try:
        text = _top_level(raw or b"").decode(errors="replace")
        pairs = json.loads(text, object_pairs_hook=tuple, parse_int=lambda digits: int(digits[:30]), strict=False)
    except (ValueError, RecursionError):
        raise cause from None
    if not isinstance(pairs, tuple):
        raise cause
    kept = [(name, value) for name, value in pairs if name in ("id", "tenant", "step", "status", "idempotency_key")]
    if len(dict(kept)) < len(kept) or any("\ufffd" in str(value) for _, value in kept):
        raise cause
    error = dict(pairs).get("error")
    readable = isinstance(error, str) and error.isprintable()
    extra = {"result": outcomes.note(str(cause)), "error": shorten(str(error), 1_000) if readable else None}
    return json.dumps(dict(kept) | extra).encode()


def _top_level(raw: bytes) -> bytes:
    """A JSON object with null in place of each list or object in it, however deep those are."""
    parts, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKETS.finditer(raw):
        first, length = raw[token.start()], token.end() - token.start()
        if first in b"[{":
            if depth <= 1 < depth + length:
                parts += [raw[start : token.start() + 1 - depth], b"null"]
            depth += length
        elif first in b"]}":
            if depth - length <= 1 < depth:
                start = token.start() + depth - 1
            depth -= length
    return b"".join([*parts, raw[start:]])


def claims_of(value: bytes) -> Claims:
    try:
        claims = _read_claims(value)
    except (ValueError, RecursionError):
        return Claims(tenant=None)
    names = msgspec.structs.astuple(claims)
    return Claims(*(n if type(n) is str and 0 < len(n) <= MAX_NAME_LENGTH and "\0" not in n else None for n in names))
