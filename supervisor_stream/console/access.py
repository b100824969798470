"""Who may do what, for which tenants and agents."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from supervisor_stream.console.service_accounts import NAME_PREFIX, ServiceAccount, check_distinct, hash_of
from supervisor_stream.protocol.commands import Command, Resume, Review, Selection, Withdraw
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
_COMMAND_ROLES: dict[type[Command], Role] = {Review: "reviewer", Withdraw: "reviewer"}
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
    agents: Annotated[list[Name], Field(min_length=1)] = ["*"]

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


class RoleReach(NamedTuple):
    """The agents that match one pattern, in the tenants that match another."""

    tenant: str
    agent: str


@dataclass(frozen=True, slots=True)
class Person:
    by: str
    groups: list[str]
    reach: dict[Role, tuple[RoleReach, ...]]
    """For each role, where the person has it or a higher one."""
    groups_missing: str | None = None
    """Why the provider named no groups, if it did not."""
    commands: list[str] | None = None
    """For a service account, the only ones that it may send."""

    @property
    def tenants(self) -> dict[Role, list[str]]:
        """For each role, patterns of the tenants in which the person has it for some agent."""
        return {role: sorted({one.tenant for one in reach}) for role, reach in self.reach.items()}

    def may(self, role: Role, tenant: str | None, agent: str | None = None) -> bool:
        """What belongs to every tenant or agent, or to none, takes the role on `*`."""
        return any(matches(t, tenant or EVERY_TENANT) and matches(a, agent or "*") for t, a in self.reach[role])

    def may_some(self, role: Role, tenant: str) -> bool:
        """Whether the person has the role for any of a tenant's agents."""
        return any(matches(one.tenant, tenant) for one in self.reach[role])

    def may_throughout(self, role: Role, glob: str, agent_glob: str | None = None) -> bool:
        """Whether the person has the role on every tenant and agent that a halt's globs can match."""
        # Only a pattern's own `*` can stand for what a `?` might be.
        return self.may(role, glob.replace("?", "*"), agent_glob and agent_glob.replace("?", "*"))

    def sees_some(self, glob: str, agent_glob: str | None = None) -> bool:
        """Whether a halt's globs can match a tenant and an agent that the person may view."""
        return any(overlap(t, glob) and overlap(a, agent_glob or "*") for t, a in self.reach["viewer"])

    def require_some(self, role: Role, tenant: str) -> None:
        if not self.may_some(role, tenant):
            raise self._lacks(role, "every tenant" if tenant == EVERY_TENANT else f"the tenant {tenant}")

    def require(self, role: Role, tenant: str, agent: str | None = None) -> None:
        self.require_some(role, tenant)
        if not self.may(role, tenant, agent):
            raise self._narrowed(role, tenant)

    def require_role_for(self, command: Command, agent: str | None = None) -> None:
        """`agent` is whose proposal, key or stopped run it is about."""
        if self.commands is not None and command.type not in self.commands:
            raise Denied(403, f"{self.by} may not send `{command.type}`, only: {', '.join(self.commands) or 'none'}.")
        role = _COMMAND_ROLES.get(type(command), "operator")
        if not isinstance(command, Selection):
            return self.require(role, command.tenant, agent)
        restarts = isinstance(command, Resume) and command.only == "run"
        return self.require_throughout(role, command.tenant, agent if restarts else command.agent)

    def require_throughout(self, role: Role, glob: str, agent_glob: str | None = None) -> None:
        if glob != EVERY_TENANT and is_glob(glob) and not self.may_some(role, glob.replace("?", "*")):
            raise self._lacks(role, f"every tenant that {glob} can match")
        self.require_some(role, glob)
        if not self.may_throughout(role, glob, agent_glob):
            raise self._narrowed(role, glob)

    def _narrowed(self, role: Role, tenant: str) -> Denied:
        """It does not say whose the thing is, nor whether it exists."""
        own = ", ".join(dict.fromkeys(one.agent for one in self.reach[role] if matches(one.tenant, tenant)))
        refusal = f"In {tenant}, {self.by} has the {role} role only for the agents {own}, and this is not theirs alone."
        return Denied(403, self.explain(refusal))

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
        reach = {
            role: tuple(
                sorted({RoleReach(t, g) for a in own if a.role in ROLES[rank:] for t in a.tenants for g in a.agents})
            )
            for rank, role in enumerate(ROLES)
        }
        commands = next((service.commands for service in self._services if service.by == by), None)
        return Person(by, groups, reach, groups_missing, commands)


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
