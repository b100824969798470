"""A one-node Kubernetes with Services, DNS and a Kafka pod. It runs inside namespaces that end with this process."""

import json
import os
import secrets
import shutil
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.tools.dev import kafka as local
from tests.cluster.images import BASE, PAUSE, expect
from tests.helm.apiserver import api_server
from tests.support.kafka import wait_until
from tests.support.kafka_certificates import Authority

ADDRESS, PODS = "10.244.0.1", "10.244.0.0/24"
BROKER = "kafka-0.kafka:9093"
_DNS, _KAFKA = "10.96.0.10", "10.96.0.20"
_RUNTIME = "/run/containerd/containerd.sock"
# The kubelet sets these unless they already read so, and they are the whole machine's.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


class Node(ExitStack):
    def __init__(self, directory, cgroup):
        super().__init__()
        self.directory, self._cgroup = directory, cgroup
        self.authority = Authority(directory / "certificates")
        self.enforces_policies = bool(shutil.which("kube-router"))
        self.logs = Path("/var/log/kept")

    def start(self, images):
        self._isolate()
        self.kubeconfig = self.enter_context(api_server(self.directory / "api", ADDRESS)).kubeconfig
        os.environ |= {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.directory)}
        self._start_runtime(images)
        self._start_kubernetes()
        self._start_dns()
        self.admin = self._start_kafka()
        threading.Thread(target=self._keep_logs, daemon=True).start()

    def run(self, script, *, code=0, env=None, cwd=None, text=None):
        """What a shell's script printed. With `code=None`, its status instead."""
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            env=os.environ | (env or {}),
            cwd=cwd or self.directory,
            input=text or "",
            capture_output=True,
            text=True,
            timeout=1_200,
        )
        if code is None:
            return done.returncode
        expect(done.returncode == code, f"`{script}` exits {code}", done.stdout + done.stderr, quietly=True)
        return done.stdout

    def apply(self, namespace, *resources):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": resources})
        self.run(f"kubectl apply --namespace {namespace} --filename -", text=listed)

    def get(self, namespace, what):
        return json.loads(self.run(f"kubectl get --namespace {namespace} --output json {what}"))

    def printed(self, namespace, container):
        """The lines of every container of that name that has run in the namespace."""
        self._link_logs()
        files = sorted(self.logs.glob(f"{namespace}_*+{container}+*"))
        return [line.split(" ", 3)[-1] for file in files for line in file.read_text().splitlines()]

    def report(self):
        return subprocess.run(
            "kubectl get pods -A -o wide; kubectl get events -A --field-selector type=Warning | tail -n 30",
            shell=True,
            capture_output=True,
            text=True,
        ).stdout

    def _isolate(self):
        expect(os.getpid() == 1, "this runs in namespaces of its own", quietly=True)
        hosts, resolver = self.directory / "hosts", self.directory / "resolv.conf"
        hosts.write_text(f"127.0.0.1 localhost\n{ADDRESS} node\n{_KAFKA} {BROKER.partition(':')[0]}\n")
        resolver.write_text(f"nameserver {_DNS}\n")
        self.run(f"""
            hostname node
            mount --bind {hosts} /etc/hosts; mount --bind {resolver} /etc/resolv.conf
            for place in /run /var/log /var/lib; do mount -t tmpfs tmpfs $place; done
            for part in kernel vm fs; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
            mount --make-rshared /
            ip link set lo up
            ip link add cni0 type bridge; ip address add {ADDRESS}/24 dev cni0; ip link set cni0 up promisc on
            ip route add default dev cni0
            echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables
        """)
        for setting, value in _KERNEL_SETTINGS.items():
            (file := self.directory / setting.replace("/", ".")).write_text(f"{value}\n")
            self.run(f"mount --bind {file} /proc/sys/{setting}")
        self.logs.mkdir()

    def _spawn(self, program, *words):
        with (self.directory / f"{program}.log").open("w") as log:
            self.callback(subprocess.Popen([program, *map(str, words)], stdout=log, stderr=log).kill)

    def _write(self, name, document):
        (file := self.directory / name).parent.mkdir(exist_ok=True)
        file.write_text(document if isinstance(document, str) else json.dumps(document))
        return file

    def _start_runtime(self, images):
        addresses = {"type": "host-local", "subnet": PODS, "gateway": ADDRESS, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
        self._write("cni/bridge.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        settings = f"""
            version = 2
            root = "{self.directory}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            disable_apparmor = true
            restrict_oom_score_adj = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{self.directory}/cni"}}
        """
        self._spawn("containerd", "--config", self._write("containerd.toml", settings))
        wait_until(Path(_RUNTIME).exists, what="containerd")
        for archive in images:
            self.run(f"ctr --namespace k8s.io images import {archive}")
        # The example's agent needs only a shell and curl.
        self.run(f"ctr --namespace k8s.io images tag {BASE} docker.io/curlimages/curl:8.11.1")

    def _start_kubernetes(self):
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{_RUNTIME}",
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self._cgroup}",
            "clusterDNS": [_DNS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "evictionHard": {"memory.available": "10Mi"},
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            # A changed ConfigMap arrives within this, and not within a minute.
            "syncFrequency": "10s",
        }
        shared = f"--kubeconfig={self.kubeconfig}"
        for program in ("kube-controller-manager", "kube-scheduler"):
            self._spawn(program, shared, "--leader-elect=false", "--secure-port=0")
        self._spawn("kubelet", shared, f"--node-ip={ADDRESS}", f"--config={self._write('kubelet.json', kubelet)}")
        # These leave the machine's connection tracking as it is.
        untouched = ("max-per-core=0", "tcp-timeout-established=0", "tcp-timeout-close-wait=0")
        self._spawn("kube-proxy", shared, "--oom-score-adj=0", *(f"--conntrack-{option}" for option in untouched))
        ready = "kubectl wait --for=condition=Ready node/node --timeout=10s && kubectl get serviceaccount default"
        wait_until(lambda: self.run(ready, code=None) == 0, 300, what="the node", interval_s=2)
        if self.enforces_policies:
            only_policies = ("--run-router=false", "--run-service-proxy=false", "--enable-cni=false")
            self._spawn("kube-router", shared, *only_policies, "--service-cluster-ip-range=10.96.0.0/24")

    def _serve(self, namespace, name, address, ports, command, folders, cpu="1m"):
        """A program of this machine's, in a pod behind a Service."""
        volumes = {f"folder-{number}": str(folder) for number, folder in enumerate(folders)}
        container = {"name": "main", "image": BASE, "imagePullPolicy": "Never", "command": list(map(str, command))}
        container["volumeMounts"] = [{"name": volume, "mountPath": path} for volume, path in volumes.items()]
        container["readinessProbe"] = {"tcpSocket": {"port": ports[0]["port"]}, "periodSeconds": 2}
        container["resources"] = {"requests": {"cpu": cpu}}
        pod = {"containers": [container], "automountServiceAccountToken": False}
        pod["volumes"] = [{"name": volume, "hostPath": {"path": path}} for volume, path in volumes.items()]
        metadata = {"name": name, "labels": {"k8s-app": name}}
        service = {"clusterIP": address, "selector": metadata["labels"], "ports": ports}
        self.run(f"kubectl wait --namespace {namespace} --for=create serviceaccount/default --timeout=120s")
        self.apply(
            namespace,
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        )
        self.run(f"kubectl wait --namespace {namespace} --for=condition=Ready pod/{name} --timeout=180s")

    def _start_dns(self):
        program = Path(shutil.which("coredns")).resolve()
        file = self._write(
            "api/Corefile", f".:53 {{\n kubernetes cluster.local {{\n kubeconfig {self.kubeconfig} test\n}}\n}}\n"
        )
        ports = [{"name": protocol.lower(), "port": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]
        self._serve("kube-system", "kube-dns", _DNS, ports, [program, "-conf", file], [program.parent, file.parent])

    def _start_kafka(self):
        """With TLS, SCRAM and ACLs. Returns its administrator's connection."""
        home, password, (host, port) = self.directory / "kafka", secrets.token_hex(16), BROKER.split(":")
        identity = "".join(Path(file).read_text() for file in self.authority.issue("broker", host))
        settings = local._PROPERTIES | {
            "node.id": 1,
            "log.dirs": home / "data",
            "listeners": f"CLIENT://:{port},PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9091",
            "advertised.listeners": f"CLIENT://{BROKER},PLAINTEXT://127.0.0.1:9092",
            "listener.security.protocol.map": "CLIENT:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": "1@127.0.0.1:9091",
            "broker.session.timeout.ms": 60_000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._write("kafka/keystore.pem", identity),
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.client.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # Only the node itself is anonymous, on its pod's loopback.
            "super.users": "User:root;User:ANONYMOUS",
        }
        file = self._write("kafka/server.properties", "".join(f"{key}={value}\n" for key, value in settings.items()))
        java = local.java_command(jars := os.environ["KAFKA_JARS"])
        root = f"--add-scram=SCRAM-SHA-512=[name=root,password={password}]"
        formatting = ["kafka.tools.StorageTool", "format", "-t", local._CLUSTER_ID, "-c", file, root]
        subprocess.run([*java, *formatting], check=True, capture_output=True)
        self.run("kubectl create namespace kafka")
        folders = [home, local.java().parents[1], os.path.commonpath(jars.split(os.pathsep))]
        self._serve("kafka", "kafka-0", _KAFKA, [{"port": int(port)}], [*java, "kafka.Kafka", file], folders, "100m")
        return Connection(BROKER, ca_file=self.authority.ca_file, username="root", password=password)

    def _keep_logs(self):
        while not threading.Event().wait(0.5):
            self._link_logs()

    def _link_logs(self):
        """The kubelet deletes a pod's logs with it."""
        for file in Path("/var/log/pods").glob("*/*/*.log"):
            with suppress(OSError):
                os.link(file, self.logs / "+".join(file.parts[-3:]))
