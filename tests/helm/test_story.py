"""The rendered manifests, run as processes on a broker with TLS, SCRAM and exactly the generated ACLs."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from supervisor_stream.protocol.keys import Keyring, save
from supervisor_stream.tools.cluster import rotation
from supervisor_stream.tools.cluster.acls import Holder
from supervisor_stream.tools.cluster.layout import Layout
from tests.console.issuer import SECRET, Issuer
from tests.console.receiver import Receiver
from tests.helm.chart import FLEET, Manifests, render, render_fleet
from tests.helm.node import Node
from tests.support.kafka import delete_topics, free_port, run, wait_until
from tests.support.programs import run as run_program
from tests.support.tools import require

POLICY = (FLEET / "policy.yaml").read_text()
MISSPELT = POLICY.replace("when: args.amount", "when: args.amout")
STRICTER = POLICY.replace("automatic_limit: 1000", "automatic_limit: 10")
BROKERS = "kafka-0.kafka:9093,kafka-1.kafka:9093,kafka-2.kafka:9093"


class Site:
    """What a platform team has before `helm install`: a Kafka with users, a sign-in provider, and Secrets."""

    def __init__(self, node, users, issuer, slack):
        self.node, self.issuer, self.slack, self.keyring = node, issuer, slack, Keyring.create()
        node.store("secret", "supervisor-slack", {"url": f"{slack.url}/finance"})
        self.users, self.authority = users, {"ca.crt": Path(users["admin"].ca_file).read_text()}
        node.store("secret", "kafka-ca", self.authority)
        node.store("secret", "supervisor-oidc", {"client-secret": SECRET})
        for user in users.values():
            node.store("secret", user.username, {"password": user.read_password()})
        self.store_keyring(self.keyring)
        self.store_keys()

    def store_keyring(self, keyring):
        self.keyring = keyring
        self._store("supervisor-keyring", "keyring.json", keyring)

    def store_keys(self):
        issue = self.keyring.issue
        self._store("supervisor-console-key", "console.key", issue("console"))
        self._store_for_the_fleet("worker", issue("worker", tenants=("acme",), names=("support-*",)))
        self._store_for_the_fleet("executor:payments", issue("executor", names=("payments",)))

    def _store_for_the_fleet(self, role, key):
        """What `setup` would write, for a user that exists."""
        user = self.users[role]
        layout = Layout(self.node.directory / "deploy", user, "scram-sha-512")
        holder = Holder.parse(role, user.names)
        layout.folder(holder).mkdir(parents=True, exist_ok=True)
        (layout.directory / "ca.crt").write_text(self.authority["ca.crt"])
        layout.credentials(holder)[0].write_text(user.read_password())
        save(key, layout.key(holder))
        self.node.apply(Manifests(layout.manifests(holder)))

    def _store(self, secret, name, key):
        self.node.store("secret", secret, {name: msgspec.json.encode(key).decode()})

    def release(self, policy, **more):
        values = {
            "policy": policy,
            "topics": {"partitions": 2},
            # The example's collector is not here.
            "processor": {"extraEnv": []},
            "console": {"oidc": {"issuer": self.issuer.url}},
        }
        return render("production", values | more)

    def curl(self, url, *options):
        return json.loads(run_program(require("curl"), "--silent", "--noproxy", "*", *options, self.node.rewrite(url)))

    def refund(self, id, amount, operation="call"):
        action = {"name": "refund", "args": {"customer": "c-9", "amount": amount}}
        plan = {"actions": [action]} if operation == "propose" else {"action": "refund", "args": action["args"]}
        request = json.dumps({"id": id, "timeout": 120, **plan})
        return self.curl(f"http://127.0.0.1:7400/v1/{operation}", "--json", request)

    def as_reviewer(self, path, *options):
        token = f"Authorization: Bearer {self.issuer.token('ana')}"
        return self.curl(f"http://127.0.0.1:8080/api/v1/{path}", "--header", token, *options)


@pytest.fixture
def site(secured_kafka, tmp_path):
    require("helm")
    users = secured_kafka.deploy(partitions=2, executors=["payments"], create=False)
    prefix = users["admin"].prefix
    # Rewriting must leave alone the real ports that a manifest has been given.
    with Issuer() as issuer, Receiver() as slack:
        kept = {url: url for url in (issuer.url, slack.url, secured_kafka.broker)}
        ports = {port: str(free_port()) for port in ("7400", "7401", "7402", "8080", "9400")}
        with Node(tmp_path, kept | {BROKERS: secured_kafka.broker, "prod.": prefix} | ports) as node:
            yield Site(node, users, issuer, slack), users
    delete_topics(secured_kafka.as_plain_user("root", prefix))


def replies_in(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith("{")]


@pytest.mark.timeout(600)
def test_r1_a_release_is_installed_supervises_a_fleet_is_upgraded_and_stops(site):
    site, users = site
    node = site.node

    # A policy that does not load stops the install before anything else is done.
    [check] = node.helm("pre-install", site.release(MISSPELT))
    assert check.process.returncode == 1
    assert re.search(r"policy\.yaml:\d+.*amout", check.output)

    release = site.release(POLICY)
    check, topics = node.helm("pre-install", release)
    assert (check.process.returncode, topics.process.returncode) == (0, 0), topics.output
    assert run(users["worker"].partition_count(["proposals"])) == 2

    fleet = render_fleet()
    node.apply(fleet)
    pods = release.pods() | fleet.pods()
    containers = {}
    for name in ("supervisor-processor", "supervisor-console", "payments"):
        containers |= node.start(name, pods[name])
    for container in containers.values():
        container.wait_until_passing()
    # Only now: a proposal that waits for the processor past its `decide_by` is blocked.
    containers |= node.start("support-0", pods["support"])
    containers["sidecar"].wait_until_passing()

    a_reviewer_lowers_the_agents_large_refund(site, containers)
    the_policy_changes_with_no_restart(site, containers["processor"])
    the_keys_rotate_with_no_restart(site, containers["processor"])

    for name, pod in (
        ("agent", "support"),
        ("sidecar", "support"),
        ("executor", "payments"),
        ("console", "supervisor-console"),
        ("processor", "supervisor-processor"),
    ):
        containers[name].process.terminate()
        grace_s = pods[pod]["spec"].get("terminationGracePeriodSeconds", 30)
        assert containers[name].process.wait(grace_s) == 0, containers[name].output


def a_reviewer_lowers_the_agents_large_refund(site, containers):
    [waiting] = wait_until(lambda: site.as_reviewer("escalations")["items"], 120, interval_s=0.3)
    assert (waiting["agent"], waiting["actions"][0]["args"]["amount"]) == ("support-0", 5000)
    assert b"https://supervisor.example.com/proposal?" in site.slack.taken("/finance", 1)[0].body
    plan = [{"name": action["name"], "args": action["args"]} for action in waiting["actions"]]
    plan[0]["args"]["amount"] = 800
    review = {"type": "review", "tenant": "acme", "proposal": waiting["id"], "digest": waiting["digest"]}
    answer = site.as_reviewer("commands", "--json", json.dumps(review | {"decision": "approve", "actions": plan}))
    assert answer["result"] == "applied"

    containers["agent"].wait_for("The ticket is closed.")
    small, escalated, reviewed = replies_in(containers["agent"].output)
    assert [reply["state"] for reply in (small, escalated, reviewed)] == ["succeeded", "escalated", "succeeded"]
    assert reviewed["edited"] and reviewed["results"][0]["result"] == {"refunded": 800}
    done = re.findall(r"^(?:Refunded|Emailed) .*", containers["executor"].output, re.MULTILINE)
    assert done == ["Refunded 19.99 to c-9", "Refunded 800 to c-9", "Emailed ana@example.com"]


def the_policy_changes_with_no_restart(site, processor):
    # A bad upgrade stops at its hook, which judged the new policy and not the installed one.
    [check] = site.node.helm("pre-upgrade", site.release(MISSPELT))
    assert check.process.returncode == 1

    # With the hooks skipped the file does change, and the processor keeps the last good policy.
    site.node.apply(site.release(MISSPELT).ordinary())
    processor.wait_for("The policy file was not loaded")
    assert processor.passes("readinessProbe") and site.refund("before", 50)["state"] == "succeeded"

    check, topics = site.node.helm("pre-upgrade", site.release(STRICTER))
    assert topics.process.returncode == 0 and "Nothing to do" in topics.output
    processor.wait_for("The policy was reloaded")
    assert site.refund("after", 50, "propose")["state"] == "escalated"


def the_keys_rotate_with_no_restart(site, processor):
    def give_the_processor(keyring):
        reloads = processor.output.count("The keyring was reloaded")
        site.store_keyring(keyring)
        wait_until(lambda: processor.output.count("The keyring was reloaded") > reloads, what="the keyring's reload")

    give_the_processor(rotation.rotate(site.keyring))
    site.store_keys()
    give_the_processor(rotation.promote(site.keyring))
    give_the_processor(rotation.retire(site.keyring, 1))
    assert site.refund("rotated", 5)["state"] == "succeeded"


def test_a_policy_that_fails_its_own_tests_is_not_installed(tmp_path):
    examples = FLEET.parent / "policies"
    policy, cases = ((examples / f"support-refunds{end}.yaml").read_text() for end in ("", ".test"))
    values = {"topics": {"create": False}, "policyCheck": {"tests": cases}}
    with Node(tmp_path, {}) as node:
        [passing] = node.helm("pre-install", render("minimal", values | {"policy": policy}))
        assert passing.process.returncode == 0, passing.output

        lax = policy.replace("then: escalate", "then: block")
        [failing] = node.helm("pre-upgrade", render("minimal", values | {"policy": lax}))
        assert failing.process.returncode == 1, failing.output
        assert node.data["configMap", "supervisor-policy"] == {"policy.yaml": policy}
