"""People's votes on an escalation. A vote counts only for what its reviewer saw, and is checked again."""

from functools import cache
from typing import Any

from msgspec.structs import replace

from supervisor_stream.core import answers, halts, lifecycle, runs, standing
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import PROPOSAL, Escalation, ProposalEntry, Vote, key_of
from supervisor_stream.core.findings import reason_of, unseen
from supervisor_stream.core.masks import masks_in
from supervisor_stream.core.plans import Plan, plan_of, stored_plan, with_defaults
from supervisor_stream.core.quorums import in_force, lacking, may_review, same_person
from supervisor_stream.core.suggestions import suggest
from supervisor_stream.core.vault import LOST, SealBroken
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
    if escalation is None or entry.state != "escalated":
        raise Refused(f"The proposal is not waiting for a review: its state is {entry.state}.")
    if entry.sealed == LOST:
        raise Refused("The state was restored, and this proposal could not be rebuilt, so it is being blocked.")
    _check_digest(command, escalation)
    _check_deadline(ctx, entry)
    quorums = current_quorums(ctx, entry)
    queues = [quorum.queue for quorum in quorums if may_review(quorum, command.by, command.groups)]
    if not queues:
        raise Refused(f"{command.by} is not a reviewer for {' or '.join(quorum.queue for quorum in quorums)}.")
    if command.standing is not None and command.decision != "approve":
        raise Refused("Only an approval can have `standing`.")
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


def current_quorums(ctx: Context, entry: ProposalEntry) -> list[Quorum]:
    assert entry.escalation is not None
    return in_force(ctx.policy, entry.escalation.quorums, ctx.now_ms - entry.received_ms)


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
        changed, _ = edit(ctx, entry.tenant, stored_plan(ctx, entry), command.actions)
    runs.count_refusal(ctx, entry)
    reason = f"{'Rejected' if rejected else 'Sent back'} by {command.by}"
    reason += f": {command.comment}" if command.comment else "."
    finding = Finding(rule="review.rejected", verdict="block" if rejected else "revise", reason=reason)
    suggestion = suggest(ctx, entry, changed.real) if changed and not changed.hidden else None
    if changed and (suggestion is None or suggestion.actions != changed.shown):
        # The changes would need a review of their own, so they are advice and not a suggestion.
        finding.reason += f" The reviewer proposes: {canonical(changed.shown).decode()}"
    lifecycle.refuse(ctx, entry, [finding], suggestion)
    answers.reply(ctx, entry)
    return "Rejected." if rejected else "Sent back to the agent."


def _approve(ctx: Context, entry: ProposalEntry, command: Review, quorums: list[Quorum], queues: list[str]) -> str:
    escalation = entry.escalation
    assert escalation is not None
    plan, shown, edited = reviewed_plan(ctx, entry, command)
    check = Check(ctx, entry, plan).whole_plan()
    check.findings.audit(ctx.record)
    findings = check.findings.enforced
    if check.findings.verdict in ("block", "revise"):
        raise Refused(f"A review cannot overrule this: {reason_of(findings)}")
    new = unseen(findings, shown)
    quorums = with_queues_of(ctx, quorums, new)
    vote = vote_of(command, quorums, queues)
    votes = [vote] if edited else [] if new else _with_vote(escalation.votes, vote, quorums)
    needed = lacking(quorums, votes)
    if command.standing is not None:
        proposed, asked = replace(entry, actions=plan.shown), command.standing
        if cause := standing.objection(ctx.policy, proposed, shown if check.waits else findings, quorums, vote, asked):
            raise Refused(f"The standing approval cannot be given: {cause}.")

    take_vote(ctx, entry, command, plan, shown, quorums, votes, edited=edited)
    ctx.record.budgets = check.effects
    if needed and not (new or edited):
        lifecycle.save(ctx, entry)
        return f"The approval is counted. The plan still needs {needed}."
    if check.waits or (entry.look_ups and not (new or needed)):
        entry.look_ups, ctx.record.budgets = [], []
        check = Check(ctx, entry, plan).whole_plan()
    reason = conclude(ctx, entry, plan, check)
    if entry.state != "checking":
        answers.reply(ctx, entry)
    return reason


def take_vote(
    ctx: Context,
    entry: ProposalEntry,
    command: Review,
    plan: Plan,
    shown: list[Finding],
    quorums: list[Quorum],
    votes: list[Vote],
    *,
    edited: bool,
) -> None:
    escalation = entry.escalation
    assert escalation is not None
    plan.store(entry, ctx.vault)
    entry.edited |= edited
    entry.findings, escalation.quorums, escalation.votes = shown, quorums, votes
    escalation.editor, escalation.standing = command.by if edited else None, command.standing


