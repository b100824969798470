"""A handler's result as JSON, converted value by value, and the records that carry it."""

import base64
import dataclasses
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from importlib import import_module
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.structs import replace

from supervisor_stream.protocol import codec, parts
from supervisor_stream.protocol.limits import (
    MAX_DEPTH,
    MAX_PLAIN_RESULT_BYTES,
    MAX_RESULT_BYTES,
    MAX_RESULT_JSON_BYTES,
    PART_BYTES,
)
from supervisor_stream.protocol.records import Grant, Outcome, OutcomePart
from supervisor_stream.protocol.text import UNCARRIED

_BEGINNING_LENGTH = 16_384
_ENVELOPE_BYTES = 4_096


def records_of(outcome: Outcome, grant: Grant) -> list[bytes]:
    """Any parts, and then the outcome. Its status counts whatever the result is."""
    if outcome.result is None:
        return [codec.encode(outcome)]
    conversion = _Conversion()
    result = conversion.of(outcome.result)
    whole = codec.encode(result)
    most = MAX_RESULT_JSON_BYTES if grant.parts else MAX_PLAIN_RESULT_BYTES - _ENVELOPE_BYTES
    if len(whole) > most or conversion.room < 0:
        text = result if isinstance(result, str) else whole[: 4 * _BEGINNING_LENGTH].decode(errors="ignore")
        limit = MAX_RESULT_BYTES if grant.parts else MAX_PLAIN_RESULT_BYTES
        note = parts.note(f"it is over the limit of {limit:,} bytes", text[:_BEGINNING_LENGTH])
        return [codec.encode(replace(outcome, result=note))]
    if len(whole) <= PART_BYTES:
        return [codec.encode(replace(outcome, result=msgspec.Raw(whole)))]
    pieces = parts.split(whole)
    ahead = (
        OutcomePart(
            id=grant.id, tenant=grant.tenant, step=grant.step, idempotency_key=grant.idempotency_key, part=n, data=data
        )
        for n, data in enumerate(pieces)
    )
    return [*map(codec.encode, ahead), codec.encode(replace(outcome, result=None, parts=parts.describe(pieces)))]


def as_json(value: Any) -> Any:
    """A result as the agent will get it, if it is within the limit."""
    return _Conversion().of(value)


class _Conversion:
    def __init__(self) -> None:
        self.room = MAX_RESULT_JSON_BYTES
        """Once it is used up, the rest is not looked at: a value may be endless, or hold one list a billion times."""
        self._within: list[int] = []

    def of(self, value: Any) -> Any:
        self.room -= 1
        if value is None or type(value) is bool:
            return value
        try:
            return self._scalar(value)
        except Exception as error:  # a property or a `__str__` of the user's own
            return _note(f"converting it raised {type(error).__name__}")

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return self.of(value.value)
        if isinstance(value, str):
            self.room -= len(text := str.__str__(value))
            return text if text.isascii() and "\0" not in text else UNCARRIED.sub("\ufffd", text)
        if isinstance(value, int):
            return int(value) if -(2**63) <= value < 2**64 else self.of(str(Decimal(value)))
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(Decimal(value))
        if isinstance(value, Decimal):
            return self._decimal(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self.of(base64.b64encode(bytes(value)).decode())
        if isinstance(value, PurePath):
            return self.of(str(value))
        if isinstance(value, timedelta):
            return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
        if isinstance(value, date | time):
            return self.of(re.sub(r"\+00:00$", "Z", value.isoformat()))
        # The outcome around the result is one level.
        if id(value) in self._within or len(self._within) >= MAX_DEPTH - 2:
            return _note("it contains itself" if id(value) in self._within else "it is nested too deeply")
        self._within.append(id(value))
        try:
            return self._container(value)
        finally:
            self._within.pop()

    def _decimal(self, value: Decimal) -> Any:
        with suppress(codec.Unreadable):
            if value.is_finite():
                return codec.parse(codec.encode(Decimal(value)))[0]
        return self.of(str(value))

    def _container(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return self._object(value.items())
        if isinstance(value, list | tuple | deque | range | ValuesView):
            return list(self._items(value))
        if isinstance(value, Set):
            items = list(self._items(value))
            with suppress(TypeError):
                return sorted(items)
            return items
        if isinstance(value, msgspec.Struct):
            return self._object((f.encode_name, getattr(value, f.name)) for f in msgspec.structs.fields(value))
        if dataclasses.is_dataclass(type(value)):
            return self._object((f.name, getattr(value, f.name)) for f in dataclasses.fields(value))
        if hasattr(type(value), "model_dump"):
            # Not pydantic's JSON mode, which would turn an amount of money into a string.
            return self._instead(value.model_dump(by_alias=True))
        if hasattr(type(value), "tolist"):  # NumPy's and pandas's arrays and numbers
            return self._instead(value.tolist())
        # pydantic has a spelling for addresses, URLs and the like. For a secret, that is a row of stars.
        if not isinstance(value, Iterator) and not hasattr(value, "get_secret_value"):
            with suppress(ValueError):
                return self._instead(import_module("pydantic_core").to_jsonable_python(value))
        return _note(f"it is of type {type(value).__name__}, which is not JSON")

    def _instead(self, plain: Any) -> Any:
        return self._object(plain.items()) if type(plain) is dict else self.of(plain)

    def _items(self, values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            if self.room < 0:
                return
            yield self.of(value)

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        """Keys that become equal are numbered, so that no entry is lost."""
        found: dict[str, Any] = {}
        for key, value in pairs:
            if self.room < 0:
                break
            name = converted if type(converted := self.of(key)) is str else codec.encode(converted).decode()
            while name in found:
                name = f"{name} ({len(found) + 1})"
            found[name] = self.of(value)
        return found


def _note(cause: str) -> dict[str, str]:
    return {"omitted": UNCARRIED.sub("\ufffd", f"This value was left out, because {cause}.")}
