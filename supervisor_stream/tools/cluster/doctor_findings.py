"""What `doctor` reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Level = Literal["problem", "unchecked", "warning"]
LEVELS: tuple[Level, ...] = ("problem", "unchecked", "warning")


@dataclass(frozen=True, slots=True)
class Finding:
    """`check` is a stable name for programs. `unchecked` means that doctor lacked the right to look."""

    level: Level
    check: str
    message: str
    fix: str


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
