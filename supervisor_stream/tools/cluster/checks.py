"""What `doctor` looks for: brokers and settings that could lose what was committed. Nothing here talks to Kafka."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from supervisor_stream.kafka.admin import TopicDescription
from supervisor_stream.kafka.connection import MAX_INPUT_MESSAGE_BYTES, MAX_OUTPUT_BYTES
from supervisor_stream.kafka.producers import TRANSACTION_TIMEOUT_MS
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.limits import MAX_RECORD_BYTES
from supervisor_stream.tools.cluster.topics import FOREVER, MIN_ISR, REPLICAS

Level = Literal["problem", "unchecked", "warning"]
LEVELS: tuple[Level, ...] = ("problem", "unchecked", "warning")
_DAY_MS = 86_400_000
# The largest record, with its key, its headers and its batch. It is also under the 1 MB that some providers allow.
_NEEDED_MESSAGE_BYTES = MAX_RECORD_BYTES + 16 * 1024
# Without these, the promise is in doubt. Any other that the broker does not report is only a warning.
_VITAL_SETTINGS = ("cleanup.policy", "message.timestamp.type")
_LOST_INPUT = "input can be deleted before it is judged, which stops the processor"
_INTERNAL_TOPICS = {
    "transaction.state.log.replication.factor": REPLICAS,
    "transaction.state.log.min.isr": MIN_ISR,
    "offsets.topic.replication.factor": REPLICAS,
}
# By API key: Produce 0, Fetch 1, ListOffsets 2, Metadata 3, and 22, 24 and 26 for a transaction's three steps.
_ABILITIES: list[tuple[Level, str, dict[int, int], str]] = [
    (
        "problem",
        "transactions",
        {0: 3, 22: 0, 24: 0, 26: 0},
        "a verdict cannot commit with its charge and audit record",
    ),
    ("problem", "reading only committed records", {1: 4, 2: 2}, "an executor could run a grant that was aborted"),
    ("warning", "topic ids", {3: 10}, "an input topic that is deleted and made again may go unnoticed"),
]


@dataclass(frozen=True, slots=True)
class ClusterFinding:
    """`check` is a stable name for programs. `unchecked` means that doctor lacked the right to look."""

    level: Level
    check: str
    message: str
    fix: str


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


@dataclass(frozen=True, slots=True)
class ExaminedTopic:
    """A topic as the broker describes it. `settings` is empty if they could not be read."""

    short_name: str
    name: str
    layout: TopicDescription
    settings: Mapping[str, str | None]


@dataclass(frozen=True, slots=True)
class _Flaw:
    level: Level
    check: str
    setting: str
    wanted: object
    consequence: str


def check_topics(found: list[ExaminedTopic], brokers: int, retention_ms: int = 0) -> Iterator[ClusterFinding]:
    """`retention_ms` is the policy's, if that is known."""
    yield from _check_layouts(found, brokers)
    alike: dict[tuple[_Flaw, str | None], list[str]] = {}
    for topic in found:
        for flaw in _flaws(topic, retention_ms):
            alike.setdefault((flaw, topic.settings[flaw.setting]), []).append(topic.name)
    for (flaw, actual), names in alike.items():
        target = names[0] if len(names) == 1 else "TOPIC"
        yield ClusterFinding(
            flaw.level,
            flaw.check,
            f"{flaw.setting} is {actual} on {quoted(names)}: {flaw.consequence}.",
            f"kafka-configs.sh --alter --topic {target} --add-config {flaw.setting}={flaw.wanted}",
        )


def check_internal_topics(settings: Mapping[str, str | None], brokers: int) -> Iterator[ClusterFinding]:
    for setting, wanted in _INTERNAL_TOPICS.items():
        if brokers >= REPLICAS and int(actual := settings.get(setting) or wanted) < wanted:
            yield ClusterFinding(
                "problem",
                "broker.internal_topics",
                f"{setting} is {actual}: losing one broker can lose transactions' outcomes or executors' offsets.",
                f"set it to {wanted} on the brokers, and on the internal topic if that exists already",
            )


