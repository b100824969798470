"""The exception that a worker raises, and those that a handler does."""

from datetime import datetime

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Reply, State


class Unavailable(SupervisorError):
    """The proposal's fate is undetermined: it may have run, may yet run, or may never.

    To find out, make the same call again with this `id` and `created_at`. A new id could run the action twice.
    """

    def __init__(
        self,
        message: str,
        *,
        id: str = "",
        created_at: datetime | None = None,
        reply: Reply | None = None,
        forgotten: bool = False,
        fix: str | None = None,
    ) -> None:
        super().__init__(message, fix=fix)
        self.id = id
        self.created_at = created_at
        self.reply = reply
        """The last open reply that was heard, if any."""
        self.forgotten = forgotten
        """The processor has no memory of the id, so only the audit log can say what happened."""

    @property
    def state(self) -> State | None:
        """The last known state: `escalated`, `approved`, or None if nothing was heard."""
        return self.reply.state if self.reply else None


class Failed(Exception):
    """Raised by a handler whose action certainly had no effect, which releases its budget.

    The message goes to the agent and into the audit log.
    """


class InDoubt(Exception):
    """For our own handlers. It reports `unknown` like any exception, but with its message, which is safe to show."""
