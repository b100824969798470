"""How fast `audit verify`, `backtest`, `audit export` and `explain` read a long audit log.

    python benchmarks/audit.py [--records 1000000] [--partitions 12] [--broker HOST:PORT]

The real core writes a signed history straight into a local Kafka, in transactions: proposals of which a tenth are
escalated or refused, their reviews and their outcomes. Each command is then timed as a user would run it, in a
process of its own, start-up included. Exits 1 if a target is missed or an answer is wrong.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from supervisor_stream.core import Engine, Input
from supervisor_stream.core.context import Output
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Keyring, PublicKeys
from supervisor_stream.protocol.signatures import Notary, sign_input
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka

POLICY = """\
version: 1
vars: {auto_refund: 1000}
agents:
  "support-*": {scopes: [orders.read, refunds.write]}
actions:
  get_order: {scopes: [orders.read], args: {order: string}}
  refund:
    scopes: [refunds.write]
    args: {customer: string, amount: {type: number, exclusiveMinimum: 0}}
rules:
  - {id: auto-refund-limit, action: refund, when: args.amount > vars.auto_refund, then: escalate, queue: finance}
  - {id: no-test-customers, action: refund, when: "args.customer.startsWith('test-')", then: block}
budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 1000000, window: 24h}
queues:
  finance: {approvals: 1, timeout: 4h}
"""
PROPOSALS_PER_ROUND = 20
ROUND_MS = 10_000
RECORDS_PER_S = 10_000
EXPLAIN_S = 5


class History:
    """One partition's traffic."""

    def __init__(self, connection: Connection, keyring: Keyring, partition: int, partitions: int) -> None:
        self._prefix, self._partition = connection.prefix, partition
        self._keys = {
            topics.PROPOSALS: keyring.issue("worker"),
            topics.COMMANDS: keyring.issue("console"),
            topics.OUTCOMES: keyring.issue("executor"),
        }
        names = (f"tenant-{number}" for number in range(100 * partitions))
        self.tenant = next(name for name in names if topics.home_partition(name, partitions) == partition)
        self._engine = Engine(partition=partition, partitions=partitions, notary=Notary(keyring, connection.prefix))
        self._random = random.Random(partition)
        self._proposed = 0

    def transactions(self, records: int) -> Iterator[list[Output]]:
        now_ms = time.time_ns() // 1_000_000 - (records // PROPOSALS_PER_ROUND) * ROUND_MS
        self._engine.load(parse_policy(POLICY), now_ms)
        inputs: list[Input] = []
        while records > 0:
            now_ms += ROUND_MS
            while self._engine.tick(now_ms):
                pass
            inputs += [self._proposal(now_ms) for _ in range(PROPOSALS_PER_ROUND)]
            self._engine.handle(inputs, now_ms)
            batch = self._engine.take()
            assert not batch.errors, batch.errors
            inputs = [self._answer(record) for record in batch.records if record.verdict in ("approve", "escalate")]
            records -= len(batch.records)
            yield [output for output in batch.outputs if output.topic == topics.AUDIT]

    def _proposal(self, now_ms: int) -> Input:
        self._proposed += 1
        number, roll = self._proposed, self._random.random()
        action = {"name": "get_order", "args": {"order": f"o-{number}"}}
        if roll < 0.5:
            customer = f"{'test' if roll < 0.05 else 'c'}-{number}"
            action = {"name": "refund", "args": {"customer": customer, "amount": 5000 if roll > 0.45 else 50}}
        names = {"id": f"p-{self._partition}-{number}", "agent": f"support-{number % 20}", "run": f"r-{number // 5}"}
        return self._signed(topics.PROPOSALS, names | {"created_at": from_ms(now_ms), "actions": [action]})

    def _answer(self, record: Any) -> Input:
        if record.verdict == "approve":
            outcome = {"id": record.id, "step": 0, "status": "succeeded", "result": {"reference": record.seq}}
            return self._signed(topics.OUTCOMES, outcome)
        review = {"id": f"c-{record.id}", "type": "review", "by": "ana@example.com", "decision": "approve"}
        return self._signed(topics.COMMANDS, review | {"proposal": record.id, "digest": record.digest})

    def _signed(self, topic: str, value: dict[str, Any]) -> Input:
        raw = encode(value | {"tenant": self.tenant})
        traceparent = b"00-%032x-%016x-01" % (self._random.getrandbits(128), self._random.getrandbits(64))
        return Input(
            topic, raw, [*sign_input(self._keys[topic], topic, self._prefix, raw), ("traceparent", traceparent)]
        )


