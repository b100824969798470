"""An operator's commands. Each is spelt out on a page of its own, and sent only from there."""

from decimal import Decimal
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from supervisor_stream.console import api, auth
from supervisor_stream.console.access import Denied
from supervisor_stream.console.pages.render import form_command_id, new_nonce, render, unpack, visitor
from supervisor_stream.policy import parse_duration
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.commands import Forget, Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.times import spell


async def halt(request: Request) -> Response:
    """It needs no view, so it works while the console is still reading Kafka."""
    _, person = visitor(request)
    if not person.tenants["operator"]:
        raise Denied(403, person.explain(f"Halting takes the operator role, which {person.by} does not have."))
    given = request.query_params
    if "check" not in given:
        return render(request, "halt.html", problem="")
    selector = {
        name: given[name].strip() for name in ("tenant", "agent", "run", "action") if given.get(name, "").strip()
    }
    try:
        if "tenant" not in selector:
            raise Denied(400, "Name a tenant, or write * for every tenant.")
        return _confirmation(request, {"type": "halt", **selector})
    except Denied as refusal:
        return render(request, "halt.html", refusal.status, problem=refusal.message)


async def adjust(request: Request) -> Response:
    console, person = visitor(request)
    given = request.query_params
    target = unpack(given.get("target", ""))
    if not isinstance(target, dict) or target.keys() != {"tenant", "budget", "key"} or type(target["key"]) is not list:
        raise Denied(400, "Choose what to adjust on the budgets page.")
    person.require("operator", str(target["tenant"]))
    if "check" not in given:
        return render(request, "adjust.html", target=target, problem="")
    try:
        until = _until(given.get("for", ""), console.clock.now_ms())
        change = {"amount": _number(given.get("amount", "")), "until": until}
        return _confirmation(request, {"type": "adjust", **target, **change})
    except Denied as refusal:
        return render(request, "adjust.html", refusal.status, target=target, problem=refusal.message)


async def confirm(request: Request) -> Response:
    if request.method == "GET":
        return _confirmation(request, _fields(request.query_params.get("command", "")))
    form, stale = await auth.read_form(request)
    console, person = visitor(request)
    fields, comment = _fields(form.get("command", "")), form.get("comment", "")
    if stale:
        return _confirmation(request, fields, stale.status, comment=comment, problem=stale.message)
    sent = fields | {"comment": comment.strip() or None}
    try:
        answer = await console.send(person, sent | {"id": form_command_id(form, sent)})
    except Denied as refusal:
        return _confirmation(request, fields, refusal.status, comment=comment, problem=refusal.message)
    # After no answer, trying again must be the same command. After a refusal, it must be a new one.
    nonce = form["nonce"] if answer.result == "undetermined" else new_nonce()
    status = api.STATUS_OF_RESULT[answer.result]
    return _confirmation(request, fields, status, comment=comment, answer=answer, nonce=nonce)


def _confirmation(request: Request, fields: dict[str, Any], status: int = 200, **values: Any) -> Response:
    console, person = visitor(request)
    command = console.prepare(person, fields)
    if isinstance(command, Review):
        raise Denied(400, "A review is sent from its proposal's page.")
    if isinstance(command, Forget):
        raise Denied(400, "A memory is emptied with `supervisor-stream forget`, or through the API.")
    nonce = getattr(request.state, "form", {}).get("nonce") or new_nonce()
    values = {"comment": "", "problem": "", "answer": None, "nonce": nonce} | values
    return render(request, "confirm.html", status, command=command, fields=fields, **values)


def _fields(packed: str) -> dict[str, Any]:
    fields = unpack(packed)
    if not isinstance(fields, dict):
        raise Denied(400, "The link does not hold a command.")
    return fields


def _number(text: str) -> int | Decimal:
    try:
        value = codec.parse(text.strip().removeprefix("+").encode())[0]
    except codec.Unreadable:
        value = None
    if type(value) is not int and type(value) is not Decimal:
        raise Denied(400, "The amount must be a number, such as 500, or -500 to lower the limit.")
    return value


def _until(text: str, now_ms: int) -> str:
    try:
        return spell(now_ms + parse_duration(text))
    except SupervisorError as error:
        raise Denied(400, f"For how long? {error.message}; {error.fix}.") from None
