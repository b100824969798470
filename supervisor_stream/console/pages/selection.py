"""The page of several escalations: every call in full, their cost together, and then an answer for each."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from supervisor_stream.console import auth, bulk, wording
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.pages import queue
from supervisor_stream.console.pages.render import address, form_command_id, new_nonce, render, visitor
from supervisor_stream.console.responses import Selected, VoteAnswer
from supervisor_stream.protocol import codec

_DECISIONS = ("approve", "revise", "reject")


async def selection(request: Request) -> Response:
    form, stale = await auth.read_form(request) if request.method == "POST" else ({}, None)
    console, person = visitor(request)
    console.require_ready()
    given = request.query_params
    values: dict[str, Any] = {
        "back": address("/", queue.filters_of(queue.filters_in(given)), group=None),
        "here": f"/selection?{request.url.query}",
        "comment": form.get("comment", ""),
        "decision": form.get("do"),
        "nonce": new_nonce(),
        "answers": [],
        "problem": stale.message if stale else "",
    }
    if request.method == "GET":
        # With nothing ticked in the inbox, the filters that are missing would select everything.
        found = Selected([], 0, [], []) if "ticked" in given and "pick" not in given else None
        found = found or bulk.asked_for(console, person, given)
        return _page(request, found, [wording.pick(p.tenant, p.id) for p in found.items], values, 200)

    shown = {name.removeprefix("digest:"): digest for name, digest in form.items() if name.startswith("digest:")}
    ticked, status = [pick for pick in shown if f"tick:{pick}" in form], stale.status if stale else 200
    if form.get("do") in _DECISIONS:
        try:
            values["answers"] = answers = await _send(console, person, form, {pick: shown[pick] for pick in ticked})
        except Denied as refusal:
            values["problem"], status = refusal.message, refusal.status
        else:
            # What is left is to be ticked again on purpose, unless it only lacks its answer.
            done, ticked = _picks(answers, "applied"), _picks(answers, "undetermined")
            shown = {pick: digest for pick, digest in shown.items() if pick not in done}
            if ticked:
                values["nonce"], status = form["nonce"], 504
    found = bulk.named(console, person, list(shown))
    unchanged = {pick for p in found.items if shown[pick := wording.pick(p.tenant, p.id)] == p.digest}
    values["changed"] = shown.keys() - unchanged
    return _page(request, found, [pick for pick in ticked if pick in unchanged], values, status)


async def _send(console: Console, person: Person, form: dict[str, str], digests: dict[str, str]) -> list[VoteAnswer]:
    if not digests:
        raise Denied(400, "Tick at least one. Nothing was sent.")
    seen = [
        dict(zip(bulk.SeenEscalation.__struct_fields__, (*wording.picked(p), digests[p]), strict=True)) for p in digests
    ]
    fields = {"decision": form["do"], "comment": form.get("comment", "").strip() or None}
    try:
        votes = codec.convert(fields | {"id": form_command_id(form, fields), "escalations": seen}, bulk.Votes)
    except codec.Unreadable as cause:
        raise Denied(400, f"The form is invalid: {cause}. Nothing was sent.") from None
    return await bulk.answer(console, person, votes)


def _picks(answers: list[VoteAnswer], result: str) -> list[str]:
    return [wording.pick(answer.tenant, answer.proposal) for answer in answers if answer.result == result]


def _page(request: Request, found: Selected, ticked: list[str], values: dict[str, Any], status: int) -> Response:
    console, person = visitor(request)
    values = {"changed": (), "ticked": set(ticked), "chosen": bulk.named(console, person, ticked)} | values
    return render(request, "selection.html", status, found=found, **values)
