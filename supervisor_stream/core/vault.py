"""Keyed hashes and encryption, for the secrets in state and audit."""

import hmac
import re
from collections.abc import Sequence
from typing import Any

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from supervisor_stream.policy.model import ArgumentProblem
from supervisor_stream.protocol.codec import canonical, decoder, encode
from supervisor_stream.protocol.records import Finding

_STAND_IN = re.compile(r"sensitive:[0-9a-f]{32}")
LOST = b"lost"
"""In place of the seal of an open proposal that a restore could not rebuild. Nothing more of it is granted."""
_read = decoder(Any).decode


class SealBroken(Exception):
    """The stored values were encrypted under another keyring, or are `LOST`."""


def is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and _STAND_IN.fullmatch(value) is not None


class Vault:
    is_live = True
    """Whether inputs come with their secrets, and not from audit."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._hash_secret = hmac.digest(secret, b"hash", "sha256")
        self._nonce_secret = hmac.digest(secret, b"nonce", "sha256")
        self._parts_secret = hmac.digest(secret, b"parts", "sha256")
        self._box = SecretBox(hmac.digest(secret, b"box", "sha256"))

    def for_audit(self) -> "AuditVault":
        return AuditVault(self._secret)

    def hash(self, tenant: str, value: Any) -> str:
        return hmac.digest(self._hash_secret, canonical([tenant, value]), "sha256")[:16].hex()

    def stand_in(self, tenant: str, value: Any) -> str:
        return "sensitive:" + self.hash(tenant, value)

    def stand_in_problems(self, names: list[str], step: int) -> list[ArgumentProblem]:
        """For arguments that came as stand-ins, or with masks in them."""
        reason = "`{}` has a hash that stands in for a sensitive value. Send the value itself."
        return [ArgumentProblem(name, reason.format(name)) for name in names]

    def recorded_damage(self) -> Finding | None:
        """Why the result in hand was lost on its way. Only audit knows that beforehand."""
        return None

    def parts_key(self, name: str) -> bytes:
        return hmac.digest(self._parts_secret, name.encode(), "sha256")

    def seal(self, values: Any) -> bytes:
        return self.seal_bytes(encode(values))

    def unseal(self, sealed: bytes) -> Any:
        return _read(self.unseal_bytes(sealed))

    def seal_bytes(self, plain: bytes) -> bytes:
        # The core has no randomness. A nonce derived from the text repeats only when the text does.
        nonce = hmac.digest(self._nonce_secret, plain, "sha256")[: SecretBox.NONCE_SIZE]
        return bytes(self._box.encrypt(plain, nonce))

    def unseal_bytes(self, sealed: bytes) -> bytes:
        if sealed == LOST:
            raise SealBroken("the supervisor's state was restored, and this proposal could not be rebuilt")
        try:
            return self._box.decrypt(sealed)
        except CryptoError:
            raise SealBroken("its sensitive arguments were encrypted under another keyring") from None


class AuditVault(Vault):
    """For inputs from audit, where stand-ins and masks are all that is left of the secrets."""

    is_live = False
    findings: Sequence[Finding] = ()
    """What the input in hand met the first time. Only that check could say whether the values fitted."""

    def recorded_damage(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.rule == "input.invalid"), None)

    def stand_in(self, tenant: str, value: Any) -> str:
        return str(value) if is_stand_in(value) else super().stand_in(tenant, value)

    def stand_in_problems(self, names: list[str], step: int) -> list[ArgumentProblem]:
        return [
            ArgumentProblem(finding.argument, finding.reason)
            for finding in self.findings
            if finding.step == step and finding.argument is not None and finding.argument in names
        ]
