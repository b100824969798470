"""`url(text)`: the parts of a URL that every client would agree on.

Browsers follow the WHATWG standard and most libraries RFC 3986. The differences between them are how
allow-lists get bypassed, so whatever they read differently is an error here.
"""

import re
import unicodedata
from ipaddress import IPv4Address, IPv6Address, IPv6Network
from string import ascii_letters, digits
from typing import Any

from supervisor_stream.policy.cel.display import excerpt, require_text
from supervisor_stream.policy.scope import ExpressionError, Scope

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*+)://")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_USERINFO = re.compile(r"[A-Za-z0-9._~%!$&'()*+,=:-]*")
_HOST_AND_PORT = re.compile(r"(\[[^\]]*+\]|[^:]*+)(?::([0-9]{0,5}))?")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_HIDDEN_SEPARATOR = re.compile(r"/|;|%2F|%5C|%3B|%00")
_UNRESERVED = frozenset(ascii_letters + digits + "-._~")
# `tel:911` and `javascript:1` look like a host and a port.
_HOSTLESS_SCHEMES = frozenset({"about", "blob", "data", "file", "ftp", "http", "https", "javascript", "sms", "tel"})

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ftps": 990, "ssh": 22, "sftp": 22, "git": 9418}
# Reserved for private use, or never delegated because so many networks use them.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(?:localhost|localdomain|local|internal|intranet|lan|corp|home|home\.arpa|svc)")
_NAT64 = IPv6Network("64:ff9b::/96")

URL_FIELDS = frozenset({"scheme", "host", "port", "path", "query", "private"})
MAX_HOST_LENGTH = 253  # RFC 1035

_LABEL = re.compile(r"[a-z0-9_-]{1,63}")

# IDNA 2003 drops or rewrites these and IDNA 2008 keeps them, so they lead two clients to two hosts.
_DEVIATIONS = frozenset("\u00df\u1e9e\u03c2\u03a3\u200c\u200d")


def url(scope: Scope, value: Any, caller: str = "url") -> dict[str, Any]:
    text = require_text(caller, value)
    scope.spend(1 + len(text) // 1000)
    if (known := scope.calls.get(("url", text))) is None:
        scope.spend(45 + len(text) // 20 + 2 * text.count("%") + text.count("/") + host_steps(text))
        try:
            known = scope.calls["url", text] = _parse(text.strip(" \t\r\n"))
        except ValueError as problem:
            # The text is not quoted where it may hold a password or a token.
            shown = "the address" if "@" in text else excerpt(text.partition("?")[0])
            raise ExpressionError(f"{caller}() cannot read {shown}: {problem}") from None
    return dict(known)


def _parse(text: str) -> dict[str, Any]:
    if _CONTROL.search(text):
        raise ValueError("it has a control character")
    text, _, query = text.partition("#")[0].partition("?")
    if "\\" in text:
        raise ValueError("clients disagree about what a backslash means")
    scheme = _SCHEME.match(text)
    authority, slash, path = (text[scheme.end() :] if scheme else text.removeprefix("//")).partition("/")
    userinfo, at, address = authority.rpartition("@")
    if at and not (scheme and _USERINFO.fullmatch(userinfo)):
        raise ValueError("clients disagree about which side of the @ is the host")
    if not scheme and ":" in address and address.partition(":")[0].lower() in _HOSTLESS_SCHEMES:
        raise ValueError("it has no host")
    parts = _HOST_AND_PORT.fullmatch(address)
    if parts is None or int(parts[2] or 0) > 65535:
        raise ValueError("it is not a host with an optional port")
    name, host = scheme[1].lower() if scheme else "", _host(parts[1])
    return {
        "scheme": name,
        "host": host,
        "port": int(parts[2]) if parts[2] else _PORTS.get(name),
        "path": _path(slash + path),
        "query": query,
        "private": _is_private(host),
    }


def _is_private(host: str) -> bool:
    if ":" in host:
        six = IPv6Address(host)
        if four := six.sixtofour or (IPv4Address(six.packed[-4:]) if six in _NAT64 else None):
            return _is_private(str(four))
        return not six.is_global or six.is_multicast or six.is_site_local or six.is_reserved
    if _NUMERIC_LABEL.fullmatch(host.rpartition(".")[2]):
        return not (address := IPv4Address(host)).is_global or address.is_multicast
    return _PRIVATE_NAME.fullmatch(host) is not None


def _host(text: str) -> str:
    if not text:
        raise ValueError("it has no host")
    if "%" in text:
        raise ValueError("clients disagree about a % in the host")
    if text.startswith("["):
        return _ipv6(text.removeprefix("[").removesuffix("]") if text.endswith("]") else "")
    name = host_name(text)
    if _NUMERIC_LABEL.fullmatch(name.rpartition(".")[2]):
        try:
            IPv4Address(name)
        except ValueError:
            raise ValueError("an IPv4 address must be four decimal numbers with no leading zeros") from None
    return name


def _ipv6(text: str) -> str:
    try:
        address = IPv6Address(text)
    except ValueError:
        raise ValueError("its IPv6 address is not valid") from None
    # A mapped address reaches the IPv4 host, so a rule about that host must see it.
    return str(address.ipv4_mapped or address)


def _path(text: str) -> str:
    kept: list[str] = []
    segments = _ESCAPE.sub(_unescape, text).split("/")[1:]
    if segments.count("..") != text.split("/").count("..") or _climbs_for_some_servers(segments):
        raise ValueError("servers disagree about where its `..` leads")
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment not in ("", "."):  # Many servers merge slashes, so `//admin` must not slip past `/admin`.
            kept.append(segment)
    if segments and segments[-1] in ("", ".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _climbs_for_some_servers(segments: list[str]) -> bool:
    if ".." in segments and any(not part or _HIDDEN_SEPARATOR.search(part) for part in segments[:-1]):
        return True  # Servers that merge or decode slashes climb from somewhere else.
    twice_decoded = (part.upper().replace("%25", "%").replace("%2E", ".") for part in segments if part != "..")
    return any(".." in _HIDDEN_SEPARATOR.split(part) for part in twice_decoded)


def _unescape(escape: re.Match[str]) -> str:
    char = chr(int(escape[0][1:], 16))
    return char if char in _UNRESERVED else escape[0].upper()


def host_name(text: str) -> str:
    """The one spelling of a host: lower case, ASCII, no trailing dot. Raises `ValueError` for anything doubtful."""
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
