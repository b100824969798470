"""Every page's address. A page that lists things is a `MenuPage`: a row here, a function and a template."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from supervisor_stream.console import agents, budgets, inbox, queries, standing
from supervisor_stream.console.access import Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.pages import operations, overviews, queue, review, selection, signin
from supervisor_stream.console.pages.render import TEMPLATES, render, visitor
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.protocol.text import visible

Values = dict[str, Any]


@dataclass(frozen=True, slots=True)
class MenuPage:
    """Anyone with a role may open it."""

    path: str
    label: str
    icon: str
    """A symbol in static/icons.svg."""
    template: str
    values: Callable[[Console, Person, ListQuery], Values]
    """What the template gets. It must hold only what the person may see: `ListQuery.tenants` is the test."""
    under: str | None = None
    """The page that it is a tab of on a phone, whose bar has room for only six."""

    async def show(self, request: Request) -> Response:
        console, person = visitor(request)
        console.require_ready()
        values = self.values(console, person, ListQuery.read(request.query_params))
        return render(request, self.template, **values)


@dataclass(frozen=True, slots=True)
class ReportPage:
    """One in the menu that answers for itself."""

    path: str
    label: str
    icon: str
    show: Callable[[Request], Awaitable[Response]]
    under: str | None = None


def _inbox(console: Console, person: Person, query: ListQuery) -> Values:
    sees = ListQuery().tenants(person)
    waiting = [entry for entry in console.state.escalations.values() if sees(entry.tenant, entry.agent)]
    queues = {quorum.queue for entry in waiting if entry.escalation for quorum in entry.escalation.quorums}
    tenants = {entry.tenant for entry in waiting}
    agents = [agent for agent in {entry.agent for entry in waiting} if visible(agent) == agent]
    grouped = query.by and not query.group
    return {
        "page": (inbox.groups if grouped else inbox.escalations)(console, person, query),
        "grouped": grouped,
        "filters": queue.filters_of(query),
        "choices": {"tenant": sorted(tenants), "agent": sorted(agents), "queue": sorted(queues)},
    }


def _decisions(console: Console, person: Person, query: ListQuery) -> Values:
    return {"page": queries.decisions(console.history, person, query, console.clock.now_ms())}


def _agents(console: Console, person: Person, query: ListQuery) -> Values:
    return {"page": agents.seen(console, person, query)}


def _budgets(console: Console, person: Person, query: ListQuery) -> Values:
    page = budgets.in_use(console.state, person, query, console.clock.now_ms())
    return {"page": page, "capped": page.total >= budgets.MAX_RANKED}


async def _budget_key(request: Request) -> Response:
    console, person = visitor(request)
    console.require_ready()
    target, query = operations.target_of(request.query_params), ListQuery.read(request.query_params)
    holds = budgets.holds(console.state, person, query, **target)
    row = budgets.one_key(console.state, person, now_ms=console.clock.now_ms(), **target)
    return render(request, "budget.html", b=row, holds=holds)


def _unknown_steps(console: Console, person: Person, query: ListQuery) -> Values:
    return {"page": inbox.unknown_steps(console, person, query)}


def _standing(console: Console, person: Person, query: ListQuery) -> Values:
    return {"page": standing.in_force(console, person, query)}


def _halts(console: Console, person: Person, query: ListQuery) -> Values:
    halts = queries.halts(console.state, person, ListQuery(tenant=query.tenant, limit=500))
    return {"halts": halts, "runs": queries.stopped_runs(console.state, person, query)}


MENU: list[MenuPage | ReportPage] = [
    MenuPage("/", "Inbox", "inbox", "inbox.html", _inbox),
    MenuPage("/standing", "Standing", "repeat", "standing.html", _standing, under="/"),
    MenuPage("/decisions", "Decisions", "chart", "decisions.html", _decisions),
    ReportPage("/rules", "Rules", "ranking", overviews.rules, under="/decisions"),
    MenuPage("/agents", "Agents", "agent", "agents.html", _agents, under="/decisions"),
    MenuPage("/budgets", "Budgets", "gauge", "budgets.html", _budgets),
    ReportPage("/spend", "Spend", "coins", overviews.spend, under="/budgets"),
    MenuPage("/unknown", "Unknown", "question", "unknown.html", _unknown_steps),
    MenuPage("/halts", "Halts", "stop", "halts.html", _halts),
    ReportPage("/policy", "Policy", "document", overviews.policy),
]
TEMPLATES.globals["menu"] = MENU

_FORM = ["GET", "POST"]
ROUTES = [
    *(Route(page.path, page.show) for page in MENU),
    Route("/proposal", review.proposal, methods=_FORM),
    Route("/queue", queue.start),
    Route("/selection", selection.selection, methods=_FORM),
    Route("/halt", operations.halt),
    Route("/agent", overviews.agent),
    Route("/budget", _budget_key),
    Route("/adjust", operations.adjust),
    Route("/forget", operations.forget),
    Route("/confirm", operations.confirm, methods=_FORM),
    Route("/account", signin.account, methods=_FORM),
    Route("/auth/login", signin.login),
    Route("/auth/callback", signin.callback),
    Route("/auth/local", signin.local),
    Route("/auth/signed-out", signin.signed_out),
    Mount("/static", StaticFiles(packages=[("supervisor_stream.console.pages", "static")])),
]
