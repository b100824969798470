"""What makes a tool call the same proposal every time that its checkpoint is resumed.

A model's response is stamped as it arrives, and the stamp is saved wherever the framework saves the response.
Nothing that the frameworks already save would do: models reuse call ids, and a forked checkpoint gets a new id
and time, with which a call that ran and was forgotten would pass for a new one.
"""

import secrets
from datetime import datetime
from typing import Any, Literal, Self

import msgspec

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.records import Name, Time

KEY = "supervisor_stream"
"""Where a stamp is kept in a framework's metadata."""


class Stamp(msgspec.Struct, kw_only=True, frozen=True):
    v: Literal[1]
    run: Name
    turn: str
    created_at: Time

    @classmethod
    def new(cls, run: object, now: datetime) -> Self:
        """With no `run`, a new one begins."""
        turn = secrets.token_hex(16)
        name = f"run-{turn}" if run is None or run == "" else str(run)
        if len(name) > MAX_NAME_LENGTH:
            name = f"run-{codec.fingerprint(name)}"
        return cls(v=1, run=name, turn=turn, created_at=now)

    @classmethod
    def load(cls, saved: Any) -> Self:
        try:
            return msgspec.convert(saved, cls)
        except msgspec.ValidationError as error:
            raise SupervisorError(
                f"The checkpoint's `{KEY}` stamp cannot be read: {error}.",
                fix="resume it with the version of supervisor-stream that saved it",
            ) from None

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = msgspec.to_builtins(self)
        return saved

    def proposal_id(self, call_id: str | None, position: int = 0) -> str:
        """The arguments are no part of it: a call that is edited while paused must not become a second proposal."""
        return f"call-{codec.fingerprint([self.run, self.turn, ascii(call_id), position])}"
