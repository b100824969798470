import sys

import pytest

from supervisor_stream.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the real entry point in this process, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")

    def run(*arguments, **variables):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exited:
            patch.setattr(sys, "argv", ["supervisor-stream", *arguments])
            for name, value in variables.items():
                patch.setenv(name, value)
            main()
        return exited.value.code or 0, "".join(capsys.readouterr())

    return run
