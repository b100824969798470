"""A reviewer's answer to an escalation."""

import shlex
import sys
from dataclasses import dataclass, field
from typing import Literal

import typer

from supervisor_stream.cli.people import api, changes, proposals, screen
from supervisor_stream.console.sending import Answer
from supervisor_stream.console.shapes import Detail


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
    digest = vote.digest or shown.digest
    if digest is None:
        reason = f"{shown.id} is not waiting for a review: it is {shown.state}. {shown.reason}"
        return screen.finish(Answer(id=command_id, result="refused", reason=reason, state=shown.state), "", as_json)

    fields = {"id": command_id, "type": "review", "tenant": shown.tenant, "proposal": shown.id, "digest": digest}
    actions, told = None, list[str]()
    # For any other digest the processor can only refuse, or repeat its answer to an earlier try.
    if digest == shown.digest:
        if vote.settings or vote.drops:
            actions, told = changes.apply(shown.actions, vote.settings, vote.drops)
        if ask and sys.stdin.isatty():
            _confirm(shown, told)
        elif not as_json:
            screen.say(told)
    answer = console.command(fields | {"decision": vote.decision, "comment": vote.comment, "actions": actions})
    return screen.finish(answer, shlex.join(["--command-id", command_id, "--digest", digest]), as_json)


def _confirm(shown: Detail, told: list[str]) -> None:
    screen.say(proposals.describe(shown), aside=True)
    screen.say(["", "Your changes", *(f"  {line}" for line in told), ""] if told else [""], aside=True)
    if not typer.confirm("Approve with these changes?" if told else "Approve?", err=True):
        screen.say(["Nothing was sent."], aside=True)
        raise typer.Exit(1)
