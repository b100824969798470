import json
import logging
import random
import time

import pytest
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from supervisor_stream.processor.telemetry import Telemetry
from supervisor_stream.processor.telemetry.traces import Sampler, is_sampled
from supervisor_stream.protocol import topics
from supervisor_stream.service.logs import JsonFormatter
from tests.processor.telemetry.watched import POLICY
from tests.support.desk import Desk, act
from tests.support.kafka import wait_until

CARD = "4111-1111-hunter2"
TRACE, WORKER_SPAN = "ab" * 16, "cd" * 8


def refund(amount):
    return act("refund", amount=amount, customer="c-9", card=CARD)


def from_worker(desk, amount, flags="01", trace=TRACE):
    headers = [("traceparent", f"00-{trace}-{WORKER_SPAN}-{flags}".encode())]
    return desk.send(topics.PROPOSALS, desk.proposal(refund(amount)), headers)


def spans(collector, count):
    wait_until(lambda: len(collector.spans) >= count, 30, interval_s=0.01)
    assert len(collector.spans) == count
    return collector.spans


def sampled(desk):
    return [record for record in desk.audit if record.traceparent and is_sampled(record.traceparent)]


@pytest.mark.parametrize("environment", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_tracing_can_be_turned_off_beside_an_endpoint(watch, collector, environment):
    assert watch(POLICY, **collector.environment, **environment).telemetry.tracer is None


def test_with_no_endpoint_there_is_no_tracer_and_a_workers_trace_still_reaches_the_executor(watch):
    desk = watch(POLICY)
    assert desk.telemetry.tracer is None
    from_worker(desk, 10)
    (grant,) = [output for output in desk.outputs if output.topic == topics.APPROVED]
    assert dict(grant.headers)["traceparent"].decode() == f"00-{TRACE}-{WORKER_SPAN}-01"


@pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)
def test_a_review_hours_and_a_restart_later_continues_the_workers_trace(watch, collector):
    desk = watch(POLICY, **collector.environment, OTEL_SERVICE_NAME="judge", OTEL_EXPORTER_OTLP_HEADERS="x-team=ops")
    plan = from_worker(desk, 5000)
    desk.wait(hours=3)
    desk.restart()
    desk.review(plan)
    desk.wait(minutes=10)

    verdict, review, timeout = found = spans(collector, 3)
    assert [span.name for span in found] == ["process proposals", "process commands", "timeout outcome"]
    assert [f"00-{span.trace_id}-{span.span_id}-01" for span in found] == [r.traceparent for r in sampled(desk)]
    assert {(span.trace_id, span.service, span.is_error) for span in found} == {(TRACE, "judge", False)}
    assert [span.parent_id for span in found] == [WORKER_SPAN, verdict.span_id, verdict.span_id]
    assert verdict.attributes.items() >= {
        ("messaging.system", "kafka"),
        ("messaging.operation.type", "process"),
        ("messaging.message.id", plan.id),
        ("supervisor.verdict", "escalate"),
        ("supervisor.rule", "large"),
        ("supervisor.reason", "A refund of 5000."),
        ("supervisor.policy", desk.engine.policy.hash),
    }
    assert [event["supervisor.rule"] for event in verdict.events] == ["large"]
    assert (review.attributes["supervisor.by"], review.attributes["supervisor.verdict"]) == (
        "ana@example.com",
        "approve",
    )
    assert timeout.attributes["supervisor.outcome"] == "unknown"
    assert collector.headers["x-team"] == "ops"


def test_a_batch_that_is_not_committed_leaves_no_span_and_no_count(watch, collector):
    desk = watch(POLICY, **collector.environment)
    desk.reporting = False
    desk.propose(refund(1))
    desk.reporting = True
    kept = desk.propose(refund(2))
    assert spans(collector, 1)[0].attributes["supervisor.id"] == kept.id
    assert desk.scrape()["verdicts_total verdict=approve"] == 1


def test_the_same_inputs_get_the_same_ids_and_different_records_never_do():
    def play():
        desk = Desk(POLICY, tracer=Sampler())
        for _ in range(50):
            desk.propose(refund(1))
        return [record.traceparent for record in sampled(desk)]

    first = play()
    assert first == play()
    assert len({ids[3:35] for ids in first}) == len({ids[36:52] for ids in first}) == 50


@pytest.mark.parametrize(
    ("environment", "shown"),
    [
        ({}, {b"5000"}),
        ({"SUPERVISOR_TRACE_REASONS": "false"}, set()),
        ({"SUPERVISOR_TRACE_ARGUMENTS": "true"}, {b"5000", b"c-9", b"c-edited"}),
    ],
)
def test_arguments_appear_only_when_asked_for_and_sensitive_ones_never(watch, collector, environment, shown):
    desk = watch(POLICY, **collector.environment, **environment)
    plan = desk.propose(refund(5000))
    desk.review(plan, actions=[act("refund", amount=800, customer="c-edited")])
    desk.report(plan, "failed", error=f"The card {CARD} was declined. Try {CARD}", result={"card": CARD})
    desk.send(topics.PROPOSALS, f'{{"card": "{CARD}"'.encode())
    found = spans(collector, 4)
    said = repr([(span.attributes | {"supervisor.policy": ""}, span.events) for span in found]).encode()
    assert {text for text in (b"5000", b"c-9", b"c-edited") if text in said} == shown
    assert b"hunter2" not in b"".join(collector.bodies["traces"])
    assert [span.is_error for span in found] == [False, False, False, True]


