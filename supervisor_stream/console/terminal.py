"""From what a person typed in a terminal to a command. Nothing here prints."""

import asyncio
import getpass
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, cast
from uuid import uuid4

from supervisor_stream.console.client import ApiClient
from supervisor_stream.console.numbers import Ambiguous, typed_amount
from supervisor_stream.console.responses import Detail, Selected, ShownAction, ShownBudget, ShownStanding, VoteAnswer
from supervisor_stream.console.sending import Answer, send_command
from supervisor_stream.console.wording import MASK_IN_WORDS, has_mask, key_texts, literal, pick
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy import parse_duration
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.commands import Halt
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, KeyName
from supervisor_stream.protocol.records import EVERY_TENANT, Action, Amount, State

_SETTING = re.compile(r"(?:([0-9]{1,9})\.)?([^=]+)=(.*)", re.DOTALL)
_KINDS = {int: "a number", Decimal: "a number", bool: "true or false", list: "a JSON list", dict: "a JSON object"}
_MAX_CANDIDATES = 2_000


def command_id(chosen: str | None) -> str:
    return chosen or uuid4().hex[:16]


def too_late(command_id: str, shown: Detail, reason: str) -> Answer:
    """The refusal of a command that need not be sent, since the proposal has moved on."""
    return Answer(id=command_id, result="refused", reason=reason, state=cast(State | None, shown.state))


@dataclass(frozen=True, slots=True)
class TypedReview:
    decision: Literal["approve", "reject", "revise"]
    comment: str | None
    command_id: str | None
    settings: list[str] = field(default_factory=list)
    drops: list[int] = field(default_factory=list)
    standing: dict[str, Any] | None = None
    digest: str | None = None


def select(
    console: ApiClient, ids: list[str], everything: bool, tenant: str | None, filters: dict[str, str | None]
) -> Selected:
    """Everything has to be asked for by name, so that an empty list of ids cannot select it."""
    given = {name: value for name, value in filters.items() if value is not None}
    if empty := [name for name, value in (given | {"tenant": tenant}).items() if value == ""]:
        raise SupervisorError(f"--{empty[0]} is empty.", fix="give it a value, or leave it out")
    if everything == bool(ids) or "" in ids:
        raise SupervisorError("Say which escalations.", fix="give either their ids or --all")
    if everything:
        return console.selection(given | {"tenant": tenant})
    if given:
        raise SupervisorError(f"--{next(iter(given))} only narrows --all.", fix="leave it out")
    return console.selection({"pick": [pick(tenant, proposal_id) for proposal_id in ids]})


def answer_selection(
    console: ApiClient, found: Selected, digests: dict[str, str], fields: dict[str, Any]
) -> list[VoteAnswer]:
    """One for each, also for those that no longer wait. `digests` is by id, and wins over what was just fetched."""
    seen = [{"tenant": p.tenant, "proposal": p.id, "digest": digests.get(p.id, p.digest)} for p in found.items]
    return (console.reviews(fields | {"escalations": seen}) if seen else []) + [
        VoteAnswer(id=fields["id"], tenant=m.tenant or "", proposal=m.proposal, result="refused", reason=m.reason)
        for m in found.missing
    ]


def standing(length: str | None, calls: int | None, vary: list[str], lower: list[str]) -> dict[str, Any] | None:
    if length is None and calls is None and not (vary or lower):
        return None
    if not length or calls is None:
        raise SupervisorError("A standing approval needs both of its limits.", fix="give --standing 30m and --calls 5")
    return {"for": length, "calls": calls, "vary": vary, "lower": lower}


def standing_in_words(asked: dict[str, Any] | None) -> list[str]:
    if asked is None:
        return []
    leeway = [f"{name} may be lower" for name in asked["lower"]] + [f"{name} may be anything" for name in asked["vary"]]
    return ["; ".join([f"it stands for the next {asked['calls']} calls like it, for {asked['for']}", *leeway])]


def tenant_of_standing(console: ApiClient, proposal_id: str) -> str:
    """It can outlast the console's memory of the proposal that it was given on."""
    listed = console.listing("/standing-approvals", ShownStanding, {"q": proposal_id}, _MAX_CANDIDATES)
    tenants = {one.tenant for one in listed.items if one.proposal == proposal_id}
    return tenants.pop() if len(tenants) == 1 else console.proposal(proposal_id, None).tenant


