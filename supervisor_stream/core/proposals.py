"""What workers send: a proposal, or a query about one."""

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core import answers, lifecycle, runs
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import PROPOSAL, STATE_FORMAT, ProposalEntry, key_of
from supervisor_stream.core.sensitive import Plan, hide, plan_of
from supervisor_stream.core.suggestions import repaired, suggest
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.limits import MAX_CLOCK_SKEW_MS
from supervisor_stream.protocol.records import Action, Finding, Proposal, Query
from supervisor_stream.protocol.times import to_ms

CANCELLED = Finding(rule="cancelled", verdict="block", reason="The agent withdrew the proposal.")
_MAX_AHEAD_MS = 7 * 86_400_000
"""A refusal from the future is remembered until that time has passed, but a broken clock cannot keep it for ever."""


def propose(ctx: Context, proposal: Proposal) -> None:
    tenant, run, record = proposal.tenant, proposal.run or proposal.id, ctx.record
    record.tenant, record.id, record.agent, record.run = tenant, proposal.id, proposal.agent, run
    key = key_of(PROPOSAL, tenant, proposal.id)
    known = ctx.state.get(key, ProposalEntry)
    plan = plan_of(ctx.policy, ctx.vault, tenant, proposal.actions, known.first_hidden if known else ())
    if plan.hidden:
        record.input = Raw(encode(replace(proposal, actions=plan.shown)))
    if known is not None:
        _repeat(ctx, proposal, plan, known)
        return
    created_ms = None if proposal.created_at is None else to_ms(proposal.created_at)
    if ctx.state.counts[PROPOSAL, tenant] >= (most := ctx.policy.capacity.proposals):
        reason = f"The tenant is at its cap of {most:,} remembered proposals."
        finding = Finding(rule="capacity", verdict="block", reason=reason)
        _turn_away(ctx, proposal, plan, finding, forgotten=created_ms is not None and _too_old(ctx, created_ms))
        return

    entry = ctx.traced = ProposalEntry(
        v=STATE_FORMAT,
        state="not_found",
        id=proposal.id,
        tenant=tenant,
        agent=proposal.agent,
        run=run,
        fingerprint=_content(proposal, plan.shown),
        received_ms=ctx.now_ms,
        branch=proposal.branch,
        intent=proposal.intent,
        context=proposal.context,
        first_hidden=plan.hidden,
    )
    ctx.state.count(PROPOSAL, tenant, 1)
    plan.store(entry, ctx.vault)
    if expired := _expiry(ctx, proposal, entry, created_ms):
        lifecycle.refuse(ctx, entry, [Finding(rule="input.expired", verdict="block", reason=expired)])
    else:
        _judge(ctx, entry, plan)
    answers.reply(ctx, entry, proposal.request)


def query(ctx: Context, query: Query) -> None:
    entry = ctx.state.get(key_of(PROPOSAL, query.tenant, query.id), ProposalEntry)
    if entry is None or entry.agent != query.agent:
        ctx.record.tenant, ctx.record.id, ctx.record.agent = query.tenant, query.id, query.agent
        ctx.conclude("ignored", "No proposal by this agent is known under this id. It may have been forgotten.")
        answers.standalone_reply(ctx, "not_found", query.request)
        return
    ctx.about(entry)
    if query.op == "cancel":
        _cancel(ctx, entry)
    answers.reply(ctx, entry, query.request)


def _content(proposal: Proposal, actions: list[Action]) -> str:
    p = proposal
    return fingerprint((p.tenant, p.id, p.agent, p.run or p.id, p.branch, p.intent, p.context or None, actions))


