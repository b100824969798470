"""`review`: see escalations and answer them, through the console's API."""

import shlex
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, NamedTuple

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
from supervisor_stream.protocol.errors import SupervisorError

if TYPE_CHECKING:
    from supervisor_stream.console.client import ApiClient
    from supervisor_stream.console.responses import Detail
    from supervisor_stream.console.terminal import TypedReview

app = typer.Typer(
    help="See the proposals that wait for people, and answer them.\n\n"
    "Example: supervisor-stream review approve p-1 --set amount=800"
)

Ids = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="The proposal, or several.", show_default=False)
]
Digests = Annotated[
    list[str] | None,
    typer.Option(
        "--digest",
        metavar="DIGEST",
        help="Count the answer only if it is still the one you saw. One for each id.",
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Everything = Annotated[
    bool,
    typer.Option("--all", help="In place of ids: the first 100 that need you.", rich_help_panel="Several at once"),
]
OfQueue = Annotated[str | None, text("Only this queue's.", panel="Several at once")]
OfAgent = Annotated[str | None, text("Only this agent's.", panel="Several at once")]
OfAction = Annotated[str | None, text("Only plans with this action.", panel="Several at once")]
OfRule = Annotated[str | None, text("Only those that this rule escalated.", panel="Several at once")]
_STAND = "Standing approval"
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="[STEP.]NAME=VALUE", help="Change an argument. Steps count from 0."),
]
Drops = Annotated[list[int] | None, typer.Option("--drop", metavar="STEP", help="Leave a step out.")]


class _Chosen(NamedTuple):
    ids: list[str]
    everything: bool
    tenant: str | None
    filters: dict[str, str | None]

    @property
    def is_one(self) -> bool:
        return len(self.ids) == 1 and not self.everything and not any(self.filters.values())


