"""What people send on `commands`, and the words in which each is shown.

A new command is a record here, named in `Command`, and a handler in `core.commands.HANDLERS`.
"""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, field

from supervisor_stream.protocol.limits import MAX_COMMENT_LENGTH
from supervisor_stream.protocol.records import Actions, Amount, Name, Record, Step, Time


class Confirmation(NamedTuple):
    """What a person reads before sending a command."""

    question: str
    effect: str
    button: str


# Unknown fields are refused here: a misspelt `actions` would approve the unchanged plan.
class BaseCommand(Record, kw_only=True, tag_field="type", forbid_unknown_fields=True):
    id: Name
    tenant: Name
    by: Name
    comment: Annotated[str, Meta(max_length=MAX_COMMENT_LENGTH)] | None = None
    created_at: Time | None = None
    """If given, the command is refused once it is too old for its id to be remembered."""
    groups: list[Name] = []

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def summary(self) -> str:
        """What follows the person's name in a proposal's timeline."""
        return f"sent `{self.type}`"

    @property
    def confirmation(self) -> Confirmation:
        return Confirmation(f"Send `{self.type}`?", self.__doc__ or "", self.type.capitalize())


class ProposalCommand(BaseCommand, kw_only=True):
    """A command about one proposal, in whose timeline it is shown."""

    proposal: Name


class Standing(Record, kw_only=True, forbid_unknown_fields=True):
    """Leave for the same agent to repeat the approved call in the same run."""

    duration: Name = field(name="for")
    calls: Annotated[int, Meta(ge=1, le=10_000)]
    vary: Annotated[list[Name], Meta(max_length=100)] = []
    """Arguments that are free."""
    lower: Annotated[list[Name], Meta(max_length=100)] = []
    """Numbers that may be lower, down to zero."""


class Review(ProposalCommand, kw_only=True, tag="review"):
    """A vote on an escalation."""

    digest: Name | None = None
    """Of the escalation that the reviewer saw. Only `replay` lets it be left out."""
    decision: Literal["approve", "reject", "revise"]
    actions: Actions | None = None
    """The plan with other arguments or fewer steps."""
    standing: Standing | None = None

    @property
    def summary(self) -> str:
        return f"reviewed ({self.decision})"


class Withdraw(ProposalCommand, kw_only=True, tag="withdraw"):
    """Ends the standing approval that was given on a proposal. Calls that it has passed are not recalled."""

    @property
    def summary(self) -> str:
        return "withdrew the standing approval"

    @property
    def confirmation(self) -> Confirmation:
        effect = "Further calls wait for a person again. Those that it has already passed are not recalled."
        return Confirmation("Withdraw this standing approval?", effect, "Withdraw")


class Selection(BaseCommand, kw_only=True):
    """A field that is left out matches everything, and each is a glob, as is `tenant`."""

    agent: Name | None = None
    run: Name | None = None
    action: Name | None = None


class Halt(Selection, kw_only=True, tag="halt"):
    """Blocks matching proposals and unreleased steps, recalls matching grants and freezes matching escalations."""

    @property
    def confirmation(self) -> Confirmation:
        effect = (
            "Matching proposals and unreleased steps are blocked, grants are recalled and escalations are frozen. "
            "An action that has already started runs on."
        )
        return Confirmation("Halt these agents?", effect, "Halt now")


class Resume(Selection, kw_only=True, tag="resume"):
    """Lifts the halt with the same selector, or restarts a stopped run."""

    only: Literal["halt", "run"] | None = None
    """Which of the two to do, where a run may be both halted and stopped."""

    @property
    def confirmation(self) -> Confirmation:
        if self.only == "run":
            effect = "It gets fresh counters and keeps its memories. No halt is lifted."
            return Confirmation("Restart this run?", effect, "Restart")
        of_run = "A stopped run stays stopped."
        if self.run and not self.only:
            of_run = "If it names a stopped run, that run restarts with fresh counters."
        return Confirmation("Resume?", f"This lifts the halt with exactly this selector. {of_run}", "Resume")


class Adjust(BaseCommand, kw_only=True, tag="adjust"):
    """Adds `amount` to the limit of one key of a budget until a time, or takes an adjustment back."""

    budget: Name
    key: list[Any] = []
    amount: Amount | None = None
    until: Time | None = None
    remove: Name | None = None
    """In place of those two: the id of the command whose adjustment is taken back."""

    def __post_init__(self) -> None:
        if (self.amount is None, self.until is None) != (self.remove is not None,) * 2:
            raise ValueError("`adjust` takes either `amount` and `until`, or `remove`")

    @property
    def confirmation(self) -> Confirmation:
        if self.remove is not None:
            return Confirmation("Take this adjustment back?", "What was spent under it stays spent.", "Take it back")
        effect = "The limit goes back by itself when the time is up."
        return Confirmation("Adjust this budget?", effect, "Adjust the limit")


class Resolve(ProposalCommand, kw_only=True, tag="resolve"):
    """An operator's word on a step that is `unknown`."""

    step: Step
    status: Literal["succeeded", "failed", "expired"]

    @property
    def summary(self) -> str:
        return f"reported step {self.step} {self.status}"

    @property
    def confirmation(self) -> Confirmation:
        effect = (
            "Its cost stays charged if it succeeded, and is released otherwise. "
            "The plan does not restart, and this cannot be undone."
        )
        return Confirmation("Resolve this step?", effect, "Resolve")


class Forget(BaseCommand, kw_only=True, tag="forget"):
    """Empties one memory, also one that has become an error."""

    memory: Name
    key: list[Any] = []
    """The values of its `per`, or `[run]` for a run's memory."""

    @property
    def confirmation(self) -> Confirmation:
        effect = "Rules then read it as empty, so they may allow what it was holding back. This cannot be undone."
        return Confirmation("Empty this memory?", effect, "Empty it")


Command = Review | Withdraw | Halt | Resume | Adjust | Resolve | Forget
COMMAND_TYPES: dict[str, type[BaseCommand]] = {kind.__struct_config__.tag: kind for kind in get_args(Command)}
