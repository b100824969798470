"""The notifications file. An address may be a secret, so no message here quotes one."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import httpx
from pydantic import Field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from supervisor_stream.console.notifications.notices import AnyNotice, BudgetNotice
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.errors import SupervisorError, may_be_secret
from supervisor_stream.protocol.globs import matches
from supervisor_stream.protocol.text import decode_text
from supervisor_stream.service.models import Body, Name, validate

# Every endpoint's name and cursor must fit the 4,096 bytes that Kafka keeps beside an offset.
_MAX_ENDPOINTS = 50
_MAX_SECRETS = 5
_EndpointName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,40}$")]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Patterns = Annotated[list[Name], Field(min_length=1)]
_MIN_SECRET_BYTES = 24  # as Standard Webhooks asks
_NEW_SECRET = 'make one with `echo "whsec_$(openssl rand -base64 32)"`'
_EXAMPLE = "write `version: 1`, then under `endpoints:` lines like `- {name: ops, type: slack, url_env: SLACK_URL}`"


class _ListedEndpoint(Body):
    name: _EndpointName
    type: Literal["slack", "webhook"]
    url: str | None = None
    url_env: _Variable | None = None
    secret_env: _Variable | Annotated[list[_Variable], Field(min_length=1, max_length=_MAX_SECRETS)] | None = None
    events: Annotated[list[Literal["escalation", "unknown", "budget"]], Field(min_length=1)] | None = None
    queues: _Patterns | None = None
    reviewers: _Patterns | None = None
    tenants: _Patterns | None = None


class _NotificationsFile(Body):
    version: Literal[1]
    endpoints: Annotated[list[_ListedEndpoint], Field(max_length=_MAX_ENDPOINTS)] = []


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    url: str = field(repr=False)
    secrets: list[bytes] = field(repr=False)
    """Empty for Slack, whose address is its secret."""
    tenants: list[str]
    queues: list[str]
    """Empty if it takes no escalations."""
    reviewers: list[str] | None
    unknown_steps: bool
    budgets: bool = False

    def wants(self, notice: AnyNotice) -> bool:
        if isinstance(notice, BudgetNotice):
            return self.budgets and _any_match(self.tenants, [notice.alarm.tenant])
        if not _any_match(self.tenants, [notice.entry.tenant]):
            return False
        if notice.kind == "step.unknown":
            return self.unknown_steps
        asked = self.reviewers is None or _any_match(self.reviewers, [who.lower() for who in notice.reviewers])
        return asked and _any_match(self.queues, notice.queues)


def _any_match(patterns: list[str], names: Sequence[str]) -> bool:
    return any(matches(pattern, name) for name in names for pattern in patterns)


def load_endpoints(path: Path) -> list[Endpoint]:
    try:
        document = YAML(typ="safe", pure=True).load(decode_text(path.read_bytes()))
        listed = validate(_NotificationsFile, document).endpoints
    except OSError as error:
        raise SupervisorError(f"The notifications file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SupervisorError(f"The notifications file {path} is not UTF-8.", fix="save it as UTF-8") from None
    except Unreadable as error:
        raise SupervisorError(f"The notifications file {path} is not valid: {error}.", fix=_EXAMPLE) from None
    except (YAMLError, ValueError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        fix = 'look for a key that is repeated, or a "*" with no quotes'
        raise SupervisorError(f"The notifications file {path}{line} is not valid YAML.", fix=fix) from None
    endpoints: dict[str, Endpoint] = {}
    for item in listed:
        try:
            if item.name in endpoints:
                raise SupervisorError("is listed twice", fix="give each endpoint a name of its own")
            endpoints[item.name] = _endpoint(item)
        except SupervisorError as error:
            raise SupervisorError(f"In {path}, the endpoint `{item.name}` {error.message}.", fix=error.fix) from None
    return list(endpoints.values())


def _endpoint(item: _ListedEndpoint) -> Endpoint:
    narrowed = "queues" if item.queues else "reviewers" if item.reviewers else None
    events = item.events or (["escalation"] if narrowed else ["escalation", "unknown"])
    if narrowed and "escalation" not in events:
        raise SupervisorError(f"has `{narrowed}`, but takes no escalations", fix="add `escalation` to its `events`")
    queues = (item.queues or ["*"]) if "escalation" in events else []
    reviewers = item.reviewers and [who.lower() for who in item.reviewers]
    others = "unknown" in events, "budget" in events
    return Endpoint(item.name, _url(item), _secrets(item), item.tenants or ["*"], queues, reviewers, *others)


def _url(item: _ListedEndpoint) -> str:
    if (item.url is None) == (item.url_env is None):
        raise SupervisorError("needs one address", fix="give either `url` or `url_env`")
    text = _from_environment(item.url_env) if item.url_env else item.url or ""
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 65_536:
        raise SupervisorError("has an address that is not an http or https URL")
    return text


def _secrets(item: _ListedEndpoint) -> list[bytes]:
    if item.type == "slack":
        if item.secret_env:
            raise SupervisorError("has a secret, which Slack does not use", fix="remove `secret_env`")
        return []
    if item.secret_env is None:
        raise SupervisorError("has no secret to sign with", fix=f"{_NEW_SECRET}, and name its variable in `secret_env`")
    variables = [item.secret_env] if isinstance(item.secret_env, str) else item.secret_env
    return [_secret(text.removeprefix("whsec_")) for name in variables for text in _from_environment(name).split()]


def _secret(text: str) -> bytes:
    try:
        secret = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        secret = b""
    if len(secret) < _MIN_SECRET_BYTES:
        raise SupervisorError(f"has a secret that is not {_MIN_SECRET_BYTES} or more bytes in base64", fix=_NEW_SECRET)
    return secret


def _from_environment(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    # A secret pasted in place of its variable's name can pass for one.
    named = "a variable" if variable.startswith("whsec_") or may_be_secret(variable) else f"the variable {variable}"
    raise SupervisorError(f"needs {named}, which is not set", fix="set it in the console's environment")
