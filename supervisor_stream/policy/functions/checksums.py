"""Telling card numbers and IBANs from other digits."""

import re

# Each network's leading digits and lengths: Visa, Mastercard and Mir, American Express, Diners and JCB, the rest.
_CARD = re.compile(
    rb"4\d{12}(?:\d{3}){0,2}|(?:5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|35\d{14,17}|6\d{15,18}"
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")

_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN_LENGTHS = {code.encode(): length for length, codes in _COUNTRIES_BY_LENGTH.items() for code in codes.split()}


def is_card(digits: bytes) -> bool:
    if not _CARD.fullmatch(digits):
        return False
    # Luhn's check: from the right, every second digit is doubled.
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def iban_size_bytes(data: bytes) -> int:
    """How much of the start of `data` is a valid IBAN, with its spaces and dashes; 0 if none is there."""
    length = IBAN_LENGTHS[data[:2].upper()]
    if (match := re.match(rb"(?:[ -]?[A-Za-z0-9]){%d}" % length, data)) is None:
        return 0
    iban = match[0].translate(None, b" -").decode()
    return match.end() if int("".join(str(int(char, 36)) for char in iban[4:] + iban[:4])) % 97 == 1 else 0
