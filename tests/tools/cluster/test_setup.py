"""`setup`: from a bare broker to a supervised call, however often it is stopped and repeated."""

import json
import shutil
from dataclasses import replace

import pytest

from supervisor_stream.kafka.admin import Admin, read_acls
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy import load_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.acls import Holder, as_iam_policy, needed_by_all
from supervisor_stream.tools.cluster.doctor import examine
from supervisor_stream.tools.cluster.layout import Layout
from supervisor_stream.tools.cluster.setup import Setup
from tests.helm.chart import FLEET, Manifests, render
from tests.kafka.token_server import SECRET, TokenServer
from tests.support.kafka import produce, run, wait_until
from tests.support.manual import examples, shell

POLICY = FLEET / "policy.yaml"
ARN = "arn:aws:kafka:eu-west-1:123456789012:cluster/main/abcd-1"


def setup(connection, directory, auth="scram-sha-512", **options):
    layout = Layout(directory, connection, auth)
    return Setup(layout=layout, image="example.com:5000/image:1", policy=load_policy(POLICY), partitions=1, **options)


def files_in(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@examples("docs/kubernetes.md", guide="supervisor-stream setup")
def test_the_guides_command_makes_what_the_chart_needs_and_no_more_rights(secured_kafka, tmp_path, guide):
    [root] = secured_kafka.add_users(["root"])
    (tmp_path / "examples").symlink_to(FLEET.parent)
    lines = guide.replace("\\\n", "").splitlines()
    [line] = [line.replace("prod.", "guide.") for line in lines if line.startswith("supervisor-stream setup")]
    here = {"env": root.env() | {"image": "example.com/image", "SUPERVISOR_PARTITIONS": "1"}, "cwd": tmp_path}
    root, deploy = replace(root, prefix="guide."), tmp_path / "deploy"

    before = read_acls(root)
    planned = shell(line + " --dry-run", **here)
    assert (deploy.exists(), Admin(root).find_topic("guide.audit"), read_acls(root)) == (False, None, before)
    done = shell(line, **here)
    assert [step[8:] for step in planned.splitlines() if step.startswith("to make")] == [
        step[8:] for step in done.splitlines() if step.startswith("made")
    ]
    assert {path.stat().st_mode & 0o777 for path in files_in(deploy)} == {0o600}
    assert (deploy / "worker/password").read_text().strip() not in done + (deploy / "values.yaml").read_text()
    assert "0 problem(s), 0 unchecked" in shell(". deploy/admin/env; supervisor-stream doctor", cwd=tmp_path)

    [values] = Manifests((deploy / "values.yaml").read_text())
    values["executors"]["payments"]["to"] = "http://payments.test"
    made = Manifests("".join(file.read_text() for file in (deploy / "kubernetes").iterdir()))
    pods = render(None, values | {"policy": POLICY.read_text()}).pods()
    mounted = [volume["secret"] for pod in pods.values() for volume in pod["spec"]["volumes"] if "secret" in volume]
    assert len(mounted) == 6
    for secret in mounted:
        assert {item["key"] for item in secret["items"]} <= made.one("Secret", secret["secretName"])["data"].keys()
    assert made.one("Secret", "supervisor-worker")["data"].keys() == {"worker.key", "password", "ca.crt"}


def test_a_run_that_stops_anywhere_is_finished_by_the_next_and_no_secret_changes(secured_kafka, tmp_path):
    root, seen = replace(secured_kafka.root, prefix="stops."), {}
    # Each run stops just after the next thing of a kind that it has made.
    for stop_at in ("keyring.json", "worker.key", "topics", "console/password", "user stops.supervisor-worker", "ACLs"):
        assert any(step.state == "made" and stop_at in step.what for step in setup(root, tmp_path).run())
        assert seen.items() <= (seen := files_in(tmp_path)).items()
    list(setup(root, tmp_path).run())
    assert seen.items() <= (seen := files_in(tmp_path)).items()

    again = setup(root, tmp_path)
    assert {step.state for step in again.run()} == {"kept"} and files_in(tmp_path) == seen
    ours = {acl for acl in read_acls(root) if acl.principal.startswith("User:stops.")}
    assert ours == set(needed_by_all(again.holders, root.names, 1))

    narrower = [step.what for step in setup(root, tmp_path, tenants=("acme",)).run() if step.state == "warning"]
    assert len(narrower) == 2 and files_in(tmp_path) == seen
    with pytest.raises(SupervisorError, match="directory of its own"):
        list(setup(replace(root, prefix="other."), tmp_path).run())

    # From another machine, it neither changes a user's password nor makes a second keyring for state in use.
    elsewhere = [step.state for step in setup(root, tmp_path / "elsewhere").run()]
    assert elsewhere.count("needed") == len(again.holders)
    assert examine(again.layout.connection(Holder.parse("admin", root.names))).ok
    produce(root, topics.CHANGELOG, b"{}", key=b"used")
    with pytest.raises(SupervisorError, match="would void every key"):
        list(setup(root, tmp_path / "third").run())


def test_credentials_that_only_the_provider_can_make_are_asked_for(secured_kafka, tmp_path, command):
    with TokenServer() as server:
        oauth = {"oauth_token_url": server.url, "oauth_client_secret": SECRET, "oauth_scope": "kafka"}
        root = Connection(
            secured_kafka.lapsing_broker, "asked.", ca_file=secured_kafka.root.ca_file, oauth_client_id="root", **oauth
        )
        words = ["setup", "--image=image", f"--policy={POLICY}", f"--out={tmp_path}", "--partitions=1"]
        first = command(root, *words, "--json")
        needed = [step["what"].split(",")[0] for step in json.loads(first.stdout)["steps"] if step["state"] == "needed"]
        assert (first.returncode, len(needed), (tmp_path / "values.yaml").exists()) == (1, 4, False)

        for folder in ("processor", "console", "worker", "executor-payments"):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / "password").write_text(SECRET)
        (tmp_path / "worker/username").write_text("agents\n")
        second = command(root, *words)
    assert second.returncode == 0 and "--role=worker=agents" in second.stdout, second.stderr
    assert {acl.resource.name for acl in read_acls(secured_kafka.root) if acl.principal == "User:agents"} >= {
        "asked.proposals"
    }
    assert "SUPERVISOR_KAFKA_OAUTH_CLIENT_ID: agents" in (tmp_path / "kubernetes/worker.yaml").read_text()


