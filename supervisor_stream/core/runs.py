"""Runs and their stop conditions. A run is stored only if the policy has a use for it."""

from supervisor_stream.core import memory_pages
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import (
    IDLE,
    IDLE_MEMORY,
    MEMORY,
    REPEATS,
    RUN,
    STATE_FORMAT,
    ProposalEntry,
    RepeatsEntry,
    RunEntry,
    forget_at,
    key_of,
)
from supervisor_stream.protocol.codec import fingerprint
from supervisor_stream.protocol.records import OPEN_STATES, Action, Finding, State

MAX_DISTINCT_PLANS = 10_000
"""How many different plans one run may propose while `max_repeats` has to tell them apart."""
_PLANS_IN_RUN = 16
"""The counts of further plans are spread over 256 entries, so that a long run rewrites few for each proposal."""
_DAY_MS = 86_400_000
_LONG_IDLE_MS = 30 * _DAY_MS


def find(ctx: Context, tenant: str, run: str) -> RunEntry | None:
    return ctx.state.get(key_of(RUN, tenant, run), RunEntry)


def count_proposal(ctx: Context, entry: ProposalEntry, actions: list[Action], *, named: bool) -> Finding | None:
    """Count a new proposal, which may stop its run. Returns a finding if there is no room to."""
    if not ctx.policy.tracks_runs:
        return None
    run = find(ctx, entry.tenant, entry.run)
    if run is None:
        if _is_full(ctx, entry.tenant):
            reason = f"The tenant is at its cap of {ctx.policy.capacity.runs:,} runs."
            return Finding(rule="capacity", verdict="block", reason=reason)
        run = _add(ctx, entry)
        run.unnamed = True
    run.unnamed &= not named
    _end_pause(ctx, run)
    _save(ctx, run)
    if run.stopped:
        return None
    if passed := _limit_passed(ctx, run, actions):
        run.stopped, run.stop_reason = passed
        run.stopped_agent = entry.agent
        return None
    run.steps += 1
    if _max_repeats(ctx, actions) is not None and not _count_plan(ctx, run, _plan_id(actions)):
        reason = f"The run is at its cap of {MAX_DISTINCT_PLANS:,} different plans."
        return Finding(rule="capacity", verdict="block", reason=reason)
    return None


def uncount_proposal(ctx: Context, entry: ProposalEntry) -> None:
    """Take back what `count_proposal` counted, unless the run has stopped or restarted since."""
    run = find(ctx, entry.tenant, entry.run)
    if run is None or run.stopped or not run.steps or entry.received_ms < run.started_ms:
        return
    run.steps -= 1
    plan = _plan_id(entry.actions)
    if run.repeats.get(plan):
        run.repeats[plan] -= 1
    elif (spread := ctx.state.get(key := _repeats_key(run, plan), RepeatsEntry)) and spread.repeats.get(plan):
        spread.repeats[plan] -= 1
        ctx.state.put(key, spread)
    _save(ctx, run)


def pause(ctx: Context, entry: ProposalEntry, action: str) -> None:
    """A halt refused this action. That counts toward nothing, and nor does the time until the run's next proposal."""
    if ctx.policy.tracks_runs and (run := find(ctx, entry.tenant, entry.run)) is not None:
        _end_pause(ctx, run)
        run.halted_ms, run.halted_on = ctx.now_ms, (entry.agent, action)
        _save(ctx, run)


def drop_pause(ctx: Context, run: RunEntry) -> None:
    """The time since `pause` counts after all."""
    run.halted_ms, run.halted_on = 0, None
    _save(ctx, run)


def count_refusal(ctx: Context, entry: ProposalEntry) -> bool:
    """Whether this refusal is the one that stops the run."""
    most = ctx.policy.stop.max_refusals
    run = None if most is None else find(ctx, entry.tenant, entry.run)
    if most is None or run is None or run.stopped:
        return False
    run.refusals += 1
    if run.refusals > most:
        run.stopped, run.stop_reason = "max_refusals", f"it was refused more than {most} times"
        run.stopped_agent = entry.agent
    _save(ctx, run)
    return run.stopped is not None