def check_abilities(versions: Mapping[int, int]) -> Iterator[ClusterFinding]:
    """`versions` has the newest version of each kind of request that the broker takes."""
    for level, ability, needed, consequence in _ABILITIES:
        if any(versions.get(key, -1) < version for key, version in needed.items()):
            message = f"The broker does not offer {ability}, so {consequence}."
            yield ClusterFinding(level, "broker.abilities", message, "use a Kafka, or a tier of this one, that does")


def check_transactions_and_compaction(settings: Mapping[str, str | None], brokers: int) -> Iterator[ClusterFinding]:
    def problem(setting: str, consequence: str, wanted: object) -> ClusterFinding:
        message = f"{setting} is {settings[setting]}: {consequence}."
        return ClusterFinding("problem", "broker.abilities", message, f"set it to {wanted} on the brokers")

    for setting in ("transaction.state.log.replication.factor", "offsets.topic.replication.factor"):
        if int(settings.get(setting) or 0) > brokers:
            yield problem(
                setting, f"with {brokers} broker(s), that internal topic cannot be made or kept whole", brokers
            )
    if int(settings.get(setting := "transaction.max.timeout.ms") or TRANSACTION_TIMEOUT_MS) < TRANSACTION_TIMEOUT_MS:
        yield problem(setting, "the broker refuses the processor's transactions", f"at least {TRANSACTION_TIMEOUT_MS}")
    if settings.get(setting := "log.cleaner.enable") == "false":
        yield problem(setting, "the state changelog grows for ever, and so does every restore", "true")


def _check_layouts(found: list[ExaminedTopic], brokers: int) -> Iterator[ClusterFinding]:
    by_count: dict[int, list[str]] = {}
    for topic in found:
        by_count.setdefault(topic.layout.partitions, []).append(topic.name)
    if len(by_count) > 1:
        counts = "; ".join(f"{count} on {quoted(names)}" for count, names in sorted(by_count.items()))
        yield ClusterFinding(
            "problem",
            "topic.partitions",
            f"The partition counts differ, so the processor will not run: {counts}.",
            "create the topics under a new prefix, and move there with `state export` and `state import`",
        )
    if thin := [topic.name for topic in found if topic.layout.replicas < REPLICAS]:
        small = brokers < REPLICAS
        yield ClusterFinding(
            "warning" if small else "problem",
            "topic.replication",
            (f"The cluster has {brokers} broker(s)" if small else f"{quoted(thin)}: fewer than {REPLICAS} replicas")
            + ", so losing one broker can lose verdicts and spend, or stop the processor.",
            f"keep {REPLICAS} replicas on at least {REPLICAS} brokers (kafka-reassign-partitions.sh adds them)",
        )
    if behind := [topic.name for topic in found if topic.layout.in_sync < topic.layout.replicas]:
        yield ClusterFinding(
            "warning", "topic.in_sync", f"Some replicas of {quoted(behind)} are not in sync.", "check the brokers"
        )


def check_unreported(found: list[ExaminedTopic]) -> Iterator[ClusterFinding]:
    """A managed Kafka may neither take a setting nor say what it does instead."""
    silent: dict[str, _Flaw] = {}
    for topic in found:
        for _, flaw in _rules(topic, 0):
            if topic.settings and topic.settings.get(flaw.setting) is None:
                silent.setdefault(flaw.setting, flaw)
    for setting, flaw in silent.items():
        yield ClusterFinding(
            "unchecked" if setting in _VITAL_SETTINGS else "warning",
            "topic.unreported",
            f"The broker does not report {setting}, so doctor cannot rule out that {flaw.consequence}.",
            "look in your provider's documentation for what it does in place of this setting",
        )


