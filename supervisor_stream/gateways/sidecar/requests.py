"""What an agent may ask. The agent and the tenant are absent on purpose: the sidecar's configuration fixes them."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from supervisor_stream.protocol.records import Actions, Name, Time

# Longer than the 15 s in which another processor takes over, and shorter than the 30 s of many HTTP clients.
DEFAULT_TIMEOUT_S = 25.0

_Id = Annotated[Name, Meta(description="The caller's name for the proposal. Repeating it runs nothing twice.")]
_Timeout = Annotated[float, Meta(gt=0, le=86_400, description="Seconds until the sidecar answers 503.")]
_CreatedAt = Annotated[Time | None, Meta(description="From an earlier answer about this id. Pass it to resume.")]


class Request(Struct, kw_only=True, forbid_unknown_fields=True):
    # The sidecar never makes an id up: a client that retried a 503, or lost its connection, would run it twice.
    id: _Id
    timeout: _Timeout = DEFAULT_TIMEOUT_S
    created_at: _CreatedAt = None


class Proposing(Request, kw_only=True):
    run: Annotated[Name | None, Meta(description="The task that this is part of. Default: the id.")] = None
    branch: Annotated[Name | None, Meta(description="A parallel line of work within the run.")] = None
    intent: Annotated[str | None, Meta(description="Why, for reviewers and the audit log.")] = None
    context: Annotated[dict[str, Any] | None, Meta(description="Anything else that the policy reads.")] = None


class Call(Proposing, kw_only=True):
    """Propose one action, and wait for its final reply."""

    action: Name
    args: dict[str, Any] = {}


class Propose(Proposing, kw_only=True):
    """Propose a plan, and return its first reply."""

    actions: Actions


class Wait(Request):
    """Wait for the final reply to an earlier proposal."""


class Status(Request):
    """Return where a proposal stands now."""


class Cancel(Request):
    """Withdraw an escalation, or the steps that are not granted yet."""


OPERATIONS: dict[str, type[Request]] = {
    "call": Call,
    "propose": Propose,
    "wait": Wait,
    "status": Status,
    "cancel": Cancel,
}
