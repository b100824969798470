"""`executor`, between a real processor and a real server. `Service` fails if a request comes twice."""

import re
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import httpx
import pytest

from supervisor_stream import BlockingWorker
from supervisor_stream.protocol import topics
from supervisor_stream.tools.dev.kafka import free_port
from tests.gateways.http.service import Service
from tests.support.deployment import Deployment
from tests.support.kafka import read, wait_until
from tests.support.kafka_certificates import Authority
from tests.support.manual import ACTIVATED, examples
from tests.support.programs import COMMAND, Background
from tests.support.tools import require

POLICY = """
version: 1
actions:
  hurried: {executor: shop, timeout: 1s}
  refund: {executor: payments}
  closed: {executor: closed}
  secure: {executor: secure}
  stopped: {executor: stopped}
  killed: {executor: killed}
  "*": {executor: shop}
"""
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def deployment(kafka, tmp_path_factory):
    with Deployment.running(kafka.broker, "http.", POLICY, tmp_path_factory.mktemp("processor"), 1) as running:
        yield running


@pytest.fixture(scope="module")
def worker(deployment):
    with BlockingWorker(
        "support-7", "café", connection=deployment.connection, key=deployment.keys["worker"]
    ) as started:
        yield started


@contextmanager
def executor(deployment, name, url, *options, env=None):
    command = [*COMMAND, "executor", "--name", name, "--to", url, *options]
    with Background(*command, env=deployment.env() | (env or {})) as started:
        started.wait_for("is ready")
        yield started
        assert "Traceback" not in started.output


@pytest.fixture(scope="module")
def token(tmp_path_factory):
    (file := tmp_path_factory.mktemp("token") / "shop.token").write_text("first-token\r\n", encoding="utf-8-sig")
    return file


@pytest.fixture(scope="module")
def shop(deployment, token):
    # By name, since a client keeps no cookie from a bare address anyway.
    url = "http://localhost:{}/tools/?v=2"
    with Service() as service, executor(deployment, "shop", url.format(service.server_port), "--service-token", token):
        yield service


def test_a_grant_is_one_post_with_its_arguments_its_key_and_whom_it_is_for(deployment, worker, shop):
    reply = worker.call("order", {"amount": Decimal("19.90"), "note": "é\n"}, run="ticket 7")

    [request] = shop.got(reply.id)
    [grant] = [each for each in deployment.records(topics.APPROVED, "café") if each["id"] == reply.id]
    assert (request.path, request.body) == ("/tools/order?v=2", '{"amount":19.90,"note":"é\\n"}'.encode())
    assert dict(request.headers).items() >= {
        ("Content-Type", "application/json"),
        ("Idempotency-Key", grant["idempotency_key"]),
        ("Authorization", "Bearer first-token"),
        ("Supervisor-Tenant", "caf%C3%A9"),
        ("Supervisor-Agent", "support-7"),
        ("Supervisor-Run", "ticket%207"),
    }
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-01", request.headers["traceparent"])


def test_the_request_continues_the_proposals_trace(deployment, shop):
    trace = uuid.uuid4().hex
    id = deployment.propose("acme", {"name": "order"}, headers=[("traceparent", f"00-{trace}-{'7' * 16}-00".encode())])

    wait_until(lambda: shop.got(id))
    assert re.fullmatch(f"00-{trace}-[0-9a-f]{{16}}-00", shop.got(id)[0].headers["traceparent"])


@pytest.mark.parametrize(
    ("state", "statuses"),
    [
        ("succeeded", [200, 201, 202, 204]),
        ("failed", [400, 401, 403, 404, 422, 429]),
        ("unknown", [301, 302, 303, 304, 307, 308, 408, 409, 500, 502, 503, 504]),
    ],
)
def test_the_status_decides_the_outcome_and_no_redirect_is_followed(worker, shop, state, statuses):
    for status in statuses:
        reply = worker.call("order", {"status": status, "headers": {"Location": "/elsewhere", "Retry-After": "0"}})
        assert (status, reply.state, len(shop.got(reply.id))) == (status, state, 1)
        assert reply.ok or str(status) in reply.results[0].error


