"""The chart and the fleet on a real kube-apiserver, which stores and validates them but runs no pod."""

import json
import os
from pathlib import Path

import pytest

from tests.helm.apiserver import api_server
from tests.helm.chart import CHART, EXAMPLES, render, render_fleet, succeeded, values_of
from tests.support.tools import require

MAKERS = {"production": "prometheus", "strimzi": "strimzi"}
# Everything that YAML, or a template, might be tempted to tidy.
AWKWARD = '\ufeff# {{ .Values }} \U0001f600 "é"\r\n---\nversion: 1 \nvars: {a: 0.10, b: 10_000, c: 1e21, d: no}\t\n\n'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


def install_crds(cluster, maker):
    file = Path(require("kube-apiserver")).parents[1] / "share/crds" / f"{maker}.yaml"
    if not file.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"scripts/install-kubernetes-tools has not made {file}")
    succeeded(cluster.kubectl("apply", "--server-side", "--filename", file))
    succeeded(cluster.kubectl("wait", "--for=condition=Established", "--timeout=120s", "--filename", file))


def helm(cluster, verb, namespace, example, values=None):
    options = ["--namespace", namespace, "--no-hooks", *values_of(example)]
    return cluster.helm(verb, "supervisor", CHART, *options, text=json.dumps(values or {}, ensure_ascii=False))


def in_namespace(manifests, namespace):
    return manifests.text.replace('namespace: "default"', f"namespace: {namespace}")


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_is_valid_and_restricted_and_installs_and_upgrades(cluster, example):
    if example in MAKERS:
        install_crds(cluster, MAKERS[example])
    namespace = cluster.restricted_namespace(example)
    validated = cluster.validate(namespace, in_namespace(render(example), namespace))  # the hooks too
    assert (validated.returncode, validated.stderr) == (0, "")

    installed = helm(cluster, "install", namespace, example)
    assert (installed.returncode, installed.stderr) == (0, "")
    before = cluster.get(namespace, "deployment/supervisor-processor")

    # A new policy arrives byte for byte, and restarts nothing.
    upgraded = helm(cluster, "upgrade", namespace, example, {"policy": AWKWARD, "processor": {"replicas": 4}})
    assert (upgraded.returncode, upgraded.stderr) == (0, "")
    after = cluster.get(namespace, "deployment/supervisor-processor")
    assert cluster.get(namespace, "configmap/supervisor-policy")["data"] == {"policy.yaml": AWKWARD}
    assert after["spec"]["replicas"] == 4 and after["spec"]["template"] == before["spec"]["template"]


def test_the_example_fleet_is_valid_and_restricted(cluster):
    validated = cluster.validate(cluster.restricted_namespace("fleet"), render_fleet().text)
    assert (validated.returncode, validated.stderr) == (0, "")


def test_every_way_of_extending_a_pod_is_valid(cluster):
    more = {
        "extraEnv": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}],
        "extraEnvFrom": [{"secretRef": {"name": "b"}}],
        "extraVolumes": [{"name": "c", "configMap": {"name": "c"}}],
        "extraVolumeMounts": [{"name": "c", "mountPath": "/c"}],
        "podAnnotations": {"d": "1"},
        "podLabels": {"e": "true", "app.kubernetes.io/component": "not-taken"},
        "nodeSelector": {"f": "f"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
        "priorityClassName": "g",
    }
    spread = [{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}]
    served = more | {"topologySpreadConstraints": spread, "maxUnavailable": "25%"}
    values = {
        "image": {"digest": "sha256:" + "0" * 64},
        "jobs": more,
        "processor": served,
        "executorDefaults": served,
        "console": served | {"sessionSecret": "h", "notifications": "version: 1\n", "oidc": {"audience": "i"}},
        "listenAddress": "::",
        "podSecurityContext": {"runAsUser": None, "runAsGroup": None, "fsGroup": None},
        "monitoring": {"serviceMonitor": {"enabled": False}, "prometheusRule": {"enabled": False}},
    }
    manifests = render("production", values, release="the-longest-name-that-helm-allows-for-a-release-is-53")
    validated = cluster.validate(cluster.restricted_namespace("more"), in_namespace(manifests, "more"))
    assert (validated.returncode, validated.stderr) == (0, "")
    for pod in manifests.pods().values():
        [container] = pod["spec"]["containers"]
        assert more["extraEnv"][0] in container["env"] and more["extraVolumes"][0] in pod["spec"]["volumes"]
        assert pod["spec"]["nodeSelector"] == {"f": "f"} and container["image"].endswith("stream@sha256:" + "0" * 64)


@pytest.mark.parametrize(
    ("example", "right", "wrong", "complaint"),
    [
        ("trial", "readinessProbe:", "readynessProbe:", "unknown field"),
        ("trial", "allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "PodSecurity"),
        ("strimzi", "type: transactionalId", "type: transactional-id", "Unsupported value"),
        ("production", "interval: 30s", "intervall: 30s", "unknown field"),
    ],
)
def test_the_validation_can_fail(cluster, example, right, wrong, complaint):
    if example in MAKERS:
        install_crds(cluster, MAKERS[example])
    namespace = cluster.restricted_namespace(f"wrong-{right.partition(':')[0].lower()}")
    spoilt = in_namespace(render(example), namespace).replace(right, wrong)
    validated = cluster.validate(namespace, spoilt)
    assert validated.returncode != 0 and complaint in validated.stderr


def test_strimzis_topics_keep_their_partition_count_and_outlive_the_release(cluster):
    install_crds(cluster, "strimzi")
    namespace = cluster.restricted_namespace("kept")
    succeeded(helm(cluster, "install", namespace, "strimzi"))

    refused = helm(cluster, "upgrade", namespace, "strimzi", {"topics": {"partitions": 24}})
    assert refused.returncode != 0 and "topics.partitions cannot change from 12" in refused.stderr

    succeeded(cluster.helm("uninstall", "supervisor", "--namespace", namespace))
    left = cluster.get(namespace, "kafkatopics,kafkausers,deployments")["items"]
    assert [item["kind"] for item in left] == ["KafkaTopic"] * 10
