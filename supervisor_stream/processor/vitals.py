"""What `/readyz` and `/healthz` answer."""

import logging
import time
from collections.abc import Mapping

from supervisor_stream.processor.partition import Partition

log = logging.getLogger(__name__)

STUCK_AFTER_S = 60.0


class Vitals:
    def __init__(self, partitions: Mapping[int, Partition]) -> None:
        self.assigned = False
        self.member = False
        self.stopping = False
        self._partitions = partitions
        self._reachable = True
        self._progress: dict[int, tuple[tuple[int, int], float]] = {}
        """By partition: a mark of how far it has got, and when it was last idle or got further."""

    def observe(self, *, reachable: bool, member: bool) -> None:
        """Take one pulse. Time without a broker counts against no partition: a restart would not bring it back."""
        if self._reachable and not reachable:
            log.warning("Kafka does not answer; nothing is judged until it does")
        elif reachable and not self._reachable:
            log.info("Kafka answers again")
        self._reachable, self.member = reachable, member
        now, before = time.monotonic(), self._progress
        self._progress = {}
        for number, partition in self._partitions.items():
            session = partition.session
            last_mark, since = before.get(number, ((0, 0), now))
            mark = (partition.steps, partition.commits)
            fine = not reachable or mark != last_mark or (session is not None and not session.busy)
            self._progress[number] = (mark, now if fine else since)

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