@pytest.mark.parametrize(
    ("body", "headers", "result"),
    [
        ('{"total": 0.10}', JSON, {"total": Decimal("0.10")}),
        ("\xef\xbb\xbf[1]", {"Content-Type": "application/hal+json; charset=UTF-8"}, [1]),
        ('{"zipped": true}', JSON | {"Content-Encoding": "gzip"}, {"zipped": True}),
        ('{"untyped": 1}', {}, {"untyped": 1}),
        ("Done.", JSON, "Done."),
        ("007", {"Content-Type": "text/plain"}, "007"),
        ("caf\xe9", {"Content-Type": "text/plain; charset=latin-1"}, "café"),
        ("caf\xc3\xa9", {"Content-Type": "text/plain; charset=no-such"}, "café"),
        ("\x89PNG", {"Content-Type": "image/png"}, "iVBORw=="),
        ('[12345678901234567890123, NaN, "\\ud800"]', JSON, ["12345678901234567890123", "NaN", "\ufffd"]),
        ("", JSON, None),
    ],
)
def test_the_body_is_the_result(worker, shop, body, headers, result):
    reply = worker.call("order", {"body": body, "headers": headers})
    assert (reply.state, reply.result) == ("succeeded", result)


def test_a_body_of_10_mib_arrives_whole_and_one_past_the_limit_as_its_beginning(worker, shop):
    large = worker.call("order", {"body": "0123456789", "times": 2**20, "headers": {"Content-Type": "text/plain"}})
    assert large.ok and (large.result == "0123456789" * 2**20) is True

    beyond = worker.call("order", {"body": "ab", "times": 2**24, "headers": {"Content-Encoding": "gzip"}})
    assert beyond.ok and beyond.result["beginning"].startswith("abab")
    assert "over the limit of 16,777,216 bytes" in beyond.result["omitted"]


def test_the_agent_reads_a_refusal_but_not_the_token_or_a_stack_trace(worker, shop):
    refused = worker.call("order", {"status": 401, "body": "AUTHORIZATION has expired."})
    crashed = worker.call("order", {"status": 500, "body": "at connect(password=hunter2)"})

    assert refused.results[0].error == "The service answered 401: Bearer [token] has expired."
    assert crashed.results[0].error == "The service answered 500."


