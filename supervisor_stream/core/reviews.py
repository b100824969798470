"""People's votes on an escalation. A vote counts only for what its reviewer saw, and is checked again."""

from functools import cache

from msgspec.structs import replace

from supervisor_stream.core import answers, halts, lifecycle, runs
from supervisor_stream.core.check import Check, suggest
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import PROPOSAL, Escalation, ProposalEntry, Vote, key_of
from supervisor_stream.core.findings import overrules, reason_of
from supervisor_stream.core.quorums import lacking, may_review, same_person
from supervisor_stream.core.sensitive import LOST, Plan, SealBroken, plan_of, stored_plan, with_defaults
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.records import Action, Approval, Finding, Quorum
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import spell, to_ms

MAX_VOTES = 128


def review(ctx: Context, command: Review) -> str:
    entry = ctx.state.get(key_of(PROPOSAL, command.tenant, command.proposal), ProposalEntry)
    if entry is None:
        raise Refused("No proposal is known under this id.")
    ctx.about(entry)
    escalation = entry.escalation
    if escalation is None:
        raise Refused(f"The proposal is not waiting for a review: its state is {entry.state}.")
    if entry.sealed == LOST:
        raise Refused("The state was restored, and this proposal could not be rebuilt, so it is being blocked.")
    _check_digest(command, escalation)
    _check_deadline(ctx, entry)
    quorums = current_quorums(ctx, escalation)
    queues = [quorum.queue for quorum in quorums if may_review(quorum, command.by, command.groups)]
    if not queues:
        raise Refused(f"{command.by} is not a reviewer for {' or '.join(quorum.queue for quorum in quorums)}.")
    try:
        if command.decision == "approve":
            return _approve(ctx, entry, command, quorums, queues)
        return _send_away(ctx, entry, command)
    except SealBroken as error:
        raise Refused(f"The plan cannot be run: {error}.") from None


def time_out(ctx: Context, entry: ProposalEntry) -> None:
    assert entry.due_ms is not None
    rule, reason = "review.timeout", f"The review was not finished by {spell(entry.due_ms)}."
    if entry.sealed == LOST:
        rule, reason = "restore", "The supervisor's state was restored, and this proposal could not be rebuilt. "
        reason += "It may have been approved and run." if entry.forgotten else "Nothing has run: propose it again."
    elif not halts.halted_action(ctx, entry):  # nobody could have approved it
        runs.count_refusal(ctx, entry)
    lifecycle.refuse(ctx, entry, [Finding(rule=rule, verdict="block", reason=reason)])
    answers.reply(ctx, entry)


def current_quorums(ctx: Context, escalation: Escalation) -> list[Quorum]:
    """A queue that has left the policy keeps the reviewers that it had."""
    return [lifecycle.quorum_of(ctx, q.queue) if q.queue in ctx.policy.queues else q for q in escalation.quorums]


def vote_of(command: Review, quorums: list[Quorum], queues: list[str]) -> Vote:
    listed = {reviewer for quorum in quorums for reviewer in quorum.reviewers}
    groups = [group for group in dict.fromkeys(command.groups) if f"group:{group}" in listed]
    return Vote(by=command.by, groups=groups, queues=queues, comment=command.comment)


def _check_deadline(ctx: Context, entry: ProposalEntry) -> None:
    """A review that waited in the log still counts, but only if the broker took it in time."""
    assert entry.due_ms is not None
    written_at = ctx.record.written_at
    if (ctx.now_ms if written_at is None else to_ms(written_at)) > entry.due_ms:
        raise Refused(f"The review came after the escalation's deadline, {spell(entry.due_ms)}.")


def _check_digest(command: Review, escalation: Escalation) -> None:
    if command.digest is None:
        raise Refused("A review must give the `digest` of the escalation that was shown.")
    if command.digest != escalation.digest:
        raise Refused("The escalation has changed since it was shown. Look at it again.")


def _send_away(ctx: Context, entry: ProposalEntry, command: Review) -> str:
    rejected = command.decision == "reject"
    changed = None
    if command.actions is not None and not rejected:
        changed, _ = edit(ctx, entry.tenant, stored_plan(ctx.policy, ctx.vault, entry), command.actions)
    runs.count_refusal(ctx, entry)
    reason = f"{'Rejected' if rejected else 'Sent back'} by {command.by}"
    reason += f": {command.comment}" if command.comment else "."
    finding = Finding(rule="review.rejected", verdict="block" if rejected else "revise", reason=reason)
    suggestion = suggest(ctx, entry, changed.real) if changed and not changed.hidden else None
    if changed and (suggestion is None or suggestion.actions != changed.real):
        # The changes would need a review of their own, so they are advice and not a suggestion.
        finding.reason += f" The reviewer proposes: {shorten(canonical(changed.shown).decode(), 1_000)}"
    lifecycle.refuse(ctx, entry, [finding], suggestion)
    answers.reply(ctx, entry)
    return "Rejected." if rejected else "Sent back to the agent."


