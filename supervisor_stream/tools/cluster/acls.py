"""The least that each role needs from the broker.

Every ACL is literal. A prefixed one for `prod` would also cover the deployment under `prod2`.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from aiokafka import errors
from aiokafka.protocol.admin import DescribeAclsRequest
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from supervisor_stream.kafka.admin import TIMEOUT_S, ask, connect, explaining
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names

Kind = Literal["topic", "group", "transactional-id", "cluster"]
ROLES = ("processor", "worker", "executor", "console", "halt", "auditor", "admin")
AUTHORIZER_FIX = "set `authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer` on every node"

# In a filter, this value of every enumeration matches anything.
_ANY = 1
_RESOURCE_TYPES: dict[Kind, ResourceType] = {
    "topic": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactional-id": ResourceType.TRANSACTIONAL_ID,
    # librdkafka's name for the cluster.
    "cluster": ResourceType.BROKER,
}
# Read and Write imply Describe, and Write on any topic allows an idempotent producer.
_TOPIC_RIGHTS: dict[str, dict[str, Sequence[str]]] = {
    # The processor writes the inputs too, to forward those that arrive on the wrong partition.
    "processor": {"Read": (*topics.INPUTS, topics.CHANGELOG), "Write": topics.ALL},
    "worker": {"Read": (topics.REPLIES,), "Write": (topics.PROPOSALS,)},
    "executor": {"Read": (topics.APPROVED,), "Write": (topics.OUTCOMES,)},
    "console": {"Read": (*topics.VERDICTS, topics.AUDIT, topics.CHANGELOG), "Write": (topics.COMMANDS,)},
    # A command is acknowledged on `audit`.
    "halt": {"Read": (topics.AUDIT,), "Write": (topics.COMMANDS,)},
    "auditor": {"Read": (*topics.VERDICTS, topics.AUDIT)},
    "admin": {
        "Read": (topics.CHANGELOG, topics.AUDIT),
        "Write": (topics.CHANGELOG, topics.AUDIT),
        "Create": topics.ALL,
        "Describe": topics.ALL,
        "DescribeConfigs": topics.ALL,
    },
}
_EXECUTOR_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")


@dataclass(frozen=True, slots=True)
class Resource:
    kind: Kind
    name: str

    def __str__(self) -> str:
        return "the cluster" if self.kind == "cluster" else f"{self.kind.replace('-', ' ')} `{self.name}`"


CLUSTER = Resource("cluster", "kafka-cluster")


@dataclass(frozen=True, slots=True)
class Acl:
    """One of Kafka's rules. `operation` is spelt as in its tools: `Write`, `DescribeConfigs`."""

    principal: str
    operation: str
    resource: Resource
    prefixed: bool = False
    allow: bool = True
    host: str = "*"


@dataclass(frozen=True, slots=True)
class Holder:
    """A Kafka user in one role."""

    role: str
    user: str
    executor: str | None = None

    @classmethod
    def parse(cls, text: str, names: Names) -> Self:
        """Read `ROLE[=USER]` or `executor:NAME[=USER]`."""
        what, has_user, user = text.partition("=")
        role, has_name, executor = what.partition(":")
        if role not in ROLES or (has_name and role != "executor"):
            raise SupervisorError(
                f"There is no role called {what!r}.",
                fix=f"write ROLE or ROLE=USER, with one of {', '.join(ROLES).replace('executor', 'executor:NAME')}",
            )
        if role == "executor":
            executor = executor if has_name else "default"
            if not _EXECUTOR_NAME.fullmatch(executor) or executor in topics.RESERVED_GROUPS:
                raise SupervisorError(
                    f"An executor cannot be called {executor!r}.",
                    fix=f"use letters, digits, `.`, `_` and `-`; {' and '.join(topics.RESERVED_GROUPS)} are taken",
                )
        user = user.removeprefix("User:") if has_user else default_user(names, role, executor)
        if user in ("", "*", "ANONYMOUS") or not user.isprintable():
            raise SupervisorError(f"The {role} role cannot go to the user {user!r}.", fix="name one signed-in user")
        return cls(role, user, executor or None)

    @property
    def principal(self) -> str:
        return f"User:{self.user}"

    @property
    def title(self) -> str:
        return f"executor:{self.executor}" if self.executor else self.role


def default_user(names: Names, role: str, executor: str = "") -> str:
    return f"{names.prefix}supervisor-{role}" + (f"-{executor}" if executor else "")


