"""Running our command, or any other program, as a user would."""

import os
import subprocess
import sys
import tempfile

import psutil

from tests.support.kafka import wait_until

COMMAND = [sys.executable, "-m", "supervisor_stream"]


def run(*command, code=0, env=None, timeout_s=240, **options):
    """What it printed, once it has exited with `code`."""
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout_s,
        **options,
    )
    assert done.returncode == code, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


class Background:
    """A program that runs for the length of a `with` block."""

    def __init__(self, *command, env=None, **options):
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        self.process = psutil.Popen(
            [str(word) for word in command],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(60)
            except psutil.TimeoutExpired:
                self.process.kill()
        if failure:
            print(self.output)
        self._log.close()

    @property
    def output(self):
        with open(self._log.name, errors="replace") as log:
            return log.read()

    def wait_for(self, text, timeout_s=180):
        wait_until(lambda: text in self.output or self.process.poll() is not None, timeout_s, what=repr(text))
        assert text in self.output, self.output
