"""Several escalations at once: seeing them together, and a vote on each."""

from collections.abc import Sequence
from typing import Annotated, Literal
from uuid import uuid4

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace
from starlette.datastructures import QueryParams

from supervisor_stream.console import inbox, proposals
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.budgets import drawn_on
from supervisor_stream.console.history import HistoryEvent
from supervisor_stream.console.ownership import agent_of_proposal
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Missing, Selected, VoteAnswer
from supervisor_stream.console.sending import Answer
from supervisor_stream.console.wording import picked
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.protocol.codec import fingerprint
from supervisor_stream.protocol.commands import Command
from supervisor_stream.protocol.limits import MAX_COMMENT_LENGTH
from supervisor_stream.protocol.records import Name

MAX_SELECTED = 500
_USUALLY_SELECTED = 100
_HIGH_RISK = "High risk is never approved in bulk. Answer this one by itself."


class SeenEscalation(Struct, frozen=True, forbid_unknown_fields=True):
    tenant: Name
    proposal: Name
    digest: Name


class Votes(Struct, kw_only=True, forbid_unknown_fields=True):
    id: Name = field(default_factory=lambda: uuid4().hex)
    decision: Literal["approve", "reject", "revise"]
    comment: Annotated[str, Meta(max_length=MAX_COMMENT_LENGTH)] | None = None
    escalations: Annotated[list[SeenEscalation], Meta(min_length=1, max_length=MAX_SELECTED)]


def asked_for(console: Console, person: Person, parameters: QueryParams) -> Selected:
    """Those that `pick` names, or else those that match the inbox's filters and need this person."""
    if picks := parameters.getlist("pick"):
        return named(console, person, picks)
    query = ListQuery.read({"limit": str(_USUALLY_SELECTED), **parameters, "mine": "true"})
    found = inbox.waiting(console, person, query)
    return _selection(console, person, found[: query.limit], len(found), [])


def named(console: Console, person: Person, picks: Sequence[str]) -> Selected:
    if len(picks) > MAX_SELECTED:
        raise Denied(400, f"A selection may have {MAX_SELECTED} escalations, and this has {len(picks):,}.")
    found: dict[bytes, ProposalEntry] = {}
    missing = []
    for tenant, proposal_id in map(picked, dict.fromkeys(picks)):
        try:
            tenant = tenant or proposals.only_tenant_with(console, person, proposal_id)
            person.require("viewer", tenant, agent_of_proposal(console.state, console.history, tenant, proposal_id))
            if (entry := _open(console, tenant, proposal_id)) is None:
                raise _not_waiting(console.history.of_proposal(tenant, proposal_id))
            found[entry.key] = entry
        except Denied as refusal:
            missing.append(Missing(tenant, proposal_id, refusal.message))
    return _selection(console, person, list(found.values()), len(found), missing)


def _selection(
    console: Console, person: Person, entries: list[ProposalEntry], total: int, missing: list[Missing]
) -> Selected:
    items = [replace(proposals.summary(console, person, entry), task=entry.task) for entry in entries]
    return Selected(items, total, drawn_on(console.state, person, entries, console.clock.now_ms()), missing)


async def answer(console: Console, person: Person, votes: Votes) -> list[VoteAnswer]:
    """One for each, in order. Raises `Denied` only if none was sent."""
    answers: dict[SeenEscalation, Answer] = {}
    reviews: dict[SeenEscalation, Command] = {}
    chosen = list(dict.fromkeys(votes.escalations))
    for seen in chosen:
        fields = {"type": "review", "decision": votes.decision, "comment": votes.comment, **asdict(seen)}
        fields["id"] = fingerprint([votes.id, fields])
        try:
            review = console.prepare(person, fields)
            if votes.decision == "approve":
                _refuse_high_risk(console, seen)
            reviews[seen] = review
        except Denied as refusal:
            answers[seen] = Answer(id=fields["id"], result="refused", reason=refusal.message)
    if reviews:
        answers |= zip(reviews, await console.send_all(person, list(reviews.values())), strict=True)
    return [VoteAnswer(tenant=seen.tenant, proposal=seen.proposal, **asdict(answers[seen])) for seen in chosen]


def _refuse_high_risk(console: Console, seen: SeenEscalation) -> None:
    """One that has ended is still sent, since only the processor can tell a second click from a late one.

    One that this replica has never seen is not: it may be open, and of any risk.
    """
    if (entry := _open(console, seen.tenant, seen.proposal)) is not None:
        risky = proposals.is_high_risk(console, entry)
    else:
        events = console.history.of_proposal(seen.tenant, seen.proposal)
        if not any(event.verdict == "escalate" for event in events):
            raise _not_waiting(events)
        risky = any(proposals.HIGH_RISK in event.rules for event in events)
    if risky:
        raise Denied(409, _HIGH_RISK)


def _open(console: Console, tenant: str, proposal_id: str) -> ProposalEntry | None:
    entry = console.state.proposal(tenant, proposal_id)
    return entry if entry and entry.escalation else None


def _not_waiting(events: list[HistoryEvent]) -> Denied:
    state = next((event.state for event in reversed(events) if event.state), None)
    return Denied(409, "It is not waiting for a review" + (f": its state is {state}." if state else "."))