def test_a_workers_text_is_shown_as_text_and_cut_short(watch, collector):
    desk = watch(POLICY, **collector.environment, SUPERVISOR_TRACE_ARGUMENTS="true")
    desk.propose(act("send_email", body="x" * 100_000), agent="a\x1b[2J\u202e")
    (span,) = spans(collector, 1)
    assert span.attributes["supervisor.agent"] == "a<U+001B>[2J<U+202E>"
    assert len(collector.bodies["traces"][0]) < 10_000


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ("", [True, False, True]),
        ("always_on", [True, True, True]),
        ("always_off", [False, False, False]),
        ("parentbased_always_off", [True, False, False]),
        ("no_such_sampler", [True, False, True]),
    ],
)
def test_the_standard_samplers_given_a_sampled_parent_an_unsampled_one_and_none(monkeypatch, sampler, expected):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    desk = Desk(POLICY, tracer=Sampler.from_environment())
    from_worker(desk, 1, "03")
    from_worker(desk, 1, "02")
    desk.propose(refund(1))
    grants = [dict(output.headers)["traceparent"].decode() for output in desk.outputs if output.topic == "approved"]
    assert [is_sampled(traceparent) for traceparent in grants] == expected
    assert len(sampled(desk)) == sum(expected)


def test_a_ratio_picks_the_traces_that_the_sdk_picks(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    desk, chance = Desk(POLICY, tracer=Sampler.from_environment()), random.Random(1)
    trace_ids = [chance.getrandbits(128) for _ in range(200)]
    for trace_id in trace_ids:
        from_worker(desk, 1, trace=f"{trace_id:032x}")
    picked = [t for t in trace_ids if TraceIdRatioBased(0.25).should_sample(None, t, "").decision.is_sampled()]
    assert [int(record.traceparent[3:35], 16) for record in sampled(desk)] == picked
    assert 25 < len(picked) < 75


@pytest.mark.parametrize("sampler", ["parentbased_traceidratio", "traceidratio"])
def test_refusals_and_all_that_follows_an_escalation_are_traced_while_approvals_are_not(watch, collector, sampler):
    sampling = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": "0", "SUPERVISOR_TRACE_ALL_REFUSALS": "true"}
    desk = watch(POLICY, **collector.environment, **sampling)
    desk.report(from_worker(desk, 10, "00"), "succeeded")
    desk.report(desk.propose(refund(10)), "succeeded")
    desk.propose(act("wire"))
    plan = from_worker(desk, 5000, "00")
    desk.review(plan)
    desk.report(plan, "succeeded")
    states = [span.attributes["supervisor.state"] for span in spans(collector, 4)]
    assert states == ["blocked", "escalated", "approved", "succeeded"]


@pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)
def test_a_collector_that_hangs_holds_a_bounded_queue_and_spans_flow_again_afterwards(watch, collector):
    collector.answering.clear()
    desk = watch(POLICY, **collector.environment, OTEL_BSP_MAX_QUEUE_SIZE="20", OTEL_EXPORTER_OTLP_TIMEOUT="200")
    for _ in range(100):
        assert desk.propose(refund(1)).state == "approved"
    assert desk.scrape()["spans_total result=dropped"] == 80
    collector.answering.set()
    wait_until(lambda: desk.scrape()["spans_total result=exported"] == 20, 30)
    desk.propose(refund(1))
    spans(collector, 21)


def test_shutdown_does_not_wait_for_a_collector_that_hangs(watch, collector):
    collector.answering.clear()
    desk = watch(POLICY, **collector.environment, OTEL_EXPORTER_OTLP_TIMEOUT="200")
    desk.propose(refund(1))
    started = time.monotonic()
    desk.telemetry.shutdown()
    assert time.monotonic() - started < 25  # the SDK alone would wait 30 s


def test_bad_settings_are_named_and_do_not_stop_the_processor(collector, monkeypatch, caplog):
    bad = {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon",
        "OTEL_TRACES_SAMPLER_ARG": "nan",
        "OTEL_BSP_MAX_QUEUE_SIZE": "-1",
        "OTEL_METRIC_EXPORT_INTERVAL": "0",
        "SUPERVISOR_TRACE_ARGUMENTS": "ture",
    }
    for name, value in (collector.environment | bad | {"OTEL_TRACES_SAMPLER": "traceidratio"}).items():
        monkeypatch.setenv(name, value)
    telemetry = Telemetry(list)
    telemetry.shutdown()
    assert telemetry.tracer is not None
    assert [name for name in bad if name not in caplog.text] == []


def test_commands_and_unknown_steps_are_logged_with_their_trace(watch, collector, caplog):
    caplog.set_level(logging.INFO, "supervisor_stream")
    desk = watch(POLICY, **collector.environment)
    plan = desk.propose(act("refund", amount=5000))
    desk.review(plan)
    desk.wait(minutes=10)
    review, unknown = [json.loads(JsonFormatter().format(record)) for record in caplog.records]
    assert (review["command"], review["by"], review["result"]) == ("review", "ana@example.com", "applied")
    assert (unknown["level"], unknown["id"]) == ("warning", plan.id)
    assert review["trace_id"] == unknown["trace_id"] == desk.audit[1].traceparent[3:35]
