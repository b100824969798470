"""Applying people's commands once each, and acknowledging them on audit."""

from typing import Literal

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core import budgets, halts, memory, outcomes, reviews, standing
from supervisor_stream.core.context import Context, Handlers, Refused
from supervisor_stream.core.entries import (
    COMMAND,
    PROPOSAL,
    STATE_FORMAT,
    CommandEntry,
    ProposalEntry,
    forget_at,
    key_of,
)
from supervisor_stream.core.plans import names_to_hide, with_keys_masked
from supervisor_stream.core.vault import is_stand_in
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.commands import (
    Adjust,
    BaseCommand,
    Command,
    Forget,
    Halt,
    ProposalCommand,
    Resolve,
    Resume,
    Review,
    Selection,
    Withdraw,
)
from supervisor_stream.protocol.limits import MAX_CLOCK_SKEW_MS, MAX_REASON_LENGTH
from supervisor_stream.protocol.records import EVERY_TENANT, Action
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import to_ms

REMEMBERED_MS = 7 * 86_400_000
"""How long a command's id is kept. It is a broker's default retention, so any copy in the log is still known."""

HANDLERS: Handlers = {
    Review: reviews.review,
    Withdraw: standing.withdraw,
    Halt: halts.halt,
    Resume: halts.resume,
    Adjust: budgets.adjust,
    Resolve: outcomes.resolve,
    Forget: memory.forget,
}
"""Each applies one command and returns the reason for audit, or raises `Refused` before it has changed anything.
A restore runs the same handlers for the commands that audit shows as applied."""


def command(ctx: Context, command: Command) -> None:
    record = ctx.record
    record.tenant, record.command = command.tenant, command.id
    if isinstance(command, ProposalCommand):
        record.id = command.proposal
        if (entry := ctx.state.get(key_of(PROPOSAL, command.tenant, command.proposal), ProposalEntry)) is not None:
            ctx.secrets.take_up(entry)
    if ctx.secrets.any:
        command = replace(command, comment=ctx.secrets.mask(command.comment))
    shown = command
    if isinstance(command, Review) and command.actions is not None:
        shown = replace(command, actions=_hidden_edit(ctx, command, command.actions))
    elif isinstance(command, Adjust | Forget) and ctx.secrets.mask(command.key) is not command.key:
        shown = replace(command, key=ctx.secrets.as_key(command.key))
    if shown is not command or ctx.secrets.any:
        record.input = Raw(encode(shown))

    if (earlier := find(ctx, command)) is not None:
        if earlier.fingerprint == _content(shown):
            record.repeated, record.unmatched, record.still_blocking = True, earlier.unmatched, earlier.still_blocking
            ctx.conclude(earlier.result, earlier.reason)
        else:
            ctx.conclude("refused", "This id already belongs to a command with other content.")
        return

    result: Literal["applied", "refused"]
    try:
        result, reason = "applied", _apply(ctx, command)
    except Refused as refusal:
        result, reason = "refused", str(refusal)
    ctx.conclude(result, shorten(ctx.secrets.mask(reason), MAX_REASON_LENGTH))
    keep(ctx, shown, record)


def find(ctx: Context, command: BaseCommand) -> CommandEntry | None:
    return ctx.state.get(key_of(COMMAND, command.tenant, command.id), CommandEntry)


def keep(ctx: Context, shown: BaseCommand, record: AuditRecord) -> None:
    """Remember a command's answer, for its copies."""
    if find(ctx, shown) is None:
        ctx.state.count(COMMAND, shown.tenant, 1)
    result: Literal["applied", "refused"] = "applied" if record.result == "applied" else "refused"
    due_ms = forget_at(ctx.now_ms + REMEMBERED_MS + MAX_CLOCK_SKEW_MS)
    entry = CommandEntry(
        v=STATE_FORMAT, due_ms=due_ms, fingerprint=_content(shown), result=result, reason=record.reason
    )
    entry.unmatched, entry.still_blocking = record.unmatched, record.still_blocking
    ctx.state.put(key_of(COMMAND, shown.tenant, shown.id), entry)


def _content(shown: BaseCommand) -> str:
    return fingerprint(replace(shown, created_at=None))


def _hidden_edit(ctx: Context, command: Review, actions: list[Action]) -> list[Action]:
    """A reviewer cannot set a sensitive value, but may have typed one."""
    entry = ctx.state.get(key_of(PROPOSAL, command.tenant, command.proposal), ProposalEntry)
    steps = list(zip(entry.actions, entry.hidden, strict=False)) if entry else []
    hidden = []
    for action in actions:
        once_hidden = [names for step, names in steps if step.name == action.name] or [names for _, names in steps]
        names = names_to_hide(ctx.policy, action).union(*once_hidden)
        args = {
            name: ctx.vault.stand_in(command.tenant, value)
            for name, value in action.args.items()
            if name in names and value is not None and not is_stand_in(value)
        }
        hidden.append(Action(name=action.name, args=action.args | args))
    masked = with_keys_masked(ctx, hidden)
    ctx.record.masked = masked is not hidden
    return masked


def _apply(ctx: Context, command: Command) -> str:
    age_ms = ctx.now_ms - to_ms(command.created_at) if command.created_at else 0
    if not isinstance(command, Halt) and not -MAX_CLOCK_SKEW_MS <= age_ms < REMEMBERED_MS:  # stopping is always safe
        raise Refused("Its `created_at` is over a week old, or minutes ahead of the processor's clock.")
    if command.tenant == EVERY_TENANT and not isinstance(command, Selection):
        raise Refused("Only `halt` and `resume` take the tenant `*`.")
    return ctx.handlers[type(command)](ctx, command)
