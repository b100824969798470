"""Other commits of this repository, each installed by its own `scripts/setup`."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.programs import environment
from supervisor_stream.protocol.errors import SupervisorError

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True, slots=True)
class Commit:
    name: str
    directory: Path

    def python(self, *arguments: object) -> list[object]:
        # Without -E, the benchmark's own PYTHONPATH would make it run this checkout's code.
        return [self.directory / ".venv/bin/python", "-E", "-P", *arguments]

    def command(self, *words: object) -> list[object]:
        return self.python("-m", "supervisor_stream", *words)

    def run(self, *words: object, env: Mapping[str, str]) -> None:
        _output(f"The commit {self.name} failed", *self.command(*words), env=env)


def install(revision: str, repository: Path = ROOT) -> Commit:
    """Under `build/`, where it is kept for the next run."""
    git = ("git", "-C", repository)
    wanted = ("--verify", "--short", "--end-of-options", f"{revision}^{{commit}}")
    name = _output(f"`{revision}` is not a commit of this repository", *git, "rev-parse", *wanted).decode().strip()
    directory = repository / "build" / "commits" / name
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent) as scratch:
            archive, files = Path(scratch, "files.tar"), Path(scratch, "files")
            files.mkdir()
            _output(f"Cannot read {name}", *git, "archive", "--output", archive, name)
            _output(f"Cannot unpack {name}", "tar", "-xf", archive, "-C", files)
            files.rename(directory)
    _output(f"Cannot install {name}", directory / "scripts/setup", env={"PYTHON": sys.executable})
    return Commit(name, directory)


def _output(complaint: str, *command: object, env: Mapping[str, str] | None = None) -> bytes:
    try:
        done = subprocess.run(list(map(str, command)), env=environment(env), capture_output=True)
    except OSError as error:
        raise SupervisorError(f"{complaint}: cannot run {command[0]}: {error.strerror}.") from None
    if done.returncode:
        raise SupervisorError(f"{complaint}: {done.stderr.decode(errors='replace').strip()[-2_000:]}")
    return done.stdout
