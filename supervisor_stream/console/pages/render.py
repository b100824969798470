"""Filling templates. Whatever they print is escaped, and has its hidden characters spelt out."""

import base64
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from supervisor_stream.console import auth, policies, queries, wording
from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console, proposal_path
from supervisor_stream.console.pages.typed_keys import ALWAYS_TEXT
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.responses import Bucket, ShownBudget
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.parts import is_note
from supervisor_stream.protocol.text import is_hidden, shorten, visible
from supervisor_stream.protocol.times import to_ms

_STACK = ("approve", "escalate", "revise", "block")
_LAYOUT = "\n\t"


def visitor(request: Request) -> tuple[Console, Person]:
    console = auth.console_of(request)
    person = request.state.person = auth.admit(console, auth.session_of(request))
    return console, person


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    console, identity = auth.console_of(request), getattr(request.state, "identity", None)
    person: Person | None = getattr(request.state, "person", None)
    frame = {
        "person": person,
        "csrf": auth.form_token(identity) if identity else "",
        "health": console.health(person),
        "local": console.provider is None,
        "path": request.url.path,
        "posted": request.method == "POST",
        "params": dict(request.query_params),
        **(_overview(console, person) if person else {}),
    }
    return HTMLResponse(TEMPLATES.get_template(template).render(frame | values), status)


def pack(value: Any) -> str:
    """For a link or a hidden field, where a browser would change line breaks."""
    return base64.urlsafe_b64encode(codec.encode(value)).decode()


def unpack(text: str) -> Any:
    try:
        return codec.parse(base64.urlsafe_b64decode(text))[0]
    except ValueError as cause:
        raise Denied(400, f"The request cannot be read: {cause}.") from None


def new_nonce() -> str:
    return secrets.token_urlsafe(12)


def form_command_id(form: Mapping[str, str], fields: dict[str, Any]) -> str:
    """The same button on the same page gives the same id, so a second click changes nothing."""
    if not form.get("nonce"):
        raise Denied(400, "The form is incomplete. Load the page again.")
    return codec.fingerprint([form["nonce"], fields])


def _overview(console: Console, person: Person) -> dict[str, Any]:
    state, sees = console.state, ListQuery().tenants(person)
    counts = {
        "/": sum(sees(entry.tenant, entry.agent) for entry in state.escalations.values()),
        "/unknown": sum(sees(entry.tenant, entry.agent) for entry in state.unknown.values()),
        "/halts": queries.halts(state, person, ListQuery()).total,
        "/policy": policies.count_problems(state, person),
    }
    return {"counts": counts if console.ready else {}}


def _finalize(value: Any) -> Any:
    if value is None:
        return ""
    return visible(value, keep=_LAYOUT) if isinstance(value, str) and not isinstance(value, Markup) else value


def _marked(text: str | None, limit: int | None = None) -> Markup:
    """Text with its masks in words, and its hidden characters highlighted, which typing `<U+202E>` cannot imitate."""
    text = wording.masks_in_words(text or "")
    text = shorten(text, limit) if limit else text
    if visible(text, keep=_LAYOUT) == text:
        shown = escape(text)
    else:
        mark = Markup('<mark class="unseen" title="An invisible character">{}</mark>')
        shown = Markup().join(mark.format(visible(c)) if is_hidden(c) and c not in _LAYOUT else c for c in text)
    set_off = r'<span class="mask" title="A secret, which no page shows">\g<0></span>'
    return Markup(wording.MASK_IN_WORDS.sub(set_off, str(shown)))


def _time(at: datetime | None) -> Markup:
    if at is None:
        return Markup()
    utc = at.astimezone(UTC)
    return Markup('<time datetime="{}">{}</time>').format(utc.isoformat(), f"{utc:%b %d, %H:%M:%S} UTC")


def address(path: str, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> str:
    query = urlencode({name: value for name, value in {**(parameters or {}), **more}.items() if value})
    return f"{path}?{query}" if query else path


class Segment(NamedTuple):
    """Part of a bar or column, in percent. Charts are SVG, since the pages allow no inline style."""

    name: str
    start: float
    size: float


class Bar(NamedTuple):
    segments: list[Segment]
    limit_at: float | None
    """Where the limit is, if the bar runs past it."""


class Columns(NamedTuple):
    top: int
    stacks: list[tuple[Bucket, list[Segment]]]
    totals: dict[str, int]


def _bar(budget: ShownBudget) -> Bar:
    parts = {"spent": float(budget.spent), "held": float(budget.held), "cost": float(budget.cost)}
    limit = max(float(budget.limit or 0), 0)
    whole = max(limit, sum(parts.values())) or 1
    return Bar(_stacked(parts, whole), round(100 * limit / whole, 2) if sum(parts.values()) > limit else None)


def _columns(buckets: list[Bucket]) -> Columns:
    most = max((sum(bucket.counts.values()) for bucket in buckets), default=0)
    # Even, so that the middle line is a whole number too.
    top = next(step * 10**power for power in range(12) for step in (2, 4, 6, 8, 10) if step * 10**power >= most)
    stacks = [(bucket, _stacked({name: bucket.counts[name] for name in _STACK}, top)) for bucket in buckets]
    return Columns(top, stacks, {name: sum(bucket.counts[name] for bucket in buckets) for name in _STACK})


def _stacked(parts: dict[str, float], whole: float) -> list[Segment]:
    segments, start = [], 0.0
    for name, value in parts.items():
        if value > 0:
            segments.append(Segment(name, round(start, 2), round(100 * value / whole, 2)))
            start += 100 * value / whole
    return segments


TEMPLATES = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    "marked": _marked,
    "time": _time,
    "amount": wording.amount,
    "json": wording.as_json,
    "compact": lambda value: value if isinstance(value, str) else codec.encode(value).decode(),
    "exact": lambda value: codec.encode(value).decode(),
    "duration": wording.duration,
    "ms_left": lambda at, now: to_ms(at) - to_ms(now),
    "pack": pack,
    "difference": wording.difference,
}
TEMPLATES.tests |= {"masked": wording.has_mask, "note": is_note}
TEMPLATES.globals |= {
    "address": address,
    "pick": wording.pick,
    "proposal_path": proposal_path,
    "bar": _bar,
    "always_text": ALWAYS_TEXT,
    "columns": _columns,
}
