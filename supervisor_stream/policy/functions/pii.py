"""`pii(any)`: which kinds of personal data and secrets a value holds.

RE2 scans the text in linear time, and Python looks only at the candidates that need a checksum or their
context, paying for each. This catches accidents: it does not see through encoding or spelled-out digits.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import re2

from supervisor_stream.policy.scope import Scope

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
_IBAN_LENGTHS = {code.encode(): length for length, codes in _COUNTRIES_BY_LENGTH.items() for code in codes.split()}

KINDS = ("api_key", "card", "email", "iban", "phone", "ssn")

# A shape stands alone: it is not part of a word, a decimal fraction or a longer dashed identifier.
_BEFORE = r"(?:^|[^\w.-]|(?:^|\D)\.|(?:^|\W)-)"
_AFTER = r"(?:$|[^\w.-]|\.(?:$|\D)|-(?:$|\W))"
_API_KEYS = (
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20}",  # Anthropic, OpenAI, OpenRouter
    r"sk-[A-Za-z0-9]{20}",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16}",  # Stripe
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"(?:gh[pousr]|hf|npm)_[A-Za-z0-9]{30}|github_pat_\w{22}|glpat-[\w-]{20}|pypi-AgE[\w-]{20}",
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{10}|hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
    r"AIza[\w-]{35}|ya29\.[\w-]{30}|GOCSPX-[\w-]{20}",  # Google
    r"SG\.[\w-]{22}\.[\w-]{20}|shpat_[a-f0-9]{32}|dop_v1_[a-f0-9]{64}",  # SendGrid, Shopify, DigitalOcean
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8}",  # A signed JSON Web Token
    r"AccountKey=[A-Za-z0-9+/]{40}",  # Azure storage
    r"BEGIN [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----",
)
# Matching bytes keeps RE2 to its fast path. A byte above ASCII is part of a letter.
_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_SHAPES = {
    kind: re2.compile(pattern.encode(), _OPTIONS)
    for kind, pattern in {
        "api_key": rf"\b(?:{'|'.join(_API_KEYS)})",
        # The domain's first label is not `2x`, as in `logo@2x.png`.
        "email": r"[\w+\x80-\xff](?:@|%40)(?:[\w\x80-\xff-]{3,}|[A-Za-z]\w?|\d[^\Wx])(?:\.[\w\x80-\xff-]+)*"
        r"\.[A-Za-z\x80-\xff]{2}",
        "phone": rf"(?:^|[^\w)])\+[1-9](?:(?:[ .-]?|[ ]?\(|\)[ -]?)\d){{8,14}}{_AFTER}"
        rf"|{_BEFORE}(?:1[ .-]?)?(?:\(\d{{3}}\)[ .-]?\d{{3}}[ .-]?|\d{{3}}[ .-]\d{{3}}[ .-])\d{{4}}{_AFTER}",
        "ssn": rf"{_BEFORE}(?:[1-9]\d\d|0[1-9]\d|00[1-9])[ .-]\d\d[ .-]\d{{4}}{_AFTER}",
    }.items()
}
_NUMBER_RUN = re2.compile(rb"\d(?:(?:\.| ?-? ?)\d){8,}", _OPTIONS)
_IBAN_START = re2.compile(rb"(?i)\b(?:" + b"|".join(_IBAN_LENGTHS) + rb")[ -]?\d\d(?:[ -]?[a-z0-9]){4}", _OPTIONS)

# These see only a run of digits, or a few bytes beside one.
_GROUP = re.compile(rb"\d+")
_BARE_SSN = re.compile(rb"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_BARE_PHONE = re.compile(rb"1?[2-9]\d{9}")
_NATIONAL_PHONE = re.compile(rb"(?!\d\d[.-]\d\d[.-]\d{4})0[1-9](?:[ .-]?\d){8,9}")
_JOINED_BEFORE = re.compile(rb"(?:[\w$#/]|\w-|\d\.)\Z")
_JOINED_AFTER = re.compile(rb"\w|-\w|[.,]\d")
_OTHER_NUMBER = re.compile(
    rb"(?:(?<![a-z])(?:id|order|item|product|invoice|ticket|ref|reference|tracking|sku|amount|total|price)s?"
    rb"|(?-i:[a-z]Ids?))(?:[ _]?(?:number|no))?(?:[\W_]{1,4}+(?:and )?\d{9,10})*+[\W_]{0,6}(?:and )?\Z",
    re.IGNORECASE,
)
_PERSONAL_LABEL = re.compile(rb"phone|mobile|caller|ssn|social|tax|national", re.IGNORECASE)
_LABEL_BYTES = 64

_PLAIN = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # Full-width ASCII
    **{zero + digit: ord("0") + digit for zero in (0x0660, 0x06F0, 0x0966) for digit in range(10)},
    **dict.fromkeys((0x09, 0xA0, 0x202F, 0x3000, *range(0x2000, 0x200B)), ord(" ")),
    **dict.fromkeys((0x2212, *range(0x2010, 0x2016)), ord("-")),
    **dict.fromkeys((0xAD, 0x2060, 0xFEFF, *range(0x200B, 0x2010))),
}


def _is_card(digits: bytes) -> bool:
    if not _CARD.fullmatch(digits):
        return False
    # Luhn's check: from the right, every second digit is doubled.
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def _iban_size_bytes(data: bytes) -> int:
    """How much of the start of `data` is a valid IBAN, with its spaces and dashes; 0 if none is there."""
    length = _IBAN_LENGTHS[data[:2].upper()]
    if (match := re.match(rb"(?:[ -]?[A-Za-z0-9]){%d}" % length, data)) is None:
        return 0
    iban = match[0].translate(None, b" -").decode()
    return match.end() if int("".join(str(int(char, 36)) for char in iban[4:] + iban[:4])) % 97 == 1 else 0


def pii(scope: Scope, value: Any) -> list[str]:
    text = "\n".join(_lines(scope, value))
    if (kinds := scope.calls.get(("pii", text))) is None:
        scope.spend(40 + len(text) // (16 if text.isascii() else 3))
        data = text.translate(_PLAIN).encode(errors="replace")
        found = {kind for kind, shape in _SHAPES.items() if shape.search(data)}
        rest = _without_ibans(scope, data)
        found.update(["iban"] if len(rest) < len(data) else [], _number_kinds(scope, rest))
        kinds = scope.calls["pii", text] = sorted(found)
    return list(kinds)


def _lines(scope: Scope, value: Any) -> Iterator[str]:
    """Every key, string and number. A value follows its key, which says what a bare number is."""
    pending = [("", value)]
    while pending:
        label, item = pending.pop()
        if isinstance(item, dict):
            scope.spend(1 + len(item))
            pending.extend(("", key) for key in item)
            pending.extend((key[-_LABEL_BYTES:] if isinstance(key, str) else "", inner) for key, inner in item.items())
        elif isinstance(item, list):
            scope.spend(1 + len(item))
            pending.extend((label, inner) for inner in item)
        elif isinstance(item, str):
            scope.spend(1 + len(item) // 500)
            yield f"{label}: {item}"
        elif isinstance(item, int | Decimal) and not isinstance(item, bool) and -(10**20) < item < 10**20:
            scope.spend(3)
            if item == int(item):
                yield f"{label}: {int(item)}"


def _without_ibans(scope: Scope, data: bytes) -> bytes:
    """An IBAN's digits are taken out, or one in ten would also pass for a card."""
    kept, position = [], 0
    for match in _IBAN_START.finditer(data):
        scope.spend(55)
        start = match.start()
        if start >= position and (length := _iban_size_bytes(data[start : start + 70])):
            kept.append(data[position:start])
            position = start + length
    return b"\n".join([*kept, data[position:]])


