"""How soon the console is ready, how fast its pages answer, and how much memory it takes.

    python benchmarks/console.py [--escalations 10000] [--decisions 1000000] [--partitions 12]

The real core writes the state changelog and `audit` straight into a local Kafka, in transactions. Every past
proposal is still remembered and nothing is compacted, so most are in the changelog twice: granted, then finished.
The real `console` command then starts in a process of its own, and is timed from launch to `/readyz`.
Its `spend` is checked against a sum that is kept while the history is written.
Exits 1 if a target is missed or an answer is wrong.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from supervisor_stream.console.pages.render import pack
from supervisor_stream.core import Batch, Engine, Input
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.console.deployment import Api, Browser, ConsoleDeployment
from tests.console.issuer import Issuer, console_process

POLICY = """\
version: 1
retention: 24h
actions:
  get_order: {args: {order: string}}
  refund: {args: {customer: string, amount: number}}
rules:
  - id: auto-refund-limit
    action: refund
    when: args.amount > 1000
    then: escalate
    queue: finance
    reason: A refund of ${args.amount} USD is over the automatic limit of 1000.
  - {id: no-test-customers, action: refund, when: "args.customer.startsWith('test-')", then: block}
budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, per: [agent], limit: 100000000, window: 24h}
stop: {max_steps: 100}
queues:
  finance: {reviewers: ["group:finance"], timeout: 24h}
