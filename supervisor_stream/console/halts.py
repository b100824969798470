"""What is stopped: halts that people set, and runs that met a stop condition."""

from collections import Counter

from supervisor_stream.console.access import Person
from supervisor_stream.console.mirror import Mirror
from supervisor_stream.console.queries import Query
from supervisor_stream.console.shapes import HaltInForce, Page, StoppedRun
from supervisor_stream.core.entries import RunEntry
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.times import from_ms


def in_force(mirror: Mirror, person: Person, query: Query) -> Page[HaltInForce]:
    """The newest first. Everyone sees the halts of every tenant, since they apply to theirs."""
    visible = query.tenants(person)
    found: dict[tuple[str | None, ...], HaltInForce] = {}
    copies: Counter[tuple[str | None, ...]] = Counter()
    for (tenant, _), halts in sorted(mirror.halts.items()):
        for halt in halts if tenant == EVERY_TENANT or visible(tenant) else ():
            selector = tenant, halt.agent, halt.run, halt.action
            copies[selector] += 1
            found[selector] = HaltInForce(
                tenant=tenant,
                agent=halt.agent,
                run=halt.run,
                action=halt.action,
                by=halt.by,
                comment=halt.comment,
                since=from_ms(halt.since_ms),
                partial=tenant == EVERY_TENANT and copies[selector] < mirror.partitions,
            )
    return query.page(sorted(found.values(), key=lambda halt: halt.since, reverse=True), lambda halt: halt)


def stopped_runs(mirror: Mirror, person: Person, query: Query) -> Page[StoppedRun]:
    visible = query.tenants(person)
    found = [
        run
        for run in mirror.stopped_runs.values()
        if visible(run.tenant) and (not query.q or query.found_in((run.tenant, run.run)))
    ]
    found.sort(key=lambda run: (-run.started_ms, run.tenant, run.run))
    return query.page(found, _shown)


def _shown(run: RunEntry) -> StoppedRun:
    return StoppedRun(
        tenant=run.tenant,
        run=run.run,
        setting=run.stopped or "",
        reason=run.stop_reason,
        steps=run.steps,
        refusals=run.refusals,
        started_at=from_ms(run.started_ms),
    )
