import os
import subprocess
import sys

import pytest


@pytest.fixture
def command():
    """Runs `supervisor-stream …` as a user would, with a connection's settings in the environment."""

    def run(connection, *arguments):
        environment = os.environ | (connection.env() if connection else {})
        words = [sys.executable, "-m", "supervisor_stream", *arguments]
        result = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture(scope="module")
def roles(secured_kafka):
    """A deployment with exactly the generated ACLs, for tests that leave them as they are."""
    return secured_kafka.deploy(executors=["payments"])
