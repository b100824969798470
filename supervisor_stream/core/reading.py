"""Verifying and decoding inputs, which needs no state.

Each step is done for many inputs in a row, which takes half the time of doing all the steps for each input in turn.
"""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from supervisor_stream.core.context import Input, Message
from supervisor_stream.core.masks import may_hold_secret
from supervisor_stream.protocol import codec, headers, parts, topics
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.commands import Command, Halt, Selection
from supervisor_stream.protocol.globs import matches
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.limits import MAX_ACTIONS
from supervisor_stream.protocol.records import EVERY_TENANT, Outcome, OutcomePart, Proposal, Query
from supervisor_stream.protocol.signatures import BadSignature, Notary
from supervisor_stream.protocol.text import shorten

_ROLES = {topics.PROPOSALS: ("worker",), topics.OUTCOMES: ("executor",), topics.COMMANDS: ("console", "halt")}
_NEEDED_OF_OUTCOME = ("id", "tenant", "step", "status", "idempotency_key", "fact")
_STRING_BRACKET_OR_REST = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]|[^"\[\]{}]++', re.DOTALL)


class Read(Struct):
    """An input, with its `message` or else the `fault` that kept it from having one."""

    item: Input
    headers: dict[str, Any]
    signer: KeyName | None = None
    message: Message | None = None
    compact: bytes = b""
    """Its JSON, as audit keeps it."""
    fault: BadSignature | Unreadable | None = None
    may_hold_secret: bool = False


def read(inputs: Sequence[Input], notary: Notary | None) -> list[Read]:
    found = [Read(item, dict(item.headers)) for item in inputs]
    if notary is not None:
        for each in found:
            try:
                _verify(each, notary)
            except BadSignature as fault:
                each.fault = fault
    sound = [each for each in found if each.fault is None]
    for each in sound:
        try:
            each.message, each.compact = _decode(each.item)
            if each.signer is not None:
                _authorize(each.signer, each.message)
        except (BadSignature, Unreadable) as fault:
            each.fault = fault
    if may_hold_secret(b"\n".join([each.compact for each in sound])):
        for each in sound:
            each.may_hold_secret = len(sound) == 1 or may_hold_secret(each.compact)
    return found


def _verify(each: Read, notary: Notary) -> None:
    item = each.item
    if item.value:
        each.signer = notary.verify(
            item.topic, item.value, each.headers.get(headers.KEY), each.headers.get(headers.SIGNATURE)
        )
        if each.signer.role not in _ROLES[item.topic]:
            raise BadSignature(f"a {each.signer.role} key cannot sign {item.topic}")


def _authorize(signer: KeyName, message: Message) -> None:
    if type(message) is Proposal and message.created_at is None:
        raise Unreadable("a signed proposal must have `created_at`, so that it cannot be played twice")
    if not signer.covers_tenant(message.tenant):
        raise BadSignature("its key does not speak for this tenant")
    if isinstance(message, (Proposal, Query)):
        if not signer.covers_name(message.agent):
            raise BadSignature("its key does not speak for this agent")
    elif isinstance(message, (Outcome, OutcomePart)):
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


def _decode(item: Input) -> tuple[Message, bytes]:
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
