"""The only module that imports Faust.

Faust joins the group, and its sticky assignor gives each processor whole partition numbers: the three inputs and
the changelog of the `state` table. Everything that touches a record is ours, because Faust's `exactly_once`
commits outputs and state apart. Several overrides here are of private hooks; each has a test.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import faust
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from mode import Service

from supervisor_stream.kafka.connection import MAX_INPUT_MESSAGE_BYTES, Connection
from supervisor_stream.kafka.feed import Feed
from supervisor_stream.kafka.reader import Place
from supervisor_stream.protocol import topics

_CRASH_POLL_S = 0.5
# Otherwise these classes would log their starting and stopping under our name.
_log = logging.getLogger("faust")


class _InlineThread(driver.AIOKafkaConsumerThread):
    """Faust's consumer, on the main event loop. A second thread costs milliseconds a verdict, and races with seeks."""

    logger = _log

    async def start(self) -> None:
        await Service.start(self)

    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = fun(*args, **kwargs)
        return await result if isinstance(result, Awaitable) else result

    def _create_worker_consumer(self, transport: Any) -> Any:
        assert isinstance(self.app, _App)
        return self.app.feed.consumer


class _Consumer(driver.Consumer):
    logger = _log

    def _new_consumer_thread(self) -> _InlineThread:
        return _InlineThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    async def commit(self, *args: Any, **kwargs: Any) -> bool:
        """Only a committed checkpoint may move the group's offsets."""
        return False

    async def verify_all_partitions_active(self) -> None:
        """Faust would warn that no record reaches its streams."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Tables(TableManager):
    """Each partition restores itself. Faust's recovery holds all of them closed until the slowest is done,
    and can be started only by a rebalance, not by a failed commit."""

    logger = _log

    async def on_start(self) -> None:
        await self._update_channels()

    async def on_rebalance(self, *args: Any, **kwargs: Any) -> None:
        """Starts no recovery, and so none of Faust's fetching."""


class _Boot(BootStrategy):
    enable_kafka_producer = False
    enable_sensors = False


class _App(faust.App):
    BootStrategy = _Boot
    logger = _log
    feed: Feed

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""


class Group:
    """This process's membership of the processors' group."""

    def __init__(self, connection: Connection, partitions: int, session_timeout_s: float) -> None:
        names = connection.names
        self._app = app = _App(
            names.processor_group,
            broker="kafka://" + connection.broker.split(",")[0],
            loop=asyncio.get_running_loop(),
            TableManager=_Tables,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            broker_commit_interval=3600,
        )
        app.Table("state", partitions=partitions, key_type=bytes, value_type=bytes)
        # Faust holds its topics weakly.
        self._inputs = app.topic(*map(names.topic, topics.INPUTS))
        app.topics.add(self._inputs)
        session_timeout_ms = int(session_timeout_s * 1000)
        self.feed = app.feed = Feed(
            connection,
            names.processor_group,
            partition_assignment_strategy=[app.assignor],
            session_timeout_ms=session_timeout_ms,
            rebalance_timeout_ms=2 * session_timeout_ms,
            request_timeout_ms=max(30_000, 3 * session_timeout_ms),
            # The others learn of a clean stop from their next heartbeat.
            heartbeat_interval_ms=min(500, session_timeout_ms // 4),
            max_partition_fetch_bytes=MAX_INPUT_MESSAGE_BYTES,
            fetch_max_bytes=8 * MAX_INPUT_MESSAGE_BYTES,
            consumer_timeout_ms=1_000,
            metadata_max_age_ms=10_000,
        )

    async def join(self, on_revoked: Callable[[], Awaitable[None]], on_assigned: Callable[[set[Place]], None]) -> None:
        async def revoked(*_: Any, **__: Any) -> None:
            await on_revoked()

        async def assigned(app: Any, /, *places: Any, **_: Any) -> None:
            on_assigned(set(map(self.feed.place_of, places[0])))

        self._app.on_partitions_revoked.connect(revoked)
        self._app.on_partitions_assigned.connect(assigned)
        await self._app.start()

    async def watch(self) -> None:
        """Raises when Faust has crashed. It would go on looking alive."""
        while not self._app.crashed:
            await asyncio.sleep(_CRASH_POLL_S)
        raise self._app.crash_reason or RuntimeError("Faust has crashed")
