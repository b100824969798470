"""The pages for operators. Of a block that also needs Kubernetes, the lines that call our own command are run."""

import os

import pytest

from supervisor_stream.protocol.keys import save
from tests.processor.story import policy
from tests.processor.telemetry.collector import Collector
from tests.processor.telemetry.watched import samples
from tests.support.deployment import KEYRING, Deployment
from tests.support.kafka import free_port, read, wait_until
from tests.support.manual import ACTIVATED, examples, shell
from tests.support.programs import Background

pytestmark = pytest.mark.broker


def ours(block):
    lines = [line for line in block.splitlines() if line.startswith("supervisor-stream")]
    assert lines
    return "\n".join(lines)


def pay(deployment, amount):
    """Returns the first state of the proposal."""
    id = deployment.propose("acme", {"name": "pay", "args": {"amount": amount}})
    replies = read(deployment.connection, "replies", until=lambda all: any(r.json["id"] == id for r in all))
    return next(reply.json["state"] for reply in replies if reply.json["id"] == id)


@pytest.fixture
def deployment(make_connection, tmp_path, monkeypatch):
    connection = make_connection(partitions=1)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    for name, value in connection.env().items():
        monkeypatch.setenv(name, value)
    (tmp_path / "policy.yaml").write_text(policy(limit=100))
    save(KEYRING, tmp_path / "keyring.json")
    with Deployment(connection, 1) as deployment:
        yield deployment


@examples("docs/observability.md", sampling="OTEL_TRACES_SAMPLER", start="supervisor-stream run", scrape="curl")
def test_a_processor_is_scraped_and_traces_a_refusal_whatever_its_ratio(deployment, sampling, start, scrape):
    port = free_port()
    with Collector() as collector:
        start = start.replace("8080", str(port)).replace("localhost:4318", f"127.0.0.1:{collector.port}")
        script = sampling + start.replace("supervisor-stream run", "exec supervisor-stream run")
        with Background("bash", "-ec", script, env=ACTIVATED | {"OTEL_BSP_SCHEDULE_DELAY": "20"}):
            assert pay(deployment, 101) == "blocked"
            wait_until(lambda: collector.spans)
            printed = shell(scrape.replace("8080", f"{port}").replace("curl", "curl --silent --noproxy '*'"))
    assert samples(printed)["verdicts_total verdict=block"] == 1
    assert [span.attributes["supervisor.verdict"] for span in collector.spans] == ["block"]


@examples("docs/operations.md", change="backtest", restore="state import")
def test_a_policy_is_backtested_and_a_backup_restored_with_the_later_spend(deployment, tmp_path, change, restore):
    deployment.start_processor_with(policy(limit=100), tmp_path)
    assert pay(deployment, 60) == "approved"
    shell("supervisor-stream state export state.jsonl")
    assert pay(deployment, 40) == "approved"

    (tmp_path / "policy.yaml").write_text(policy(limit=70))
    assert "block" in shell(ours(change))

    deployment.processor.stop()
    shell(ours(restore))
    deployment.processor.start()
    assert pay(deployment, 1) == "blocked"
