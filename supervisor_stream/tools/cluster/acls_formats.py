"""ACLs as other tools take them: `kafka-acls` commands and Strimzi `KafkaUser`s."""

import io
import re
import shlex
from collections.abc import Iterable, Sequence

from ruamel.yaml import YAML

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names
from supervisor_stream.tools.cluster.acls import Acl, Holder, Resource, needed_by, needed_by_all

_KUBERNETES_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")


def command(change: str, acl: Acl, resources: Sequence[Resource] = ()) -> str:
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
            arguments = command("add", acls[0], [acl.resource for acl in acls])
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


def _strimzi_resource(resource: Resource) -> dict[str, str]:
    if resource.kind == "cluster":
        return {"type": "cluster"}
    return {"type": resource.kind.replace("-id", "Id"), "name": resource.name, "patternType": "literal"}
