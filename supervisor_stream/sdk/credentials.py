"""A client's key: where it comes from, whom it covers, and following its file through a rotation."""

import logging
import os
import time
from collections.abc import Mapping
from enum import Enum

from supervisor_stream.protocol import headers
from supervisor_stream.protocol.errors import SupervisorError, holds_secret
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.keys import Key, KeyName, Role
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.opening import open_grant, open_reply
from supervisor_stream.protocol.records import Grant, Reply
from supervisor_stream.protocol.signatures import sign_input, verify_output
from supervisor_stream.protocol.topics import APPROVED


class NoKey(Enum):
    IN_MEMORY = "in memory"
    """For the test kit, whose clients reach no deployment, whatever key the environment holds."""


KeySource = Key | str | os.PathLike[str] | NoKey
"""A key, the path of its file, or that file's text."""

_REREAD_EVERY_S = 1.0

log = logging.getLogger(__name__)


class Credentials:
    """Signs what a client sends, and verifies and opens what it is sent. Unsigned, it does none of that."""

    def __init__(
        self,
        role: Role,
        source: KeySource | None,
        unsigned: bool | None,
        *,
        prefix: str,
        name: str,
        tenant: str | None = None,
    ) -> None:
        self._role, self._prefix, self._name, self._tenant = role, prefix, name, tenant
        if holds_secret(name) or holds_secret(tenant or ""):
            raise SupervisorError(f"The {role} was given a secret for a name, which every record would show.")
        self._source = _choose(role, source, unsigned)
        self._loaded = None if self._source is None else self._load(self._source)
        self._read_at = time.monotonic()
        self._complaint = ""

    @property
    def signed(self) -> bool:
        return self._loaded is not None

    def covers_tenant(self, tenant: str) -> bool:
        return self._loaded is None or self._loaded[1].covers_tenant(tenant)

    def sign(self, topic: str, value: bytes, traceparent: str | None) -> list[tuple[str, bytes]]:
        """The headers for an input."""
        key = self._key()
        found = sign_input(key, topic, self._prefix, value) if key else []
        return [*found, (headers.TRACEPARENT, traceparent.encode())] if traceparent else found

    def verify(self, value: bytes, found: Headers) -> None:
        """Raises `BadSignature` unless the processor signed this grant."""
        if (key := self._key()) is None:
            return
        generation = dict(found).get(headers.KEY)
        if generation and generation not in _generations(key.public_keys):
            key = self._key(reread=True) or key
        verify_output(key.public_keys, APPROVED, self._prefix, value, found)

    def open_grant(self, value: bytes) -> Grant:
        """After `verify`. Raises `BadSeal`, or ValueError for what is no grant."""
        return open_grant(value, self._loaded and self._loaded[0], self._prefix)

    def open_reply(self, value: bytes) -> Reply:
        """Raises `BadSeal`, or ValueError for what is no reply."""
        return open_reply(value, self._loaded and self._loaded[0], self._prefix)

    def _key(self, *, reread: bool = False) -> Key | None:
        if self._source is not None and (reread or time.monotonic() - self._read_at >= _REREAD_EVERY_S):
            self._read_at = time.monotonic()
            try:
                self._loaded, self._complaint = self._load(self._source), ""
            except SupervisorError as error:
                if error.message != self._complaint:
                    log.warning("%s The last good key stays in use.", error.message)
                self._complaint = error.message
        return self._loaded[0] if self._loaded else None

    def _load(self, source: Key | str | os.PathLike[str]) -> tuple[Key, KeyName]:
        role = self._role
        key = source if isinstance(source, Key) else Key.load(role, source)
        fix = f"use a key that does; `supervisor-stream keys issue {role}` makes one"
        try:
            name = KeyName.parse(key.name)
        except ValueError:
            raise SupervisorError(f"The {role} key does not have a valid name.", fix=fix) from None
        if name.role != role:
            lacks = f"the {role} role"
        elif self._tenant is not None and not name.covers_tenant(self._tenant):
            lacks = f"the tenant {self._tenant!r}"
        elif not name.covers_name(self._name):
            lacks = f"the {'agent' if role == 'worker' else role} {self._name!r}"
        else:
            if role == "executor":
                key.require_seals()
            return key, name
        raise SupervisorError(f"The key `{key.name}` does not cover {lacks}.", fix=fix)


def checked_name(name: object, what: str, fix: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise SupervisorError(f"The {what} needs a name of 1 to {MAX_NAME_LENGTH} printable characters.", fix=fix)
    return name


def _generations(public_keys: Mapping[int, bytes]) -> list[bytes]:
    return [b"%d" % generation for generation in public_keys]


def _choose(role: Role, source: KeySource | None, unsigned: bool | None) -> Key | str | os.PathLike[str] | None:
    """A client that is given a key, in any way, never runs unsigned. An empty `key` is one that went missing."""
    if isinstance(source, NoKey):
        return None
    variable = f"SUPERVISOR_{role.upper()}_KEY"
    found = source or os.environ.get(variable)
    if source is None and not found:
        asked = os.environ.get("SUPERVISOR_UNSIGNED", "").strip().lower() in ("1", "true", "yes", "on")
        if asked if unsigned is None else unsigned:
            return None
    elif unsigned:
        given, undo = (variable, f"unset {variable}") if source is None else ("a key", "leave out `key`")
        raise SupervisorError(
            f"The {role} was given both {given} and `unsigned=True`.",
            fix=f"leave out `unsigned` to use signatures, or {undo} to go without",
        )
    if found:
        return found
    raise SupervisorError(
        f"The {role} has no key.",
        fix=f"set {variable} or pass `key=` (`supervisor-stream keys issue {role}` makes one); "
        "for a processor run with --unsigned, set SUPERVISOR_UNSIGNED=true or pass `unsigned=True`",
    )
