"""How long verdicts stop for when one of two processors ends, with default settings."""

import asyncio
import itertools
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from supervisor_stream import Unavailable, Worker
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.cluster.topics import DEFAULT_PARTITIONS
from tests.soak import workload
from tests.soak.children import Child
from tests.soak.deployment import SoakDeployment
from tests.support.kafka_cluster import LocalCluster

BOUNDS_S = {"kill -9": 15, "SIGTERM": 3}
_SIGNALS = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM}
# Each probe is a transaction of its own. Many more would measure a small machine rather than the hand-over.
_PROBE_EVERY_S = 0.25
_TIMEOUT_S = 120


def measure(directory: Path, rounds: int, say: Callable[[str], None]) -> dict[str, list[float]]:
    with (
        LocalCluster(directory / "kafka") as cluster,
        SoakDeployment(Connection(cluster.broker, "failover."), directory, DEFAULT_PARTITIONS) as deployment,
    ):
        return asyncio.run(_measure(deployment, rounds, say))


async def _measure(deployment: SoakDeployment, rounds: int, say: Callable[[str], None]) -> dict[str, list[float]]:
    victim, survivor = deployment.start_processor(), deployment.start_processor()
    tenants = {home_partition(f"t{n}", deployment.partitions): f"t{n}" for n in range(50 * deployment.partitions)}
    answered = dict.fromkeys(tenants, 0.0)
    probes = [asyncio.create_task(_probe(deployment, tenant, number, answered)) for number, tenant in tenants.items()]
    times: dict[str, list[float]] = {how: [] for how in BOUNDS_S}
    try:
        for _, how in itertools.product(range(rounds), BOUNDS_S):
            await _until(lambda v=victim, s=survivor: _open(v) > 0 and _open(v) + _open(s) == len(tenants))
            await asyncio.sleep(2)
            began = time.monotonic()
            victim.signal(_SIGNALS[how])
            # An answer counts only once the survivor has every partition, so none of the victim's last ones does.
            await _until(lambda s=survivor: _open(s) == len(tenants))
            taken = time.monotonic()
            await _until(lambda since=taken: min(answered.values()) > since)
            times[how].append(round(time.monotonic() - began, 1))
            say(f"{how}: {times[how][-1]} s")
            await asyncio.to_thread(victim.kill)
            victim, survivor = survivor, deployment.start_processor()
    finally:
        for probe in probes:
            probe.cancel()
        await asyncio.gather(*probes, return_exceptions=True)
    return times


async def _probe(deployment: SoakDeployment, tenant: str, partition: int, answered: dict[int, float]) -> None:
    async with Worker("probe", tenant, connection=deployment.connection, key=deployment.keys["worker"]) as worker:
        for number in itertools.count():
            with suppress(Unavailable):
                await worker.propose([workload.pay(f"a{number}", 1)])
                answered[partition] = time.monotonic()
            await asyncio.sleep(_PROBE_EVERY_S)


def _open(processor: Child) -> int:
    """How many partitions it has opened since its latest assignment."""
    text = processor.log.read_text() if processor.log.exists() else ""
    return text.rpartition("has assigned")[2].count("The partition is open")


async def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise SupervisorError(f"The processors did not serve every partition within {_TIMEOUT_S} s.")
        await asyncio.sleep(0.05)
