"""The benchmark still runs, and it refuses to time wrong verdicts. Nothing here asserts on speed."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart, report
from benchmarks.__main__ import run
from benchmarks.bench import Bench, Size
from benchmarks.processor import processor
from benchmarks.referee import Answer, Referee, Wrong, compare
from benchmarks.workload import POLICY, generated_calls

TINY = Size(rounds=1, backlog=300, seconds=0.2, remembered=100, retention_s=1, steady_per_s=10)


@pytest.fixture
def bench(kafka, tmp_path):
    return Bench(tmp_path, kafka, generated_calls(), TINY, contenders=["processor", "limit"], partitions=2)


def test_a_tiny_run_checks_all_four_verdicts_and_reports_its_figures(bench):
    run(bench, ["throughput", "core"])

    results = bench.results
    assert results.failures == []
    assert set(results.verdicts) == {"approve", "escalate", "revise", "block"}
    assert "at least 0.15 of the limit" in report.markdown(results)
    assert {"processor.per_s", "limit.cpu_us", "core.cpu_us"} <= json.loads(report.as_json(results))["figures"].keys()
    assert "supervisor-stream" in [element.text for element in ElementTree.fromstring(chart.svg(results))]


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
