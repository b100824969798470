"""The TypeScript example, installed and played as its README says."""

import re
import shlex
import shutil
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.deployment import Deployment
from tests.support.kafka import free_port
from tests.support.manual import ACTIVATED, blocks
from tests.support.programs import Background, run
from tests.support.tools import ROOT, require

EXAMPLE = ROOT / "examples/typescript"
_, INSTALL, PLAY, SHOWN = blocks("examples/typescript/README.md")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    require("node"), require("npm")
    folder = tmp_path_factory.mktemp("typescript") / "example"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules", ".supervisor"))
    run(*INSTALL.splitlines()[0].split(), "--prefer-offline", "--no-audit", cwd=folder)
    return folder


def end_children(program):
    """npm passes no signal on."""
    for child in program.process.children(recursive=True) if program.process.is_running() else ():
        with suppress(psutil.NoSuchProcess):
            child.terminate()


def test_an_approval_a_refusal_and_a_review(project, kafka, tmp_path):
    tools_port, sidecar_port = free_port(), free_port()
    _, *lines = PLAY.replace("8000", str(tools_port)).replace("support", f"support --port {sidecar_port}").splitlines()
    *services, ask = (shlex.split(line.removesuffix("&")) for line in lines)
    policy = (EXAMPLE / "policy.yaml").read_text()

    with Deployment.running(kafka.broker, "typescript.", policy, tmp_path, 1) as deployment, ExitStack() as stack:
        env = (
            ACTIVATED | deployment.env() | {"PORT": str(tools_port), "SIDECAR_URL": f"http://127.0.0.1:{sidecar_port}"}
        )

        def start(command):
            program = stack.enter_context(Background(*command, env=env, cwd=project))
            stack.callback(end_children, program)
            return program

        tools, executor, sidecar = map(start, services)
        tools.wait_for("The tools are at")
        executor.wait_for("is ready")
        sidecar.wait_for("The sidecar for")
        agent = start(ask)
        agent.wait_for("Waiting for a review")
        assert agent.output.startswith(SHOWN.rstrip())
        id, reason = re.search(r"review of (\S+): (.*)", agent.output).groups()
        assert "billing@stranger.example" in reason

        deployment.review(id, "reject")
        assert agent.process.wait(60) == 0
        refused, answer = agent.output.splitlines()[-2:]
        assert refused.startswith("send_email: REFUSED") and answer == "Order 7 is refunded."
        assert tools.output.splitlines()[1:] == ["refunded 40 for order 7", "emailed ana@example.com"]


def test_its_types_check_and_its_task_is_whole_messages_of_the_persons(project):
    run("npm", "run", "-s", "check", cwd=project)
    (project / "task.ts").write_text("""
        import { taskOf } from "./supervisor.ts";
        const file = { type: "file", data: "aGk=", mediaType: "text/plain" };
        console.log(taskOf([
          { role: "user", content: "Oldest." },
          { role: "user", content: "é".repeat(16380) },
          { role: "user", content: [{ type: "text", text: "Pay\\0." }, file] },
          { role: "assistant", content: "Whom?" },
          { role: "user", content: "Ana." },
        ]));
    """)
    assert run("node", "--import", "tsx", "task.ts", cwd=project) == "Pay\ufffd.\n\nAna.\n"


def test_its_lock_file_names_no_registry():
    assert '"resolved"' not in (EXAMPLE / "package-lock.json").read_text()
