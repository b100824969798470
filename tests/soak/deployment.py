"""The soak's deployment: processes that can be trapped, given wrong clocks and killed, and the cluster under them."""

import base64
import ctypes
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import save
from supervisor_stream.tools.dev.kafka import free_port
from tests.soak import checker, clients, processor, traffic, witness, workload
from tests.soak.children import CONTEXT, Child
from tests.soak.clocks import run_with_clock
from tests.soak.journal import Journal, Tail
from tests.soak.proxy import Proxy
from tests.soak.traps import Traps
from tests.support.deployment import Deployment
from tests.support.kafka_cluster import LocalCluster

_BROKER_SETTINGS = {
    "log.cleaner.backoff.ms": 2_000,
    "log.segment.delete.delay.ms": 1_000,
    # A broker that was killed gets its partitions back soon, which is one more change of leader.
    "leader.imbalance.check.interval.seconds": 10,
    "broker.session.timeout.ms": 4_000,
}
COMPACT_EAGERLY = {
    "segment.ms": "5000",
    "min.cleanable.dirty.ratio": "0.2",
    # A restore must not outlast this, or it could see a value and miss its tombstone.
    "delete.retention.ms": "30000",
}


@contextmanager
def proxied_cluster(directory: Path) -> Iterator[tuple[LocalCluster, Proxy]]:
    ports = [free_port() for _ in range(3)]
    cluster = LocalCluster(directory / "kafka", advertised_ports=ports, properties=_BROKER_SETTINGS)
    with Proxy({node.advertised_port: node.port for node in cluster.nodes}) as proxy, cluster:
        yield cluster, proxy


def wait_until(condition: Callable[[], Any], timeout_s: float, interval_s: float = 0.05) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval_s)
    return True


class SoakDeployment(Deployment):
    def __init__(
        self, connection: Connection, directory: Path, partitions: int, changelog: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(connection, partitions)
        self.create_topics({topics.CHANGELOG: changelog or {}})
        self.callback(self.kill)
        self.directory = directory
        self.traps = Traps(directory / "traps")
        self.children: list[Child] = []
        self.clocks: dict[Child, ctypes.c_int64] = {}
        """How many seconds each process's clock is ahead."""
        self.policy_files: dict[Child, Path] = {}
        """Each processor has its own, as on a machine of its own."""
        save(self.keyring, directory / "keyring.json")
        self._editions = Journal(directory / "editions.jsonl")
        self.begin_edition(workload.FROZEN_AMOUNTS[0])
        (directory / "logs").mkdir()
        self.subject = checker.Subject(
            broker=connection.broker,
            prefix=connection.prefix,
            partitions=partitions,
            journals=directory,
            limit=workload.LIMIT,
            retention_s=workload.RETENTION_S,
            patience_s=workload.PATIENCE_S,
            public_key=base64.b64encode(self.keyring.public_keys()[self.keyring.signing]).decode(),
            worker_key=json.loads(encode(self.keys["worker"])),
            executor_key=json.loads(encode(self.keys["executor"])),
            review_above=workload.REVIEW_ABOVE,
            canary=workload.CANARY,
        )
        self.start("witness", witness.watch, self.subject, directory / "witnessed.jsonl")

    def kill(self) -> None:
        for child in self.children:
            child.kill()

    def begin_edition(self, frozen: int) -> str:
        """Returns the text of the policy that is meant to be in force from now on. No file has it yet."""
        self.frozen = frozen
        self._editions.write(text=(text := workload.policy(frozen)), frozen=frozen)
        return text

    def finish_edition(self) -> None:
        """Every processor's file has it."""
        self._editions.write(everywhere=True)

    def tail(self, journal: str) -> Tail:
        return Tail(self.directory / f"{journal}.jsonl")

    def start_processor(self, session_timeout_s: float | None = None, without: str | None = None) -> Child:
        policy_file = self.directory / f"policy-{len(self.children)}.yaml"
        policy_file.write_text(workload.policy(self.frozen))
        options = {
            "broker": self.connection.broker,
            "prefix": self.connection.prefix,
            "policy": policy_file,
            "keyring": self.directory / "keyring.json",
        } | ({"session-timeout": session_timeout_s} if session_timeout_s else {})
        arguments = [f"--{name}={value}" for name, value in options.items()]
        child = self.start("processor", processor.main, self.directory / "traps", arguments, without)
        self.policy_files[child] = policy_file
        return child

    def start_executor(self) -> Child:
        return self.start("executor", clients.execute, self.connection, self.keys["executor"], self.directory)

    def start_worker(self, tenant: str, seed: int) -> Child:
        return self.start("worker", clients.work, self.connection, self.keys["worker"], self.directory, tenant, seed)

    def start(self, kind: str, target: Callable[..., None], *args: Any) -> Child:
        log, ahead_s = self.directory / "logs" / f"{kind}-{len(self.children)}.log", CONTEXT.RawValue(ctypes.c_int64)
        child = Child(log, run_with_clock, ahead_s, target, *args).start()
        self.children.append(child)
        self.clocks[child] = ahead_s
        return child

    def sender(self) -> traffic.Sender:
        return traffic.Sender(self.connection, self.partitions, self.keys)

    def settle(self, timeout_s: float) -> bool:
        """Wait until every input is judged and no proposal is open."""
        return wait_until(lambda: checker.at_rest(self.subject), timeout_s, 0.5)

    def processor_events(self, text: str) -> list[dict[str, Any]]:
        logs = (self.directory / "logs").glob("processor-*.log")
        lines = (line for log in logs for line in log.read_text(errors="replace").splitlines())
        return [json.loads(line) for line in lines if text in line and line[:1] == "{" and line[-1:] == "}"]
