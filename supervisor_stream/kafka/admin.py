"""Kafka's administrative calls, which aiokafka lacks, with the same settings and errors as every other client."""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from aiokafka import errors
from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from confluent_kafka.cimpl import NewTopic

from supervisor_stream.kafka.connection import OAUTH, Connection
from supervisor_stream.kafka.errors import (
    BrokerUnreachable,
    KafkaFailure,
    NotAuthorized,
    not_authorized,
    topics_missing,
    unreachable,
)
from supervisor_stream.kafka.hooks import ApiVersionRequest, DescribeAclsRequest
from supervisor_stream.kafka.probe import ask_any
from supervisor_stream.kafka.tokens import Tokens
from supervisor_stream.protocol.errors import SupervisorError

ResourceKind = Literal["topic", "group", "transactional-id", "cluster"]

TIMEOUT_S = 30
_LEADERS_TIMEOUT_S = 60
# Kafka's least. Our passwords are random, and a client does this work for every connection.
_SCRAM_ITERATIONS = 4_096
# librdkafka is told that a token lasts this long, so it keeps asking, and `Tokens` alone decides when to renew.
_TOKEN_LOAN_S = 10
_ADMIN_FIX = "use the admin role's credentials; `supervisor-stream acls --role admin` prints its ACLs"
_REFUSALS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_SILENCES = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN, KafkaError.REQUEST_TIMED_OUT)
# In a filter, this value of every enumeration matches anything.
_ANY = 1
_RESOURCE_TYPES: dict[ResourceKind, ResourceType] = {
    "topic": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactional-id": ResourceType.TRANSACTIONAL_ID,
    # librdkafka's name for the cluster.
    "cluster": ResourceType.BROKER,
}
_OPERATIONS = {operation.value: operation.name.title().replace("_", "") for operation in AclOperation}

# librdkafka would print to standard error what we report ourselves.
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


class SettingsRefused(SupervisorError):
    """The broker's own rules do not allow a topic as it was asked for."""

    def __init__(self, broker: str, topic: str, reason: str) -> None:
        super().__init__(f"Kafka at {broker} would not create the topic `{topic}`: {reason.rstrip('.')}.")
        self.topic, self.reason = topic, reason


@dataclass(frozen=True, slots=True)
class Resource:
    kind: ResourceKind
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
class TopicDescription:
    """`replicas` and `in_sync` are the fewest that any partition has."""

    partitions: int
    replicas: int
    in_sync: int
    id: str = ""
    allowed: frozenset[str] = frozenset()
    """The operations that this user may do on it, if they were asked for and the broker tells."""