@pytest.mark.parametrize(
    ("instead", "reset", "state"),
    [
        ("", True, "unknown"),
        ("", False, "unknown"),
        ("SSH-2.0\r\n\r\n", False, "unknown"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{", False, "unknown"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", False, "unknown"),
        ("HTTP/1.1 400 No\r\nContent-Length: 99\r\n\r\n{", False, "failed"),
        ("HTTP/1.0 200 OK\r\n\r\nDone.", False, "succeeded"),
    ],
)
def test_a_connection_that_is_lost_after_sending_is_never_tried_again(worker, shop, instead, reset, state):
    assert worker.call("order", {}).ok  # leaves a connection open, on which clients like to try again
    reply = worker.call("order", {"instead": instead, "reset": reset})
    assert (reply.state, len(shop.got(reply.id))) == (state, 1)


def test_no_answer_within_the_actions_timeout_is_unknown(worker, shop):
    reply = worker.call("hurried", {"wait": True})
    assert (reply.state, len(shop.got(reply.id))) == ("unknown", 1)


def test_a_name_cannot_change_the_path(worker, shop):
    for name in ("..", ".", "../admin", "a/b", "a\\b", "//127.0.0.1/"):
        reply = worker.call(name, {})
        assert (name, reply.state, shop.got(reply.id)) == (name, "failed", [])
    for name, part in {"a?b#c": "a%3Fb%23c", "%2e%2e": "%252e%252e", "..;": "..%3B", "é b": "%C3%A9%20b"}.items():
        assert shop.got(worker.call(name, {}).id)[0].path == f"/tools/{part}?v=2"


def test_one_calls_cookie_does_not_go_out_with_the_next(worker, shop):
    worker.call("order", {"headers": {"Set-Cookie": "session=first"}})
    assert "Cookie" not in shop.got(worker.call("order", {}).id)[0].headers


def test_the_token_is_read_for_each_request_and_nothing_is_sent_without_it(worker, shop, token):
    before = token.read_bytes()
    token.unlink()
    missing = worker.call("order", {})
    token.write_text("second-token")
    rotated = worker.call("order", {})
    token.write_bytes(before)

    assert (missing.state, shop.got(missing.id)) == ("failed", [])
    assert shop.got(rotated.id)[0].headers["Authorization"] == "Bearer second-token"


def test_a_refused_connection_is_failed(deployment, worker):
    with executor(deployment, "closed", f"http://127.0.0.1:{free_port()}/?key=private") as started:
        assert worker.call("closed", {}).state == "failed"
        assert "connection refused" in started.output and "private" not in started.output


def test_https_reaches_only_a_server_whose_certificate_is_trusted(deployment, worker, tmp_path):
    ours, tls = Authority(tmp_path / "ours"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*Authority(tmp_path / "theirs", "other-ca").issue("service"))
    with (
        Service(tls) as service,
        executor(deployment, "secure", service.url, env={"SSL_CERT_FILE": ours.ca_file}) as it,
    ):
        assert (worker.call("secure", {}).state, service.requests) == ("failed", [])
        assert "its certificate is not trusted" in it.output
        tls.load_cert_chain(*ours.issue("service"))
        assert worker.call("secure", {}).ok


def test_a_stop_waits_for_the_answer_and_says_that_it_is_not_ready(deployment, worker):
    def probe(path):
        return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False).status_code

    port = free_port()
    with Service() as service, executor(deployment, "stopped", service.url, "--web-port", port) as started:
        wait_until(lambda: probe("/readyz") == 200)
        with ThreadPoolExecutor() as threads:
            call = threads.submit(worker.call, "stopped", {"wait": True, "body": "Done."})
            wait_until(lambda: service.requests)
            started.process.terminate()
            wait_until(lambda: probe("/readyz") == 503)
            assert probe("/healthz") == 200
            service.released.set()
            assert call.result().result == "Done."
        assert started.process.wait(60) == 0


def test_a_request_is_not_sent_again_after_a_kill(deployment, worker):
    with Service() as service:
        with executor(deployment, "killed", service.url) as first:
            lost = worker.propose([("killed", {"wait": True})], run="one")
            wait_until(lambda: service.requests)
            first.process.kill()
        with executor(deployment, "killed", service.url):
            # A run's grants go in order, so the first has had its turn.
            assert worker.call("killed", {}, run="one").ok
        assert len(service.got(lost.id)) == 1
    assert lost.id not in [record.json["id"] for record in read(deployment.connection, topics.OUTCOMES)]


@examples("docs/http-executor.md", service="createServer", command="supervisor-stream executor", policy="actions:")
def test_the_manuals_service(deployment, worker, tmp_path, service, command, policy):
    assert "refund:\n    executor: payments" in policy
    port = str(free_port())
    (tmp_path / "service.mjs").write_text(service.replace("8000", port))
    start, serve = command.replace("8000", port).splitlines()
    assert start == "node service.mjs &"
    with (
        Background(require("node"), "service.mjs", cwd=tmp_path) as node,
        Background("bash", "-c", f"exec {serve}", env=deployment.env() | ACTIVATED) as started,
    ):
        wait_until(lambda: node.process.net_connections())
        started.wait_for("is ready")
        assert worker.call("refund", {"customer": "c-9", "amount": 50}).result == {"refunded": 50}
        assert "That account is closed." in worker.call("refund", {"customer": "closed", "amount": 50}).reason
