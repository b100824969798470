"""The private seam between the SDK's logic and Kafka, so that the same logic can also run in memory.

Links raise only `SupervisorError`, and of those only `BrokerUnreachable` is worth retrying.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.records import ReplyParts

NOTICE = b'"executor":""'
"""What recalls and echoes have, and grants need not. The processor writes no spaces."""

OnFailure = Callable[[SupervisorError], None]
"""Told when a link has stopped reading for good."""


class Delivery(NamedTuple):
    """One record of `approved`."""

    offset: int
    value: bytes | None
    headers: Headers


class Commit(NamedTuple):
    """What a consumer group stores for one partition."""

    offset: int
    metadata: str


class Starts(NamedTuple):
    """Where to begin reading a partition."""

    feed: int
    look_ahead: int


class GrantSink(Protocol):
    """What an executor's link delivers to."""

    def assign(self, partition: int, committed: Commit | None, start: int, end: int) -> Starts:
        """Take on a partition whose log runs from `start` to `end`."""

    def feed(self, partition: int, deliveries: Sequence[Delivery], position: int) -> None:
        """Take the next records. `position` is the offset that will be read after them."""

    def look_ahead(self, partition: int, deliveries: Sequence[Delivery]) -> None:
        """Take the next records of a second reading, which is never paused.

        It may include aborted ones, and leave out those without `NOTICE`.
        """

    async def revoke(self) -> None:
        """Give up every partition. The link must still accept commits until this returns."""


class Link(Protocol):
    async def send(self, topic: str, tenant: str, value: bytes, headers: Headers) -> None:
        """Write to the tenant's home partition of `topic` (a short name), and wait until that is acknowledged."""

    async def close(self) -> None: ...


class ReplyLink(Link, Protocol):
    """A worker's. It reads `replies` from each `send` until the next `rest`."""

    @property
    def reply_to(self) -> int:
        """Its own partition, which it reads besides the tenant's."""

    def rest(self) -> None: ...

    async def fetch(self, where: ReplyParts) -> dict[int, bytes]:
        """Those of a result's parts that are still there, by number."""


class ExecutorLink(Link, Protocol):
    @property
    def partitions(self) -> int: ...

    @property
    def connected(self) -> bool:
        """Whether it is in touch with its group."""

    async def join(self, sink: GrantSink) -> None:
        """Start delivering. Returns once the first partitions, if any, are assigned."""

    async def commit(self, commits: Mapping[int, Commit]) -> bool:
        """True only if these were certainly stored, under the assignment that the sink holds."""

    def is_current(self, partition: int) -> bool:
        """Whether `look_ahead` has been given all that was written a second ago."""

    def pause(self, partition: int, paused: bool) -> None: ...

    async def leave(self) -> None:
        """Stop delivering. Sending goes on until `close`."""


class Transport(Protocol):
    @property
    def prefix(self) -> str: ...

    @property
    def knows_time(self) -> bool:
        """True once any `send` has returned. Until then `now_ms` is only the machine's own time."""

    def now_ms(self) -> int:
        """The broker's time, which goes into records and which grants expire by. Timeouts use the event loop's."""

    async def open_worker(self, tenant: str, on_reply: Callable[[bytes], None], on_failure: OnFailure) -> ReplyLink: ...

    async def open_executor(self, name: str, on_failure: OnFailure) -> ExecutorLink: ...