class Admin:
    """Every call blocks, takes topics' full names, and fails with a `SupervisorError`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._client = connect(connection)

    def broker_ids(self) -> list[int]:
        with _explaining(self._connection, "list the brokers"):
            return [node.id for node in self._client.describe_cluster(request_timeout=TIMEOUT_S).result().nodes]

    def find_topic(self, name: str) -> TopicDescription | None:
        with _explaining(self._connection, f"describe the topic `{name}`"):
            try:
                answers = self._client.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT_S)
                return _description(answers[name].result())
            except KafkaException as error:
                if _code_of(error) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    return None
                raise

    def describe_topics(
        self, names: Sequence[str], *, with_rights: bool = False, timeout_s: float = TIMEOUT_S
    ) -> dict[str, TopicDescription]:
        """Raises unless all of them exist."""
        connection, found = self._connection, {}
        answers = self._client.describe_topics(
            TopicCollection(list(names)), include_authorized_operations=with_rights, request_timeout=timeout_s
        )
        for name in names:
            try:
                found[name] = _description(answers[name].result())
            except KafkaException as error:
                if _code_of(error) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise topics_missing(connection.peer, [name]) from None
                if _code_of(error) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise not_authorized(connection.peer, "topic", [name]) from None
                raise unreachable(connection.broker, error.args[0].str()) from None
        return found

    def settings(self, kind: Literal["topic", "broker"], name: str) -> dict[str, str | None]:
        with _explaining(self._connection, f"read the settings of {kind} `{name}`"):
            resource = ConfigResource(ResourceType[kind.upper()], name)
            (future,) = self._client.describe_configs([resource], request_timeout=TIMEOUT_S).values()
            return {key: entry.value for key, entry in future.result().items()}

    def create_topics(
        self, settings: Mapping[str, dict[str, str]], partitions: int, replicas: int
    ) -> tuple[list[str], list[SettingsRefused]]:
        """`settings` is by topic. Returns those that did not exist yet and now do, and the refusals."""
        wanted = [
            NewTopic(name, num_partitions=partitions, replication_factor=replicas, config=config)
            for name, config in settings.items()
        ]
        created, refused = [], []
        for name, future in self._client.create_topics(wanted, request_timeout=TIMEOUT_S).items():
            with _explaining(self._connection, f"create the topic `{name}`"):
                try:
                    future.result()
                    created.append(name)
                except KafkaException as error:
                    if _code_of(error) in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
                        refused.append(SettingsRefused(self._connection.broker, name, error.args[0].str()))
                    elif _code_of(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                        raise
        return created, refused

    def wait_for_leaders(self, names: Sequence[str]) -> dict[str, TopicDescription]:
        """Metadata names a leader before that broker has opened the partition, so ask each for an offset."""
        deadline = time.monotonic() + _LEADERS_TIMEOUT_S
        while time.monotonic() < deadline:
            found = {name: topic for name in names if (topic := self.find_topic(name))}
            if len(found) == len(names):
                asked = {
                    TopicPartition(name, number): OffsetSpec.latest()  # type: ignore[no-untyped-call]
                    for name, topic in found.items()
                    for number in range(topic.partitions)
                }
                answers = self._client.list_offsets(asked, request_timeout=10)
                if not any(future.exception() for future in answers.values()):
                    return found
            time.sleep(0.05)
        raise BrokerUnreachable(
            f"Some partitions at {self._connection.broker} still have no leader after {_LEADERS_TIMEOUT_S} s.",
            fix="check that every broker is running, then repeat the command",
        )

    def create_acls(self, acls: Sequence[Acl]) -> None:
        with _explaining(self._connection, "create ACLs", needs="Alter on the cluster"):
            for future in self._client.create_acls(list(map(_binding, acls)), request_timeout=TIMEOUT_S).values():
                future.result()

    def has_scram_user(self, name: str) -> bool:
        with _explaining(self._connection, "look up SCRAM users", needs="Describe on the cluster"):
            try:
                found = self._client.describe_user_scram_credentials([name], request_timeout=TIMEOUT_S)
                return bool(found[name].result().scram_credential_infos)  # type: ignore[index]
            except KafkaException as error:
                if _code_of(error) == KafkaError.RESOURCE_NOT_FOUND:
                    return False
                raise

    def create_scram_user(self, name: str, mechanism: str, password: str) -> None:
        """It would replace an existing user's password, so ask `has_scram_user` first."""
        info = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], _SCRAM_ITERATIONS)
        change = UserScramCredentialUpsertion(name, info, password.encode())
        with _explaining(self._connection, f"create the user {name}", needs="Alter on the cluster"):
            self._client.alter_user_scram_credentials([change], request_timeout=TIMEOUT_S)[name].result()

    def holds_records(self, topic: str, partitions: int) -> bool:
        """Whether anything was ever written to it."""
        asked = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(partitions)}  # type: ignore[no-untyped-call]
        with _explaining(self._connection, f"describe the topic `{topic}`"):
            answers = self._client.list_offsets(asked, request_timeout=TIMEOUT_S)
            return any(future.result().offset for future in answers.values())


def newest_versions(connection: Connection) -> dict[int, int]:
    """Of each kind of request that the broker takes, by its API key."""
    return {key: newest for key, _, newest, *_ in _ask(connection, ApiVersionRequest()).api_versions}


