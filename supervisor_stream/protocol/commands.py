"""What people send on `commands`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from supervisor_stream.protocol.limits import MAX_COMMENT_LENGTH
from supervisor_stream.protocol.records import Actions, Amount, Name, Record, Step, Time


# Unknown fields are refused here: a misspelt `actions` would approve the unchanged plan.
class BaseCommand(Record, kw_only=True, tag_field="type", forbid_unknown_fields=True):
    id: Name
    tenant: Name
    by: Name
    comment: Annotated[str, Meta(max_length=MAX_COMMENT_LENGTH)] | None = None
    created_at: Time | None = None
    """If given, the command is refused once it is too old for its id to be remembered."""
    groups: list[Name] = []


class Review(BaseCommand, kw_only=True, tag="review"):
    """A vote on an escalation."""

    proposal: Name
    digest: Name | None = None
    """Of the escalation that the reviewer saw. Only `replay` lets it be left out."""
    decision: Literal["approve", "reject", "revise"]
    actions: Actions | None = None
    """The plan with other arguments or fewer steps."""


class Selection(BaseCommand, kw_only=True):
    """A field that is left out matches everything, and each is a glob, as is `tenant`."""

    agent: Name | None = None
    run: Name | None = None
    action: Name | None = None


class Halt(Selection, kw_only=True, tag="halt"):
    """Blocks matching proposals and unreleased steps, recalls matching grants and freezes matching escalations."""


class Resume(Selection, kw_only=True, tag="resume"):
    """Lifts the halt with the same selector, or restarts a stopped run."""

    only: Literal["halt", "run"] | None = None
    """Which of the two to do, where a run may be both halted and stopped."""


class Adjust(BaseCommand, kw_only=True, tag="adjust"):
    """Adds `amount` to the limit of one key of a budget for a while."""

    budget: Name
    key: list[Any] = []
    amount: Amount
    until: Time


class Resolve(BaseCommand, kw_only=True, tag="resolve"):
    """An operator's word on a step that is `unknown`."""

    proposal: Name
    step: Step
    status: Literal["succeeded", "failed", "expired"]


class Forget(BaseCommand, kw_only=True, tag="forget"):
    """Empties one memory, also one that has become an error."""

    memory: Name
    key: list[Any] = []
    """The values of its `per`, or `[run]` for a run's memory."""


Command = Review | Halt | Resume | Adjust | Resolve | Forget
