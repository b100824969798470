"""Workers and executors built on the SDK, which write down what they did for the checker."""

import asyncio
import json
import logging
import os
import random
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from soak import workload
from supervisor_stream import Executor, Failed, Grant, Unavailable, Worker
from supervisor_stream.protocol.connection import BrokerUnreachable, Connection
from supervisor_stream.protocol.keys import Key

_CALLERS = 4
_PROPOSALS_PER_ACCOUNT = 40


class Journal:
    """One line for each `write` call, so lines from several processes keep their order and survive `kill -9`."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, **entry: Any) -> None:
        os.write(self._file, json.dumps(entry).encode() + b"\n")


def execute(connection: Connection, key: Key, directory: Path) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    journal = Journal(directory / "effects.jsonl")
    executor = Executor(workload.EXECUTOR, connection=connection, key=key, concurrency=256)

    @executor.fallback
    async def act(grant: Grant) -> dict[str, int]:
        luck = zlib.crc32(f"{grant.id}/{grant.step}".encode()) % 1000
        action = {"name": grant.action.name, "args": grant.action.args}
        declined = luck >= 920
        place = {"tenant": grant.tenant, "id": grant.id, "step": grant.step, "key": grant.idempotency_key}
        journal.write(**place, action=action, declined=declined)
        if declined:
            raise Failed("Declined.")
        if luck >= 918:
            raise ConnectionError  # the outcome is `unknown`
        await asyncio.sleep(luck % 20 / 1000)
        return {"amount": max(0, grant.action.args.get("amount", 0) - luck % 3)}

    executor.run_blocking()


def work(connection: Connection, key: Key, directory: Path, tenant: str, seed: int) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    asyncio.run(_work(connection, key, directory / f"worker-{tenant}.jsonl", tenant, seed))


async def _work(connection: Connection, key: Key, path: Path, tenant: str, seed: int) -> None:
    """Like an agent with checkpoints: after a crash, it resumes what it had begun under the same ids."""
    entries = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    ended = {entry["id"] for entry in entries if "heard" in entry}
    begun = [entry for entry in entries if "actions" in entry]
    unfinished = [entry for entry in begun if entry["id"] not in ended]
    journal, count = Journal(path), len(begun)

    def begin() -> dict[str, Any]:
        nonlocal count
        count += 1
        rng = random.Random(f"{seed}/{tenant}/{count}")
        actions = workload.plan(rng, f"own-{count // _PROPOSALS_PER_ACCOUNT}")
        entry = {"id": f"w{count}", "created_at": datetime.now(UTC).isoformat(), "actions": actions}
        journal.write(**entry)
        return entry

    async def keep_calling(worker: Worker) -> None:
        while True:
            entry = unfinished.pop() if unfinished else begin()
            journal.write(tenant=tenant, id=entry["id"], heard=await _see_through(worker, entry))
            await asyncio.sleep(0.5)

    worker = Worker("sdk", tenant, connection=connection, key=key)
    await asyncio.gather(*(keep_calling(worker) for _ in range(_CALLERS)))


async def _see_through(worker: Worker, entry: dict[str, Any]) -> str:
    while True:
        try:
            reply = await worker.propose(entry["actions"], id=entry["id"], created_at=entry["created_at"])
            return (reply if reply.final else await worker.wait(entry["id"])).state
        except Unavailable as error:
            if error.forgotten:
                return "undetermined"
        except BrokerUnreachable:
            await asyncio.sleep(0.5)
