"""The least that each role needs from the broker: to apply, or as commands, `KafkaUser`s or an IAM policy.

Every ACL is literal. A prefixed one for `prod` would also cover the deployment under `prod2`.
"""

import io
import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from ruamel.yaml import YAML

from supervisor_stream.kafka.admin import CLUSTER, Acl, Admin, Resource, read_acls
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names

ROLES = ("processor", "worker", "executor", "console", "halt", "auditor", "admin")
AUTHORIZER_FIX = "set `authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer` on every node"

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
_IAM_ACTIONS = {
    ("topic", "Read"): ("ReadData", "DescribeTopic"),
    ("topic", "Write"): ("WriteData", "DescribeTopic"),
    ("topic", "Create"): ("CreateTopic",),
    ("topic", "Describe"): ("DescribeTopic",),
    ("topic", "DescribeConfigs"): ("DescribeTopicDynamicConfiguration",),
    ("group", "Read"): ("AlterGroup", "DescribeGroup"),
    ("group", "Describe"): ("DescribeGroup",),
    ("transactional-id", "Write"): ("AlterTransactionalId", "DescribeTransactionalId"),
    ("cluster", "Describe"): ("DescribeCluster",),
    ("cluster", "DescribeConfigs"): ("DescribeClusterDynamicConfiguration",),
}
_CLUSTER_ARN = re.compile(r"(arn:aws[a-z-]*:kafka:[a-z0-9-]+:[0-9]{12}):cluster/([\w-]+/[\w-]+)")
_EXECUTOR_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")
_KUBERNETES_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")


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
    if connection.aws_region:
        raise SupervisorError("ACLs have no effect on IAM roles.", fix="print each role's policy with --format iam")
    present = read_acls(connection)
    if present is None:
        raise SupervisorError(
            f"Kafka at {connection.broker} has no authorizer, so it takes no ACLs and allows everything.",
            fix=AUTHORIZER_FIX,
        )
    known = set(present)
    if missing := [acl for acl in acls if acl not in known]:
        Admin(connection).create_acls(missing)
    return missing


def kafka_acls_arguments(change: str, acl: Acl, resources: Sequence[Resource] = ()) -> str:
    """The arguments with which `kafka-acls` would `add` or `remove` an ACL, or its like on several resources."""
    effect = "allow" if acl.allow else "deny"
    words = [f"--{change}", f"--{effect}-principal", acl.principal, "--operation", acl.operation]
    if acl.host != "*":
        words += [f"--{effect}-host", acl.host]
    for resource in resources or [acl.resource]:
        words += ["--cluster"] if resource.kind == "cluster" else [f"--{resource.kind}", resource.name]
    if acl.prefixed:
        words += ["--resource-pattern-type", "prefixed"]
    return shlex.join(words)


def as_script(holders: Iterable[Holder], names: Names, partitions: int, broker: str | None) -> str:
    address = shlex.quote(broker) if broker else '"${SUPERVISOR_BROKER:?}"'
    lines = [
        "#!/bin/sh",
        f"# For topics with {partitions} partitions. Arguments go to kafka-acls: --command-config admin.properties",
        "set -e",
    ]
    for holder in holders:
        lines += ["", f"# {holder.title}"]
        alike: dict[tuple[str, str], list[Acl]] = {}
        for acl in needed_by(holder, names, partitions):
            alike.setdefault((acl.operation, acl.resource.kind), []).append(acl)
        for acls in alike.values():
            arguments = kafka_acls_arguments("add", acls[0], [acl.resource for acl in acls])
            lines.append(f'"${{KAFKA_ACLS:-kafka-acls.sh}}" --bootstrap-server {address} "$@" {arguments}')
    return "\n".join(lines) + "\n"


def as_strimzi(holders: Sequence[Holder], names: Names, partitions: int, cluster: str) -> str:
    """One `KafkaUser` per user. Strimzi calls a user with a certificate `CN=name`, so that form asks for mTLS."""
    documents = []
    for user in dict.fromkeys(holder.user for holder in holders):
        name = user.removeprefix("CN=")
        if not _KUBERNETES_NAME.fullmatch(name):
            raise SupervisorError(
                f"A KafkaUser cannot be called {name!r}.",
                fix="name it with --role ROLE=USER, in lower-case letters, digits, `-` and `.`",
            )
        operations: dict[Resource, list[str]] = {}
        for acl in needed_by_all([holder for holder in holders if holder.user == user], names, partitions):
            operations.setdefault(acl.resource, []).append(acl.operation)
        rules = [{"resource": _strimzi_resource(key), "operations": value} for key, value in operations.items()]
        documents.append(
            {
                "apiVersion": "kafka.strimzi.io/v1",
                "kind": "KafkaUser",
                "metadata": {"name": name, "labels": {"strimzi.io/cluster": cluster}},
                "spec": {
                    "authentication": {"type": "scram-sha-512" if name == user else "tls"},
                    "authorization": {"type": "simple", "acls": rules},
                },
            }
        )
    text = io.StringIO()
    YAML().dump_all(documents, text)
    return text.getvalue()


def as_iam_policy(holder: Holder, names: Names, partitions: int, cluster_arn: str) -> str:
    """The same rights for MSK's IAM, which ignores ACLs and lets no action imply another."""
    if not (arn := _CLUSTER_ARN.fullmatch(cluster_arn)):
        raise SupervisorError(
            "An IAM policy needs the cluster's ARN.",
            fix="give --cluster-arn arn:aws:kafka:REGION:ACCOUNT:cluster/NAME/UUID",
        )
    actions: dict[str, set[str]] = {cluster_arn: {"Connect"}}
    for acl in needed_by(holder, names, partitions):
        kind, name = acl.resource.kind, acl.resource.name
        resource = cluster_arn if kind == "cluster" else f"{arn[1]}:{kind}/{arn[2]}/{name}"
        actions.setdefault(resource, set()).update(_IAM_ACTIONS[kind, acl.operation])
        if kind == "transactional-id":
            actions[cluster_arn].add("WriteDataIdempotently")
    resources: dict[tuple[str, ...], list[str]] = {}
    for resource, allowed in actions.items():
        resources.setdefault(tuple(f"kafka-cluster:{action}" for action in sorted(allowed)), []).append(resource)
    statements = [{"Effect": "Allow", "Action": allowed, "Resource": arns} for allowed, arns in resources.items()]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=2) + "\n"


def _strimzi_resource(resource: Resource) -> dict[str, str]:
    if resource.kind == "cluster":
        return {"type": "cluster"}
    return {"type": resource.kind.replace("-id", "Id"), "name": resource.name, "patternType": "literal"}