def _number_kinds(scope: Scope, data: bytes) -> Iterator[str]:
    for match in _NUMBER_RUN.finditer(data):
        start, end = match.span()
        scope.spend(50 + (end - start) * 3 // 4)
        run, before, after = data[start:end], data[max(0, start - _LABEL_BYTES) : start], data[end : end + 2]
        groups = _GROUP.findall(run)
        inside_a_word = before[-1:].isalpha() and after[:1].isalpha()
        if not inside_a_word and _has_card(scope, run, groups):
            yield "card"
        elif not _JOINED_BEFORE.search(before[-2:]) and not _JOINED_AFTER.match(after) and not _is_other(before):
            if _NATIONAL_PHONE.fullmatch(run):
                yield "phone"
            for number in run.split():
                if _BARE_SSN.fullmatch(number):
                    yield "ssn"
                elif _BARE_PHONE.fullmatch(number):
                    yield "phone"


def _is_other(before: bytes) -> bool:
    """Nine or ten bare digits have no checksum, so only their label can tell an order from a person."""
    label = before.rpartition(b"\n")[2]
    return bool(_OTHER_NUMBER.search(label)) and not _PERSONAL_LABEL.search(label)


def _has_card(scope: Scope, run: bytes, groups: list[bytes]) -> bool:
    if run.count(b".") == 1 and len(groups) == 2:  # A decimal fraction.
        return _is_card(groups[0])
    if _is_card(b"".join(groups)):
        return True
    # A card may share its run with a quantity before it, or an expiry date after.
    for first, group in enumerate(groups):
        if len(group) == 4 or len(group) > 12:
            scope.spend(10)
            digits = b""
            for part in groups[first : first + 5]:
                if len(part) < 3:
                    break
                if _is_card(digits := digits + part):
                    return True
    return False