def stop(ctx: Context, entry: ProposalEntry, recorded: Finding) -> None:
    """Stop a run as audit says that it was."""
    if (run := find(ctx, entry.tenant, entry.run)) is not None and not run.stopped:
        run.stopped = recorded.rule.removeprefix("stop.")
        run.stop_reason, run.stopped_agent = f"it passed its `{run.stopped}`", entry.agent
        _save(ctx, run)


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
    run = find(ctx, entry.tenant, entry.run)
    if run is None:
        if not entry.in_run and _is_full(ctx, entry.tenant):
            return  # shadow mode approves past the cap
        run = _add(ctx, entry)
    was_waiting = entry.in_run and entry.state == "escalated"
    run.open += (state in OPEN_STATES) - entry.in_run
    entry.in_run = state in OPEN_STATES
    if run.waiting or state == "escalated":
        run.waited_ms = _waited_ms(ctx, run)
        run.waiting += (state == "escalated") - was_waiting
        run.waiting_since_ms = ctx.now_ms if run.waiting else 0
        run.halted_ms = run.halted_ms and ctx.now_ms
    _save(ctx, run)


def restart(ctx: Context, tenant: str, name: str) -> bool:
    """Give a stopped run fresh counters. It keeps its memories."""
    run = find(ctx, tenant, name)
    if run is None or not run.stopped:
        return False
    _forget_plans(ctx, run)
    run.stopped, run.stop_reason, run.stopped_agent, run.halted_on = None, "", None, None
    run.steps = run.refusals = run.waited_ms = run.halted_ms = 0
    run.started_ms = ctx.now_ms
    run.waiting_since_ms = ctx.now_ms if run.waiting else 0
    _save(ctx, run)
    return True


def memory_key(tenant: str, run: str, name: str) -> bytes:
    return key_of(MEMORY, tenant, f"{name}\0run\0{run}")


def own_memory(ctx: Context, entry: ProposalEntry, name: str) -> None:
    run = find(ctx, entry.tenant, entry.run) or _add(ctx, entry)
    if name not in run.memories:
        _save(ctx, run)
        run.memories.append(name)


def disown_memory(ctx: Context, tenant: str, run_name: str, name: str) -> None:
    run = find(ctx, tenant, run_name)
    if run is not None and name in run.memories:
        run.memories.remove(name)
        if run.state == IDLE:
            ctx.state.count(IDLE_MEMORY, tenant, -1)
        ctx.state.put(key_of(RUN, tenant, run_name), run)


def sweep(ctx: Context, key: bytes) -> None:
    """Forget a run whose timer has fired, unless it is one to keep for longer."""
    run = ctx.state.get(key, RunEntry)
    assert run is not None and run.due_ms is not None
    run.active_ms = run.active_ms or run.due_ms - (ctx.policy.stop.idle_ms or _DAY_MS)
    until_ms = run.active_ms + _kept_for_ms(ctx, run)
    if until_ms > ctx.now_ms:
        idle_at_ms = run.active_ms + _DAY_MS
        _set_idle(ctx, run, idle_at_ms <= ctx.now_ms)
        run.due_ms = forget_at(until_ms if run.state == IDLE else min(until_ms, idle_at_ms))
        ctx.state.put(key, run)
        return
    _set_idle(ctx, run, False)
    _forget_plans(ctx, run)
    for name in run.memories:
        memory_pages.outlive_run(ctx, memory_key(run.tenant, run.run, name))
    ctx.state.delete(key)


def _add(ctx: Context, entry: ProposalEntry) -> RunEntry:
    ctx.state.count(RUN, entry.tenant, 1)
    return RunEntry(v=STATE_FORMAT, tenant=entry.tenant, run=entry.run, started_ms=ctx.now_ms)


def _save(ctx: Context, run: RunEntry) -> None:
    if run.state:
        _set_idle(ctx, run, False)
    run.active_ms = ctx.now_ms
    run.due_ms = None
    if not run.open:
        policy = ctx.policy
        first_look_ms = min(_DAY_MS, policy.stop.idle_ms or _DAY_MS, policy.retention_ms if run.unnamed else _DAY_MS)
        run.due_ms = forget_at(ctx.now_ms + max(1, first_look_ms))
    ctx.state.put(key_of(RUN, run.tenant, run.run), run)


def _is_full(ctx: Context, tenant: str) -> bool:
    return ctx.state.counts[RUN, tenant] - ctx.state.counts[IDLE, tenant] >= ctx.policy.capacity.runs


