"""Creating a deployment's topics, with the settings that its guarantees rest on."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from supervisor_stream.kafka.admin import Admin, TopicDescription
from supervisor_stream.kafka.connection import (
    MAX_INPUT_MESSAGE_BYTES,
    MAX_OUTPUT_BYTES,
    Connection,
)
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

DEFAULT_PARTITIONS = 12
REPLICAS = 3
MIN_ISR = 2
FOREVER = -1
# The active segment is never compacted, and a restore reads all of it; the default is 1 GiB.
_CHANGELOG_SEGMENT_BYTES = 64 << 20
OPTIONAL_SETTINGS = (
    "max.message.bytes",
    "message.timestamp.type",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "unclean.leader.election.enable",
)
"""A managed Kafka may keep these to itself. `doctor` judges the values that it chose."""


@dataclass(frozen=True, slots=True)
class TopicsReport:
    """What `create_topics` did. `replicas` and `min_isr` are those of the topics that it created."""

    partitions: int
    replicas: int
    min_isr: int
    created: list[str]
    existing: list[str]
    warnings: list[str]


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
    leave_out: Collection[str] = (),
) -> TopicsReport:
    """Create the topics that are missing, change none that exist, and wait until all have leaders.

    `partitions` defaults to what existing topics have, else 12. `settings` adds topic settings, by short name.
    Settings in `leave_out`, and those that the broker refuses by name, are left to the broker.
    """
    if unknown := set(leave_out) - set(OPTIONAL_SETTINGS):
        raise SupervisorError(
            f"{min(unknown)!r} is not a setting that can be left out.",
            fix=f"name one of {', '.join(OPTIONAL_SETTINGS)}",
        )
    admin = Admin(connection)
    names = {topic: connection.names.topic(topic) for topic in topics.ALL}
    existing = {name: found for name in names.values() if (found := admin.find_topic(name))}
    partitions = _agreed_partitions(existing, partitions)
    replicas = _possible_replicas(admin, connection, replicas)
    min_isr = MIN_ISR if replicas >= REPLICAS else 1
    wanted = {
        name: settings_for(topic, min_isr, audit_retention_ms or FOREVER) | dict((settings or {}).get(topic, {}))
        for topic, name in names.items()
        if name not in existing
    }
    created, left_out = _create_as_allowed(admin, wanted, partitions, replicas, leave_out)
    # Someone else may have created some meanwhile, with another count.
    _agreed_partitions(admin.wait_for_leaders(list(names.values())), partitions)

    warnings = [
        f"{setting} was left to the broker for {len(topics_of)} topic(s). `doctor` says what that risks."
        for setting, topics_of in left_out.items()
    ]
    if created and replicas < REPLICAS:
        warnings.append(f"With fewer than {REPLICAS} replicas, losing a broker can lose verdicts and spend.")
    if existing and names[topics.CHANGELOG] in created:
        warnings.append("The state changelog was missing beside other topics. If it held state, that state is lost.")
    if audit_retention_ms and names[topics.AUDIT] in existing:
        warnings.append(f"`{names[topics.AUDIT]}` already exists, so its retention was left as it is.")
    kept = [name for name in names.values() if name not in created]
    return TopicsReport(partitions, replicas, min_isr, created, kept, warnings)


def _create_as_allowed(
    admin: Admin, wanted: Mapping[str, dict[str, str]], partitions: int, replicas: int, leave_out: Collection[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the topics that it created and, by setting, those that went without it."""
    created: list[str] = []
    dropped = {name: set(leave_out) for name in wanted}
    waiting = list(wanted)
    while waiting:
        asked = {name: {k: v for k, v in wanted[name].items() if k not in dropped[name]} for name in waiting}
        made, refusals = admin.create_topics(asked, partitions, replicas)
        created += made
        for refusal in refusals:
            optional = asked[refusal.topic].keys() & OPTIONAL_SETTINGS
            if not (named := optional & set(re.findall(r"[a-z]+(?:\.[a-z]+)+", refusal.reason))):
                refusal.fix = "if it means a setting, name that with --leave-out; the changelog needs compaction"
                raise refusal
            dropped[refusal.topic] |= named
        waiting = [refusal.topic for refusal in refusals]
    left_out: dict[str, list[str]] = {}
    for name in created:
        for setting in sorted(dropped[name] & wanted[name].keys()):
            left_out.setdefault(setting, []).append(name)
    return created, left_out


def partitions_to_expect(connection: Connection, wanted: int | None) -> int:
    """The count that the topics have, or will get. Someone who manages only ACLs may not see them, and must say."""
    name = connection.names.topic(topics.PROPOSALS)
    try:
        found = Admin(connection).find_topic(name)
    except NotAuthorized as error:
        if wanted is None:
            raise NotAuthorized(error.message, fix="say how many partitions it has, with --partitions") from error
        found = None
    return _agreed_partitions({name: found} if found else {}, wanted)


def _agreed_partitions(existing: Mapping[str, TopicDescription], wanted: int | None) -> int:
    if wanted is not None and wanted < 1:
        raise SupervisorError(f"A topic cannot have {wanted} partitions.", fix="ask for 1 or more")
    wanted = wanted or next((found.partitions for found in existing.values()), DEFAULT_PARTITIONS)
    for name, found in existing.items():
        if found.partitions != wanted:
            raise SupervisorError(
                f"The topic `{name}` already has {found.partitions} partitions, not {wanted}. "
                "The count decides where each tenant's state lives, so all topics share it and it cannot change.",
                fix="keep the count, or move to a new prefix with `state export` and `state import`",
            )
    return wanted


def _possible_replicas(admin: Admin, connection: Connection, wanted: int | None) -> int:
    brokers = len(admin.broker_ids())
    if wanted is not None and not 1 <= wanted <= brokers:
        raise SupervisorError(
            f"Cannot keep {wanted} replicas on the {brokers} broker(s) of {connection.broker}.",
            fix=f"ask for at least 1 and at most {brokers}",
        )
    return wanted or min(REPLICAS, brokers)
