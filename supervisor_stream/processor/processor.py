"""The processor: start-up checks, the partitions that the group gives it, its health, and a clean stop."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import (
    BrokerUnreachable,
    KafkaFailure,
    TopicRecreated,
    without_stray_cancellation,
)
from supervisor_stream.kafka.reader import Place
from supervisor_stream.processor.faust_app import Group
from supervisor_stream.processor.metadata import Metadata, commit_group_offsets
from supervisor_stream.processor.partition import Partition
from supervisor_stream.processor.reload import Keys, Policies
from supervisor_stream.processor.restore import check_partition_counts
from supervisor_stream.processor.session import Resources
from supervisor_stream.processor.telemetry import PartitionStatus, Telemetry
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.service.background import cancel, wait_for_event

log = logging.getLogger(__name__)
T = TypeVar("T")

_HEALTH_CHECK_S = 1.0
_HEALTH_CHECK_TIMEOUT_S = 3.0
TOPIC_CHECK_S = 15.0
STUCK_AFTER_S = 60.0
# A cluster takes 9 s by default to give up on a broker, and longer if it must first elect a controller.
START_PATIENCE_S = 60.0
# For the last commit, when a partition is revoked or the processor stops.
_LAST_COMMIT_S = 2.0
_LEAVE_TIMEOUT_S = 1.0


@dataclass(frozen=True, slots=True)
class ProcessorSettings:
    connection: Connection
    policy: str
    keyring: str | None
    """None means unsigned."""
    session_timeout_s: float


class Processor:
    def __init__(self, settings: ProcessorSettings) -> None:
        self._clock = BrokerClock()
        self.telemetry = Telemetry(self._statuses, prefix=settings.connection.prefix, clock=self._clock)
        self.partitions: dict[int, Partition] = {}
        self.health = ProcessorHealth(self.partitions)
        self._settings = settings
        self._keys = Keys(settings.keyring, settings.connection.prefix, self.telemetry, self._clock)
        self._policies = Policies(settings.policy, self.telemetry, self._clock, hides_secrets=bool(settings.keyring))
        self._resources: Resources
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reported_offsets: dict[Place, tuple[int, str]] = {}
        self._joined = False
        self._newly_assigned = asyncio.Event()

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    async def run(self) -> None:
        """Until `stop`, or until something happens that trying again cannot cure."""
        self._spawn(self._start())
        try:
            with self._settings.connection.translating():
                await self._ended
        finally:
            self.health.stopping = True
            if self._joined:
                await self._hand_over()
            await asyncio.gather(*map(cancel, list(self._tasks)))

    async def _start(self) -> None:
        connection = self._settings.connection
        await self._keys.load_first()
        self._spawn(self._keys.follow(self._wake_sessions))
        self._spawn(self._policies.follow(self._wake_sessions))
        await self._policies.looked.wait()
        gc.freeze()  # modules and the policy need not be walked by every full collection
        metadata = Metadata(connection)
        count = await self._check_cluster(metadata)
        self._policies.report_error()
        group = Group(connection, count, self._settings.session_timeout_s)
        feed = group.feed
        self._resources = Resources(
            connection, count, feed, metadata, self._policies, self._keys, self.telemetry, self._clock
        )
        self._spawn(group.watch())
        await group.join(self._on_revoked, self._on_assigned)
        self._joined = True
        for work in (feed.run(), self._check_health(), self._watch_topics()):
            self._spawn(work)

    async def _check_cluster(self, metadata: Metadata) -> int:
        """Returns the partition count."""
        connection, bad_policy = self._settings.connection, self._policies.error
        try:
            count = await connection.partition_count(topics.ALL)
        except SupervisorError as error:
            if bad_policy is None:
                raise
            raise SupervisorError(f"{bad_policy}\nNo stored policy can be used instead: {error}") from error
        async with connection.explaining():
            await _patiently(metadata.facts)
            await metadata.start()
            # Before joining, so that a processor which cannot serve does not disturb those that do.
            for number in range(0 if self._policies.has_policy else count):
                if not any((await _patiently(partial(metadata.ends, [topics.AUDIT], number))).values()):
                    await self._policies.require_file()
        return count

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._supervise(asyncio.create_task(without_stray_cancellation(work)))

    def _supervise(self, task: asyncio.Task[None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self._ended.done():
                self._ended.set_exception(error)

        self._tasks.add(task)
        task.add_done_callback(ended)

    async def _on_revoked(self) -> None:
        self.health.assigned = False
        await asyncio.gather(*(partition.stop(_LAST_COMMIT_S) for partition in self.partitions.values()))
        await self._report_offsets()

    def _on_assigned(self, places: set[Place]) -> None:
        feed = self._resources.feed
        feed.park(places)
        numbers = {place.partition for place in places}
        if places != {Place(topic, n) for topic in (*topics.INPUTS, topics.CHANGELOG) for n in numbers}:
            raise SupervisorError(
                "The group split one partition's topics between processors: "
                "a topic is missing, or the topics no longer have the same number of partitions.",
                fix="run `supervisor-stream doctor`",
            )
        self._reported_offsets.clear()
        for number in self.partitions.keys() - numbers:
            del self.partitions[number]
        if self._ended.done():
            return
        for number in sorted(numbers):
            self._supervise(self.partitions.setdefault(number, Partition(number, self._resources)).start())
        self.health.assigned = True
        self._newly_assigned.set()
        log.info("The group has assigned partitions", extra={"partitions": sorted(numbers)})

    async def _hand_over(self) -> None:
        await self._on_revoked()
        await self._resources.feed.leave(_LEAVE_TIMEOUT_S)

    async def _check_health(self) -> None:
        while True:
            reachable, member = await self._ask_kafka()
            self.health.observe(reachable=reachable, member=member)
            if member:
                await self._report_offsets()
            await wait_for_event(self._newly_assigned, _HEALTH_CHECK_S)
            self._newly_assigned.clear()

    async def _ask_kafka(self) -> tuple[bool, bool]:
        """Whether Kafka answers, and whether the group confirms our assignment."""
        # During a rebalance, a question to the group waits behind our request to join it.
        if self.health.assigned:
            if await _succeeds(self._resources.feed.confirm_membership(), _HEALTH_CHECK_TIMEOUT_S):
                return True, True
            self.health.member = False
        return await _succeeds(self._resources.metadata.ends([topics.COMMANDS], 0), _HEALTH_CHECK_TIMEOUT_S), False

    async def _report_offsets(self) -> None:
        """Copy committed checkpoints to the group's offsets, for tools that show lag. A failure costs nothing."""
        feed, moved = self._resources.feed, {}
        for number, partition in self.partitions.items():
            if checkpoint := partition.session.checkpoint if partition.session else partition.checkpoint:
                for topic, offset in checkpoint.offsets.items():
                    place, entry = Place(topic, number), (offset, checkpoint.lineage)
                    if self._reported_offsets.get(place) != entry:
                        moved[place] = entry
        if moved and await _succeeds(commit_group_offsets(feed, moved), _LEAVE_TIMEOUT_S):
            self._reported_offsets.update(moved)

    async def _watch_topics(self) -> None:
        """A topic can be deleted, created again or given more partitions without any fetch failing."""
        resources, known = self._resources, None
        while True:
            with contextlib.suppress(BrokerUnreachable):
                facts = await resources.metadata.facts()
                check_partition_counts(resources.connection.names, facts, resources.partitions)
                for partition in self.partitions.values():
                    if partition.session and known not in (None, facts):
                        partition.session.fail(TopicRecreated("a topic was created again"))
                known = facts
            await asyncio.sleep(TOPIC_CHECK_S)

    def _wake_sessions(self) -> bool:
        sessions = [partition.session for partition in self.partitions.values() if partition.session]
        for session in sessions:
            session.wake()
        return bool(sessions)

    def _statuses(self) -> Iterator[PartitionStatus]:
        for number, partition in list(self.partitions.items()):
            session = partition.session
            yield PartitionStatus(
                number, session is not None, session.lag if session else {}, session.engine if session else None
            )


