"""A proposal's page, and the reviewer's way through it: look, edit, preview, send, and on to the next."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor_stream.console import api, auth, proposals
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.pages import drafts, editing, queue
from supervisor_stream.console.pages.render import address, form_command_id, new_nonce, render, unpack, visitor
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Detail
from supervisor_stream.console.sending import Answer
from supervisor_stream.console.wording import exact_duration

_DECISIONS = {"approve": "approve", "stand": "approve", "revise": "revise", "reject": "reject"}
"""By button."""
_STANDING_MS = [minutes * 60_000 for minutes in (5, 15, 30, 60, 240, 480, 1_440)]
_USUAL_STANDING_MS = 30 * 60_000


@dataclass(slots=True)
class ReviewForm:
    """Where the reviewer is, and what they have typed."""

    stage: Literal["look", "edit", "preview"] = "look"
    typed: dict[str, str] = field(default_factory=dict)
    comment: str = ""
    set_aside: list[tuple[str, str]] = field(default_factory=list)
    """What was typed, and has no field any more."""
    standing: dict[str, str] = field(default_factory=dict)
    """What is chosen in the offer of a standing approval."""
    focus: str = ""
    """The key of a field that was just added."""
    nonce: str = field(default_factory=new_nonce)
    answer: Answer | None = None
    problem: str = ""
    status: int = 200


async def proposal(request: Request) -> Response:
    form, stale = await auth.read_form(request) if request.method == "POST" else (None, None)
    console, person = visitor(request)
    console.require_ready()
    tenant, proposal_id = api.proposal_named(request)
    draft, last = ReviewForm(), await queue.last_answer(console, person, request.query_params)
    if form is not None:
        person.require_some("reviewer", tenant)
        draft = _draft(form, stale)
        # No change is sent before it was shown, and none is silently dropped.
        if form.get("do") in _DECISIONS and (form.get("plan") or not draft.typed):
            review = {"tenant": tenant, "proposal": proposal_id, "decision": _DECISIONS[form["do"]]}
            await _send(console, person, review, form, draft)
            if draft.answer and draft.answer.result == "applied":
                return _onward(request, queue.seal_answer(console, person, tenant, proposal_id, draft.answer))

    try:
        shown = await proposals.settled_detail(console, person, tenant, proposal_id)
    except Denied:
        if draft.answer is None and (last is None or (last.tenant, last.proposal) != (tenant, proposal_id)):
            raise
        state = draft.answer.state if draft.answer else None
        shown = Detail(tenant=tenant, id=proposal_id, agent=None, run=None, state=state, reason="", url="")
    if whole := form is None and ListQuery.read(request.query_params).whole:
        await proposals.add_whole_timeline(console, person, shown)
    edit = _edit(console, shown, form, draft)
    around = queue.around(console, person, request.query_params)
    here = address("/proposal", {"tenant": tenant, "id": proposal_id} | (around.parameters if around else {}))
    if form is None and around and around.place.at and "at" not in request.query_params:
        return RedirectResponse(here, 303)  # so that Back finds the place, once this one has left the inbox
    values = {"draft": draft, "edit": edit, "whole": whole, "queue": around, "last": last, "here": here}
    values |= {"outline": drafts.outline(shown.actions), "lengths": _standing_lengths(shown)}
    return render(request, "proposal.html", draft.status, p=shown, **values)


def _draft(form: dict[str, str], stale: Denied | None) -> ReviewForm:
    draft, pressed = ReviewForm(typed=drafts.typed_in(form), comment=form.get("comment", "")), form.get("do", "")
    draft.standing = {name: value for name, value in form.items() if name.startswith("standing")}
    if stale:
        draft.stage, draft.problem, draft.status = "edit" if draft.typed else "look", stale.message, stale.status
    elif pressed == "cancel":
        draft.typed = {}
    elif pressed == "edit" or pressed.startswith("add:"):
        draft.stage, draft.focus = "edit", pressed.partition(":")[2]
    elif draft.typed or pressed not in _DECISIONS:
        draft.stage = "preview"
    return draft


async def _send(
    console: Console, person: Person, review: dict[str, str], form: dict[str, str], draft: ReviewForm
) -> None:
    """Even a stale page goes to the processor: only it can tell a second click from a late one."""
    fields: dict[str, Any] = {"type": "review", **review, "digest": form.get("digest")}
    fields["comment"] = draft.comment.strip() or None
    try:
        if form.get("plan") and form["do"] != "reject":
            fields["actions"] = unpack(form["plan"])
        if form["do"] == "stand":
            fields["standing"] = _standing(form)
        draft.answer = await console.send(person, fields | {"id": form_command_id(form, fields)})
        draft.status = api.STATUS_OF_RESULT[draft.answer.result]
    except Denied as refusal:
        draft.problem, draft.status = refusal.message, refusal.status
    if draft.status in (503, 504):
        draft.nonce = form["nonce"]
    elif draft.typed:
        draft.stage = "edit"


def _standing(form: dict[str, str]) -> dict[str, Any]:
    leeway = {unquote(k.removeprefix("standing:")): v for k, v in form.items() if k.startswith("standing:")}
    names = {kind: [name for name, chosen in leeway.items() if chosen == kind] for kind in ("vary", "lower")}
    calls = form.get("standing-calls", "")
    return {
        "for": form.get("standing-for"),
        "calls": int(calls) if calls.isdecimal() and len(calls) < 9 else calls,
    } | names


def _standing_lengths(shown: Detail) -> tuple[list[str], str]:
    """Those to choose from, and the one to start with."""
    if shown.standing_offer is None:
        return [], ""
    longest_ms = shown.standing_offer.longest_ms
    lengths_ms = [length_ms for length_ms in _STANDING_MS if length_ms < longest_ms] + [longest_ms]
    return list(map(exact_duration, lengths_ms)), exact_duration(min(longest_ms, _USUAL_STANDING_MS))


def _onward(request: Request, last: str) -> Response:
    """To the next of the queue, unless there is none or this one needs the same person again."""
    console, person = visitor(request)
    around = queue.around(console, person, request.query_params)
    if around is None or around.counts_itself or not around.others:
        return RedirectResponse(address("/proposal", request.query_params, last=last), 303)
    return RedirectResponse(around.after_answer(last), 303)


def _edit(console: Console, shown: Detail, form: dict[str, str] | None, draft: ReviewForm) -> editing.EditedPlan:
    """What was typed, put into the plan as it stands now."""
    policy, typed = console.state.policy(shown.tenant), draft.typed
    if form is None:
        return editing.apply([], policy, {})
    kept = {name: name for name in typed}
    if shown.digest != form.get("digest"):
        kept = drafts.moved(typed, form.get("outline", ""), shown.actions if shown.digest else [])
    edit = editing.apply(shown.actions, policy, {kept[name]: typed[name] for name in kept})
    draft.typed = {kept[name]: typed[name] for name in kept if kept[name] in edit.names}
    draft.set_aside = drafts.in_words({name: text for name, text in typed.items() if kept.get(name) not in edit.names})
    if not (shown.digest and shown.can_review):
        draft.set_aside = drafts.in_words(typed | {"comment": draft.comment})
    _check(shown, form.get("digest"), edit, draft)
    return edit


def _check(shown: Detail, digest: str | None, edit: editing.EditedPlan, draft: ReviewForm) -> None:
    """Hold the reviewer at the stage that needs their attention."""
    if shown.digest is None:
        draft.stage = "look"
        problem, status = f"This proposal is no longer waiting for a review: it is {shown.state}.", 409
    elif shown.digest != digest:
        draft.stage = "edit" if draft.typed else "look"
        problem, status = "This escalation changed after you opened it. Below is how it stands now.", 409
    elif draft.stage == "preview" and (problem := _fault(edit)):
        draft.stage, status = "edit", 400
    else:
        return
    if draft.answer is None and not draft.problem:
        draft.problem, draft.status = f"{problem} Nothing was sent.", status


def _fault(edit: editing.EditedPlan) -> str:
    if edit.invalid:
        return "A value needs correcting."
    if not edit.actions:
        return "Every step is dropped. To stop the whole plan, cancel this edit and reject it."
    return "" if edit.changes else "You have not changed anything."
