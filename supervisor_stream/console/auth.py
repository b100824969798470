"""Who is asking, and whether the request really came from them."""

import hmac
from urllib.parse import parse_qsl, urlsplit

from starlette.requests import Request
from starlette.responses import Response

from supervisor_stream.console import service_accounts
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.sessions import TOKEN_PREFIX, Identity
from supervisor_stream.protocol.codec import fingerprint
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES

# An edit form holds a plan twice: in base64, and as typed, where escapes can make one byte eight.
_MAX_BODY_BYTES = 12 * MAX_INPUT_BYTES
_MAX_FORM_FIELDS = 50_000


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def cookie_name(console: Console, what: str = "session") -> str:
    url = urlsplit(console.settings.url)
    # `__Host-` keeps a sibling domain from setting it. Cookies ignore ports, so two local consoles need two names.
    return f"__Host-supervisor-{what}" if url.scheme == "https" else f"supervisor-{what}-{url.port or 80}"


def set_cookie(console: Console, response: Response, what: str, value: str, lifetime_s: int) -> None:
    secure = console.settings.url.startswith("https:")
    response.set_cookie(cookie_name(console, what), value, lifetime_s, secure=secure, httponly=True, samesite="lax")


def session_of(request: Request) -> Identity:
    console = console_of(request)
    cookie = request.cookies.get(cookie_name(console))
    if not cookie:
        raise Denied(401, "You are not signed in.")
    identity = request.state.identity = console.sessions.identify("session", cookie)
    return identity


async def bearer_of(request: Request) -> Identity:
    """The API takes no cookie, so no other site can make a browser call it."""
    console = console_of(request)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (token := token.strip()):
        raise Denied(401, "Send a token as `Authorization: Bearer TOKEN`.")
    access = console.settings.access
    if token.startswith(service_accounts.TOKEN_PREFIX):
        return Identity(access.service_with_token(token), [], expires_at_s=0)
    if token.startswith(TOKEN_PREFIX) or console.provider is None:
        return console.sessions.identify("token", token)
    return await console.provider.identify(token, access.service_with_subject)


def admit(console: Console, identity: Identity) -> Person:
    person = console.person(identity)
    if not person.tenants["viewer"]:
        refusal = f"{person.by} has no role in this console's access file."
        if console.public_sign_in:
            refusal += " Anyone can get an account with this provider, so `*` does not count: use `*@DOMAIN` or a name."
        groups = ", ".join(person.groups) or "none"
        raise Denied(403, person.explain(f"{refusal} Groups: {groups}."))
    return person


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise Denied(413, f"The request is over {_MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


async def read_form(request: Request) -> tuple[dict[str, str], Denied | None]:
    """A form that one of this console's own pages sent, and an objection if that was in another session.

    Such a form is only for showing again, so the button that was pressed is taken out of it.
    """
    origin = request.headers.get("origin")
    own = (console_of(request).settings.url, f"{request.url.scheme}://{request.headers.get('host')}")
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin" or origin not in (None, *own):
        raise Denied(403, "The form was sent from another site, so nothing was done.")
    try:
        text = (await read_body(request)).decode()
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=_MAX_FORM_FIELDS)
    except ValueError:
        raise Denied(400, "The form cannot be read.") from None
    # Browsers send every line break as CRLF.
    form = request.state.form = {name: value.replace("\r\n", "\n") for name, value in pairs}
    identity, given = session_of(request), form.get("csrf", "")
    if hmac.compare_digest(given.encode(), form_token(identity).encode()):
        return form, None
    form.pop("do", None)
    own = given.startswith(fingerprint(identity.by))
    since = "You have signed in again" if own else f"You are now signed in as {identity.by}"
    return form, Denied(409 if own else 403, f"{since}, so nothing was sent. Check this page, and send it again.")


def form_token(identity: Identity) -> str:
    return fingerprint(identity.by) + identity.csrf
