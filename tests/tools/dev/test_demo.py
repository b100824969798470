import re
import signal

import psutil
import pytest

from supervisor_stream.tools.dev.demo import Transcript, play
from tests.support.kafka import read, wait_until
from tests.support.programs import COMMAND, Background, run

pytestmark = pytest.mark.broker


def alive(processes):
    living = []
    for process in processes:
        try:
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
        except psutil.NoSuchProcess:
            continue
    return living


def test_the_demo_tells_its_story_whatever_deployment_the_shell_points_at(tmp_path):
    elsewhere = {"SUPERVISOR_PREFIX": "prod.", "SUPERVISOR_UNSIGNED": "true", "SUPERVISOR_WORKER_KEY": "missing"}
    output = run(*COMMAND, "demo", cwd=tmp_path, env=elsewhere | {"TMPDIR": str(tmp_path)})
    story = ["refunded 50", "escalated", "amount=800", "refunded 800", "emailed", "revise", "cc=\\[\\]", "blocked"]
    assert re.search(".*".join(story), output, re.DOTALL), output
    assert re.search("escalated.*Request: Pay the roofer.*Unknown: NL91.*blocked.*paid 480 to BE68", output, re.DOTALL)
    assert "refunded 5000" not in output and "paid 480 to NL91" not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process_behind(tmp_path, number):
    with Background(*COMMAND, "demo", env={"TMPDIR": str(tmp_path)}) as demo:
        demo.wait_for("Starting the processor")
        wait_until(lambda: any("run" in child.cmdline() for child in alive(demo.process.children())))
        family = demo.process.children(recursive=True)
        demo.process.send_signal(number)
        assert demo.process.wait(60) != 0
        wait_until(lambda: not alive(family), what="every child to end")
        assert "Traceback" not in demo.output


async def test_the_story_runs_with_tls_scram_and_exactly_the_generated_acls(secured_kafka, tmp_path):
    connections = secured_kafka.deploy(executors=["payments"])
    await play(connections, tmp_path, Transcript())
    audit = [record.json for record in read(connections["auditor"], "audit")]
    results = [each["input"].get("result") for each in audit if each["kind"] == "outcome"]
    assert [result["refunded"] for result in results if isinstance(result, dict)] == [50, 800]


def test_dev_keeps_its_spend_across_a_restart_and_reports_a_bad_edit(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\nactions: {pay: {}}\nbudgets: [{id: once, limit: 1}]\n")
    propose = "from supervisor_stream import *; print(BlockingWorker('a').propose([('pay', {})]).state)"
    agent = ["bash", "-c", 'source .supervisor/env && "$0" -c "$1"', COMMAND[0], propose]

    for expected in ("approved", "blocked"):
        with Background(*COMMAND, "dev", cwd=tmp_path) as dev:
            dev.wait_for("Ready")
            assert run(*agent, cwd=tmp_path).strip() == expected
            if expected == "blocked":
                policy.write_text("version: 1\nbudgest: []\n")
                dev.wait_for("budgest")
            family = dev.process.children(recursive=True)
            dev.process.send_signal(signal.SIGINT)
            assert (dev.process.wait(60), alive(family)) == (0, [])


def test_dev_names_a_bad_policy_before_it_starts_anything(tmp_path):
    assert "policy.yaml" in run(*COMMAND, "dev", cwd=tmp_path, code=2)
    assert not list(tmp_path.iterdir())
