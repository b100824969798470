"""The kill switch: halting, recalling grants, and resuming.

A halt of one tenant is stored with that tenant. One whose tenant is a glob is stored under `*`, on every partition.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple, get_args

from supervisor_stream.core import answers, runs, standing
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import (
    BUDGET,
    ENDINGS,
    HALTS,
    MEMORY,
    PROPOSAL,
    RUN,
    STATE_FORMAT,
    ActiveHalt,
    HaltsEntry,
    ProposalEntry,
    key_of,
)
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import LiveGrant, LiveGrants, Selector
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Halt, Resume, Selection
from supervisor_stream.protocol.globs import Glob, is_glob, selects
from supervisor_stream.protocol.records import EVERY_TENANT, Finding, StepResult
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms, to_ms

MAX_HALTS = 1_000
_MAX_HALTS_BYTES = 512 * 1024
_LISTED_GRANTS = 100
_LISTED_HALTS = 10
_GRANTS_PER_RECALL = 5_000
_HALTED_BY = "Halted by "
_SIGNS_OF_WORK = frozenset({PROPOSAL, ENDINGS, BUDGET, RUN, MEMORY})


class _Out(NamedTuple):
    """A grant that has no outcome yet."""

    entry: ProposalEntry
    step: int
    action: str
    idempotency_key: str
    expires_ms: int


def in_force(ctx: Context, tenant: str) -> list[ActiveHalt]:
    counts = ctx.state.counts
    if (HALTS, tenant) not in counts and (HALTS, EVERY_TENANT) not in counts:
        return []
    return [*_of(ctx, tenant), *_of(ctx, EVERY_TENANT)]


def covering(halts: Iterable[ActiveHalt], tenant: str, agent: str, run: str, action: str) -> ActiveHalt | None:
    """The first of a tenant's own halts, and those stored under `*`, that applies."""
    return next((halt for halt in halts if _selects(halt, tenant, agent, run, action)), None)


def objection(
    policy: Policy | None, halts: list[ActiveHalt], entry: ProposalEntry, action: str, step: int
) -> Finding | None:
    found = (covering(halts, entry.tenant, entry.agent, entry.run, name) for name in _needed_for(policy, action))
    halt = next(filter(None, found), None)
    return None if halt is None else Finding(rule="halt", verdict="block", step=step, reason=_reason(halt))


def halted_action(ctx: Context, entry: ProposalEntry, from_step: int = 0) -> str | None:
    """The first of a plan's actions, or of their look-ups, that a halt covers."""
    if not (halts := in_force(ctx, entry.tenant)):
        return None
    names = (name for action in entry.actions[from_step:] for name in _needed_for(ctx.policy, action.name))
    return next((name for name in names if covering(halts, entry.tenant, entry.agent, entry.run, name)), None)


def _needed_for(policy: Policy | None, action: str) -> list[str]:
    facts = () if policy is None or policy.shadow else policy.action(action).facts
    return [action, *(fact.action for fact in facts if not fact.shadow)]


def drop_pause_if_working(ctx: Context, entry: ProposalEntry) -> None:
    """A run that goes on with other work, while the halt that it met is still in force, was not waiting for it."""
    halts = in_force(ctx, entry.tenant)
    run = runs.find(ctx, entry.tenant, entry.run) if halts and ctx.policy.tracks_runs else None
    if run is not None and run.halted_on is not None:
        agent, action = run.halted_on
        if covering(halts, run.tenant, agent, run.run, action):
            runs.drop_pause(ctx, run)


def excuse_if_recalled(ctx: Context, entry: ProposalEntry, result: StepResult) -> None:
    """A grant that a halt withdrew counts toward no stop condition.

    Marking each recalled proposal would slow the halt down. So a recall is known by a halt that is still in force,
    or by its reason, which the executor reports as the error.
    """
    if result.status != "expired" or entry.state != "approved" or not entry.in_run:
        return
    action = entry.actions[entry.step].name
    reported = isinstance(result.error, str) and result.error.startswith(_HALTED_BY)
    if reported or covering(in_force(ctx, entry.tenant), entry.tenant, entry.agent, entry.run, action):
        runs.pause(ctx, entry, action)
        if entry.step == 0:
            runs.uncount_proposal(ctx, entry)


