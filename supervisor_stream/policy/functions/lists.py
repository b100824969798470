"""Functions of lists."""

from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation, Overflow, localcontext
from typing import Any

from supervisor_stream.policy.cel.values import a_kind, type_name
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
