"""Follow docs/kubernetes.md on a one-node Kubernetes, and disturb the deployment under load.

Run it as root. The node has its own network, mounts and processes, which end with it, and its files and control groups
are removed. Only the images' builds use the network.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from supervisor_stream.tools.dev.kafka import classpath
from tests.cluster.images import expect, make_images
from tests.cluster.node import Node
from tests.cluster.stories import STORIES
from tests.support.tools import ROOT

PROGRAMS = {
    "Debian has it": "buildah mmdebstrap containerd ctr runc iptables ip unshare /usr/lib/cni/bridge",
    "scripts/install-kubernetes-tools has it": "kubelet kube-proxy kube-apiserver etcd helm kubectl",
    "conda-forge has it": "coredns",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-cluster", description=__doc__)
    parser.add_argument("--only", choices=list(STORIES), help="play one story")
    parser.add_argument("--images", type=Path, metavar="DIR", help="keep the images here, and use those that are")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="copy every log here at the end")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    if options.inside:
        return inside(options)
    expect(os.geteuid() == 0, "this is run as root", quietly=True)
    for hint, programs in PROGRAMS.items():
        for program in programs.split():
            expect(shutil.which(program), f"`{program}` is installed", hint, quietly=True)
    with tempfile.TemporaryDirectory(prefix="check-cluster-") as name:
        (directory := Path(name)).chmod(0o755)
        (images := (options.images or directory / "kept").resolve()).mkdir(parents=True, exist_ok=True)
        make_images(images, directory)
        return outside(directory, [*sys.argv[1:], f"--images={images}", f"--inside={directory}"])


def outside(directory: Path, arguments: list[str]) -> None:
    cgroups = [own / directory.name for own in own_cgroups().values()]
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    kept |= {"PATH": f"{Path(sys.executable).parent}:{kept['PATH']}", "KAFKA_JARS": classpath()}
    # Pods' control groups go under our own, so whatever limits this process limits them.
    binds = "".join(f"mount --bind {own} {place};" for place, own in own_cgroups().items())
    unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"]
    unshare += ["--mount-proc", "sh", "-ec", f'{binds} exec "$@"', "sh"]
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
        done = subprocess.run([*unshare, sys.executable, "-m", "tests.cluster", *arguments], env=kept, cwd=ROOT)
    finally:
        _remove(cgroups)
    sys.exit(done.returncode)


def own_cgroups() -> dict[str, Path]:
    """This process's group in each hierarchy, by where that is mounted."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        place: Path(place + path)
        for _, place, kind, options, *_ in map(str.split, Path("/proc/mounts").read_text().splitlines())
        for controllers, path in paths.items()
        if kind == ("cgroup" if controllers else "cgroup2") and controllers.split(",")[0] in ("", *options.split(","))
    }


def _remove(cgroups: list[Path]) -> None:
    """A control group can go only once its processes have, which takes the kernel a moment."""
    deadline = time.monotonic() + 60
    while (left := [cgroup for cgroup in cgroups if cgroup.exists()]) and time.monotonic() < deadline:
        for folder, _, _ in (found for cgroup in left for found in os.walk(cgroup, topdown=False)):
            with suppress(OSError):
                os.rmdir(folder)
        time.sleep(0.2)
    expect(not left, "no control group is left", left)


def inside(options: argparse.Namespace) -> None:
    failure = None
    with Node(options.inside, options.inside.name) as node:
        try:
            node.start(sorted(options.images.glob("*.image")))
            print("ok: the node, its DNS and Kafka are up", flush=True)
            for name, story in STORIES.items():
                if options.only in (None, name):
                    story(node, options.images / "previous")
        except BaseException as error:
            # Raised only once the node has stopped, or the API server's whole log would be printed over it.
            failure = error
            print(node.report(), flush=True)
        finally:
            if options.logs:
                options.logs.mkdir(parents=True, exist_ok=True)
                for file in (*node.directory.glob("*.log"), *Path("/var/log").glob("kept/*")):
                    shutil.copy(file, options.logs)
    if failure:
        raise failure


if __name__ == "__main__":
    main()
