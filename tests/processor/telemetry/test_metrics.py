import asyncio
import random
import threading
import time

import pytest

from supervisor_stream.core import proposals
from supervisor_stream.processor.telemetry import PartitionStatus, Telemetry, catalog, counters, gauges
from supervisor_stream.protocol import topics
from tests.processor.telemetry.collector import plain
from tests.processor.telemetry.watched import POLICY, WatchedDesk, samples
from tests.support.desk import act

USED = "budget_used_ratio budget=daily partition=0"


def refund(amount):
    return act("refund", amount=amount)


def expect(desk, wanted):
    found = desk.scrape()
    assert {name: found.get(name) for name in wanted} == wanted
    assert found["telemetry_errors_total"] == 0


def test_a_reviewed_plan_counts_each_verdict_objection_and_outcome_once(watch):
    desk = watch(POLICY)
    plan = desk.propose(refund(5000), refund(2000), act("send_email"))
    desk.ask("status", plan)
    for _ in range(2):
        desk.review(plan, id="the-same-command")
    desk.report(plan, "succeeded")
    desk.report(plan, "succeeded")
    desk.report(plan, "failed", step=1)
    expect(
        desk,
        {
            "verdicts_total verdict=escalate": 1,
            "verdicts_total verdict=approve": 2,
            "verdicts_total verdict=block": 0,
            "findings_total mode=enforce rule=large verdict=escalate": 1,
            "findings_total mode=enforce rule=daily verdict=block": 0,
            "commands_total result=applied type=review": 1,
            "outcomes_total status=succeeded": 1,
            "outcomes_total status=failed": 1,
            "budget_charged_total budget=daily": 5000,
            USED: 0.5,
            "input_lag_records partition=0 topic=proposals": 7,
        },
    )


def test_a_shadow_rule_shows_what_it_would_have_done(watch):
    desk = watch(POLICY)
    desk.propose(refund(500))
    shadow = {"findings_total mode=shadow rule=round verdict=block": 1, "shadow_verdicts_total verdict=block": 1}
    expect(desk, shadow | {"verdicts_total verdict=approve": 1, "verdicts_total verdict=block": 0})


def test_caps_and_bugs_have_counters_of_their_own(watch, monkeypatch):
    desk = watch(POLICY)
    for _ in range(4):
        desk.propose(refund(2000))
    desk.errors_expected = True
    monkeypatch.setattr(proposals, "_judge", lambda *_: 1 / 0)
    desk.propose(refund(1))
    desk.send(topics.OUTCOMES, b"not json")
    invalid = "findings_total mode=enforce rule=input.invalid verdict=block"
    expect(desk, {"capacity_refusals_total": 1, "core_errors_total": 1, invalid: 1})


@pytest.mark.parametrize("restored", [False, True])
def test_gauges_are_the_same_whether_watched_throughout_or_restored(watch, restored):
    desk = watch(POLICY)
    desk.scrape()
    desk.reporting = not restored
    first, lost = desk.propose(refund(2000)), desk.propose(refund(900), tenant="other")
    desk.wait(minutes=10)
    desk.propose(refund(3000))
    desk.command("halt", agent="a")
    desk.command("halt", agent="b")
    desk.command("halt", tenant="*", action="send_email")
    desk.wait(seconds=30)
    if restored:
        desk.restart()
        desk.reporting = True
    expect(
        desk,
        {
            "open_escalations partition=0": 2,
            "oldest_escalation_age_seconds partition=0": 630,
            "unknown_steps partition=0": 1,
            "halts partition=0 scope=tenant": 2,
            "halts partition=0 scope=all": 1,
            USED: 0.09,
            f"policy_info hash={desk.engine.policy.hash} mode=enforce": 1,
        },
    )

    desk.review(first, "reject")
    desk.command("resolve", tenant="other", proposal=lost.id, step=0, status="failed")
    desk.command("resume", tenant="*", action="send_email")
    gone = {"unknown_steps partition=0": 0, "halts partition=0 scope=all": 0, USED: 0}
    expect(desk, gone | {"open_escalations partition=0": 1, "oldest_escalation_age_seconds partition=0": 30})


