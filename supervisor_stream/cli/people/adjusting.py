"""`adjust`: finding the budget key that is meant, and changing its limit for a while."""

import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from supervisor_stream.cli.people import api, screen
from supervisor_stream.cli.people.lists import key_texts
from supervisor_stream.console.shapes import Budget
from supervisor_stream.policy import parse_duration
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Amount

_MAX_CANDIDATES = 2_000


@dataclass(frozen=True, slots=True)
class Change:
    budget: str
    key: list[str]
    amount: Amount
    end: datetime | timedelta
    tenant: str | None


def amount(text: str) -> Amount:
    try:
        number = codec.parse(text.removeprefix("+").encode(errors="replace"))[0]
    except codec.Unreadable:
        number = None
    if isinstance(number, bool) or not isinstance(number, int | Decimal):
        raise SupervisorError(f"--amount is {text!r}.", fix="give a number of up to 15 digits, such as 5000 or -12.50")
    return number


def end(length: str | None, until: str | None) -> datetime | timedelta:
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


def send(console: api.Client, change: Change, comment: str | None, chosen_id: str | None, as_json: bool) -> None:
    tenant, key = _target(console, change)
    try:
        until = console.now() + change.end if isinstance(change.end, timedelta) else change.end
    except OverflowError:
        raise SupervisorError("--for reaches past the year 9999.", fix="give a shorter length") from None
    command_id = api.command_id(chosen_id)
    about = {"id": command_id, "type": "adjust", "tenant": tenant, "budget": change.budget, "key": key}
    answer = console.command(about | {"amount": change.amount, "until": until, "comment": comment})
    retry = shlex.join(["--command-id", command_id, "--until", until.isoformat()])
    screen.finish(answer, f"{retry}, and no --for", as_json)


def _target(console: api.Client, change: Change) -> tuple[str, list[Any]]:
    """A key in use says which tenant is meant, and whether `7` is a number or text."""
    words = " ".join(part for part in change.key if screen.value(part) == f'"{part}"')[:500]
    filters = {"tenant": change.tenant, "budget": change.budget, "q": words}
    in_use = console.listing("/budgets", Budget, filters, _MAX_CANDIDATES)
    found = [budget for budget in in_use.items if key_texts(budget) == change.key]
    if len(found) == 1 and (change.tenant or in_use.total == len(in_use.items)):
        return found[0].tenant, found[0].key
    if change.tenant is None:
        who = "Several tenants may have" if found else "No tenant has"
        raise SupervisorError(
            f"{who} drawn on {' '.join([change.budget, *change.key])}.",
            fix="check the budget and --key against `supervisor-stream budgets`, or give --tenant",
        )
    if not found:
        screen.say(["note: nothing has drawn on this key yet, so check its spelling"], aside=True)
    return change.tenant, list(change.key)
