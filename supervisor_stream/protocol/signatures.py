"""Signing and verifying records.

Every signature covers `topic NUL prefix NUL value`, with the topic's name before the prefix is added, so a
record is worthless on another topic or in another deployment. Signatures travel in base64.

Grants are signed in batches: one signature covers the root of a Merkle tree, hashed as in RFC 9162, and each grant
carries its own path to that root.
"""

import binascii
import hmac
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import sha256

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from nacl.bindings import crypto_sign, crypto_sign_BYTES
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

from supervisor_stream.protocol.headers import KEY, PROOF, SIGNATURE, Headers
from supervisor_stream.protocol.keys import Key, KeyName, Keyring
from supervisor_stream.protocol.seals import Sealer, grant_secret
from supervisor_stream.protocol.topics import APPROVED, REPLIES

# Beyond this, longer proofs cost more than fewer signatures save.
_BATCH = 32
_STEP_BYTES = 33


class BadSignature(Exception):
    """Why a record is not trusted."""


def _message(topic: str, prefix: str, value: bytes) -> bytes:
    return f"{topic}\0{prefix}\0".encode() + value


def sign_input(key: Key, topic: str, prefix: str, value: bytes) -> list[tuple[str, bytes]]:
    """The headers for a proposal, query, command or outcome."""
    mac = _started(key.secret, topic, prefix).copy()
    mac.update(value)
    return [(KEY, key.name.encode()), (SIGNATURE, binascii.b2a_base64(mac.finalize(), newline=False))]


@lru_cache(maxsize=256)
def _started(secret: bytes, topic: str, prefix: str) -> HMAC:
    """A MAC up to the value. Copying it costs a third of starting one."""
    mac = HMAC(secret, SHA256())
    mac.update(_message(topic, prefix, b""))
    return mac


def verify_output(public_keys: Mapping[int, bytes], topic: str, prefix: str, value: bytes, headers: Headers) -> None:
    """Raises `BadSignature` unless the processor signed this grant or audit record."""
    found = dict(headers)
    generation, signature = found.get(KEY), found.get(SIGNATURE)
    if not generation or not signature:
        raise BadSignature("it is not signed")
    public_key = public_keys.get(int(generation)) if generation.isdigit() and len(generation) < 10 else None
    if public_key is None:
        raise BadSignature("it is signed by a generation of the keyring that this key does not know")
    message = _message(topic, prefix, value)
    try:
        if (proof := found.get(PROOF)) is None:
            VerifyKey(public_key).verify(message, binascii.a2b_base64(signature))
        else:
            _verify_root(public_key, _root_message(_root_of(message, binascii.a2b_base64(proof))), signature)
    except (CryptoError, ValueError):
        raise BadSignature("its signature does not match") from None


@lru_cache(maxsize=256)
def _verify_root(public_key: bytes, message: bytes, signature: bytes) -> None:
    """Only a success is cached, so the rest of a batch costs a few hashes each."""
    VerifyKey(public_key).verify(message, binascii.a2b_base64(signature))


def _root_message(root: bytes) -> bytes:
    """No topic has an empty name, so this is never a record's own message."""
    return b"\0batch\0" + root


def _root_of(message: bytes, proof: bytes) -> bytes:
    """A proof is its number of steps, then for each `L` or `R` and the hash that lies on that side."""
    if not proof or len(proof) != 1 + proof[0] * _STEP_BYTES:
        raise ValueError("malformed proof")
    node = sha256(b"\0" + message).digest()
    for start in range(1, len(proof), _STEP_BYTES):
        side, other = proof[start : start + 1], proof[start + 1 : start + _STEP_BYTES]
        if side not in b"LR":
            raise ValueError("malformed proof")
        node = sha256(b"\1" + (other + node if side == b"L" else node + other)).digest()
    return node


