"""Signed, expiring notes that the console hands out and reads back: cookies, its own tokens, sign-in links.

Nothing is stored, so any replica with the same secret accepts them.
"""

import hashlib
import hmac
import secrets
import time
from typing import Any, Literal

from itsdangerous import BadData, URLSafeSerializer
from msgspec import Struct, field

from supervisor_stream.console.access import Denied
from supervisor_stream.console.service_accounts import NAME_PREFIX
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.text import visible

TOKEN_PREFIX = "sst_"
Purpose = Literal["session", "token", "link", "sign-in", "answer"]
_FORMAT = 2


class Identity(Struct, frozen=True):
    by: str
    groups: list[str] | None
    """None stands for every group that the policy names. Only local sign-in gives that."""
    expires_at_s: int
    csrf: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    groups_missing: str | None = None
    """Why the provider named no groups, if it did not."""


def person_name(text: str) -> str:
    """One spelling for one person, however they sign in."""
    name = text.strip().lower()
    if not 0 < len(name) <= MAX_NAME_LENGTH or visible(name) != name:
        raise Denied(400, f"A name must have 1 to {MAX_NAME_LENGTH} characters, all of them visible.")
    if name.startswith(NAME_PREFIX):
        raise Denied(400, f"A person's name cannot start with `{NAME_PREFIX}`.")
    return name


class Sessions:
    def __init__(self, secret: bytes, realm: str) -> None:
        """What is signed in one `realm` is worthless in another, even under the same secret."""
        self._secret = hmac.digest(secret, f"console-sessions\0{realm}".encode(), "sha256")

    def seal(self, purpose: Purpose, expires_at_s: int, content: list[Any]) -> str:
        return self._serializer(purpose).dumps([_FORMAT, expires_at_s, *content])

    def open(self, purpose: Purpose, text: str) -> tuple[int, list[Any]]:
        try:
            version, expires_at_s, *content = self._serializer(purpose).loads(text)
        except (BadData, ValueError):
            raise Denied(401, f"The {purpose} is not valid for this console.") from None
        if version != _FORMAT or expires_at_s <= time.time():
            raise Denied(401, f"The {purpose} has expired.")
        return expires_at_s, content

    def issue(self, purpose: Purpose, identity: Identity) -> str:
        csrf = identity.csrf if purpose == "session" else ""
        text = self.seal(purpose, identity.expires_at_s, [identity.by, identity.groups, csrf, identity.groups_missing])
        return TOKEN_PREFIX + text if purpose == "token" else text

    def identify(self, purpose: Purpose, text: str) -> Identity:
        expires_at_s, (by, groups, csrf, groups_missing) = self.open(purpose, text.removeprefix(TOKEN_PREFIX))
        return Identity(by, groups, expires_at_s, csrf, groups_missing)

    def _serializer(self, purpose: Purpose) -> URLSafeSerializer:
        signing = {"key_derivation": "hmac", "digest_method": hashlib.sha256}
        return URLSafeSerializer(self._secret, salt=purpose, signer_kwargs=signing)
