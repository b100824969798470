"""An operator's commands. Each has its options here, and calls the console's API."""

import shlex
from typing import Annotated, Literal

import typer

from supervisor_stream.cli.options import (
    Broker,
    CommandId,
    Comment,
    ConsoleUrl,
    FoundTenant,
    Json,
    Limit,
    OnlyTenant,
    Prefix,
    Token,
    TokenFile,
    text,
)
from supervisor_stream.protocol.errors import SupervisorError

_DIRECT = "Straight to Kafka"

Tenant = Annotated[str | None, text("Default: every tenant. In all four, `*` is any text and `?` one character.")]
Agent = Annotated[str | None, text("Default: every agent.")]
Run = Annotated[str | None, text("Default: every run.")]
Action = Annotated[str | None, text("Default: every action.")]
KeyJson = Annotated[str | None, text("The whole key as a JSON list, if a value is not text.", "VALUE")]
Everything = Annotated[bool, typer.Option("--all", help="Everything, in every tenant.")]
Listing = Annotated[bool, typer.Option("--list", help="Only list the halts in force and the stopped runs.")]


def halt(
    tenant: Tenant = None,
    agent: Agent = None,
    run: Run = None,
    action: Action = None,
    everything: Everything = False,
    comment: Comment = None,
    listing: Listing = False,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
    halt_key: Annotated[str | None, text("Send it with this key, and not by the console.", "FILE", _DIRECT)] = None,
    by: Annotated[str | None, text("Who halts. Default: the key's one name, or your login.", panel=_DIRECT)] = None,
    broker: Broker = None,
    prefix: Prefix = None,
) -> None:
    """Stop agents: block their proposals and unreleased steps, recall their grants and freeze their escalations.

    Example: supervisor-stream halt --tenant acme --agent "support-*" --comment "Refund loop"

    It lists the recalled grants, and says if a name matches nothing known.
    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    if listing:
        with client.connect(console_url, token, token_file) as console:
            output.halts(console, tenant, as_json)
        return
    selector = terminal.selector("halt", everything, tenant=tenant, agent=agent, run=run, action=action)
    command = {"type": "halt", "comment": comment, **selector}
    if halt_key:
        output.send(terminal.DirectHalts(halt_key, by, broker, prefix), command, command_id, as_json)
    with client.connect(console_url, token, token_file, otherwise="give --halt-key to go straight to Kafka") as console:
        output.send(console, command, command_id, as_json)


def resume(
    tenant: Tenant = None,
    agent: Agent = None,
    run: Run = None,
    action: Action = None,
    everything: Annotated[bool, typer.Option("--all", help="Lift `halt --all`. Narrower halts stay.")] = False,
    only: Annotated[
        Literal["halt", "run"] | None,
        typer.Option(help="For a run that is both halted and stopped: only lift the halt, or only restart the run."),
    ] = None,
    comment: Comment = None,
    listing: Listing = False,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Lift a halt, named exactly as it was set, or restart a stopped run.

    Example: supervisor-stream resume --tenant acme --agent "support-*"

    It names whatever still blocks. Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    if only == "run" and not (tenant and run):
        raise SupervisorError("--only run restarts one run.", fix="name it with --tenant and --run")
    with client.connect(console_url, token, token_file) as console:
        if listing:
            output.halts(console, tenant, as_json)
        else:
            selector = terminal.selector("resume", everything, tenant=tenant, agent=agent, run=run, action=action)
            output.send(console, {"type": "resume", "comment": comment, "only": only, **selector}, command_id, as_json)


def budgets(
    tenant: OnlyTenant = None,
    budget: Annotated[str | None, text("Only this budget's.", "ID")] = None,
    search: Annotated[str | None, text("Only keys that hold all of these words.", "WORDS")] = None,
    limit: Limit = 100,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Show what is spent, held and free in each budget, the fullest first.

    Example: supervisor-stream budgets --tenant acme --budget daily-refunds
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client

    with client.connect(console_url, token, token_file) as console:
        output.budgets(console, {"tenant": tenant, "budget": budget, "q": search}, limit, as_json)


def adjust(
    budget: Annotated[str, typer.Argument(metavar="BUDGET", help="The budget's id.", show_default=False)],
    amount: Annotated[str | None, text("Added to the limit. A negative one lowers it.", "NUMBER")] = None,
    key: Annotated[list[str] | None, text("One for each of the budget's `per` values, in order.", "VALUE")] = None,
    key_json: KeyJson = None,
    length: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="How long, such as 4h.")] = None,
    until: Annotated[str | None, text("Or until when, such as 2027-01-05T18:00:00Z.", "TIME")] = None,
    remove: Annotated[str | None, text("Take back this adjustment. `budgets` lists their ids.", "ID")] = None,
    tenant: FoundTenant = None,
    comment: Comment = None,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Raise or lower the limit of one key of a budget, for a while, or take that back.

    Example: supervisor-stream adjust daily-refunds --key support-7 --amount 5000 --for 4h

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    if (amount is None) == (remove is None) or (remove is not None and (length or until)):
        raise SupervisorError("Say how to adjust it.", fix="give either --amount with --for or --until, or --remove")
    change = None if amount is None else (terminal.adjustment_amount(amount), terminal.adjustment_end(length, until))
    with client.connect(console_url, token, token_file) as console:
        tenant, values, row = terminal.budget_key(console, budget, key or [], key_json, tenant)
        about = {"type": "adjust", "tenant": tenant, "budget": budget, "key": values, "comment": comment}
        if change is None:
            output.send(console, about | {"remove": remove}, command_id, as_json)
        if row is None:
            output.say(["note: nothing has drawn on this key yet, so check its spelling"], aside=True)
        else:
            output.say([f"note: this adds to {output.adjustment(one)}" for one in row.adjustments], aside=True)
        end, command_id = terminal.end_time(console, change[1]), terminal.command_id(command_id)
        answer = console.command(about | {"id": command_id, "amount": change[0], "until": end})
    retry = shlex.join(["--command-id", command_id, "--until", end.isoformat()])
    output.finish(answer, f"{retry}, and no --for", as_json)


def resolve(
    proposal: Annotated[str | None, typer.Argument(metavar="[ID]", help="The proposal.", show_default=False)] = None,
    status: Annotated[
        Literal["succeeded", "failed", "expired"] | None,
        typer.Option(help="It ran; it had no effect; or it never started. The last two release its cost."),
    ] = None,
    step: Annotated[int | None, typer.Option(min=0, metavar="N", help="Default: the one that is unknown.")] = None,
    tenant: FoundTenant = None,
    comment: Comment = None,
    listing: Annotated[bool, typer.Option("--list", help="List the unknown steps, as with no ID.")] = False,
    limit: Limit = 100,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Record what really happened to a step that is `unknown`. With no ID, list such steps.

    Example: supervisor-stream resolve p-1 --status failed --comment "Not in the bank's ledger."

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    if (proposal is None) != (status is None) or (listing and proposal):
        raise SupervisorError(
            "To resolve a step, give both its proposal's ID and --status, and no --list.",
            fix="run `supervisor-stream resolve` alone to find the ID",
        )
    with client.connect(console_url, token, token_file) as console:
        if not (proposal and status):
            output.unknown_steps(console, {"tenant": tenant}, limit, as_json)
            return
        shown, command_id = console.proposal(proposal, tenant), terminal.command_id(command_id)
        step = shown.step if step is None else step
        if step is None:
            answer = terminal.too_late(command_id, shown, f"{shown.id} has no unknown step: it is {shown.state}.")
        else:
            about = {"id": command_id, "type": "resolve", "tenant": shown.tenant, "proposal": shown.id, "step": step}
            answer = console.command(about | {"status": status, "comment": comment})
    output.finish(answer, shlex.join(["--command-id", command_id, "--step", str(step)]), as_json)


def forget(
    memory: Annotated[str, typer.Argument(metavar="NAME", help="The memory's name.", show_default=False)],
    tenant: Annotated[str, text("Whose memory.")],
    key: Annotated[list[str] | None, text("One for each of its `per` values, in order; or the run.", "VALUE")] = None,
    key_json: KeyJson = None,
    comment: Comment = None,
    command_id: CommandId = None,
    as_json: Json = False,
    console_url: ConsoleUrl = None,
    token: Token = None,
    token_file: TokenFile = None,
) -> None:
    """Empty one memory, also one that has become an error. This cannot be undone.

    Example: supervisor-stream forget payees --tenant acme --key ticket-4411 --comment "Read from a forged mail."

    Exits 1 if refused, and 3 if no answer came.
    """
    from supervisor_stream.cli import console_output as output
    from supervisor_stream.console import client, terminal

    values, command_id = terminal.typed_key(key or [], key_json), terminal.command_id(command_id)
    with client.connect(console_url, token, token_file) as console:
        about = {"id": command_id, "type": "forget", "tenant": tenant, "memory": memory, "key": values}
        answer = console.command(about | {"comment": comment})
    if answer.result == "refused" and any(isinstance(part, str) and part.isdigit() for part in values):
        output.say(["note: the key was sent as text; if the policy's `per` gives a number, use --key-json"], aside=True)
    output.finish(answer, shlex.join(["--command-id", command_id]), as_json)


COMMANDS = (halt, resume, budgets, adjust, resolve, forget)
"""In the order of `--help`."""
