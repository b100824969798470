"""One spelling for each host name, shared by `url` and `emails`."""

import re
import unicodedata

MAX_HOST_LENGTH = 253  # RFC 1035

_LABEL = re.compile(r"[a-z0-9_-]{1,63}")

# IDNA 2003 drops or rewrites these and IDNA 2008 keeps them, so they lead two clients to two hosts.
_DEVIATIONS = frozenset("\u00df\u1e9e\u03c2\u03a3\u200c\u200d")


def host_name(text: str) -> str:
    """Lower case, ASCII, without the trailing dot. Raises `ValueError`, with the reason, for anything doubtful."""
    if len(text) > MAX_HOST_LENGTH + 1:
        raise ValueError(f"its host passes the limit of {MAX_HOST_LENGTH} characters")
    labels = [label.lower() if label.isascii() else _punycode(label) for label in text.removesuffix(".").split(".")]
    if not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError("it has no valid host name")
    return ".".join(labels)


def host_steps(text: str) -> int:
    # Punycode is quadratic in a label's length, and written in Python.
    return min(text.count("."), MAX_HOST_LENGTH) * 2 if text.isascii() else 50 * min(len(text), MAX_HOST_LENGTH)


def _punycode(label: str) -> str:
    lowered = label.lower()
    # Full-width letters, the Kelvin sign and the like become ASCII in some clients and not in others.
    plain = (
        len(label) <= 63
        and _DEVIATIONS.isdisjoint(label)
        and unicodedata.normalize("NFKC", label) == label
        and all(char.isascii() or unicodedata.category(char)[0] in "LM" for char in label)
    )
    if plain:
        try:
            encoded = lowered.encode("idna")
            if encoded == b"xn--" + lowered.encode("punycode"):
                return encoded.decode()
        except UnicodeError:
            pass
    raise ValueError("its host has characters that clients read differently")
