"""What a tool returned, carried from the executor to the agent so that the framework shows the model the same.

The value travels as JSON, where a policy can read and mask it. Beside it goes a *shape*, which names the Python type
at each place that JSON does not keep. No text is rendered in the executor: a mask could miss a secret in there.
"""

import dataclasses
import inspect
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property
from pathlib import PosixPath
from typing import Any, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic import BaseModel, ConfigDict, TypeAdapter

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.limits import MAX_DEPTH, MAX_RESULT_BYTES
from supervisor_stream.protocol.records import Grant, Reply
from supervisor_stream.protocol.wrapping import MARK, is_wrapped
from supervisor_stream.sdk.adapters.serving import with_floats
from supervisor_stream.sdk.executor.results import as_json

Shape = dict[str, Any]
"""The type's name under `_TYPE`, and the shapes of its items under their positions. Empty if JSON keeps it all."""

_TYPE = "type"
_INTEGER_KEYS = "dict[int]"
_ADAPTERS_ID = re.compile(r"call-[0-9a-f]{32}")
_SCALARS = {kind.__name__: kind for kind in (bytes, timedelta, UUID, PosixPath)}
_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (date, datetime, time)}
_BUILT_BY_CALLING: dict[str, Any] = {kind.__name__: kind for kind in (Decimal, float, int, tuple, set, frozenset)}
_PYTHONS = (*_SCALARS.values(), *_TIMES.values(), *_BUILT_BY_CALLING.values())


def wrap(grant: Grant, value: Any, *, media: tuple[type, ...] = (), **others: Any) -> Any:
    """The result to report. `media` are the framework's own classes, and `others` what it keeps beside a value."""
    whole = {"value": value} | {name: each for name, each in others.items() if each is not None}
    whole, shape = _Parting(media).of(whole)
    # Any other caller knows only the value. So does a look-up of facts, and a processor that takes no parts.
    for_adapter = _ADAPTERS_ID.fullmatch(grant.id) and grant.fact is None and grant.parts
    if not for_adapter or (len(whole) == 1 and not shape):
        return whole["value"]
    return whole | {MARK: {"v": 1, "proposal": grant.id, "shape": shape}}


def unwrap(reply: Reply, function: object, *, media: tuple[type, ...] = ()) -> dict[str, Any]:
    """What was given to `wrap`, by name. The tool's `function` says which of the user's classes it may return."""
    if not is_wrapped(reply.result, reply.id):
        return {"value": with_floats(reply.result)}
    whole = dict(reply.result)
    shape = whole.pop(MARK).get("shape")
    rebuilt: dict[str, Any] = _Builder(function, media).build(whole, shape)
    return rebuilt


def text_if_opaque(value: Any) -> Any:
    """An object with no JSON form but a text of its own, such as a table, is shown to the model as that text."""
    kind: Any = type(value)
    has_text = kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__
    known = (str, Mapping, list, *_PYTHONS)
    structured = (
        value is None
        or isinstance(value, known)
        or _is_users(kind)
        or any(hasattr(kind, name) for name in ("__struct_fields__", "tolist"))
    )
    return str(value) if has_text and not structured else value


class _Parting:
    """Takes a value apart into its shape and itself, with the framework's own classes as JSON."""

    def __init__(self, media: tuple[type, ...]) -> None:
        self._media = media
        self._room = MAX_RESULT_BYTES // 2  # no result has more items than this
        self._within: list[int] = []

    def of(self, value: Any) -> tuple[Any, Shape]:
        kind: Any = type(value)
        self._room -= 1
        if value is None or kind in (str, bool):
            return value, {}
        if kind in (int, float):
            exact = abs(value) < 2**63 if kind is int else math.isfinite(value)
            return value, {} if exact else {_TYPE: kind.__name__}
        if kind in self._media:
            return _adapter(kind).dump_python(value, mode="json"), {_TYPE: kind.__name__}
        if self._room < 0 or id(value) in self._within or len(self._within) > MAX_DEPTH:
            return value, {}
        self._within.append(id(value))
        value, shape = self._of_items(value)
        self._within.pop()
        if kind in _PYTHONS or _is_users(kind):
            shape[_TYPE] = kind.__name__
        elif kind is dict and value and all(type(key) is int for key in value):
            shape[_TYPE] = _INTEGER_KEYS
        return value, shape

    def _of_items(self, value: Any) -> tuple[Any, Shape]:
        items = value
        if dataclasses.is_dataclass(type(value)):
            items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if not isinstance(items, dict | list | tuple | set | frozenset):
            return value, {}
        parted = [self.of(item) for item in (items.values() if isinstance(items, dict) else items)]
        if not (shape := {str(position): inner for position, (_, inner) in enumerate(parted) if inner}):
            return value, {}
        plain = [item for item, _ in parted]
        return dict(zip(items, plain, strict=True)) if isinstance(items, dict) else plain, shape