def _tree(leaves: list[bytes]) -> tuple[bytes, list[bytes]]:
    """The root, and each leaf's steps up to it. A node with no neighbour moves up as it is."""
    levels = [leaves]
    while len(nodes := levels[-1]) > 1:
        pairs = [sha256(b"\1" + nodes[n] + nodes[n + 1]).digest() for n in range(0, len(nodes) - 1, 2)]
        levels.append(pairs + nodes[2 * len(pairs) :])
    root, paths = levels.pop()[0], [b""]
    for nodes in reversed(levels):
        paths = [
            (b"L" if n & 1 else b"R") + nodes[n ^ 1] + paths[n >> 1] if n ^ 1 < len(nodes) else paths[n >> 1]
            for n in range(len(nodes))
        ]
    return root, paths


class Notary:
    """The processor's side: it verifies inputs, and signs and seals outputs."""

    def __init__(self, keyring: Keyring, prefix: str) -> None:
        self._keyring = keyring
        self._prefix = prefix
        key = keyring.signing_key(keyring.signing)
        self._secret_key = bytes(key) + bytes(key.verify_key)  # libsodium's form, which skips PyNaCl's copies
        self._generation = (KEY, b"%d" % keyring.signing)
        self._derive = lru_cache(maxsize=4_096)(self._derive_uncached)
        self.generation = keyring.signing
        self.grant_sealer = lru_cache(maxsize=32_768)(self._grant_sealer)
        self.reply_sealer = lru_cache(maxsize=4_096)(self._reply_sealer)

    def sign(self, topic: str, value: bytes) -> list[tuple[str, bytes]]:
        return self._sign(_message(topic, self._prefix, value))

    def sign_grants(self, values: Sequence[bytes]) -> list[list[tuple[str, bytes]]]:
        """The headers for each."""
        start, signed = b"\0" + _message(APPROVED, self._prefix, b""), []
        for first in range(0, len(values), _BATCH):
            root, paths = _tree([sha256(start + value).digest() for value in values[first : first + _BATCH]])
            shared = self._sign(_root_message(root))
            for path in paths:
                proof = binascii.b2a_base64(bytes((len(path) // _STEP_BYTES,)) + path, newline=False)
                signed.append([*shared, (PROOF, proof)])
        return signed

    def _sign(self, message: bytes) -> list[tuple[str, bytes]]:
        signature = crypto_sign(message, self._secret_key)[:crypto_sign_BYTES]
        return [self._generation, (SIGNATURE, binascii.b2a_base64(signature, newline=False))]

    def _grant_sealer(self, tenant: str, executor: str) -> tuple[Sealer, bytes]:
        """With the wraps that go beside each seal."""
        secret, wraps = grant_secret(self._keyring.generations[self.generation], tenant, executor)
        return Sealer(secret, APPROVED, self._prefix), wraps

    def _reply_sealer(self, key_name: str) -> tuple[Sealer, str] | None:
        """With the key's serial. None for a key that is no longer accepted."""
        try:
            signer, _ = self._derive(key_name.encode(), REPLIES)
        except BadSignature:
            return None
        secret = self._keyring.secret_of(key_name.encode(), signer.generation)
        return Sealer(secret, REPLIES, self._prefix), signer.serial

    def verify(self, topic: str, value: bytes, name: bytes | None, signature: bytes | None) -> KeyName:
        """Who signed an input. Raises `BadSignature`."""
        if not name or not signature:
            raise BadSignature("it is not signed")
        if len(name) > 4_096:
            raise BadSignature("its key's name is malformed")
        signer, started = self._derive(name, topic)
        mac = started.copy()
        mac.update(value)
        if not hmac.compare_digest(signature, binascii.b2a_base64(mac.finalize(), newline=False)):
            raise BadSignature("its signature does not match")
        return signer

    def _derive_uncached(self, name: bytes, topic: str) -> tuple[KeyName, HMAC]:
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
        return signer, _started(secret, topic, self._prefix)
