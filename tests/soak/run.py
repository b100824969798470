"""The soak: traffic and faults until there has been enough of both, then rest, then the check."""

import itertools
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from supervisor_stream.kafka.connection import Connection
from tests.soak import books, checker, traffic
from tests.soak.children import CONTEXT
from tests.soak.deployment import COMPACT_EAGERLY, SoakDeployment, proxied_cluster, wait_until
from tests.soak.faults import Fault, Faults
from tests.soak.mishaps import Mishaps

PARTITIONS = 4
# Each lane's part of the faults. A broker takes long to come back, and an executor's group 10 s to notice a death.
_PERCENT = {
    "processor": 27,
    "network": 28,
    "broker": 5,
    "executor": 5,
    "worker": 8,
    "policy": 4,
    "clock": 8,
    "group": 3,
    "handler": 4,
    "halt": 5,
    "restore": 3,
}
_REST_S = 1.0
_SETTLE_TIMEOUT_S = 180
_PROGRESS_EVERY_S = 15


@dataclass(frozen=True)
class Size:
    faults: int
    proposals: int
    rate: float
    minutes: float
    """Traffic and faults end then, enough or not."""


@dataclass
class Result:
    seed: int
    seconds: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    not_counted: Counter[str] = field(default_factory=Counter)
    """Faults that did not fire, or that met no traffic."""
    figures: dict[str, int] = field(default_factory=dict)
    violations: dict[str, int] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)


def soak(directory: Path, seed: int, size: Size, say: Callable[[str], None]) -> Result:
    result = Result(seed)
    with (
        proxied_cluster(directory) as (cluster, proxy),
        SoakDeployment(Connection(cluster.broker, "soak."), directory, PARTITIONS, COMPACT_EAGERLY) as deployment,
    ):
        faults = Faults(deployment, cluster, proxy, seed)
        mishaps = Mishaps(deployment, faults)
        dials = CONTEXT.RawValue(traffic.Dials)
        arguments = (deployment.connection, PARTITIONS, deployment.keys, seed, size.rate, dials)
        flood = deployment.start("traffic", traffic.flood, *arguments)
        if wait_until((directory / "effects.jsonl").exists, 120):
            storm = _Storm(faults, dials, size, result, directory)
            storm.blow(faults.lanes() | mishaps.lanes(), lambda: flood.status is None, say)

        say("Letting everything come to rest.")
        dials.stop = True
        if (status := flood.wait()) != 0:
            faults.surprises.append(f"the traffic ended with {status}")
        faults.revive()
        for worker in faults.workers:
            worker.kill()
        if not deployment.settle(_SETTLE_TIMEOUT_S):
            faults.surprises.append(f"work was still open after {_SETTLE_TIMEOUT_S} s without a fault")
        books.resolve_and_adjust(deployment)
        if not deployment.settle(_SETTLE_TIMEOUT_S):
            faults.surprises.append("an operator's commands were not applied")
        for child in faults.executors + faults.processors:
            if (status := child.stop()) != 0:
                faults.surprises.append(f"{child.name} ended with {status} on SIGTERM")

        say("Checking.")
        evidence = checker.Evidence.gather(deployment.subject)
        report = checker.judge(evidence)
        books.compare_spend(deployment, evidence, report)
        _judge_run(report, deployment, faults.surprises, acknowledged=dials.acknowledged)
        if not (mishaps.compacted or checker.compacted(deployment.subject)):
            report.violation("run too small", "the changelog was never compacted")
    if result.faults.total() < size.faults or dials.acknowledged < size.proposals:
        report.violation(
            "run too small", f"{result.faults.total()} faults and {dials.acknowledged:,} proposals in the time"
        )
    result.figures, result.violations, result.examples = dict(report.figures), dict(report.violations), report.examples
    return result


def _judge_run(report: checker.Report, deployment: SoakDeployment, surprises: list[str], acknowledged: int) -> None:
    """What the topics cannot show."""
    for surprise in surprises:
        report.violation("process failed", surprise)
    for event in deployment.processor_events("The core failed"):
        report.violation("process failed", str(event))
    if report.figures["proposals"] < acknowledged:
        report.violation("input lost", f"{acknowledged:,} were acknowledged, {report.figures['proposals']:,} are there")
    report.figures["restores"] = sum(event["restored"] for event in deployment.processor_events("partition is open"))


class _Storm:
    """Faults are spread over the proposals, not over time, so a slow machine gets the same run and takes longer."""

    def __init__(self, faults: Faults, dials: traffic.Dials, size: Size, result: Result, directory: Path) -> None:
        self._faults, self._dials, self._size, self._result = faults, dials, size, result
        self._log = directory / "faults.log"
        self._calm = threading.Event()
        self._counting = threading.Lock()

    def blow(
        self, kinds: dict[str, dict[str, Fault]], traffic_runs: Callable[[], bool], say: Callable[[str], None]
    ) -> None:
        result, size, began = self._result, self._size, time.monotonic()
        lanes = [threading.Thread(target=self._lane, args=lane, daemon=True) for lane in kinds.items()]
        for lane in lanes:
            lane.start()

        def done() -> bool:
            self._faults.revive()
            enough = self._dials.acknowledged >= size.proposals and not any(lane.is_alive() for lane in lanes)
            return enough or time.monotonic() - began > 60 * size.minutes or not traffic_runs()

        try:
            while not wait_until(done, _PROGRESS_EVERY_S, 0.25):
                with self._counting:
                    fired = result.faults.total()
                say(f"{self._dials.acknowledged:,} proposals ({self._dials.lag:,} waiting), {fired} faults")
        finally:
            self._calm.set()
            # Or a lane could start a process after all have been ended.
            for lane in lanes:
                lane.join()
        result.seconds = round(time.monotonic() - began)

    def _lane(self, lane: str, faults: dict[str, Fault]) -> None:
        """Every kind once, in a seeded order, and then again, until the lane's share has fired."""
        rng, dials = random.Random(f"{self._result.seed}/{lane}"), self._dials
        names = itertools.chain.from_iterable(rng.sample(list(faults), len(faults)) for _ in itertools.count())
        share = math.ceil(self._size.faults * _PERCENT[lane] / 100)
        for number in range(share):
            due = (number + rng.random()) / share * self._size.proposals
            fired = False
            while not fired:
                if self._calm.wait(_REST_S * rng.uniform(0.5, 1.5)):
                    return
                while dials.acknowledged - dials.lag < due:
                    if self._calm.wait(0.2):
                        return
                name = next(names)
                fired = self._inject(name, faults[name], random.Random(rng.random()))

    def _inject(self, name: str, fault: Fault, rng: random.Random) -> bool:
        """Returns whether it counts."""
        began, sent = time.strftime("%H:%M:%S", time.gmtime()), self._dials.acknowledged
        try:
            fired = fault(rng)
        except Exception as error:
            self._faults.surprises.append(f"the fault `{name}` raised {error!r}")
            return False
        counts = fired and wait_until(lambda: self._dials.lag or self._dials.acknowledged > sent, 2)
        with self._counting, self._log.open("a") as log:
            (self._result.faults if counts else self._result.not_counted)[name] += 1
            print(began, time.strftime("%H:%M:%S", time.gmtime()), name, "" if counts else "(not counted)", file=log)
        return counts
