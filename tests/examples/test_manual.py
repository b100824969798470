"""The manual's own code and commands, run as it tells a newcomer to."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.kafka import wait_until
from tests.support.programs import COMMAND, Background, run
from tests.support.tools import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def steps(page):
    """Each `$ command` and the output shown for it."""
    found = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    return [(command, shown) for command, shown in found if not command.startswith("source ")]


@pytest.mark.broker
def test_the_tutorial(tmp_path):
    tools, agent = blocks("docs/tutorial.md", "python")
    (tmp_path / "tools.py").write_text(tools)
    (tmp_path / "agent.py").write_text(agent)
    here = {"cwd": tmp_path, "env": {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}

    def shell(command):
        return "bash", "-c", f"source .supervisor/env && exec {command}"

    executor, small, unscoped, large, approve, answer, stricter, backtest = steps("docs/tutorial.md")
    run(*COMMAND, "init", **here)
    with Background(*COMMAND, "dev", **here) as dev:
        dev.wait_for("Ready")
        with Background(*shell(executor[0].rstrip("&")), **here):
            for command, shown in small, unscoped:
                assert run(*shell(command), **here) == shown
            with Background(*shell(large[0].rstrip("&")), **here) as waiting:
                listing = shell("supervisor-stream review list --json")
                [escalation] = wait_until(lambda: json.loads(run(*listing, **here))["escalations"])
                run(*shell(approve[0].replace("ID", escalation["id"])), **here)
                assert waiting.process.wait(60) == 0
        assert run(*shell(answer[0]), **here) == answer[1]
        assert "large-refund" in run(*shell(f"supervisor-stream explain {escalation['id']}"), **here)
        run(*shell(stricter[0]), **here)
        assert "large-refund" in run(*shell(backtest[0]), **here)


def test_the_readme(connection, start_processor):
    [policy], (tools, agent), [shown] = (blocks("README.md", kind) for kind in ("yaml", "python", "text"))
    start_processor(connection, policy)
    env = connection.env() | {"SUPERVISOR_UNSIGNED": "true"}
    with Background(sys.executable, "-c", tools, env=env):
        assert run(sys.executable, "-c", agent, env=env).endswith(shown)


def test_the_test_kits_page(tmp_path):
    run(*COMMAND, "init", cwd=tmp_path)
    (tmp_path / "test_page.py").write_text(blocks("docs/patterns.md", "python")[0])
    assert "1 passed" in run(sys.executable, "-m", "pytest", cwd=tmp_path)


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")]:
        text = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
