"""The lines of an events file. Only the envelope is read here: a value reaches the core byte for byte."""

import re
from typing import NamedTuple

import msgspec
from msgspec import Raw

from supervisor_stream.core.simulation import clock_time
from supervisor_stream.policy.diagnostics import PolicyError, Report, listing, quote, respell
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

_ENVELOPE = ("at", "topic", "value")
_OF_A_PROPOSAL = ("actions", "agent", "op", "id")
_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_TEXT_FIELD = rb'"(?:at|topic)"\s*:\s*"[^"\\]{0,100}"'
# An envelope that is whole although its value is not JSON, as when Python has written NaN.
_AROUND_BAD_VALUE = re.compile(
    rb'(\s*\{\s*(?:%b\s*,\s*){0,2}"value"\s*:)(.*?)((?:,\s{0,9}%b\s{0,9}){0,2}\})' % (_TEXT_FIELD, _TEXT_FIELD),
    re.DOTALL,
)


class Event(NamedTuple):
    at_ms: int | None
    topic: str | None
    """None for a line that only moves the clock."""
    value: bytes


def read_event(line: bytes, file: str, number: int) -> Event:
    """Whatever is not an envelope is a proposal, for the core to judge. Raises `PolicyError` for a broken envelope."""

    def broken(message: str, fix: str) -> PolicyError:
        return Report(file).fatal(number, "bad-event", message, fix)

    fields = _fields(line)
    if fields.keys().isdisjoint(_ENVELOPE):
        return Event(None, topics.PROPOSALS, line)
    try:
        at_ms = None if fields.get("at", b"null") == b"null" else clock_time(_text(fields["at"]))
    except SupervisorError as error:
        raise broken(f"`at`: {error.message}", error.fix or "") from None
    if "actions" in fields or ("value" not in fields and "topic" not in fields and fields.keys() & _OF_A_PROPOSAL):
        return Event(at_ms, topics.PROPOSALS, line)

    for key in fields:
        if key not in _ENVELOPE:
            fix = respell(key, set(_ENVELOPE) - fields.keys(), "put the record under `value`")
            raise broken(f"{quote(key)} is not one of {listing(_ENVELOPE)}", fix)
        spelt = f'"{key}"'.encode()
        if line.count(spelt) - sum(value.count(spelt) for value in fields.values()) > 1:
            raise broken(f"{quote(key)} is given twice", "put each event on a line of its own")
    if fields.keys() == {"at"}:
        return Event(at_ms, None, b"")
    if "value" not in fields:
        raise broken("it has a `topic` and no `value`", "put the record under `value`")
    if "topic" not in fields:
        raise broken("it has a `value` and no `topic`", f"add `topic`, as one of {listing(topics.INPUTS)}")
    if (topic := _text(fields["topic"])) not in topics.INPUTS:
        fix = respell(topic, topics.INPUTS, f"use one of {listing(topics.INPUTS)}", 0.7)
        raise broken(f"{quote(topic)} is not a topic that the processor reads", fix)
    return Event(at_ms, topic, fields["value"])


def _fields(line: bytes) -> dict[str, bytes]:
    try:
        return {key: bytes(value) for key, value in _read_fields(line).items()}
    except (ValueError, RecursionError):
        found = _AROUND_BAD_VALUE.fullmatch(line.rstrip())
    if found is None or b'"topic"' not in found[1] + found[3]:
        return {}
    try:
        around = _read_fields(found[1] + b"0" + found[3])
    except ValueError:
        return {}
    return {key: bytes(value) for key, value in around.items()} | {"value": found[2].strip()}


def _text(raw: bytes) -> str:
    try:
        return msgspec.json.decode(raw, type=str)
    except (ValueError, RecursionError):
        return raw[:200].decode(errors="replace")
