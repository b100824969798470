"""Standing approvals: one person's leave for the same agent to repeat a call in the same run, within what was shown."""

from collections.abc import Callable, Container
from decimal import Decimal
from typing import Any

from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import (
    STANDING,
    STATE_FORMAT,
    ProposalEntry,
    StandingApproval,
    StandingEntry,
    Vote,
    forget_at,
    key_of,
)
from supervisor_stream.core.quorums import lacking
from supervisor_stream.policy import Policy, parse_duration
from supervisor_stream.protocol.codec import fingerprint
from supervisor_stream.protocol.commands import Standing, Withdraw
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import EVERY_TENANT, Approval, Finding, Quorum

_MAX_FOR_ONE_ACTION = 16
"""In one run. A new one takes the oldest one's place."""


def covered_rules(policy_rules: Container[str], findings: list[Finding]) -> list[str]:
    """Those of an escalation's findings that a standing approval would pass."""
    return sorted({f.rule for f in findings if f.rule in policy_rules or f.rule == "action.unknown"})


def objection(
    policy: Policy, entry: ProposalEntry, findings: list[Finding], quorums: list[Quorum], vote: Vote, asked: Standing
) -> str | None:
    """Why this cannot stand."""
    args = entry.actions[0].args
    try:
        for_ms = parse_duration(asked.duration)
    except SupervisorError as error:
        return f"{error.message.rstrip('.')}; {error.fix}"
    if len(entry.actions) > 1:
        return "it cannot cover a plan"
    if policy.action(entry.actions[0].name).risk == "high":
        return "it cannot cover a high-risk action"
    if lacking(quorums, [vote]):
        return "this escalation needs more than one person"
    for quorum in quorums:
        longest_ms = queue.standing_ms if (queue := policy.queues.get(quorum.queue)) else None
        if longest_ms is None:
            return f"the queue {quorum.queue} has no `standing`"
        if for_ms > longest_ms:
            return f"the queue {quorum.queue} allows at most {longest_ms / 1000:,.10g} seconds"
    if not covered_rules(policy.rules, findings):
        return "it covers only what rules object to, and never a budget or a target"
    if unknown := [name for name in (*asked.vary, *asked.lower) if name not in args]:
        return f"the call has no argument `{unknown[0]}`"
    if odd := [name for name in asked.lower if name in asked.vary or not _is_within(args[name], args[name])]:
        return f"`{odd[0]}` can be in `lower` only if it is a number of zero or more, and is not in `vary`"
    return None


def give(ctx: Context, entry: ProposalEntry, vote: Vote, asked: Standing) -> None:
    """For a proposal that is being granted, if there is no `objection`."""
    key, args = _key(entry), entry.actions[0].args
    approval = StandingApproval(
        proposal=entry.id,
        by=vote.by,
        comment=vote.comment,
        rules=covered_rules(ctx.policy.rules, entry.findings),
        fixed=_fixed(args, [*asked.vary, *asked.lower]),
        vary=asked.vary,
        lower={name: args[name] for name in asked.lower},
        calls=asked.calls,
        given_ms=ctx.now_ms,
        until_ms=ctx.now_ms + parse_duration(asked.duration),
    )
    ctx.record.stands, stored = True, ctx.state.get(key, StandingEntry)
    if stored is None:
        stored = StandingEntry(v=STATE_FORMAT, tenant=entry.tenant, of=(entry.agent, entry.run, entry.actions[0].name))
        ctx.state.count(STANDING, entry.tenant, 1)
    _save(ctx, key, stored, [*stored.approvals, approval][-_MAX_FOR_ONE_ACTION:])


def find(ctx: Context, entry: ProposalEntry, findings: list[Finding]) -> StandingApproval | None:
    """One that passes all of a new proposal's findings."""
    if (STANDING, entry.tenant) not in ctx.state.counts or len(entry.actions) > 1:
        return None
    stored, args = ctx.state.get(_key(entry), StandingEntry), entry.actions[0].args
    for approval in reversed(stored.approvals) if stored else ():
        if (
            approval.until_ms > ctx.now_ms
            and all(finding.verdict == "escalate" and finding.rule in approval.rules for finding in findings)
            and all(_is_within(args.get(name), most) for name, most in approval.lower.items())
            and _fixed(args, [*approval.vary, *approval.lower]) == approval.fixed
        ):
            return approval
    return None


def use(ctx: Context, entry: ProposalEntry, proposal: str) -> None:
    """Count a call against the standing approval that was given on `proposal`."""
    stored = ctx.state.get(key := _key(entry), StandingEntry)
    approval = next((each for each in stored.approvals if each.proposal == proposal), None) if stored else None
    if stored is None or approval is None:
        return
    approval.used += 1
    ctx.record.standing = approval.proposal
    ctx.record.approved_by = approval.by
    entry.reviews = [Approval(by=approval.by, comment=approval.comment)]
    entry.reason = f"Approved by {approval.by}'s standing approval, call {approval.used} of {approval.calls}."
    _save(ctx, key, stored, stored.approvals)


def withdraw(ctx: Context, command: Withdraw) -> str:
    for key in _keys(ctx, command.tenant):
        stored = ctx.state.get(key, StandingEntry)
        assert stored is not None
        for approval in stored.approvals:
            if approval.proposal == command.proposal and approval.until_ms > ctx.now_ms:
                ctx.record.agent, ctx.record.run, ctx.record.action = stored.of
                _save(ctx, key, stored, [other for other in stored.approvals if other is not approval])
                return (
                    f"{approval.by}'s standing approval is withdrawn, after {approval.used} of {approval.calls} calls."
                )
    raise Refused("No standing approval that was given on this proposal is in force.")


def end(ctx: Context, tenant: str, selects: Callable[[str, str, str, str], bool] = lambda *_: True) -> None:
    """End those whose tenant, agent, run and action are selected."""
    for key in _keys(ctx, tenant):
        if (stored := ctx.state.get(key, StandingEntry)) is not None and selects(stored.tenant, *stored.of):
            ctx.state.delete(key)


def _keys(ctx: Context, tenant: str) -> list[bytes]:
    prefix = f"{STANDING}\0".encode() if tenant == EVERY_TENANT else key_of(STANDING, tenant)
    return sorted(key for key in ctx.state.standing if key.startswith(prefix))


def _key(entry: ProposalEntry) -> bytes:
    return key_of(STANDING, entry.tenant, f"{entry.agent}\0{entry.run}\0{entry.actions[0].name}")


def _fixed(args: dict[str, Any], free: list[str]) -> str:
    return fingerprint({name: value for name, value in args.items() if name not in free})


def _is_within(value: Any, most: Any) -> bool:
    return type(value) in (int, Decimal) and 0 <= value <= most


def _save(ctx: Context, key: bytes, stored: StandingEntry, approvals: list[StandingApproval]) -> None:
    stored.approvals = [each for each in approvals if each.used < each.calls and each.until_ms > ctx.now_ms]
    if stored.approvals:
        stored.due_ms = forget_at(max(each.until_ms for each in stored.approvals))
        ctx.state.put(key, stored)
    else:
        ctx.state.delete(key)
