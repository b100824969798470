"""A reviewer's answer to an escalation."""

import shlex
import sys
from dataclasses import dataclass, field
from typing import Literal

import typer

from supervisor_stream.cli.people import api, changes, proposals, screen
from supervisor_stream.console.shapes import Detail
from supervisor_stream.protocol.records import Action


@dataclass(frozen=True, slots=True)
class Vote:
    decision: Literal["approve", "reject", "revise"]
    proposal: str
    tenant: str | None
    digest: str | None
    comment: str | None
    command_id: str | None
    settings: list[str] = field(default_factory=list)
    drops: list[int] = field(default_factory=list)


def cast(console: api.Client, vote: Vote, *, ask: bool = False, as_json: bool) -> None:
    shown, command_id = console.proposal(vote.proposal, vote.tenant), api.command_id(vote.command_id)
    digest = vote.digest or shown.digest or ""
    if reason := _too_late(shown, vote):
        answer = api.too_late(command_id, shown, reason)
    else:
        actions, told = _plan(shown, vote)
        if ask and digest == shown.digest and sys.stdin.isatty():
            _confirm(shown, told)
        elif not as_json:
            screen.say(told)
        about = {"id": command_id, "type": "review", "tenant": shown.tenant, "proposal": shown.id, "digest": digest}
        answer = console.command(about | {"decision": vote.decision, "comment": vote.comment, "actions": actions})
    screen.finish(answer, shlex.join(["--command-id", command_id, "--digest", digest]), as_json)


def _too_late(shown: Detail, vote: Vote) -> str:
    """A retry goes to the processor even so, since only it can tell whether the first try counted."""
    retrying = vote.command_id and vote.digest
    if shown.digest is None:
        return "" if retrying else f"{shown.id} is not waiting for a review: it is {shown.state}. {shown.reason}"
    if vote.digest in (None, shown.digest) or (retrying and not (vote.settings or vote.drops)):
        return ""
    return f"{shown.id} has changed since you saw it. `supervisor-stream review show` has it as it stands."


def _plan(shown: Detail, vote: Vote) -> tuple[list[Action] | None, list[str]]:
    if not (vote.settings or vote.drops):
        return None, []
    if shown.digest is None and shown.edited:
        # If the first try counted, this is the plan that it sent, and a retry must send the same.
        return [Action(name=action.name, args=action.args) for action in shown.actions], []
    return changes.apply(shown.actions, vote.settings, vote.drops)


def _confirm(shown: Detail, told: list[str]) -> None:
    screen.say(proposals.describe(shown), aside=True)
    screen.say(["", "Your changes", *(f"  {line}" for line in told), ""] if told else [""], aside=True)
    if not typer.confirm("Approve with these changes?" if told else "Approve?", err=True):
        screen.say(["Nothing was sent."], aside=True)
        raise typer.Exit(1)