async def fill(connection: Connection, histories: list[History], records: int) -> tuple[int, int]:
    """Returns how many records and bytes were written."""
    topic, count, size_bytes = connection.names.topic(topics.AUDIT), 0, 0
    async with connection.producer(
        transactional_id=f"{connection.prefix}benchmark", max_batch_size=1 << 19
    ) as producer:
        rounds = zip(*(history.transactions(-(-records // len(histories))) for history in histories), strict=False)
        for transactions in rounds:
            async with producer.transaction():
                sends = []
                for outputs in transactions:
                    batch = producer.create_batch()
                    for output in outputs:
                        assert batch.append(timestamp=None, key=output.key, value=output.value, headers=output.headers)
                    sends.append(await producer.send_batch(batch, topic, partition=outputs[0].partition))
                    count, size_bytes = count + len(outputs), size_bytes + sum(len(o.value) for o in outputs)
                await asyncio.gather(*sends)
    return count, size_bytes


def write_history(connection: Connection, keyring: Keyring, records: int, partitions: int) -> tuple[str, int, int]:
    histories = [History(connection, keyring, partition, partitions) for partition in range(partitions)]
    return histories[0].tenant, *asyncio.run(fill(connection, histories, records))


def timed(connection: Connection, *arguments: str | Path) -> tuple[float, float, float, Any]:
    """Seconds, seconds of CPU, peak megabytes, and the JSON printed."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "supervisor_stream", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | connection.env(), stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{printed.decode()[-2000:]}")
    cpu_s = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - started, cpu_s, usage.ru_maxrss / 1024, json.loads(printed or "null")


def measure(connection: Connection, directory: Path, wanted: int, partitions: int) -> bool:
    keyring = Keyring.create()
    keys, policy, export = directory / "public.json", directory / "policy.yaml", directory / "audit.jsonl"
    keys.write_bytes(encode(PublicKeys.of(keyring)))
    policy.write_text(POLICY.replace("auto_refund: 1000", "auto_refund: 5000"))
    create_topics(connection, partitions)
    # In another process, since a command's peak memory would otherwise start from this one's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        tenant, records, size_bytes = pool.submit(write_history, connection, keyring, wanted, partitions).result()
    print(f"{records:,} records, {size_bytes / 1e6:,.0f} MB, {partitions} partitions, {os.cpu_count()} cores")

    def vouched(found: Any) -> bool:
        return found["vouched"] == records

    def compared(found: Any) -> bool:
        return found["records"] == records and found["changed"] > 0

    def told(found: Any) -> bool:
        return len(found["timelines"]) == 1

    fine = True
    for name, arguments, is_right in (
        ("verify", ("audit", "verify", "--public-keys", keys, "--json"), vouched),
        ("backtest", ("backtest", "--policy", policy, "--json"), compared),
        ("explain", ("explain", "p-0-1", "--json"), told),
        ("explain --tenant", ("explain", "p-0-1", "--tenant", tenant, "--json"), told),
        ("export", ("audit", "export", "-o", export), lambda _: export.exists()),
        ("verify, of the export", ("audit", "verify", export, "--public-keys", keys, "--json"), vouched),
        ("backtest, of the export", ("backtest", export, "--policy", policy, "--json"), compared),
    ):
        seconds, cpu_s, megabytes, found = timed(connection, *arguments)
        quick = seconds < EXPLAIN_S if name.startswith("explain") else records / seconds >= RECORDS_PER_S
        remark = "WRONG ANSWER" if not is_right(found) else "" if quick else "MISSED"
        figures = f"{seconds:8.2f} s{cpu_s:8.2f} s of CPU{records / seconds:12,.0f} records/s{megabytes:8,.0f} MB"
        print(f"{name:24}{figures}  {remark}", flush=True)
        fine &= not remark
    return fine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, default=12)
    parser.add_argument("--broker", help="Use this one, and leave the topics on it. Default: a local Kafka.")
    options = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = options.broker or stack.enter_context(LocalKafka(directory / "kafka")).broker
        connection = Connection(broker, f"benchmark-{os.getpid()}.")
        sys.exit(0 if measure(connection, directory, options.records, options.partitions) else 1)


if __name__ == "__main__":
    main()
