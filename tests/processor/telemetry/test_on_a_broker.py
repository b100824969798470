import json
import socket

import pytest

from supervisor_stream.protocol import topics
from tests.processor.telemetry import story
from tests.processor.telemetry.watched import samples
from tests.support.kafka import Record, produce_all, read
from tests.support.processor import Processor


@pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)
def test_the_refund_story_is_one_connected_trace_with_no_sensitive_value(make_connection, collector, tmp_path):
    connection = make_connection(partitions=2)
    trace_id, logs = story.play(connection, tmp_path, collector.environment)

    spans = collector.spans
    assert {span.trace_id for span in spans} == {trace_id}
    assert story.orphans(spans) == []
    assert story.outline(spans, connection.names.prefix) == story.EXPECTED
    audited = {record.json.get("traceparent") for record in read(connection, topics.AUDIT)} - {None}
    assert audited == {f"00-{trace_id}-{span.span_id}-01" for span in spans if span.service == "supervisor-stream"}

    assert sum(point.as_double for point in collector.metrics["supervisor_verdicts_total"].sum.data_points) == 3
    lines = [json.loads(line) for line in logs["processor"].splitlines()]
    assert {line["trace_id"] for line in lines if "verdict" in line} == {trace_id}
    assert b"hunter2" not in b"".join([repr(logs).encode(), *collector.bodies["traces"], *collector.bodies["metrics"]])


def test_a_hung_collector_and_a_dead_one_cost_no_verdict_and_a_bounded_queue(make_connection, collector, tmp_path):
    connection, count = make_connection(partitions=1), 3_000
    collector.answering.clear()
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))  # ours, and refusing every connection
        environment = collector.environment | {
            "OTEL_EXPORTER_OTLP_TIMEOUT": "200",
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{dead.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL": "grpc",
            "OTEL_METRIC_EXPORT_INTERVAL": "100",
        }
        with Processor(connection, story.POLICY, tmp_path, env=environment) as processor:
            proposals = [{"id": f"p-{n}", "agent": "a", "actions": [{"name": "send_email"}]} for n in range(count)]
            produce_all(connection, topics.PROPOSALS, [Record(proposal) for proposal in proposals])
            granted = [record.json["id"] for record in read(connection, topics.APPROVED, count=count)]
            assert granted == [proposal["id"] for proposal in proposals]

            def scrape():
                return samples(processor.get("/metrics")[1])

            processor.wait_for(lambda: scrape()["verdicts_total verdict=approve"] == count)
            found = scrape()
            assert found["spans_total result=dropped"] == count - 2_048
            assert (found["verdict_latency_seconds_count"], found["telemetry_errors_total"]) == (count, 0)
            processor.wait_log("exporting metrics")
            assert processor.stop() == 0
