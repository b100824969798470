"""The examples, run as their readers would, with a review in the middle."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest

from tests.sdk.adapters.deployment import EXAMPLES
from tests.support.manual import ACTIVATED, examples
from tests.support.programs import Background, run
from tests.support.tools import ROOT


@pytest.fixture
def env(deployment):
    return ACTIVATED | deployment.env()


@pytest.mark.parametrize(
    ("amount", "names"),
    [(2001, ["langchain", "langgraph"]), (3001, ["openai_agents"]), (4001, ["pydantic_ai"])],
    ids=["langchain", "openai_agents", "pydantic_ai"],
)
@examples("docs/adapters.md", commands="with_langchain.py serve")
def test_an_example_pauses_for_a_review_and_is_told_of_the_edit(amount, names, deployment, env, commands):
    dev, _, serve, ask = commands.splitlines()
    assert ROOT / dev.split()[-1] == EXAMPLES / "policy.yaml"  # the deployment has that policy, and stands in for `dev`

    def words(line, name):
        return shlex.split(line.replace("langchain", name), comments=True)

    with Background(*words(serve, names[0]), env=env, cwd=ROOT):
        for asked, name in enumerate(names, amount):
            told = converse(words(ask.replace("5000", str(asked)), name), asked, deployment, env)
            assert (
                '"amount":800}' in told and "over the automatic limit" in told and re.search(r"refunded.: ?800", told)
            )


@examples(
    "docs/adapters.md",
    langchain="SupervisorMiddleware(",
    langgraph="SupervisedToolNode(",
    openai_agents="supervise(",
    pydantic_ai="Supervision(",
    executor="serve(Executor()",
)
def test_the_manuals_agents_are_told_what_its_executor_did(
    env, monkeypatch, capsys, tmp_path, langchain, langgraph, openai_agents, pydantic_ai, executor
):
    from pydantic_ai.models.function import FunctionModel

    monkeypatch.syspath_prepend(EXAMPLES)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    chain, agents, pydantic = (import_module(f"with_{name}") for name in ("langchain", "openai_agents", "pydantic_ai"))
    shops = [
        (langchain, chain.Scripted(), chain.refund),
        (langgraph, chain.Scripted(), chain.refund),
        (openai_agents, agents.scripted(19.99), agents.refund),
        (pydantic_ai, FunctionModel(pydantic.scripted), pydantic.refund),
    ]
    shutil.copy(EXAMPLES / "with_langchain.py", tmp_path / "shop.py")
    with Background(sys.executable, "-c", executor, cwd=tmp_path):
        for program, model, refund in shops:
            monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(model=model, refund=refund))
            exec(program.replace("Refund order 7.", "19.99"), {})  # a scripted model reads only an amount
            assert re.fullmatch(r"{.refunded.: ?19.99}\n", capsys.readouterr().out)


def converse(command, amount, deployment, env):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | env}
    with subprocess.Popen(command, cwd=ROOT, **options) as agent:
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
