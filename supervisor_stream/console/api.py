"""The JSON API, under /api/v1."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from supervisor_stream.console import (
    agents,
    auth,
    budgets,
    bulk,
    inbox,
    policies,
    proposals,
    queries,
    reporting,
    standing,
)
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.reporting import ReportQuery
from supervisor_stream.console.reports import SpendReport
from supervisor_stream.console.responses import VoteAnswers
from supervisor_stream.protocol import codec

STATUS_OF_RESULT = {"applied": 200, "refused": 409, "undetermined": 504}
_LEDGER_WAIT_S = 20


def json_response(value: Any, status: int = 200) -> Response:
    return Response(codec.encode(value), status, media_type="application/json")


def spend_response(report: SpendReport, query: ReportQuery) -> Response:
    if query.format in (None, "json"):
        return json_response(report)
    if query.format != "csv":
        raise Denied(400, "`format` must be json or csv.")
    name = "spend.csv" if report.complete else "spend-incomplete.csv"
    return Response(
        report.as_csv(), headers={"content-disposition": f'attachment; filename="{name}"'}, media_type="text/csv"
    )


def proposal_named(request: Request) -> tuple[str, str]:
    tenant, proposal_id = request.query_params.get("tenant"), request.query_params.get("id")
    if not tenant or not proposal_id:
        raise Denied(400, "Name the proposal with `tenant` and `id`.")
    return tenant, proposal_id


async def _caller(request: Request) -> tuple[Console, Person]:
    console = auth.console_of(request)
    return console, auth.admit(console, await auth.bearer_of(request))


def _listing(path: str, find: Callable[[Console, Person, ListQuery], Any]) -> Route:
    async def endpoint(request: Request) -> Response:
        console, person = await _caller(request)
        console.require_ready()
        return _view(console, find(console, person, ListQuery.read(request.query_params)))

    return Route(path, endpoint)


def _view(console: Console, value: Any) -> Response:
    # A program cannot see a banner, and would take an old view for a current one.
    if problem := console.health().kafka:
        raise Denied(503, problem)
    return json_response(value)


def _decisions(console: Console, person: Person, query: ListQuery) -> Any:
    return queries.decisions(console.history, person, query, console.clock.now_ms())


def _budgets(console: Console, person: Person, query: ListQuery) -> Any:
    return budgets.in_use(console.state, person, query, console.clock.now_ms())


def _holds(console: Console, person: Person, query: ListQuery) -> Any:
    if not (query.tenant and query.budget):
        raise Denied(400, "Name the key with `tenant`, `budget` and `key`, which is a JSON list.")
    return budgets.holds(console.state, person, query, query.tenant, query.budget, query.key_values())


async def _me(request: Request) -> Response:
    _, person = await _caller(request)
    reach = {role: [one._asdict() for one in reach] for role, reach in person.reach.items()}
    return json_response(asdict(person) | {"tenants": person.tenants, "reach": reach})


async def _status(request: Request) -> Response:
    console, person = await _caller(request)
    return json_response(console.health(person))


async def _proposal(request: Request) -> Response:
    console, person = await _caller(request)
    console.require_ready()
    if not (proposal_id := request.query_params.get("id")):
        raise Denied(400, "Name the proposal with `tenant` and `id`.")
    tenant = request.query_params.get("tenant") or proposals.only_tenant_with(console, person, proposal_id)
    found = await proposals.settled_detail(console, person, tenant, proposal_id)
    if ListQuery.read(request.query_params).whole:
        await proposals.add_whole_timeline(console, person, found)
    return _view(console, found)


async def _selection(request: Request) -> Response:
    console, person = await _caller(request)
    console.require_ready()
    return _view(console, bulk.asked_for(console, person, request.query_params))


async def _spend(request: Request) -> Response:
    console, person = await _caller(request)
    await console.require_ledger(_LEDGER_WAIT_S)
    query = ReportQuery.read(request.query_params)
    return spend_response(reporting.spend(console, person, query), query)


async def _rules(request: Request) -> Response:
    console, person = await _caller(request)
    await console.require_ledger(_LEDGER_WAIT_S)
    return json_response(reporting.rules(console, person, ReportQuery.read(request.query_params)))


async def _policy(request: Request) -> Response:
    console, person = await _caller(request)
    console.require_ready()
    tenant, wanted_hash = ListQuery.read(request.query_params).tenant, request.query_params.get("hash")
    return _view(console, policies.in_force(console, person, tenant, wanted_hash))


async def _command(request: Request) -> Response:
    console, person = await _caller(request)
    answer = await console.send(person, await _body(request))
    return json_response(answer, STATUS_OF_RESULT[answer.result])


async def _reviews(request: Request) -> Response:
    console, person = await _caller(request)
    console.require_ready()
    try:
        votes = codec.convert(await _body(request), bulk.Votes)
    except codec.Unreadable as cause:
        raise Denied(400, f"The body is invalid: {cause}.") from None
    return json_response(VoteAnswers(await bulk.answer(console, person, votes)))


async def _body(request: Request) -> dict[str, Any]:
    try:
        fields, _ = codec.parse(await auth.read_body(request))
    except codec.Unreadable as cause:
        raise Denied(400, f"The body is invalid: {cause}.") from None
    if not isinstance(fields, dict):
        raise Denied(400, "The body must be a JSON object.")
    return fields


ROUTES = [
    Route("/me", _me),
    Route("/status", _status),
    Route("/proposal", _proposal),
    Route("/commands", _command, methods=["POST"]),
    Route("/selection", _selection),
    Route("/reviews", _reviews, methods=["POST"]),
    _listing("/escalations", inbox.escalations),
    _listing("/escalation-groups", inbox.groups),
    _listing("/unknown-steps", inbox.unknown_steps),
    _listing("/standing-approvals", standing.in_force),
    _listing("/decisions", _decisions),
    _listing("/budgets", _budgets),
    _listing("/holds", _holds),
    _listing("/agents", agents.seen),
    _listing("/agent", agents.status),
    Route("/spend", _spend),
    Route("/rules", _rules),
    Route("/policy", _policy),
    _listing("/halts", lambda console, person, query: queries.halts(console.state, person, query)),
    _listing("/stopped-runs", lambda console, person, query: queries.stopped_runs(console.state, person, query)),
]
