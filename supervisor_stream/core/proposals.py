"""What workers send: a proposal, or a query about one."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core import answers, capacity, endings, halts, lifecycle, reloads, runs, standing
from supervisor_stream.core.budgets import BudgetTable
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import PROPOSAL, STATE_FORMAT, Ending, Listener, ProposalEntry, forget_at, key_of
from supervisor_stream.core.plans import Plan, hide, plan_of, with_defaults
from supervisor_stream.core.suggestions import repaired, suggest
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.limits import MAX_CLOCK_SKEW_MS
from supervisor_stream.protocol.records import EVERY_TENANT, OPEN_STATES, Action, Finding, Proposal, Query
from supervisor_stream.protocol.times import to_ms

CANCELLED = Finding(rule="cancelled", verdict="block", reason="The agent withdrew the proposal.")
TOO_OLD = "The proposal is older than the processor's memory, so it may already have been decided and run."
_ID_REUSED = Finding(
    rule="input.id_reused",
    verdict="block",
    reason="This id already belongs to a proposal with other content. Use a new id.",
)
_MAX_AHEAD_MS = 7 * 86_400_000
"""A refusal from the future is remembered until that time has passed, but a broken clock cannot keep it for ever."""


def propose(ctx: Context, proposal: Proposal) -> None:
    tenant, run, record = proposal.tenant, proposal.run or proposal.id, ctx.record
    record.tenant, record.id, record.agent, record.run = tenant, proposal.id, proposal.agent, run
    key = key_of(PROPOSAL, tenant, proposal.id)
    known = ctx.state.get(key, ProposalEntry)
    ending = None if known else endings.find(ctx, tenant, proposal.id)
    once_hidden = known.first_hidden if known else ending.hidden if ending else ()
    plan = plan_of(ctx, tenant, proposal.actions, once_hidden)
    shown = proposal
    if proposal.task or plan.hidden or ctx.secrets.any:
        shown = _as_shown(ctx, proposal, plan, is_new=known is None and ending is None)
    created_ms = None if proposal.created_at is None else to_ms(proposal.created_at)
    if known is not None:
        _repeat(ctx, proposal, plan, known, created_ms)
        return
    if ending is not None:
        _repeat_ended(ctx, proposal, plan, ending, created_ms)
        return
    if no_room := capacity.objection(ctx, tenant, created_ms):
        refuse_for_room(ctx, proposal, plan, no_room, created_ms)
        return
    entry, plan = receive(ctx, shown, plan, created_ms)
    if expired := _expiry(ctx, proposal, entry, created_ms):
        lifecycle.refuse(ctx, entry, [Finding(rule="input.expired", verdict="block", reason=expired)])
    else:
        _judge(ctx, entry, plan, names_run=proposal.run is not None)
    if entry.state == "checking":
        entry.request = proposal.request
    else:
        answers.reply(ctx, entry, proposal.request)


def _as_shown(ctx: Context, proposal: Proposal, plan: Plan, *, is_new: bool) -> Proposal:
    """What is stored and audited of a proposal."""
    record, task = ctx.record, proposal.task
    if task and not (is_new and any(ctx.policy.action(action.name).reads_task for action in proposal.actions)):
        task, record.task_left_out = None, is_new
    given: list[Any] = [proposal.intent, proposal.context, task]
    intent, context, task = masked = ctx.secrets.mask(given)
    shown = replace(proposal, intent=intent, context=context, task=task, actions=plan.shown)
    if masked is not given or plan.has_masks:
        # A hash that covers a secret is keyed, so that nobody can try out guesses.
        record.masked, record.fingerprint = True, _contents(ctx, proposal, plan.hidden)[1]
    if plan.hidden or ctx.secrets.any or task != proposal.task:
        record.input = Raw(encode(shown))
    return shown


def receive(ctx: Context, proposal: Proposal, plan: Plan, created_ms: int | None) -> tuple[ProposalEntry, Plan]:
    """A new proposal's entry, and its plan with the defaults filled in. `proposal` is as it is shown."""
    entry = ctx.traced = ProposalEntry(
        v=STATE_FORMAT,
        state="not_found",
        id=proposal.id,
        tenant=proposal.tenant,
        agent=proposal.agent,
        run=proposal.run or proposal.id,
        fingerprint=content_of(ctx, proposal, plan),
        received_ms=ctx.now_ms,
        ahead_ms=0 if created_ms is None else min(max(created_ms - ctx.now_ms, 0), _MAX_AHEAD_MS),
        branch=proposal.branch,
        intent=proposal.intent,
        context=proposal.context,
        task=proposal.task,
        listener=ctx.asker,
        first_hidden=plan.hidden,
        undated=proposal.undated or created_ms is None,
    )
    if (filled := with_defaults(ctx.policy, plan.real)) is not plan.real:
        plan = plan_of(ctx, entry.tenant, filled)
    ctx.state.count(PROPOSAL, entry.tenant, 1)
    plan.store(entry, ctx.vault)
    return entry, plan


