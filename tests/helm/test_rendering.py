"""What the chart renders, and what it refuses to."""

import json
import re
from importlib.metadata import version

import pytest
from ruamel.yaml import YAML

from supervisor_stream.console.access import Access
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.tools.cluster.acls import as_strimzi, parse_holders
from supervisor_stream.tools.cluster.topics import FOREVER, settings_for
from tests.helm.chart import CHART, Manifests, render, render_fleet, succeeded, template, tool, values_of
from tests.support.manual import examples
from tests.support.tools import ROOT

load = YAML(typ="safe").load


@pytest.fixture(scope="module")
def production():
    return render("production")


def test_an_install_with_no_values_says_all_that_is_missing():
    refused = template(None)
    assert refused.returncode != 0
    assert re.findall(r"- (\S+) is not set", refused.stderr) == ["kafka.broker", "image.repository", "policy"]


@pytest.mark.parametrize(
    ("example", "values", "message"),
    [
        ("minimal", {"kafka": {"brokers": "kafka:9092"}}, "brokers"),
        ("minimal", {"procesor": {}}, "procesor"),
        ("minimal", {"processor": {"resources": {"limit": {}}}}, "limit"),
        ("minimal", {"kafka": {"broker": "kafka://kafka:9092"}}, "HOST:PORT with no scheme"),
        ("minimal", {"kafka": {"auth": "plain", "prefix": "Prod_"}}, "processor.kafkaSecret must be set"),
        ("minimal", {"policy": "policy.yaml"}, "use --set-file"),
        ("minimal", {"policy": {"version": 1}}, "string"),
        ("minimal", {"console": {"enabled": True}}, "console.oidc.issuer is not set"),
        ("minimal", {"ingress": {"enabled": True}}, "needs console.enabled"),
        ("production", {"console": {"notifications": "notifications.yaml"}}, "console.notifications is a file's name"),
        ("production", {"unsigned": True}, "console.sessionSecret is not set"),
        ("production", {"networkPolicy": {"consoleEgress": []}}, "could not reach its sign-in provider"),
        ("minimal", {"kafka": {"auth": "oauth"}}, "kafka.oauth.tokenUrl is not set"),
        ("minimal", {"kafka": {"auth": "aws-msk-iam"}}, "jobs.serviceAccountName is not set"),
        ("minimal", {"executors": {"pay": {"too": "http://a"}}}, "too"),
        ("minimal", {"executors": {"pay": {"service": {"image": "a"}}}}, "executors.pay.to is not set"),
        ("minimal", {"executors": {"pay": {"to": "http://a", "service": {"image": "a"}}}}, "startupProbe is not set"),
        ("production", {"executors": {"pay": {"to": "http://a"}}}, "executors.pay.egress is not set"),
        ("strimzi", {"kafka": {"auth": "none"}}, "scram-sha-512 or tls"),
        ("strimzi", {"strimzi": {"roles": ["worker=bots", "executor=bots"]}}, "has two roles"),
    ],
)
def test_a_wrong_value_is_refused_by_name(example, values, message):
    refused = template(example, values)
    assert refused.returncode != 0 and message in refused.stderr


def test_the_chart_passes_lint_and_has_the_packages_version():
    succeeded(tool("helm", "lint", "--strict", CHART, *values_of("production"), text="{}"))
    assert load(CHART / "Chart.yaml")["appVersion"] == version("supervisor-stream")


def test_every_value_has_a_comment_and_a_schema_entry():
    lines = (CHART / "values.yaml").read_text().splitlines()

    def check(values, schema, path):
        assert schema["additionalProperties"] is False, path
        assert values.keys() == schema["properties"].keys() - ({"global", "enabled"} if not path else set()), path
        for key, value in values.items():
            assert lines[values.lc.key(key)[0] - 1].lstrip().startswith("# "), f"{path}.{key} has no comment"
            if "properties" in schema["properties"][key]:
                check(value, schema["properties"][key], f"{path}.{key}")

    check(YAML().load("\n".join(lines)), json.loads((CHART / "values.schema.json").read_text()), "")