def test_a_halt_by_glob_and_a_forget_are_counted_and_a_recall_or_a_join_is_no_verdict(watch):
    desk = watch(POLICY)
    desk.propose(refund(10), tenant="acme-eu")
    desk.scrape()
    desk.command("halt", tenant="acme-*")
    desk.command("forget", memory="nothing")
    join = {"executor": "default", "group": "g", "partitions": [0]}
    desk.send("outcomes", {"id": "j", "step": 0, "status": "unknown", "join": join})
    assert desk.recalls and desk.joins
    expect(
        desk,
        {
            "halts partition=0 scope=all": 1,
            "commands_total result=refused type=forget": 1,
            "verdicts_total verdict=approve": 1,
            "outcomes_total status=unknown": 0,
            "telemetry_errors_total": 0,
        },
    )


def test_budget_use_follows_adjustments_and_the_window_with_no_traffic(watch):
    desk = watch(POLICY)
    desk.report(desk.propose(refund(1000)), "succeeded")
    desk.command("adjust", budget="daily", key=["support-7"], amount=10000, until=desk.time(hours=1))
    expect(desk, {USED: 0.05})
    desk.wait(hours=2)
    expect(desk, {USED: 0.1})
    desk.wait(hours=23, timers=False)
    expect(desk, {USED: 0})


def test_the_fullest_of_many_keys_is_found_as_they_fill_and_empty(watch, monkeypatch):
    monkeypatch.setattr(gauges, "MIN_PAUSE_SECONDS", 0)
    monkeypatch.setattr(gauges, "_PAUSE_PER_SECOND_SCANNED", 0)
    desk = watch(POLICY)
    desk.scrape()
    amounts = random.Random(7).sample(range(1, 500), 200)
    held = {amount: desk.propose(refund(amount), agent=f"a-{amount}") for amount in amounts}
    while held:
        expect(desk, {USED: max(held) / 10000})
        for amount in sorted(held)[-70:]:  # more than a shortlist holds
            desk.report(held.pop(amount), "failed")
    expect(desk, {USED: 0})


async def test_a_scrape_reads_one_slice_of_a_large_state_and_says_nothing_until_it_knows(watch, monkeypatch):
    monkeypatch.setattr(gauges, "SLICE_KEYS", 50)
    desk = watch(POLICY)
    for amount in range(400, 0, -1):
        desk.propose(refund(amount), agent=f"a-{amount}")
    desk.restart()
    reads, read = [], gauges._read
    monkeypatch.setattr(gauges, "_read", lambda *args: reads.append(1) or read(*args))

    assert USED not in desk.scrape()
    assert len(reads) == 50
    async with asyncio.timeout(30):
        while len(reads) < 400:
            await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    reads.clear()
    expect(desk, {USED: 0.04})
    assert len(reads) <= 2 * gauges.SHORTLIST_KEYS


def test_nothing_that_workers_send_makes_a_new_series(watch):
    desk = watch(POLICY)

    def crowd(numbers):
        for n in numbers:
            desk.propose(refund(1), tenant=f"t{n}", agent=f"a{n}", run=f"r{n}")
            desk.propose(act(f"made-up-{n}"), tenant=f"t{n}")
            desk.command(f"made-up-{n}", tenant=f"t{n}")
            desk.command("halt", tenant=f"t{n}")
        return desk.scrape().keys()

    assert crowd([0]) == crowd(range(1, 100))


def test_rules_that_keep_being_renamed_end_up_in_one_series(watch, monkeypatch):
    monkeypatch.setattr(counters, "MAX_SERIES", 5)
    desk = watch(POLICY)
    for n in range(10):
        desk.load(f"actions: {{a: {{}}}}\nrules: [{{id: rule-{n}, when: 'true', then: block}}]")
        desk.propose(act("a"))
    expect(desk, {"findings_total mode=enforce rule=(other) verdict=block": 8})


