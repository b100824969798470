"""Whether the topics' and the broker's settings can keep what has been committed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from supervisor_stream.kafka.connection import MAX_INPUT_MESSAGE_BYTES, MAX_OUTPUT_BYTES
from supervisor_stream.protocol import topics
from supervisor_stream.tools.cluster.doctor_findings import Finding, Level, quoted
from supervisor_stream.tools.cluster.topics import FOREVER, MIN_ISR, REPLICAS, Layout

_DAY_MS = 86_400_000
_LOST_INPUT = "input can be deleted before it is judged, which stops the processor"
_INTERNAL_TOPICS = {
    "transaction.state.log.replication.factor": REPLICAS,
    "transaction.state.log.min.isr": MIN_ISR,
    "offsets.topic.replication.factor": REPLICAS,
}


@dataclass(frozen=True, slots=True)
class Topic:
    """A topic as the broker describes it. `settings` is empty if they could not be read."""

    short_name: str
    name: str
    layout: Layout
    settings: Mapping[str, str | None]


@dataclass(frozen=True, slots=True)
class _Flaw:
    level: Level
    check: str
    setting: str
    wanted: object
    consequence: str


def check_topics(found: list[Topic], brokers: int) -> Iterator[Finding]:
    yield from _check_layouts(found, brokers)
    alike: dict[tuple[_Flaw, str | None], list[str]] = {}
    for topic in found:
        for flaw in _flaws(topic):
            alike.setdefault((flaw, topic.settings[flaw.setting]), []).append(topic.name)
    for (flaw, actual), names in alike.items():
        target = names[0] if len(names) == 1 else "TOPIC"
        yield Finding(
            flaw.level,
            flaw.check,
            f"{flaw.setting} is {actual} on {quoted(names)}: {flaw.consequence}.",
            f"kafka-configs.sh --alter --topic {target} --add-config {flaw.setting}={flaw.wanted}",
        )


def check_internal_topics(settings: Mapping[str, str | None], brokers: int) -> Iterator[Finding]:
    for setting, wanted in _INTERNAL_TOPICS.items():
        if brokers >= REPLICAS and int(actual := settings.get(setting) or wanted) < wanted:
            yield Finding(
                "problem",
                "broker.internal_topics",
                f"{setting} is {actual}: losing one broker can lose transactions' outcomes or executors' offsets.",
                f"set it to {wanted} on the brokers, and on the internal topic if that exists already",
            )


def _check_layouts(found: list[Topic], brokers: int) -> Iterator[Finding]:
    by_count: dict[int, list[str]] = {}
    for topic in found:
        by_count.setdefault(topic.layout.partitions, []).append(topic.name)
    if len(by_count) > 1:
        counts = "; ".join(f"{count} on {quoted(names)}" for count, names in sorted(by_count.items()))
        yield Finding(
            "problem",
            "topic.partitions",
            f"The partition counts differ, so the processor will not run: {counts}.",
            "create the topics under a new prefix, and move there with `state export` and `state import`",
        )
    if thin := [topic.name for topic in found if topic.layout.replicas < REPLICAS]:
        small = brokers < REPLICAS
        yield Finding(
            "warning" if small else "problem",
            "topic.replication",
            (f"The cluster has {brokers} broker(s)" if small else f"{quoted(thin)}: fewer than {REPLICAS} replicas")
            + ", so losing one broker can lose verdicts and spend, or stop the processor.",
            f"keep {REPLICAS} replicas on at least {REPLICAS} brokers (kafka-reassign-partitions.sh adds them)",
        )
    if behind := [topic.name for topic in found if topic.layout.in_sync < topic.layout.replicas]:
        yield Finding(
            "warning", "topic.in_sync", f"Some replicas of {quoted(behind)} are not in sync.", "check the brokers"
        )


def _flaws(topic: Topic) -> Iterator[_Flaw]:
    return (flaw for wrong, flaw in _rules(topic) if wrong and flaw.setting in topic.settings)


def _rules(topic: Topic) -> Iterator[tuple[bool, _Flaw]]:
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
    else:
        why = "the broker can reject one of the processor's batches, which stops that partition"
        yield rule(number(setting) < MAX_OUTPUT_BYTES, "problem", "message_size", setting, MAX_OUTPUT_BYTES, why)

    for setting in ("retention.ms", "retention.bytes"):
        if topic.short_name == topics.AUDIT:
            why = "older records are deleted, and can no longer be verified or replayed"
            yield rule(number(setting) >= 0, "warning", "retention", setting, FOREVER, why)
    if topic.short_name in (*topics.VERDICTS, topics.REPLIES):
        setting, why = "retention.ms", "a reader that is down for under a day can miss records"
        yield rule(0 <= number(setting) < _DAY_MS, "warning", "retention", setting, 7 * _DAY_MS, why)
