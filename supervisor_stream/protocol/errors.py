"""The one error that is shown to people as a message, never as a traceback."""

from supervisor_stream.protocol.secret_text import without_secrets


class SupervisorError(Exception):
    """Something the user can put right. The message names the cause; `fix` says what to do."""

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        self.message = without_secrets(message)
        self.fix = fix and without_secrets(fix)
        super().__init__(self.message)

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message