class _Builder:
    """Makes only the classes that the agent's own copy of the tool can name, whatever the executor says."""

    def __init__(self, function: object, media: tuple[type, ...]) -> None:
        self._function, self._media = function, {kind.__name__: kind for kind in media}

    def build(self, value: Any, shape: Any) -> Any:
        if not shape or not isinstance(shape, dict):
            return with_floats(value)
        plain: Any
        if isinstance(value, dict):
            plain = {key: self.build(item, shape.get(str(at))) for at, (key, item) in enumerate(value.items())}
        elif isinstance(value, list):
            plain = [self.build(item, shape.get(str(at))) for at, item in enumerate(value)]
        else:
            plain = with_floats(value)
        if _TYPE in shape:
            with suppress(Exception):  # a mask may have changed it, or the class may be unknown here
                return self._typed(shape[_TYPE], value, plain)
        return plain

    def _typed(self, name: str, value: Any, plain: Any) -> Any:
        if name == _INTEGER_KEYS:
            return {int(key): item for key, item in plain.items()}
        if name in _BUILT_BY_CALLING:
            return _BUILT_BY_CALLING[name](plain if isinstance(plain, list) else value)
        if name in _TIMES:
            return _TIMES[name].fromisoformat(value)
        if kind := _SCALARS.get(name) or self._media.get(name):
            return _adapter(kind).validate_json(codec.encode(value))
        kind = self._users[name]
        if issubclass(kind, BaseModel):
            return _model(kind, value)
        if dataclasses.is_dataclass(kind):
            made = object.__new__(kind)  # `__post_init__` has run once already
            for field in dataclasses.fields(kind):
                object.__setattr__(made, field.name, plain[field.name])
            return made
        return kind(plain) if issubclass(kind, Enum) else kind(*plain)

    @cached_property
    def _users(self) -> dict[str, type]:
        return {kind.__name__: kind for kind in _in_reach(self._function) if _is_users(kind)}


def _model(kind: type[BaseModel], value: Any) -> BaseModel:
    """Its validators run a second time, and must leave the value as it is."""
    made = kind.model_validate(_floats_if_spelt_so(value), strict=False, by_alias=True, by_name=True)
    if _as_carried(made) != value:
        raise ValueError
    return made


def _as_carried(value: Any) -> Any:
    return codec.decoder(object).decode(codec.encode(as_json(value)))


def _floats_if_spelt_so(value: Any) -> Any:
    """A number such as 12.50 was a `Decimal`, and would lose its last digit as a float."""
    if isinstance(value, dict):
        return {key: _floats_if_spelt_so(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_floats_if_spelt_so(item) for item in value]
    return float(value) if isinstance(value, Decimal) and not re.search(r"\.\d+0$", str(value)) else value


def _in_reach(function: Any) -> Iterator[Any]:
    """What its module has, what it closes over, and what its return annotation names."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    yield from list(getattr(function, "__globals__", {}).values())
    with suppress(TypeError, ValueError):
        yield from inspect.getclosurevars(function).nonlocals.values()
    with suppress(NameError, TypeError):
        hints = [get_type_hints(function).get("return")]
        for hint in hints:
            hints += get_args(hint)
            yield get_origin(hint) or hint


def _is_users(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return issubclass(kind, BaseModel | Enum) or dataclasses.is_dataclass(kind) or named_tuple


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(val_json_bytes="base64") if kind is bytes else None)