"""
PROPOSALS_PER_TRANSACTION = 200
HISTORY_MS = 3_600_000
REQUESTS = 20
READY_S, PAGE_MS, MEMORY_MB, SPEND_S = 30, 300, 500, 15
REFUND = 50


def proposal(tenant: str, number: int, escalated: bool, roll: float) -> Input:
    action: dict[str, Any] = {"name": "get_order", "args": {"order": f"o-{number}"}}
    if escalated or roll < 0.5:
        customer = f"{'test' if roll < 0.05 and not escalated else 'c'}-{number}"
        action = {"name": "refund", "args": {"customer": customer, "amount": 5000 if escalated else REFUND}}
    names = {"id": f"p-{number}", "tenant": tenant, "agent": f"support-{number % 20}", "run": f"ticket-{number // 5}"}
    return Input(topics.PROPOSALS, encode(names | {"intent": f"Help with order {number}", "actions": [action]}))


def history(partition: int, partitions: int, escalations: int, decisions: int) -> Iterator[Batch]:
    """One tenant's last hour, with the escalations scattered through it."""
    names = (f"tenant-{number}" for number in range(100 * partitions))
    tenant = next(name for name in names if topics.home_partition(name, partitions) == partition)
    total, rolls = escalations + decisions, random.Random(partition)
    escalated = set(rolls.sample(range(total), escalations))
    engine, start_ms = Engine(partition=partition, partitions=partitions), time.time_ns() // 1_000_000 - HISTORY_MS
    engine.load(parse_policy(POLICY), start_ms)
    outcomes: list[Input] = []
    for first in range(0, total + PROPOSALS_PER_TRANSACTION, PROPOSALS_PER_TRANSACTION):
        numbers = range(first, min(first + PROPOSALS_PER_TRANSACTION, total))
        proposals = [proposal(tenant, number, number in escalated, rolls.random()) for number in numbers]
        engine.handle(outcomes + proposals, start_ms + HISTORY_MS * min(first, total) // max(total, 1))
        yield (batch := engine.take())
        assert not batch.errors, batch.errors
        done = {"tenant": tenant, "step": 0, "status": "succeeded", "result": {"ok": True}}
        outcomes = [
            Input(topics.OUTCOMES, encode(done | {"id": r.id})) for r in batch.records if r.verdict == "approve"
        ]


async def fill(connection: Connection, partitions: int, escalations: int, decisions: int) -> Counter[str]:
    """Returns how many records the changelog and audit have, and what the refunds cost."""
    written = Counter[str]()
    async with connection.producer(transactional_id="benchmark", max_batch_size=1_000_000) as producer:
        for partition in range(partitions):
            shares = (len(range(partition, count, partitions)) for count in (escalations, decisions))
            for batch in history(partition, partitions, *shares):
                audit = [(output.key, output.value) for output in batch.outputs if output.topic == topics.AUDIT]
                refunds = sum(r.verdict == "approve" and r.action == "refund" for r in batch.records)
                written.update(changelog=len(batch.changes), audit=len(audit), spent=REFUND * refunds)
                async with producer.transaction():
                    sends = []
                    for topic, pairs in ((topics.CHANGELOG, batch.changes.items()), (topics.AUDIT, audit)):
                        packed = producer.create_batch()
                        for key, value in pairs:
                            assert packed.append(timestamp=None, key=key, value=value)
                        if pairs:
                            sends.append(await producer.send_batch(packed, topic, partition=partition))
                    await asyncio.gather(*sends)
    return written


def time_requests(http: httpx.Client, address: str) -> float:
    """Prints the median and the slowest, and returns the slowest, in milliseconds."""
    times_ms = []
    for _ in range(REQUESTS):
        started = time.perf_counter()
        http.get(address).raise_for_status()
        times_ms.append(1_000 * (time.perf_counter() - started))
    print(f"{address[:44]:<44} median {statistics.median(times_ms):6.1f} ms, slowest {max(times_ms):6.1f} ms")
    return max(times_ms)


def peak_memory_mb(pid: int) -> float:
    """Outside Linux, only the present size is known."""
    status = Path(f"/proc/{pid}/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return psutil.Process(pid).memory_info().rss / 1e6


def time_spend(url: str, token: str) -> tuple[float, int]:
    """The real command, over everything. It is run again for as long as the console is still adding up audit."""
    command = [sys.executable, "-m", "supervisor_stream", "spend", "--period=all", "--by=day,tenant,agent", "--json"]
    environment, started = os.environ | {"SUPERVISOR_CONSOLE_URL": url, "SUPERVISOR_TOKEN": token}, time.perf_counter()
    while "added up" in (ran := subprocess.run(command, env=environment, capture_output=True, text=True)).stderr:
        pass
    assert ran.returncode == 0, ran.stderr
    return time.perf_counter() - started, sum(row["charged"] for row in json.loads(ran.stdout)["rows"])


def operators_pages(tenant: str) -> list[str]:
    key = pack({"tenant": tenant, "budget": "daily-refunds", "key": ["support-1"]})
    reports = ["/rules?period=all", "/spend?period=all", "/spend?by=tenant,agent", "/spend?by=day,agent&format=csv"]
    of_one = [f"/agent?tenant={tenant}&agent=support-1", f"/budget?target={key}", "/decisions?rule=no-test-customers"]
    return ["/policy", "/forget", "/agents", "/budgets", *reports, *of_one]


def measure(connection: Connection, directory: Path, escalations: int, spent: int) -> bool:
    with Issuer() as issuer:
        started = time.perf_counter()
        with console_process(ConsoleDeployment(connection), issuer.url, directory) as console:
            ready_s, cpu_s = time.perf_counter() - started, sum(psutil.Process(console.pid).cpu_times()[:2])
            print(f"ready in {ready_s:.1f} s, of which {cpu_s:.1f} s on a core (target: {READY_S} s)")
            cold_s, _ = time_spend(console.url, issuer.token("root"))
            cpu_s = sum(psutil.Process(console.pid).cpu_times()[:2]) - cpu_s
            spend_s, reported = time_spend(console.url, issuer.token("root"))
            print(f"spend answered {cold_s:.1f} s after that, of which {cpu_s:.1f} s on a core adding up audit")
            print(f"spend then takes {spend_s:.1f} s (target: {SPEND_S} s), and reports {reported:,} of {spent:,}")
            http = Browser(console.url).open("/").press("Continue", {"user": "ana"}).browser.http
            inbox = Api(console.url, issuer.token("ana")).get("/escalations")
            inbox_ms = max(time_requests(http, address) for address in ("/", "/?mine=true", "/?q=order+77"))
            first = inbox["items"][0]["url"].removeprefix(console.url)
            for address in (first, "/decisions", "/decisions?q=test-customers"):
                time_requests(http, address)
            http = Browser(console.url).open("/").press("Continue", {"user": "root"}).browser.http
            page_ms = max(time_requests(http, address) for address in operators_pages(inbox["items"][0]["tenant"]))
            memory_mb = peak_memory_mb(console.pid)
    print(f"slowest inbox {inbox_ms:.0f} ms (target: {PAGE_MS} ms); it lists {inbox['total']:,} escalations")
    print(f"slowest of an operator's pages {page_ms:.0f} ms (target: {PAGE_MS} ms)")
    print(f"peak memory {memory_mb:.0f} MB (target: {MEMORY_MB} MB)")
    fast = ready_s < READY_S and max(inbox_ms, page_ms) < PAGE_MS and spend_s < SPEND_S
    return inbox["total"] == escalations and reported == spent and fast and memory_mb < MEMORY_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--escalations", type=int, default=10_000)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, default=12)
    options = parser.parse_args()
    settings = {"log.cleaner.backoff.ms": 86_400_000}
    with (
        tempfile.TemporaryDirectory() as name,
        LocalKafka(Path(name) / "kafka", properties=settings, full_speed=True) as kafka,
    ):
        create_topics(connection := Connection(kafka.broker), options.partitions)
        written = asyncio.run(fill(connection, options.partitions, options.escalations, options.decisions))
        print(
            f"{options.escalations:,} open escalations, {options.decisions:,} past decisions, "
            f"{written['changelog']:,} changelog and {written['audit']:,} audit records, "
            f"{options.partitions} partitions, {os.cpu_count()} cores"
        )
        fine = measure(connection, Path(name), options.escalations, written["spent"])
    sys.exit(0 if fine else 1)


if __name__ == "__main__":
    main()