def query(ctx: Context, query: Query) -> None:
    entry = ctx.state.get(key_of(PROPOSAL, query.tenant, query.id), ProposalEntry)
    if entry is None or entry.agent != query.agent:
        ctx.record.tenant, ctx.record.id, ctx.record.agent = query.tenant, query.id, query.agent
        ending = None if entry else endings.find(ctx, query.tenant, query.id)
        if ending is not None and endings.is_of(ending, query.agent):
            _tell_ending(ctx, query, ending)
            return
        ctx.conclude("ignored", "No proposal by this agent is known under this id. It may have been forgotten.")
        answers.standalone_reply(ctx, "not_found", query.request)
        return
    ctx.about(entry)
    listen(ctx, entry)
    if query.op == "cancel":
        waiting = entry.request
        cancel(ctx, entry)
        if waiting is not None:  # the proposal itself has had no answer yet
            answers.reply(ctx, entry, waiting)
    lifecycle.tell(ctx, entry, query.request)


def listen(ctx: Context, entry: ProposalEntry) -> None:
    """With a second listener, replies go where all of them read. Those with another key then ask for themselves."""
    if (entry.state in OPEN_STATES or entry.state == "unknown") and entry.listener != ctx.asker:
        listener = Listener(key=ctx.asker.key if ctx.asker else None)
        if entry.listener != listener:
            entry.listener = listener
            ctx.state.put(entry.key, entry)


def keep_refused(ctx: Context, tenant: str, id: str, agent: str, rule: str) -> None:
    """Keep the id of a proposal that failed and was answered `blocked`, unless the id is another's."""
    at_home = tenant != EVERY_TENANT and topics.home_partition(tenant, ctx.partitions) == ctx.partition
    if at_home and key_of(PROPOSAL, tenant, id) not in ctx.state.data and endings.find(ctx, tenant, id) is None:
        until_ms = ctx.now_ms + MAX_CLOCK_SKEW_MS + ctx.policy.retention_ms
        capacity.keep_refusal(ctx, tenant, id, endings.new(until_ms, "blocked", agent, "", rule, []), ctx.now_ms)


def content_of(ctx: Context, proposal: Proposal, plan: Plan) -> str:
    return ctx.record.fingerprint or _plain_content(proposal, plan.shown)


def _plain_content(proposal: Proposal, actions: list[Action]) -> str:
    p = proposal
    return fingerprint((p.tenant, p.id, p.agent, p.run or p.id, p.branch, p.intent, p.context or None, actions))


def _contents(ctx: Context, proposal: Proposal, hidden: list[list[str]]) -> tuple[str, str]:
    """Plain and keyed. `hidden` is as it was the first time, since the policy may have changed what is sensitive."""
    plain = _plain_content(proposal, hide(ctx.vault, proposal.tenant, proposal.actions, hidden))
    if not ctx.vault.is_live and ctx.record.fingerprint:
        return plain, ctx.record.fingerprint
    return plain, ctx.vault.hash(proposal.tenant, plain)


def _repeat(ctx: Context, proposal: Proposal, plan: Plan, known: ProposalEntry, created_ms: int | None) -> None:
    same = known.fingerprint in _contents(ctx, proposal, known.first_hidden)
    # The id must outlive every copy of what is answered now.
    ahead_ms = known.ahead_ms
    if created_ms is not None:
        ahead_ms = max(ahead_ms, _copies_from_ms(ctx, created_ms) - known.received_ms)
    undated = (proposal.undated or created_ms is None) and not known.undated
    if undated or (ahead_ms > known.ahead_ms and not known.undated):
        known.ahead_ms, known.undated = ahead_ms, undated
        ctx.state.put(known.key, known)
    if not same:
        _turn_away(ctx, proposal, plan, _ID_REUSED)
        return
    ctx.about(known)
    listen(ctx, known)
    ctx.record.repeated = True
    ctx.conclude("ignored", "The same proposal again.")
    answers.reply(ctx, known, proposal.request)


def _repeat_ended(ctx: Context, proposal: Proposal, plan: Plan, ending: Ending, created_ms: int | None) -> None:
    until_s = forget_at(_copies_from_ms(ctx, created_ms) + _kept_for_ms(ctx, created_ms)) // 1000
    if created_ms is not None and until_s > ending.until_s:
        capacity.keep_refusal(ctx, proposal.tenant, proposal.id, replace(ending, until_s=until_s), created_ms)
    if any(endings.is_of(ending, proposal.agent, each) for each in _contents(ctx, proposal, ending.hidden)):
        ctx.record.repeated = True
        _tell_ending(ctx, proposal, ending)
    else:
        _turn_away(ctx, proposal, plan, _ID_REUSED)


def _tell_ending(ctx: Context, asker: Proposal | Query, ending: Ending) -> None:
    reply = endings.reply(ending, asker.tenant, asker.id, asker.agent, asker.request)
    ctx.record.state = reply.state
    ctx.conclude("ignored", reply.reason)
    answers.send_reply(ctx, reply, ctx.asker, ctx.partition_for(ctx.asker))