def why_too_late(shown: Detail, vote: TypedReview) -> str:
    """A retry goes to the processor even so, since only it can tell whether the first try counted."""
    retrying = vote.command_id and vote.digest
    if shown.digest is None:
        return "" if retrying else f"{shown.id} is not waiting for a review: it is {shown.state}. {shown.reason}"
    if vote.digest in (None, shown.digest) or (retrying and not (vote.settings or vote.drops)):
        return ""
    return f"{shown.id} has changed since you saw it. `supervisor-stream review show` has it as it stands."


def reviewed_plan(shown: Detail, vote: TypedReview) -> tuple[list[Action] | None, list[str]]:
    if not (vote.settings or vote.drops):
        return None, []
    if shown.digest is None and shown.edited:
        # If the first try counted, this is the plan that it sent, and a retry must send the same.
        return [Action(name=action.name, args=action.args) for action in shown.actions], []
    return change_plan(shown.actions, vote.settings, vote.drops)


def change_plan(plan: list[ShownAction], settings: list[str], drops: list[int]) -> tuple[list[Action], list[str]]:
    """The changed plan, and each change in words. A slip is refused: it would approve the value it meant to change."""
    for step in drops:
        if not 0 <= step < len(plan):
            raise SupervisorError(f"The plan has no step {step}.", fix=f"its steps are 0 to {len(plan) - 1}")
    kept = {step: action for step, action in enumerate(plan) if step not in drops}
    if not kept:
        raise SupervisorError("Every step is dropped.", fix="to stop the whole plan, use `review reject`")
    changed = {step: Action(name=action.name, args=dict(action.args)) for step, action in kept.items()}
    told = [f"step {step} ({plan[step].name}) is dropped" for step in sorted(set(drops))]
    for setting in settings:
        if not (found := _SETTING.fullmatch(setting)):
            raise SupervisorError(f"--set {setting} is not [STEP.]NAME=VALUE.", fix="write it as in --set amount=800")
        name = found[2]
        step = _step_with(kept, name, int(found[1]) if found[1] else None)
        before = plan[step].args[name]
        after = changed[step].args[name] = _typed_like(before, name, found[3])
        told.append(f"step {step} ({plan[step].name}): {name} {literal(before)} -> {literal(after)}")
    return list(changed.values()), told


def _step_with(plan: dict[int, ShownAction], name: str, step: int | None) -> int:
    steps = [n for n, action in plan.items() if step in (None, n) and (name in action.args or name in action.hidden)]
    if not steps:
        known = [f"{n}.{other}" for n, action in plan.items() for other in action.args if other not in action.hidden]
        raise SupervisorError(
            f"The plan has no argument `{name}`{'' if step is None else f' in step {step}'}.",
            fix=(f"use one of {', '.join(known)}; " if known else "") + "to add an argument, use the console's page",
        )
    if len(steps) > 1:
        choices = " or ".join(f"{n}.{name}" for n in steps)
        raise SupervisorError(f"Several steps have the argument `{name}`.", fix=f"write {choices}")
    if name in plan[steps[0]].hidden:
        raise SupervisorError(f"`{name}` is sensitive, so a review cannot change it.")
    return steps[0]


def _typed_like(before: Any, name: str, text: str) -> Any:
    if has_mask(literal(before)) and MASK_IN_WORDS.search(text):
        raise SupervisorError(
            f"`{name}` has a hidden secret, and the tool would get these words in its place.",
            fix="to keep the secret, copy its mask from `review show --json`",
        )
    if isinstance(before, str):
        return text
    wanted = _KINDS.get(type(before))
    complaint = f"`{name}` must be {wanted or 'JSON, with text in double quotes'}"
    try:
        after = typed_amount(text) if wanted == "a number" else codec.parse(text.encode(errors="surrogateescape"))[0]
    except codec.Unreadable as cause:
        detail = f"{text!r} is not" if "not JSON" in str(cause) else cause
        raise SupervisorError(f"{complaint}, but {detail}.") from None
    if wanted and _KINDS.get(type(after)) != wanted:
        raise SupervisorError(f"{complaint}, but {text!r} is not.")
    return after


