"""What must hold from one policy to the next."""

from msgspec.structs import replace

from supervisor_stream.core.entries import STATE_FORMAT, NotLoaded, PolicyEntry, WindowShape
from supervisor_stream.policy.model import BudgetSpec, Policy
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_CLOCK_SKEW_MS, MAX_RECORD_BYTES
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import spell

_MAX_FORMER_BUDGETS = 1_000
_MAX_ERRORS_LENGTH = 20_000


class OlderPolicy(SupervisorError):
    """The file is older than the one that the partition's policy came from."""


def next_entry(stored: PolicyEntry | None, policy: Policy, now_ms: int, written_ms: int | None = None) -> PolicyEntry:
    """Raises `SupervisorError` if the change is refused."""
    if stored is not None and written_ms is not None and written_ms < stored.written_ms:
        raise OlderPolicy(
            f"The file was written at {spell(written_ms)}, before the policy in force ({spell(stored.written_ms)}).",
            fix="give this processor the newer file; to go back to this text on purpose, write it again",
        )
    known = stored.budgets if stored else {}
    for budget in policy.budgets.values():
        if budget.id in known and known[budget.id].shape != budget.shape:
            raise SupervisorError(
                f"The budget {budget.id} has another `per` or `window` than the one that its spend is stored under, "
                "so it would silently start from zero.",
                fix="put them back, or give the budget a new id to start from zero on purpose",
            )
    # Spend outlives a budget's removal, so its shape does too.
    former = [(name, shape) for name, shape in known.items() if name not in policy.budgets][-_MAX_FORMER_BUDGETS:]
    entry = PolicyEntry(
        v=STATE_FORMAT,
        hash=policy.hash,
        text=policy.text,
        retention_ms=policy.retention_ms,
        forgotten_before_ms=too_old_ms(stored, now_ms) if stored else 0,
        shorter_retention=_shorter_retention(stored, policy, now_ms) if stored else None,
        budgets=dict(former) | {budget.id: _shape(budget) for budget in policy.budgets.values()},
        written_ms=written_ms or (stored.written_ms if stored else 0),
    )
    if len(encode(entry)) > MAX_RECORD_BYTES - 4_096:
        raise SupervisorError("The policy is too large to be stored in one Kafka record.", fix="shorten it")
    return entry


def with_errors(stored: PolicyEntry, errors: str | None, now_ms: int) -> PolicyEntry:
    """The same object if it says that already."""
    if errors is not None:
        # In JSON a character may take six bytes.
        room = (MAX_RECORD_BYTES - len(encode(replace(stored, not_loaded=None)))) // 6 - 100
        errors = shorten(errors, min(room, _MAX_ERRORS_LENGTH))
    if errors == (stored.not_loaded.errors if stored.not_loaded else None):
        return stored
    return replace(stored, not_loaded=None if errors is None else NotLoaded(since_ms=now_ms, errors=errors))


def too_old_ms(stored: PolicyEntry, now_ms: int) -> int:
    """An id that was created by this time may have been answered and forgotten."""
    too_old = max(now_ms - stored.retention_ms, stored.forgotten_before_ms)
    if stored.shorter_retention is not None:
        until_ms, retention_ms = stored.shorter_retention
        return max(too_old, min(until_ms, now_ms - retention_ms))
    return too_old


def _shorter_retention(stored: PolicyEntry, policy: Policy, now_ms: int) -> tuple[int, int] | None:
    """An id that was refused at a cap is kept only for the `retention` of that moment."""
    earlier = stored.shorter_retention
    if earlier is not None and sum(earlier) <= now_ms:
        earlier = None
    if policy.retention_ms <= stored.retention_ms:
        return earlier
    return now_ms + MAX_CLOCK_SKEW_MS, min(stored.retention_ms, earlier[1]) if earlier else stored.retention_ms


def _shape(budget: BudgetSpec) -> WindowShape:
    window = budget.window
    timezone = window.timezone.key if window.timezone else None
    return WindowShape(shape=budget.shape, kind=window.kind, length_ms=window.length_ms, timezone=timezone)
