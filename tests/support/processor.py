"""Real `supervisor-stream run` processes.

    from tests.support.processor import start_processor  # noqa: F401

    def test_something(connection, start_processor):
        processor = start_processor(connection, POLICY)                   # unsigned, and ready when this returns
        processor = start_processor(connection, POLICY, keyring=keyring)  # a `Keyring`, or the path of one

Outside a fixture: `with Processor(connection, POLICY, directory) as processor: ...`.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from supervisor_stream.protocol.keys import Keyring, save
from tests.support.kafka import free_port, wait_until

__all__ = ["Processor", "start_processor"]

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Processor:
    """`policy` is text, or a `Path`. `prelude` is Python that runs in the process first, to inject a fault."""

    def __init__(self, connection, policy, directory, *, keyring=None, args=(), env=None, prelude=None):
        self.directory = Path(tempfile.mkdtemp(prefix="processor-", dir=directory))
        self.connection, self.prelude = connection, prelude
        self.policy_path = policy if isinstance(policy, Path) else self.directory / "policy.yaml"
        if not isinstance(policy, Path):
            self.write_policy(policy)
        self.keyring_path = self.directory / "keyring.json" if isinstance(keyring, Keyring) else keyring
        if isinstance(keyring, Keyring):
            save(keyring, self.keyring_path)
        self.log_path = self.directory / "log"
        self.args, self.env = list(args), dict(env or {})
        self.process = self.port = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.report())

    def start(self, *, wait=True):
        """Also after `kill` or `stop`; the log goes on."""
        assert not self.running
        self.port = free_port()
        entry = ["-m", "supervisor_stream"]
        if self.prelude:
            entry = ["-c", f"{textwrap.dedent(self.prelude)}\nfrom supervisor_stream.cli import main\nmain()"]
        keys = ["--keyring", str(self.keyring_path)] if self.keyring_path else ["--unsigned"]
        options = ["--policy", str(self.policy_path), "--web-port", str(self.port), *keys, *self.args]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, *entry, "run", *options],
                env=os.environ | self.connection.env() | self.env,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.wait_ready() if wait else self

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def events(self, text=""):
        """The log's JSON lines that contain `text`."""
        lines = self.log.splitlines()
        return [json.loads(line) for line in lines if line[:1] == "{" and line[-1:] == "}" and text in line]

    def get(self, path):
        """The status and the body, or (0, "") if nothing answers."""
        try:
            with _http.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as answer:
            with answer:
                return answer.code, answer.read().decode()
        except OSError:
            return 0, ""

    @property
    def ready(self):
        return self.get("/readyz")[0] == 200

    def wait_for(self, condition, what=None, timeout_s=120):
        """Like `wait_until`, but it fails at once if the process ends."""

        def check():
            alive = self.running
            result = condition()
            assert result or alive, f"the processor exited with {self.process.returncode}\n{self.report()}"
            return result

        return wait_until(check, timeout_s, what=what, interval_s=0.1)

    def wait_ready(self, timeout_s=120):
        self.wait_for(lambda: self.ready, "the processor to be ready", timeout_s)
        return self

    def wait_log(self, text, count=1, timeout_s=120):
        self.wait_for(lambda: self.log.count(text) >= count, f"{text!r} in the processor's log", timeout_s)

    def wait_exit(self, timeout_s=120):
        """The exit status."""
        return self.process.wait(timeout_s)

    def write_policy(self, text):
        draft = self.policy_path.with_suffix(".draft")
        draft.write_text(textwrap.dedent(text))
        draft.replace(self.policy_path)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.wait_exit(60)

    def kill(self):
        """`kill -9`. A successor waits out this one's session (6 s); after `stop` it need not."""
        if self.running:
            self.process.kill()
            self.process.wait()

    def report(self):
        return f"--- log of {self.directory.name} ---\n{self.log[-8000:]}"


@pytest.fixture
def start_processor(tmp_path):
    """`start_processor(connection, policy, wait=True, **options)`. Each is killed after the test."""
    started = []

    def start(connection, policy, *, wait=True, **options):
        started.append(processor := Processor(connection, policy, tmp_path, **options))
        return processor.start(wait=wait)

    yield start
    for processor in started:
        processor.kill()
        print(processor.report())