def conclude(ctx: Context, entry: ProposalEntry, plan: Plan, check: Check) -> str:
    """Grant a plan whose votes are in, unless the check needs facts or finds more. Returns what happened."""
    escalation, findings = entry.escalation, check.findings.enforced
    assert escalation is not None
    if check.waits:
        lifecycle.look_up(ctx, entry, check.wanted)
        return "The approval is counted. The plan runs if it still passes once its facts are looked up again."
    check.findings.audit(ctx.record)
    ctx.record.budgets = check.effects
    if check.findings.verdict in ("block", "revise"):
        lifecycle.refuse(ctx, entry, findings)
        return entry.reason
    new = unseen(findings, entry.findings)
    quorums, votes = counted(ctx, entry, new)
    if new or lacking(quorums, votes):
        findings = findings + _edit_findings(findings, quorums, escalation.editor)
        lifecycle.escalate(ctx, entry, findings, check.effects, quorums, votes)
        if new:
            return f"The escalation is issued again, because there is more to review: {reason_of(new)}"
        return f"The changed plan is issued again. It still needs {lacking(quorums, votes)}."
    accept_votes(ctx, entry, findings)
    lifecycle.release_step(ctx, entry, plan, check, 0)
    return entry.reason + (" It stands for further calls." if ctx.record.stands else "")


def counted(ctx: Context, entry: ProposalEntry, new: list[Finding]) -> tuple[list[Quorum], list[Vote]]:
    """Votes lapse when there is more to review, except that of the person who made the change."""
    escalation = entry.escalation
    assert escalation is not None
    # The policy may have changed during the look-ups.
    quorums = with_queues_of(ctx, current_quorums(ctx, entry), new)
    return quorums, escalation.votes if escalation.editor or not new else []


def accept_votes(ctx: Context, entry: ProposalEntry, findings: list[Finding]) -> None:
    escalation = entry.escalation
    assert escalation is not None
    entry.findings = findings
    entry.reviews = [Approval(by=vote.by, comment=vote.comment) for vote in escalation.votes]
    people = shorten(", ".join(vote.by for vote in escalation.votes), 1_000)
    entry.reason = f"Approved {'with changes ' if entry.edited else ''}by {people}."
    if (asked := escalation.standing) is not None:
        # The policy may have changed during the look-ups.
        vote, quorums = escalation.votes[-1], current_quorums(ctx, entry)
        if standing.objection(ctx.policy, entry, findings, quorums, vote, asked) is None:
            standing.give(ctx, entry, vote, asked)


def with_queues_of(ctx: Context, quorums: list[Quorum], findings: list[Finding]) -> list[Quorum]:
    named = {quorum.queue for quorum in quorums}
    queues = dict.fromkeys(finding.queue for finding in findings if finding.queue and finding.queue not in named)
    return quorums + [lifecycle.quorum_of(ctx, queue) for queue in queues]


def reviewed_plan(ctx: Context, entry: ProposalEntry, command: Review) -> tuple[Plan, list[Finding], bool]:
    """The plan being approved, the findings that were shown for its steps, and whether it is an edit."""
    plan = stored_plan(ctx, entry)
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


def _edit_findings(findings: list[Finding], quorums: list[Quorum], by: str | None) -> list[Finding]:
    """A queue that was asked stays asked, even if its objection has gone: one person cannot edit a quorum away."""
    named = {finding.queue for finding in findings}
    reason = "The plan was sent to {}, and has changed since" + ("; {} reviewed it last." if by else ".")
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
        args = _with_masks_restored(ctx, action.args, shown)
        for name in sorted({*ctx.policy.action(action.name).sensitive, *(plan.hidden[origin] if plan.hidden else ())}):
            if args.get(name) not in (None, shown.get(name)):
                raise Refused(f"`{name}` is sensitive, so a review cannot change it. Leave it as it was shown.")
            args.pop(name, None)
            if name in real:
                args[name] = real[name]
        actions.append(Action(name=action.name, args=args))
    once_hidden = [plan.hidden[origin] for origin in origins] if plan.hidden else []
    return plan_of(ctx, tenant, with_defaults(ctx.policy, actions), once_hidden), origins


def _with_masks_restored(ctx: Context, args: dict[str, Any], shown: dict[str, Any]) -> dict[str, Any]:
    """A mask counts only in the argument where it was shown, so that a review cannot move a secret."""
    if not ctx.secrets.any or not ctx.vault.is_live:
        return dict(args)
    restored: dict[str, Any] = {}
    for name, value in args.items():
        pair = ctx.secrets.restore({name: value}, only=masks_in([name, shown[name]]) if name in shown else set())
        if masks_in(pair):
            raise Refused(f"`{name}` has a mask that it was not shown with, and a mask never reaches a tool.")
        restored |= pair
    return restored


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
