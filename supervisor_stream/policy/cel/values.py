"""The kinds of value, and when two values are the same.

Python holds that `True == 1`. CEL does not, so nothing here compares or hashes values before it knows their kind.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Any

from supervisor_stream.policy.cel.timestamps import Duration, Timestamp
from supervisor_stream.policy.scope import ExpressionError

CHARACTERS_PER_STEP = 128
"""Copying or scanning this much text takes about as long as one trip through a closure."""
ITEMS_PER_STEP = 4
"""The same for list items that Python copies or compares natively."""

Spend = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class Type:
    """What `type(x)` gives."""

    kind: str


class _BoolKey(Enum):
    FALSE = False
    TRUE = True


_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "bool",
    int: "number",
    Decimal: "number",
    str: "string",
    bytes: "bytes",
    list: "list",
    tuple: "list",
    dict: "map",
    Mapping: "map",
    Timestamp: "timestamp",
    Duration: "duration",
    Type: "type",
}

TYPES = {name: Type(name) for name in ("bool", "string", "bytes", "list", "map", "type")}
TYPES |= dict.fromkeys(("int", "uint", "double"), Type("number")) | {"null_type": Type("null")}
ORDERED = frozenset({"bool", "number", "string", "bytes", "timestamp", "duration"})


def type_name(value: Any) -> str:
    """`null`, `bool`, `number`, `string`, `bytes`, `list`, `map`, `timestamp`, `duration` or `type`."""
    return _KINDS.get(type(value)) or _inherited_kind(value)


def _inherited_kind(value: Any) -> str:
    return next((kind for base, kind in _KINDS.items() if isinstance(value, base)), type(value).__name__)


def a_kind(kind: str) -> str:
    """The kind as it reads in a sentence."""
    return kind if kind in ("null", "bytes") else f"a {kind}"


def to_key(value: Any) -> Any:
    """The dict key that stands for a map key."""
    kind = type_name(value)
    if kind == "string" or kind == "number":
        return value
    if kind == "bool":
        return _BoolKey.TRUE if value else _BoolKey.FALSE
    raise ExpressionError(f"{a_kind(kind)} cannot be a key of a map")


def free(steps: int) -> None:
    pass


def keys_of(mapping: Mapping[Any, Any], spend: Spend) -> list[Any]:
    """Sorted. A worker chooses the order in which it writes a map, so nothing may depend on that."""
    spend(4 + len(mapping) * max(1, len(mapping).bit_length() // 6))
    if all(map(str.__instancecheck__, mapping)):
        spend(sum(map(len, mapping)) // CHARACTERS_PER_STEP)
        return sorted(mapping)
    spend(4 * len(mapping))
    keys = [key.value if type(key) is _BoolKey else key for key in mapping]
    return sorted(keys, key=lambda key: (type_name(key), key))


def equal(left: Any, right: Any, spend: Spend = free) -> bool:
    """CEL equality: values of different kinds are never equal."""
    if left is right:
        return True
    kind = type_name(left)
    if kind != type_name(right):
        return False
    if kind == "list":
        return len(left) == len(right) and _pairs_equal(zip(left, right, strict=True), spend)
    if kind == "map":
        return len(left) == len(right) and _maps_equal(left, right, spend)
    if (kind == "string" or kind == "bytes") and len(left) == len(right) >= CHARACTERS_PER_STEP:
        spend(len(left) // CHARACTERS_PER_STEP)
    return bool(left == right)


def _pairs_equal(pairs: Iterable[tuple[Any, Any]], spend: Spend) -> bool:
    spend(2)
    for left, right in pairs:
        spend(1)
        if not equal(left, right, spend):
            return False
    return True


def _maps_equal(left: Mapping[Any, Any], right: Mapping[Any, Any], spend: Spend) -> bool:
    spend(4)
    for key in map(to_key, keys_of(left, spend)):
        spend(1)
        if key not in right or not equal(left[key], right[key], spend):
            return False
    return True
