"""An operator's commands. Each is spelt out on a page of its own, and sent only from there."""

from collections.abc import Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor_stream.console import api, auth, budgets
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console, command_id
from supervisor_stream.console.numbers import Ambiguous, typed_amount
from supervisor_stream.console.pages.render import address, form_command_id, new_nonce, pack, render, unpack, visitor
from supervisor_stream.console.pages.typed_keys import typed_key
from supervisor_stream.policy import parse_duration
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.commands import Adjust, Review
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_COMMENT_LENGTH
from supervisor_stream.protocol.records import EVERY_TENANT, Amount
from supervisor_stream.protocol.times import spell


async def halt(request: Request) -> Response:
    """It needs no view, so it works while the console is still reading Kafka."""
    _operator(request, "Halting")
    given = request.query_params
    if "check" not in given:
        return render(request, "halt.html", problem="")
    selector = {
        name: given[name].strip() for name in ("tenant", "agent", "run", "action") if given.get(name, "").strip()
    }
    try:
        if "tenant" not in selector:
            raise Denied(400, "Name a tenant, or write * for every tenant.")
        return _to_confirmation(request, {"type": "halt", **selector})
    except Denied as refusal:
        return render(request, "halt.html", refusal.status, problem=refusal.message)


async def adjust(request: Request) -> Response:
    """Of the key that `target` names, or of any key of `budget`, which the person then types."""
    console, person = _operator(request, "Adjusting a budget")
    console.require_ready()
    given, state, now_ms = request.query_params, console.state, console.clock.now_ms()
    target = target_of(given) if "target" in given else None
    tenant = target["tenant"] if target else given.get("tenant", "").strip()
    budget = budgets.declared_as(state, person, tenant, target["budget"] if target else given.get("budget", ""))
    values: dict[str, Any] = {"target": target, "budget": budget, "row": None}
    if target:
        person.require("operator", tenant, budgets.agent_of(state, **target))
        values["row"] = budgets.one_key(state, person, now_ms=now_ms, **target)
    if "check" not in given:
        return render(request, "adjust.html", problem="", **values)
    try:
        if target is None:
            in_use = budgets.keys_in_use(state, _named(tenant), budget.budget)
            target = {"tenant": tenant, "budget": budget.budget, "key": typed_key(budget.per, given, in_use)}
        change = {"amount": _amount(given.get("amount", "")), "until": _until(given.get("for", ""), now_ms)}
        return _to_confirmation(request, {"type": "adjust", **target, **change})
    except Denied as refusal:
        return render(request, "adjust.html", refusal.status, problem=refusal.message, **values)


async def forget(request: Request) -> Response:
    console, _ = _operator(request, "Emptying a memory")
    console.require_ready()
    given = request.query_params
    tenant, name = given.get("tenant", "").strip(), given.get("memory")
    policy = console.state.policy(tenant or EVERY_TENANT)
    # A companion, whose name has a colon, is emptied with its memory.
    memories = {
        memory.name: ["run"] if memory.per is None else [expression.source for expression in memory.per]
        for memory in (policy.memories.values() if policy else ())
        if ":" not in memory.name
    }
    if name and name not in memories:
        raise Denied(404, f"The policy has no memory `{name}`.")
    if not name or "check" not in given:
        return render(request, "forget.html", memories=memories, name=name, problem="")
    try:
        fields = {"type": "forget", "tenant": _named(tenant), "memory": name, "key": typed_key(memories[name], given)}
        return _to_confirmation(request, fields)
    except Denied as refusal:
        return render(request, "forget.html", refusal.status, memories=memories, name=name, problem=refusal.message)


async def confirm(request: Request) -> Response:
    if request.method == "GET":
        fields, nonce = _fields(request.query_params.get("command", "")), request.query_params.get("nonce")
        return _confirmation(request, fields, nonce=nonce) if nonce else _to_confirmation(request, fields)
    form, stale = await auth.read_form(request)
    console, person = visitor(request)
    fields, comment = _fields(form.get("command", "")), form.get("comment", "").strip()
    if stale:
        return _confirmation(request, fields, stale.status, comment=comment, problem=stale.message)
    try:
        if len(comment) > MAX_COMMENT_LENGTH:
            raise Denied(400, f"The reason has {len(comment):,} characters, and may have {MAX_COMMENT_LENGTH:,}.")
        # After Back the comment is often gone or retyped, and that must not make it another command.
        chosen = form_command_id(form, fields)
        sent = console.history.comments.get(command_id(person, chosen), comment or None)
        answer = await console.send(person, fields | {"id": chosen, "comment": sent})
    except Denied as refusal:
        return _confirmation(request, fields, refusal.status, comment=comment, problem=refusal.message)
    # After no answer, trying again must be the same command. After a refusal, it must be a new one.
    nonce = form["nonce"] if answer.result == "undetermined" else new_nonce()
    status = api.STATUS_OF_RESULT[answer.result]
    return _confirmation(request, fields, status, comment=comment, answer=answer, nonce=nonce)


def target_of(given: Mapping[str, str]) -> dict[str, Any]:
    """One key of a budget, as a link names it."""
    target = unpack(given.get("target", ""))
    kinds = {name: type(value) for name, value in target.items()} if isinstance(target, dict) else {}
    if kinds != {"tenant": str, "budget": str, "key": list}:
        raise Denied(400, "Choose a key on the budgets page.")
    return dict(target)


def _operator(request: Request, doing: str) -> tuple[Console, Person]:
    console, person = visitor(request)
    if not person.tenants["operator"]:
        raise Denied(403, person.explain(f"{doing} takes the operator role, which {person.by} does not have."))
    return console, person


def _to_confirmation(request: Request, fields: dict[str, Any]) -> Response:
    """The nonce is in the page's address, so that Back and a reload lead to the same command."""
    console, person = visitor(request)
    console.prepare(person, fields)
    return RedirectResponse(address("/confirm", command=pack(fields), nonce=new_nonce()), 303)


def _confirmation(request: Request, fields: dict[str, Any], status: int = 200, **values: Any) -> Response:
    console, person = visitor(request)
    command, row = console.prepare(person, fields), None
    if isinstance(command, Review):
        raise Denied(400, "A review is sent from its proposal's page.")
    if isinstance(command, Adjust):
        console.require_ready()
        now_ms = console.clock.now_ms()
        row = budgets.one_key(console.state, person, command.tenant, command.budget, command.key, now_ms)
    nonce = getattr(request.state, "form", {}).get("nonce") or new_nonce()
    values = {"comment": "", "problem": "", "answer": None, "nonce": nonce} | values
    return render(request, "confirm.html", status, command=command, fields=fields, row=row, **values)


def _fields(packed: str) -> dict[str, Any]:
    fields = unpack(packed)
    if not isinstance(fields, dict):
        raise Denied(400, "The link does not hold a command.")
    return fields


def _named(tenant: str) -> str:
    if tenant in ("", EVERY_TENANT):
        raise Denied(400, "Name one tenant.")
    return tenant


def _amount(text: str) -> Amount:
    try:
        return typed_amount(text)
    except Ambiguous as doubt:
        raise Denied(400, f"The amount {doubt}.") from None
    except codec.Unreadable:
        raise Denied(400, "The amount must be a number, such as 500, or -500 to lower the limit.") from None


def _until(text: str, now_ms: int) -> str:
    try:
        return spell(now_ms + parse_duration(text.strip()))
    except SupervisorError as error:
        raise Denied(400, f"For how long? {error.message}; {error.fix}.") from None
