"""The manual's own code and commands, run as it tells a newcomer to."""

import json
import re
import sys

import pytest
from ruamel.yaml import YAML

from supervisor_stream.policy import check_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.soak.checker.evidence import CHECKPOINT
from tests.support.deployment import KEYRING, Deployment
from tests.support.kafka import read, wait_until
from tests.support.manual import ACTIVATED, each_example, examples, shell
from tests.support.programs import COMMAND, Background, run
from tests.support.tools import ROOT


def steps(*blocks):
    """Each `$ command` and the output shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)


@pytest.mark.broker
@examples(
    "docs/tutorial.md",
    start="supervisor-stream init",
    tools="import Executor",
    agent="import BlockingWorker",
    first="$ python tools.py",
    waits="> answer.txt",
    review="review approve",
    change="stricter.yaml",
)
def test_the_tutorial(tmp_path, start, tools, agent, first, waits, review, change):
    (tmp_path / "tools.py").write_text(tools)
    (tmp_path / "agent.py").write_text(agent)
    here = {"cwd": tmp_path, "env": ACTIVATED}
    source, executor, small, unscoped, large, approve, answer, stricter, backtest = steps(first, waits, review, change)

    def typed(command):
        return "bash", "-c", f"{source[0]} && exec {command}"

    init, serve = start.splitlines()
    shell(init, cwd=tmp_path)
    with Background("bash", "-c", f"exec {serve}", **here) as dev:
        dev.wait_for("Ready")
        with Background(*typed(executor[0].rstrip("&")), **here):
            for command, shown in small, unscoped:
                assert run(*typed(command), **here) == shown
            with Background(*typed(large[0].rstrip("&")), **here) as waiting:
                listing = typed("supervisor-stream review list --json")
                [escalation] = wait_until(lambda: json.loads(run(*listing, **here))["escalations"])
                run(*typed(approve[0].replace("ID", escalation["id"])), **here)
                assert waiting.process.wait(60) == 0
        assert run(*typed(answer[0]), **here) == answer[1]
        assert "large-refund" in run(*typed(f"supervisor-stream explain {escalation['id']}"), **here)
        run(*typed(stricter[0]), **here)
        assert "large-refund" in run(*typed(backtest[0]), **here)


@examples("README.md", policy="budgets:", tools="import Executor", agent="import BlockingWorker", shown="Paid 900.")
def test_the_readme(kafka, tmp_path, policy, tools, agent, shown):
    with Deployment.running(kafka.broker, "readme.", str(policy), tmp_path) as deployment:
        deployment.enter_context(Background(sys.executable, "-c", tools, env=deployment.env()))
        assert run(sys.executable, "-c", agent, env=deployment.env()).endswith(shown)


@examples("docs/patterns.md", test="import MemorySupervisor")
def test_the_test_kits_page(tmp_path, test):
    run(*COMMAND, "init", cwd=tmp_path)
    (tmp_path / "test_page.py").write_text(test)
    assert "1 passed" in run(sys.executable, "-m", "pytest", cwd=tmp_path)


@examples("docs/security.md", commands="keys init")
def test_the_keys_page_gives_each_role_its_key(tmp_path, commands):
    shell(commands, cwd=tmp_path)
    roles = {path.name: json.loads(path.read_text())["name"].split(";")[0] for path in tmp_path.glob("*.key")}
    assert roles == {"worker.key": "worker", "payments.key": "executor", "console.key": "console"}


@examples("docs/protocol.md", shown='"public_keys"')
def test_a_key_looks_as_shown(shown):
    issued, shown = json.loads(encode(KEYRING.issue("executor", names=("payments",)))), json.loads(shown)
    assert (issued.keys(), issued["public_keys"].keys()) == (shown.keys(), shown["public_keys"].keys())
    assert issued["name"].rpartition(";")[0] == shown["name"].rpartition(";")[0]


@examples("docs/processor.md", shown='"lineage"')
def test_a_checkpoint_looks_as_shown(kafka, tmp_path, shown):
    with Deployment.running(kafka.broker, "checkpoint.", "default: approve", tmp_path, 1) as deployment:
        deployment.propose("acme", {"name": "ping"})
        read(deployment.connection, topics.APPROVED, count=1)
        *_, stored = (record for record in read(deployment.connection, topics.CHANGELOG) if record.key == CHECKPOINT)
    assert stored.json.keys() >= json.loads(shown).keys()
    assert stored.json["v"] == json.loads(shown)["v"]


@each_example("docs/functions.md", "yaml")
def test_a_functions_example_is_a_policy_with_no_warning(tmp_path, example):
    policy = YAML(typ="safe").load(str(example))
    if "when" in policy:
        policy = {"rules": [{"id": "example", "then": "block", **policy}]}
    (path := tmp_path / "policy.yaml").write_text(json.dumps({"actions": {"run_sql": {}}} | policy))
    assert check_policy(path) == []


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]:
        text = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
