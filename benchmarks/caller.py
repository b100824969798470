"""Workers that make a round of calls at each SIGUSR1, and say when it is done. It runs on any commit's SDK.

Arguments: a JSON file of calls, the calls in a round, the calls that a worker has open, and each worker's tenant.
"""

import asyncio
import itertools
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from supervisor_stream import Worker


async def keep_calling(worker: Worker, calls: Iterator[dict[str, Any]]) -> None:
    for call in calls:
        reply = await worker.call(call["name"], call["args"], timeout=120)
        if not reply.ok or reply.result != reply.id:
            sys.exit(f"A call of {call['name']} should have been executed, and ended as {reply.state}.")


async def serve(recorded: list[dict[str, Any]], how_many: int, open_calls: int, tenants: list[str]) -> None:
    asked, endless = asyncio.Event(), itertools.cycle(recorded)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, asked.set)
    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(Worker("agent-0", tenant)) for tenant in tenants]
        for done in itertools.count():
            print(f"done {done}", flush=True)
            await asked.wait()
            asked.clear()
            calls = itertools.islice(endless, how_many)
            await asyncio.gather(*(keep_calling(worker, calls) for worker in workers for _ in range(open_calls)))


if __name__ == "__main__":
    asyncio.run(serve(json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]))
