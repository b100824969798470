import json
import logging
import os
import subprocess
import sys
import threading

import pytest

from supervisor_stream.service import logs
from supervisor_stream.service.logs import JsonFormatter, LogWriter
from tests.support.kafka import wait_until

PROGRAM = r"""
import logging, warnings
from aiokafka.errors import KafkaConnectionError
from aiokafka.structs import ConsumerRecord
from opentelemetry.sdk.trace import TracerProvider
from supervisor_stream.service.logs import log_as_json

log_as_json()
log_as_json()
log, kafka = logging.getLogger("supervisor_stream.test"), logging.getLogger("aiokafka.consumer")
record = ConsumerRecord("t", 0, 0, 0, 0, b"k", b'{"password": "hunter2"}', None, 0, 0, [])

log.debug("debug")
extra = {"partition": 3, "level": "x", "raw": b"hunter2", "nan": float("nan")}
log.info("text %s", "a\n\x1b[2J\u202e\ud800", extra=extra)
log.info("given", extra={"traceparent": "00-" + "a" * 32 + "-" + "b" * 16 + "-01"})
with TracerProvider().get_tracer("t").start_as_current_span("s") as span:
    log.info("current", extra={"expected": f"{span.get_span_context().trace_id:032x}"})
kafka.debug("chatter %r", record)
logging.getLogger("faust.app").info("chatter")
logging.getLogger("httpx").info("chatter https://hooks.example/hunter2")
for _ in range(50):
    kafka.error("unreachable: %s", KafkaConnectionError("broker 1"))
kafka.error("as an argument %r", record)
kafka.error(f"formatted {record!r} https://user:hunter2@collector.example/")
logging.getLogger("faust.app").error("crashed: %r", ValueError("hunter2"))
warnings.warn("old")
logging.disable()
int("hunter" + "2")
"""


@pytest.fixture(scope="module")
def stderr():
    environment = os.environ | {"SUPERVISOR_LOG_LEVEL": "DEBUG"}
    return subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, env=environment, timeout=120).stderr


def lines(stderr, start=""):
    parsed = [json.loads(line, parse_constant=pytest.fail) for line in stderr.splitlines()]
    return [line for line in parsed if line["message"].startswith(start)]


def test_every_line_is_json_and_users_text_stays_text(stderr):
    assert all(32 <= byte < 127 for byte in stderr.replace(b"\n", b""))
    (line,) = lines(stderr, "text")
    assert (line["message"], line["level"], line["partition"]) == ("text a\n\x1b[2J\u202e\ud800", "info", 3)
    assert lines(stderr, "debug")
    assert "py.warnings" in {line["logger"] for line in lines(stderr)}


def test_lines_carry_the_given_or_the_current_trace(stderr):
    (given,), (current,) = lines(stderr, "given"), lines(stderr, "current")
    assert (given["trace_id"], given["span_id"]) == ("a" * 32, "b" * 16)
    assert current["trace_id"] == current["expected"]


def test_libraries_are_quiet_even_at_debug_but_each_of_their_errors_shows_once(stderr):
    assert not lines(stderr, "chatter")
    assert ["broker 1" in line["message"] for line in lines(stderr, "unreachable")] == [True]


def test_no_record_or_exception_gives_a_secret_away(stderr):
    assert [len(lines(stderr, start)) for start in ("as an argument", "formatted", "crashed")] == [1, 1, 1]
    (uncaught,) = lines(stderr, "An exception was not caught")
    assert uncaught["exception"]["error"] == "ValueError" and uncaught["exception"]["stack"]
    assert b"hunter2" not in stderr


def test_a_pipe_that_nobody_reads_costs_lines_and_says_so_later(monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING_BYTES", 10_000)
    reading, writing = os.pipe()
    writer, received = LogWriter(writing), []
    writer.setFormatter(JsonFormatter())

    def log(message):
        writer.handle(logging.makeLogRecord({"name": "supervisor_stream", "levelno": logging.ERROR, "msg": message}))

    for _ in range(1_000):
        log("x" * 1_000)
    with open(reading) as pipe:
        reader = threading.Thread(target=lambda: received.extend(pipe))
        reader.start()
        wait_until(lambda: log("later") or any("lines were dropped" in line for line in list(received)), 30)
        wait_until(lambda: log("last") or "last" in received[-1], 30)
        wait_until(lambda: not writer._waiting, 30)
        os.close(writing)
        reader.join()
    assert 0 < sum("xxx" in json.loads(line)["message"] for line in received) < 500
