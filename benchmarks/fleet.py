"""Many workers of one tenant, a tenth of which have a call open at a time. It runs on any commit's SDK.

It prints how many bytes it received from the broker while they made their calls.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from typing import Any

from aiokafka.conn import AIOKafkaConnection

from supervisor_stream import Worker

_CALLS_EACH = 3
_RESULT_BYTES = 5_000
received: list[int] = []


def count_what_is_received() -> None:
    handle = AIOKafkaConnection._handle_frame

    def counting(connection: Any, frame: bytes) -> Any:
        received.append(len(frame))
        return handle(connection, frame)

    AIOKafkaConnection._handle_frame = counting


async def main(size: int) -> None:
    slots = asyncio.Semaphore(max(1, size // 10))

    async def work(worker: Worker) -> None:
        for _ in range(_CALLS_EACH):
            async with slots:
                reply = await worker.call("read", {"result_bytes": _RESULT_BYTES}, timeout=120)
            if reply.result != reply.id.ljust(_RESULT_BYTES):
                sys.exit(f"A result did not arrive whole. The call ended as {reply.state}.")

    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(Worker(f"agent-{number}", "tenant-0")) for number in range(size)]
        count_what_is_received()
        await asyncio.gather(*map(work, workers))
        await asyncio.sleep(2)  # those that are behind go on fetching
        print(f"fetched {sum(received)}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
