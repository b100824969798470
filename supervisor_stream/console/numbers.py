"""Numbers as people type them."""

import re
from decimal import Decimal

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.records import Amount

_SIGN = r"(?P<sign>-?)"
_GROUPED = re.compile(
    _SIGN + r"(?P<whole>[1-9][0-9]{0,2}(?P<gap>[,.'\u2019_ \xa0\u2009\u202f])[0-9]{3}(?:(?P=gap)[0-9]{3})*)"
    r"(?:(?!(?P=gap))[.,](?P<fraction>[0-9]+))?"
)
_ONE_POINT = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_ONE_COMMA = re.compile(r"-?[0-9]+,[0-9]+")


class Ambiguous(codec.Unreadable):
    """It could be either of two numbers."""


def typed_amount(text: str) -> Amount:
    """Digits may be grouped, as the console itself shows them. Raises `Unreadable`."""
    text = text.strip().removeprefix("+").replace("\u2212", "-")
    if _ONE_POINT.fullmatch(text):
        # Nobody pads a fraction to three places, but half of Europe writes thousands so.
        if text.endswith("0"):
            raise _either(text, text.replace(".", ""), text.rstrip("0").rstrip("."))
    elif found := _GROUPED.fullmatch(text):
        fraction = f".{found['fraction']}" if found["fraction"] else ""
        text = found["sign"] + found["whole"].replace(found["gap"], "") + fraction
    elif _ONE_COMMA.fullmatch(text):
        raise _either(text, re.sub(r"^(-?)0+(?=[0-9])", r"\1", text.replace(",", "")), text.replace(",", "."))
    value = codec.parse(text.encode(errors="replace"))[0]
    if type(value) is not int and type(value) is not Decimal:
        raise codec.Unreadable("it is not JSON for a number")
    return value


def _either(typed: str, one: str, other: str) -> Ambiguous:
    return Ambiguous(f"{typed} is ambiguous: write either {one} or {other}")