def refuse_for_room(ctx: Context, proposal: Proposal, plan: Plan, finding: Finding, created_ms: int | None) -> None:
    too_old = created_ms is not None and _too_old(ctx, created_ms)
    _turn_away(ctx, proposal, plan, finding, forgotten=too_old)
    if not too_old:
        undated = proposal.undated or created_ms is None
        until_ms = max(ctx.now_ms, _copies_from_ms(ctx, created_ms)) + _kept_for_ms(ctx, created_ms, undated=undated)
        content = content_of(ctx, proposal, plan)
        ending = endings.new(until_ms, "blocked", proposal.agent, content, finding.rule, plan.hidden)
        capacity.keep_refusal(ctx, proposal.tenant, proposal.id, ending, created_ms)


def _kept_for_ms(ctx: Context, created_ms: int | None, *, undated: bool = False) -> int:
    """A time that is far ahead dates nothing: `retention` may have grown before it comes."""
    far_ahead = created_ms is not None and created_ms - ctx.now_ms > MAX_CLOCK_SKEW_MS
    return max(ctx.policy.retention_ms, ctx.policy.undated_retention_ms if undated or far_ahead else 0)


def _copies_from_ms(ctx: Context, created_ms: int | None) -> int:
    """The time from which `retention` makes a copy too old."""
    return ctx.now_ms if created_ms is None else min(created_ms, ctx.now_ms + _MAX_AHEAD_MS)


def _turn_away(ctx: Context, proposal: Proposal, plan: Plan, finding: Finding, *, forgotten: bool = False) -> None:
    answers.standalone_block(ctx, finding, plan.shown)
    answers.standalone_reply(ctx, "blocked", proposal.request, forgotten=forgotten)


def _too_old(ctx: Context, created_ms: int) -> bool:
    return created_ms <= reloads.too_old_ms(ctx.stored_policy, ctx.now_ms)


def _expiry(ctx: Context, proposal: Proposal, entry: ProposalEntry, created_ms: int | None) -> str | None:
    if created_ms is not None:
        if _too_old(ctx, created_ms):
            entry.forgotten = True
            return TOO_OLD
        if created_ms - ctx.now_ms > MAX_CLOCK_SKEW_MS:
            return "Its `created_at` is minutes ahead of the processor's clock. Check the worker's."
    if proposal.decide_by is not None and proposal.decide_by < ctx.now:
        return "The proposal reached the processor after its `decide_by`."
    return None


def _judge(ctx: Context, entry: ProposalEntry, plan: Plan, *, names_run: bool) -> None:
    if halted := halts.halted_action(ctx, entry):
        runs.pause(ctx, entry, halted)
    else:
        halts.drop_pause_if_working(ctx, entry)
    no_room = None if halted else runs.count_proposal(ctx, entry, plan.shown, named=names_run)
    decide(ctx, entry, plan, no_room)


def decide(ctx: Context, entry: ProposalEntry, plan: Plan, no_room: Finding | None = None) -> None:
    """Give a new proposal its verdict, or look up the facts that it needs."""
    check = Check(ctx, entry, plan).whole_plan()
    findings = check.findings
    if no_room is not None:
        findings.add(no_room)
    if check.waits:
        lifecycle.look_up(ctx, entry, check.wanted)
        return
    stands = standing.find(ctx, entry, findings.enforced) if findings.verdict == "escalate" else None
    if findings.verdict == "escalate" and stands is None:
        most = ctx.policy.capacity.escalations
        if ctx.state.counts["escalated", entry.tenant] >= most:
            reason = f"The tenant is at its cap of {most:,} open escalations."
            findings.enforced.append(Finding(rule="capacity", verdict="block", reason=reason))
    counts = findings.refuses and not any(finding.rule == "halt" for finding in findings.enforced)
    if counts and runs.count_refusal(ctx, entry) and (stopped := runs.objection(ctx, entry, plan.shown)):
        findings.add(stopped)
    findings.audit(ctx.record)
    ctx.record.budgets = check.effects
    for key, effect in check.overspent:
        BudgetTable(ctx, entry.tenant).warn_of_refusal(key, effect)

    verdict = findings.verdict
    if stands is not None:
        entry.findings = findings.enforced
        standing.use(ctx, entry, stands.proposal)
        lifecycle.release_step(ctx, entry, plan, check, 0)
    elif verdict == "approve":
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


def cancel(ctx: Context, entry: ProposalEntry) -> None:
    if entry.state in ("escalated", "checking"):
        entry.request = None
        lifecycle.refuse(ctx, entry, [CANCELLED])
    elif entry.state == "approved" and entry.step + 1 < len(entry.actions) and not entry.cancelled:
        entry.cancelled = True
        entry.reason = ctx.record.reason = f"Step {entry.step} is already granted. The steps after it are withdrawn."
        lifecycle.release_holds(ctx, entry, entry.step + 1)
        ctx.state.put(entry.key, entry)
    else:
        ctx.conclude("ignored", "Nothing is left to withdraw.")