def _approve(ctx: Context, entry: ProposalEntry, command: Review, quorums: list[Quorum], queues: list[str]) -> str:
    assert entry.escalation is not None
    plan, shown, edited = reviewed_plan(ctx, entry, command)
    check = Check(ctx, entry, plan).whole_plan()
    check.findings.audit(ctx.record)
    findings = check.findings.enforced
    if check.findings.verdict in ("block", "revise"):
        raise Refused(f"A review cannot overrule this: {reason_of(findings)}")

    new = [finding for finding in findings if not overrules(shown, finding)]
    named = {quorum.queue for quorum in quorums}
    quorums += [lifecycle.quorum_of(ctx, q) for q in dict.fromkeys(f.queue for f in new if f.queue) if q not in named]
    vote = vote_of(command, quorums, queues)
    votes = [vote] if edited else [] if new else _with_vote(entry.escalation.votes, vote, quorums)
    needed = lacking(quorums, votes)

    plan.store(entry, ctx.vault)
    entry.edited |= edited
    ctx.record.budgets = check.effects
    if new or (edited and needed):
        findings = findings + _edit_findings(findings, quorums, command.by)
        lifecycle.escalate(ctx, entry, findings, check.effects, quorums, votes)
        answers.reply(ctx, entry)
        if new:
            return f"The escalation is issued again, because there is more to review: {reason_of(new)}"
        return f"The changed plan is issued again. It still needs {needed}."
    if needed:
        entry.escalation.votes, entry.escalation.quorums = votes, quorums
        lifecycle.require_room(entry)
        ctx.state.put(entry.key, entry)
        return f"The approval is counted. The plan still needs {needed}."

    entry.findings = findings
    entry.reviews = [Approval(by=vote.by, comment=vote.comment) for vote in votes]
    people = shorten(", ".join(vote.by for vote in votes), 1_000)
    entry.reason = f"Approved {'with changes ' if entry.edited else ''}by {people}."
    lifecycle.release_step(ctx, entry, plan, check, 0)
    answers.reply(ctx, entry)
    return entry.reason


def reviewed_plan(ctx: Context, entry: ProposalEntry, command: Review) -> tuple[Plan, list[Finding], bool]:
    """The plan being approved, the findings that were shown for its steps, and whether it is an edit."""
    plan = stored_plan(ctx.policy, ctx.vault, entry)
    if command.actions is None:
        return plan, entry.findings, False
    changed, origins = edit(ctx, entry.tenant, plan, command.actions)
    if canonical(changed.real) == canonical(plan.real):
        return plan, entry.findings, False
    shown = [replace(f, step=origins.index(f.step)) for f in entry.findings if f.step is not None and f.step in origins]
    return changed, shown, True


def _with_vote(votes: list[Vote], vote: Vote, quorums: list[Quorum]) -> list[Vote]:
    earlier = next((other for other in votes if same_person(other.by, vote.by)), None)
    updated = [*(other for other in votes if other is not earlier), vote]
    if needed := lacking(quorums, updated):
        if earlier is not None and lacking(quorums, votes) == needed:
            raise Refused(f"{vote.by} has already approved. The plan still needs {needed}.")
        if len(updated) > MAX_VOTES:
            raise Refused(f"An escalation takes at most {MAX_VOTES} votes. The plan still needs {needed}.")
    return updated


def _edit_findings(findings: list[Finding], quorums: list[Quorum], by: str) -> list[Finding]:
    """A queue that was asked stays asked, even if its objection has gone: one person cannot edit a quorum away."""
    named = {finding.queue for finding in findings}
    reason = "The plan was sent to {}, and has changed since; {} reviewed it last."
    return [
        Finding(rule="review.changed", verdict="escalate", queue=quorum.queue, reason=reason.format(quorum.queue, by))
        for quorum in quorums
        if quorum.queue not in named
    ]


def edit(ctx: Context, tenant: str, plan: Plan, changed: list[Action]) -> tuple[Plan, list[int]]:
    """A reviewer may change arguments or drop steps, but never add an action.

    Returns the changed plan with its real sensitive values, and the step of `plan` that each of its steps was.
    """
    origins = align(plan.shown, changed)
    actions = []
    for action, origin in zip(changed, origins, strict=True):
        real, shown = plan.real[origin].args, plan.shown[origin].args
        args = dict(action.args)
        for name in sorted({*ctx.policy.action(action.name).sensitive, *(plan.hidden[origin] if plan.hidden else ())}):
            if args.get(name) not in (None, shown.get(name)):
                raise Refused(f"`{name}` is sensitive, so a review cannot change it. Leave it as it was shown.")
            args.pop(name, None)
            if name in real:
                args[name] = real[name]
        actions.append(Action(name=action.name, args=args))
    once_hidden = [plan.hidden[origin] for origin in origins] if plan.hidden else []
    return plan_of(ctx.policy, ctx.vault, tenant, with_defaults(ctx.policy, actions), once_hidden), origins


def align(before: list[Action], after: list[Action]) -> list[int]:
    """Where a plan repeats an action, each changed step is taken for the one that it is most like."""
    old, new = ([{(k, canonical(v)) for k, v in action.args.items()} for action in plan] for plan in (before, after))

    @cache
    def best(i: int, j: int) -> tuple[int, tuple[int, ...]] | None:
        if j == len(after):
            return 0, ()
        if i == len(before):
            return None
        skipping = best(i + 1, j)
        if before[i].name != after[j].name or (rest := best(i + 1, j + 1)) is None:
            return skipping
        taking = len(old[i] & new[j]) + rest[0], (i, *rest[1])
        return taking if skipping is None or taking[0] >= skipping[0] else skipping

    found = best(0, 0)
    if found is None:
        raise Refused("A review may change arguments or drop steps, but not add, swap or reorder actions.")
    return list(found[1])