def halt(ctx: Context, command: Halt) -> str:
    owner = EVERY_TENANT if is_glob(command.tenant) else command.tenant
    halts = _of(ctx, owner)
    new = ActiveHalt(
        tenant=None if command.tenant == owner else command.tenant,
        agent=command.agent,
        run=command.run,
        action=command.action,
        by=command.by,
        comment=command.comment,
        since_ms=ctx.now_ms,
    )
    if not any(_same(halt, owner, command) for halt in halts):
        # A halt of everything is never refused: it is the one that must work in an emergency.
        full = len(halts) >= MAX_HALTS or len(encode(halts)) > _MAX_HALTS_BYTES
        if full and (new.tenant or new.agent or new.run or new.action):
            raise Refused(f"The tenant is at its cap of {len(halts):,} halts. Halt more widely, or resume some.")
        _store(ctx, owner, [*halts, new])
    standing.end(ctx, owner, partial(_selects, new))
    if recalled := _recall_for(ctx, owner, new):
        return f"Halted. Matching grants that are recalled, unless they have started: {recalled:,}."
    unmatched = ctx.record.unmatched = _unmatched(ctx, command)
    if not unmatched:
        return "Halted. No matching grant is out."
    named = [f"the {name} `{getattr(command, name)}`" for name in (["tenant"] if "tenant" in unmatched else unmatched)]
    where = " on this partition" if owner == EVERY_TENANT else ""
    verb = "matches" if len(named) == 1 else "match"
    return f"The halt is in force, but {' and '.join(named)} {verb} nothing that is known{where}."


def recall_for_restore(ctx: Context) -> None:
    """A restore writes its halt straight into the state."""
    _recall_for(ctx, EVERY_TENANT, next(halt for halt in _of(ctx, EVERY_TENANT) if halt.by_restore))
    ctx.record.live_grants = None  # every tenant's export has this record


def resume(ctx: Context, command: Resume) -> str:
    done = []
    owners = dict.fromkeys([command.tenant, EVERY_TENANT] if is_glob(command.tenant) else [command.tenant])
    for owner in owners if command.only != "run" else ():
        halts = _of(ctx, owner)
        if len(others := [halt for halt in halts if not _same(halt, owner, command)]) < len(halts):
            _require_sent_after(ctx, command, next(halt for halt in halts if _same(halt, owner, command)))
            _store(ctx, owner, others)
            done = ["The halt is lifted."]
    if command.only != "halt" and command.run is not None and runs.restart(ctx, command.tenant, command.run):
        done.append("The run is restarted with fresh counters.")
    left = ctx.record.still_blocking = _still_blocking(ctx, command)
    warning = [f"Still blocked by {'; '.join(left)}."] if left else []
    if not done:
        no_halt, no_run = "No halt has exactly this tenant, agent, run and action", "no such run is stopped"
        cause = {"halt": no_halt, "run": no_run.capitalize(), None: f"{no_halt}, and {no_run}"}[command.only]
        raise Refused(" ".join([f"{cause}.", *warning]))
    return " ".join(done + warning)


def _require_sent_after(ctx: Context, command: Resume, halt: ActiveHalt) -> None:
    sent_at = ctx.record.written_at or command.created_at
    if halt.by_restore and sent_at is not None and to_ms(sent_at) < halt.since_ms:
        raise Refused("It was sent before the restore that halted this partition. To lift that halt, send it again.")


def _of(ctx: Context, tenant: str) -> list[ActiveHalt]:
    entry = ctx.state.get(key_of(HALTS, tenant), HaltsEntry)
    return entry.halts if entry else []


def _store(ctx: Context, tenant: str, halts: list[ActiveHalt]) -> None:
    key, entry = key_of(HALTS, tenant), HaltsEntry(v=STATE_FORMAT, halts=halts)
    if not halts:
        ctx.state.delete(key)
    elif _of(ctx, tenant):
        ctx.state.put(key, entry)
    else:
        ctx.state.add(key, entry, HALTS, tenant)


def _selectors(halt: ActiveHalt, owner: str) -> tuple[str | None, ...]:
    return halt.tenant or owner, halt.agent, halt.run, halt.action


def _same(halt: ActiveHalt, owner: str, command: Selection) -> bool:
    return _selectors(halt, owner) == (command.tenant, command.agent, command.run, command.action)


def _selects(halt: ActiveHalt, tenant: str, agent: str, run: str, action: str) -> bool:
    pairs = (halt.tenant, tenant), (halt.agent, agent), (halt.run, run), (halt.action, action)
    return all(pattern is None or selects(pattern, name) for pattern, name in pairs)


