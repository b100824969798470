"""How fast a reviewer gets through a full inbox.

    python benchmarks/inbox.py [--escalations 10000] [--partitions 12]

A real processor escalates the proposals, and the real `console` command serves the pages. It times the grouped inbox,
a step through the queue, and approving 100 at once, from pressing the button to the page of answers.
Exits 1 if a target is missed or an answer is wrong.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.console.deployment import Api, Browser, ConsoleDeployment, Document
from tests.console.issuer import Issuer, console_process
from tests.support.kafka import Record, produce_all, wait_until

POLICY = """\
version: 1
actions:
  refund: {args: {customer: string, amount: number}}
  credit: {args: {customer: string, amount: number}}
rules:
  - {id: over-the-limit, when: args.amount > 1000, then: escalate, queue: finance, reason: "${args.amount} is a lot."}
budgets:
  - {id: daily, cost: args.amount, per: [agent], limit: 100000000, window: 24h}
queues:
  finance: {reviewers: ["group:finance"], timeout: 24h}
"""
TENANTS, AGENTS = 12, 20
REQUESTS, ROUNDS, AT_ONCE = 20, 5, 100
GROUPED_MS, BULK_MS = 300, 2_000


def escalate(deployment: ConsoleDeployment, numbers: range) -> None:
    records = []
    for number in numbers:
        tenant, name = f"tenant-{number % TENANTS}", "refund" if number % 7 else "credit"
        proposal = {"id": f"p-{number}", "tenant": tenant, "agent": f"support-{number // TENANTS % AGENTS}"}
        action = {"name": name, "args": {"customer": f"c-{number}", "amount": 1_001 + number % 500}}
        raw = encode(proposal | {"intent": f"Order {number}", "created_at": datetime.now(UTC), "actions": [action]})
        records.append(Record(raw, tenant, deployment.sign(topics.PROPOSALS, raw), deployment.home(tenant)))
    produce_all(deployment.connection, topics.PROPOSALS, records)


def timed(times_ms: list[float], request: Callable[..., Document], *arguments: Any) -> Document:
    """Only until the whole page has come: reading its HTML is the browser's work."""
    page = request(*arguments)
    page.response.raise_for_status()
    times_ms.append(1_000 * sum(one.elapsed.total_seconds() for one in (*page.response.history, page.response)))
    return page


def measure(deployment: ConsoleDeployment, browser: Browser, api: Api, escalations: int) -> bool:
    times_ms: dict[str, list[float]] = {
        name: [] for name in ("grouped inbox", "answer, and open the next", f"show {AT_ONCE}", f"approve {AT_ONCE}")
    }
    grouped, stepping, showing, approving = times_ms.values()
    proposed, right = 0, True

    def fill() -> None:
        nonlocal proposed
        lacking = escalations - api.get("/escalations", limit=1)["total"]
        escalate(deployment, range(proposed, proposed := proposed + lacking))
        wait_until(lambda: api.get("/escalations", limit=1)["total"] == escalations, 300, interval_s=0.5)

    for _ in range(ROUNDS):
        fill()
        selection = timed(showing, browser.open, "/selection")
        right &= f"Approved {AT_ONCE} of {AT_ONCE}." in timed(approving, selection.press, "Approve these").text
    fill()
    for _ in range(REQUESTS):
        timed(grouped, browser.open, "/?by=agent,action,rule&mine=true")
    page = browser.open("/queue")
    for number in range(REQUESTS):
        page = timed(stepping, page.press, "Approve")
        right &= f"{number + 2} of {escalations:,}" in page.text

    for name, times in times_ms.items():
        print(f"{name:<28} median {statistics.median(times):7.1f} ms, slowest {max(times):7.1f} ms")
    print(f"targets: grouped inbox {GROUPED_MS} ms, approve {AT_ONCE} {BULK_MS:,} ms; answers are right: {right}")
    return right and max(grouped) < GROUPED_MS and max(approving) < BULK_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--escalations", type=int, default=10_000)
    parser.add_argument("--partitions", type=int, default=12)
    options = parser.parse_args()
    if options.escalations < AT_ONCE:
        parser.error(f"--escalations must be at least {AT_ONCE}")
    print(f"{options.escalations:,} open escalations, {options.partitions} partitions, {os.cpu_count()} cores")
    with (
        tempfile.TemporaryDirectory() as name,
        LocalKafka(Path(name) / "kafka", full_speed=True) as kafka,
        ConsoleDeployment.running(kafka.broker, "", POLICY, Path(name), options.partitions) as deployment,
        Issuer() as issuer,
        console_process(deployment, issuer.url, Path(name)) as console,
    ):
        browser = Browser(console.url).open("/").press("Continue", {"user": "ana"}).browser
        fine = measure(deployment, browser, Api(console.url, issuer.token("ana")), options.escalations)
    sys.exit(0 if fine else 1)


if __name__ == "__main__":
    main()
