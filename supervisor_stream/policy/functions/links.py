"""`links(any)`: each URL in prose, Markdown or HTML.

Nobody says how the text will be shown, so it is read twice: as prose, where a link ends at a space or at punctuation,
and as markup, where a destination is whatever a browser would make of it. A link that is missed is permission, so one
that seems to start and cannot be read is an error.
"""

import html
import re
from collections.abc import Iterator
from typing import Any

from supervisor_stream.policy.cel.values import keys_of, to_key
from supervisor_stream.policy.functions.url import url
from supervisor_stream.policy.scope import ExpressionError, Scope

# Browsers take these schemes with any number of slashes, of either kind.
_WEB = r"(?:https?|wss?|ftp):"
_START = re.compile(
    rf"{_WEB}(?=[/\\]++[^\s/\\]|[\w-]++\.\w)|(?:https?|www)\\[:.]"
    r"|(?<![a-z0-9])[a-z][a-z0-9]{0,15}+(?:\+[a-z0-9]{1,15}+)?+://(?!/[^/\\])"
    r"|(?<![a-z0-9@])(?<![a-z0-9][.-])www\.(?=[^\W_])",
    re.IGNORECASE,
)
_SIGN = re.compile(r"(?i)://|www\\?\.|(?:https?|wss?|ftp)\\?:")
_WIDE_MARKS = "\u2014\u2018\u201c\u201d\u00ab\u00bb\u2026\u3001\u3002\u300c-\u3011\uff01-\uff0c\uff1a-\uff1f"
_STOP = re.compile(rf"""[\s<>"`|(){{}}\[\]'\u2019{_WIDE_MARKS}]|[,;](?=https?://|www\.)|\Z""", re.IGNORECASE)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TRAILING = ".,;:!?*_~'\u2019\\"
_HAS_PATH = re.compile(r"(?:[^/]*://)?+[^/?#]*+[/?#]").match
# To some readers, what looked like the host is then a user's name, or the start of a longer host.
_HOST_GOES_ON = re.compile(r"""[^\s<>][^\s/?#<>"@(]{0,256}+@|(?:\u3002|[^\s<>]\.)[a-z0-9]""", re.IGNORECASE).match
_ESCAPE_IN_USER = re.compile(r"//[^\s/?#&<>\"]*+&\w++;[^\s/?#@<>\"]*+@")
_ENTITY = re.compile(r"&(?:#[0-9]{1,32}+;?|#[xX][0-9a-fA-F]{1,32}+;?|[A-Za-z][A-Za-z0-9]{1,31}+;)")

_DESTINATION = re.compile(
    r"""(?:(?P<attribute>href|src|srcset|action|poster|background|data|cite|ping)\s*+=|\]\(|\]:|url\()\s*+"""
    r"""(?=(?:"(?P<double>[^"]*+)|'(?P<single>[^']*+)|<(?P<angle>[^<>]*+)|(?P<bare>[^\s<>]*+)))"""
    r"|<(?=(?P<autolink>[a-z]++:[^\s<>|]*+)>)",
    re.IGNORECASE,
)
_LEADS_AWAY = re.compile(rf"[/\\]{{2}}|{_WEB}|[a-z][a-z0-9+.-]*+://(?!/)|(?:java|vb)script\\?:", re.IGNORECASE).match
_DROPPED_BY_BROWSERS = dict.fromkeys(map(ord, "\t\r\n"))
_BLANKS = "".join(map(chr, range(0x21)))
_PARENTHESIS = re.compile(r"\\.|[()]")


def links(scope: Scope, value: Any) -> list[dict[str, Any]]:
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    for text in _texts(scope, value):
        scope.spend(1 + len(text) // 1000)
        if (known := scope.calls.get(("links", text))) is None:
            scope.spend(5 + len(text) // 6)
            written = dict.fromkeys([*_in_prose(scope, text), *_in_markup(scope, text)])
            known = scope.calls["links", text] = [url(scope, each, "links") for each in written]
        scope.spend(2 * len(known))
        found.update((tuple(link.values()), link) for link in known)
    return list(found.values())


def _texts(scope: Scope, value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, list):
            scope.spend(1 + len(item))
            pending += reversed(item)
        elif isinstance(item, dict):
            pending += (part for key in reversed(keys_of(item, scope.spend)) for part in (item[to_key(key)], key))


def _unescaped(scope: Scope, text: str) -> str:
    """Not `html.unescape` alone, to which the `&copy` of `?a=1&copy=2` is a character."""
    scope.spend(4 * text.count("&"))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _in_prose(scope: Scope, written: str) -> Iterator[str]:
    text = _unescaped(scope, written)
    if text != written and _ESCAPE_IN_USER.search(written):
        raise _unclear_host()
    if not _SIGN.search(text):
        return
    end = 0
    while start := _START.search(text, end):
        before = text[max(0, start.start() - 2) : start.start()]
        end = _end(scope, text, start.end(), is_quoted=before.endswith(("'", "\u2018")))
        link = text[start.start() : end]
        if not _HAS_PATH(link) and _HOST_GOES_ON(text, end):
            raise _unclear_host()
        is_enclosed = (before + text[end : end + 1]).endswith(("]()", '=""', "=''", "<>"))
        link = link if is_enclosed else link.rstrip(_TRAILING)
        if link.partition(":")[2].strip("/") or "." in link:  # A scheme alone is only a word.
            yield link


def _end(scope: Scope, text: str, position: int, *, is_quoted: bool) -> int:
    """Brackets that pair up belong to a link, as in `/wiki/Mercury_(planet)`."""
    opened: list[int] = []
    while stop := _STOP.search(text, position):
        scope.spend(4)
        mark, position = stop[0], stop.end()
        if mark in _CLOSERS:
            opened.append(stop.start())
        elif opened and mark == _CLOSERS[text[opened[-1]]] and not text.startswith("](", stop.start()):
            opened.pop()
        elif is_quoted or mark not in ("'", "\u2019"):
            return opened[-1] if opened and text[opened[-1]] + mark == "[]" else stop.start()
    return len(text)


def _unclear_host() -> ExpressionError:
    return ExpressionError("links() found a link whose host depends on how the text is shown")


def _in_markup(scope: Scope, text: str) -> Iterator[str]:
    for found in _DESTINATION.finditer(text):
        written = found[found.lastgroup or ""]
        scope.spend(10 + len(written) // 16)
        if found.lastgroup == "bare" and not found["attribute"]:
            written = _up_to_closer(scope, written)
        value = _unescaped(scope, written)
        is_list = (found["attribute"] or "").lower() in ("srcset", "ping")
        for part in value.replace(",", " ").split() if is_list else [value]:
            destination = part.translate(_DROPPED_BY_BROWSERS).strip(_BLANKS)
            if _LEADS_AWAY(destination) and destination.strip("/"):  # `a[i]: // why` is code.
                yield destination


def _up_to_closer(scope: Scope, text: str) -> str:
    depth = 0
    for mark in _PARENTHESIS.finditer(text):
        scope.spend(1)
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth < 0:
            return text[: mark.start()]
    return text