def _overlap(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return True
    if is_glob(one) and is_glob(other):
        return Glob(one).overlaps(Glob(other))
    return selects(one, other) or selects(other, one)


def _reason(halt: ActiveHalt) -> str:
    """Every blocked step carries it, so it has only the beginning of a long comment."""
    return _HALTED_BY + halt.by + (f": {shorten(halt.comment, 200)}" if halt.comment else ".")


def _grants_out(entry: ProposalEntry) -> list[_Out]:
    if entry.state == "approved":
        step = entry.step
        return [_Out(entry, step, entry.actions[step].name, entry.idempotency_key(step), entry.expires_ms)]
    out = (each for each in entry.look_ups if each.is_out)
    return [_Out(entry, each.step, each.action.name, entry.look_up_key(each), to_ms(each.expires_at)) for each in out]


def _recall_for(ctx: Context, owner: str, halt: ActiveHalt) -> int:
    """Returns how many grants it covers."""
    out = (grant for entry in ctx.state.approved(owner) for grant in _grants_out(entry))
    live = [g for g in out if _selects(halt, g.entry.tenant, g.entry.agent, g.entry.run, g.action)]
    _recall(ctx, live, _reason(halt))
    return len(live)


def _recall(ctx: Context, live: list[_Out], reason: str) -> None:
    """Only an executor knows that a grant has not started, so the holds stay until it says so."""
    by_partition: defaultdict[int, list[_Out]] = defaultdict(list)
    for grant in live:
        by_partition[answers.grants_partition(ctx, grant.entry)].append(grant)
    for partition, grants in by_partition.items():
        for start in range(0, len(grants), _GRANTS_PER_RECALL):
            some = grants[start : start + _GRANTS_PER_RECALL]
            keys = [grant.idempotency_key for grant in some]
            answers.recall(ctx, partition, keys, reason, max(grant.expires_ms for grant in some))
    listed = [
        LiveGrant(id=g.entry.id, tenant=g.entry.tenant, step=g.step, action=g.action, expires_at=from_ms(g.expires_ms))
        for g in heapq.nlargest(_LISTED_GRANTS, live, key=lambda grant: grant.expires_ms)
    ]
    ctx.record.live_grants = LiveGrants(
        count=len(live), last_expires_at=listed[0].expires_at if listed else None, grants=listed
    )


def _unmatched(ctx: Context, command: Halt) -> list[Selector]:
    """A name is known if the policy has it, or a proposal or run that is still remembered."""
    state, policy = ctx.state, ctx.policy
    if is_glob(command.tenant):
        tenants = {
            tenant for what, tenant in state.counts if what in _SIGNS_OF_WORK and selects(command.tenant, tenant)
        }
    else:
        tenants = {command.tenant for what in _SIGNS_OF_WORK if (what, command.tenant) in state.counts}

    def knows_tenant(pattern: str) -> bool:
        return pattern == EVERY_TENANT or bool(tenants) or any(selects(pattern, name) for name in policy.tenant_names)

    def knows(pattern: str, listed: Iterable[str], remembered: dict[str, dict[str, int]]) -> bool:
        # The policy's `support-*` does not make `support-1,support-2` a name.
        names = chain(listed, *(remembered.get(tenant, ()) for tenant in tenants))
        return any(selects(pattern, name) for name in names)

    def knows_run(pattern: str) -> bool:
        if is_glob(pattern):
            return any(selects(pattern, run) for tenant in tenants for run in state.runs.get(tenant, ()))
        return any(pattern in state.runs.get(t, ()) or key_of(PROPOSAL, t, pattern) in state.data for t in tenants)

    checks: list[tuple[Selector, str | None, Callable[[str], bool]]] = [
        ("tenant", command.tenant, knows_tenant),
        ("agent", command.agent, lambda pattern: knows(pattern, policy.agent_names, state.agents)),
        ("run", command.run, knows_run),
        ("action", command.action, lambda pattern: knows(pattern, policy.action_names, state.actions)),
    ]
    return [name for name, pattern, known in checks if pattern is not None and not known(pattern)]


def _still_blocking(ctx: Context, command: Resume) -> list[str]:
    resumed = command.tenant, command.agent, command.run, command.action
    owners = sorted(tenant for what, tenant in ctx.state.counts if what == HALTS and _overlap(tenant, command.tenant))
    found = []
    for owner in owners:
        for halt in _of(ctx, owner):
            selectors = _selectors(halt, owner)
            if all(map(_overlap, selectors, resumed)):
                named = [f"{name} `{text}`" for name, text in zip(get_args(Selector), selectors, strict=True) if text]
                found.append(f"{halt.by}'s halt of {', '.join(named)}")
    if len(found) > _LISTED_HALTS:
        found[_LISTED_HALTS:] = [f"{len(found) - _LISTED_HALTS:,} more halts"]
    run = runs.find(ctx, command.tenant, command.run) if command.run else None
    if run is not None and run.stopped:
        found.append(f"the stop of run `{run.run}`, because {run.stop_reason}")
    return found
