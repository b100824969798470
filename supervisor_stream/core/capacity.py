"""Whether a tenant has room for one more proposal, and keeping a refusal for want of room a refusal.

The agent has heard `blocked`, so a copy that comes once there is room must not run. Refused ids are kept as endings,
in a reserve beyond the cap. When that is full too, one entry refuses whatever was created by then.
"""

from supervisor_stream.core import endings
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import PROPOSAL, REFUSALS, STATE_FORMAT, Ending, RefusalsEntry, forget_at, key_of
from supervisor_stream.protocol.limits import MAX_CLOCK_SKEW_MS
from supervisor_stream.protocol.records import EVERY_TENANT, Finding

_RESERVE_BYTES = 4 * 1024 * 1024
_MOST_GROWTH_BYTES = 256 * 1024 * 1024
"""Far more than the inputs of one call to the engine can add."""


def is_near(ctx: Context, inputs: int) -> bool:
    """Whether these inputs could reach a cap that is measured only when the state is encoded."""
    state, caps = ctx.state, ctx.policy.capacity
    return state.most_bytes + _MOST_GROWTH_BYTES > caps.bytes or state.tenants + inputs > caps.tenants


def objection(ctx: Context, tenant: str, created_ms: int | None) -> Finding | None:
    """The finding against a new proposal for which there is no room."""
    state, caps = ctx.state, ctx.policy.capacity
    size_bytes = state.size_bytes(tenant)
    if not size_bytes and state.tenants >= caps.tenants:
        reason = f"The partition is at its cap of {caps.tenants:,} tenants (`capacity.tenants`)."
    elif size_bytes >= caps.bytes:
        reason = f"The tenant is at its cap of {caps.bytes:,} bytes of stored state (`capacity.bytes`)."
    elif state.counts[PROPOSAL, tenant] >= caps.proposals:
        reason = f"The tenant is at its cap of {caps.proposals:,} remembered proposals (`capacity.proposals`)."
    elif _may_have_been_refused(ctx, tenant, created_ms, is_new=not size_bytes):
        reason = "The proposal was created while there was no room for it, and may have been refused then."
    else:
        return None
    return Finding(rule="capacity", verdict="block", reason=reason)


def keep_refusal(ctx: Context, tenant: str, id: str, ending: Ending, created_ms: int | None) -> None:
    state, caps = ctx.state, ctx.policy.capacity
    owner = tenant if state.size_bytes(tenant) or state.tenants < caps.tenants else EVERY_TENANT
    if state.size_bytes(owner) < _RESERVE_BYTES + (caps.bytes if owner == tenant else 0):
        endings.keep(ctx, tenant, id, ending, owner)
    elif created_ms is not None:
        # One broken clock must not shut out the proposals of days to come.
        _refuse_up_to(ctx, owner, min(created_ms, ctx.now_ms + MAX_CLOCK_SKEW_MS))


def _may_have_been_refused(ctx: Context, tenant: str, created_ms: int | None, *, is_new: bool) -> bool:
    counts = ctx.state.counts
    if is_new and (REFUSALS, EVERY_TENANT) in counts and (shared := _refusals(ctx, EVERY_TENANT)):
        _refuse_up_to(ctx, tenant, shared.created_ms)
    own = _refusals(ctx, tenant) if (REFUSALS, tenant) in counts else None
    return own is not None and created_ms is not None and created_ms <= own.created_ms


def _refusals(ctx: Context, owner: str) -> RefusalsEntry | None:
    return ctx.state.get(key_of(REFUSALS, owner), RefusalsEntry)


def _refuse_up_to(ctx: Context, owner: str, created_ms: int) -> None:
    earlier = _refusals(ctx, owner)
    if earlier is None:
        ctx.state.count(REFUSALS, owner, 1)
    if earlier is None or earlier.created_ms < created_ms:
        due_ms = forget_at(max(ctx.now_ms, created_ms) + ctx.policy.retention_ms)
        ctx.state.put(key_of(REFUSALS, owner), RefusalsEntry(v=STATE_FORMAT, due_ms=due_ms, created_ms=created_ms))
