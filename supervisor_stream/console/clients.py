"""Kafka clients that always close, even when their start failed or their broker is gone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka.errors import KafkaError

_STOP_TIMEOUT_S = 3


@asynccontextmanager
async def running(client: Any) -> AsyncIterator[Any]:
    try:
        await client.start()
        yield client
    finally:
        # In a task of its own, because aiokafka's `stop` can let the cancellation of its own tasks escape.
        stopping = asyncio.create_task(_stop(client))
        await asyncio.wait([stopping], timeout=_STOP_TIMEOUT_S)
        stopping.cancel()


async def _stop(client: Any) -> None:
    with suppress(KafkaError):
        await client.stop()
