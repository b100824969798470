"""Standing approvals as people see them: what a reviewer may offer, and those in force."""

from decimal import Decimal

from supervisor_stream.console.access import Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Page, ShownStanding, StandingOffer
from supervisor_stream.core.entries import ProposalEntry, StandingApproval, StandingEntry, Vote
from supervisor_stream.core.quorums import may_review
from supervisor_stream.core.standing import covered_rules, objection
from supervisor_stream.protocol.commands import Standing
from supervisor_stream.protocol.times import from_ms

_THE_LEAST = Standing(duration="1ms", calls=1)


def offer(console: Console, person: Person, entry: ProposalEntry) -> StandingOffer | None:
    """None where the processor would refuse one, or where the proposal has no run for more calls to come in."""
    policy, quorums = console.state.policy(entry.tenant), console.quorums(entry)
    if policy is None or not quorums or entry.run == entry.id or not person.may("reviewer", entry.tenant, entry.agent):
        return None
    queues = [quorum.queue for quorum in quorums if may_review(quorum, person.by, person.groups)]
    vote = Vote(by=person.by, groups=person.groups, queues=queues)
    if objection(policy, entry, entry.findings, quorums, vote, _THE_LEAST):
        return None
    (action,) = entry.actions
    sensitive = policy.action(action.name).sensitive
    return StandingOffer(
        longest_ms=min(policy.queues[quorum.queue].standing_ms or 0 for quorum in quorums),
        rules=covered_rules(policy.rules, entry.findings),
        lower=[k for k, v in action.args.items() if type(v) in (int, Decimal) and v >= 0 and k not in sensitive],
    )


def in_force(console: Console, person: Person, query: ListQuery) -> Page[ShownStanding]:
    """The newest first."""
    visible, now_ms = query.tenants(person), console.clock.now_ms()
    found = [
        (entry, approval)
        for entry in console.state.standing.values()
        if visible(entry.tenant, entry.of[0])
        and all(
            asked in (None, own) for asked, own in zip((query.agent, query.run, query.action), entry.of, strict=True)
        )
        for approval in entry.approvals
        if approval.until_ms > now_ms and (not query.q or query.found_in((*entry.of, approval.proposal, approval.by)))
    ]
    found.sort(key=lambda pair: (-pair[1].given_ms, pair[0].tenant, pair[1].proposal))
    return query.page(found, lambda pair: _shown(*pair))


def _shown(entry: StandingEntry, approval: StandingApproval) -> ShownStanding:
    agent, run, action = entry.of
    return ShownStanding(
        tenant=entry.tenant,
        proposal=approval.proposal,
        agent=agent,
        run=run,
        action=action,
        by=approval.by,
        comment=approval.comment,
        rules=approval.rules,
        vary=approval.vary,
        lower=approval.lower,
        calls=approval.calls,
        used=approval.used,
        given_at=from_ms(approval.given_ms),
        until=from_ms(approval.until_ms),
    )
