"""Masks, seals and parts: what goes in comes out whole, or not at all."""

import json
import re
from base64 import b64encode
from typing import Any

from supervisor_stream.core import Vault
from supervisor_stream.core.masks import Secrets
from supervisor_stream.policy.functions.pii import find_keys
from supervisor_stream.protocol import codec, parts, topics
from supervisor_stream.protocol.seals import (
    BadSeal,
    Sealer,
    audience_secret,
    derived_grant_secret,
    grant_secret,
    is_derivable,
    unseal,
)
from tests.fuzz import Target
from tests.fuzz.wire import JSON_WORDS
from tests.support.desk import Desk

_VAULT = Vault(b"v")
_MASK = re.compile(r"\[(?:api_key|sensitive):[0-9a-f]{32}\]")
_KEY = "ghp_" + "Zq7" * 12
_OWN_MASK = f"[sensitive:{_VAULT.hash('', 'correct horse')}]"


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [
            text for item in ([*value, *value.values()] if isinstance(value, dict) else value) for text in _texts(item)
        ]
    return [] if value is None or isinstance(value, bool) else [str(value)]


def masks(data: bytes) -> bool:
    """A JSON list: a sensitive value, and whatever may echo it."""
    try:
        given, compact = codec.parse(data)
    except codec.Unreadable:
        return False
    if not isinstance(given, list) or not given:
        return False
    sensitive, *value = given
    secrets = Secrets(_VAULT)
    secrets.search(compact)
    secrets.add_sensitive(sensitive)
    masked = codec.decoder(Any).decode(codec.encode(secrets.mask(value)))

    later = Secrets(_VAULT)
    later.add_known(_VAULT.unseal(table) if (table := secrets.sealed(masked)) else {})
    assert later.restore(masked) == value
    left = [piece for text in _texts(masked) for piece in _MASK.split(text)]
    long = [sensitive] if isinstance(sensitive, str) and len(sensitive) >= 8 and sensitive.strip() else []
    assert not any(secret in piece for secret in long + find_keys(value) for piece in left)
    return True


MASKS = Target(
    masks,
    [
        json.dumps(["correct horse", {"correct horse": ["a correct%20horse", "correct h…"]}, f"is {_OWN_MASK}"]),
        json.dumps([[4711, "a"], 4711, "a 4711.5", 47110, {_KEY: f'"{_KEY}"\\'}]),
    ],
    [*JSON_WORDS, "correct horse", _KEY, _OWN_MASK, "[api_key:", "…", "...", '\\"', "\\\\"],
    is_json=True,
)


def _covers(pattern: str, name: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL) is not None


def seals(data: bytes) -> bool:
    """Five lines: a key's patterns of executors and of tenants, a grant's executor and tenant, and its content."""
    try:
        executors, tenants, executor, tenant, content = data.decode().split("\n", 4)
    except ValueError:
        return False
    if not (is_derivable(executors) and is_derivable(tenants)) or max(len(executor), len(tenant)) > 256:
        return False
    secret, wraps = grant_secret(b"g" * 32, tenant, executor)
    sealed = Sealer(secret, topics.APPROVED, "", salt=bytes(16)).seal(content.encode())
    audience = executors, tenants, audience_secret(b"g" * 32, executors, tenants)

    def opened(value: bytes, topic: str = topics.APPROVED) -> bytes | None:
        try:
            return unseal(derived_grant_secret((audience,), tenant, executor, wraps), topic, "", value)
        except BadSeal:
            return None

    covered = _covers(executors, executor) and _covers(tenants, tenant)
    assert opened(sealed) == (content.encode() if covered else None)
    at = sum(data) % len(sealed)
    altered = sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]
    assert [opened(altered), opened(sealed[:at]), opened(data), opened(sealed, topics.REPLIES)] == [None] * 4
    return covered


SEALS = Target(seals, ["pay*\nacme-*\npayments\nacme-é\n{}", "mail\nacme\nmail\nacme\n", "*\n*\né\n*\nx"], ["*", "\n"])

_WHOLE = b'{"amount":1,"rows":["a","b"]}'
_PIECES = [_WHOLE[:10], _WHOLE[10:20], _WHOLE[20:]]


def result_in_parts(data: bytes) -> bool:
    """What an executor sends: on each line a digit and that part's bytes. The outcome names the hash of `_WHOLE`."""
    sent = [(line[0] - ord("0"), line[1:]) for line in data.split(b"\n")[:20] if line]
    desk = Desk("actions: {get: {}}\nbudgets: [{id: b, cost: 5, settle: result.amount, limit: 9}]", vault=_VAULT)
    call = desk.propose({"name": "get"})
    about = {"id": call.id, "tenant": call.tenant, "step": 0, "idempotency_key": desk.grants(call)[0].idempotency_key}
    for number, piece in sent:
        desk.send(topics.OUTCOMES, about | {"part": number, "data": b64encode(piece).decode()})
    desk.restart()
    desk.send(topics.OUTCOMES, about | {"status": "succeeded", "parts": parts.describe(_PIECES)})

    found, reply = dict(sent), desk.reply(call)
    is_whole = all(number in found for number in range(3)) and b"".join(found[n] for n in range(3)) == _WHOLE
    assert reply.state == "succeeded" and "part" not in desk.kinds_stored()
    assert reply.result == json.loads(_WHOLE) if is_whole else parts.is_note(reply.result)
    assert desk.budget("b") == (1 if is_whole else 5, 0)
    return is_whole


PARTS = Target(
    result_in_parts,
    ["\n".join(f"{n}{_PIECES[n].decode()}" for n in order) for order in ((0, 1, 2), (2, 0, 1, 0))],
    [f"\n{number}{piece.decode()}" for number, piece in enumerate(_PIECES)],
)
