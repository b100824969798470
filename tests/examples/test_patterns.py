import re
import sys

import pytest

from tests.support.manual import ACTIVATED, examples, shell
from tests.support.programs import COMMAND, Background, run
from tests.support.tools import ROOT


@pytest.fixture
def play(connection, start_processor):
    def play(name):
        folder, env = ROOT / "examples" / name, connection.env() | {"SUPERVISOR_UNSIGNED": "true"}
        run(*COMMAND, "check", "--strict", folder / "policy.yaml")
        with Background(sys.executable, folder / "tools.py", env=env):
            start_processor(connection, folder / "policy.yaml")
            return run(sys.executable, folder / "agent.py", env=env)

    return play


@pytest.mark.broker
@examples("docs/patterns.md", commands="examples/react/agent.py")
def test_the_react_loop_follows_a_suggestion(tmp_path, commands):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run(*COMMAND, "check", "--strict", "examples/react/policy.yaml", cwd=tmp_path)
    serve, _, rest = commands.partition("\n")
    with Background("bash", "-c", f"exec {serve}", cwd=tmp_path, env=ACTIVATED) as dev:
        dev.wait_for("Ready")
        output = shell(f"trap 'kill $!' EXIT\n{rest}", cwd=tmp_path)
    assert re.search(r"140}: revise.*100}: succeeded.*I have refunded 100", output, re.DOTALL)


def test_the_router_may_hand_a_task_only_to_someone_fit_for_it(play):
    first, second, third = play("routing").splitlines()
    assert (first, second) == ("bug: delivered to outsourced-support", "refund: delivered to billing")
    assert third.startswith("bug: blocked. The task holds personal data")


def test_the_orchestrators_branches_share_the_runs_limit(play):
    output = play("orchestrator")
    counts = [int(count) for count in re.findall(r": (\d+) searches, then blocked", output)]
    assert (len(counts), max(counts), sum(counts)) == (3, 3, 7), output


def test_the_example_of_the_test_kit_passes():
    folder = ROOT / "examples/react"
    assert "1 passed" in run(
        sys.executable, "-m", "pytest", "-c", "/dev/null", "-p", "no:cacheprovider", ".", cwd=folder
    )
