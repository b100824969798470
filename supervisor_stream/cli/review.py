"""`review`: see escalations and answer them, through the console's API."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor_stream.cli.options import (
    CommandId,
    Comment,
    ConsoleUrl,
    FoundTenant,
    Json,
    Limit,
    OnlyTenant,
    Token,
    TokenFile,
    text,
)
from supervisor_stream.cli.output import print_json

if TYPE_CHECKING:
    from supervisor_stream.console.client import ApiClient
    from supervisor_stream.console.terminal import TypedReview

app = typer.Typer(
    help="See the proposals that wait for people, and answer them.\n\n"
    "Example: supervisor-stream review approve p-1 --set amount=800"
)

ProposalId = Annotated[str, typer.Argument(metavar="ID", help="The proposal.", show_default=False)]
Digest = Annotated[str | None, text("Count the answer only if the escalation is still the one you saw.", "DIGEST")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask first.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="[STEP.]NAME=VALUE", help="Change an argument. Steps count from 0."),
]
Drops = Annotated[list[int] | None, typer.Option("--drop", metavar="STEP", help="Leave a step out.")]


@app.command("list")
def list_(
    tenant: OnlyTenant = None,
    queue: Annotated[str | None, text("Only this queue's.")] = None,
    agent: Annotated[str | None, text("Only this agent's.")] = None,
    action: Annotated[str | None, text("Only plans with this action.")] = None,
    search: Annotated[str | None, text("Only those that hold all of these words.", "WORDS")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you can still vote on.")] = False,
    limit: Limit = 100,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """List the open escalations, soonest deadline first.

    Example: supervisor-stream review list --queue finance --mine
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client

    with client.connect(console_url, token, token_file) as console:
        filters = {"tenant": tenant, "queue": queue, "agent": agent, "action": action, "q": search, "mine": mine}
        output.escalations(console, filters, limit, as_json)


@app.command()
def show(
    proposal: ProposalId,
    tenant: FoundTenant = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Show a proposal: its plan, why it was escalated, the budgets and the run so far.

    Example: supervisor-stream review show p-1
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client

    with client.connect(console_url, token, token_file) as console:
        shown = console.proposal(proposal, tenant)
    return print_json(shown) if as_json else output.say(output.describe(shown))


@app.command()
def approve(
    proposal: ProposalId,
    changes: Changes = None,
    drops: Drops = None,
    comment: Comment = None,
    tenant: FoundTenant = None,
    digest: Digest = None,
    yes: Yes = False,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Approve an escalation, as it is or with changes.

    Example: supervisor-stream review approve p-1 --set amount=800 --set 1.body="We refunded 800."

    On a terminal it shows the escalation and asks first. Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.console import client, terminal

    vote = terminal.TypedReview("approve", proposal, tenant, digest, comment, command_id, changes or [], drops or [])
    with client.connect(console_url, token, token_file) as console:
        _send(console, vote, ask=not yes, as_json=as_json)


@app.command()
def reject(
    proposal: ProposalId,
    comment: Comment = None,
    tenant: FoundTenant = None,
    digest: Digest = None,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Reject an escalation. One rejection ends it.

    Example: supervisor-stream review reject p-1 --comment "The order was never returned."

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.console import client, terminal

    with client.connect(console_url, token, token_file) as console:
        _send(console, terminal.TypedReview("reject", proposal, tenant, digest, comment, command_id), as_json=as_json)


@app.command()
def revise(
    proposal: ProposalId,
    comment: Annotated[str, text("What the agent should do differently.", "TEXT")],
    tenant: FoundTenant = None,
    digest: Digest = None,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Send an escalation back to its agent, to propose something else.

    Example: supervisor-stream review revise p-1 --comment "Offer store credit instead."

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.console import client, terminal

    with client.connect(console_url, token, token_file) as console:
        _send(console, terminal.TypedReview("revise", proposal, tenant, digest, comment, command_id), as_json=as_json)


def _send(console: "ApiClient", vote: "TypedReview", *, ask: bool = False, as_json: bool) -> None:
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import terminal

    shown, command_id = console.proposal(vote.proposal, vote.tenant), terminal.command_id(vote.command_id)
    digest = vote.digest or shown.digest or ""
    if reason := terminal.why_too_late(shown, vote):
        answer = terminal.too_late(command_id, shown, reason)
    else:
        actions, changes = terminal.reviewed_plan(shown, vote)
        if ask and digest == shown.digest and sys.stdin.isatty():
            output.confirm_approval(shown, changes)
        elif not as_json:
            output.say(changes)
        about = {"id": command_id, "type": "review", "tenant": shown.tenant, "proposal": shown.id, "digest": digest}
        answer = console.command(about | {"decision": vote.decision, "comment": vote.comment, "actions": actions})
    output.finish(answer, shlex.join(["--command-id", command_id, "--digest", digest]), as_json)