def test_each_pod_gets_only_its_own_secrets(production):
    def secrets(pod):
        [container] = pod["spec"]["containers"]
        mounted = {volume["secret"]["secretName"] for volume in pod["spec"]["volumes"] if "secret" in volume}
        return mounted | {v["valueFrom"]["secretKeyRef"]["name"] for v in container.get("env", []) if "valueFrom" in v}

    consoles_own = {"supervisor-console-key", "supervisor-oidc", "supervisor-slack"}
    assert not production.all("Secret")
    assert {name: secrets(pod) for name, pod in production.pods().items()} == {
        "supervisor-processor": {"kafka-ca", "prod.supervisor-processor", "supervisor-keyring"},
        "supervisor-console": {"kafka-ca", "prod.supervisor-console"} | consoles_own,
        "supervisor-topics": {"kafka-ca", "prod.supervisor-admin"},
        "supervisor-policy-check": set(),
        "supervisor-executor-orders": {"kafka-ca", "prod.supervisor-executor-orders", "supervisor-executor-orders"},
    }


def test_no_pod_can_write_its_root_or_is_given_a_token_or_service_links(production):
    for pod in (production.pods() | render_fleet().pods()).values():
        spec = pod["spec"]
        assert spec["enableServiceLinks"] is False and spec["automountServiceAccountToken"] is False
        for container in (*spec.get("initContainers", []), *spec["containers"]):
            assert container["securityContext"]["readOnlyRootFilesystem"] and container["resources"]["limits"]


def test_every_selector_picks_its_own_pods_and_no_others(production):
    for item in production.all("Service", "PodDisruptionBudget", "NetworkPolicy", "Deployment"):
        selector = item["spec"].get("selector") or item["spec"]["podSelector"]
        wanted = selector.get("matchLabels", selector).items()
        picked = [name for name, pod in production.pods().items() if wanted <= pod["metadata"]["labels"].items()]
        assert picked == [item["metadata"]["name"]], item["kind"]
    scraped = production.one("ServiceMonitor", "supervisor-processor")["spec"]["selector"]["matchLabels"]
    assert scraped.items() <= production.one("Service", "supervisor-processor")["metadata"]["labels"].items()


@examples("docs/kubernetes.md", values="startupProbe")
def test_an_executors_service_starts_first_gets_no_secret_and_cannot_be_reached(values):
    release = render("minimal", load(values))
    [service] = release.pods()["supervisor-executor-orders"]["spec"]["initContainers"]
    assert service["restartPolicy"] == "Always" and "volumeMounts" not in service
    closed = release.one("NetworkPolicy", "supervisor-executor-orders")["spec"]
    assert "Ingress" in closed["policyTypes"] and "ingress" not in closed


@pytest.mark.parametrize(
    ("kafka", "expected"),
    [
        (
            {"auth": "oauth", "oauth": {"tokenUrl": "https://id.test/token"}},
            {"oauth_client_id": "supervisor-processor"},
        ),
        ({"auth": "service-account-token", "oauth": {"audience": "kafka"}}, {"sasl_mechanism": "OAUTHBEARER"}),
        ({"auth": "aws-msk-iam", "awsRegion": "eu-west-1"}, {"sasl_mechanism": "AWS_MSK_IAM", "tls": True}),
    ],
)
def test_a_pod_can_sign_in_with_tokens(kafka, expected):
    values = {"kafka": kafka, "topics": {"create": False}, "processor": {"serviceAccountName": "own"}}
    pod = render("minimal", values).pods()["supervisor-processor"]["spec"]
    [container] = pod["containers"]
    connection = Connection.from_env(environ={variable["name"]: variable["value"] for variable in container["env"]})
    assert {name: getattr(connection, name) for name in expected} == expected and pod["serviceAccountName"] == "own"
    assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}


