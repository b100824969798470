"""Stands where the processor would, so that a test can choose exactly which grants an executor meets."""

import asyncio
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from supervisor_stream import Action, Executor, Grant
from supervisor_stream.kafka.admin import connect
from supervisor_stream.protocol import codec, keys, topics
from supervisor_stream.protocol.signatures import Notary
from tests.support.kafka import Record, produce_all, read


def grant(id, action="refund", args=None, *, run=None, executor="payments", tenant="acme", ttl_s=300, at=None, **more):
    at = at or datetime.now(UTC)
    return Grant(
        id=id,
        tenant=tenant,
        agent="support-7",
        run=run or id,
        verdict="approve",
        reason="",
        findings=[],
        policy="sha256:0",
        decided_at=at,
        action=Action(name=action, args=args or {}),
        step=0,
        executor=executor,
        idempotency_key=f"key-{id}",
        expires_at=at + timedelta(seconds=ttl_s),
        **{"timeout_ms": 60_000} | more,
    )


def recall(*grants):
    last, recalled = grants[-1], [each.idempotency_key for each in grants]
    times = {"decided_at": last.decided_at, "expires_at": last.expires_at}
    return {"executor": "", "recalled": recalled, "reason": "Halted by ana."} | times


def echo(group, executor="payments", partition=0):
    fields = {"executor": "", "joined": executor, "group": group, "id": "j", "partition": partition}
    return fields | {"decided_at": datetime.now(UTC)}


def without_joins(records):
    return [record for record in records if "join" not in record.json]


async def until(condition, timeout_s=45):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {condition}"
        await asyncio.sleep(0.01)


class Office:
    def __init__(self, connection, directory, keyring=None):
        self.connection, self.keyring = connection, keyring or keys.Keyring.create()
        self.key_file, self.ledger_file = directory / "executor.key", directory / "ledger"
        keys.save(self.keyring.issue("executor", names=("payments",)), self.key_file)
        self.ledger_file.touch()
        self.processes = []

    def executor(self, **options):
        return Executor("payments", connection=self.connection, **{"key": self.key_file} | options)

    def record(self, grant, keyring=None, **headers):
        value, key = codec.encode(grant), f"{grant.tenant}/{grant.run}".encode()
        signed = Notary(keyring or self.keyring, self.connection.prefix).sign(topics.APPROVED, value)
        return Record(value, key, dict(signed) | headers, topics.run_partition(key, 4))

    def notice(self, notice, partition):
        value = codec.encode(notice)
        signed = Notary(self.keyring, self.connection.prefix).sign(topics.APPROVED, value)
        return Record(value, None, dict(signed), partition)

    def recall(self, *grants):
        """They must share a partition."""
        return self.notice(recall(*grants), self.record(grants[0]).partition)

    async def issue(self, *grants):
        records = [self.record(each) if isinstance(each, Grant) else each for each in grants]
        await asyncio.to_thread(produce_all, self.connection, topics.APPROVED, records)

    async def outcome_records(self, count=None):
        enough = count and (lambda records: len(without_joins(records)) >= count)
        return without_joins(await asyncio.to_thread(read, self.connection, topics.OUTCOMES, until=enough))

    async def statuses(self, count=None):
        return sorted((record.json["id"], record.json["status"]) for record in await self.outcome_records(count))

    def delete_group(self):
        admin = connect(self.connection)
        [deleted] = admin.delete_consumer_groups([self.connection.names.executor_group("payments")]).values()
        deleted.result()

    def spawn(self, *arguments):
        """An executor in a process of its own, which writes the idempotency key of each effect to the ledger."""
        environment = os.environ | self.connection.env() | {"SUPERVISOR_EXECUTOR_KEY": str(self.key_file)}
        script = Path(__file__).with_name("ledger_executor.py")
        self.processes.append(subprocess.Popen([sys.executable, script, self.ledger_file, *arguments], env=environment))
        return self.processes[-1]

    @property
    def ledger(self):
        return self.ledger_file.read_text().split()

    def kill_executors(self):
        for process in self.processes:
            process.kill()
            process.wait()
