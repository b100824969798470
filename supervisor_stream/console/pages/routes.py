"""The pages that only list things."""

from starlette.requests import Request
from starlette.responses import Response

from supervisor_stream.console import proposals, queries
from supervisor_stream.console.access import Person
from supervisor_stream.console.pages.render import render, visitor
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.service import Console


def _asked(request: Request) -> tuple[Console, Person, ListQuery]:
    console, person = visitor(request)
    console.require_ready()
    return console, person, ListQuery.read(request.query_params)


async def inbox(request: Request) -> Response:
    console, person, query = _asked(request)
    sees = ListQuery().tenants(person)
    waiting = [entry for entry in console.mirror.escalations.values() if sees(entry.tenant)]
    queues = {quorum.queue for entry in waiting if entry.escalation for quorum in entry.escalation.quorums}
    choices = {"tenants": sorted({entry.tenant for entry in waiting}), "queues": sorted(queues)}
    return render(request, "inbox.html", page=proposals.inbox(console, person, query), **choices)


async def recent_decisions(request: Request) -> Response:
    console, person, query = _asked(request)
    page = queries.decisions(console.history, person, query, console.clock.now_ms())
    return render(request, "decisions.html", page=page)


async def budget_keys(request: Request) -> Response:
    console, person, query = _asked(request)
    page = queries.budgets(console.mirror, person, query, console.clock.now_ms())
    return render(request, "budgets.html", page=page, capped=page.total >= queries.MAX_RANKED)


async def unknown_steps(request: Request) -> Response:
    console, person, query = _asked(request)
    return render(request, "unknown.html", page=proposals.unknown_steps(console, person, query))


async def halts_in_force(request: Request) -> Response:
    console, person, query = _asked(request)
    in_force = queries.halts(console.mirror, person, ListQuery(tenant=query.tenant, limit=500))
    return render(request, "halts.html", halts=in_force, runs=queries.stopped_runs(console.mirror, person, query))
