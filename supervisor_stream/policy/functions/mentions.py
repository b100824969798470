"""`mentions(text, value)`: whether a person's words name a value, whole. Also when two targets are the same.

A wrong "no" costs a review, and a wrong "yes" lets a stranger's value through. So what may stand beside a value is
listed, and anything else joins it to its neighbour. Each place where it occurs is judged by a bounded stretch of
text on either side, which keeps the time linear.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from supervisor_stream.policy.cel.display import require_text
from supervisor_stream.policy.cel.numbers import plain
from supervisor_stream.policy.cel.values import CHARACTERS_PER_STEP, Spend, a_kind, free, type_name
from supervisor_stream.policy.scope import ExpressionError, Number, Scope

MIN_DIGITS = 5
"""A shorter number is in most requests by chance: a day, a year, a price."""

_ADDRESS = re.compile(r"[^\s@/:<>,;]{1,64}+@[\w.-]{1,254}+")
_URL = re.compile(
    r"(?:([A-Za-z][A-Za-z0-9+.-]{0,31}+://)([^\s/?#@\\]{0,256}+@)?)?+"
    r"([\w.-]{1,254}+|\[[0-9A-Fa-f:.]{2,45}+\])(?=(?::[0-9]{1,5})?(?:[/?#]|\Z))"
)
# `Report.pdf` and `Ana.Diaz` have the form of a host too, and their case matters. A rarer host is compared exactly.
_HOST = re.compile(
    r"localhost|www\..+|.+\.(?:com|org|net|edu|gov|mil|int|info|biz|app|dev|xyz|cloud|online|site|shop|store|tech|blog"
    r"|news|email|travel|bank|test|example|invalid|internal|localhost"
    r"|(?!cc|cs|db|el|ex|go|gz|hs|js|kt|md|mk|ml|pm|ps|py|rb|rs|sh|so|tf|ts|xz)[a-z]{2})\.?",
    re.IGNORECASE | re.ASCII,
)
_TOO_SLIGHT = re.compile(rf"[\W_]*+|(?!(?:\d\.){{3}}\d)[\s.,+-]*+(?:\d[\s.,]*+){{1,{MIN_DIGITS - 1}}}+")
_GROUPED = re.compile(r"[0-9A-Z()+-]++(?: [0-9A-Z()-]++)++")

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul put no space between their words and a foreign one.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_NAME_GOES_ON = re.compile(rf"[{_UNSPACED}]{{1,16}}+[@/._-][^\W_]").match
_MULTIPLIERS = "十百千万萬亿億兆만억천"
_NARROW_SPACES = "\u00a0\u2007\u2009\u202f"
_LOOK_ALIKES = {
    **dict.fromkeys("\u00b7\u2010\u2011\u2012\u2013\u2027\u2212\u30fb\ufe63\uff0b\uff0d\u203f\uff3f", "-"),
    **dict.fromkeys("\u2044\u2215\uff0f\uff3c", "/"),
    **dict.fromkeys("\u066b\u066c\u2024\ufe52\uff0e", "."),
    **dict.fromkeys("\ufe6b\uff20", "@"),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u3002\uff61", "o"),
    **dict.fromkeys('"<>|`', " "),
}

# These read a side as `_side` spells it, outward from the value.
_MAX_MARKS = 16
_CLEAR_AFTER = re.compile(r"[.,;:!?()\[\]{}'*o]*+(?: |(?<!\.)U)").fullmatch
_CLEAR_BEFORE = re.compile(r"(?:[,;:!?()\[\]{}'*o]|\.\.\.)*+[ U]").fullmatch
_LISTED_AFTER = re.compile(r"(?!,0)[.!?'*]*(?:[,;()\[\]{}]|\.\.\.)[,;()\[\]{}'*#@]*+[a0]").fullmatch
_LISTED_BEFORE = re.compile(r"(?!,0)['*]*+(?:[,;()\[\]{}]|\.\.\.)[.,;:!?()\[\]{}'*]*+[a0]").fullmatch
_PLAINLY_ENDS = re.compile(r"[.,]?(?:[ \n]|\Z)").match
_POSSESSIVE = re.compile(r"['\u2019][sS](?![^\W_])").match
_LABEL = re.compile(
    r"(?<![^\s(\[<\"',;])(?:mailto|tel|to|cc|bcc|from|e-?mail|iban|account|order|id|url|file|user|channel):\Z",
    re.IGNORECASE | re.ASCII,
).search
_SCHEME = re.compile(r"https?://\Z", re.IGNORECASE | re.ASCII).search
# Backward from a value: the rest of a URL or path, where commas and brackets separate nothing.
_IN_PATH = re.compile(r"(?:(?!\(\])[^\s\"<>|`/\\\u3000-\u303f\uff01-\uff20])*+[/\\]").match
_MAX_PATH = 256
_STEPS_PER_PLACE = 8


def mentions(scope: Scope, text: Any, value: Any) -> bool:
    words = require_text("mentions", text)
    if value is None:
        return False
    if (kind := type_name(value)) not in ("string", "number"):
        raise ExpressionError(f"mentions() looks for a string or a number, not {a_kind(kind)}")
    return is_mentioned(words, value, scope.spend)


def comparable(value: str | Number) -> str:
    """The text by which two targets are equal. Raises `ExpressionError` for a number with thousands of digits."""
    if not isinstance(value, str):
        return plain(value)
    if value.islower():
        return value
    scheme, user, host = _caseless_parts(value)
    return _lower(scheme) + user + _lower(host) + value[len(scheme) + len(user) + len(host) :] if host else value


def is_mentioned(text: str, value: str | Number, spend: Spend = free) -> bool:
    wanted = value if isinstance(value, str) else plain(value)
    spend(4 + (len(text) + len(wanted)) // CHARACTERS_PER_STEP)
    if not wanted[:1].isalpha() and _TOO_SLIGHT.fullmatch(wanted):
        return False
    # Most often it is there once, between spaces, just as the agent wrote it.
    start = text.find(wanted)
    if start > 0 and text[start - 1] == " " and _PLAINLY_ENDS(text, start + len(wanted)) and " " not in wanted:
        return True
    grouped = _GROUPED.fullmatch(wanted) is not None
    scheme, user, host = _caseless_parts(wanted)
    head = _lower(scheme + user + host)
    rest = wanted[len(head) :]
    is_path = bool(host and rest) or "/" in wanted
    for place in _places(text, rest) if rest else _places(_lower(text), head):
        spend(_STEPS_PER_PLACE)
        start = place - len(head) if rest else place
        end = start + len(wanted)
        if start < 0 or _lower(text[start : start + len(head)]) != head:
            continue
        if not text.startswith(user, start + len(scheme)):
            continue
        if host and "@" not in host:  # `https://example.com/` names that host and nothing more.
            if not scheme and (written := _SCHEME(text, max(0, start - 8), start)):
                start = written.start()
            end += not rest and text.startswith("/", end)
        if _stands_alone(text, start, end, grouped, is_name=not host, is_path=is_path):
            return True
    return False


def _caseless_parts(value: str) -> tuple[str, str, str]:
    """How a value starts: a URL's scheme, its user (whose case matters), and a host or a whole email address."""
    if "@" in value and _ADDRESS.fullmatch(value):
        return "", "", value
    if (found := _URL.match(value)) and (found[1] or _HOST.fullmatch(found[3])):
        return found[1] or "", found[2] or "", found[3]
    return "", "", ""


