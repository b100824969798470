"""The examples, run as their readers would, with a review in the middle."""

import os
import subprocess
import sys

import pytest

from supervisor_stream.protocol.keys import save
from tests.sdk.adapters.deployment import EXAMPLES
from tests.support.deployment import KEYRING
from tests.support.programs import Background, run


@pytest.mark.parametrize(
    ("amount", "names"),
    [(2001, ["langchain", "langgraph"]), (3001, ["openai_agents"]), (4001, ["pydantic_ai"])],
    ids=["langchain", "openai_agents", "pydantic_ai"],
)
def test_an_example_pauses_for_a_review_and_is_told_of_the_edit(amount, names, deployment, tmp_path):
    env = deployment.connection.env()
    for role in ("worker", "executor"):
        save(KEYRING.issue(role), tmp_path / role)
        env[f"SUPERVISOR_{role.upper()}_KEY"] = str(tmp_path / role)

    with Background(sys.executable, EXAMPLES / f"with_{names[0]}.py", "serve", env=env):
        for asked, name in enumerate(names, amount):
            assert '"amount":800}' in (told := converse(name, asked, deployment, env))
            assert "over the automatic limit" in told and '{"refunded":800' in told


def converse(name, amount, deployment, env):
    command = [sys.executable, EXAMPLES / f"with_{name}.py", str(amount)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | env}
    with subprocess.Popen(command, **options) as agent:
        try:
            asked = ""
            while not asked.endswith("reviewed.") and (character := agent.stdout.read(1)):
                asked += character
            assert asked.endswith("reviewed."), asked
            shown = deployment.escalation(lambda each: each["actions"][0]["args"].get("amount") == amount)
            deployment.review(shown["id"], amount=800)
            told = agent.communicate("\n", timeout=200)[0]
        finally:
            agent.kill()
    assert agent.returncode == 0
    return asked + told


def test_a_missing_extra_is_named():
    script = """
import importlib, sys
sys.modules.update(dict.fromkeys(["langchain", "agents", "pydantic_ai", "mcp"]))
for name in ("sdk.adapters.langchain", "sdk.adapters.openai_agents", "sdk.adapters.pydantic_ai", "gateways.mcp"):
    try:
        importlib.import_module(f"supervisor_stream.{name}")
    except ModuleNotFoundError as error:
        print(error)
"""
    printed = run(sys.executable, "-c", script)
    for extra in ("langchain", "openai-agents", "pydantic-ai", "mcp"):
        assert f"pip install 'supervisor-stream[{extra}]'" in printed
