"""The one number type. An `int` is only a faster `Decimal`: the two always give the same answer."""

import decimal
import re
from collections.abc import Callable
from decimal import Decimal

from supervisor_stream.policy.scope import ExpressionError, Number

DIGITS = 34
"""As in IEEE 754 decimal128."""
MAX_EXPONENT = 400
"""Wider than a double, so that whatever an ordinary JSON writer emits can be used."""

_EXACT: int = 10**DIGITS
_MAX_SIZE_BYTES = 1024
"""About 2,000 digits."""
_RANGE = f"a number is outside the range of 1e-{MAX_EXPONENT} to 1e{MAX_EXPONENT}"
_NUMERAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")
# Not the thread's context, which any library may change. A tiny cost must fail rather than round to free.
_CONTEXT = decimal.Context(
    prec=DIGITS,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-MAX_EXPONENT,
    Emax=MAX_EXPONENT,
    clamp=0,
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Subnormal],
)


def _short(number: Number) -> Number:
    """`1.000…` with 200,000 zeros is a valid number whose square takes milliseconds. Its size is known at once."""
    if number.__sizeof__() > _MAX_SIZE_BYTES:
        raise ExpressionError("a number is written with thousands of digits")
    return number


def _apply(operation: Callable[[Number, Number], Decimal], left: Number, right: Number) -> Decimal:
    try:
        return operation(_short(left), _short(right))
    except decimal.InvalidOperation:
        raise ExpressionError(f"the answer needs more than {DIGITS} digits") from None
    except decimal.DecimalException:
        raise ExpressionError(_RANGE) from None


def add(left: Number, right: Number) -> Number:
    if type(left) is int and type(right) is int and -_EXACT < (total := left + right) < _EXACT:
        return total
    return _apply(_CONTEXT.add, left, right)


def subtract(left: Number, right: Number) -> Number:
    if type(left) is int and type(right) is int and -_EXACT < (difference := left - right) < _EXACT:
        return difference
    return _apply(_CONTEXT.subtract, left, right)


def multiply(left: Number, right: Number) -> Number:
    if type(left) is int and type(right) is int and -_EXACT < (product := left * right) < _EXACT:
        return product
    return _apply(_CONTEXT.multiply, left, right)


def divide(left: Number, right: Number) -> Number:
    if not right:
        raise ExpressionError("division by zero")
    return _apply(_CONTEXT.divide, left, right)


def remainder(left: Number, right: Number) -> Number:
    """Takes the sign of `left`, as in CEL and unlike Python's `%` on ints."""
    if not right:
        raise ExpressionError("division by zero")
    return _apply(_CONTEXT.remainder, left, right)


def negate(number: Number) -> Number:
    return -number if isinstance(number, int) else number.copy_negate()


def in_range(number: Number) -> bool:
    exact = Decimal(_short(number))
    return exact.is_finite() and (not exact or abs(exact.adjusted()) <= MAX_EXPONENT)


def truncate(number: Number) -> int:
    if isinstance(number, int):
        return number
    # Spelling out 1e999999 as an int would take seconds.
    if not in_range(number):
        raise ExpressionError(_RANGE)
    return int(number)


def whole(number: Number) -> int:
    """For an index or a count, where 2.0 will do and 2.5 will not."""
    if (truncated := truncate(number)) != number:
        raise ExpressionError(f"{plain(number)} is not a whole number")
    return truncated


def read(text: str) -> Number | None:
    """The exact value of a numeral. `Decimal` alone would also take "NaN", "1_0" and other scripts' digits."""
    if len(text) > MAX_EXPONENT or not _NUMERAL.fullmatch(text):
        return None
    number = Decimal(text)
    return simplest(number) if in_range(number) else None


def simplest(number: Number) -> Number:
    """The same value in its one spelling: 7 for 7.0, and 0.3 for 0.30."""
    if isinstance(number, int) or not in_range(number):
        return number
    text = plain(number)
    return Decimal(text) if "." in text else int(text)


def plain(number: Number) -> str:
    """With no exponent and no trailing zeros."""
    if not _short(number):
        return "0"
    if isinstance(number, int) or not in_range(number):
        return str(number)
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