def _lower(text: str) -> str:
    """ASCII only: the Kelvin sign must not turn into somebody else's `k`."""
    if text.isascii():
        return text.lower()
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _places(text: str, part: str) -> Iterator[int]:
    """Each place where `part` starts. Searching afresh among overlapping ones would take quadratic time."""
    place = text.find(part)
    while place >= 0:
        yield place
        previous, place = place, text.find(part, place + 1)
        if 0 < (period := place - previous) <= len(part) // 2:
            repeated = part[-period:]
            while text.startswith(repeated, place + len(part)):
                yield place
                place += period


def _stands_alone(text: str, start: int, end: int, grouped: bool, *, is_name: bool, is_path: bool) -> bool:
    spaces = _NARROW_SPACES + " " * grouped
    behind = text[max(0, start - _MAX_MARKS) : start][::-1]
    if _number_goes_on(text[start], behind, spaces) or _number_goes_on(text[end - 1], text[end : end + 2], spaces):
        return False
    if _POSSESSIVE(text, end):
        end += 2
    before, after = _side(behind), _side(text[end : end + _MAX_MARKS])
    for mark in "_~":  # Markdown's emphasis comes in pairs.
        if mark in before and mark in after:
            before, after = before.replace(mark, "*"), after.replace(mark, "*")
    return _ends(text, end, after, is_path) and _starts(text, start, before, is_name)


def _number_goes_on(edge: str, outward: str, spaces: str) -> bool:
    if not (outward and edge.isdigit()):
        return False
    return outward[0] in _MULTIPLIERS or (outward[0] in spaces and outward[1:2].isdigit())


def _side(outward: str) -> str:
    """The punctuation beside a value, then what ends it: `a` for a letter, `0` a digit, `U` a letter of a script with
    no spaces, and a space for whatever no word, address or path holds. `o` is the full stop of those scripts."""
    marks = ""
    for char in outward:
        kind = _ASCII_KINDS.get(char) or _kind(char)
        marks += kind
        if kind and kind in "a0U ":
            return marks
    return marks if len(outward) == _MAX_MARKS else marks + " "


def _kind(char: str) -> str:
    if char in _LOOK_ALIKES:
        return _LOOK_ALIKES[char]
    category = unicodedata.category(char)
    if category == "Cf" or "\ufe00" <= char <= "\ufe0f":
        return ""  # What cannot be seen separates nothing.
    if char.isspace():
        return " "
    if category[0] in "PS":
        return char if char.isascii() else " "
    return "0" if category[0] == "N" else "U" if _IS_UNSPACED(char) else "a"


_ASCII_KINDS = {char: _kind(char) for char in map(chr, range(128))}


def _ends(text: str, end: int, after: str, is_path: bool) -> bool:
    last = text[end - 1]
    if after == "U":
        return _kind(last) in ("a", "0") and not _NAME_GOES_ON(text, end)
    if _CLEAR_AFTER(after):
        return not text.startswith('"@', end)
    if is_path:
        return after.startswith("](")
    return _LISTED_AFTER(after if last.isdigit() else after.replace("0", "a")) is not None


def _starts(text: str, start: int, before: str, is_name: bool) -> bool:
    first = text[start]
    if before == "U" and _kind(first) not in ("a", "0", "#", "+", "@"):
        return False
    if (before.startswith(("#", "@")) and is_name and first.isalnum()) or (before.startswith("$") and first.isdigit()):
        before = before[1:]
    if before.endswith(" "):
        return _CLEAR_BEFORE(before) is not None
    if not (
        _CLEAR_BEFORE(before)
        or _LISTED_BEFORE(before if first.isdigit() else before.replace("0", "a"))
        or _LABEL(text, max(0, start - _MAX_MARKS), start)
    ):
        return False
    return not _IN_PATH(text[max(0, start - _MAX_PATH) : start][::-1])
