"""One partition of `approved`, as its owner sees it: which grants are waiting, and which must never start."""

import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile

from msgspec.structs import replace

from supervisor_stream.protocol import headers
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant, Joined, Recall
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.executor.commits import EACH_GRANT, EACH_RUN, CommitMark
from supervisor_stream.sdk.transport import Commit, Delivery

# Each run takes up to two numbers in the mark, and a broker allows 4,096 bytes by default.
MAX_RUNS = 200
MAX_LISTED = 2 * MAX_RUNS
MAX_BACKLOG_BYTES = 1024 * 1024
MAX_RECENT = 50_000
# Grants from different processors may be this far out of order and still not be mistaken for copies.
_DISORDER_MS = 60_000

Run = tuple[str, str]
"""A tenant, and its run."""

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class QueuedGrant:
    """A verified grant that is not finished with."""

    offset: int
    grant: Grant
    traceparent: str | None
    size_bytes: int
    recent: tuple[int, int]
    """A mark's `recent` and `forgotten_ms`, as they were when it was found to be no copy."""
    redelivered: bool
    """An at-least-once executor took it before, and did not report."""
    doubtful: bool
    """It may have been started before, so it must not be reported as `expired`."""
    running: bool = False

    @property
    def run(self) -> Run:
        return _run_of(self.grant)


