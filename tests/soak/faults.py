"""Crashes, pauses and lost messages. Each returns whether it really fired, and leaves running whatever it ended."""

import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from supervisor_stream.protocol import topics
from tests.soak.children import Child
from tests.soak.deployment import SoakDeployment, wait_until
from tests.soak.proxy import Caught, Cut, Proxy
from tests.soak.traps import OPENING_POINTS, TRANSACTION_POINTS, Sprung
from tests.support.kafka_cluster import LocalCluster

SESSION_TIMEOUT_S = 3
_TRAP_TIMEOUT_S = 20
Fault = Callable[[random.Random], bool]


class Faults:
    def __init__(self, deployment: SoakDeployment, cluster: LocalCluster, proxy: Proxy, seed: int) -> None:
        self.surprises: list[str] = []
        """What no fault accounts for."""
        self._deployment, self._cluster, self._proxy, self._traps = deployment, cluster, proxy, deployment.traps
        self._admin = AdminClient({"bootstrap.servers": cluster.broker, "log_level": 0})
        self.processors = [deployment.start_processor(SESSION_TIMEOUT_S) for _ in range(3)]
        self.executors = [deployment.start_executor() for _ in range(2)]
        self.workers = [deployment.start_worker(f"tenant-{number}", seed) for number in range(2)]
        self._tending = {id(group): threading.Lock() for group in (self.processors, self.executors, self.workers)}

    def lanes(self) -> dict[str, dict[str, Fault]]:
        """Lanes run at the same time, and each runs one fault after another."""
        pause_points = ("judged", "half-sent", "sent", "committing", "before-fence", "after-fence", "restoring")
        return {
            "processor": {
                **{f"kill -9 at {at}": partial(self.trap, at, "kill") for at in TRANSACTION_POINTS + OPENING_POINTS},
                **{f"pause at {at}": partial(self.trap, at, "pause") for at in pause_points},
                "back-to-back rebalances": self.rebalance,
            },
            "network": {
                "commit request lost": partial(self.cut, "request"),
                "commit answer lost": partial(self.cut, "answer"),
                "commit request delivered late": self.commit_late,
                "send rejected": self.reject,
            },
            "broker": {
                "transaction coordinator killed": partial(self.kill_leader, "__transaction_state"),
                "changelog leader killed": partial(self.kill_leader, self._topic(topics.CHANGELOG)),
                "group coordinator killed": partial(self.kill_leader, "__consumer_offsets"),
            },
            "executor": {"executor killed": partial(self.kill_one, self.executors)},
            "worker": {"worker killed": partial(self.kill_one, self.workers)},
        }

    def revive(self) -> None:
        """Start again whatever has ended by itself, which no fault here should bring about."""
        for group in (self.processors, self.executors, self.workers):
            if (lock := self._tending[id(group)]).acquire(blocking=False):
                try:
                    self._revive(group)
                finally:
                    lock.release()

    def trap(self, point: str, act: str, rng: random.Random) -> bool:
        with self.tend(self.processors):
            name = self._traps.arm(point, act)
            victim = rng.choice(self.processors)
            # Partitions open often enough under the other faults. If none does, a restart sees to it.
            if point in OPENING_POINTS and not wait_until(lambda: not self._traps.is_armed(name), 1):
                victim.kill()
                victim.start()
            if (sprung := self._traps.wait(name, _TRAP_TIMEOUT_S)) is None or (child := self._owner(sprung)) is None:
                return False
            if act == "kill":
                fired = child.wait() == -signal.SIGKILL
                child.kill()
                child.start()
                return fired
            # Mostly for long enough to be replaced.
            time.sleep(SESSION_TIMEOUT_S * rng.choice((0.7, 1.5, 2, 2.5)))
            child.signal(signal.SIGCONT)
            return True

    def rebalance(self, rng: random.Random) -> bool:
        with self.tend(self.processors):
            before = self._assignments()
            for child in rng.choices(self.processors, k=3):
                self.stop(child)
                child.start()
                time.sleep(rng.uniform(0.3, 1.2))
            return wait_until(lambda: self._assignments() > before, _TRAP_TIMEOUT_S, 0.5)

    def cut(self, cut: Cut, rng: random.Random) -> bool:
        return self._catch(cut) is not None

    def commit_late(self, rng: random.Random) -> bool:
        """A commit that its sender gave up on reaches the broker in the middle of a later transaction, which fails."""
        if (caught := self._catch("late")) is None:
            return False
        partition = int(caught.transactional_id.rpartition("-")[2])
        sprung = self._traps.wait(self._traps.arm("half-sent", "hold", partition), _TRAP_TIMEOUT_S)
        return sprung is not None and deliver_mid_transaction(self._proxy, caught, sprung)

    def reject(self, rng: random.Random) -> bool:
        topic = rng.choice((topics.APPROVED, topics.AUDIT, topics.CHANGELOG))
        sprung = self._traps.wait(self._traps.arm("packing", topic), _TRAP_TIMEOUT_S)
        return sprung is not None and wait_until(lambda: sprung.confirmed, 5)

    def kill_leader(self, topic: str, rng: random.Random) -> bool:
        """Returns once every replica is in sync again: two brokers down would be an outage, not a fault."""
        if not wait_until(self._in_sync, 60, 0.5):
            return False
        names, number = self._deployment.connection.names, rng.randrange(self._deployment.partitions)
        with suppress(KafkaException):
            partitions = self._admin.list_topics(topic, timeout=5).topics[topic].partitions
            if not partitions:
                return False  # a restore has deleted the changelog, and has yet to create it
            owners = {
                "__transaction_state": names.transactional_id(number),
                "__consumer_offsets": names.processor_group,
            }
            leader = partitions[_java_hash(owners[topic]) % len(partitions) if topic in owners else number].leader
            if leader > 0:
                node = self._cluster.nodes[leader - 1]
                node.kill()
                time.sleep(rng.uniform(1, 8))
                node.start()
                wait_until(self._in_sync, 60, 0.5)
                return True
        return False

    def kill_one(self, group: list[Child], rng: random.Random) -> bool:
        with self.tend(group):
            child = rng.choice(group)
            child.kill()
            fired = child.status == -signal.SIGKILL
            child.start()
            return fired

    def stop(self, child: Child) -> None:
        joined = "has assigned" in child.log.read_text().partition(f"--- process {child.pid}\n")[2]
        # Before it has a handler for SIGTERM, a process is simply ended by it.
        if (status := child.stop()) != 0 and (joined or status != -signal.SIGTERM):
            self.surprises.append(f"{child.name} (process {child.pid}) ended with {status} on SIGTERM")

    @contextmanager
    def tend(self, group: list[Child]) -> Iterator[None]:
        """Only one fault at a time ends or starts a group's processes."""
        with self._tending[id(group)]:
            self._revive(group)
            yield

    def _revive(self, group: list[Child]) -> None:
        for child in group:
            if (status := child.status) is not None:
                self.surprises.append(f"{child.name} (process {child.pid}) ended by itself with {status}")
                child.start()

    def _catch(self, cut: Cut) -> Caught | None:
        future = self._proxy.arm(cut)
        with suppress(TimeoutError):
            future.result(_TRAP_TIMEOUT_S)
        return None if future.cancel() else future.result()

    def _owner(self, sprung: Sprung) -> Child | None:
        return next((child for child in self.processors if child.pid == sprung.pid), None)

    def _assignments(self) -> int:
        return len(self._deployment.processor_events("has assigned"))

    def _topic(self, name: str) -> str:
        return self._deployment.connection.names.topic(name)

    def _in_sync(self) -> bool:
        with suppress(KafkaException):
            found = self._admin.list_topics(timeout=5).topics.values()
            return all(len(part.isrs) == 3 for topic in found for part in topic.partitions.values())
        return False


def deliver_mid_transaction(proxy: Proxy, caught: Caught, sprung: Sprung) -> bool:
    """`sprung` holds a processor between the two halves of its sends. Afterwards it gives that transaction up."""
    try:
        if not wait_until(lambda: sprung.confirmed, _TRAP_TIMEOUT_S):
            return False
        proxy.deliver(caught)
        return True
    except (OSError, EOFError):
        return False  # that broker is down
    finally:
        sprung.file.unlink()


def _java_hash(text: str) -> int:
    """How Kafka picks the coordinator of a group or a transactional id."""
    value = 0
    for character in text:
        value = (31 * value + ord(character)) & 0xFFFFFFFF
    return abs(value - (value >> 31 << 32))
