"""What every part works with: the sizes, the calls, the keys, the broker and the results."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import psutil

from benchmarks.commits import Commit
from benchmarks.results import Results
from supervisor_stream.protocol.keys import Keyring, save
from supervisor_stream.protocol.records import Action
from supervisor_stream.tools.dev.kafka import LocalKafka

CONTENDERS = {
    "processor": "supervisor-stream",
    "limit": "The limit (aiokafka)",
    "streams": "Kafka Streams",
    "opa": "OPA, one core",
}
PACE_PER_S = 200
_serials = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Size:
    rounds: int
    """For throughput. Parts with many cases, or long ones, take at most three."""
    backlog: int
    """Proposals that the processor drains in a round."""
    seconds: float
    """The length of a round that goes by time."""
    remembered: int
    retention_s: int
    steady_per_s: int
    fleet: int = 30
    large_results: int = 200

    @property
    def few_rounds(self) -> int:
        return min(self.rounds, 3)


FULL = Size(
    rounds=5,
    backlog=16_000,
    seconds=5,
    remembered=1_000_000,
    retention_s=8,
    steady_per_s=1_000,
    fleet=300,
    large_results=2_000,
)
QUICK = Size(rounds=3, backlog=6_000, seconds=2, remembered=100_000, retention_s=3, steady_per_s=500)


@dataclass
class Bench:
    directory: Path
    kafka: LocalKafka
    """Started by the first part that needs it."""
    calls: Sequence[Action]
    size: Size
    contenders: Sequence[str] = tuple(CONTENDERS)
    partitions: int = 4
    against: Sequence[Commit] = ()
    conversations: Path | None = None
    keyring: Keyring = field(default_factory=Keyring.create)
    results: Results = field(default_factory=Results)

    def new_directory(self) -> Path:
        """Its name is also unique as a prefix on the broker."""
        path = self.directory / f"b{os.getpid()}-{next(_serials)}"
        path.mkdir()
        return path

    @cached_property
    def keyring_file(self) -> Path:
        save(self.keyring, path := self.directory / "keyring.json")
        return path

    @cached_property
    def broker_process(self) -> psutil.Process:
        for child in psutil.Process().children(recursive=True):
            if child.name() == "java" and str(self.kafka.data_dir) in child.cmdline()[-1]:
                return child
        raise LookupError("the broker is not running")