def _set_idle(ctx: Context, run: RunEntry, idle: bool) -> None:
    if change := idle - (run.state == IDLE):
        ctx.state.count(IDLE, run.tenant, change)
        ctx.state.count(IDLE_MEMORY, run.tenant, change * len(run.memories))
        run.state = IDLE if idle else None


def _kept_for_ms(ctx: Context, run: RunEntry) -> int:
    policy = ctx.policy
    if run.unnamed:
        return min(policy.retention_ms, policy.stop.idle_ms or _DAY_MS)
    if policy.stop.idle_ms is not None:
        return policy.stop.idle_ms
    read = (memory_key(run.tenant, run.run, name) for name in run.memories if name in policy.memories_read)
    return _LONG_IDLE_MS if run.stopped or any(memory_pages.load(ctx, key) for key in read) else _DAY_MS


def _limit_passed(ctx: Context, run: RunEntry, actions: list[Action]) -> tuple[str, str] | None:
    stop = ctx.policy.stop
    if stop.max_steps is not None and run.steps >= stop.max_steps:
        return "max_steps", f"it made more than {stop.max_steps} proposals"
    most = _max_repeats(ctx, actions)
    if most is not None and _times_proposed(ctx, run, _plan_id(actions)) >= most:
        return "max_repeats", f"it proposed the same thing more than {most} times"
    if stop.max_duration_ms is not None and ctx.now_ms - run.started_ms - _waited_ms(ctx, run) > stop.max_duration_ms:
        return "max_duration", f"it has worked for more than {stop.max_duration_ms / 1000:,.10g} seconds"
    return None


def _waited_ms(ctx: Context, run: RunEntry) -> int:
    """For people, or for a halt to be lifted."""
    since_ms = run.waiting_since_ms if run.waiting else run.halted_ms
    return run.waited_ms + (ctx.now_ms - since_ms if since_ms else 0)


def _end_pause(ctx: Context, run: RunEntry) -> None:
    if run.halted_ms:
        run.waited_ms, run.halted_ms, run.halted_on = _waited_ms(ctx, run), 0, None
        run.waiting_since_ms = ctx.now_ms if run.waiting else 0


def _max_repeats(ctx: Context, actions: list[Action]) -> int | None:
    limits = [most for action in actions if (most := ctx.policy.action(action.name).max_repeats) is not None]
    return min(limits) if limits else None


def _exempt(ctx: Context, actions: list[Action]) -> bool:
    return all(ctx.policy.action(action.name).stop_exempt for action in actions)


def _plan_id(actions: list[Action]) -> str:
    return fingerprint(actions)[:16]


def _repeats_key(run: RunEntry, plan: str) -> bytes:
    return key_of(REPEATS, run.tenant, f"{run.run}\0{plan[:2]}")


def _times_proposed(ctx: Context, run: RunEntry, plan: str) -> int:
    spread = ctx.state.get(_repeats_key(run, plan), RepeatsEntry) if run.spread_plans else None
    return run.repeats.get(plan, 0) + (spread.repeats.get(plan, 0) if spread else 0)


def _count_plan(ctx: Context, run: RunEntry, plan: str) -> bool:
    """False if the plan is new, and the run has no room for it."""
    if len(run.repeats) + run.spread_plans >= MAX_DISTINCT_PLANS and not _times_proposed(ctx, run, plan):
        return False
    run.repeats[plan] = run.repeats.get(plan, 0) + 1
    while len(run.repeats) > _PLANS_IN_RUN:
        plan, count = run.repeats.popitem()
        spread = ctx.state.get(key := _repeats_key(run, plan), RepeatsEntry)
        if spread is None:
            spread = RepeatsEntry(v=STATE_FORMAT, repeats={})
            ctx.state.count(REPEATS, run.tenant, 1)
        run.spread_plans += plan not in spread.repeats
        spread.repeats[plan] = spread.repeats.get(plan, 0) + count
        ctx.state.put(key, spread)
    return True


def _forget_plans(ctx: Context, run: RunEntry) -> None:
    for number in range(256 if run.spread_plans else 0):
        if ctx.state.get(key := _repeats_key(run, f"{number:02x}"), RepeatsEntry) is not None:
            ctx.state.delete(key)
    run.repeats, run.spread_plans = {}, 0
