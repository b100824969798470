"""While a program is imported only to list its tools, its workers and executors need no settings and reach nothing."""

from contextvars import ContextVar
from typing import Any, NoReturn

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.sdk.kafka import KafkaTransport

describing = ContextVar("describing", default=False)


class NotStarted(BaseException):
    """Ends such an import where the program would connect."""


class Unreached(KafkaTransport):
    def __init__(self) -> None:
        super().__init__(Connection("never-reached.invalid:9092"), None, None)

    async def open_worker(self, *_: Any, **__: Any) -> NoReturn:
        raise NotStarted

    def now_ms(self) -> NoReturn:
        """A call begins by asking for the broker's time, and connects only later, in a task of its own."""
        raise NotStarted
