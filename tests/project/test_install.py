"""The product as users get it: installed into a new environment, and run outside the checkout."""

import importlib.metadata
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import run
from tests.support.tools import ROOT, require


@pytest.fixture(scope="module")
def uv():
    return shutil.which("uv", path=Path(sys.executable).parent) or require("uv")


@pytest.fixture(scope="module")
def wheel(uv, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run(uv, "build", "--quiet", "--python", sys.executable, "--out-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def install(uv, directory, requirement, python=sys.executable):
    run(uv, "venv", "--quiet", "--python", python, directory / "venv")
    pins = ["--constraints", ROOT / "requirements/tested.txt"]
    run(uv, "pip", "install", "--quiet", "--python", directory / "venv/bin/python", *pins, requirement)
    return directory / "venv/bin"


@pytest.mark.broker
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(uv, wheel, tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    address = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    command = install(uv, tmp_path, f"supervisor-stream[dev] @ {address}") / "supervisor-stream"
    assert "refunded 800" in run(command, "demo", cwd=tmp_path)
    run(command, "init", cwd=tmp_path)
    run(command, "test", "policy.yaml", cwd=tmp_path)
    assert "backtest" in run(command, "--help", cwd=tmp_path)


def interpreter(uv, version):
    found = subprocess.run([uv, "python", "find", "--system", "--no-project", version], capture_output=True, text=True)
    candidates = [found.stdout.strip(), *map(str, Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))]
    return next(filter(None, candidates), None) or pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_plain_install_is_the_sdk_alone(uv, wheel, tmp_path, version, connection, start_processor):
    programs = install(uv, tmp_path, wheel, interpreter(uv, version))
    start_processor(connection, "version: 1\nactions: {add: {}}")
    (tmp_path / "use.py").write_text("""
import asyncio, importlib.util, importlib.resources
from supervisor_stream import Executor, Worker

assert importlib.util.find_spec("faust") is None
assert importlib.resources.files("supervisor_stream").joinpath("py.typed").is_file()
executor = Executor()
executor.action("add")(lambda grant: grant.args["a"] + grant.args["b"])

async def main():
    async with executor, Worker("agent") as worker:
        print((await worker.call("add", {"a": 0.1, "b": 0.2}, timeout=120)).result)

asyncio.run(main())
""")
    output = run(programs / "python", "use.py", cwd=tmp_path, env=connection.env() | {"SUPERVISOR_UNSIGNED": "true"})
    assert output.splitlines()[-1] == "0.3"
    assert "`server` extra" in run(programs / "supervisor-stream", "run", cwd=tmp_path, code=2)


def test_the_sdk_loads_nothing_of_the_servers_even_where_it_is_installed():
    """A program would otherwise pay for the import, and behave differently beside the server."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    servers = {canonicalize_name(Requirement(line).name) for line in extras["server"] + extras["testing"]}
    program = "import sys; from supervisor_stream import *; Worker, Executor; print(*sys.modules)"
    loaded = {module.partition(".")[0] for module in run(sys.executable, "-c", program).split()}
    owners = importlib.metadata.packages_distributions()
    # The first is ours. The SDK needs OpenTelemetry's API, which shares its namespace with the exporters.
    loaded -= {"supervisor_stream", "opentelemetry"}
    assert "aiokafka" in loaded
    assert {canonicalize_name(owner) for module in loaded for owner in owners.get(module, [])} & servers == set()