@dataclass(frozen=True, slots=True)
class DirectHalts:
    """Halts with a halt key, for when the console or sign-in is down."""

    key_source: str
    by: str | None
    broker: str | None
    prefix: str | None

    def __repr__(self) -> str:
        return "DirectHalts()"  # the source may be the key's own text

    def command(self, fields: dict[str, Any]) -> Answer:
        key = Key.load("halt", self.key_source)
        halt = Halt(by=self.by or _default_name(key), **{name: v for name, v in fields.items() if name != "type"})
        silence_client_logs()
        try:
            return asyncio.run(send_command(Connection.from_env(self.broker, self.prefix), key, halt))
        except UnicodeError:
            raise SupervisorError("An argument is not valid UTF-8.") from None


def _default_name(key: Key) -> str:
    try:
        names = KeyName.parse(key.name).names
        return names[0] if len(names) == 1 and "*" not in names[0] else getpass.getuser()
    except (ValueError, KeyError, OSError):
        raise SupervisorError("Neither the key nor this machine says who you are.", fix="give --by") from None


def selector(verb: str, everything: bool, **typed: str | None) -> dict[str, str]:
    """Everything has to be asked for by name, so that an empty shell variable cannot select it."""
    given = {name: value for name, value in typed.items() if value is not None}
    if everything:
        if given:
            raise SupervisorError(f"Both --all and --{next(iter(given))} are given.", fix="leave one out")
        return {"tenant": EVERY_TENANT}
    if empty := [name for name, value in given.items() if not value]:
        raise SupervisorError(f"--{empty[0]} is empty.", fix="give it a value, or leave it out")
    if not given:
        raise SupervisorError(
            f"Say what to {verb}.", fix="give --tenant, --agent, --run or --action, or --all; --list shows the halts"
        )
    return {"tenant": EVERY_TENANT} | given


def adjustment_amount(text: str) -> Amount:
    try:
        return typed_amount(text)
    except Ambiguous as doubt:
        raise SupervisorError(f"--amount {doubt}.") from None
    except codec.Unreadable:
        fix = "give a number of up to 15 digits, such as 5000 or -12.50"
        raise SupervisorError(f"--amount is {text!r}.", fix=fix) from None


def adjustment_end(length: str | None, until: str | None) -> datetime | timedelta:
    if bool(length) == bool(until):
        raise SupervisorError("An adjustment needs one end.", fix="give either --for or --until")
    try:
        if length:
            return timedelta(milliseconds=parse_duration(length))
        if (time := datetime.fromisoformat(until or "")).tzinfo:
            return time
    except (ValueError, OverflowError, SupervisorError):
        pass
    if length:
        raise SupervisorError(f"--for is {length!r}.", fix="give a length with its unit, such as 90m or 4h")
    raise SupervisorError(f"--until is {until!r}.", fix="give a time with its zone, such as 2027-01-05T18:00:00Z")


def end_time(console: ApiClient, end: datetime | timedelta) -> datetime:
    try:
        return console.now() + end if isinstance(end, timedelta) else end
    except OverflowError:
        raise SupervisorError("--for reaches past the year 9999.", fix="give a shorter length") from None


def budget_key(
    console: ApiClient, budget: str, key: list[str], as_json: str | None, tenant: str | None
) -> tuple[str, list[Any], ShownBudget | None]:
    """The tenant, the key, and how it stands. One in use says whose it is, and if `7` is a number or text."""
    values = typed_key(key, as_json)
    key = key_texts(values)
    words = " ".join(part for part in key if literal(part) == f'"{part}"')[:500]
    in_use = console.listing("/budgets", ShownBudget, {"tenant": tenant, "budget": budget, "q": words}, _MAX_CANDIDATES)
    found = [one for one in in_use.items if (one.key == values if as_json else key_texts(one.key) == key)]
    if len(found) == 1 and (tenant or in_use.total == len(in_use.items)):
        return found[0].tenant, found[0].key, found[0]
    if tenant is None:
        who = "Several tenants may have" if found else "No tenant has"
        raise SupervisorError(
            f"{who} drawn on {' '.join([budget, *key])}.",
            fix="check the budget and --key against `supervisor-stream budgets`, or give --tenant",
        )
    return tenant, values, next((one for one in found if one.key == values), None)


def typed_key(texts: list[str], as_json: str | None) -> list[Any]:
    if as_json is None:
        return list(texts)
    if texts:
        raise SupervisorError("Both --key and --key-json are given.", fix="leave one out")
    try:
        key = codec.parse(as_json.encode(errors="replace"))[0]
    except codec.Unreadable:
        key = None
    if not isinstance(key, list):
        raise SupervisorError(f"--key-json is {as_json!r}.", fix="""give a JSON list, such as '["c-9", 7]'""")
    return key
