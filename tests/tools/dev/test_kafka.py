"""The local Kafka: fetching it safely, keeping data, and leaving nothing behind."""

import hashlib
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.doctor import examine
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka
from supervisor_stream.tools.dev.kafka_jars import Jar, fetch
from tests.support.kafka import Record, produce, produce_all, read, wait_until
from tests.support.kafka_cluster import LocalCluster

CONTENT = b"a jar" * 50_000
JAR = Jar(hashlib.sha256(CONTENT).hexdigest(), len(CONTENT), "org/example/one.jar")


@pytest.fixture
def mirror():
    """Serves `answers` in turn, and then the right content."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(server.answers.pop(0) if server.answers else CONTENT)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/maven/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def processes_using(directory):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(word.startswith(f"{directory}/") for word in process.cmdline()):
                found.append(process)
    return found


def test_a_jar_is_fetched_once_and_again_only_if_it_gets_damaged(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_MAVEN_MIRROR", mirror.url)
    (file,) = fetch([JAR], tmp_path)
    fetch([JAR], tmp_path)
    assert mirror.asked == ["/maven/org/example/one.jar"]

    file.write_bytes(CONTENT[::-1])
    fetch([JAR], tmp_path)
    assert file.read_bytes() == CONTENT


def test_a_jar_that_is_not_the_pinned_one_is_never_kept(mirror, tmp_path):
    mirror.answers = [CONTENT[::-1]] * 3
    with pytest.raises(SupervisorError, match=r"one\.jar .* does not match its pinned SHA-256"):
        fetch([JAR], tmp_path, mirror.url)
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_download_is_tried_again(mirror, tmp_path):
    mirror.answers = [CONTENT[:1000]]
    assert fetch([JAR], tmp_path, mirror.url)[0].read_bytes() == CONTENT


def test_first_uses_at_the_same_time_all_get_a_whole_jar(mirror, tmp_path):
    with ThreadPoolExecutor(6) as pool:
        contents = list(pool.map(lambda _: fetch([JAR], tmp_path, mirror.url)[0].read_bytes(), range(6)))
    assert contents == [CONTENT] * 6
    assert [file.name for file in tmp_path.iterdir()] == ["one.jar"]


def test_a_mirror_that_is_down_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SupervisorError, match=r"(?s)refused.*SUPERVISOR_MAVEN_MIRROR"):
            fetch([JAR], tmp_path, f"http://127.0.0.1:{unused.getsockname()[1]}")


def test_it_listens_on_loopback_only(kafka):
    sockets = [s for process in processes_using(kafka.data_dir) for s in process.net_connections()]
    listening = {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", kafka.port), ("127.0.0.1", kafka.controller_port)}


def test_a_taken_port_and_a_directory_in_use_are_named(kafka, tmp_path):
    with pytest.raises(SupervisorError, match=f"{kafka.port}: the port is taken"):
        LocalKafka(tmp_path, kafka.port).start()
    with pytest.raises(SupervisorError, match="Another Kafka is using"):
        LocalKafka(kafka.data_dir).start()
    assert kafka.running


@pytest.mark.broker
def test_a_setting_that_kafka_refuses_is_quoted(tmp_path):
    with pytest.raises(SupervisorError, match=r"many for configuration num\.io\.threads"):
        LocalKafka(tmp_path, properties={"num.io.threads": "many"}).start()
    assert processes_using(tmp_path) == []


@pytest.mark.broker
def test_data_survives_a_restart_and_no_process_is_left(tmp_path):
    directory = tmp_path / "my données"
    with LocalKafka(directory) as kafka:
        connection = Connection(kafka.broker)
        create_topics(connection, 1)
        produce(connection, "audit", "before")
        kafka.restart()
        assert [record.value for record in read(connection, "audit", count=1)] == [b"before"]
    assert processes_using(directory) == []


OWNER = """
import sys, time
from supervisor_stream.tools.dev.kafka import LocalKafka
with LocalKafka(sys.argv[1]):
    print("ready", flush=True)
    time.sleep(300)
"""


@pytest.mark.broker
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_kafka_ends_with_the_process_that_started_it(tmp_path, ending):
    # A shell's background job inherits an ignored SIGINT.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + OWNER
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline() == b"ready\n"
            assert processes_using(tmp_path)
        finally:
            owner.send_signal(ending)
    wait_until(lambda: not processes_using(tmp_path), what="Kafka to end")


@pytest.mark.broker
def test_a_cluster_keeps_three_replicas_and_works_on_through_the_loss_of_a_node(tmp_path):
    def checks():
        return {finding.check for finding in examine(connection).findings}

    with LocalCluster(tmp_path) as cluster:
        connection = Connection(cluster.broker)
        report = create_topics(connection, 3)
        assert (report.replicas, report.min_isr, report.warnings) == (3, 2, [])
        assert checks() == {"acl.no_authorizer", "broker.tls"}

        produce_all(connection, "audit", [Record("before", partition=number) for number in range(3)])
        cluster.nodes[0].kill()
        produce_all(connection, "audit", [Record("after", partition=number) for number in range(3)])
        wait_until(lambda: "topic.in_sync" in checks(), what="doctor to miss the node")

        cluster.nodes[0].start()
        values = sorted(record.value for record in read(Connection(cluster.nodes[0].broker), "audit", count=6))
        assert values == [b"after"] * 3 + [b"before"] * 3
    assert processes_using(tmp_path) == []
