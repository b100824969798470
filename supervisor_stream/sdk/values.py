"""A proposal's Python values as JSON, with nothing changed on the way.

msgspec alone would send NaN as null and bytes as base64, so the policy would judge something that the
caller never wrote. Errors name the place and the type, never the value.
"""

import dataclasses
import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from importlib import import_module
from typing import Any
from uuid import UUID

import msgspec

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.limits import MAX_DEPTH
from supervisor_stream.protocol.text import shorten, visible


def plain(value: Any, path: str, depth: int = 1, in_model: bool = False) -> Any:
    """`value` in JSON's own types, with fractions as they were given. Raises `Unreadable`."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Enum):
        return plain(value.value, path, depth, in_model)
    if isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise _refusal(path, "is not a finite number")
        return Decimal(value) if isinstance(value, Decimal) else float(value)
    if isinstance(value, str | int):
        return str.__str__(value) if isinstance(value, str) else int(value)
    if isinstance(value, date | time | UUID):
        return msgspec.to_builtins(value)
    if depth > MAX_DEPTH:
        raise Unreadable(f"it is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if isinstance(value, Mapping):
        return _object(value, path, depth, in_model)
    if isinstance(value, list | tuple):
        return [plain(item, f"{path}[{index}]", depth + 1, in_model) for index, item in enumerate(value)]
    return _from_class(value, path, depth, in_model)


def checked(record: Any) -> tuple[Any, bytes]:
    """A record as the processor will read it, and its bytes. Raises `Unreadable` wherever the processor would."""
    try:
        raw = codec.encode(record)
    except UnicodeEncodeError:
        raise Unreadable("a string contains a lone surrogate") from None
    except (TypeError, ValueError) as error:
        raise Unreadable(str(error)) from None
    return codec.convert(codec.parse(raw)[0], type(record)), raw


def _object(fields: Mapping[Any, Any], path: str, depth: int, in_model: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, item in fields.items():
        if isinstance(key, bool) or not isinstance(key, str | int | Enum | UUID):
            raise _refusal(path, f"has a key of type {type(key).__name__}")
        name = str(plain(key, path))
        if name in found:
            raise _refusal(f"{path}.{name}", "is given twice")
        found[name] = plain(item, f"{path}.{name}", depth + 1, in_model)
    return found


def _from_class(value: Any, path: str, depth: int, in_model: bool) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = {field.encode_name: getattr(value, field.name) for field in msgspec.structs.fields(value)}
        return _object(fields, path, depth, in_model)
    if dataclasses.is_dataclass(type(value)):
        return _object({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, path, depth, in_model)
    if hasattr(type(value), "model_dump"):
        # Not pydantic's JSON mode, which would turn an amount of money into a string.
        return plain(value.model_dump(by_alias=True), path, depth, True)
    # pydantic has a spelling for its own types, such as URLs. For a secret, that is a row of stars.
    if in_model and not hasattr(value, "get_secret_value"):
        try:
            return plain(import_module("pydantic_core").to_jsonable_python(value), path, depth)
        except ValueError:
            pass
    raise _refusal(path, f"is of type {type(value).__name__}, which is not JSON")


def _refusal(path: str, what: str) -> Unreadable:
    return Unreadable(f"`{visible(shorten(path, 200))}` {what}")
