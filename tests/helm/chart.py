"""Rendering the chart and the example fleet."""

import json
import os
import subprocess

from ruamel.yaml import YAML

from tests.support.tools import ROOT, require

CHART = ROOT / "helm"
FLEET = ROOT / "examples/fleet"
EXAMPLES = sorted(path.name.removesuffix("-values.yaml") for path in (CHART / "ci").glob("*-values.yaml"))


def tool(name, *words, text=None, kubeconfig=os.devnull):
    """Run helm or kubectl, never with the configuration of a cluster that is not the test's own."""
    own = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
    home = {"HOME": os.path.dirname(kubeconfig)} if kubeconfig != os.devnull else {}
    command = [require(name), *map(str, words)]
    return subprocess.run(command, input=text, env=own | home, capture_output=True, text=True, timeout=240)


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def values_of(example):
    """Options for helm: an example's values, and then those on standard input."""
    return [*(["--values", CHART / f"ci/{example}-values.yaml"] if example else []), "--values", "-"]


def template(example, values=None, release="supervisor"):
    options = ["--kube-version=1.34.0", *values_of(example)]
    return tool("helm", "template", release, CHART, *options, text=json.dumps(values or {}, ensure_ascii=False))


def render(example, values=None, **options):
    return Manifests(succeeded(template(example, values, **options)))


def render_fleet():
    return Manifests(succeeded(tool("kubectl", "kustomize", FLEET)))


class Manifests(list):
    def __init__(self, text):
        super().__init__(document for document in YAML(typ="safe").load_all(text) if document)
        self.text = text

    def all(self, *kinds):
        return [item for item in self if item["kind"] in kinds]

    def one(self, kind, name):
        [found] = [item for item in self.all(kind) if item["metadata"]["name"] == name]
        return found

    def pods(self):
        workloads = self.all("Deployment", "StatefulSet", "Job")
        return {item["metadata"]["name"]: item["spec"]["template"] for item in workloads}

    def hooks(self, event):
        """In the order in which Helm creates them."""
        found = [item for item in self if event in _annotation(item, "hook").split(",")]
        return sorted(found, key=lambda item: int(_annotation(item, "hook-weight")))

    def ordinary(self):
        return [item for item in self if not _annotation(item, "hook")]


def _annotation(item, name):
    return item["metadata"].get("annotations", {}).get(f"helm.sh/{name}", "")
