"""The tools that every framework's agent is given, and that the executor serves. Each records where it ran."""

from contextvars import ContextVar
from decimal import Decimal

from supervisor_stream import Failed

IN_EXECUTOR = ContextVar("in_executor", default=False)
RAN = []
RAN_IN_AGENT = []


def record(*what):
    (RAN if IN_EXECUTOR.get() else RAN_IN_AGENT).append(what)


def refund(customer: str, amount: float) -> dict:
    """Give money back."""
    record("refund", amount)
    return {"refunded": amount * 1.0}  # a Decimal would raise here


async def tally(exact: Decimal, count: int = 1) -> dict:
    """Multiply."""
    record("tally", exact)
    return {"total": exact * count}


def misbehave(how: str) -> object:
    """Go wrong."""
    record("misbehave", how)
    if how == "raise":
        raise RuntimeError("secret-in-message")
    if how == "decline":
        raise Failed("The card was declined.")
    return {"socket": object()}


def unserved() -> str:
    """Its executor has no handler for it."""
    record("unserved")
    return "ran"


def orphan() -> str:
    """Its executor is not running."""
    record("orphan")
    return "ran"


SERVED = [refund, tally, misbehave]
ALL = [*SERVED, unserved, orphan]
