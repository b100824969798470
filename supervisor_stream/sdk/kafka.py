"""The transport over Kafka. It opens, reads and closes within bounds, even when the broker is gone."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.lookahead import Lookahead
from supervisor_stream.kafka.producers import Sender
from supervisor_stream.kafka.reader import Fetched, KafkaRecord, Place, Reader, reading
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.records import ReplyPart, ReplyParts
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.transport import NOTICE, Commit, Delivery, ExecutorLink, GrantSink, OnFailure, ReplyLink

_RETRY_S = 0.25
_OPEN_TIMEOUT_S = 30
_SEND_TIMEOUT_MS = 10_000
_COMMIT_TIMEOUT_S = 5
# Nothing may start over a second after its recall. The rest of that second is for the handler to get going.
_CURRENT_MS = 900
_REPLY_FETCH_WAIT_MS = 200
# How far the timestamp of a result's parts may be from the time at which they were decided.
_PARTS_WITHIN_MS = (5_000, 120_000)
# A broker takes up to 25 s to abort a dead processor's transaction.
_FETCH_TIMEOUT_S = 60

log = logging.getLogger(__name__)
_read_part = codec.decoder(ReplyPart).decode


class KafkaTransport:
    def __init__(self, connection: Connection | None, broker: str | None, prefix: str | None) -> None:
        if connection is not None and (broker is not None or prefix is not None):
            raise SupervisorError("`connection` already names a broker and a prefix.", fix="pass it, or those")
        self._connection = connection or Connection.from_env(broker, prefix)
        self._clock = _LinkClock()
        self._draw = secrets.randbits(32)
        """Spreads a fleet's workers over the partitions of `replies`."""

    @property
    def prefix(self) -> str:
        return self._connection.prefix

    @property
    def knows_time(self) -> bool:
        return self._clock.settled

    def now_ms(self) -> int:
        return self._clock.now_ms()

    async def open_worker(self, tenant: str, on_reply: Callable[[bytes], None], on_failure: OnFailure) -> ReplyLink:
        partitions = await self._connection.partition_count([topics.PROPOSALS, topics.REPLIES])
        home = topics.home_partition(tenant, partitions)
        own = (home + 1 + self._draw % max(1, partitions - 1)) % partitions
        link = _ReplyLink(self._connection, partitions, self._clock, on_failure, own, home)
        async with link.opening():
            await link.start(on_reply)
        return link

    async def open_executor(self, name: str, on_failure: OnFailure) -> ExecutorLink:
        partitions = await self._connection.partition_count([topics.APPROVED, topics.OUTCOMES])
        link = _GroupLink(self._connection, partitions, self._clock, on_failure, name)
        async with link.opening():
            await link.lookahead.start()
            return link


class _LinkClock:
    """The broker's time, as its answers to our sends give it. Until one does, the machine's own."""

    def __init__(self) -> None:
        self.settled = False
        """A send was answered, so another would teach nothing more."""
        self._broker = BrokerClock()

    def hear(self, topic: str, stamped_ms: int | None, sent_ms: int) -> None:
        if stamped_ms is not None:
            self._broker.observe(stamped_ms, sent_ms)
        elif not self.settled:
            log.warning(
                "The broker does not stamp the records of `%s`, so this machine's clock is used. "
                "`supervisor-stream doctor` gives the setting.",
                topic,
            )
        self.settled = True

    def now_ms(self) -> int:
        return self._broker.now_ms() if self._broker.known else time.time_ns() // 1_000_000


