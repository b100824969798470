"""Examining a deployment's topics and the broker's ACLs. Nothing here changes anything."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from supervisor_stream.kafka.admin import Admin, newest_versions, read_acls
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, NotAuthorized, topics_missing_fix
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, KeyName, Keyring
from supervisor_stream.tools.cluster.access_checks import check_access
from supervisor_stream.tools.cluster.acls import AUTHORIZER_FIX, Holder
from supervisor_stream.tools.cluster.checks import (
    LEVELS,
    ClusterFinding,
    ExaminedTopic,
    check_abilities,
    check_internal_topics,
    check_topics,
    check_transactions_and_compaction,
    check_unreported,
    quoted,
)
from supervisor_stream.tools.cluster.rotation import why_reissue
from supervisor_stream.tools.cluster.topics import DEFAULT_PARTITIONS

_DESCRIBE_ACLS = 29


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """`ok` means that everything could be checked, and that nothing worse than a warning was found."""

    ok: bool
    principal: str
    brokers: int
    topics: int
    acls: int | None
    findings: list[ClusterFinding]


def examine(
    connection: Connection,
    holders: Sequence[Holder] = (),
    *,
    retention_ms: int = 0,
    executor_key: Key | None = None,
    keyring: Keyring | None = None,
) -> Diagnosis:
    """`holders` says who should hold each role; for the other roles, the default users are expected.

    `retention_ms` is the policy's. `keyring` serves only to judge `executor_key`.
    """
    versions = newest_versions(connection)
    admin = Admin(connection)
    nodes = admin.broker_ids()
    found, findings = _read_topics(admin, connection)
    findings += check_abilities(versions)
    findings += check_topics(found, len(nodes), retention_ms)
    findings += check_unreported(found)
    findings += _check_executor_key(executor_key, keyring) if executor_key else []
    findings += _check_transport(connection)

    broker = None
    try:
        broker = admin.settings("broker", str(nodes[0]))
        findings += check_internal_topics(broker, len(nodes))
        findings += check_transactions_and_compaction(broker, len(nodes))
    except NotAuthorized:
        findings.append(_unchecked(connection, "broker.settings", "the broker's settings", "DescribeConfigs"))
    except BrokerUnreachable:
        raise
    except SupervisorError as refusal:
        findings.append(ClusterFinding("unchecked", "broker.settings", refusal.message, "ask your provider for them"))

    acls = None
    try:
        if connection.aws_region or _DESCRIBE_ACLS not in versions:
            findings.append(_rights_elsewhere(connection))
        elif (acls := read_acls(connection)) is None:
            message = f"The broker has no authorizer: anyone may write `{connection.names.topic(topics.APPROVED)}`."
            fix = f"{AUTHORIZER_FIX}, then run `supervisor-stream acls --apply`"
            findings.append(ClusterFinding("problem", "acl.no_authorizer", message, fix))
        else:
            partitions = min((topic.layout.partitions for topic in found), default=DEFAULT_PARTITIONS)
            findings += check_access(acls, holders, connection.names, partitions, broker)
    except NotAuthorized:
        findings.append(_unchecked(connection, "acl.read", "the cluster's ACLs", "Describe"))

    findings.sort(key=lambda finding: LEVELS.index(finding.level))
    ok = all(finding.level == "warning" for finding in findings)
    return Diagnosis(ok, connection.principal, len(nodes), len(found), None if acls is None else len(acls), findings)


def _read_topics(admin: Admin, connection: Connection) -> tuple[list[ExaminedTopic], list[ClusterFinding]]:
    found, missing, hidden = [], [], []
    for short_name in topics.ALL:
        name = connection.names.topic(short_name)
        try:
            if layout := admin.find_topic(name):
                found.append(ExaminedTopic(short_name, name, layout, {}))
                found[-1] = replace(found[-1], settings=admin.settings("topic", name))
            else:
                missing.append(name)
        except NotAuthorized:
            hidden.append(name)
    findings = []
    if missing:
        fix = topics_missing_fix(connection.broker, connection.prefix)
        findings.append(
            ClusterFinding("problem", "topic.missing", f"These topics do not exist: {quoted(missing)}.", fix)
        )
    if hidden:
        what = f"the settings of {quoted(hidden)}"
        findings.append(_unchecked(connection, "topic.settings", what, "Describe and DescribeConfigs"))
    return found, findings


def _check_executor_key(key: Key, keyring: Keyring | None) -> Iterator[ClusterFinding]:
    if (flaw := why_reissue(key, keyring)) is None:
        return
    name = KeyName.parse(key.name)
    options = shlex.join(["--tenants", ",".join(name.tenants), "--names", ",".join(name.names)])
    fix = f"issue it again: supervisor-stream keys issue executor {options}"
    yield ClusterFinding("problem", "key.reissue", f"The executor key `{key.name}` {flaw}.", fix)


def _rights_elsewhere(connection: Connection) -> ClusterFinding:
    approved = connection.names.topic(topics.APPROVED)
    doubt = f"doctor cannot see who may write `{approved}` or read `{connection.names.topic(topics.PROPOSALS)}`."
    if connection.aws_region:
        fix = "compare each role's policy with `supervisor-stream acls --format iam`, and look for wider policies"
        return ClusterFinding("warning", "acl.elsewhere", f"Rights come from IAM, so {doubt}", fix)
    fix = "make sure, with your provider's own tools, that each role has no more than `supervisor-stream acls` prints"
    return ClusterFinding("unchecked", "acl.elsewhere", f"The broker has no ACLs, so {doubt}", fix)


def _check_transport(connection: Connection) -> Iterator[ClusterFinding]:
    if not connection.tls:
        exposed = {"PLAIN": "records and passwords", "OAUTHBEARER": "records and tokens"}.get(
            str(connection.sasl_mechanism), "records"
        )
        yield ClusterFinding(
            "warning",
            "broker.tls",
            f"This connection does not use TLS, so {exposed} can be read on the network.",
            "give the broker a TLS listener, and set SUPERVISOR_KAFKA_TLS or SUPERVISOR_KAFKA_CA_FILE for every role",
        )


def _unchecked(connection: Connection, check: str, what: str, right: str) -> ClusterFinding:
    return ClusterFinding(
        "unchecked",
        check,
        f"{connection.principal} may not read {what} (that takes {right}), so they were not checked.",
        "run doctor as the admin role; `supervisor-stream acls --role admin` prints its ACLs",
    )
