"""The one error that is shown to people as a message, never as a traceback."""


class SupervisorError(Exception):
    """Something the user can put right. The message names the cause; `fix` says what to do."""

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.fix}" if self.fix else self.message
