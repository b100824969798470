"""Workers and executors built on the SDK, which write down what they did for the checker."""

import asyncio
import json
import logging
import random
import time
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from supervisor_stream import Executor, Failed, Grant, Reply, Unavailable, Worker
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol.keys import Key
from tests.soak import workload
from tests.soak.checker import digest
from tests.soak.journal import Journal

_CALLERS = 4
_PROPOSALS_PER_ACCOUNT = 40
# A handler that is still there this long after its timeout was never cancelled.
_OVERRUN_S = 5


def execute(connection: Connection, key: Key, directory: Path) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    journal, overruns = Journal(directory / "effects.jsonl"), Journal(directory / "overruns.jsonl")
    executor = Executor(workload.EXECUTOR, connection=connection, key=key, concurrency=workload.CONCURRENCY)

    def begin(grant: Grant, ending: str, result: Any = None) -> None:
        action = {"name": grant.action.name, "args": grant.action.args}
        place = {"tenant": grant.tenant, "id": grant.id, "step": grant.step, "key": grant.idempotency_key}
        journal.write(**place, agent=grant.agent, action=action, ending=ending, fact=grant.fact, result=digest(result))

    @executor.action("print")
    def jam(grant: Grant) -> None:
        """A thread cannot be cancelled, so this one reports late."""
        begin(grant, "succeeded")
        time.sleep(2 * workload.TIMEOUT_S)

    @executor.fallback
    async def act(grant: Grant) -> dict[str, Any]:
        if grant.agent == workload.STUCK_AGENT:
            begin(grant, "unknown")
            await asyncio.sleep(workload.TIMEOUT_S + _OVERRUN_S)
            overruns.write(tenant=grant.tenant, id=grant.id)
            raise ConnectionError
        luck = zlib.crc32((grant.idempotency_key if grant.fact else f"{grant.id}/{grant.step}").encode()) % 1000
        result = _result(grant, luck)
        begin(grant, "failed" if luck >= 920 else "succeeded", result)
        if luck >= 920:
            raise Failed(f"Declined: {grant.args}")
        if luck >= 918:
            raise ConnectionError  # the outcome is `unknown`
        await asyncio.sleep(0.25 if grant.agent == workload.SLOW_AGENT else luck % 20 / 1000)
        return result

    executor.run_blocking()


def _result(grant: Grant, luck: int) -> dict[str, Any]:
    args = grant.action.args
    match grant.action.name:
        case "get_order":
            return workload.order(args["id"], luck)
        case "log_in":
            return {"echo": f"Welcome, {args['password']}", "token": f"ghp_{workload.CANARY}{luck:026}"}
        case "export":
            return {"rows": [f"{grant.id} {number:090}" for number in range(args["size"] // 100)]}
    return {"amount": max(0, args.get("amount", 0) - luck % 3)}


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
        account = f"own-{count // _PROPOSALS_PER_ACCOUNT}"
        actions = workload.plan(rng, account) if count % 20 else workload.export(rng)
        entry = {"id": f"w{count}", "created_at": datetime.now(UTC).isoformat(), "actions": actions}
        journal.write(**entry)
        return entry

    async def keep_calling(worker: Worker) -> None:
        while True:
            entry = unfinished.pop() if unfinished else begin()
            # Asked for again, a large result is fetched from where it was first written.
            for _ in range(2 if entry["actions"][0]["name"] == "export" else 1):
                reply = await _see_through(worker, entry)
                results = {r.step: digest(r.result) for r in reply.results if r.status == "succeeded"} if reply else {}
                heard = reply.state if reply else "undetermined"
                journal.write(tenant=tenant, id=entry["id"], heard=heard, results=results)
            await asyncio.sleep(0.5)

    worker = Worker("sdk", tenant, connection=connection, key=key, patience=workload.PATIENCE_S)
    await asyncio.gather(*(keep_calling(worker) for _ in range(_CALLERS)))


async def _see_through(worker: Worker, entry: dict[str, Any]) -> Reply | None:
    while True:
        try:
            reply = await worker.propose(entry["actions"], id=entry["id"], created_at=entry["created_at"])
            return reply if reply.final else await worker.wait(entry["id"])
        except Unavailable as error:
            if error.forgotten:
                return None
        except BrokerUnreachable:
            await asyncio.sleep(0.5)
