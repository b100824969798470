"""Working through the inbox. The filter, the place and the last answer are in the address, so Back keeps them."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor_stream.console import inbox
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.history import HistoryEvent
from supervisor_stream.console.pages.render import address, visitor
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.sending import Answer
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.text import shorten
from supervisor_stream.service.models import validate

_FILTERS = {"tenant", "agent", "run", "action", "queue", "rule", "by", "group", "mine", "q"}
_MAX_REASON_LENGTH = 200
_LOOK_UPS_S = 2
_Count = Annotated[int, Field(ge=0, le=10**9)]


class Position(BaseModel):
    """As in "3 of 20", which counts the `done` that have left the inbox on the way here."""

    at: _Count = 0
    of: _Count = 0
    done: _Count = 0


class LastAnswer(NamedTuple):
    tenant: str
    proposal: str
    reason: str
    still_waiting: str | None
    state: str | None
    looked_up: bool
    """Its facts were looked up again after the vote, and `state` is what came of that."""


@dataclass(frozen=True, slots=True)
class ReviewQueue:
    """The escalations of one filter that need this person, as seen from one of them."""

    filters: dict[str, Any]
    place: Position
    others: list[ProposalEntry]
    before: int
    """How many of the others come before this one."""
    counts_itself: bool

    @property
    def inbox(self) -> str:
        """A group that is finished is gone, so its address would show nothing."""
        return address("/", self.filters if self.others or self.counts_itself else self.filters | {"group": None})

    @property
    def parameters(self) -> dict[str, Any]:
        return {"from": address("/", self.filters), **self.place.model_dump()}

    @property
    def previous(self) -> str | None:
        return self._other(self.before - 1) if self.before else None

    @property
    def next(self) -> str | None:
        """After the last come those that were passed over."""
        return self._other(self.before % len(self.others)) if self.others else None

    def after_answer(self, last: str) -> str:
        index, done = self.before % len(self.others), self.place.done + 1
        return _address(self.others[index], self.inbox, done + index + 1, done + len(self.others), done, last=last)

    def _other(self, index: int) -> str:
        done = self.place.done + (not self.counts_itself and self.place.at > 0)
        at = done + index + 1 + (self.counts_itself and index >= self.before)
        return _address(self.others[index], self.inbox, at, done + len(self.others) + self.counts_itself, done)


def _address(entry: ProposalEntry, inbox_address: str, at: int, of: int, done: int, **more: str) -> str:
    named = {"tenant": entry.tenant, "id": entry.id, "from": inbox_address}
    return address("/proposal", named, at=at, of=of, done=done, **more)


def filters_of(query: ListQuery) -> dict[str, Any]:
    return query.model_dump(include=_FILTERS, exclude_defaults=True) | ({"mine": "true"} if query.mine else {})


def filters_in(parameters: Mapping[str, str]) -> ListQuery:
    """Of the inbox that a page was opened `from`. Only its query is used, so it cannot lead to another site."""
    return ListQuery.read(dict(parse_qsl(parameters.get("from", "").partition("?")[2])))


def around(console: Console, person: Person, parameters: Mapping[str, str]) -> ReviewQueue | None:
    """None for a proposal that was not opened from the inbox."""
    if not parameters.get("from"):
        return None
    try:
        place = validate(Position, {name: parameters[name] for name in Position.model_fields if name in parameters})
    except Unreadable as error:
        raise Denied(400, f"The query is not valid: {error}.") from None
    query, own = filters_in(parameters), (parameters.get("tenant"), parameters.get("id"))
    others = _needing(console, person, query)
    index = next((n for n, entry in enumerate(others) if (entry.tenant, entry.id) == own), None)
    if index is None:
        return ReviewQueue(filters_of(query), place, others, min(max(place.at - place.done - 1, 0), len(others)), False)
    place.at, place.of = place.done + index + 1, place.done + len(others)
    del others[index]
    return ReviewQueue(filters_of(query), place, others, index, True)


def _needing(console: Console, person: Person, query: ListQuery) -> list[ProposalEntry]:
    return inbox.waiting(console, person, query.model_copy(update={"mine": True}))


async def start(request: Request) -> Response:
    console, person = visitor(request)
    console.require_ready()
    query = ListQuery.read(request.query_params)
    found, back = _needing(console, person, query), address("/", filters_of(query))
    return RedirectResponse(_address(found[0], back, 1, len(found), 0) if found else back, 303)


def seal_answer(console: Console, person: Person, tenant: str, proposal_id: str, answer: Answer) -> str:
    """Signed, so that no link can claim an answer that was not given."""
    said = [tenant, proposal_id, shorten(answer.reason, _MAX_REASON_LENGTH), answer.state]
    until_s = int(time.time()) + console.settings.session_s
    return console.sessions.seal("answer", until_s, [person.by, list(answer.acknowledged.items()), *said])


async def last_answer(console: Console, person: Person, parameters: Mapping[str, str]) -> LastAnswer | None:
    try:
        _, (by, records, tenant, proposal_id, reason, state) = console.sessions.open(
            "answer", parameters.get("last", "")
        )
    except Denied:
        return None
    if by != person.by or not person.may_some("viewer", tenant):
        return None
    await console.catch_up(records)  # another replica may have sent it
    if (looked_up := state == "checking") and (verdict := await _verdict_after_look_ups(console, tenant, proposal_id)):
        await console.catch_up((partition, console.history.next_seq[partition] - 1) for partition, _ in records)
        reason, state = verdict.reason, verdict.state
    return LastAnswer(tenant, proposal_id, reason, console.still_waiting(tenant, proposal_id), state, looked_up)


async def _verdict_after_look_ups(console: Console, tenant: str, proposal_id: str) -> HistoryEvent | None:
    """They can undo an approval, which its reviewer should see before going on. Most take a moment."""
    deadline = time.monotonic() + _LOOK_UPS_S
    while True:
        applied = [event for event in console.history.of_proposal(tenant, proposal_id) if event.result == "applied"]
        since_vote = takewhile(lambda event: event.kind != "command", reversed(applied))
        if verdicts := [event for event in since_vote if event.state != "checking"]:
            return verdicts[-1]
        if time.monotonic() > deadline:
            return None
        await asyncio.sleep(0.05)
