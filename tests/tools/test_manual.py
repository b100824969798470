"""The examples in the pages on the cluster, backup and audit, run as they stand."""

import re

import pytest
from ruamel.yaml import YAML

from supervisor_stream.kafka.admin import Acl, Resource
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import save
from tests.console.deployment import POLICY, ConsoleDeployment, refund
from tests.support.kafka import run
from tests.support.manual import ACTIVATED, examples, shell


@examples(
    "docs/cluster.md",
    setup="topics create",
    roles="acls $roles",
    refusal="is not allowed",
    finding="problem: User:agents",
)
def test_the_cluster_is_set_up_and_a_leak_is_found(secured_kafka, tmp_path, setup, roles, refusal, finding):
    env = secured_kafka.as_plain_user("root", "prod.").env()
    here, replaced = re.subn(r"SUPERVISOR_BROKER=\S+", f"SUPERVISOR_BROKER={secured_kafka.broker}", setup)
    assert replaced == 1
    assert "0 problem(s), 0 unchecked" in shell(here, env=env | {"SUPERVISOR_PREFIX": ""})

    # Other makers' tools only keep what they are given.
    for tool, keep in (("kafka-acls.sh", 'echo "$@" >> calls'), ("kubectl", "cat > users.yaml")):
        (tmp_path / tool).write_text(f"#!/bin/sh\n{keep}\n")
        (tmp_path / tool).chmod(0o755)
    shell(roles, env=env | {"PATH": f"{tmp_path}:{ACTIVATED['PATH']}"}, cwd=tmp_path)
    call = (
        "--command-config admin.properties --add --allow-principal User:billing --operation Read --group prod.payments"
    )
    assert call in (tmp_path / "calls").read_text()
    users = {user["metadata"]["name"] for user in YAML(typ="safe").load_all(tmp_path / "users.yaml")}
    assert users >= {"agents", "billing", "prod.supervisor-processor"}

    [agents] = secured_kafka.add_users(["agents"], "prod.")
    with pytest.raises(NotAuthorized) as refused:
        run(agents.partition_count([topics.APPROVED]))
    assert f"error: {refused.value}\n" == refusal.replace("kafka-1:9093", secured_kafka.broker)

    secured_kafka.grant([Acl(agents.principal, "Write", Resource("topic", "prod.app"), prefixed=True)])
    assert finding in shell("supervisor-stream doctor --role worker=agents", env=env, code=1)


@pytest.fixture(scope="module")
def deployment(kafka, tmp_path_factory):
    with ConsoleDeployment.running(kafka.broker, "manual.", POLICY, tmp_path_factory.mktemp("manual"), 1) as shared:
        shared.serve()
        shared.api.wait_for("acme", shared.propose("acme", refund(9500), id="p-1"), "blocked")
        yield shared


@examples("docs/audit.md", verify="--save-heads", questions="explain p-1")
def test_the_audit_log_answers_each_question(deployment, tmp_path, verify, questions):
    here = {"env": deployment.connection.env(), "cwd": tmp_path}
    save(deployment.keyring, tmp_path / "keyring.json")
    (tmp_path / "new.yaml").write_text(POLICY.replace("> 9000", "> 9900"))
    assert shell(verify, **here).count("Intact") == 2

    answers = shell(questions, **here)
    for answer in ("acme/p-1", "rule refund-ceiling", "block -> escalate", "Exported 1 record (the tenant acme"):
        assert answer in answers


@examples("docs/backup.md", backup="state export", resume="resume --all")
def test_the_state_is_backed_up_and_a_halt_of_every_tenant_is_lifted(deployment, tmp_path, backup, resume):
    assert "this is a backup" in shell(backup, env=deployment.connection.env(), cwd=tmp_path)
    assert b"p-1" in (tmp_path / "state.jsonl").read_bytes()

    deployment.api.command("halt", "*").raise_for_status()
    deployment.api.wait_for("other", deployment.propose("other", refund(1)), "blocked")
    console = deployment.console
    shell(resume, env={"SUPERVISOR_CONSOLE_URL": console.url, "SUPERVISOR_TOKEN": console.token("developer")})
    deployment.api.wait_for("other", deployment.propose("other", refund(2)), "approved")