class _KafkaLink:
    """One sender and one reader."""

    def __init__(self, reader: Reader, partitions: int, clock: _LinkClock, on_failure: OnFailure) -> None:
        self.reader, self.partitions, self._clock, self._on_failure = reader, partitions, clock, on_failure
        self.connection = reader.connection
        self._sender = Sender(self.connection, timeout_ms=_SEND_TIMEOUT_MS)
        self._reading: asyncio.Task[None] | None = None
        self._left = False

    @asynccontextmanager
    async def opening(self) -> AsyncIterator[None]:
        """Start both clients, and close them again unless the block succeeds."""
        try:
            try:
                async with self.connection.explaining(), asyncio.timeout(_OPEN_TIMEOUT_S):
                    await self._sender.start()
                    await self.reader.start()
                    yield
            except OSError as error:
                raise self.connection.explain(error) from error
        except BaseException:
            await self.close()
            raise

    def start_reading(self, deliver: Callable[[Fetched], Awaitable[None]]) -> None:
        async def read() -> None:
            await deliver(await self.reader.poll(1_000))
            await asyncio.sleep(0)  # a backlog must not starve the other tasks

        async def keep_reading() -> None:
            while await self.persist(read):
                pass

        self._reading = asyncio.create_task(keep_reading())

    async def persist(self, attempt: Callable[[], Awaitable[None]]) -> bool:
        """Try until the broker is back. Any other failure is reported, and gives False. So does having left."""
        while not self._left:
            try:
                await attempt()
            except Exception as error:
                if self._left:  # a rebalance can still end, and start work, while the readers are closing
                    break
                cause = error if isinstance(error, SupervisorError) else self.connection.explain(error)
                if not isinstance(cause, BrokerUnreachable):
                    self._on_failure(cause)
                    return False
                log.warning("%s Trying again.", cause.message)
                await asyncio.sleep(_RETRY_S)
            else:
                return True
        return False

    async def send(self, topic: str, tenant: str, value: bytes, headers: Headers) -> None:
        place, sent_ms = Place(topic, topics.home_partition(tenant, self.partitions)), steady_ms()
        receipt = await self._sender.send(place, tenant.encode(), value, headers)
        self._clock.hear(self.connection.names.topic(topic), receipt.stamped_ms, sent_ms)

    async def leave(self) -> None:
        self._left = True
        if self._reading is not None:
            self._reading.cancel()
        await self.reader.close()

    async def close(self) -> None:
        await asyncio.gather(self.leave(), self._sender.close())


class _ReplyLink(_KafkaLink):
    """A worker's, which fetches only while it has a call open."""

    def __init__(
        self, connection: Connection, partitions: int, clock: _LinkClock, on_failure: OnFailure, own: int, home: int
    ) -> None:
        super().__init__(Reader(connection, fetch_max_wait_ms=_REPLY_FETCH_WAIT_MS), partitions, clock, on_failure)
        self.reply_to = own
        self._places = [Place(topics.REPLIES, partition) for partition in dict.fromkeys((own, home))]
        self._resting_since_ms: int | None = None
        self._waking = asyncio.Lock()

    async def start(self, on_reply: Callable[[bytes], None]) -> None:
        async def deliver(fetched: Fetched) -> None:
            # Our own first: an answer there comes before any news that a second listener moved to the other.
            for place in self._places:
                for record in fetched.get(place, ()):
                    on_reply(record.value or b"")

        await self.reader.assign_from_now(self._places)
        self.rest()
        self.start_reading(deliver)

    def rest(self) -> None:
        if self._resting_since_ms is None:
            self._resting_since_ms = steady_ms()
            self.reader.pause(*self._places)

    async def send(self, topic: str, tenant: str, value: bytes, headers: Headers) -> None:
        if self._resting_since_ms is not None:
            await self._wake()
        await super().send(topic, tenant, value, headers)

    async def _wake(self) -> None:
        async with self._waking:
            if self._resting_since_ms is None:
                return
            # Sooner than this there is little to skip, and the question would wait behind the last fetch.
            if steady_ms() - self._resting_since_ms > _REPLY_FETCH_WAIT_MS + 50:
                for place, end in (await self.reader.ends(self._places)).items():
                    self.reader.seek(place, end)
            self.reader.resume(*self._places)
            self._resting_since_ms = None

    async def fetch(self, where: ReplyParts) -> dict[int, bytes]:
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT_S):
                return await self._fetch(where)
        except TimeoutError:
            raise SupervisorError(f"Its parts could not be read within {_FETCH_TIMEOUT_S} s.") from None

    async def _fetch(self, where: ReplyParts) -> dict[int, bytes]:
        place, found, name = Place(topics.REPLIES, where.partition), dict[int, bytes](), where.name.encode()
        first_ms, last_ms = to_ms(where.written_at) - _PARTS_WITHIN_MS[0], to_ms(where.written_at) + _PARTS_WITHIN_MS[1]
        # The parts are committed, but another processor's open transaction may still lie before them.
        async with reading(self.connection, isolation_level="read_uncommitted") as reader:
            reader.assign({place: 0})
            reader.pause(place)
            end = (await reader.ends([place]))[place]
            start = (await reader.offsets_at([place], first_ms)).get(place, end)
            end = (await reader.offsets_at([place], last_ms)).get(place, end)
        async with reading(self.connection) as reader:
            async for records, _ in reader.read(place, range(start, end)):
                for value in (record.value for record in records if record.value and name in record.value):
                    with suppress(ValueError):
                        if (part := _read_part(value)).part_of == where.name:
                            found[part.part] = part.data
                if len(found) >= where.count:
                    break
        return found


