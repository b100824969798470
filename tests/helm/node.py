"""Does with plain processes what a kubelet does with a pod's manifest.

A container gets its own command, only its own variables, and under a root of its own only the volumes that it mounts.
Paths are moved under that root, 0.0.0.0 becomes loopback, and the image is this checkout. Users, resource limits, the
read-only root and the network are not imitated.
"""

import itertools
import os
import re
import shutil
import sys
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.support.kafka import wait_until
from tests.support.programs import Background

_BIN = Path(sys.executable).parent
_numbers = itertools.count(1)


class Node(ExitStack):
    """`rewrites` replaces text in commands, variables and names, such as ports and the broker's address."""

    def __init__(self, directory, rewrites):
        super().__init__()
        self.directory, self.rewrites = directory, {"0.0.0.0": "127.0.0.1"} | rewrites
        self.data = {}
        """By kind and name: what the ConfigMaps and Secrets hold."""
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=60))
        self._volumes = {}

    def rewrite(self, text):
        return re.sub("|".join(map(re.escape, self.rewrites)), lambda found: self.rewrites[found[0]], str(text))

    def store(self, kind, name, data):
        """Create or change a `configMap` or a `secret`. The volumes that show it change too."""
        self.data[kind, self.rewrite(name)] = data
        for directory, volume in self._volumes.items():
            if any(source[:2] == (kind, self.rewrite(name)) for source in self._sources(volume)):
                self._project(directory, volume)

    def apply(self, manifests):
        for item in manifests:
            if item["kind"] == "ConfigMap":
                self.store("configMap", item["metadata"]["name"], item["data"])
            elif item["kind"] == "Secret":
                self.store(
                    "secret", item["metadata"]["name"], {k: b64decode(v).decode() for k, v in item["data"].items()}
                )

    def helm(self, event, manifests):
        """Run the hooks in order, and apply the release only if all succeed. Returns the jobs that ran."""
        jobs = []
        for hook in manifests.hooks(event):
            self.apply([hook])
            if hook["kind"] == "Job":
                [job] = self.start(hook["metadata"]["name"], hook["spec"]["template"]).values()
                jobs.append(job)
                if job.process.wait(hook["spec"]["activeDeadlineSeconds"]) != 0:
                    return jobs
        self.apply(manifests.ordinary())
        return jobs

    def start(self, name, template):
        """Start a pod's containers, each after the sidecars before it have started. Returns them by name."""
        pod, home = template["spec"], self.directory / f"{name}-{next(_numbers)}"
        for volume in pod["volumes"]:
            (directory := home / "volumes" / volume["name"]).mkdir(parents=True)
            if "emptyDir" not in volume:
                self._volumes[directory] = volume
                self._project(directory, volume)
        started = {}
        for spec in (*pod.get("initContainers", []), *pod["containers"]):
            started[spec["name"]] = container = self.enter_context(Container(self, name, home, spec))
            if spec.get("restartPolicy") == "Always":
                container.wait_until_passing("startupProbe")
        return started

    def _sources(self, volume):
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            [kind] = source.keys() & {"configMap", "secret"}
            about = source[kind]
            yield kind, self.rewrite(about.get("secretName") or about["name"]), about.get("items")

    def _project(self, directory, volume):
        """As the kubelet does it: no file changes, but the link `..data` is swapped and the old directory removed."""
        files = {}
        for kind, name, items in self._sources(volume):
            data = self.data[kind, name]
            files |= {item["path"]: data[item["key"]] for item in items} if items else data
        old = (directory / "..data").resolve()
        (new := directory / f"..{next(_numbers)}").mkdir()
        for name, text in files.items():
            (new / name).write_bytes(text.encode())
        (directory / "..data_tmp").symlink_to(new.name)
        (directory / "..data_tmp").replace(directory / "..data")
        for name in files:
            if not (directory / name).is_symlink():
                (directory / name).symlink_to(f"..data/{name}")
        if old.name != "..data":
            shutil.rmtree(old)


class Container(Background):
    def __init__(self, node, pod_name, home, spec):
        self.node, self.spec, self.root = node, spec, home / spec["name"]
        for mount in spec["volumeMounts"]:
            assert "subPath" not in mount, "a file that is mounted with subPath never changes"
            (point := self.root / mount["mountPath"].lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            point.symlink_to(home / "volumes" / mount["name"])
        variables = {}
        for source in spec.get("envFrom", []):
            variables |= node.data["configMap", source["configMapRef"]["name"]]
        variables |= {variable["name"]: self._value(variable, pod_name) for variable in spec.get("env", [])}
        own = [f"{name}={self._local(value)}" for name, value in variables.items()]
        image = [f"PATH={_BIN}:{os.environ['PATH']}", f"HOME={self.root}/tmp", f"TMPDIR={self.root}/tmp"]
        command = map(self._local, [*spec.get("command", ["supervisor-stream"]), *spec.get("args", [])])
        super().__init__("env", "-i", *image, "PYTHONUNBUFFERED=1", *own, *command, cwd=self.root)

    def _value(self, variable, pod_name):
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self.node.data["secret", secret["name"]][secret["key"]]
        assert source in ({}, {"fieldRef": {"fieldPath": "metadata.name"}})
        return pod_name if source else variable["value"]

    def _local(self, text):
        return re.sub(r"(^|=)(/(etc|app)/)", rf"\1{self.root}\2", self.node.rewrite(text))

    def url(self, port):
        named = {entry["name"]: entry["containerPort"] for entry in self.spec.get("ports", [])}
        return f"http://127.0.0.1:{self.node.rewrite(named.get(port, port))}"

    def passes(self, probe):
        get = self.spec[probe]["httpGet"]
        try:
            # The kubelet addresses a pod by its IP, which no server here knows as its own name.
            return self.node.http.get(self.url(get["port"]) + get["path"], headers={"Host": "pod"}).status_code == 200
        except httpx.TransportError:
            return False

    def wait_until_passing(self, *probes):
        """Those named, or else all that it has."""
        for probe in probes or [name for name in self.spec if name.endswith("Probe")]:
            wait_until(lambda p=probe: self.process.poll() is not None or self.passes(p), 180, interval_s=0.1)
            assert self.process.poll() is None, self.output
