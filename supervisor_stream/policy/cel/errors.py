"""Why an expression does not compile."""

import difflib
from collections.abc import Collection


class CompileError(Exception):
    """What is wrong and how to put it right. The loader adds the file and line."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


def respelling(name: str, known: Collection[str]) -> str | None:
    """The fix for a name that is close to a known one."""
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"change it to `{by_lower_case[close[0]]}`" if close else None


def nearest(name: str, known: Collection[str]) -> str:
    return respelling(name, known) or "use one of " + ", ".join(f"`{each}`" for each in sorted(known))
