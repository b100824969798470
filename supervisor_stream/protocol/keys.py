"""Keys: the processor's keyring, and the keys derived from it for everyone else.

A key's secret is an HMAC of its name, so the processor needs no list of keys, and nobody can widen a name
without losing the secret that goes with it.
"""

import hmac
import os
import shlex
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Literal, Self, TypeVar, cast, get_args
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct
from nacl.signing import SigningKey

from supervisor_stream.protocol.errors import SupervisorError, may_be_secret, shown
from supervisor_stream.protocol.globs import matches
from supervisor_stream.protocol.seals import BadSeal, audience_secret, derived_grant_secret, is_derivable
from supervisor_stream.protocol.text import decode_text

KEY_FORMAT = 1
SECRET_BYTES = 32
Role = Literal["worker", "executor", "console", "halt"]
_File = TypeVar("_File", "Key", "Keyring", "PublicKeys")


@dataclass(frozen=True, slots=True)
class KeyName:
    """A role and whom it speaks for, as in `worker;acme,bigco;support-*;1;9f2c01ab`."""

    role: Role
    tenants: tuple[str, ...]
    names: tuple[str, ...]
    """A worker's agents, an executor's names, or the people whom a console or halt key vouches for."""
    generation: int
    serial: str

    def __str__(self) -> str:
        tenants, names = (",".join(quote(p, safe="*@:/") for p in patterns) for patterns in (self.tenants, self.names))
        return f"{self.role};{tenants};{names};{self.generation};{self.serial}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        role, tenants, names, generation, serial = text.split(";")
        if role not in get_args(Role):
            raise ValueError("unknown role")
        return cls(cast(Role, role), _patterns(tenants), _patterns(names), int(generation), serial)

    def covers_tenant(self, tenant: str) -> bool:
        return _covers(self.tenants, tenant)

    def covers_name(self, name: str) -> bool:
        return _covers(self.names, name)


def _covers(patterns: tuple[str, ...], name: str) -> bool:
    return "*" in patterns or name in patterns or any(matches(pattern, name) for pattern in patterns)


def _patterns(text: str) -> tuple[str, ...]:
    return tuple(unquote(part) for part in text.split(","))


def _pairs(key_name: str) -> list[tuple[str, str]]:
    name = KeyName.parse(key_name)
    return list(product(name.names, name.tenants))


@lru_cache(maxsize=4_096)
def _grant_secret(key_name: str, secrets: tuple[bytes, ...], tenant: str, executor: str, wraps: bytes) -> bytes:
    audiences = [(*pair, secret) for pair, secret in zip(_pairs(key_name), secrets, strict=False)]
    return derived_grant_secret(audiences, tenant, executor, wraps)


