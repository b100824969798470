"""Kafka clients that always close, even when their start failed or their broker is gone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

_STOP_TIMEOUT_S = 3


@asynccontextmanager
async def running(client: Any) -> AsyncIterator[Any]:
    try:
        await client.start()
        yield client
    finally:
        # In a task of its own, so that its failure or cancellation is not taken for the caller's.
        stopping = asyncio.create_task(_stop(client))
        await asyncio.wait([stopping], timeout=_STOP_TIMEOUT_S)
        stopping.cancel()


async def _stop(client: Any) -> None:
    try:
        with suppress(KafkaError):
            await client.stop()
    finally:
        # With the broker gone, aiokafka's `stop` trips over a cancelled fetch and leaves its connections retrying.
        await (client.client if isinstance(client, AIOKafkaProducer) else client._client).close()
