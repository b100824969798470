"""A client of the console's JSON API, with a person's own token. The terminal commands use it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from supervisor_stream.console.reports import SpendReport
from supervisor_stream.console.responses import Budgets, Detail, Page, Selected, ShownBudget, VoteAnswer, VoteAnswers
from supervisor_stream.console.sending import Answer
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError, shown_secret_file
from supervisor_stream.protocol.text import decode_text

T = TypeVar("T")

_PAGE_SIZE = 500
# The console gives up on the processor first: after 20 s, unless it is told otherwise.
_TIMEOUT = httpx.Timeout(120, connect=10)
_NEW_TOKEN = "make a token on the console's account page, and put it in SUPERVISOR_TOKEN"
_CHECK_ADDRESS = "check --console-url, and that the console is running"


class _ErrorBody(msgspec.Struct):
    error: str


class _Now(msgspec.Struct):
    now: datetime


class ApiClient:
    def __init__(self, http: httpx.Client, url: str) -> None:
        self._http, self._url = http, url

    def proposal(self, proposal_id: str, tenant: str | None) -> Detail:
        return self._get("/proposal", {"id": proposal_id, "tenant": tenant}, Detail)

    def now(self) -> datetime:
        """The broker's time, as the console knows it."""
        return self._get("/status", {}, _Now).now

    def listing(self, path: str, kind: type[T], filters: Mapping[str, Any], limit: int) -> Page[T]:
        found: Page[T] = Page([], 0, 0, limit)
        while len(found.items) < limit:
            paging = {"offset": len(found.items), "limit": min(limit - len(found.items), _PAGE_SIZE)}
            page: Page[T] = self._get(path, {**filters, **paging}, Page[kind])  # type: ignore[valid-type]
            found.items += page.items
            found.total = page.total
            if not page.items or len(found.items) >= page.total:
                break
        return found

    def budgets(self, filters: Mapping[str, Any], limit: int) -> Budgets:
        page = self.listing("/budgets", ShownBudget, filters, limit)
        declared = self._get("/budgets", {**filters, "limit": 1}, Budgets).declared
        return Budgets(page.items, page.total, 0, limit, declared)

    def spend(self, query: Mapping[str, Any]) -> SpendReport:
        return self._get("/spend", query, SpendReport)

    def command(self, fields: Mapping[str, Any]) -> Answer:
        """Raises `SupervisorError` only if the command was certainly not sent."""
        answer = self._post("/commands", fields, Answer)
        return Answer(id=fields["id"], result="undetermined", reason=answer) if isinstance(answer, str) else answer

    def selection(self, query: Mapping[str, Any]) -> Selected:
        return self._get("/selection", query, Selected)

    def reviews(self, fields: Mapping[str, Any]) -> list[VoteAnswer]:
        """Raises `SupervisorError` only if none was sent."""
        found = self._post("/reviews", fields, VoteAnswers)
        if not isinstance(found, str):
            return found.answers
        unanswered: dict[str, Any] = {"id": fields["id"], "result": "undetermined", "reason": found}
        return [VoteAnswer(tenant=e["tenant"], proposal=e["proposal"], **unanswered) for e in fields["escalations"]]

    def _post(self, path: str, fields: Mapping[str, Any], kind: type[T]) -> T | str:
        """The answer, or why there is none."""
        body = _encoded({name: value for name, value in fields.items() if value is not None})
        try:
            response = self._http.post(path, content=body, headers={"Content-Type": "application/json"})
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise self._unreachable(error) from None
        except httpx.HTTPError as error:
            cause = f"The console did not answer ({_cause(error)})."
        else:
            if answer := _read(response, kind):
                return answer
            if response.status_code < 500 or _read(response, _ErrorBody) is not None:
                raise self._failure(response)
            cause = f"The console, or a proxy before it, answered {response.status_code}."
        return f"{cause} The command may still take effect."

    def _get(self, path: str, query: Mapping[str, Any], kind: type[T]) -> T:
        given = {name: value for name, value in query.items() if value}
        _encoded(given)
        try:
            response = self._http.get(path, params=given)
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        if response.status_code != 200 or (found := _read(response, kind)) is None:
            raise self._failure(response)
        return found

    def _unreachable(self, error: Exception) -> SupervisorError:
        return SupervisorError(f"Cannot reach the console at {self._url}: {_cause(error)}.", fix=_CHECK_ADDRESS)

    def _failure(self, response: httpx.Response) -> SupervisorError:
        if problem := _read(response, _ErrorBody):
            return SupervisorError(problem.error, fix=_NEW_TOKEN if response.status_code == 401 else None)
        return SupervisorError(
            f"{self._url} answered {response.status_code}, and not as the console does.", fix=_CHECK_ADDRESS
        )


@contextmanager
def connect(url: str | None, token: str | None, token_file: str | None, *, otherwise: str = "") -> Iterator[ApiClient]:
    """`otherwise` names a way that needs no console."""
    if not url:
        fix = "give --console-url; with `dev`, run `source .supervisor/env`"
        raise SupervisorError("The console's address is not set.", fix=f"{fix}; or {otherwise}" if otherwise else fix)
    base, headers = _base(url), {"Authorization": f"Bearer {_token(token, token_file)}"}
    with httpx.Client(base_url=f"{base}/api/v1", headers=headers, timeout=_TIMEOUT) as http:
        yield ApiClient(http, base)


def _base(text: str) -> str:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.path.strip("/") or url.query or url.userinfo:
        # Not quoted: it may be a sign-in link.
        raise SupervisorError(
            "The console's address must be a scheme and a host, with no path.",
            fix="write it as in --console-url https://supervisor.example.com",
        )
    return str(url).rstrip("/")


def _token(token: str | None, token_file: str | None) -> str:
    if token_file:
        try:
            token = decode_text(Path(token_file).read_bytes(), errors="replace")
        except OSError as error:
            raise SupervisorError(
                f"The token file {shown_secret_file(token_file)} cannot be read: {error.strerror}."
            ) from None
    token = (token or "").strip()
    if not token:
        raise SupervisorError("No token is set.", fix=_NEW_TOKEN)
    if not (token.isascii() and token.isprintable()):
        raise SupervisorError("The token has characters that no token has.", fix=_NEW_TOKEN)
    return token


def _encoded(value: Any) -> bytes:
    try:
        return codec.encode(value)
    except UnicodeError:
        raise SupervisorError("An argument is not valid UTF-8.") from None


def _read(response: httpx.Response, kind: type[T]) -> T | None:
    try:
        return msgspec.json.Decoder(kind, float_hook=Decimal).decode(response.content)
    except ValueError:
        return None


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
