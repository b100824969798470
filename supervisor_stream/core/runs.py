"""Runs and their stop conditions. A run is stored only if the policy has a use for it."""

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import (
    MEMORY,
    RUN,
    STATE_FORMAT,
    MemoryEntry,
    ProposalEntry,
    RunEntry,
    forget_at,
    key_of,
)
from supervisor_stream.protocol.codec import fingerprint
from supervisor_stream.protocol.records import OPEN_STATES, Action, Finding, State

MAX_DISTINCT_PLANS = 10_000
"""How many different plans one run may propose while `max_repeats` has to tell them apart."""


def find(ctx: Context, tenant: str, run: str) -> RunEntry | None:
    return ctx.state.get(key_of(RUN, tenant, run), RunEntry)


def _find_or_add(ctx: Context, entry: ProposalEntry) -> RunEntry:
    run = find(ctx, entry.tenant, entry.run)
    if run is None:
        run = RunEntry(v=STATE_FORMAT, tenant=entry.tenant, run=entry.run, started_ms=ctx.now_ms)
        ctx.state.count(RUN, entry.tenant, 1)
        _save(ctx, run)
    return run


def _save(ctx: Context, run: RunEntry) -> None:
    run.due_ms = None if run.open else forget_at(ctx.now_ms + max(1, ctx.policy.stop.idle_ms or 86_400_000))
    ctx.state.put(key_of(RUN, run.tenant, run.run), run)


def count_proposal(ctx: Context, entry: ProposalEntry, actions: list[Action]) -> Finding | None:
    """Count a new proposal, which may stop its run. Returns a finding if there is no room to."""
    if not ctx.policy.tracks_runs:
        return None
    most = ctx.policy.capacity.runs
    if find(ctx, entry.tenant, entry.run) is None and ctx.state.counts[RUN, entry.tenant] >= most:
        return Finding(rule="capacity", verdict="block", reason=f"The tenant is at its cap of {most:,} runs.")
    run = _find_or_add(ctx, entry)
    _save(ctx, run)
    if run.stopped:
        return None
    if passed := _limit_passed(ctx, run, actions):
        run.stopped, run.stop_reason = passed
        return None
    run.steps += 1
    if _max_repeats(ctx, actions) is not None:
        plan = _plan_id(actions)
        if plan not in run.repeats and len(run.repeats) >= MAX_DISTINCT_PLANS:
            reason = f"The run is at its cap of {MAX_DISTINCT_PLANS:,} different plans."
            return Finding(rule="capacity", verdict="block", reason=reason)
        run.repeats[plan] = run.repeats.get(plan, 0) + 1
    return None


def count_refusal(ctx: Context, entry: ProposalEntry) -> bool:
    """Whether this refusal is the one that stops the run."""
    most = ctx.policy.stop.max_refusals
    run = None if most is None else find(ctx, entry.tenant, entry.run)
    if most is None or run is None or run.stopped:
        return False
    run.refusals += 1
    if run.refusals > most:
        run.stopped, run.stop_reason = "max_refusals", f"it was refused more than {most} times"
    _save(ctx, run)
    return run.stopped is not None


def objection(ctx: Context, entry: ProposalEntry, actions: list[Action]) -> Finding | None:
    """The finding against actions that a stopped run may not take."""
    run = find(ctx, entry.tenant, entry.run) if ctx.policy.tracks_runs else None
    if run is None or not run.stopped or _exempt(ctx, actions):
        return None
    reason = f"The run is stopped, because {run.stop_reason}. An operator can resume it."
    return Finding(rule=f"stop.{run.stopped}", verdict="block", reason=reason)


def would_stop(ctx: Context, entry: ProposalEntry, actions: list[Action]) -> bool:
    """Whether these actions would meet a stop condition if they were proposed next."""
    run = find(ctx, entry.tenant, entry.run) if ctx.policy.tracks_runs and not ctx.policy.shadow else None
    return run is not None and not _exempt(ctx, actions) and _limit_passed(ctx, run, actions) is not None


def follow(ctx: Context, entry: ProposalEntry, state: State) -> None:
    """Keep the run's count of open proposals, and its clock, in step with a proposal that moves to `state`."""
    if not entry.in_run and not (ctx.policy.tracks_runs and state in OPEN_STATES):
        return
    run = _find_or_add(ctx, entry)
    was_waiting = entry.in_run and entry.state == "escalated"
    run.open += (state in OPEN_STATES) - entry.in_run
    entry.in_run = state in OPEN_STATES
    run.waited_ms = _waited_ms(ctx, run)
    run.waiting += (state == "escalated") - was_waiting
    run.waiting_since_ms = ctx.now_ms if run.waiting else 0
    _save(ctx, run)


def restart(ctx: Context, tenant: str, name: str) -> bool:
    """Give a stopped run fresh counters. It keeps its memories."""
    run = find(ctx, tenant, name)
    if run is None or not run.stopped:
        return False
    run.stopped, run.stop_reason, run.repeats = None, "", {}
    run.steps = run.refusals = run.waited_ms = 0
    run.started_ms = ctx.now_ms
    run.waiting_since_ms = ctx.now_ms if run.waiting else 0
    _save(ctx, run)
    return True


def memory_key(tenant: str, run: str, name: str) -> bytes:
    return key_of(MEMORY, tenant, f"{name}\0run\0{run}")


def own_memory(ctx: Context, entry: ProposalEntry, name: str) -> None:
    run = _find_or_add(ctx, entry)
    if name not in run.memories:
        run.memories.append(name)
        _save(ctx, run)


def forget(ctx: Context, key: bytes) -> None:
    run = ctx.state.get(key, RunEntry)
    assert run is not None
    for name in run.memories:
        memory = memory_key(run.tenant, run.run, name)
        if ctx.state.get(memory, MemoryEntry) is not None:
            ctx.state.delete(memory)
    ctx.state.delete(key)


def _limit_passed(ctx: Context, run: RunEntry, actions: list[Action]) -> tuple[str, str] | None:
    stop = ctx.policy.stop
    if stop.max_steps is not None and run.steps >= stop.max_steps:
        return "max_steps", f"it made more than {stop.max_steps} proposals"
    most = _max_repeats(ctx, actions)
    if most is not None and run.repeats.get(_plan_id(actions), 0) >= most:
        return "max_repeats", f"it proposed the same thing more than {most} times"
    if stop.max_duration_ms is not None and ctx.now_ms - run.started_ms - _waited_ms(ctx, run) > stop.max_duration_ms:
        return "max_duration", f"it has worked for more than {stop.max_duration_ms / 1000:,.10g} seconds"
    return None


def _waited_ms(ctx: Context, run: RunEntry) -> int:
    return run.waited_ms + (ctx.now_ms - run.waiting_since_ms if run.waiting else 0)


def _max_repeats(ctx: Context, actions: list[Action]) -> int | None:
    limits = [most for action in actions if (most := ctx.policy.action(action.name).max_repeats) is not None]
    return min(limits) if limits else None


def _exempt(ctx: Context, actions: list[Action]) -> bool:
    return all(ctx.policy.action(action.name).stop_exempt for action in actions)


def _plan_id(actions: list[Action]) -> str:
    return fingerprint(actions)[:16]
