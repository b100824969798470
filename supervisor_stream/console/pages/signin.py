"""Signing in and out, the account page, and the page that says why a request was turned down."""

import secrets
import time
from urllib.parse import urlencode

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor_stream.console import auth
from supervisor_stream.console.access import Denied
from supervisor_stream.console.backend import Console
from supervisor_stream.console.pages import drafts
from supervisor_stream.console.pages.render import render, visitor
from supervisor_stream.console.sessions import Identity, person_name
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import from_ms

_SIGN_IN_S = 600
# Browsers silently drop a cookie of more than 4,096 bytes, its name included.
_MAX_COOKIE_BYTES = 3_900
_MAX_NEXT_LENGTH = 2_500


def turn_down(request: Request, error: Denied) -> Response:
    console = auth.console_of(request)
    here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    signing_in = request.url.path.startswith("/auth/")
    login = f"{console.settings.url}/auth/login?" + urlencode({"next": "/" if signing_in else here})
    polling = "x-live" in request.headers
    if error.status == 401 and console.provider and request.method == "GET" and not signing_in and not polling:
        return RedirectResponse(login, 303)
    form = getattr(request.state, "form", {})
    typed = drafts.in_words(drafts.typed_in(form) | {"comment": form.get("comment", "")})
    again = error.status == 401 or signing_in
    page = render(request, "problem.html", error.status, error=error, login=login if again else None, typed=typed)
    if error.status == 401 and not (console.provider or signing_in or polling) and len(here) <= _MAX_NEXT_LENGTH:
        # The link that `dev` prints cannot know where its user was going.
        auth.set_cookie(console, page, "next", console.sessions.seal("sign-in", _sign_in_ends(), [here]), _SIGN_IN_S)
    return page


async def login(request: Request) -> Response:
    console = auth.console_of(request)
    if console.provider is None:
        raise Denied(401, "You are not signed in.")
    state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
    target = request.query_params.get("next", "/")
    if not target.startswith("/") or len(target) > _MAX_NEXT_LENGTH:
        target = "/"
    response = RedirectResponse(console.provider.authorization_url(_callback(console), state, nonce, verifier), 303)
    sealed = console.sessions.seal("sign-in", _sign_in_ends(), [state, nonce, verifier, target])
    auth.set_cookie(console, response, _attempt(state), sealed, _SIGN_IN_S)
    return response


async def callback(request: Request) -> Response:
    console, given = auth.console_of(request), request.query_params
    sealed = request.cookies.get(auth.cookie_name(console, _attempt(given.get("state", ""))))
    if console.provider is None or not sealed:
        raise Denied(400, "This sign-in took too long, or was started in another browser.")
    _, (state, nonce, verifier, target) = console.sessions.open("sign-in", sealed)
    if not secrets.compare_digest(state.encode(), given.get("state", "").encode()):
        raise Denied(400, "This sign-in was started in another browser.")
    if "code" not in given:
        cause = shorten(given.get("error_description") or given.get("error") or "it gave no reason", 300)
        raise Denied(401, f"The provider did not sign you in: {cause}")
    identity = await console.provider.redeem(given["code"], _callback(console), nonce, verifier)
    # Behind the console's own address, `next` cannot name another site.
    response = _start_session(console, identity, console.settings.url + target)
    auth.set_cookie(console, response, _attempt(state), "", 0)
    return response


async def local(request: Request) -> Response:
    console = auth.console_of(request)
    if console.provider is not None:
        raise Denied(404, "This console has no local sign-in.")
    identity = console.sessions.identify("link", request.query_params.get("key", ""))
    try:
        _, (target,) = console.sessions.open("sign-in", request.cookies.get(auth.cookie_name(console, "next"), ""))
    except Denied:
        target = "/"
    response = _start_session(console, identity, target)
    auth.set_cookie(console, response, "next", "", 0)
    return response


async def signed_out(request: Request) -> Response:
    return render(request, "problem.html", error=Denied(200, "You are signed out."), login="/auth/login", typed=[])


async def account(request: Request) -> Response:
    console = auth.console_of(request)
    form, stale = await auth.read_form(request) if request.method == "POST" else ({}, None)
    if form.get("do") == "sign-out":
        response = RedirectResponse("/auth/signed-out", 303)
        auth.set_cookie(console, response, "session", "", 0)
        return response
    visitor(request)
    if form.get("do") == "become":
        if console.provider is not None:
            raise Denied(403, "Only local sign-in lets you choose a name.")
        groups = sorted({group.strip() for group in form.get("groups", "").split(",")} - {""})
        return _start_session(console, Identity(person_name(form.get("name", "")), groups, 0), "/")
    identity = auth.session_of(request)
    token = console.sessions.issue("token", identity) if form.get("do") == "token" else None
    until = from_ms(identity.expires_at_s * 1_000)
    values = {"token": token, "until": until, "url": console.settings.url, "form": form, "stale": stale}
    return render(request, "account.html", stale.status if stale else 200, **values)


def _start_session(console: Console, who: Identity, target: str) -> Response:
    lifetime_s = console.settings.session_s
    identity = Identity(who.by, who.groups, int(time.time()) + lifetime_s, groups_missing=who.groups_missing)
    cookie = console.sessions.issue("session", identity)
    if len(cookie) > _MAX_COOKIE_BYTES:
        console.require_ready()
        useful = console.settings.access.groups.union(console.state.reviewer_groups())
        cookie = console.sessions.issue("session", replace(identity, groups=sorted(useful & set(who.groups or ()))))
    if len(cookie) > _MAX_COOKIE_BYTES:
        raise Denied(400, f"{who.by} is in more groups than a cookie can hold. Have the provider send fewer.")
    response = RedirectResponse(target, 303)
    auth.set_cookie(console, response, "session", cookie, lifetime_s)
    return response


def _sign_in_ends() -> int:
    return int(time.time()) + _SIGN_IN_S


def _callback(console: Console) -> str:
    return f"{console.settings.url}/auth/callback"


def _attempt(state: str) -> str:
    """Each sign-in has a cookie of its own, so that several tabs can sign in at once."""
    return f"sign-in-{state[:8]}"
