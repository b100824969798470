"""A proposal's page, and the reviewer's way through it: look, edit, preview, send, read the answer."""

from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from supervisor_stream.console import api, auth, proposals
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.pages import editing
from supervisor_stream.console.pages.render import form_command_id, new_nonce, render, unpack, visitor
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Detail
from supervisor_stream.console.sending import Answer

_DECISIONS = ("approve", "revise", "reject")


@dataclass(slots=True)
class ReviewForm:
    """Where the reviewer is, and what they have typed."""

    stage: Literal["look", "edit", "preview"] = "look"
    typed: dict[str, str] = field(default_factory=dict)
    comment: str = ""
    nonce: str = field(default_factory=new_nonce)
    answer: Answer | None = None
    problem: str = ""
    status: int = 200


async def proposal(request: Request) -> Response:
    form = await auth.read_form(request) if request.method == "POST" else None
    console, person = visitor(request)
    console.require_ready()
    tenant, proposal_id = api.proposal_named(request)
    draft = ReviewForm()
    if form is not None:
        person.require("reviewer", tenant)
        draft.typed, draft.comment = editing.typed_in(form), form.get("comment", "")
        pressed = form.get("do")
        if pressed == "cancel":
            draft.typed = {}
        # No change is sent before it was shown, and none is silently dropped.
        elif pressed in _DECISIONS and (form.get("plan") or not draft.typed):
            await _send(console, person, {"tenant": tenant, "proposal": proposal_id}, form, draft)
        else:
            draft.stage = "edit" if pressed == "edit" else "preview"

    try:
        shown = await proposals.settled_detail(console, person, tenant, proposal_id)
    except Denied:
        if draft.answer is None:
            raise
        shown = Detail(tenant=tenant, id=proposal_id, agent=None, run=None, state=draft.answer.state, reason="", url="")
    if whole := form is None and ListQuery.read(request.query_params).whole:
        await proposals.add_whole_timeline(console, shown)
    edit = editing.apply(shown.actions, draft.typed)
    if form is not None and not (draft.answer and draft.answer.result == "applied"):
        _check(shown, form.get("digest"), edit, draft)
    homeless = editing.in_words(draft.typed | {"comment": draft.comment}) if draft.problem or draft.answer else []
    return render(request, "proposal.html", draft.status, p=shown, draft=draft, edit=edit, typed=homeless, whole=whole)


async def _send(
    console: Console, person: Person, about: dict[str, str], form: dict[str, str], draft: ReviewForm
) -> None:
    """Even a stale page goes to the processor: only it can tell a second click from a late one."""
    fields: dict[str, Any] = {"type": "review", **about, "digest": form.get("digest"), "decision": form["do"]}
    fields["comment"] = draft.comment.strip() or None
    try:
        if form.get("plan") and form["do"] != "reject":
            fields["actions"] = unpack(form["plan"])
        draft.answer = await console.send(person, fields | {"id": form_command_id(form, fields)})
        draft.status = api.STATUS_OF_RESULT[draft.answer.result]
    except Denied as refusal:
        draft.problem, draft.status = refusal.message, refusal.status
    if draft.status == 200:
        draft.typed, draft.comment = {}, ""
    elif draft.status in (503, 504):
        draft.nonce, draft.stage = form["nonce"], "preview" if draft.typed else "look"
    elif draft.typed:
        draft.stage = "edit"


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
