"""The pages for people. They are rendered on the server and work with no script; the script keeps them live."""

from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from supervisor_stream.console.pages import lists, operations, review, signin
from supervisor_stream.console.pages.signin import turn_down

__all__ = ["ROUTES", "turn_down"]

_FORM = ["GET", "POST"]
ROUTES = [
    Route("/", lists.inbox),
    Route("/decisions", lists.recent_decisions),
    Route("/budgets", lists.budget_keys),
    Route("/halts", lists.halts_in_force),
    Route("/unknown", lists.unknown_steps),
    Route("/proposal", review.proposal, methods=_FORM),
    Route("/halt", operations.halt),
    Route("/adjust", operations.adjust),
    Route("/confirm", operations.confirm, methods=_FORM),
    Route("/account", signin.account, methods=_FORM),
    Route("/auth/login", signin.login),
    Route("/auth/callback", signin.callback),
    Route("/auth/local", signin.local),
    Route("/auth/signed-out", signin.signed_out),
    Mount("/static", StaticFiles(packages=[(__name__, "static")])),
]