@app.command("list")
def list_(
    tenant: OnlyTenant = None,
    queue: Annotated[str | None, text("Only this queue's.")] = None,
    agent: Annotated[str | None, text("Only this agent's.")] = None,
    action: Annotated[str | None, text("Only plans with this action.")] = None,
    rule: Annotated[str | None, text("Only those that this rule escalated.")] = None,
    search: Annotated[str | None, text("Only those that hold all of these words.", "WORDS")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that need your vote.")] = False,
    by: Annotated[str | None, text("Group them by some of agent, action and rule, with commas.", "WHAT")] = None,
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
        filters = {"tenant": tenant, "queue": queue, "agent": agent, "action": action, "rule": rule, "q": search}
        (output.groups if by else output.escalations)(console, filters | {"mine": mine, "by": by}, limit, as_json)


@app.command()
def show(
    ids: Ids = None,
    tenant: FoundTenant = None,
    everything: Everything = False,
    queue: OfQueue = None,
    agent: OfAgent = None,
    action: OfAction = None,
    rule: OfRule = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Show a proposal: its plan, why it was escalated, the budgets and the run so far. Or several, with their cost.

    Example: supervisor-stream review show p-1
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    chosen = _Chosen(ids or [], everything, tenant, {"queue": queue, "agent": agent, "action": action, "rule": rule})
    with client.connect(console_url, token, token_file) as console:
        if not chosen.is_one:
            found = terminal.select(console, *chosen)
            return print_json(found) if as_json else output.say(output.describe_several(found))
        shown = console.proposal(chosen.ids[0], tenant)
    return print_json(shown) if as_json else output.say(output.describe(shown))


@app.command()
def approve(
    ids: Ids = None,
    changes: Changes = None,
    drops: Drops = None,
    standing: Annotated[
        str | None, text("Approve calls like it for this long, such as 30m.", "DURATION", _STAND)
    ] = None,
    calls: Annotated[int | None, text("And for this many.", "N", _STAND)] = None,
    vary: Annotated[list[str] | None, text("An argument that may be anything in them.", panel=_STAND)] = None,
    lower: Annotated[list[str] | None, text("A number that may be lower in them.", panel=_STAND)] = None,
    comment: Comment = None,
    tenant: FoundTenant = None,
    everything: Everything = False,
    queue: OfQueue = None,
    agent: OfAgent = None,
    action: OfAction = None,
    rule: OfRule = None,
    digests: Digests = None,
    yes: Yes = False,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Approve an escalation, as it is or with changes. Or several, as they are.

    Example: supervisor-stream review approve p-1 --set amount=800 --set 1.body="We refunded 800."

    On a terminal it shows the escalation and asks first. Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.console import client, terminal

    asked = terminal.standing(standing, calls, vary or [], lower or [])
    vote = terminal.TypedReview("approve", comment, command_id, changes or [], drops or [], asked)
    chosen = _Chosen(ids or [], everything, tenant, {"queue": queue, "agent": agent, "action": action, "rule": rule})
    with client.connect(console_url, token, token_file) as console:
        _answer(console, chosen, digests or [], vote, yes=yes, as_json=as_json)


@app.command()
def reject(
    ids: Ids = None,
    comment: Comment = None,
    tenant: FoundTenant = None,
    everything: Everything = False,
    queue: OfQueue = None,
    agent: OfAgent = None,
    action: OfAction = None,
    rule: OfRule = None,
    digests: Digests = None,
    yes: Yes = False,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Reject an escalation, or several. One rejection ends it.

    Example: supervisor-stream review reject p-1 --comment "The order was never returned."

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.console import client, terminal

    vote = terminal.TypedReview("reject", comment, command_id)
    chosen = _Chosen(ids or [], everything, tenant, {"queue": queue, "agent": agent, "action": action, "rule": rule})
    with client.connect(console_url, token, token_file) as console:
        _answer(console, chosen, digests or [], vote, yes=yes, as_json=as_json)


@app.command()
def revise(
    comment: Annotated[str, text("What the agent should do differently.", "TEXT")],
    ids: Ids = None,
    tenant: FoundTenant = None,
    everything: Everything = False,
    queue: OfQueue = None,
    agent: OfAgent = None,
    action: OfAction = None,
    rule: OfRule = None,
    digests: Digests = None,
    yes: Yes = False,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Send an escalation, or several, back to its agent, to propose something else.

    Example: supervisor-stream review revise p-1 --comment "Offer store credit instead."

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.console import client, terminal

    vote = terminal.TypedReview("revise", comment, command_id)
    chosen = _Chosen(ids or [], everything, tenant, {"queue": queue, "agent": agent, "action": action, "rule": rule})
    with client.connect(console_url, token, token_file) as console:
        _answer(console, chosen, digests or [], vote, yes=yes, as_json=as_json)


@app.command("standing")
def standing_(
    tenant: OnlyTenant = None,
    agent: Annotated[str | None, text("Only this agent's.")] = None,
    limit: Limit = 100,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """List the standing approvals in force, newest first.

    Example: supervisor-stream review standing --agent support-7
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client

    with client.connect(console_url, token, token_file) as console:
        output.standing_approvals(console, {"tenant": tenant, "agent": agent}, limit, as_json)


@app.command()
def withdraw(
    proposal: Annotated[str, typer.Argument(metavar="ID", help="The proposal that it was given on.")],
    comment: Comment = None,
    tenant: FoundTenant = None,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """End a standing approval. Calls that it has already passed are not recalled.

    Example: supervisor-stream review withdraw p-1

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    with client.connect(console_url, token, token_file) as console:
        about = {"tenant": tenant or terminal.tenant_of_standing(console, proposal), "proposal": proposal}
        output.send(console, {"type": "withdraw", **about, "comment": comment}, command_id, as_json)


def _answer(
    console: "ApiClient", chosen: _Chosen, digests: list[str], vote: "TypedReview", *, yes: bool, as_json: bool
) -> None:
    if digests and len(digests) != len(chosen.ids):
        raise SupervisorError("The digests do not match the ids.", fix="give one --digest for each id, in order")
    if not chosen.is_one:
        return _answer_several(console, chosen, digests, vote, yes=yes, as_json=as_json)
    shown = console.proposal(chosen.ids[0], chosen.tenant)
    vote = replace(vote, digest=digests[0] if digests else None)
    return _answer_one(console, shown, vote, ask=vote.decision == "approve" and not yes, as_json=as_json)


def _answer_several(
    console: "ApiClient", chosen: _Chosen, digests: list[str], vote: "TypedReview", *, yes: bool, as_json: bool
) -> None:
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import terminal

    found = terminal.select(console, *chosen)
    if vote.settings or vote.drops or vote.standing:
        raise SupervisorError("--set, --drop and --standing are for one escalation at a time.", fix="give one id")
    if found.items and not yes and sys.stdin.isatty():
        output.say(output.describe_several(found), aside=True)
        output.confirm(f"{'Send back' if vote.decision == 'revise' else vote.decision.capitalize()} these?")
    elif chosen.everything and found.items and not yes:
        raise SupervisorError("With no terminal, --all would answer what nobody has seen.", fix="give ids, or --yes")
    fields = {"id": (command_id := terminal.command_id(vote.command_id)), "decision": vote.decision}
    seen = dict(zip(chosen.ids, digests, strict=False))
    answers = terminal.answer_selection(console, found, seen, fields | {"comment": vote.comment})
    if more := found.total - len(found.items):
        output.say([f"{more:,} more match. Run it again for the next ones."], aside=True)
    output.finish_several(answers, shlex.join(["--command-id", command_id]), as_json)


def _answer_one(console: "ApiClient", shown: "Detail", vote: "TypedReview", *, ask: bool, as_json: bool) -> None:
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import terminal

    command_id, digest = terminal.command_id(vote.command_id), vote.digest or shown.digest or ""
    if reason := terminal.why_too_late(shown, vote):
        answer = terminal.too_late(command_id, shown, reason)
    else:
        actions, changes = terminal.reviewed_plan(shown, vote)
        changes += terminal.standing_in_words(vote.standing)
        if ask and digest == shown.digest and sys.stdin.isatty():
            output.confirm_approval(shown, changes)
        elif not as_json:
            output.say(changes)
        about = {"id": command_id, "type": "review", "tenant": shown.tenant, "proposal": shown.id, "digest": digest}
        given = {"decision": vote.decision, "comment": vote.comment, "actions": actions, "standing": vote.standing}
        answer = console.command(about | given)
    output.finish(answer, shlex.join(["--command-id", command_id, "--digest", digest]), as_json)