def _repeat(ctx: Context, proposal: Proposal, plan: Plan, known: ProposalEntry) -> None:
    # Hidden as it was the first time, since the policy may have changed what is sensitive.
    if _content(proposal, hide(ctx.vault, known.tenant, proposal.actions, known.first_hidden)) != known.fingerprint:
        reason = "This id already belongs to a proposal with other content. Use a new id."
        _turn_away(ctx, proposal, plan, Finding(rule="input.id_reused", verdict="block", reason=reason))
        return
    ctx.about(known)
    ctx.record.repeated = True
    ctx.conclude("ignored", "The same proposal again.")
    answers.reply(ctx, known, proposal.request)


def _turn_away(ctx: Context, proposal: Proposal, plan: Plan, finding: Finding, *, forgotten: bool = False) -> None:
    answers.standalone_block(ctx, finding, plan.shown)
    answers.standalone_reply(ctx, "blocked", proposal.request, forgotten=forgotten)


def _too_old(ctx: Context, created_ms: int) -> bool:
    return created_ms <= max(ctx.now_ms - ctx.policy.retention_ms, ctx.stored_policy.forgotten_before_ms)


def _expiry(ctx: Context, proposal: Proposal, entry: ProposalEntry, created_ms: int | None) -> str | None:
    if created_ms is not None:
        if _too_old(ctx, created_ms):
            entry.forgotten = True
            return "The proposal is older than the processor's memory, so it may already have been decided and run."
        if created_ms > ctx.now_ms:
            entry.ahead_ms = min(created_ms - ctx.now_ms, _MAX_AHEAD_MS)
            if created_ms - ctx.now_ms > MAX_CLOCK_SKEW_MS:
                return "Its `created_at` is minutes ahead of the processor's clock. Check the worker's."
    if proposal.decide_by is not None and proposal.decide_by < ctx.now:
        return "The proposal reached the processor after its `decide_by`."
    return None


def _judge(ctx: Context, entry: ProposalEntry, plan: Plan) -> None:
    no_room = runs.count_proposal(ctx, entry, plan.shown)
    check = Check(ctx, entry, plan).whole_plan()
    findings = check.findings
    if no_room is not None:
        findings.enforced.append(no_room)  # even in shadow mode: state stays bounded
    elif findings.verdict == "escalate":
        most = ctx.policy.capacity.escalations
        if ctx.state.counts["escalated", entry.tenant] >= most:
            reason = f"The tenant is at its cap of {most:,} open escalations."
            findings.enforced.append(Finding(rule="capacity", verdict="block", reason=reason))
    if findings.refuses and runs.count_refusal(ctx, entry) and (stopped := runs.objection(ctx, entry, plan.shown)):
        findings.add(stopped)
    findings.audit(ctx.record)
    ctx.record.budgets = check.effects

    verdict = findings.verdict
    if verdict == "approve":
        entry.reason = "Approved in shadow mode." if ctx.policy.shadow else "Nothing in the policy objects."
        lifecycle.release_step(ctx, entry, plan, check, 0)
    elif verdict == "escalate":
        queues = dict.fromkeys(finding.queue for finding in findings.enforced if finding.queue)
        quorums = [lifecycle.quorum_of(ctx, queue) for queue in queues]
        lifecycle.escalate(ctx, entry, findings.enforced, check.effects, quorums, [])
    else:
        repairable = verdict == "revise" and check.repairs
        suggestion = suggest(ctx, entry, repaired(plan.real, check.repairs)) if repairable else None
        lifecycle.refuse(ctx, entry, findings.enforced, suggestion)


def _cancel(ctx: Context, entry: ProposalEntry) -> None:
    if entry.state == "escalated":
        lifecycle.refuse(ctx, entry, [CANCELLED])
    elif entry.state == "approved" and entry.step + 1 < len(entry.actions) and not entry.cancelled:
        entry.cancelled = True
        entry.reason = ctx.record.reason = f"Step {entry.step} is already granted. The steps after it are withdrawn."
        lifecycle.release_holds(ctx, entry, entry.step + 1)
        ctx.state.put(entry.key, entry)
    else:
        ctx.conclude("ignored", "Nothing is left to withdraw.")
