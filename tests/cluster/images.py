"""Building images with buildah, with no container engine and no image registry."""

import shutil
import ssl
import subprocess
import sys
from pathlib import Path

from tests.support.tools import ROOT

RELEASE = "c064c1b"
BASE, PAUSE = "localhost/base:latest", "localhost/pause:latest"
CURRENT, PREVIOUS = (f"registry.example.com/supervisor-stream:{tag}" for tag in ("0.1.0", RELEASE))


def expect(holds: object, claim: str, seen: object = "", *, quietly: bool = False) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{seen}")
    if not quietly:
        print(f"ok: {claim}", flush=True)


class Buildah:
    """With storage of its own, and none of the kernel's overlay or network namespaces."""

    def __init__(self, directory: Path) -> None:
        # It would leave a lock in /etc/cni and, whatever its options, a cache in /var/lib.
        (settings := directory / "containers.conf").write_text(f'[network]\nnetwork_config_dir = "{directory}/net"\n')
        apart = ["env", f"CONTAINERS_CONF={settings}"]
        apart += ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /var/lib; exec "$@"', "sh"]
        self.command = [
            *apart,
            "buildah",
            "--storage-driver=vfs",
            f"--root={directory}/images",
            f"--runroot={directory}/run",
        ]

    def __call__(self, *words: object) -> str:
        done = subprocess.run([*self.command, *map(str, words)], stdout=subprocess.PIPE, text=True)
        expect(done.returncode == 0, f"`buildah {words[0]}` succeeds", done.stdout, quietly=True)
        return done.stdout.strip()

    def add_base(self, files: Path) -> None:
        scratch = self("from", "scratch")
        self("add", "--quiet", scratch, files.resolve(), "/")
        self("config", "--env=PATH=/usr/bin:/bin", scratch)
        self("commit", "--quiet", "--rm", scratch, BASE)

    def build(self, tree: Path, name: str) -> None:
        # A package mirror may have a private CA. The mount is no part of the image.
        authorities = ssl.get_default_verify_paths().cafile
        trust = [f"--volume={authorities}:/etc/ssl/certs/ca-certificates.crt:ro"] if authorities else []
        self(
            "build",
            "--quiet",
            "--isolation=chroot",
            "--pull-never",
            f"--build-arg=BASE={BASE}",
            *trust,
            f"--tag={name}",
            tree,
        )


def make_base(file: Path) -> Path:
    """Debian 12, with what the Dockerfile asks of a base, and curl for the example's agent."""
    packages = "--include=python3,python3-venv,libstdc++6,ca-certificates,curl"
    subprocess.run(["mmdebstrap", "--quiet", "--variant=essential", packages, "bookworm", file], check=True)
    return file


def make_images(directory: Path, scratch: Path) -> None:
    """Leave in `directory` an archive of each image, and the previous release's tree. What is there is kept."""
    if not (directory / "previous").exists():
        tree = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], stdout=subprocess.PIPE, check=True).stdout
        (scratch / "previous").mkdir()
        subprocess.run(["tar", "-x", "-C", scratch / "previous"], input=tree, check=True)
        shutil.move(scratch / "previous", directory)
    names = {"base": BASE, "pause": PAUSE, "previous": PREVIOUS, "current": CURRENT}
    if not (missing := [short for short in names if not (directory / f"{short}.image").exists()]):
        return
    buildah, files = Buildah(scratch), directory / "base.tar"
    buildah.add_base(files if files.exists() else make_base(files))
    for short in missing:
        if short == "pause":
            pause = buildah("from", "--pull-never", BASE)
            buildah("config", '--entrypoint=["sleep", "infinity"]', "--user=65535", pause)
            buildah("commit", "--quiet", "--rm", pause, PAUSE)
        elif short != "base":
            buildah.build(ROOT if short == "current" else directory / "previous", names[short])
        buildah("push", "--quiet", names[short], f"docker-archive:{scratch / short}.image:{names[short]}")
        shutil.move(scratch / f"{short}.image", directory)
        print(f"ok: the {short} image builds", flush=True)
    shutil.rmtree(scratch / "images")
