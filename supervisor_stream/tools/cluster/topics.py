"""Creating a deployment's topics, with the settings that its guarantees rest on."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    OffsetSpec,
)
from confluent_kafka.cimpl import NewTopic

from supervisor_stream.kafka.admin import TIMEOUT_S, code_of, connect, explaining
from supervisor_stream.kafka.connection import MAX_INPUT_MESSAGE_BYTES, MAX_OUTPUT_BYTES, Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

DEFAULT_PARTITIONS = 12
REPLICAS = 3
MIN_ISR = 2
FOREVER = -1
_LEADERS_TIMEOUT_S = 60
# The active segment is never compacted, and a restore reads all of it; the default is 1 GiB.
_CHANGELOG_SEGMENT_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class TopicsReport:
    """What `create_topics` did. `replicas` and `min_isr` are those of the topics that it created."""

    partitions: int
    replicas: int
    min_isr: int
    created: list[str]
    existing: list[str]
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Layout:
    """How a topic that exists is spread over the brokers."""

    partitions: int
    replicas: int
    in_sync: int


def settings_for(topic: str, min_isr: int, audit_retention_ms: int = FOREVER) -> dict[str, str]:
    settings: dict[str, object] = {
        "cleanup.policy": "delete",
        "min.insync.replicas": min_isr,
        "unclean.leader.election.enable": "false",
        "max.message.bytes": MAX_OUTPUT_BYTES,
    }
    if topic in topics.INPUTS:
        # Deadlines and retention go by timestamps, which must not depend on a sender's clock.
        settings |= {"max.message.bytes": MAX_INPUT_MESSAGE_BYTES, "message.timestamp.type": "LogAppendTime"}
    elif topic == topics.CHANGELOG:
        settings |= {"cleanup.policy": "compact", "segment.bytes": _CHANGELOG_SEGMENT_BYTES}
    elif topic == topics.AUDIT:
        settings |= {"retention.ms": audit_retention_ms, "retention.bytes": FOREVER}
    return {key: str(value) for key, value in settings.items()}


def create_topics(
    connection: Connection,
    partitions: int | None = None,
    *,
    replicas: int | None = None,
    audit_retention_ms: int | None = None,
    settings: Mapping[str, Mapping[str, str]] | None = None,
) -> TopicsReport:
    """Create the topics that are missing, change none that exist, and wait until all have leaders.

    `partitions` defaults to what existing topics have, else 12. `settings` adds topic settings, by short name.
    """
    admin = connect(connection)
    names = {topic: connection.names.topic(topic) for topic in topics.ALL}
    existing = {name: layout for name in names.values() if (layout := describe(admin, connection, name))}
    partitions = _agreed_partitions(existing, partitions)
    replicas = _possible_replicas(admin, connection, replicas)
    min_isr = MIN_ISR if replicas >= REPLICAS else 1
    wanted = [
        NewTopic(
            name,
            num_partitions=partitions,
            replication_factor=replicas,
            config=settings_for(topic, min_isr, audit_retention_ms or FOREVER) | dict((settings or {}).get(topic, {})),
        )
        for topic, name in names.items()
        if name not in existing
    ]
    created = _create(admin, connection, wanted) if wanted else []
    # Someone else may have created some meanwhile, with another count.
    _agreed_partitions(_wait_for_leaders(admin, connection, list(names.values())), partitions)

    warnings = []
    if created and replicas < REPLICAS:
        warnings.append(f"With fewer than {REPLICAS} replicas, losing a broker can lose verdicts and spend.")
    if existing and names[topics.CHANGELOG] in created:
        warnings.append("The state changelog was missing beside other topics. If it held state, that state is lost.")
    if audit_retention_ms and names[topics.AUDIT] in existing:
        warnings.append(f"`{names[topics.AUDIT]}` already exists, so its retention was left as it is.")
    kept = [name for name in names.values() if name not in created]
    return TopicsReport(partitions, replicas, min_isr, created, kept, warnings)


def partitions_to_expect(connection: Connection, wanted: int | None) -> int:
    """The count that the topics have, or will get. Someone who manages only ACLs may not see them, and must say."""
    name = connection.names.topic(topics.PROPOSALS)
    try:
        layout = describe(connect(connection), connection, name)
    except NotAuthorized as error:
        if wanted is None:
            raise NotAuthorized(error.message, fix="say how many partitions it has, with --partitions") from error
        layout = None
    return _agreed_partitions({name: layout} if layout else {}, wanted)


def describe(admin: AdminClient, connection: Connection, name: str) -> Layout | None:
    """The layout of the topic with this full name, or None if there is none."""
    with explaining(connection, f"describe the topic `{name}`"):
        try:
            parts = admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT_S)[name].result().partitions
        except KafkaException as error:
            if code_of(error) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise
    return Layout(len(parts), min(len(part.replicas) for part in parts), min(len(part.isr) for part in parts))


def _agreed_partitions(existing: Mapping[str, Layout], wanted: int | None) -> int:
    if wanted is not None and wanted < 1:
        raise SupervisorError(f"A topic cannot have {wanted} partitions.", fix="ask for 1 or more")
    wanted = wanted or next((layout.partitions for layout in existing.values()), DEFAULT_PARTITIONS)
    for name, layout in existing.items():
        if layout.partitions != wanted:
            raise SupervisorError(
                f"The topic `{name}` already has {layout.partitions} partitions, not {wanted}. "
                "The count decides where each tenant's state lives, so all topics share it and it cannot change.",
                fix="keep the count, or move to a new prefix with `state export` and `state import`",
            )
    return wanted


def _possible_replicas(admin: AdminClient, connection: Connection, wanted: int | None) -> int:
    with explaining(connection, "list the brokers"):
        brokers = len(admin.describe_cluster(request_timeout=TIMEOUT_S).result().nodes)
    if wanted is not None and not 1 <= wanted <= brokers:
        raise SupervisorError(
            f"Cannot keep {wanted} replicas on the {brokers} broker(s) of {connection.broker}.",
            fix=f"ask for at least 1 and at most {brokers}",
        )
    return wanted or min(REPLICAS, brokers)


def _create(admin: AdminClient, connection: Connection, wanted: list[NewTopic]) -> list[str]:
    created = []
    for name, future in admin.create_topics(wanted, request_timeout=TIMEOUT_S).items():
        with explaining(connection, f"create the topic `{name}`"):
            try:
                future.result()
                created.append(name)
            except KafkaException as error:
                if code_of(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
    return created


def _wait_for_leaders(admin: AdminClient, connection: Connection, names: list[str]) -> dict[str, Layout]:
    """Metadata names a leader before that broker has opened the partition, so ask each for an offset."""
    deadline = time.monotonic() + _LEADERS_TIMEOUT_S
    while time.monotonic() < deadline:
        layouts = {name: layout for name in names if (layout := describe(admin, connection, name))}
        if len(layouts) == len(names):
            asked = {
                TopicPartition(name, number): OffsetSpec.latest()  # type: ignore[no-untyped-call]
                for name, layout in layouts.items()
                for number in range(layout.partitions)
            }
            if not any(future.exception() for future in admin.list_offsets(asked, request_timeout=10).values()):
                return layouts
        time.sleep(0.05)
    raise BrokerUnreachable(
        f"Some partitions at {connection.broker} still have no leader after {_LEADERS_TIMEOUT_S} s.",
        fix="check that every broker is running, then repeat the command",
    )
