"""Reading other people's text, and showing it so that it stays text."""

import json
import re
import unicodedata

UNCARRIED = re.compile("[\0\ud800-\udfff]")
"""NUL and lone surrogates, which no record may hold."""
# Controls, format characters (direction changes, zero widths, tags), surrogates, private use, line separators.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"})
_BEYOND_ASCII = re.compile("[^\x00-\x7e]")
# Letters, marks and symbols that draw nothing: fillers, the blank Braille cell and variation selectors.
_BLANKS = frozenset(
    {0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0}
    | {*range(0x180B, 0x1810), *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)}
)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """The text of a file that a person saved as UTF-8, UTF-16 or UTF-32. Raises `UnicodeDecodeError`."""
    return data.decode(json.detect_encoding(data), errors)


def is_hidden(character: str) -> bool:
    """Whether a reader would miss this character, or a terminal would obey it."""
    return unicodedata.category(character) in _HIDDEN_CATEGORIES or ord(character) in _BLANKS


def visible(text: str, *, keep: str = "") -> str:
    """Spell each hidden character as `<U+202E>`, except those in `keep`."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(f"<U+{ord(c):04X}>" if is_hidden(c) and c not in keep else c for c in text)


def visible_json(value: bytes) -> bytes:
    """The same JSON, with escapes for what a terminal would obey or a reader of lines would split at."""
    if value.isascii() and b"\x7f" not in value:
        return value
    return _BEYOND_ASCII.sub(lambda found: _escape(found[0]), value.decode()).encode()


def _escape(character: str) -> str:
    return json.dumps(character)[1:-1].replace("\x7f", "\\u007f") if is_hidden(character) else character


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
