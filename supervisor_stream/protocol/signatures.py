"""Signing and verifying records.

Every signature covers `topic NUL prefix NUL value`, with the topic's name before the prefix is added, so a
record is worthless on another topic or in another deployment. Signatures travel in base64.
"""

import binascii
import hmac
from collections.abc import Mapping
from functools import lru_cache

from nacl.bindings import crypto_sign, crypto_sign_BYTES
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from supervisor_stream.protocol.headers import KEY, SIGNATURE, Headers
from supervisor_stream.protocol.keys import Key, KeyName, Keyring


class BadSignature(Exception):
    """Why a record is not trusted."""


def _message(topic: str, prefix: str, value: bytes) -> bytes:
    return f"{topic}\0{prefix}\0".encode() + value


def sign_input(key: Key, topic: str, prefix: str, value: bytes) -> list[tuple[str, bytes]]:
    """The headers for a proposal, query, command or outcome."""
    mac = hmac.digest(key.secret, _message(topic, prefix, value), "sha256")
    return [(KEY, key.name.encode()), (SIGNATURE, binascii.b2a_base64(mac, newline=False))]


def verify_output(public_keys: Mapping[int, bytes], topic: str, prefix: str, value: bytes, headers: Headers) -> None:
    """Raises `BadSignature` unless the processor signed this grant or audit record."""
    found = dict(headers)
    generation, signature = found.get(KEY), found.get(SIGNATURE)
    if not generation or not signature:
        raise BadSignature("it is not signed")
    public_key = public_keys.get(int(generation)) if generation.isdigit() and len(generation) < 10 else None
    if public_key is None:
        raise BadSignature("it is signed by a generation of the keyring that this key does not know")
    try:
        VerifyKey(public_key).verify(_message(topic, prefix, value), binascii.a2b_base64(signature))
    except (CryptoError, ValueError):
        raise BadSignature("its signature does not match") from None


class Notary:
    """The processor's side: it verifies inputs and signs outputs."""

    def __init__(self, keyring: Keyring, prefix: str) -> None:
        self._keyring = keyring
        self._prefix = prefix
        key = keyring.signing_key(keyring.signing)
        self._secret_key = bytes(key) + bytes(key.verify_key)  # libsodium's form, which skips PyNaCl's copies
        self._generation = (KEY, b"%d" % keyring.signing)
        self._derive = lru_cache(maxsize=4_096)(self._derive_uncached)

    def sign(self, topic: str, value: bytes) -> list[tuple[str, bytes]]:
        signature = crypto_sign(_message(topic, self._prefix, value), self._secret_key)[:crypto_sign_BYTES]
        return [self._generation, (SIGNATURE, binascii.b2a_base64(signature, newline=False))]

    def verify(self, topic: str, value: bytes, name: bytes | None, signature: bytes | None) -> KeyName:
        """Who signed an input. Raises `BadSignature`."""
        if not name or not signature:
            raise BadSignature("it is not signed")
        if len(name) > 4_096:
            raise BadSignature("its key's name is malformed")
        signer, started = self._derive(name, topic)
        mac = started.copy()
        mac.update(value)
        if not hmac.compare_digest(signature, binascii.b2a_base64(mac.digest(), newline=False)):
            raise BadSignature("its signature does not match")
        return signer

    def _derive_uncached(self, name: bytes, topic: str) -> tuple[KeyName, hmac.HMAC]:
        """The signer, and its MAC up to the value."""
        try:
            signer = KeyName.parse(name.decode("ascii"))
        except ValueError:
            raise BadSignature("its key's name is malformed") from None
        if signer.generation not in self._keyring.generations:
            raise BadSignature("its key is of a generation that is retired or not yet known")
        if signer.serial in self._keyring.revoked:
            raise BadSignature(f"its key {signer.serial} is revoked")
        secret = self._keyring.secret_of(name, signer.generation)
        return signer, hmac.new(secret, _message(topic, self._prefix, b""), "sha256")
