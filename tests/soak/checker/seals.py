"""Opening grants, replies and parts, as docs/protocol.md says to."""

import hashlib
import hmac
import json
from base64 import b64decode
from functools import cache
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap

from tests.soak.checker.reading import Subject

Record = dict[str, Any]
_ONLY_OUTSIDE = ("sealed", "serial", "generation", "wraps", "action")


def open_grant(subject: Subject, outside: Record) -> Record | None:
    try:
        [held] = subject.executor_key["seals"][str(outside["generation"])]
        secret = _grant_secret(held, outside["tenant"], outside["executor"], outside["wraps"])
    except (KeyError, InvalidUnwrap):
        return None
    return _open(secret, f"approved\0{subject.prefix}", outside)


def open_reply(subject: Subject, outside: Record) -> Record | None:
    return _open(b64decode(subject.worker_key["secret"]), f"replies\0{subject.prefix}", outside)


def join(where: Record, parts: dict[int, bytes]) -> Record | None:
    """A step's entry of `results`."""
    pieces = [parts.get(number, b"") for number in range(where["count"])]
    if hashlib.sha256(b"".join(pieces)).hexdigest() != where["sha256"]:
        return None
    cipher = AESGCM(b64decode(where["key"]))
    return json.loads(b"".join(cipher.decrypt(n.to_bytes(12), piece, None) for n, piece in enumerate(pieces)))


def _open(secret: bytes, info: str, outside: Record) -> Record | None:
    """None unless it is sealed, opens, and says inside what it says outside."""
    sealed = b64decode(outside.get("sealed", ""))
    try:
        inside = json.loads(_cipher(secret, sealed[:16], info).decrypt(sealed[16:28], sealed[28:], None))
    except (InvalidTag, ValueError):
        return None
    return inside if all(inside.get(k) == v for k, v in outside.items() if k not in _ONLY_OUTSIDE) else None


@cache
def _cipher(secret: bytes, salt: bytes, info: str) -> AESGCM:
    return AESGCM(HKDF(SHA256(), 32, salt, info.encode()).derive(secret))


@cache
def _grant_secret(held: str, tenant: str, executor: str, wraps: str) -> bytes:
    secret = b64decode(held)
    for message in (*(bytes((1, byte)) for byte in tenant.encode()), b"\0", executor.encode()):
        secret = hmac.digest(secret, message, "sha256")
    return aes_key_unwrap(secret, b64decode(wraps)[:40])
