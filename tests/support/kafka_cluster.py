"""Three local Kafka nodes, for showing what happens when one of them fails."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from aiokafka.protocol.metadata import MetadataRequest

from supervisor_stream.kafka.admin import TIMEOUT_S, _ask
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.dev.kafka import HOST, LocalKafka, classpath, free_port

_PROPERTIES = {
    "inter.broker.listener.name": "REPLICATION",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,REPLICATION:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "offsets.topic.num.partitions": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}


class LocalCluster:
    """Each of `nodes` is a broker and a controller, and can be killed and started again on its own.

    With `advertised_ports`, clients are sent to those ports, where the caller forwards to each node's `port`.
    Nodes talk to each other directly, so cutting a proxy affects clients only.
    """

    def __init__(
        self,
        data_dir: Path | str,
        *,
        advertised_ports: Sequence[int | None] = (None, None, None),
        properties: Mapping[str, object] | None = None,
        full_speed: bool = False,
    ) -> None:
        self.nodes = [
            LocalKafka(Path(data_dir) / f"node-{number}", advertised_port=port, full_speed=full_speed)
            for number, port in zip((1, 2, 3), advertised_ports, strict=True)
        ]
        voters = ",".join(f"{number}@{HOST}:{node.controller_port}" for number, node in enumerate(self.nodes, 1))
        for number, node in enumerate(self.nodes, 1):
            replication = f"REPLICATION://{HOST}:{free_port()}"
            node.properties = {
                **_PROPERTIES,
                "node.id": number,
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://{HOST}:{node.port},{replication},CONTROLLER://{HOST}:{node.controller_port}",
                "advertised.listeners": f"PLAINTEXT://{node.broker},{replication}",
                **(properties or {}),
            }

    @property
    def broker(self) -> str:
        return ",".join(node.broker for node in self.nodes)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> Self:
        classpath()
        try:
            # No node is ready before a majority is up.
            with ThreadPoolExecutor(len(self.nodes)) as pool:
                list(pool.map(lambda node: node.start(wait=False), self.nodes))
            for node in self.nodes:
                node.start()
            self._wait_until_acquainted()
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self) -> None:
        """End all nodes. A clean stop would leave the last one waiting for a quorum that has gone."""
        for node in self.nodes:
            node.kill()

    def _wait_until_acquainted(self) -> None:
        """A node that has not yet heard of the others would have topics created with too few replicas."""
        deadline = time.monotonic() + TIMEOUT_S
        for node in self.nodes:
            # `Admin` could put the question to any other node.
            while len(_ask(Connection(f"{HOST}:{node.port}"), MetadataRequest([])).brokers) < len(self.nodes):
                if time.monotonic() > deadline:
                    raise SupervisorError("The local Kafka nodes did not find each other.", fix=f"see {node.log_file}")
                time.sleep(0.05)
