"""A worker and an executor that either release can run: `clients.py work|execute DIRECTORY`."""

import asyncio
import signal
import sys
import uuid
from pathlib import Path

from supervisor_stream import Executor, Worker

role, directory = sys.argv[1], Path(sys.argv[2])


def write(journal, *words):
    with (directory / journal).open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


async def work():
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)

    async def keep_calling():
        while not stopping.is_set():
            write("sent", id := str(uuid.uuid4()))
            reply = await worker.call("pay", {"size": 6_000 if id < "2" else 1}, id=id)
            write("heard", id, reply.ok and reply.results[0].result == "x" * reply.actions[0].args["size"])
            await asyncio.sleep(0.1)

    async with Worker("clerk", "acme", patience=120) as worker:
        await asyncio.gather(*(keep_calling() for _ in range(4)))


def pay(grant):
    write("ran", grant.id)
    return "x" * grant.args["size"]


if role == "work":
    asyncio.run(work())
else:
    executor = Executor("payments")
    executor.fallback(pay)
    executor.run_blocking()
