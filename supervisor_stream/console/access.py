"""Who may do what, and for which tenants."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from supervisor_stream.console.service_accounts import NAME_PREFIX, ServiceAccount, check_distinct, hash_of
from supervisor_stream.protocol.commands import Command, Review, Selection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.globs import is_glob, matches
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.text import decode_text
from supervisor_stream.service.files import WatchedFile
from supervisor_stream.service.models import Body, Name, validate

log = logging.getLogger(__name__)

Role = Literal["viewer", "reviewer", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each includes those before it."""
_COMMAND_ROLES: dict[type[Command], Role] = {Review: "reviewer"}
"""Every other command takes an operator."""
_EXAMPLE = 'write `version: 1`, then under `roles:` lines like `- {who: ["group:ops"], role: operator, tenants: ["*"]}`'


class Denied(Exception):
    """A request that is turned down, with its HTTP status and a sentence for the person."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message


class Assignment(Body):
    who: Annotated[list[Name], Field(min_length=1)]
    """People, `group:NAME`, `service:NAME`, `*@DOMAIN`, or `*` for every person who can sign in."""
    role: Role
    tenants: Annotated[list[Name], Field(min_length=1)]

    def includes(self, by: str, groups: list[str], *, public: bool) -> bool:
        def named(who: str) -> bool:
            if who.startswith("group:"):
                return who.removeprefix("group:") in groups
            if who.startswith("*@"):
                return by.endswith(who[1:].lower())
            return not (public or by.startswith(NAME_PREFIX)) if who == "*" else who.lower() == by

        return any(map(named, self.who))


class _AccessFile(Body):
    version: Literal[1]
    roles: Annotated[list[Assignment], Field(min_length=1)]
    service_accounts: Annotated[list[ServiceAccount], AfterValidator(check_distinct)] = []


@dataclass(frozen=True, slots=True)
class Person:
    by: str
    groups: list[str]
    tenants: dict[Role, list[str]]
    """For each role, patterns of the tenants on which the person has it or a higher one."""
    groups_missing: str | None = None
    """Why the provider named no groups, if it did not."""
    commands: list[str] | None = None
    """For a service account, the only ones that it may send."""

    def may(self, role: Role, tenant: str | None) -> bool:
        """What belongs to every tenant, or to none, takes the role on `*`."""
        return any(matches(pattern, tenant or EVERY_TENANT) for pattern in self.tenants[role])

    def may_throughout(self, role: Role, glob: str) -> bool:
        """Whether the person has the role on every tenant that a halt's glob can match."""
        # Only a pattern's own `*` can stand for what a `?` might be.
        return self.may(role, glob.replace("?", "*"))

    def sees_some(self, glob: str) -> bool:
        """Whether a halt's glob can match a tenant that the person may view."""
        return any(overlap(pattern, glob) for pattern in self.tenants["viewer"])

    def require(self, role: Role, tenant: str) -> None:
        if not self.may(role, tenant):
            raise self._lacks(role, "every tenant" if tenant == EVERY_TENANT else f"the tenant {tenant}")

    def require_role_for(self, command: Command) -> None:
        if self.commands is not None and command.type not in self.commands:
            raise Denied(403, f"{self.by} may not send `{command.type}`, only: {', '.join(self.commands) or 'none'}.")
        require = self.require_throughout if isinstance(command, Selection) else self.require
        require(_COMMAND_ROLES.get(type(command), "operator"), command.tenant)

    def require_throughout(self, role: Role, glob: str) -> None:
        if glob != EVERY_TENANT and is_glob(glob) and not self.may_throughout(role, glob):
            raise self._lacks(role, f"every tenant that {glob} can match")
        self.require(role, glob)

    def _lacks(self, role: Role, where: str) -> Denied:
        return Denied(403, self.explain(f"This takes the {role} role on {where}, which {self.by} does not have."))

    def explain(self, refusal: str) -> str:
        """A refusal that a group could have prevented, with the cause if the groups are missing."""
        return f"{refusal} {self.groups_missing}" if self.groups_missing else refusal


class Access:
    def __init__(self, assignments: list[Assignment], path: Path | None = None) -> None:
        self._assignments, self._path = assignments, path
        self._services: list[ServiceAccount] = []

    @classmethod
    def load(cls, path: Path) -> "Access":
        access = cls([], path)
        access._take(_read(path))
        return access

    def _take(self, file: _AccessFile) -> None:
        self._assignments, self._services = file.roles, file.service_accounts

    def service_with_token(self, token: str) -> str:
        wanted = hash_of(token)
        for service in self._services:
            if wanted in service.token_hashes:
                return service.by
        raise Denied(401, "No service account in this console's access file has this token.")

    def service_with_subject(self, subject: str) -> str | None:
        return next((service.by for service in self._services if service.subject == subject), None)

    async def follow(self) -> None:
        """Take up each change to the file. A bad file leaves the last good one in force."""
        if (path := self._path) is None:
            return
        file = WatchedFile(str(path))
        while True:
            result, _ = await file.next(
                lambda: _read(path),
                lambda: log.warning("The access file is open for writing, and is loaded once it is closed."),
            )
            if isinstance(result, SupervisorError):
                log.error("%s The last good access file stays in force.", result.message)
            else:
                self._take(result)

    @property
    def groups(self) -> set[str]:
        return {who.removeprefix("group:") for a in self._assignments for who in a.who if who.startswith("group:")}

    def person(self, by: str, groups: list[str], groups_missing: str | None = None, *, public: bool = False) -> Person:
        """With a `public` provider `*` would be the whole world, so it is nobody."""
        own = [assignment for assignment in self._assignments if assignment.includes(by, groups, public=public)]
        tenants = {
            role: sorted({tenant for a in own if a.role in ROLES[rank:] for tenant in a.tenants})
            for rank, role in enumerate(ROLES)
        }
        commands = next((service.commands for service in self._services if service.by == by), None)
        return Person(by, groups, tenants, groups_missing, commands)


@lru_cache(maxsize=10_000)
def overlap(pattern: str, glob: str) -> bool:
    """Whether some name fits both. A `?` in `pattern` is taken as any character, which can only show more."""
    reached, pending = {(0, 0)}, [(0, 0)]
    while pending:
        i, j = pending.pop()
        one, other = pattern[i : i + 1], glob[j : j + 1]
        if not one and not other:
            return True
        if "*" in (one, other):
            # The `*` ends here, or takes up the other's next character.
            steps = {(i + bool(one), j), (i, j + bool(other))}
        else:
            steps = {(i + 1, j + 1)} if one and other and (one == other or "?" in (one, other)) else set()
        pending += steps - reached
        reached |= steps
    return False


def _read(path: Path) -> _AccessFile:
    try:
        document = YAML(typ="safe", pure=True).load(decode_text(path.read_bytes()))
        return validate(_AccessFile, document)
    except OSError as error:
        raise SupervisorError(f"The access file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SupervisorError(f"The access file {path} is not UTF-8.", fix="save it as UTF-8") from None
    except MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = 'put quotes round "*"' if "alias" in str(error.context) else _EXAMPLE
        raise SupervisorError(f"The access file {path}{line} is not valid YAML: {error.problem}.", fix=fix) from None
    except (YAMLError, ValueError) as error:
        fix = f"use one of {', '.join(ROLES)}" if str(error).endswith(".role`") else _EXAMPLE
        raise SupervisorError(f"The access file {path} is not valid: {error}.", fix=fix) from None
