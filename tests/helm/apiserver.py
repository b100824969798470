"""A real kube-apiserver and its etcd, by default on loopback. Nothing here runs the pods that it is given."""

import json
import secrets
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.helm.chart import succeeded, tool
from tests.support.kafka import free_port, wait_until
from tests.support.kafka_certificates import Authority
from tests.support.programs import Background
from tests.support.tools import require


class Cluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def kubectl(self, *words, text=None):
        return tool("kubectl", *words, text=text, kubeconfig=self.kubeconfig)

    def helm(self, *words, text=None):
        return tool("helm", *words, text=text, kubeconfig=self.kubeconfig)

    def get(self, namespace, *what):
        return json.loads(succeeded(self.kubectl("get", "--namespace", namespace, "--output=json", *what)))

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        succeeded(self.kubectl("create", "--filename=-", text=json.dumps(namespace)))
        return name

    def validate(self, namespace, text):
        """Helm lets a misspelt field and a privileged pod through. This does not."""
        strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", "--namespace", namespace, *strictly, "--filename=-", text=text)


@contextmanager
def api_server(directory: Path, host="127.0.0.1"):
    programs = {name: require(name) for name in ("etcd", "kube-apiserver", "kubectl", "helm")}
    store, peers = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    port, token = free_port(), secrets.token_hex(16)
    authority = Authority(directory / "certificates")
    certificate, key = authority.issue("kube-apiserver", host)
    (directory / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    etcd = {
        "data-dir": directory / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    apiserver = {
        "etcd-servers": store,
        "bind-address": host,
        "advertise-address": host,
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": directory / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://{host}:{port}",
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.96.0.0/24",
        "endpoint-reconciler-type": "none",
        "kubelet-preferred-address-types": "InternalIP",
    }
    server = {"server": f"https://{host}:{port}", "certificate-authority": str(authority.ca_file)}
    configuration = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    cluster = Cluster(directory / "kubeconfig")
    cluster.kubeconfig.touch(0o600)
    cluster.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **configuration}))
    with ExitStack() as running:
        for name, options in (("etcd", etcd), ("kube-apiserver", apiserver)):
            words = [f"--{option}={value}" for option, value in options.items()]
            last = running.enter_context(Background(programs[name], *words))
            running.callback(_kill, last.process)

        def ready():
            assert last.process.poll() is None, last.output
            return cluster.kubectl("get", "--raw=/readyz").returncode == 0

        wait_until(ready, 180, what="kube-apiserver to be ready", interval_s=0.5)
        yield cluster


def _kill(process):
    """Their clean stops take seconds, and nothing that they hold is wanted."""
    if process.poll() is None:
        process.kill()
        process.wait()
