"""The benchmark still runs, and it refuses to time wrong verdicts. Nothing here asserts on speed."""

import json
import shutil
import subprocess
import sysconfig
from xml.etree import ElementTree

import pytest

from benchmarks import chart, commits, report
from benchmarks.__main__ import run
from benchmarks.areas import AREAS
from benchmarks.bench import Bench, Size
from benchmarks.processor import processor
from benchmarks.referee import Answer, Referee, Wrong, compare
from benchmarks.results import Results
from benchmarks.workload import POLICY, generated_calls
from supervisor_stream import SupervisorError
from tests.support.tools import ROOT, require

TINY = Size(rounds=1, backlog=300, seconds=0.2, remembered=100, retention_s=1, steady_per_s=10)
BORROWING_SETUP = f"""#!/bin/sh -e
cd "$(dirname "$0")/.."
"$PYTHON" -m venv --without-pip .venv
printf '%s\\n' "$PWD" "{sysconfig.get_path("purelib")}" > "$(echo .venv/lib/*/site-packages)/borrowed.pth"
"""


@pytest.fixture
def bench(kafka, tmp_path):
    return Bench(tmp_path, kafka, generated_calls(), TINY, contenders=["processor", "limit"], partitions=2)


def test_a_tiny_run_checks_all_four_verdicts_and_reports_its_figures(bench):
    run(bench, ["throughput", "http", "core"])

    results = bench.results
    assert results.failures == []
    assert set(results.verdicts) == {"approve", "escalate", "revise", "block"}
    assert "at least 0.15 of the limit" in report.markdown(results)
    assert "p50 at most 3 ms more" in report.markdown(results)
    assert {"processor.per_s", "limit.cpu_us", "core.cpu_us"} <= json.loads(report.as_json(results))["figures"].keys()
    assert "supervisor-stream" in [element.text for element in ElementTree.fromstring(chart.svg(results))]


def test_another_commit_takes_turns_with_its_own_code(bench, tmp_path, monkeypatch):
    """This commit is today's code with a mark on it. It borrows our packages, so that nothing is downloaded."""
    repository, used = tmp_path / "repository", tmp_path / "used"
    shutil.copytree(
        ROOT / "supervisor_stream", repository / "supervisor_stream", ignore=shutil.ignore_patterns("*.pyc")
    )
    entry = repository / "supervisor_stream" / "__main__.py"
    entry.write_text(f"import sys\nprint(sys.argv[1], file=open({str(used)!r}, 'a'), flush=True)\n{entry.read_text()}")
    (setup := repository / "scripts" / "setup").parent.mkdir()
    setup.write_text(BORROWING_SETUP)
    setup.chmod(0o755)
    git = [require("git"), "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Mark it"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # as `scripts/benchmark` does

    other = commits.install("HEAD", repository)
    bench.contenders, bench.against, bench.results.commits = ["processor"], [other], [other.name]
    run(bench, ["throughput"])

    assert bench.results.failures == []
    assert used.read_text().split() == ["topics", "run"]
    assert f"at least 0.9 of {other.name}'s" in report.markdown(bench.results)
    with pytest.raises(SupervisorError, match="`v9` is not a commit"):
        commits.install("v9", repository)


def test_the_ratio_to_another_commit_is_taken_round_by_round():
    figures = {"processor.per_s": [800, 4_400, 8_500], "abc1234.per_s": [1_000, 4_000, 10_000]}
    text = report.markdown(Results(commits=["abc1234"], figures=figures))

    assert "| 0.85 (0.80 to 1.10) |" in text
    assert "| 0.85 times | **missed** |" in text


async def test_a_processor_that_is_too_lenient_gets_no_figure(bench):
    lenient = POLICY.replace("startsWith('External')", "startsWith('Nothing')")
    async with processor(bench, policy=lenient, referee=Referee(POLICY)) as contender:
        with pytest.raises(Wrong, match=r"should have had .*no-external-channels.* and had .*approve"):
            await contender.throughput()


@pytest.mark.parametrize("ids", ["a", "abb", "abc"], ids=["lost", "doubled", "unasked"])
def test_each_proposal_must_be_answered_exactly_once(ids):
    approve = Answer("approve")
    with pytest.raises(Wrong, match="answered 1 of 2 proposals wrongly"):
        compare("It", {"a": approve, "b": approve}, [(id, approve) for id in ids])


def test_the_profile_names_only_files_and_functions_that_exist():
    def exists(place):
        name, _, function = place.partition(":")
        path = ROOT / "supervisor_stream" / name
        return path.exists() and (not function or f"def {function}" in path.read_text(encoding="utf-8"))

    ours = [place for places in AREAS.values() for place in places.split() if not place.startswith("/")]
    assert [place for place in ours if not exists(place)] == []