def parse_holders(texts: Iterable[str], names: Names) -> list[Holder]:
    """The users that `texts` name; with none, one default user for every role."""
    holders = list(dict.fromkeys(Holder.parse(text, names) for text in list(texts) or ROLES))
    workers = {holder.user for holder in holders if holder.role == "worker"}
    for holder in holders:
        if holder.user in workers and holder.role not in ("worker", "auditor"):
            raise SupervisorError(
                f"{holder.principal} cannot be both a worker and the {holder.role}: it could act on its own proposals.",
                fix="give workers a Kafka user of their own",
            )
    return holders


def needed_by(holder: Holder, names: Names, partitions: int) -> list[Acl]:
    rights = [
        (operation, Resource("topic", names.topic(topic)))
        for operation, short_names in _TOPIC_RIGHTS[holder.role].items()
        for topic in short_names
    ]
    group = Resource("group", names.processor_group)
    transactions = [("Write", Resource("transactional-id", names.transactional_id(n))) for n in range(partitions)]
    if holder.role == "processor":
        rights += [("Read", group), *transactions]
    elif holder.executor:
        rights += [("Read", Resource("group", names.executor_group(holder.executor)))]
    elif holder.role == "console":
        # It tells people when no processor runs, and its replicas share out the notifications.
        rights += [("Describe", group), ("Read", Resource("group", names.notifications_group))]
    elif holder.role == "admin":
        # An import checks that no processor runs and writes as one; doctor reads ACLs and broker settings.
        rights += [("Describe", group), *transactions, ("Describe", CLUSTER), ("DescribeConfigs", CLUSTER)]
    return [Acl(holder.principal, operation, resource) for operation, resource in rights]


def needed_by_all(holders: Iterable[Holder], names: Names, partitions: int) -> list[Acl]:
    return list(dict.fromkeys(acl for holder in holders for acl in needed_by(holder, names, partitions)))


def apply_acls(connection: Connection, acls: Sequence[Acl]) -> list[Acl]:
    """Add the ACLs that the broker lacks, and return those. Nothing is removed."""
    present = read_acls(connection)
    if present is None:
        raise SupervisorError(
            f"Kafka at {connection.broker} has no authorizer, so it takes no ACLs and allows everything.",
            fix=AUTHORIZER_FIX,
        )
    known = set(present)
    if missing := [acl for acl in acls if acl not in known]:
        admin = connect(connection)
        with explaining(connection, "create ACLs", needs="Alter on the cluster"):
            for future in admin.create_acls(list(map(_binding, missing)), request_timeout=TIMEOUT_S).values():
                future.result()
    return missing


def read_acls(connection: Connection) -> list[Acl] | None:
    """The broker's ACLs on topics, groups, transactional ids and the cluster, or None if it has no authorizer."""
    # librdkafka drops this call's error code: a refusal would look like a cluster where nobody may do anything.
    answer = ask(connection, DescribeAclsRequest(_ANY, None, _ANY, None, None, _ANY, _ANY))
    failure = errors.for_code(answer.error_code)
    if failure is errors.SecurityDisabled:
        return None
    if failure is errors.ClusterAuthorizationFailedError:
        raise NotAuthorized(
            f"{connection.principal} is not allowed to read the ACLs at {connection.broker}.",
            fix="use a user that has Describe on the cluster, or Alter to change them too",
        )
    if failure is not errors.NoError:
        raise connection.explain(failure(answer.error_message))
    kinds = {resource_type.value: kind for kind, resource_type in _RESOURCE_TYPES.items()}
    operations = {operation.value: operation.name.title().replace("_", "") for operation in AclOperation}
    return [
        Acl(
            principal,
            operations.get(operation, "Unknown"),
            Resource(kinds[resource_type], name),
            prefixed=pattern == ResourcePatternType.PREFIXED.value,
            allow=permission == AclPermissionType.ALLOW.value,
            host=host,
        )
        for resource_type, name, pattern, rules in answer.resources
        if resource_type in kinds
        for principal, host, operation, permission in rules
    ]


def _binding(acl: Acl) -> AclBinding:
    return AclBinding(
        _RESOURCE_TYPES[acl.resource.kind],
        acl.resource.name,
        ResourcePatternType.PREFIXED if acl.prefixed else ResourcePatternType.LITERAL,
        acl.principal,
        acl.host,
        AclOperation[re.sub("(?<=[a-z])(?=[A-Z])", "_", acl.operation).upper()],
        AclPermissionType.ALLOW if acl.allow else AclPermissionType.DENY,
    )