def test_the_console_gets_its_service_accounts_and_may_trust_addresses(production, tmp_path):
    more = {"oidc": {"trustEmail": True}, "serviceAccounts": [{"name": "deploy", "subject": "ci"}]}
    trusting = render("production", {"console": more})
    (tmp_path / "access").write_text(trusting.one("ConfigMap", "supervisor-console")["data"]["access.yaml"])
    assert Access.load(tmp_path / "access").service_with_subject("ci") == "service:deploy"
    assert "--oidc-trust-email" in trusting.text and "--oidc-trust-email" not in production.text


def test_the_fleets_workers_have_a_route_to_kafka_and_their_model_but_none_to_the_tools():
    fleet = render_fleet()

    def reachable(pod):
        labels = fleet.pods()[pod]["metadata"]["labels"].items()
        [policy] = [
            item["spec"]
            for item in fleet.all("NetworkPolicy")
            if item["spec"]["podSelector"]["matchLabels"].items() <= labels
        ]
        assert "Egress" in policy["policyTypes"] and all(rule["to"] for rule in policy["egress"])
        peers = [peer for rule in policy["egress"] for peer in rule["to"]]
        return {peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] for peer in peers}

    assert reachable("support") == {"kube-system", "kafka", "models"}
    assert reachable("payments") == {"kube-system", "kafka", "tools"}


def test_the_alerts_and_the_dashboard_are_embedded_unchanged(production):
    assert production.one("PrometheusRule", "supervisor-alerts")["spec"] == load(CHART / "files/alerts.yaml")
    [dashboard] = production.one("ConfigMap", "supervisor-dashboard")["data"].values()
    assert dashboard == (CHART / "files/dashboard.json").read_text()


def test_the_operations_guide_covers_every_alert():
    [group] = load(CHART / "files/alerts.yaml")["groups"]
    covered = re.findall(r"^### (Supervisor\w+)$", (ROOT / "docs/operations.md").read_text(), re.MULTILINE)
    assert sorted(covered) == sorted(rule["alert"] for rule in group["rules"])


@pytest.mark.parametrize("auth", ["scram-sha-512", "tls"])
def test_strimzis_users_have_exactly_the_rights_that_acls_prints(auth):
    def rights(manifests):
        return {
            (user["apiVersion"], user["metadata"]["name"], user["spec"]["authentication"]["type"], operation, resource)
            for user in manifests.all("KafkaUser")
            for rule in user["spec"]["authorization"]["acls"]
            for resource in [frozenset(rule["resource"].items())]
            for operation in rule["operations"]
        }

    others = ["worker=agents", "executor:payments", "executor", "halt", "auditor", "admin"]
    strimzi = {"enabled": True, "cluster": "main", "roles": others}
    rendered = render("production", {"strimzi": strimzi, "kafka": {"auth": auth}, "topics": {"partitions": 5}})

    names = topics.Names("prod.")
    holders = parse_holders(["processor", "console", "executor:orders", *others], names)
    if auth == "tls":
        holders = parse_holders([f"{holder.title}=CN={holder.user}" for holder in holders], names)
    assert rights(rendered) == rights(Manifests(as_strimzi(holders, names, 5, "main")))


@pytest.mark.parametrize(
    ("values", "replicas", "min_isr", "audit_ms"),
    [
        ({}, 3, 2, FOREVER),
        ({"replicas": 1, "auditRetention": "400d"}, 1, 1, 400 * 86_400_000),
        ({"replicas": 5, "auditRetention": "12h"}, 5, 2, 12 * 3_600_000),
    ],
)
def test_strimzis_topics_are_those_that_topics_create_makes(values, replicas, min_isr, audit_ms):
    rendered = render("strimzi", {"topics": values})
    assert "supervisor-topics" not in rendered.pods()
    assert {item["spec"].pop("topicName"): item["spec"] for item in rendered.all("KafkaTopic")} == {
        f"prod.{topic}": {"partitions": 12, "replicas": replicas, "config": settings_for(topic, min_isr, audit_ms)}
        for topic in topics.ALL
    }
