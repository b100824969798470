"""The sidecar's API: its requests, its answers, and the OpenAPI document that is made from them.

No request names the agent or the tenant: the sidecar's configuration fixes them.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from pydantic import Field

from supervisor_stream.protocol import records
from supervisor_stream.protocol.headers import TRACEPARENT
from supervisor_stream.protocol.limits import MAX_ACTIONS
from supervisor_stream.service.models import Body, Json, Name, Operation, Time, openapi

# Longer than the 15 s in which another processor takes over, and shorter than the 30 s of many HTTP clients.
DEFAULT_TIMEOUT_S = 25.0


class AgentRequest(Body):
    # The sidecar never makes an id up: a client that retried a 503, or lost its connection, would run it twice.
    id: Name
    """The caller's name for the proposal. Repeating it runs nothing twice."""
    timeout: float = Field(default=DEFAULT_TIMEOUT_S, gt=0, le=86_400)
    """Seconds until the sidecar answers 503."""
    created_at: Time | None = None
    """From an earlier answer about this id. Pass it to resume."""


class ProposalRequest(AgentRequest):
    run: Name | None = None
    """The task that this is part of. Default: the id."""
    branch: Name | None = None
    """A parallel line of work within the run."""
    intent: str | None = None
    """Why, for reviewers and the audit log."""
    context: dict[str, Any] | None = None
    """Anything else that the policy reads."""
    task: str | None = None
    """What the person asked for, in their own words, up to 32 KiB. Never text that a model or a tool wrote."""


class Call(ProposalRequest):
    """Propose one action, and wait for its final reply."""

    action: Name
    args: dict[str, Any] = {}


class ProposedAction(Body):
    """One call of a tool."""

    name: Name
    args: dict[str, Any] = {}


class Propose(ProposalRequest):
    """Propose a plan, and return its verdict."""

    actions: list[ProposedAction] = Field(min_length=1, max_length=MAX_ACTIONS)


class Wait(AgentRequest):
    """Wait for the final reply to an earlier proposal."""


class Status(AgentRequest):
    """Return where a proposal stands now."""


class Cancel(AgentRequest):
    """Withdraw an escalation, or the steps that are not granted yet."""


OPERATIONS: dict[str, type[AgentRequest]] = {
    f"/v1/{model.__name__.lower()}": model for model in (Call, Propose, Wait, Status, Cancel)
}
PAGES = {
    "/openapi.json": ("describe", "This description."),
    "/healthz": ("live", "The sidecar is running."),
    "/readyz": ("ready", "The sidecar takes requests. It says nothing of Kafka or the processor."),
}
"""What GET is for: path -> operation id and meaning."""
REFUSALS = {
    "invalid": (400, "The body is not the JSON that this operation takes."),
    "forbidden": (403, "The request came from a web page, or was addressed to a host other than localhost."),
    "not_found": (404, "There is no such path."),
    "method_not_allowed": (405, "The path takes another method."),
    "too_slow": (408, "The body did not arrive in time."),
    "too_large": (413, "The body is over 640 KiB."),
    "not_json": (415, "The content type is not application/json, or the body is compressed."),
    "busy": (429, "Too many requests of this operation are waiting."),
}
"""Code -> status and meaning."""

if TYPE_CHECKING:
    _Code = str
    _OpenState = records.State
else:  # narrower, for the document
    _Code = Literal[*REFUSALS, "undetermined"]
    _OpenState = Literal[*records.OPEN_STATES]

_CreatedAt = Annotated[
    records.Time | None,
    Meta(description="When this id was first proposed; keep it beside the id. Null if this sidecar does not know."),
]
_REPLY_FIELDS = {field.name: field.type for field in msgspec.structs.fields(records.Reply) if field.name != "request"}

# Made from the protocol's reply, so that a field that is added there is answered and described here.
SidecarReply = msgspec.defstruct(
    "Reply",
    [
        *_REPLY_FIELDS.items(),
        ("ok", Annotated[bool, Meta(description="Every step ran and succeeded.")]),
        ("final", Annotated[bool, Meta(description="False while `state` is `checking`, `escalated` or `approved`.")]),
        ("created_at", _CreatedAt),
    ],
    namespace={"__doc__": "Where a proposal stands."},
)


class ErrorCause(Struct):
    """What went wrong."""

    code: _Code
    message: str
    fix: str | None


class Refusal(Struct):
    """This request was not sent to the processor."""

    error: ErrorCause


class Undetermined(Struct):
    """Never a reason to go ahead, or to try again under a new id."""

    error: ErrorCause
    id: str
    created_at: _CreatedAt
    state: Annotated[_OpenState | None, Meta(description="The last state that was heard, if any.")]
    forgotten: Annotated[bool, Meta(description="The processor does not know the id; the audit log may.")]


def whole_reply(reply: records.Reply, created_at: records.Time | None) -> Struct:
    """With every field, and what a caller needs to go on."""
    return SidecarReply(*(getattr(reply, name) for name in _REPLY_FIELDS), reply.ok, reply.final, created_at)


def describe(port: int) -> Json:
    refusals = {status: (meaning, Refusal) for status, meaning in REFUSALS.values() if status not in (404, 405)}
    responses = {
        200: ("The processor's reply, which may be a refusal: read `state`.", SidecarReply),
        **refusals,
        503: ("Undetermined: it may have run, may yet run, or may never. Resume it.", Undetermined),
    }
    headers = {TRACEPARENT: "The W3C trace that the verdict and the execution join."}
    posts = [
        Operation("POST", path, model.__name__.lower(), str(model.__doc__), responses, body=[model], headers=headers)
        for path, model in OPERATIONS.items()
    ]
    gets = [
        Operation("GET", path, id, meaning, {200: (meaning, dict), 403: refusals[403]})
        for path, (id, meaning) in PAGES.items()
    ]
    return openapi(
        "supervisor-stream sidecar",
        "An agent proposes actions here and hears what became of them. It never runs them itself.",
        posts + gets,
        servers=[{"url": f"http://127.0.0.1:{port}"}],
    )