def _flaws(topic: ExaminedTopic, retention_ms: int) -> Iterator[_Flaw]:
    rules = _rules(topic, retention_ms)
    return (flaw for wrong, flaw in rules if wrong and topic.settings.get(flaw.setting) is not None)


def _rules(topic: ExaminedTopic, retention_ms: int) -> Iterator[tuple[bool, _Flaw]]:
    """Each rule for this topic's settings, after whether it is broken."""

    def number(setting: str) -> int:
        return int(topic.settings.get(setting) or FOREVER)

    def rule(wrong: bool, level: Level, check: str, setting: str, wanted: object, why: str) -> tuple[bool, _Flaw]:
        return wrong, _Flaw(level, f"topic.{check}", setting, wanted, why)

    is_state, is_input = topic.short_name == topics.CHANGELOG, topic.short_name in topics.INPUTS
    setting, policy = "cleanup.policy", "compact" if is_state else "delete"
    why = "budgets and holds would expire" if is_state else "records that share a key would be dropped"
    yield rule(topic.settings.get(setting) != policy, "problem", "compaction", setting, policy, why)

    setting, why = "unclean.leader.election.enable", "a replica that lacks committed records can become the leader"
    yield rule(topic.settings.get(setting) == "true", "problem", "unclean_election", setting, "false", why)

    if topic.layout.replicas >= REPLICAS:
        setting, why = "min.insync.replicas", "a commit can rest on one broker alone"
        yield rule(number(setting) < MIN_ISR, "problem", "min_isr", setting, MIN_ISR, why)
        why = "restarting any broker stops the processor"
        yield rule(number(setting) >= topic.layout.replicas, "warning", "min_isr", setting, MIN_ISR, why)

    setting = "max.message.bytes"
    why = "the broker can reject a large record, which fails its call or stops that partition"
    wanted = MAX_INPUT_MESSAGE_BYTES if is_input else MAX_OUTPUT_BYTES
    yield rule(number(setting) < _NEEDED_MESSAGE_BYTES, "problem", "message_size", setting, wanted, why)
    if is_input:
        why = "the processor may be sent a record that is too large to forward"
        yield rule(
            number(setting) > MAX_INPUT_MESSAGE_BYTES, "warning", "message_size", setting, MAX_INPUT_MESSAGE_BYTES, why
        )
        setting = "message.timestamp.type"
        why = f"deadlines cannot go by the broker's time, and with a sender's wrong clock, {_LOST_INPUT}"
        yield rule(topic.settings.get(setting) == "CreateTime", "problem", "timestamps", setting, "LogAppendTime", why)
        setting, why = "retention.ms", f"in an outage of under a day, {_LOST_INPUT}"
        yield rule(0 <= number(setting) < _DAY_MS, "warning", "retention", setting, 7 * _DAY_MS, why)
        setting, why = "retention.bytes", f"in a flood, {_LOST_INPUT}"
        yield rule(number(setting) >= 0, "warning", "retention", setting, FOREVER, why)

    for setting in ("retention.ms", "retention.bytes"):
        if topic.short_name == topics.AUDIT:
            why = "older records are deleted, and can no longer be verified or replayed"
            yield rule(number(setting) >= 0, "warning", "retention", setting, FOREVER, why)
    if topic.short_name in (*topics.VERDICTS, topics.REPLIES):
        setting, why = "retention.ms", "a reader that is down for under a day can miss records"
        yield rule(0 <= number(setting) < _DAY_MS, "warning", "retention", setting, 7 * _DAY_MS, why)
    if topic.short_name == topics.REPLIES:
        why = "a large result can be deleted within the policy's `retention`, while an agent may still ask for it"
        yield rule(
            0 <= number("retention.ms") < retention_ms, "problem", "retention", "retention.ms", retention_ms, why
        )
        yield rule(number("retention.bytes") >= 0, "warning", "retention", "retention.bytes", FOREVER, why)
