"""Recent verdicts: searching them, and counting them over time."""

from typing import get_args

import msgspec

from supervisor_stream.console.access import Person
from supervisor_stream.console.history import Event, History
from supervisor_stream.console.queries import Query
from supervisor_stream.console.shapes import Bucket, Decisions, Happening
from supervisor_stream.policy import parse_duration
from supervisor_stream.protocol.records import Verdict
from supervisor_stream.protocol.times import from_ms

VERDICTS: tuple[str, ...] = get_args(Verdict)
_MAX_BUCKETS = 60
_MIN_SPAN_MS = 60_000
_BUCKETS_S = (2, 5, 15, 30, 60, 120, 300, 600, 1_800, 3_600, 3 * 3_600, 6 * 3_600, 86_400, 7 * 86_400)


class _Author(msgspec.Struct):
    by: str | None = None
    comment: str | None = None


def happening(event: Event) -> Happening:
    author = msgspec.json.decode(event.input, type=_Author) if event.kind == "command" and event.input else _Author()
    return Happening(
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
        by=author.by,
        comment=author.comment,
    )


def search(history: History, person: Person, query: Query, now_ms: int) -> Decisions:
    visible = query.tenants(person)
    since_ms = now_ms - parse_duration(query.period) if query.period else 0
    found = [
        e
        for e in history.newest_first(query.tenant)
        if e.verdict
        and e.at_ms >= since_ms
        and visible(e.tenant)
        and query.verdict in (None, e.verdict)
        and query.agent in (None, e.agent)
        and query.run in (None, e.run)
        and query.action in (None, e.action)
        and (not query.q or query.found_in((e.id, e.tenant, e.agent, e.run, e.action, e.reason, *e.rules)))
    ]
    complete_ms = history.complete_since_ms(query.tenant)
    # A chart that reached back past what is kept would show a lull that never was.
    start_ms = max(since_ms or (found[-1].at_ms if found else now_ms), complete_ms or 0)
    bucket_ms, chart = _chart(found, start_ms, max(now_ms, found[0].at_ms if found else 0))
    page = query.page(found, happening)
    complete_since = None if complete_ms is None else from_ms(complete_ms)
    return Decisions(page.items, page.total, page.offset, page.limit, complete_since, bucket_ms, chart)


def _chart(events: list[Event], start_ms: int, end_ms: int) -> tuple[int, list[Bucket]]:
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