def test_latency_runs_from_the_kafka_timestamp_and_survives_wrong_clocks(monkeypatch):
    now_ms = 1_800_000_000_000
    monkeypatch.setattr(time, "time_ns", lambda: now_ms * 1_000_000)
    telemetry = Telemetry(list)
    telemetry.committed(0, [], dict(enumerate([now_ms - 10, now_ms - 11, now_ms - 120_000, now_ms + 5_000, -1])))
    found = samples(telemetry.render()[1].decode())
    buckets = [found[f"verdict_latency_seconds_bucket le={le}"] for le in ("0.002", "0.01", "0.025", "60.0", "+Inf")]
    assert (buckets, found["verdict_latency_seconds_sum"]) == ([1, 2, 3, 3, 4], 120.021)


def test_restores_failures_and_reloads_are_reported_and_a_revoked_partition_is_not():
    assigned = [PartitionStatus(3, False, {}, None)]
    telemetry = Telemetry(lambda: assigned)
    telemetry.restored(3, 1.5, 40)
    telemetry.transaction_failed(3)
    telemetry.reloaded("policy", False)
    wanted = {
        "restores_total": 1,
        "restored_keys_total": 40,
        "last_restore_seconds partition=3": 1.5,
        "partition_open partition=3": 0,
        "transaction_failures_total partition=3": 1,
        "reloads_total result=failed what=policy": 1,
        "last_reload_ok what=policy": 0,
        "last_reload_ok what=keyring": 1,
    }
    assert wanted.items() <= samples(telemetry.render()[1].decode()).items()
    assigned.clear()
    telemetry.reloaded("policy", True)
    found = samples(telemetry.render()[1].decode())
    assert [name for name in found if "partition=3" in name] == ["transaction_failures_total partition=3"]
    assert found["last_reload_ok what=policy"] == 1


def test_a_failure_in_telemetry_is_counted_and_never_raised():
    telemetry = Telemetry(lambda: 1 / 0)
    telemetry.committed(0, [object()], {})
    assert samples(telemetry.render()[1].decode())["telemetry_errors_total"] == 2


@pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)
async def test_otlp_carries_the_same_metrics_and_reads_them_on_the_processors_loop(watch, collector, monkeypatch):
    threads, status = set(), WatchedDesk.status
    monkeypatch.setattr(WatchedDesk, "status", lambda desk: threads.add(threading.current_thread()) or status(desk))
    desk = watch(POLICY, **collector.environment, OTEL_METRIC_EXPORT_INTERVAL="50", OTEL_TRACES_EXPORTER="none")
    desk.propose(refund(2000))
    desk.telemetry.committed(0, [], {0: desk.now_ms - 30_000})
    async with asyncio.timeout(30):
        while not collector.metrics:
            await asyncio.sleep(0.02)

    assert threads == {threading.current_thread()}
    assert not collector.spans
    sent = collector.metrics
    (latency,) = sent.pop(catalog.LATENCY.name).histogram.data_points
    assert (latency.count, latency.bucket_counts[-2], latency.explicit_bounds[-1]) == (1, 1, 60)
    points = {
        " ".join([name.removeprefix("supervisor_"), *(f"{k}={v}" for k, v in sorted(plain(p.attributes).items()))]): (
            p.as_double
        )
        for name, metric in sent.items()
        for p in (metric.sum if name.endswith("_total") else metric.gauge).data_points
    }
    assert points == {k: v for k, v in desk.scrape().items() if not k.startswith(("process_", "verdict_latency"))}


async def test_shutdown_sends_the_last_numbers(watch, collector, monkeypatch):
    monkeypatch.setattr("supervisor_stream.processor.telemetry.reporter.SHUTDOWN_SECONDS", 30)
    desk = watch(POLICY, **collector.environment | {"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    desk.propose(refund(1))
    desk.telemetry.shutdown()
    assert sum(point.as_double for point in collector.metrics["supervisor_verdicts_total"].sum.data_points) == 1
    assert len(collector.spans) == 1
