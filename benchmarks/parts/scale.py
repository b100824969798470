"""How throughput changes with the size of the state, and with partitions and processes."""

from contextlib import AsyncExitStack
from typing import Any

from benchmarks import seeding
from benchmarks.bench import Bench
from benchmarks.contender import turns
from benchmarks.processor import TENANTS, processor
from benchmarks.referee import Referee
from benchmarks.results import Table, spell
from benchmarks.workload import POLICY, tenant_names

GROWN = {
    **dict.fromkeys(("tenants", "budget_keys", "open_holds", "remembered_ids"), "baseline"),
    "remembered_targets": "few_targets",
}
"""Each case, and the one that it is ten times of."""
_WITH_TARGETS = POLICY.replace(
    '  "*": {}\n\nrules:\n',
    """  payees: {remember_result: {payees: result}}
  "*": {targets: {payees: "'payee-7@example.com'"}}
memory: {payees: {per: [tenant], ttl: 1d}}
rules:
""",
)
_LAYOUTS = ((1, 1, TENANTS), (4, 1, TENANTS), (12, 1, TENANTS), (4, 2, TENANTS), (12, 2, TENANTS), (4, 2, 1))
"""Partitions, processes and tenants."""


async def growth(bench: Bench) -> None:
    """Ten times the tenants, budget keys, open holds, remembered ids or targets, in turns with a baseline."""
    rounds, backlog = bench.size.few_rounds, bench.size.backlog // 2
    # The baseline starts empty and gains an id, and at most one hold, with each proposal that it is given.
    many, tenants = 10 * backlog * rounds, tenant_names(TENANTS, 1)
    holding, remembering = Referee(POLICY), Referee(POLICY)
    held = seeding.hold(holding, bench.calls, tenants, many)
    remembered, _ = seeding.remember(remembering, bench.calls, tenants, many)
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "baseline": (f"{TENANTS} tenants, {10 * TENANTS} agents with a budget key each, starting empty", {}),
        "tenants": (f"{10 * TENANTS} tenants", {"tenants": 10 * TENANTS, "agents": 1}),
        "budget_keys": (f"{100 * TENANTS:,} agents", {"agents": 100}),
        "open_holds": (f"Starting with {many:,} open holds", {"referee": holding, "state": held}),
        "remembered_ids": (f"Starting with {many:,} remembered ids", {"referee": remembering, "state": remembered}),
    }
    for name, how_many in (("few_targets", 100), ("remembered_targets", 1_000)):
        known = seeding.know_payees(referee := Referee(_WITH_TARGETS), tenants, how_many)
        options = {"policy": _WITH_TARGETS, "referee": referee, "state": known}
        cases[name] = f"Each call has a target, among {how_many:,} that its tenant remembers", options
    async with AsyncExitStack() as stack:
        running = {}
        for name, (_, options) in cases.items():
            running[name] = contender = await stack.enter_async_context(processor(bench, partitions=1, **options))
            contender.backlog = backlog
            await contender.warm_up()
        for name, contender in turns(running, rounds):
            bench.results.add(f"growth.{name}", **await contender.throughput())
    spread = bench.results.spread
    rows = [[text, spread(f"growth.{n}.per_s"), spread(f"growth.{n}.cpu_us")] for n, (text, _) in cases.items()]
    bench.results.tables.append(Table("Growth, on one partition", ["Case", "Verdicts a second", "CPU µs each"], rows))


async def scaling(bench: Bench) -> None:
    """Throughput by partitions and processes, and the ceiling for one tenant."""
    results, rows = bench.results, []
    for partitions, processes, tenants in _LAYOUTS:
        name = f"scaling.{partitions}_partitions.{processes}_processes.{tenants}_tenants"
        async with processor(bench, partitions=partitions, processes=processes, tenants=tenants) as contender:
            contender.backlog //= 2
            await contender.warm_up()
            for _ in range(bench.size.few_rounds):
                results.add(name, **await contender.throughput())
        measured = [results.spread(f"{name}.{measure}") for measure in ("per_s", "cpu_us", "broker_cpu_us")]
        # One tenant's proposals all go to one process, however many there are.
        projected = min(processes, tenants) * 1e6 / results.median(f"{name}.cpu_us")
        rows.append([str(partitions), str(processes), str(tenants), *measured, spell(round(projected, -2))])
    header = ["Partitions", "Processes", "Tenants", "Verdicts a second", "CPU µs each", "Broker's CPU µs each"]
    results.tables.append(Table("Scaling", [*header, "Projection: a core for each process, broker elsewhere"], rows))
