"""Cards, IBANs, emails, phones and Social Security numbers, in JSON that `plain` has made even."""

import re
from collections.abc import Callable, Iterator

from supervisor_stream.policy.functions.pii.shapes import Span, Spend, shape, spans

_LOOK_ALIKES = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # Full-width ASCII
    **{zero + digit: ord("0") + digit for zero in (0x0660, 0x06F0, 0x0966) for digit in range(10)},
    **dict.fromkeys((0xA0, 0x202F, 0x3000, *range(0x2000, 0x200B)), ord(" ")),
    **dict.fromkeys((0x2212, *range(0x2010, 0x2016)), ord("-")),
    **dict.fromkeys((0xAD, 0x2060, 0xFEFF, *range(0x200B, 0x2010)), 0),
    **dict.fromkeys((0xAB, 0xBB, 0x2026, 0x3001, 0x3002, 0xFF02, 0xFF1F, 0xFF3C, *range(0x2018, 0x2020)), ord("`")),
}
_LOOK_ALIKE_RUN = re.compile(f"[{''.join(map(chr, _LOOK_ALIKES))}]+")
_ESCAPES = {
    b"\\\\": b"\1\1",
    b'\\"': b"``",
    **{lead + letter: b"\n\n" for lead in (b"\\", b"\1") for letter in (b"n", b"r")},
    **{lead + b"t": b"  " for lead in (b"\\", b"\1")},
}
# Most pieces of a long text are ASCII, and need no search for look-alikes.
_PIECE_CHARS = 4096


def _ascii(text: str) -> bytes:
    text = text.replace("?", "!")
    if not text.isascii():
        text = _LOOK_ALIKE_RUN.sub(lambda run: run[0].translate(_LOOK_ALIKES), text)
    return text.encode("ascii", "replace")


def plain(text: str) -> bytes:
    """One byte for each character of JSON text, so that a place in one is the same place in the other.

    A character with no width becomes NUL, and a letter outside ASCII `?`. Every quote that is left bounds a string.
    """
    data = b"".join(_ascii(text[at : at + _PIECE_CHARS]) for at in range(0, len(text), _PIECE_CHARS))
    if b"\\" in data:
        for escape, replacement in _ESCAPES.items():
            data = data.replace(escape, replacement)
    return data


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

# A number stands alone: it is not part of a word, a path, a decimal fraction or a longer dashed identifier.
_BEFORE = r"(?:^|[^\w.$/-]|\D\.|\W-|%20|%3[AD])"
_AFTER = r"(?:$|[^\w.-]|\.(?:$|\D)|-\W)"
_DIGIT = r"(?:\d\x00*)"

# What may stand between a word and the number that it names: `phone_no":"`, `SSN for Ana Lee is `.
_LINK = (
    r"s?(?:[^[:alnum:]]{0,5}(?:numbers?|num|no|nr|is|was|are|me|us|him|her|them|on|at|to|home|work|value))*"
    r"(?: (?:for|of)(?: [a-z]+){1,3}(?: is|:))?(?:_?\d\W)?[^[:alnum:]]{0,8}"
)
_CARD_WORDS = "card|credit|debit|visa|mastercard|amex|cc|pan"
_PHONE_WORDS = "(?:tele|cell)?phone|mobile|cell|tel|fax|call|dial|sms|whatsapp|caller(?:[ _]?id)?|contact[ _]?number"
_SSN_WORDS = "ssn|social(?:[ _-]?security)?|tax(?:payer)?[ _-]?id|tin|national[ _-]?id"


def _word(words: str) -> str:
    """By itself, or as a part of a name in snake case or camel case."""
    return rf"(?:[^A-Za-z](?i:{words})|[a-z](?:Card|Phone|Mobile|Fax|Ssn|SSN|TaxId))"


def _named(words: str, number: str) -> str:
    """A number or a list of them after one of the words, or a number just before one."""
    return (
        rf"{_word(words)}(?i:{_LINK})({number}(?:(?:[ ,;\"`']+|,? (?:and|or) ){number})*){_AFTER}"
        rf"|{_BEFORE}({number}) (?i:\(|is (?:my|his|her|their|your|the) )(?i:{words})\b"
    )


def _in_lists(number: str, words: str) -> Callable[[bytes, Spend], Iterator[Span]]:
    lists, item = shape(_named(words, number)), re.compile(number.encode())

    def find(data: bytes, spend: Spend) -> Iterator[Span]:
        for start, end in spans(lists, data, spend):
            spend(end - start)
            yield from (match.span() for match in item.finditer(data, start, end))

    return find