async def _patiently(ask: Callable[[], Awaitable[T]]) -> T:
    """For a start, once Kafka has answered. Brokers go on sending clients to one that has just died."""
    deadline = time.monotonic() + START_PATIENCE_S
    while True:
        try:
            return await ask()
        except BrokerUnreachable as failure:
            if time.monotonic() >= deadline:
                raise
            log.warning("A broker does not answer; asking again", extra={"cause": failure.message})
            await asyncio.sleep(_HEALTH_CHECK_S)


async def _succeeds(request: Awaitable[object], timeout_s: float) -> bool:
    """For a request that the processor can do without. No way in which Kafka fails it may end the process."""
    with contextlib.suppress(KafkaFailure, OSError):
        async with asyncio.timeout(timeout_s):
            await without_stray_cancellation(request)
        return True
    return False


class ProcessorHealth:
    """What `/readyz` and `/healthz` answer."""

    def __init__(self, partitions: Mapping[int, Partition]) -> None:
        self.assigned = False
        self.member = False
        self.stopping = False
        self._partitions = partitions
        self._reachable = True
        self._progress: dict[int, tuple[tuple[int, int], float]] = {}
        """By partition: its steps and commits, and when it was last idle or got further."""

    def observe(self, *, reachable: bool, member: bool) -> None:
        """Note one check. Time without a broker counts against no partition: a restart would not bring it back."""
        if self._reachable and not reachable:
            log.warning("Kafka does not answer; nothing is judged until it does")
        elif reachable and not self._reachable:
            log.info("Kafka answers again")
        self._reachable, self.member = reachable, member
        now, before = time.monotonic(), self._progress
        self._progress = {}
        for number, partition in self._partitions.items():
            session = partition.session
            last_counts, since = before.get(number, ((0, 0), now))
            counts = (partition.steps, partition.commits)
            fine = not reachable or counts != last_counts or (session is not None and not session.busy)
            self._progress[number] = (counts, now if fine else since)

    def why_not_ready(self) -> str | None:
        if self.stopping:
            return "stopping"
        if not self._reachable:
            return "Kafka does not answer"
        if not (self.assigned and self.member):
            return "waiting for the group to assign partitions"
        closed = [number for number, partition in self._partitions.items() if partition.session is None]
        return f"restoring partitions {sorted(closed)}" if closed else None

    def why_not_healthy(self) -> str | None:
        now = time.monotonic()
        stuck = [number for number, (_, since) in self._progress.items() if now - since > STUCK_AFTER_S]
        return f"partitions {sorted(stuck)} have had work but no progress for {STUCK_AFTER_S:.0f} s" if stuck else None
