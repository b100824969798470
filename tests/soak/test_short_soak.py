"""The soak's short form, run as a user would run it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "soak"


def soak(*options):
    environment = os.environ | {"PYTHON": sys.executable}
    return subprocess.run([SCRIPT, *options], env=environment, capture_output=True, text=True, check=False)


@pytest.mark.broker
@pytest.mark.timeout(900)
def test_nothing_is_lost_or_doubled_through_faults_on_three_brokers(tmp_path):
    size = ["--faults=9", "--proposals=5000", "--rate=300", "--minutes=8"]
    done = soak("--seed=1", *size, f"--directory={tmp_path / 'soak'}", "--json")

    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert result["violations"] == {}
    # In the other lanes, a fault that misses is replaced by one of another kind.
    assert {"executor killed", "worker killed", "policy files staggered", "clocks jumped"} <= result["faults"].keys()
    assert {"handlers hung", "halt under load", "old export restored"} <= result["faults"].keys()
    assert any("group deleted" in name for name in result["faults"])
    assert sum(result["faults"].values()) >= 15
    assert result["figures"]["proposals"] >= 5000
    # A run that approved nothing, or never reached a limit, would pass without showing anything.
    assert result["figures"]["actions run"] > 0
    assert result["figures"]["budgets used up"] > 0
    assert result["figures"]["grants recalled in time"] > 0
    for figure in ("refunds granted", "blocked by per-order", "results in parts", "calls with secrets"):
        assert result["figures"][figure] > 0
    assert all(result["figures"][figure] > 0 for figure in ("spend compared", "steps resolved", "adjustments"))


def test_a_directory_that_exists_is_left_alone(tmp_path):
    done = soak(f"--directory={tmp_path}")
    assert done.returncode == 2
    assert f"{tmp_path} already exists" in done.stderr
    assert list(tmp_path.iterdir()) == []