_named_ssns = _in_lists(r"(?:[1-8]\d\d|0[1-9]\d|00[1-9])[ -]?\d\d[ -]?\d{4}", _SSN_WORDS)
_named_phones = _in_lists(
    r"\+?(?:[02-9]\d{9,12}|1[2-9]\d{9}|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]?\d{4}|\d{3}-\d{4})", _PHONE_WORDS
)


def _alone(pattern: str) -> str:
    return _BEFORE + "(" + pattern.replace(r"\d", _DIGIT) + ")" + _AFTER


_SSN = shape(_alone(r"(?:[1-9]\d\d|0[1-9]\d|00[1-9])(?:-\d\d-| \d\d |\.\d\d\.)\d{4}"))
_PHONE = shape(
    rf"(?:[^\w)\]]|%20)(\+[1-9](?:(?:[ .-]?| ?\(|\)[ -]?){_DIGIT}){{8,14}}){_AFTER}|"
    + _alone(
        r"(?:1[ .-]?)?(?:\(\d{3}\)[ .-]?\d{3}[ .-]?|\d{3}[ -]\d{3}-|\d{3}\.\d{3}\.|[2-9]\d\d \d{3} )\d{4}"
        r"|0[1-9]\d{0,3}(?:[ -]\d{3,4}[ -]?\d{3,4}|(?:[ .-]\d\d){4})"
    )
)
# A signed number or a date, as on an added line of a diff. Few countries have numbers of just ten digits.
_SIGNED = re.compile(rb"\+(?:(?!4[57]|65)\d{9,10}|1(?![2-9]\d{9}\Z)\d+|\d+\.\d+|\d{4}-\d\d-\d\d.*|\d{4,} .*)")
_FIGURE_BEFORE = re.compile(rb"\d +\Z")
_FIGURE_AFTER = re.compile(rb" +\d")


def _in_a_row_of_figures(data: bytes, start: int, end: int) -> bool:
    return data[start:end].replace(b" ", b"").isdigit() and bool(
        _FIGURE_BEFORE.search(data, max(0, start - 8), start) or _FIGURE_AFTER.match(data, end, end + 8)
    )


def _ssns(data: bytes, spend: Spend) -> Iterator[Span]:
    yield from (span for span in spans(_SSN, data, spend) if not _in_a_row_of_figures(data, *span))
    yield from _named_ssns(data, spend)


def _phones(data: bytes, spend: Spend) -> Iterator[Span]:
    for start, end in spans(_PHONE, data, spend):
        number = data[start:end]
        too_short = number.startswith(b"0") and len(number.translate(None, b" .-")) < 10
        if not (too_short or _SIGNED.fullmatch(number) or _in_a_row_of_figures(data, start, end)):
            yield start, end
    yield from _named_phones(data, spend)


_EMAIL = shape(
    r"([\w?](?:[\w?.+\x00-]|%2[Bb]|'[A-Za-z])*(?:@|%40)(?:[[:alnum:]?][\w?\x00-]*\.)+(?:[A-Za-z]{2,}(?:--\w+)?|\?{2,}))"
)
# A login in a URL or a command; a remote, a prompt or a call; a package's version, a file or a product of matrices.
_LOGIN_BEFORE = re.compile(rb"(?://(?:[^ \n\"/:]*:[^ \n\"/]*)?|\b(?:ssh|sftp|ssh-copy-id)(?: -\w(?: [^\s-]\S*)?)* )\Z")
_CODE_AFTER = re.compile(rb"[\w(]|:(?:[~/]|[\w.-]+(?:/|\.git))")
_NO_MAILBOX = re.compile(
    rb"git@.*|.*@(?:v?\d+\.\d.*|(?:self|np|torch)\..*|openssh\.com|libssh\.org"
    rb"|.*\.(?:png|jpe?g|gif|svg|webp|[cm]?js|ts|css|json|ya?ml|txt|html|service|socket|timer|slice|scope))"
)


def _emails(data: bytes, spend: Spend) -> Iterator[Span]:
    for start, end in spans(_EMAIL, data, spend):
        before = data[max(0, start - 64) : start]
        is_login = (b"//" in before or b"ssh" in before or b"sftp" in before) and _LOGIN_BEFORE.search(before)
        if not (is_login or _CODE_AFTER.match(data, end, end + 64) or _NO_MAILBOX.fullmatch(data[start:end][-256:])):
            yield start, end