def test_no_role_gets_the_administrators_own_user_or_a_key_that_cannot_be_sealed_for(secured_kafka, tmp_path):
    root = replace(secured_kafka.root, prefix="refused.")
    with pytest.raises(SupervisorError, match=r"cannot be sealed for `\*-eu`"):
        list(setup(root, tmp_path, tenants=("*-eu",)).run())
    assert files_in(tmp_path) == {}

    (tmp_path / "worker").mkdir()
    (tmp_path / "worker/password").write_text(root.password)
    with pytest.raises(SupervisorError, match="who administers the cluster"):
        list(setup(root, tmp_path, "plain", roles=["worker=root"]).run())


def test_a_role_with_a_certificate_gets_its_acls_under_the_certificates_subject(secured_kafka, tmp_path):
    root = secured_kafka.as_certificate("broker", "certified.")
    for folder in ("processor", "console", "worker", "executor-payments"):
        (tmp_path / folder).mkdir()
        for name, file in zip(("user.crt", "user.key"), secured_kafka.authority.issue(f"own-{folder}"), strict=True):
            shutil.copy(file, tmp_path / folder / name)
    work = setup(root, tmp_path, "tls")
    assert "needed" not in {step.state for step in work.run()}
    worker = work.layout.connection(Holder.parse("worker", root.names))
    wait_until(lambda: any(acl.principal == "User:CN=own-worker" for acl in read_acls(root)))
    assert run(worker.partition_count(["proposals", "replies"])) == 1


def test_with_iam_each_pod_has_a_service_account_and_no_password(tmp_path):
    layout = Layout(tmp_path, Connection("127.0.0.1:9098", aws_region="eu-west-1"), "aws-msk-iam")
    processor = Holder.parse("processor", layout.admin.names)
    layout.keyring.write_text("{}")
    [values] = Manifests(layout.chart_values([processor], "image@sha256:" + "0" * 64, 1))
    [pod] = render(None, values | {"policy": "version: 1", "policyCheck": {"enabled": False}}).pods().values()
    made = Manifests(layout.manifests(processor))
    assert made.one("ServiceAccount", pod["spec"]["serviceAccountName"])
    assert made.one("Secret", "supervisor-processor")["data"].keys() == {"keyring.json"}


def test_an_iam_policy_has_the_rights_of_the_acls():
    def allowed(role):
        names = topics.Names("prod.")
        statements = json.loads(as_iam_policy(Holder.parse(role, names), names, 1, ARN))["Statement"]
        return {arn: {action.split(":")[1] for action in s["Action"]} for s in statements for arn in s["Resource"]}

    of = "arn:aws:kafka:eu-west-1:123456789012:{}/main/abcd-1/prod.{}".format
    assert allowed("executor:pay") == {
        ARN: {"Connect"},
        of("topic", "approved"): {"ReadData", "DescribeTopic"},
        of("topic", "outcomes"): {"WriteData", "DescribeTopic"},
        of("group", "pay"): {"AlterGroup", "DescribeGroup"},
    }
    for role in ("processor", "admin"):
        assert allowed(role)[of("transactional-id", "supervisor-0")] == {
            "AlterTransactionalId",
            "DescribeTransactionalId",
        }
        assert "WriteDataIdempotently" in allowed(role)[ARN]
