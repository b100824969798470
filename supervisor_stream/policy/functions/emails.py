"""`emails(any)`: every address in a value, with the domain that mail to it would go to.

Mail libraries disagree about malformed headers, and the executor's library is unknown. So this reads
a strict subset of RFC 5322, and no `@` is ever passed over: each is part of a returned address or an error.
"""

import re
from collections.abc import Iterator
from typing import Any

from supervisor_stream.policy.cel.display import excerpt
from supervisor_stream.policy.cel.values import a_kind, keys_of, to_key, type_name
from supervisor_stream.policy.functions.url import host_name, host_steps
from supervisor_stream.policy.scope import ExpressionError, Scope

# Possessive and with disjoint first characters, so matching never backtracks.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|\([^()\\"<>]*+\)|<[^<>]*+>|[,;\n]|[^"()<>,;\n]++')
_ADDRESS = re.compile(r"""([\w.!#$&'*+/=?^`{|}~%-]++|"[\w .+'-]++")@([^@\s]++)""")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\uff20\ufe6b]")
_GROUP = re.compile(r"[\w .'-]++:")
_NAME_KEYS = frozenset({"name", "displayname", "fullname", "firstname", "lastname"})
_ADDRESS_KEYS = frozenset({"email", "emailaddress", "address", "mail"})
_RECIPIENT_KEYS = _ADDRESS_KEYS | {"to", "cc", "bcc", "recipient", "recipients", "list", "group", "groups"}
_SIGN = re.compile(r"[@\uff20\ufe6b]|=\?")
_AROUND_A_WORD = "\"'()<>[].,;:!?"


def emails(scope: Scope, value: Any) -> list[dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for text in _texts(scope, value):
        scope.spend(1 + len(text) // 1000)
        if (addresses := scope.calls.get(("emails", text))) is None:
            scope.spend(5 + len(text) // 10 + sum(map(text.count, '"(<,;\n')) * 4 + text.count("@") * 25)
            addresses = scope.calls["emails", text] = _addresses(scope, text)
        scope.spend(len(addresses))
        for address in addresses:
            found[address] = {"address": address, "domain": address.rpartition("@")[2]}
    return list(found.values())


def _texts(scope: Scope, value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, list):
            scope.spend(1 + len(item))
            pending.extend(reversed(item))
        elif isinstance(item, dict):
            scope.spend(10 + 4 * len(item))
            pending.extend(reversed(_recipients_in(scope, item)))
        elif item is not None:
            raise ExpressionError(f"emails() needs addresses, not {a_kind(type_name(item))}")


def _recipients_in(scope: Scope, entry: dict[Any, Any]) -> list[Any]:
    """The map's values, less a name that stands beside an address. Some APIs put the address in the key."""
    scope.spend(sum(len(part) for pair in entry.items() for part in pair if isinstance(part, str)) // 100)
    entry = {key: entry[key] for key in map(to_key, keys_of(entry, scope.spend))}
    if any(_is_among(key, _ADDRESS_KEYS) and _in_details(scope, item) for key, item in entry.items()):
        # One person, such as an attendee. The other fields describe them, and count only where they hold an address.
        details = {key: item for key, item in entry.items() if not _is_among(key, _RECIPIENT_KEYS)}
        return [*(item for key, item in entry.items() if key not in details), *_in_details(scope, details)]
    names = {
        key for key, item in entry.items() if _is_among(key, _NAME_KEYS) and isinstance(item, str) and "@" not in item
    }
    others = [item for key, item in entry.items() if key not in names]
    beside_address = any(isinstance(item, str) and "@" in item for item in others)
    keys = [key for key in entry if isinstance(key, str) and "@" in key]
    return keys + (others if beside_address else list(entry.values()))


def _is_among(key: Any, names: frozenset[str]) -> bool:
    return isinstance(key, str) and key.lower().replace("_", "") in names


def _in_details(scope: Scope, value: Any) -> list[str]:
    """Each word that may be an address, at any depth."""
    words, pending = [], [value]
    while pending:
        item = pending.pop()
        scope.spend(2 + len(item) // 20 if isinstance(item, str) else 2)
        if isinstance(item, str) and _SIGN.search(item):
            scope.spend(len(item) // 4)
            words += [word.strip(_AROUND_A_WORD) for word in item.split() if _SIGN.search(word)]
        elif isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, dict):
            pending += (part for key in reversed(keys_of(item, scope.spend)) for part in (item[to_key(key)], key))
    return words


def _addresses(scope: Scope, text: str) -> list[str]:
    try:
        unfolded = text.replace("\r\n", "\n")
        if _CONTROL.search(unfolded):
            raise ValueError("it has a control character or a look-alike of @")
        if "=?" in text and "?=" in text:
            raise ValueError("an encoded word may hide an address")
        addresses = [address for tokens in _mailboxes(unfolded) for address in _mailbox(scope, tokens)]
        if not addresses and text.strip():
            raise ValueError("it has no address")
    except ValueError as problem:
        raise ExpressionError(f"emails() cannot read {excerpt(text)}: {problem}") from None
    return addresses


def _mailboxes(text: str) -> Iterator[list[str]]:
    tokens: list[str] = []
    position = 0
    while position < len(text):
        if (token := _TOKEN.match(text, position)) is None:
            raise ValueError("its quotes or brackets are nested or do not pair up")
        position = token.end()
        if token[0] in (",", ";", "\n"):
            if tokens:
                yield tokens
            tokens = []
        elif "\n" in token[0]:
            raise ValueError("it has a line break inside quotes or brackets")
        else:
            tokens.append(token[0])
    yield tokens


def _mailbox(scope: Scope, tokens: list[str]) -> list[str]:
    if any(token.startswith("(") and "@" in token for token in tokens):
        raise ValueError("a comment holds an address, and mailers disagree about which one counts")
    tokens = [" " if token.startswith("(") else token for token in tokens]
    angle = next((index for index, token in enumerate(tokens) if token.startswith("<")), None)
    if angle is None:
        text = "".join(tokens).strip()
        if group := _GROUP.match(text):
            text = text if group[0].lower() == "mailto:" else text[group.end() :].strip()
        words = [text] if '"' in text else text.split()
        return [_address(scope, word) for word in words]
    if "".join(tokens[angle + 1 :]).strip():
        raise ValueError("text follows the address; separate recipients with commas")
    address = _address(scope, tokens[angle][1:-1].strip())
    name = "".join(tokens[:angle]).strip().strip("\"'")
    # A lax mailer sends to the address in the name, so it counts as a recipient too.
    return [address, _address(scope, name)] if "@" in name else [address]


def _address(scope: Scope, text: str) -> str:
    if text[:7].lower() == "mailto:":
        text = text[7:]
        if "?" in text:
            raise ValueError("the fields of a mailto: link may add recipients")
    if (parts := _ADDRESS.fullmatch(text)) is None:
        raise ValueError(f"{excerpt(text)} is not one plain address")
    local, domain = parts.groups()
    if "%" in local or "!" in local:
        raise ValueError("some servers forward an address with % or ! to another domain")
    scope.spend(host_steps(domain))
    # Only ASCII is folded: the Kelvin sign must not turn into somebody else's `k`.
    return f"{local.lower() if local.isascii() else local}@{host_name(domain)}"