def read_acls(connection: Connection) -> list[Acl] | None:
    """The broker's ACLs on topics, groups, transactional ids and the cluster, or None if it has no authorizer."""
    # librdkafka drops this call's error code: a refusal would look like a cluster where nobody may do anything.
    answer = _ask(connection, DescribeAclsRequest(_ANY, None, _ANY, None, None, _ANY, _ANY))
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
    return [
        Acl(
            principal,
            _OPERATIONS.get(operation, "Unknown"),
            Resource(kinds[resource_type], name),
            prefixed=pattern == ResourcePatternType.PREFIXED.value,
            allow=permission == AclPermissionType.ALLOW.value,
            host=host,
        )
        for resource_type, name, pattern, rules in answer.resources
        if resource_type in kinds
        for principal, host, operation, permission in rules
    ]


def connect(connection: Connection) -> AdminClient:
    """An admin client whose credentials are known to work. librdkafka itself would retry a refusal in silence."""
    _run(connection.check())
    system = ssl.get_default_verify_paths()
    settings: dict[str, Any] = {
        "bootstrap.servers": connection.broker,
        "client.id": "supervisor-stream",
        "security.protocol": connection.security_protocol,
        "allow.auto.create.topics": False,
        "ssl.ca.location": (connection.ca_file or system.cafile or system.capath) if connection.tls else None,
        "ssl.certificate.location": connection.cert_file,
        "ssl.key.location": connection.key_file or connection.cert_file,
        "sasl.mechanism": connection.sasl_mechanism,
        "sasl.username": connection.username,
        "sasl.password": connection.read_password(),
    }
    settings = {key: str(value) for key, value in settings.items() if value is not None}
    if tokens := connection.tokens:
        settings |= {"sasl.mechanism": OAUTH, "oauth_cb": partial(_lend_token, tokens)}
    with _explaining(connection, "connect"):
        return AdminClient(settings, logger=_log)


def _lend_token(tokens: Tokens, _: str) -> tuple[str, float, str, dict[str, str]]:
    """Runs in a thread of librdkafka's, where nothing may be raised. The broker refuses a token that has expired."""
    with suppress(KafkaFailure):
        tokens.current()
    return tokens.last, time.time() + _TOKEN_LOAN_S, "", tokens.extensions()


def _ask(connection: Connection, request: Any) -> Any:
    """Any broker's answer to one of aiokafka's protocol requests."""
    return _run(ask_any(connection.peer, connection.client_options(), connection.broker.split(","), request))


def _run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    # In a thread, so that callers inside an event loop can use this too.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def _description(topic: Any) -> TopicDescription:
    parts = topic.partitions
    return TopicDescription(
        partitions=len(parts),
        replicas=min(len(part.replicas) for part in parts),
        in_sync=min(len(part.isr) for part in parts),
        id=str(topic.topic_id),
        allowed=frozenset(_OPERATIONS[operation.value] for operation in topic.authorized_operations or ()),
    )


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


def _code_of(error: KafkaException) -> int:
    return int(error.args[0].code())


@contextmanager
def _explaining(connection: Connection, action: str, *, needs: str | None = None) -> Iterator[None]:
    """Raise a failure in the block as a `SupervisorError`. `action` completes "is not allowed to …"."""
    try:
        yield
    except KafkaException as error:
        cause = error.args[0].str().rstrip(".")
        if _code_of(error) in _REFUSALS:
            raise NotAuthorized(
                f"{connection.principal} is not allowed to {action} at {connection.broker}.",
                fix=f"use a user that has {needs}" if needs else _ADMIN_FIX,
            ) from error
        if _code_of(error) in _SILENCES:
            raise unreachable(connection.broker, f"could not {action} ({cause})") from error
        raise SupervisorError(f"Kafka at {connection.broker} would not {action}: {cause}.") from error
