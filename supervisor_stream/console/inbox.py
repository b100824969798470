"""What waits for people, as one person sees it: escalations, singly or in groups, and `unknown` steps."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from decimal import localcontext
from functools import cache
from typing import NamedTuple

from supervisor_stream.console.access import Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.proposals import is_high_risk, needs, shown_actions, summary
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import EscalationGroup, Page, Summary
from supervisor_stream.core.budgets import EXACT
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.records import Amount

_BY_EVERYTHING = "agent,action,rule"


class _Likeness(NamedTuple):
    tenant: str | None
    agent: str | None
    actions: tuple[str, ...] | None
    rules: tuple[str, ...] | None


def escalations(console: Console, person: Person, query: ListQuery) -> Page[Summary]:
    return query.page(waiting(console, person, query), lambda entry: summary(console, person, entry))


def unknown_steps(console: Console, person: Person, query: ListQuery) -> Page[Summary]:
    found = _matching(console, console.state.unknown.values(), person, query)
    found.sort(key=lambda entry: (entry.received_ms, entry.tenant, entry.id))
    return query.page(found, lambda entry: summary(console, person, entry))


def waiting(console: Console, person: Person, query: ListQuery) -> list[ProposalEntry]:
    """Soonest deadline first."""
    found = _matching(console, console.state.inbox, person, query)
    if query.queue:
        found = [e for e in found if e.escalation and any(q.queue == query.queue for q in e.escalation.quorums)]
    if query.rule:
        found = [entry for entry in found if any(finding.rule == query.rule for finding in entry.findings)]
    if query.group:
        id_of = cache(_group_id)
        found = [entry for entry in found if id_of(_likeness(entry, query)) == query.group]
    return list(filter(needing(console, person), found)) if query.mine else found


def groups(console: Console, person: Person, query: ListQuery) -> Page[EscalationGroup]:
    """In the order of their soonest deadlines."""
    members: dict[_Likeness, list[ProposalEntry]] = {}
    for entry in waiting(console, person, query):
        members.setdefault(_likeness(entry, query), []).append(entry)
    needs_me = needing(console, person)

    def shown(likeness: _Likeness) -> EscalationGroup:
        entries = members[likeness]
        return EscalationGroup(
            id=_group_id(likeness),
            tenant=likeness.tenant,
            agent=likeness.agent,
            actions=None if likeness.actions is None else list(likeness.actions),
            rules=None if likeness.rules is None else list(likeness.rules),
            count=len(entries),
            needs_me=sum(map(needs_me, entries)),
            high_risk=sum(is_high_risk(console, entry) for entry in entries),
            costs=_costs(entries),
            first=summary(console, person, entries[0]),
        )

    return query.page(list(members), shown)


def needing(console: Console, person: Person) -> Callable[[ProposalEntry], bool]:
    """`needs`, for many: those that nobody has voted on are alike if their agents and queues are."""
    known: dict[tuple[object, ...], bool] = {}
    now_ms = console.clock.now_ms()

    @cache
    def hand_overs_ms(tenant: str) -> list[int]:
        queues = policy.queues.values() if (policy := console.state.policy(tenant)) else ()
        return sorted(queue.hand_over.after_ms for queue in queues if queue.hand_over)

    def test(entry: ProposalEntry) -> bool:
        if entry.escalation is None or entry.escalation.votes:
            return needs(console, person, entry)
        handed_over = bisect_right(hand_overs_ms(entry.tenant), now_ms - entry.received_ms)
        kind = (entry.tenant, entry.agent, handed_over, *[(q.queue, *q.reviewers) for q in entry.escalation.quorums])
        if kind not in known:
            known[kind] = needs(console, person, entry)
        return known[kind]

    return test


def _likeness(entry: ProposalEntry, query: ListQuery) -> _Likeness:
    by = query.by or _BY_EVERYTHING
    return _Likeness(
        entry.tenant if "agent" in by else None,
        entry.agent if "agent" in by else None,
        tuple({action.name: None for action in entry.actions}) if "action" in by else None,
        tuple(sorted({finding.rule for finding in entry.findings})) if "rule" in by else None,
    )


def _group_id(likeness: _Likeness) -> str:
    return fingerprint(likeness)[:16]


def _costs(entries: list[ProposalEntry]) -> dict[str, Amount]:
    costs: dict[str, Amount] = {}
    with localcontext(EXACT):
        for entry in entries:
            for effect in entry.escalation.budgets if entry.escalation else ():
                costs[effect.budget] = costs.get(effect.budget, 0) + effect.cost
    return costs


def _matching(
    console: Console, entries: Iterable[ProposalEntry], person: Person, query: ListQuery
) -> list[ProposalEntry]:
    visible = query.tenants(person)
    return [
        entry
        for entry in entries
        if visible(entry.tenant, entry.agent)
        and query.agent in (None, entry.agent)
        and query.run in (None, entry.run)
        and (query.action is None or any(action.name == query.action for action in entry.actions))
        and (not query.q or query.found_in(_texts(console, entry)))
    ]


def _texts(console: Console, entry: ProposalEntry) -> Iterator[str | None]:
    yield from (entry.id, entry.tenant, entry.agent, entry.run, entry.intent, entry.task, entry.reason)
    yield encode(
        [(action.name, action.args) for action in shown_actions(console, entry.tenant, entry.actions)]
    ).decode()