class Key(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a worker, an executor or the console holds."""

    version: int
    name: str
    secret: bytes
    public_keys: dict[int, bytes]
    """The processor's, by generation."""
    seals: dict[int, list[bytes]] = {}
    """An executor's, by generation: a secret for each pair of its names and its tenants."""

    def __repr__(self) -> str:
        return f"Key({self.name!r})"

    def grant_secret(self, generation: int, tenant: str, executor: str, wraps: bytes) -> bytes:
        """What opens the grants with this outside. Raises `BadSeal`."""
        if (secrets := self.seals.get(generation)) is None:
            raise BadSeal("it is sealed by a generation of the keyring that this key does not know")
        return _grant_secret(self.name, tuple(secrets), tenant, executor, wraps)

    def require_seals(self) -> None:
        """An executor that could open no grant must not start."""
        if not self.seals:
            name = KeyName.parse(self.name)
            options = shlex.join(["--tenants", ",".join(name.tenants), "--names", ",".join(name.names)])
            raise SupervisorError(
                f"The key `{self.name}` is from before grants were sealed, so it could not read them.",
                fix=f"issue it again from the same keyring: `supervisor-stream keys issue executor {options}`",
            )

    @classmethod
    def load(cls, role: Role, source: str | os.PathLike[str]) -> "Key":
        """From a file, or from the file's text as a Secret puts it in the environment."""
        key = _read(cls, source, f"{role} key")
        if not key.name.startswith(f"{role};"):
            raise SupervisorError(
                f"The key `{key.name}` is not for the {role} role.", fix=f"run `supervisor-stream keys issue {role}`"
            )
        return key

    @classmethod
    def from_env(cls, role: Role) -> "Key | None":
        source = os.environ.get(f"SUPERVISOR_{role.upper()}_KEY")
        return cls.load(role, source) if source else None


class Keyring(Struct, frozen=True, kw_only=True):
    """What only the processor holds."""

    version: int
    generations: dict[int, bytes]
    """The secrets whose keys are accepted."""
    signing: int
    """The generation that signs grants and audit records."""
    state_secret: bytes
    """Hashes and encrypts the secrets in state and audit. It is never rotated, since stored proposals depend on it."""
    revoked: frozenset[str] = frozenset()
    """Serials."""
    retired_public_keys: dict[int, bytes] = {}
    """Kept so that old audit records can still be verified."""

    def __post_init__(self) -> None:
        if self.signing not in self.generations:
            raise ValueError("`signing` is not one of `generations`")
        if any(len(secret) < SECRET_BYTES for secret in (self.state_secret, *self.generations.values())):
            raise ValueError(f"a secret is shorter than {SECRET_BYTES} bytes")

    def __repr__(self) -> str:
        return f"Keyring(generations={sorted(self.generations)}, signing={self.signing})"

    @classmethod
    def create(cls) -> Self:
        return cls(
            version=KEY_FORMAT,
            generations={1: os.urandom(SECRET_BYTES)},
            signing=1,
            state_secret=os.urandom(SECRET_BYTES),
        )

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Keyring":
        return _read(cls, source, "keyring")

    def issue(self, role: Role, *, tenants: tuple[str, ...] = ("*",), names: tuple[str, ...] = ("*",)) -> Key:
        """A new key of the newest generation."""
        generation = max(self.generations)
        name = str(KeyName(role, tenants, names, generation, os.urandom(6).hex()))
        secret = self.secret_of(name.encode(), generation)
        seals = self._seals(name) if role == "executor" else {}
        return Key(version=KEY_FORMAT, name=name, secret=secret, public_keys=self.public_keys(), seals=seals)

    def _seals(self, key_name: str) -> dict[int, list[bytes]]:
        """For every generation, since an older one seals until the newest is promoted."""
        pairs = _pairs(key_name)
        if odd := next((pattern for pair in pairs for pattern in pair if not is_derivable(pattern)), None):
            raise SupervisorError(
                f"Grants cannot be sealed for `{odd}`: in an executor's key, `*` may only end a pattern.",
                fix=f"list the exact names, or use `{odd.partition('*')[0]}*`",
            )
        return {n: [audience_secret(secret, *pair) for pair in pairs] for n, secret in self.generations.items()}

    def secret_of(self, name: bytes, generation: int) -> bytes:
        return hmac.digest(self.generations[generation], b"key\0" + name, "sha256")

    def signing_key(self, generation: int) -> SigningKey:
        return SigningKey(hmac.digest(self.generations[generation], b"ed25519\0", "sha256"))

    def public_keys(self) -> dict[int, bytes]:
        return {generation: bytes(self.signing_key(generation).verify_key) for generation in self.generations}


class PublicKeys(Struct, frozen=True, kw_only=True):
    """What an auditor holds."""

    version: int
    public_keys: dict[int, bytes]

    @classmethod
    def of(cls, keyring: Keyring) -> Self:
        return cls(version=KEY_FORMAT, public_keys=keyring.retired_public_keys | keyring.public_keys())

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "PublicKeys":
        """From what `keys public` printed, or from any key."""
        return _read(cls, source, "list of public keys")


def save(key: Key | Keyring, path: Path) -> None:
    """Readable by its owner alone, and replaced in one step so that a watcher never sees half a file."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(msgspec.json.encode(key) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise SupervisorError(f"Cannot write {path}: {error.strerror}.") from None


def _read(kind: type[_File], source: str | os.PathLike[str], what: str) -> _File:
    text = os.fspath(source)
    inline = "{" in text[:8] or '"' in text
    # Messages never quote inline text: it is the secret.
    where = f"The {what}" if inline else f"The {what} {shown(text)}"
    try:
        raw = text.encode() if inline else Path(text).read_bytes()
        found = msgspec.json.decode(decode_text(raw), type=kind)
    except OSError as error:
        fix = "give the file's path or its text; text in base64 must be decoded first" if may_be_secret(text) else None
        raise SupervisorError(f"{where} cannot be read: {error.strerror}.", fix=fix) from None
    except ValueError as error:
        raise SupervisorError(
            f"{where} is not a {what}: {error}.", fix="use the file that `supervisor-stream keys` wrote"
        ) from None
    if found.version > KEY_FORMAT:
        raise SupervisorError(f"{where} has format {found.version}.", fix="upgrade supervisor-stream")
    return found
