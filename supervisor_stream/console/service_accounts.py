"""Service accounts: programs that call the API under names of their own, with no person's token.

The access file holds only a token's hash, so it can be kept in version control. Taking the hash out revokes it.
"""

import hashlib
import secrets
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from supervisor_stream.protocol.commands import COMMAND_TYPES
from supervisor_stream.service.models import Body, Name

NAME_PREFIX = "service:"
TOKEN_PREFIX = "sst_service_"
# A vote is a person's. Whoever held a service's token would otherwise have two.
COMMANDS = tuple(name for name in COMMAND_TYPES if name != "review")


class ServiceAccount(Body):
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]{0,62}$")]
    token_hashes: list[Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]] = []
    """Several, while one token replaces another."""
    subject: Name | None = None
    """The `sub` of the sign-in provider's tokens for this program."""
    commands: list[str] = list(COMMANDS)
    """Those that it may send, where its role allows them."""

    @property
    def by(self) -> str:
        return NAME_PREFIX + self.name

    @field_validator("commands")
    @classmethod
    def _known_commands(cls, commands: list[str]) -> list[str]:
        if not set(commands) <= set(COMMANDS):
            raise ValueError(f"A service account can send only {', '.join(COMMANDS)}")
        return commands

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if not (self.token_hashes or self.subject):
            raise ValueError("A service account needs `token_hashes` or a `subject`")
        return self


def check_distinct(accounts: list[ServiceAccount]) -> list[ServiceAccount]:
    seen: set[str] = set()
    for account in accounts:
        own = {account.by, *account.token_hashes, *([f"sub {account.subject}"] if account.subject else [])}
        if own & seen:
            raise ValueError(
                f"The service account `{account.name}` shares its name, a hash or its subject with another"
            )
        seen |= own
    return accounts


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def hash_of(token: str) -> str:
    """A token has 256 random bits, so a plain hash is as strong as a slow one."""
    return "sha256:" + hashlib.sha256(token.encode()).hexdigest()