class GrantQueue:
    def __init__(
        self,
        partition: int,
        mark: CommitMark,
        read: Callable[[int, Delivery, bool], Grant | Recall | Joined | None],
        *,
        at_least_once: bool,
    ) -> None:
        self.partition, self.group, self.past = partition, mark.group, mark.past
        self.position = mark.recent
        """The next offset to look at."""
        self.open: OrderedDict[int, QueuedGrant] = OrderedDict()
        self.open_bytes = 0
        self.refused: dict[QueuedGrant, None] = {}
        """The open grants that will never start, and are only to be reported."""
        self.committed: Commit | None = None
        self.paused = False
        self.joined_ms: int | None = None
        self.echoed = self.expects_echo = False
        self._start, self._read, self._at_least_once = mark, read, at_least_once
        self._frontier = mark.frontier
        self._runs: dict[Run, OrderedDict[int, QueuedGrant]] = {}
        self._inherited = {mark.offset + n: False for n in mark.waiting}
        if at_least_once:
            self._inherited |= {mark.offset + n: True for n in mark.started}
        self._inherited_runs: set[Run] = set()
        self._backlog: deque[Delivery] = deque()
        self._backlog_bytes = 0
        self._fetched = self.position
        self._recent: OrderedDict[str, tuple[int, int, int]] = OrderedDict()
        """By idempotency key: offset, `decided_at` and `expires_at`."""
        self._recalls: OrderedDict[str, Recall] = OrderedDict()
        """By idempotency key."""
        self._forgotten_ms = mark.forgotten_ms
        self._newest_ms = self._active_ms = 0

    @property
    def full(self) -> bool:
        return self._backlog_bytes >= MAX_BACKLOG_BYTES

    @property
    def restored(self) -> bool:
        """Whether all that the last owner left waiting has been read again. Nothing is taken before that."""
        return self.position >= self._start.frontier

    def feed(self, deliveries: Sequence[Delivery], position: int) -> None:
        if deliveries and deliveries[0].offset < self._fetched:
            raise SupervisorError(
                f"Partition {self.partition} of the approved topic has gone back to an earlier offset.",
                fix="find out who truncated or recreated it, then start the executor again",
            )
        self._backlog.extend(deliveries)
        self._backlog_bytes += sum(map(_size_bytes, deliveries))
        self._fetched = position

    def admit(self, now_ms: int, spare_bytes: int) -> None:
        """Verify records and queue their grants while there is room. The first few need none of `spare_bytes`."""
        limit_bytes = self.open_bytes + spare_bytes
        while self._backlog and (
            len(self.open) < MAX_RUNS
            or (len(self._runs) < MAX_RUNS and self.open_bytes < limit_bytes)
            or self._backlog[0].offset < self._start.frontier
        ):
            delivery = self._backlog.popleft()
            self._backlog_bytes -= _size_bytes(delivery)
            self._admit(delivery, now_ms)
        self.position = self._backlog[0].offset if self._backlog else self._fetched
        self._forget(now_ms)

    def notice(self, record: Recall | Joined, now_ms: int) -> None:
        """Take in a record from anywhere ahead. Echoes must come in the log's order."""
        if isinstance(record, Joined):
            self.echoed |= record.group == self.group
            if self.past != "asking":
                return
            self.past = "none" if record.group == self.group else "some"
            if self.past == "some":
                log.warning(
                    "The executor's offset on partition %d was deleted, so no grant that is already there will be "
                    "run. Any that has no outcome ends as `unknown`.",
                    self.partition,
                )
        elif to_ms(record.expires_at) > now_ms:
            self._recalls.update(dict.fromkeys(record.recalled, record))
        else:
            return
        self.refused.update((each, None) for each in self.open.values() if not each.running and self._refuses(each))

    def recall_of(self, entry: QueuedGrant) -> Recall | None:
        return self._recalls.get(entry.grant.idempotency_key)

    def never_started(self, entry: QueuedGrant) -> bool:
        """Whether that is certain. Echoes prove it only of a grant that is still live, since they do not last."""
        proven = self.past == "none" and entry.grant.echoes_joins and self.recall_of(entry) is not None
        return not entry.redelivered and (proven or not entry.doubtful)

    def ready(self) -> list[QueuedGrant]:
        """The first grant of each run, if it could start, in the log's order."""
        heads = (next(iter(of_run.values())) for of_run in self._runs.values())
        found = [each for each in heads if not (each.running or each in self.refused or self.awaits_echo(each))]
        return sorted(found, key=lambda each: each.offset)

    def awaits_echo(self, entry: QueuedGrant) -> bool:
        return self.past == "asking" and entry.offset < self._start.doubt and entry.grant.echoes_joins

    def take(self, entry: QueuedGrant) -> None:
        """The commit that takes it has succeeded."""
        self._frontier, entry.running = max(self._frontier, entry.offset + 1), True
        self.refused.pop(entry, None)
        if not self._keeps(entry):
            self.close(entry)

    def put_back(self, entry: QueuedGrant) -> None:
        """Make an at-least-once grant wait again."""
        entry.running = False
        if entry.offset in self.open and self._refuses(entry):
            self.refused[entry] = None

    def close(self, entry: QueuedGrant) -> None:
        if self.open.pop(entry.offset, None):
            self.open_bytes -= entry.size_bytes
            del self._runs[entry.run][entry.offset]
            if not self._runs[entry.run]:
                del self._runs[entry.run]

    def mark(self, taking: Collection[QueuedGrant]) -> Commit:
        """The commit that would let these grants start."""
        if not self.restored:
            return replace(self._start, past=self.past).commit()

        def left(entries: OrderedDict[int, QueuedGrant]) -> Iterator[QueuedGrant]:
            return (each for each in entries.values() if each not in taking or self._keeps(each))

        def overtaken(entries: OrderedDict[int, QueuedGrant], most: int) -> list[QueuedGrant]:
            return list(islice(takewhile(lambda each: each.offset < frontier, left(entries)), most))

        # The frontier moves no further than it must, so only grants that others have overtaken are listed.
        first = next(left(self.open), None)
        offset = first.offset if first else self.position
        frontier = max(self._frontier, offset, *(each.offset + 1 for each in taking))
        version, listed = EACH_GRANT, overtaken(self.open, MAX_LISTED + 1)
        started = {each for each in listed if each.running or each.redelivered or each in taking}
        if len(listed) > MAX_LISTED:
            # Only a run's first can have started, and then its second stands for the rest.
            firsts = [overtaken(of_run, 2) for of_run in self._runs.values()]
            started = {each for each in chain(*firsts) if each.running or each.redelivered or each in taking}
            version = EACH_RUN
            listed = [each for of_run in firsts for each in of_run[: 2 if started.intersection(of_run) else 1]]
        recent, forgotten_ms = first.recent if first else self._recent_now(self.position)
        return replace(
            self._start,
            v=version,
            offset=offset,
            frontier=frontier,
            waiting=[each.offset - offset for each in listed if each not in started],
            started=[each.offset - offset for each in listed if each in started],
            recent=recent,
            forgotten_ms=forgotten_ms,
            past=self.past,
        ).commit()

    def _keeps(self, entry: QueuedGrant) -> bool:
        """Whether it stays in the mark while it runs."""
        return self._at_least_once and not self._refuses(entry)

    def _refuses(self, entry: QueuedGrant) -> bool:
        return self.recall_of(entry) is not None or (self.past == "some" and entry.offset < self._start.doubt)

    def _recent_now(self, position: int) -> tuple[int, int]:
        return next(iter(self._recent.values()))[0] if self._recent else position, self._forgotten_ms

    def _admit(self, delivery: Delivery, now_ms: int) -> None:
        offset, start = delivery.offset, self._start
        redelivered = self._inherited.pop(offset, None)
        passed = offset < start.frontier and redelivered is None
        grant = self._read(self.partition, delivery, passed)
        if isinstance(grant, Recall):  # often sooner than reading ahead finds it
            self.notice(grant, now_ms)
        if not isinstance(grant, Grant):
            return
        decided_ms, expires_ms = to_ms(grant.decided_at), to_ms(grant.expires_at)
        self._newest_ms, self._active_ms = max(self._newest_ms, decided_ms), now_ms
        self.expects_echo |= grant.echoes_joins
        recent, run = self._recent_now(offset), _run_of(grant)
        copy = grant.idempotency_key in self._recent or decided_ms <= self._forgotten_ms
        if not copy:
            self._recent[grant.idempotency_key] = offset, decided_ms, expires_ms
        if start.v == EACH_RUN and redelivered is False:
            self._inherited_runs.add(run)
        if passed and run not in self._inherited_runs:
            return
        if copy and redelivered is None:
            log.warning("Skipped step %d of %r: it may be a copy of a grant that was taken.", grant.step, grant.id)
            return
        doubtful = bool(redelivered) or offset < start.doubt or decided_ms <= start.doubt_ms
        if doubtful and expires_ms <= now_ms:
            return
        traceparent = headers.traceparent(dict(delivery.headers).get(headers.TRACEPARENT))
        entry = QueuedGrant(offset, grant, traceparent, _size_bytes(delivery), recent, bool(redelivered), doubtful)
        self.open[offset] = self._runs.setdefault(run, OrderedDict())[offset] = entry
        self.open_bytes += entry.size_bytes
        if self._refuses(entry):
            self.refused[entry] = None

    def _forget(self, now_ms: int) -> None:
        while self._recalls and to_ms(next(iter(self._recalls.values())).expires_at) + _DISORDER_MS <= now_ms:
            self._recalls.popitem(last=False)
        idle = not self.open and now_ms - self._active_ms > _DISORDER_MS
        while self._recent:
            _, decided_ms, expires_ms = next(iter(self._recent.values()))
            past = expires_ms <= now_ms and (idle or self._newest_ms - decided_ms > _DISORDER_MS)
            if not past and len(self._recent) <= MAX_RECENT:
                return
            self._recent.popitem(last=False)
            self._forgotten_ms = max(self._forgotten_ms, decided_ms)


def _run_of(grant: Grant) -> Run:
    """A look-up waits behind no other grant, so it is a run of its own."""
    return grant.tenant, grant.run if grant.fact is None else f"\0{grant.idempotency_key}"


def _size_bytes(delivery: Delivery) -> int:
    return 100 + len(delivery.value or b"") + sum(len(value or b"") for _, value in delivery.headers)
