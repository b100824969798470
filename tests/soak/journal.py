"""What the processes write down for the checker, and how a fault follows it meanwhile."""

import json
import os
from pathlib import Path
from typing import Any

from tests.soak.clocks import true_time


class Journal:
    """One line for each `write` call, so lines from several processes keep their order and survive `kill -9`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, **entry: Any) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(entry | {"at": true_time()}).encode() + b"\n")


class Tail:
    """The entries that a journal gains from now on."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, os.path.getsize(path) if path.exists() else 0
        self._entries: list[dict[str, Any]] = []

    def find(self, **wanted: Any) -> list[dict[str, Any]]:
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._offset)
                lines = [line for line in file if line.endswith(b"\n")]
            self._offset += sum(map(len, lines))
            self._entries += map(json.loads, lines)
        return [entry for entry in self._entries if wanted.items() <= entry.items()]
