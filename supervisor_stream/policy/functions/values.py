"""Checks on the values that every function receives."""

from decimal import Decimal
from typing import Any

from supervisor_stream.policy.scope import ExpressionError

_TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "a bool",
    int: "a number",
    Decimal: "a number",
    str: "a string",
    list: "a list",
    dict: "a map",
}


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "another type")


def require_text(function: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ExpressionError(f"{function}() needs a string, not {type_name(value)}")
    return value


def excerpt(text: str) -> str:
    """A short, printable quotation of a user's text, for an error message."""
    return ascii(text if len(text) <= 60 else text[:60] + "...")