class _GroupLink(_KafkaLink):
    """An executor's membership of its consumer group on `approved`, and a second reader that looks for recalls."""

    reader: GroupReader

    def __init__(
        self, connection: Connection, partitions: int, clock: _LinkClock, on_failure: OnFailure, name: str
    ) -> None:
        reader = GroupReader(
            connection,
            connection.names.executor_group(name),
            auto_offset_reset="earliest",
            session_timeout_ms=10_000,
            heartbeat_interval_ms=500,
            # A partition that is resumed waits for the fetch in flight.
            fetch_max_wait_ms=200,
        )
        super().__init__(reader, partitions, clock, on_failure)
        self.lookahead = Lookahead(connection)
        self.lookahead.skip_batches_without(NOTICE)
        self._taking_on: asyncio.Task[bool] | None = None
        self._looking: list[asyncio.Task[bool]] = []
        self._unread: dict[Place, int] = {}
        """The end that each partition had when it was assigned, until we have read that far."""
        self._joined = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._joined.is_set() and self.reader.knows_coordinator

    async def join(self, sink: GrantSink) -> None:
        self._sink = sink
        self.reader.subscribe(topics.APPROVED, self._on_assigned, self._on_revoked)
        self.start_reading(self._deliver)
        await self._joined.wait()

    async def leave(self) -> None:
        self._stop_taking_on()
        self._stop_looking()
        await asyncio.gather(super().leave(), self.lookahead.close())

    async def commit(self, commits: Mapping[int, Commit]) -> bool:
        offsets = {Place(topics.APPROVED, partition): commit for partition, commit in commits.items()}
        try:
            return await self.reader.commit_as_assigned(offsets, _COMMIT_TIMEOUT_S)
        except (BrokerUnreachable, OSError) as error:
            if not isinstance(cause := self.connection.explain(error), BrokerUnreachable):
                raise cause from error
            log.warning("%s No grant starts until its offset is committed.", cause.message)
            return False

    def is_current(self, partition: int) -> bool:
        return self.lookahead.is_current(Place(topics.APPROVED, partition), _CURRENT_MS)

    def pause(self, partition: int, paused: bool) -> None:
        if (place := Place(topics.APPROVED, partition)) in self.reader.assigned:
            (self.reader.pause if paused else self.reader.resume)(place)

    def _on_assigned(self, assigned: list[Place]) -> None:
        # In a task, since there are no heartbeats until this returns.
        self._taking_on = asyncio.create_task(self.persist(lambda: self._take_on(assigned)))

    async def _on_revoked(self) -> None:
        self._stop_taking_on()
        await self._sink.revoke()
        self._stop_looking()
        self._unread = {}

    def _stop_taking_on(self) -> None:
        if self._taking_on is not None:
            self._taking_on.cancel()

    def _stop_looking(self) -> None:
        while self._looking:
            self._looking.pop().cancel()
        self.lookahead.assign({})

    async def _take_on(self, assigned: list[Place]) -> None:
        if assigned:
            committed = await self.reader.committed(assigned)
            logs = await self.reader.offsets(assigned)
            ahead = {}
            for place, offsets in logs.items():
                commit = Commit(*committed[place]) if place in committed else None
                starts = self._sink.assign(place.partition, commit, offsets.start, offsets.stop)
                self.reader.seek(place, starts.feed)
                ahead[place] = starts.look_ahead
            self.lookahead.assign(ahead)
            self._looking = [asyncio.create_task(self.persist(job)) for job in (self._look, self.lookahead.watch_ends)]
            self._unread = {place: offsets.stop for place, offsets in logs.items()}
            self.reader.resume(*assigned)
        self._joined.set()

    async def _look(self) -> None:
        def deliver(fetched: Fetched) -> None:
            for place, records in fetched.items():
                self._sink.look_ahead(place.partition, _delivered(records))

        while True:
            await self.lookahead.deliver_next(deliver)
            await asyncio.sleep(0)  # a backlog must not starve the other tasks

    async def _deliver(self, fetched: Fetched) -> None:
        # A fetch may hold only a transaction's marker, and the sink starts nothing until it is past the last mark.
        for place in fetched.keys() | (self._unread.keys() & self.reader.assigned):
            # The position is past the marker, so an idle executor shows no lag.
            position = await self.reader.position(place)
            self._sink.feed(place.partition, _delivered(fetched.get(place, ())), position)
            if position >= self._unread.get(place, 0):
                self._unread.pop(place, None)


def _delivered(records: Sequence[KafkaRecord]) -> list[Delivery]:
    return [Delivery(record.offset, record.value, record.headers) for record in records]
