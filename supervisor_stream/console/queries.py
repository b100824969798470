"""A request's filters and paging, and the lists of decisions and halts, cut to what one person may see."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, Field

from supervisor_stream.console.access import Denied, Person, overlap
from supervisor_stream.console.history import AuditHistory, HistoryEvent
from supervisor_stream.console.responses import (
    Bucket,
    Decisions,
    HaltInForce,
    Page,
    ShownEvent,
    StoppedRun,
)
from supervisor_stream.console.state import StateView
from supervisor_stream.core.entries import RunEntry
from supervisor_stream.policy import parse_duration
from supervisor_stream.protocol.audit import input_of
from supervisor_stream.protocol.codec import Unreadable, parse
from supervisor_stream.protocol.commands import BaseCommand
from supervisor_stream.protocol.globs import is_glob, selects
from supervisor_stream.protocol.records import EVERY_TENANT, Verdict
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.service.models import Name, validate

A = TypeVar("A")
B = TypeVar("B")
VERDICTS: tuple[str, ...] = get_args(Verdict)
_MAX_BUCKETS = 60
_MIN_SPAN_MS = 60_000
_BUCKETS_S = (2, 5, 15, 30, 60, 120, 300, 600, 1_800, 3_600, 3 * 3_600, 6 * 3_600, 86_400, 7 * 86_400)


class ListQuery(BaseModel):
    """What an address asks for. Parameters that are empty or unknown are left out."""

    tenant: Name | None = None
    agent: str | None = None
    run: str | None = None
    action: str | None = None
    queue: str | None = None
    rule: str | None = None
    by: Annotated[str, Field(pattern=r"^(agent|action|rule)(,(agent|action|rule)){0,2}$")] | None = None
    """What the inbox is grouped by."""
    group: str | None = None
    """The id of one such group."""
    budget: str | None = None
    key: str = "[]"
    verdict: Verdict | None = None
    period: Literal["15m", "1h", "6h", "24h", "7d", "30d"] | None = None
    mine: bool = False
    whole: bool = False
    q: Annotated[str, Field(max_length=500)] = ""
    offset: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=1, le=500)] = 50

    @classmethod
    def read(cls, parameters: Mapping[str, str]) -> Self:
        try:
            return validate(cls, {name: value for name, value in parameters.items() if value})
        except Unreadable as error:
            raise Denied(400, f"The query is not valid: {error}.") from None

    def tenants(self, person: Person) -> Callable[..., bool]:
        """The test of a tenant and an agent: whether the tenant is asked for, and both are visible."""
        if self.tenant is not None:
            person.require_some("viewer", self.tenant)
        return cache(lambda tenant, agent=None: self.tenant in (None, tenant) and person.may("viewer", tenant, agent))

    def key_values(self) -> list[Any]:
        with suppress(Unreadable):
            if isinstance(values := parse(self.key.encode())[0], list):
                return values
        raise Denied(400, """`key` must be a JSON list, such as ["support-7"].""")

    def found_in(self, texts: Iterable[str | None]) -> bool:
        text = " ".join(filter(None, texts)).lower()
        return all(word in text for word in self.q.lower().split())

    def page(self, matches: Sequence[A], show: Callable[[A], B]) -> Page[B]:
        items = [show(match) for match in matches[self.offset : self.offset + self.limit]]
        return Page(items, len(matches), self.offset, self.limit)


def shown_event(event: HistoryEvent) -> ShownEvent:
    given = input_of(event) if event.kind == "command" else None
    by, comment = (given.by, given.comment) if isinstance(given, BaseCommand) else (None, None)
    return ShownEvent(
        at=from_ms(event.at_ms),
        kind=event.kind,
        result=event.result,
        tenant=event.tenant,
        id=event.id,
        agent=event.agent,
        run=event.run,
        action=event.action,
        verdict=event.verdict,
        state=event.state,
        reason=event.reason,
        rules=list(event.rules),
        shadow_rules=list(event.shadow_rules),
        by=by,
        comment=comment,
    )


def decisions(history: AuditHistory, person: Person, query: ListQuery, now_ms: int) -> Decisions:
    visible = query.tenants(person)
    since_ms = now_ms - parse_duration(query.period) if query.period else 0
    found = [
        e
        for e in history.newest_first(query.tenant)
        if e.verdict
        and e.at_ms >= since_ms
        and visible(e.tenant, e.agent)
        and query.verdict in (None, e.verdict)
        and query.agent in (None, e.agent)
        and query.run in (None, e.run)
        and query.action in (None, e.action)
        and (query.rule is None or query.rule in e.rules or query.rule in e.shadow_rules)
        and (not query.q or query.found_in((e.id, e.tenant, e.agent, e.run, e.action, e.reason, *e.rules)))
    ]
    complete_ms = history.complete_since_ms(query.tenant)
    # A chart that reached back past what is kept would show a lull that never was.
    start_ms = max(since_ms or (found[-1].at_ms if found else now_ms), complete_ms or 0)
    bucket_ms, chart = _chart(found, start_ms, max(now_ms, found[0].at_ms if found else 0))
    page = query.page(found, shown_event)
    complete_since = None if complete_ms is None else from_ms(complete_ms)
    return Decisions(page.items, page.total, page.offset, page.limit, complete_since, bucket_ms, chart)


def _chart(events: list[HistoryEvent], start_ms: int, end_ms: int) -> tuple[int, list[Bucket]]:
    span_ms = max(end_ms - start_ms, _MIN_SPAN_MS)
    fitting = (1_000 * size_s for size_s in _BUCKETS_S if span_ms <= 1_000 * size_s * _MAX_BUCKETS)
    bucket_ms = next(fitting, span_ms // _MAX_BUCKETS + 1)
    first = (end_ms - span_ms) // bucket_ms
    buckets = [
        Bucket(from_ms(n * bucket_ms), dict.fromkeys(VERDICTS, 0)) for n in range(first, end_ms // bucket_ms + 1)
    ]
    for event in events:
        if event.at_ms >= start_ms and event.verdict in VERDICTS:
            buckets[event.at_ms // bucket_ms - first].counts[event.verdict] += 1
    return bucket_ms, buckets


def halts(state: StateView, person: Person, query: ListQuery) -> Page[HaltInForce]:
    """The newest first: those that can apply to a tenant that the person sees, and to the one asked for."""
    _require_asked(person, query)
    found: dict[tuple[str | None, ...], HaltInForce] = {}
    copies: Counter[tuple[str | None, ...]] = Counter()
    for (stored_under, _), stored in sorted(state.halts.items()):
        for halt in stored:
            tenant = halt.tenant or stored_under
            if not person.sees_some(tenant, halt.agent) or not overlap(query.tenant or EVERY_TENANT, tenant):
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
                partial=is_glob(tenant) and copies[selector] < state.partitions,
            )
    return query.page(sorted(found.values(), key=lambda halt: halt.since, reverse=True), lambda halt: halt)


def stopped_runs(state: StateView, person: Person, query: ListQuery) -> Page[StoppedRun]:
    _require_asked(person, query)
    found = [
        run
        for run in state.stopped_runs.values()
        if person.may("viewer", run.tenant, run.stopped_agent)
        and selects(query.tenant or EVERY_TENANT, run.tenant)
        and (not query.q or query.found_in((run.tenant, run.run)))
    ]
    found.sort(key=lambda run: (-run.started_ms, run.tenant, run.run))
    return query.page(found, shown_run)


def _require_asked(person: Person, query: ListQuery) -> None:
    """Here the tenant asked for may be a glob, as in the halt itself."""
    if query.tenant is not None and not is_glob(query.tenant):
        person.require_some("viewer", query.tenant)


def shown_run(run: RunEntry) -> StoppedRun:
    return StoppedRun(
        tenant=run.tenant,
        run=run.run,
        agent=run.stopped_agent,
        setting=run.stopped or "",
        reason=run.stop_reason,
        steps=run.steps,
        refusals=run.refusals,
        started_at=from_ms(run.started_ms),
    )
