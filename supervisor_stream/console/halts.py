"""What is stopped: halts that people set, and runs that met a stop condition."""

from collections import Counter

from supervisor_stream.console.access import Person, overlap
from supervisor_stream.console.mirror import Mirror
from supervisor_stream.console.queries import Query
from supervisor_stream.console.shapes import HaltInForce, Page, StoppedRun
from supervisor_stream.core.entries import RunEntry
from supervisor_stream.protocol.globs import is_glob, selects
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.times import from_ms


def in_force(mirror: Mirror, person: Person, query: Query) -> Page[HaltInForce]:
    """The newest first: those that can apply to a tenant that the person sees, and to the one asked for."""
    _require_asked(person, query)
    found: dict[tuple[str | None, ...], HaltInForce] = {}
    copies: Counter[tuple[str | None, ...]] = Counter()
    for (stored_under, _), halts in sorted(mirror.halts.items()):
        for halt in halts:
            tenant = halt.tenant or stored_under
            if not person.sees_some(tenant) or not overlap(query.tenant or EVERY_TENANT, tenant):
                continue
            selector = tenant, halt.agent, halt.run, halt.action
            # A glob that is stored under its own spelling halts nothing, and has to be sent again.
            copies[selector] += stored_under == EVERY_TENANT
            found[selector] = HaltInForce(
                tenant=tenant,
                agent=halt.agent,
                run=halt.run,
                action=halt.action,
                by=halt.by,
                comment=halt.comment,
                since=from_ms(halt.since_ms),
                partial=is_glob(tenant) and copies[selector] < mirror.partitions,
            )
    return query.page(sorted(found.values(), key=lambda halt: halt.since, reverse=True), lambda halt: halt)


def stopped_runs(mirror: Mirror, person: Person, query: Query) -> Page[StoppedRun]:
    _require_asked(person, query)
    found = [
        run
        for run in mirror.stopped_runs.values()
        if person.may("viewer", run.tenant)
        and selects(query.tenant or EVERY_TENANT, run.tenant)
        and (not query.q or query.found_in((run.tenant, run.run)))
    ]
    found.sort(key=lambda run: (-run.started_ms, run.tenant, run.run))
    return query.page(found, _shown)


def _require_asked(person: Person, query: Query) -> None:
    """Here the tenant asked for may be a glob, as in the halt itself."""
    if query.tenant is not None and not is_glob(query.tenant):
        person.require("viewer", query.tenant)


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
