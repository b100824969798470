import sys
from dataclasses import dataclass

import pytest

from supervisor_stream.cli import main
from supervisor_stream.protocol.codec import decoder
from tests.tools.audit.ledger import Ledger


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return decoder(dict).decode(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the real entry point in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["supervisor-stream", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        return Ran(exited.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)