_IBAN_START = shape(rf"(?:[^\w-]|\W-)((?i:{b'|'.join(_IBAN_LENGTHS).decode()})[ -]?\d\d)(?:[ -]?[[:alnum:]]){{11}}")
_IBAN_OF_LENGTH = {n: re.compile(rb"(?:[ \0-]?[A-Za-z0-9]){%d}(?!-?\w)" % n) for n in _COUNTRIES_BY_LENGTH}
_HASH = re.compile(rb"..\d+[a-f][0-9a-f]*")
_LETTER_VALUES = {ord(letter): str(int(letter, 36)) for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}


def _ibans(data: bytes, spend: Spend) -> Iterator[Span]:
    for start, _ in spans(_IBAN_START, data, spend):
        match = _IBAN_OF_LENGTH[_IBAN_LENGTHS[data[start : start + 2].upper()]].match(data, start)
        if match and not _HASH.fullmatch(match[0]):
            iban = match[0].translate(None, b" -\0").decode().upper()
            if int((iban[4:] + iban[:4]).translate(_LETTER_VALUES)) % 97 == 1:
                yield match.span()


_CARD_RUN = shape(
    rf"(?:{_BEFORE}|/|(?i:{_CARD_WORDS})[_-]?)"
    rf"((?:[2-6]{_DIGIT}{{12,18}}|[2-6]{_DIGIT}{{3}}(?:(?:[\x00.]| ?[ -] ?){_DIGIT}{{3,6}}){{2}}{_DIGIT}*)"
    rf"(?:(?: +|[\x00.]| ?- ?){_DIGIT}+)*)"
)
_GROUP = re.compile(rb"\d[\d\0]*")
_JOINED_AFTER = re.compile(rb"\w|-\w|\.0*[1-9]")
_COMMON_CARD = re.compile(rb"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}")
_CARD_LABEL = re.compile(rf"{_word(_CARD_WORDS)}(?i:{_LINK})\Z".replace("[:alnum:]", "A-Za-z0-9").encode())
_OTHER_LABEL = re.compile(
    rb"(?:(?<![a-z])(?i:id|order|item|invoice|ticket|ref|reference|tracking|sku|amount|total|price|trace|span|seed|hash"
    rb"|offset|size|bytes|count|nonce|serial|imei|inode|time|timestamp|ts|ns)|[a-z]Id)s?"
    rb"(?i:[ _]?(?:number|no))?\W{1,6}\Z|(?:\w = |[*/%^&+] |\w\()\Z"
)
_IN_AN_IBAN = re.compile(rb"\b[A-Za-z]{2}\d\d(?:[ -][A-Za-z0-9]{4})*[ -]\Z")
_LABEL_BYTES = 48


def _is_card(digits: bytes) -> bool:
    if not _CARD.fullmatch(digits):
        return False
    # Luhn's check: from the right, every second digit is doubled.
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def _cards(data: bytes, spend: Spend) -> Iterator[Span]:
    for start, end in spans(_CARD_RUN, data, spend):
        spend(end - start)
        groups = list(_GROUP.finditer(data, start, end))
        before = data[max(0, start - _LABEL_BYTES) : start]
        first = 0
        while first < len(groups):
            if card := _card_at(data, groups[first : first + 5], before):
                yield groups[first].start(), groups[first + card - 1].end()
            # One window in ten passes the checksum, so a row of short figures is read only from its start.
            elif not first and len(groups) > 5 and len(groups[0][0]) < 13 and not _CARD_LABEL.search(before):
                break
            first += card or 1


def _card_at(data: bytes, groups: list[re.Match[bytes]], before: bytes) -> int:
    """How many of the groups make a card; 0 if none do. An expiry date may follow it."""
    digits = b""
    for count, group in enumerate(groups, 1):
        digits += group[0].replace(b"\0", b"")
        if _is_card(digits) and not _JOINED_AFTER.match(data, group.end(), group.end() + 20):
            if _CARD_LABEL.search(before):
                return count
            if count == 1:
                return int(bool(_COMMON_CARD.fullmatch(digits)) and not _OTHER_LABEL.search(before))
            if len(groups[0][0]) == 4 and len(groups[1][0]) >= 4 and not _IN_AN_IBAN.search(before):
                return count
    return 0


FINDERS: dict[str, Callable[[bytes, Spend], Iterator[Span]]] = {
    "card": _cards,
    "email": _emails,
    "iban": _ibans,
    "phone": _phones,
    "ssn": _ssns,
}
