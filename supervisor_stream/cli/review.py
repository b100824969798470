"""`review`: see escalations and answer them, through the console's API."""

from typing import Annotated

import typer

from supervisor_stream.cli.options import Json
from supervisor_stream.cli.people.options import (
    CommandId,
    Comment,
    ConsoleUrl,
    FoundTenant,
    Limit,
    OnlyTenant,
    Token,
    TokenFile,
    text,
)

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
    from supervisor_stream.cli.people import api, lists

    with api.connect(console_url, token, token_file) as console:
        filters = {"tenant": tenant, "queue": queue, "agent": agent, "action": action, "q": search, "mine": mine}
        lists.escalations(console, filters, limit, as_json)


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
    from supervisor_stream.cli.people import api, proposals

    with api.connect(console_url, token, token_file) as console:
        proposals.show(console.proposal(proposal, tenant), as_json)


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
    from supervisor_stream.cli.people import api, voting

    vote = voting.Vote("approve", proposal, tenant, digest, comment, command_id, changes or [], drops or [])
    with api.connect(console_url, token, token_file) as console:
        voting.cast(console, vote, ask=not yes, as_json=as_json)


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
    from supervisor_stream.cli.people import api, voting

    with api.connect(console_url, token, token_file) as console:
        voting.cast(console, voting.Vote("reject", proposal, tenant, digest, comment, command_id), as_json=as_json)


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
    from supervisor_stream.cli.people import api, voting

    with api.connect(console_url, token, token_file) as console:
        voting.cast(console, voting.Vote("revise", proposal, tenant, digest, comment, command_id), as_json=as_json)
