"""The command line, with no process of its own."""

import json
import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest

from supervisor_stream.cli import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_float=Decimal)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the real entry point in this process. Keywords become SUPERVISOR_ variables."""

    def run(*arguments, **variables):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exited:
            patch.setattr(sys, "argv", ["supervisor-stream", *map(str, arguments)])
            for name, value in variables.items():
                patch.setenv(f"SUPERVISOR_{name.upper()}", value)
            main()
        return Ran(exited.value.code or 0, *capsys.readouterr())

    return run
