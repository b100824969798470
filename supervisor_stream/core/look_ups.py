"""What became of a look-up. When its proposal has all that it needs, it is judged afresh."""

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core import lifecycle, outcomes, proposals, results, reviews
from supervisor_stream.core.check import Check
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.plans import stored_plan
from supervisor_stream.core.vault import SealBroken
from supervisor_stream.protocol import parts
from supervisor_stream.protocol.audit import LookUp, LookUpEnding
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.limits import MAX_PLAIN_RESULT_BYTES
from supervisor_stream.protocol.records import Finding, Outcome
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms, to_ms

_STALE_MS = 60_000
"""An answer that came in time outlasts a takeover, but not an outage."""
_TOO_LATE = "it had no answer within its timeout"


def answered_by(entry: ProposalEntry, outcome: Outcome) -> LookUp | None:
    for each in entry.look_ups:
        if each.is_out and each.step == outcome.step and outcome.fact in (None, each.fact):
            key = outcome.idempotency_key
            if key == entry.look_up_key(each) if key else outcome.fact:
                return each
    return None


def report(ctx: Context, entry: ProposalEntry, look_up: LookUp, outcome: Outcome) -> None:
    ctx.about(entry)
    result, error = ctx.secrets.mask([outcome.result, outcome.error])
    shown = replace(outcome, fact=look_up.fact, result=result, error=error, parts=None)
    ctx.record.masked = (result, error) != (outcome.result, outcome.error)
    if outcome.parts or len(encode([result, error])) > MAX_PLAIN_RESULT_BYTES:
        cause = f"a fact may have {MAX_PLAIN_RESULT_BYTES:,} bytes"
        shown = replace(shown, result=parts.note(cause), error=results.brief(error))
    elif ctx.setback:
        shown = replace(shown, result=parts.note("there is no room for it"), error=results.brief(error))
    ctx.record.input = Raw(encode(shown))
    take_answer(ctx, look_up, shown)
    _go_on(ctx, entry)


def take_answer(ctx: Context, look_up: LookUp, outcome: Outcome) -> None:
    expires_ms, written_at = to_ms(look_up.expires_at), ctx.record.written_at
    look_up.answered_at = ctx.now
    if (written_at is not None and to_ms(written_at) > expires_ms) or ctx.now_ms > expires_ms + _STALE_MS:
        look_up.failure = _TOO_LATE
    elif outcome.status != "succeeded":
        error = f" ({shorten(outcome.error, 500)})" if isinstance(outcome.error, str) and outcome.error else ""
        look_up.failure = f"`{look_up.action.name}` ended as {outcome.status}{error}"
    elif parts.is_note(outcome.result):
        look_up.failure = shorten(str(outcome.result["omitted"]), 500)
    else:
        look_up.result = outcome.result
    _audit_ending(ctx, look_up)


def time_out(ctx: Context, entry: ProposalEntry) -> None:
    give_up_overdue(ctx, entry)
    _go_on(ctx, entry)


def give_up_overdue(ctx: Context, entry: ProposalEntry) -> None:
    for each in entry.look_ups:
        if each.is_out and to_ms(each.expires_at) <= ctx.now_ms:
            each.answered_at, each.failure = ctx.now, _TOO_LATE
            _audit_ending(ctx, each)


def _audit_ending(ctx: Context, look_up: LookUp) -> None:
    ending = LookUpEnding(step=look_up.step, fact=look_up.fact, status="succeeded")
    if look_up.failure is not None:
        ending.status = "timeout" if look_up.failure == _TOO_LATE else "failed"
    ctx.record.look_ups_ended.append(ending)


def _go_on(ctx: Context, entry: ProposalEntry) -> None:
    if entry.results:
        outcomes.release_next(ctx, entry)
        return
    is_first = entry.escalation is None
    try:
        plan = stored_plan(ctx, entry)
    except SealBroken as error:
        lifecycle.refuse(ctx, entry, [Finding(rule="error", verdict="block", reason=f"It cannot be judged: {error}.")])
    else:
        if ctx.setback:
            lifecycle.refuse(ctx, entry, [ctx.setback])
        elif entry.escalation is None:
            plan.store(entry, ctx.vault)
            proposals.decide(ctx, entry, plan)
        else:
            plan.store(entry, ctx.vault)
            reviews.conclude(ctx, entry, plan, Check(ctx, entry, plan).whole_plan())
    if entry.state != "checking":
        ctx.record.checking_since = from_ms(entry.received_ms) if is_first else None
        request, entry.request = entry.request, None
        lifecycle.tell(ctx, entry, request)
