"""The limit: plain aiokafka copies every input to each output, in transactions. Arguments: BROKER INPUT OUTPUT..."""

import asyncio
import gc
import sys
from collections.abc import Iterator
from typing import Any

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.producer import sender

_TRANSACTION_INPUTS = 4_000
_RECORD_BATCH_BYTES = 512 * 1024

# As in the processor: aiokafka would wait 20 ms when one transaction follows another closely.
sender.BACKOFF_OVERRIDE = 0.001


def _pack(producer: AIOKafkaProducer, records: list[Any]) -> Iterator[Any]:
    batch = producer.create_batch()
    for record in records:
        if batch.append(timestamp=None, key=record.key, value=record.value, headers=[]) is None:
            yield batch
            batch = producer.create_batch()
            batch.append(timestamp=None, key=record.key, value=record.value, headers=[])
    yield batch


async def copy(broker: str, source: str, *outputs: str) -> None:
    consumer = AIOKafkaConsumer(
        source, bootstrap_servers=broker, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=broker,
        transactional_id=f"{source}-copy",
        max_batch_size=_RECORD_BATCH_BYTES,
        retry_backoff_ms=1,
    )
    async with consumer, producer:
        gc.freeze()
        print("copying", flush=True)
        while True:
            if fetched := await consumer.getmany(timeout_ms=1_000, max_records=_TRANSACTION_INPUTS):
                async with producer.transaction():
                    sends = [
                        await producer.send_batch(batch, output, partition=place.partition)
                        for place, records in fetched.items()
                        for output in outputs
                        for batch in _pack(producer, records)
                    ]
                    await asyncio.gather(*sends)


if __name__ == "__main__":
    uvloop.run(copy(*sys.argv[1:]))
