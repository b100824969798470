"""Faults that wait at a named point inside whichever processor gets there first.

A trap is a file. A processor springs it by renaming it, so it fires at most once, and the name that is left says
who fired it, even if that process is killed in the next instruction.
"""

import itertools
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TRANSACTION_POINTS = ("judged", "half-sent", "sent", "committing", "committed")
OPENING_POINTS = ("before-fence", "after-fence", "after-barrier", "restoring")
_ANY = "any"


@dataclass(frozen=True)
class Sprung:
    act: str
    pid: int
    file: Path

    def confirm(self) -> None:
        """The processor says that what follows the trap has happened too."""
        self.file.write_text("confirmed")

    @property
    def confirmed(self) -> bool:
        return self.file.stat().st_size > 0


class Traps:
    def __init__(self, directory: Path) -> None:
        self._armed, self._sprung = directory / "armed", directory / "sprung"
        self._serials = itertools.count()
        for folder in (self._armed, self._sprung):
            folder.mkdir(parents=True, exist_ok=True)

    def arm(self, point: str, act: str, partition: int | None = None) -> str:
        name = f"{point}.{_ANY if partition is None else partition}.{act}.{next(self._serials)}"
        (self._armed / name).touch()
        return name

    def is_armed(self, name: str) -> bool:
        return (self._armed / name).exists()

    def wait(self, name: str, timeout_s: float) -> Sprung | None:
        """None if nobody came, and then the trap is taken away."""
        deadline = time.monotonic() + timeout_s
        while self.is_armed(name) and time.monotonic() < deadline:
            time.sleep(0.02)
        with suppress(FileNotFoundError):
            (self._armed / name).unlink()
            return None
        (file,) = self._sprung.glob(f"{name}.*")
        return Sprung(name.split(".")[2], int(file.suffix[1:]), file)

    def spring(self, point: str, partition: int | None) -> Sprung | None:
        for name in os.listdir(self._armed):
            at, where, act, _ = name.split(".")
            if at == point and where in (_ANY, str(partition)):
                with suppress(FileNotFoundError):
                    return Sprung(act, os.getpid(), (self._armed / name).rename(self._sprung / f"{name}.{os.getpid()}"))
        return None
