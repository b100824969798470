"""Functions of lists."""

from collections.abc import Callable
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation, Overflow, localcontext
from typing import Any

from supervisor_stream.policy.cel.values import CHARACTERS_PER_STEP, ORDERED, a_kind, type_name
from supervisor_stream.policy.scope import ExpressionError, Number, Scope

MAX_DIGITS = 100
"""Without a bound, `1e999999 + 1` would need a million digits."""

_EXACT = Context(prec=MAX_DIGITS, traps=[Inexact, InvalidOperation, Overflow])


def total(scope: Scope, items: Any) -> Number:
    """`sum(list)`: exact, or an error."""
    if not isinstance(items, list):
        raise ExpressionError(f"sum() needs a list of numbers, not {a_kind(type_name(items))}")
    scope.spend(1 + len(items))
    kinds = set(map(type, items))
    if not kinds <= {int, Decimal}:
        index = next(index for index, item in enumerate(items) if type(item) not in (int, Decimal))
        raise ExpressionError(f"sum() needs numbers, but item {index} is {a_kind(type_name(items[index]))}")
    try:
        with localcontext(_EXACT):
            result: Decimal = sum(items, Decimal(0))
    except DecimalException:
        raise ExpressionError(f"sum() cannot be exact within the limit of {MAX_DIGITS} digits") from None
    return result if Decimal in kinds else int(result)


def extreme(choose: Callable[[list[Any]], Any]) -> Callable[[Scope, Any], Any]:
    """`max(list)` or `min(list)`."""
    name = choose.__name__

    def call(scope: Scope, items: Any) -> Any:
        if not isinstance(items, list):
            raise ExpressionError(f"{name}() needs a list, not {a_kind(type_name(items))}")
        if not items:
            raise ExpressionError(f"{name}() needs at least one item, and the list is empty")
        scope.spend(1 + len(items))
        kinds = sorted(set(map(type_name, items)))
        if len(kinds) > 1 or kinds[0] not in ORDERED:
            raise ExpressionError(f"{name}() cannot compare {a_kind(kinds[0])} with {a_kind(kinds[-1])}")
        if kinds[0] in ("string", "bytes"):
            scope.spend(sum(map(len, items)) // CHARACTERS_PER_STEP)
        return choose(items)

    return call


def pairs(scope: Scope, left: Any, right: Any) -> list[list[Any]]:
    """`zip(a, b)`."""
    for items in (left, right):
        if not isinstance(items, list):
            raise ExpressionError(f"zip() needs two lists, not {a_kind(type_name(items))}")
    if len(left) != len(right):
        raise ExpressionError(f"zip() needs lists of one length, not of {len(left)} and {len(right)} items")
    scope.spend(1 + len(left))
    return [list(pair) for pair in zip(left, right, strict=True)]
