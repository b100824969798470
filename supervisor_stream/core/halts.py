"""The kill switch: halting and resuming."""

import heapq

from supervisor_stream.core import runs
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import HALTS, STATE_FORMAT, ActiveHalt, HaltsEntry, ProposalEntry, key_of
from supervisor_stream.protocol.audit import LiveGrant, LiveGrants
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Halt, Resume, Selection
from supervisor_stream.protocol.globs import matches
from supervisor_stream.protocol.records import EVERY_TENANT, Finding
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms, spell

MAX_HALTS = 1_000
_MAX_HALTS_BYTES = 512 * 1024
_LISTED_GRANTS = 100


def in_force(ctx: Context, tenant: str) -> list[ActiveHalt]:
    counts = ctx.state.counts
    if (HALTS, tenant) not in counts and (HALTS, EVERY_TENANT) not in counts:
        return []
    return [*_of(ctx, tenant), *_of(ctx, EVERY_TENANT)]


def objection(halts: list[ActiveHalt], entry: ProposalEntry, action: str, step: int) -> Finding | None:
    for halt in halts:
        if _selects(halt, entry, action):
            reason = f"Halted by {halt.by}" + (f": {halt.comment}" if halt.comment else ".")
            return Finding(rule="halt", verdict="block", step=step, reason=reason)
    return None


def halt(ctx: Context, command: Halt) -> str:
    halts = _of(ctx, command.tenant)
    if not any(_same(halt, command) for halt in halts):
        # A halt of everything is never refused: it is the one that must work in an emergency.
        full = len(halts) >= MAX_HALTS or len(encode(halts)) > _MAX_HALTS_BYTES
        if full and (command.agent or command.run or command.action):
            raise Refused(f"The tenant is at its cap of {len(halts):,} halts. Halt more widely, or resume some.")
        comment = command.comment and shorten(command.comment, 200)
        new = ActiveHalt(
            agent=command.agent,
            run=command.run,
            action=command.action,
            by=command.by,
            comment=comment,
            since_ms=ctx.now_ms,
        )
        _store(ctx, command.tenant, [*halts, new])

    live = _live_grants(ctx, command)
    last_ms = max((entry.expires_ms for entry in live), default=None)
    ctx.record.live_grants = LiveGrants(
        count=len(live),
        last_expires_at=None if last_ms is None else from_ms(last_ms),
        grants=[
            LiveGrant(
                id=e.id, tenant=e.tenant, step=e.step, action=e.actions[e.step].name, expires_at=from_ms(e.expires_ms)
            )
            for e in heapq.nlargest(_LISTED_GRANTS, live, key=lambda entry: entry.expires_ms)
        ],
    )
    if last_ms is None:
        return "Halted. No matching grant is out."
    return f"Halted. Matching grants that may still run: {len(live):,}; the last expires at {spell(last_ms)}."


def resume(ctx: Context, command: Resume) -> str:
    halts = _of(ctx, command.tenant)
    others = [halt for halt in halts if not _same(halt, command)]
    done = []
    if len(others) < len(halts):
        _store(ctx, command.tenant, others)
        done.append("The halt is lifted.")
    if command.run is not None and runs.restart(ctx, command.tenant, command.run):
        done.append("The run is restarted with fresh counters.")
    if not done:
        raise Refused("No halt has exactly this tenant, agent, run and action, and no such run is stopped.")
    if left := len(in_force(ctx, command.tenant) if command.tenant != EVERY_TENANT else others):
        done.append(f"Other halts still in force: {left}.")
    return " ".join(done)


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


def _same(halt: ActiveHalt, command: Selection) -> bool:
    return (halt.agent, halt.run, halt.action) == (command.agent, command.run, command.action)


def _selects(selector: ActiveHalt | Selection, entry: ProposalEntry, action: str) -> bool:
    pairs = (selector.agent, entry.agent), (selector.run, entry.run), (selector.action, action)
    return all(pattern is None or matches(pattern, name) for pattern, name in pairs)


def _live_grants(ctx: Context, command: Halt) -> list[ProposalEntry]:
    return [
        entry
        for entry in ctx.state.approved(command.tenant)
        if _selects(command, entry, entry.actions[entry.step].name)
    ]
