"""Seals: a grant is encrypted for its executors, and a reply for the worker key that asked.

A seal is `salt | nonce | AES-256-GCM(the plain record)`, under a key that HKDF-SHA256 makes from the salt and the
reader's secret. Each `Sealer` draws a new salt and counts its nonces, so no key and nonce meet twice.
"""

import hmac
import os
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap

SALT_BYTES = 16
NONCE_BYTES = 12
_WRAP_BYTES = 40


class BadSeal(Exception):
    """Why a record cannot be opened."""


@lru_cache(maxsize=1_024)
def _cipher(secret: bytes, salt: bytes, topic: str, prefix: str) -> AESGCM:
    return AESGCM(HKDF(SHA256(), 32, salt, f"{topic}\0{prefix}".encode()).derive(secret))


class Sealer:
    __slots__ = ("_encrypt", "_nonces", "_salt")

    def __init__(self, secret: bytes, topic: str, prefix: str, salt: bytes | None = None) -> None:
        """`salt` is only for test vectors."""
        self._salt, self._nonces = salt or os.urandom(SALT_BYTES), count()
        self._encrypt = _cipher.__wrapped__(secret, self._salt, topic, prefix).encrypt

    def seal(self, plain: bytes) -> bytes:
        nonce = next(self._nonces).to_bytes(NONCE_BYTES)
        return self._salt + nonce + self._encrypt(nonce, plain, None)


def unseal(secret: bytes, topic: str, prefix: str, sealed: bytes) -> bytes:
    """Raises `BadSeal`."""
    start = SALT_BYTES + NONCE_BYTES
    try:
        cipher = _cipher(secret, sealed[:SALT_BYTES], topic, prefix)
        return cipher.decrypt(sealed[SALT_BYTES:start], sealed[start:], None)
    except (InvalidTag, ValueError):
        raise BadSeal("its seal does not open with this key: it is for another, or was altered") from None


# The processor knows no issued keys, so it seals a grant for every key that could cover it. A pattern of executors
# has a root. From it runs a chain of HMACs over the tenant's bytes: whoever has the link for `acme-` can go on to
# `acme-1`, but not back. The grant's secret ends the chain of the executor's exact name, and travels wrapped for each
# pattern that matches that name.


def is_derivable(pattern: str) -> bool:
    return "*" not in pattern[:-1]


def audience_secret(generation_secret: bytes, executors: str, tenants: str) -> bytes:
    """What a key holds for one of its name patterns and one of its tenant patterns."""
    root = _root(generation_secret, executors.removesuffix("*"), exact=not executors.endswith("*"))
    link = _along(root, tenants.removesuffix("*"))
    return link if tenants.endswith("*") else _end(link)


def grant_secret(generation_secret: bytes, tenant: str, executor: str) -> tuple[bytes, bytes]:
    """The secret that seals these grants, and its wraps: for `*`, then for each longer prefix of `executor`."""

    def secret_for(name: str, *, exact: bool) -> bytes:
        return _for_executor(_end(_along(_root(generation_secret, name, exact=exact), tenant)), executor)

    secret = secret_for(executor, exact=True)
    wrapping = (secret_for(executor[:length], exact=False) for length in range(len(executor) + 1))
    return secret, b"".join(aes_key_wrap(key, secret) for key in wrapping)


def derived_grant_secret(
    audiences: Sequence[tuple[str, str, bytes]], tenant: str, executor: str, wraps: bytes
) -> bytes:
    """The same secret, from a key's patterns of executors and tenants with their secrets. Raises `BadSeal`."""
    for executors, tenants, held in audiences:
        if not (_matches(executors, executor) and _matches(tenants, tenant)):
            continue
        end = _end(_along(held, tenant[len(tenants) - 1 :])) if tenants.endswith("*") else held
        if not executors.endswith("*"):
            return _for_executor(end, executor)
        start = (len(executors) - 1) * _WRAP_BYTES
        try:
            return aes_key_unwrap(_for_executor(end, executor), wraps[start : start + _WRAP_BYTES])
        except InvalidUnwrap:
            raise BadSeal("its seal does not open with this key: it is for another, or was altered") from None
    raise BadSeal(f"this key does not cover the executor {executor!r} for the tenant {tenant!r}")


def _matches(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def _root(generation_secret: bytes, name: str, *, exact: bool) -> bytes:
    return hmac.digest(generation_secret, b"seal\0" + (b"=" if exact else b"*") + name.encode(), "sha256")


def _along(link: bytes, text: str) -> bytes:
    for byte in text.encode():
        link = hmac.digest(link, bytes((1, byte)), "sha256")
    return link


def _end(link: bytes) -> bytes:
    return hmac.digest(link, b"\0", "sha256")


def _for_executor(end: bytes, executor: str) -> bytes:
    return hmac.digest(end, executor.encode(), "sha256")
