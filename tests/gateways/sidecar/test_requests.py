"""What the sidecar turns away, and how it describes itself."""

import asyncio
import gzip
import json

import httpx
import psutil
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from supervisor_stream.gateways.sidecar import server
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from tests.gateways.sidecar.deployment import JSON, plan, refund
from tests.support.kafka import read

CALL = json.dumps({"id": "refused", **refund(1)}).encode()


def with_args(args):
    return b'{"id": "refused", "action": "refund", "args": %s}' % args


def error_of(answer, status):
    assert answer.status_code == status, answer.text
    return "{code}: {message} {fix}".format(**answer.json()["error"])


@pytest.fixture(scope="module", autouse=True)
def nothing_that_was_refused_reaches_kafka(processor, sidecar):
    yield
    assert sidecar.reply("call", "after-refusals", **refund(1))["ok"]
    sent = {record.json["id"] for record in read(processor.connection, topics.PROPOSALS)}
    assert "after-refusals" in sent and "refused" not in sent


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "it is empty"),
        (CALL[:-1], "not JSON"),
        (b"id=refused&action=refund", "not JSON"),
        (b"[]", "Expected `object`"),
        (b'{"action": "refund"}', "choose an `id`"),
        (b'{"id": "refused"}', "`action`"),
        (b'{"id": 7, "action": "refund"}', "$.id"),
        (b'{"id": "", "action": "refund"}', "$.id"),
        (b'{"id": "refused", "action": "refund", "arguments": {}}', "unknown field `arguments`"),
        (b'{"id": "refused", "action": "refund", "agent": "admin"}', "leave out `agent` and `tenant`"),
        (b'{"id": "refused", "action": "refund", "timeout": 0}', "$.timeout"),
        (b'{"id": "refused", "action": "refund", "timeout": "30s"}', "$.timeout"),
        (b'{"id": "refused", "action": "refund", "created_at": "2027-01-05T10:00:00"}', "timezone"),
        (with_args(b'"amount=5"'), "$.args"),
        (with_args(b'{"amount": 1, "amount": 5000}'), "duplicate key 'amount'"),
        (with_args(b'{"amount": 0.1234567890123456789}'), "a number would change"),
        (with_args(b'{"amount": NaN}'), "not JSON"),
        (with_args(b'{"customer": "\xe9"}'), "not UTF-8"),
        (with_args(rb'{"customer": "\u0000"}'), "NUL"),
        (with_args(rb'{"customer": "\ud800"}'), "lone surrogate"),
        pytest.param(with_args(b'{"a": %s}' % (b"[" * 50_000 + b"]" * 50_000)), "nested more than 32", id="deep"),
        pytest.param(with_args(b'{"a": %s}' % (b"[" * 30 + b"]" * 30)), "nested more than 32", id="deep-as-a-plan"),
    ],
)
def test_a_malformed_request_is_told_its_cause(sidecar, body, cause):
    assert cause in error_of(sidecar.http.post("/v1/call", content=body, headers=JSON), 400)


@pytest.mark.parametrize("count", [0, 33])
def test_a_plan_has_one_to_32_actions(sidecar, count):
    assert "$.actions" in error_of(sidecar.post("propose", "refused", actions=[{"name": "refund"}] * count), 400)


def test_an_oversized_request_is_told_the_limit_with_or_without_a_length(sidecar):
    body = with_args(b'{"customer": "%s"}' % (b"x" * 20 * MAX_INPUT_BYTES))
    for content in (body, iter([body[:1000], body[1000:]])):
        assert "655,360 bytes" in error_of(sidecar.http.post("/v1/call", content=content, headers=JSON), 413)


def test_a_request_that_fits_but_whose_proposal_would_not_is_told_the_limit_too(sidecar):
    body = with_args(b'{"customer": "%s"}' % (b"x" * (MAX_INPUT_BYTES - 100)))
    assert "limit of 655,360" in error_of(sidecar.http.post("/v1/call", content=body, headers=JSON), 400)
    assert sidecar.reply("call", "roomy", action="send_email", args={"body": "x" * (MAX_INPUT_BYTES - 1000)})["ok"]


def test_a_compressed_body_is_refused(sidecar):
    answer = sidecar.http.post("/v1/call", content=gzip.compress(CALL), headers=JSON | {"Content-Encoding": "gzip"})
    assert "compressed" in error_of(answer, 415)


async def test_a_body_that_never_ends_gives_up_its_place(monkeypatch):
    async def stalling():
        yield CALL[:10]
        await asyncio.Event().wait()

    monkeypatch.setattr(server, "BODY_TIMEOUT_S", 0.05)
    api = server.App(relay=None, port=7400)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://localhost") as client:
        assert "did not arrive" in error_of(await client.post("/v1/call", content=stalling(), headers=JSON), 408)
    assert api.waiting.total() == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        pytest.param(JSON | {"Origin": "https://example.com"}, 403, id="fetch"),
        pytest.param(JSON | {"Origin": "null"}, 403, id="sandboxed-frame"),
        pytest.param(JSON | {"Origin": "http://localhost:3000"}, 403, id="page-on-this-machine"),
        pytest.param(JSON | {"Host": "example.com:7400"}, 403, id="name-that-resolves-to-loopback"),
        pytest.param(JSON | {"Host": "localhost.example.com"}, 403, id="name-that-starts-with-localhost"),
        pytest.param({"Content-Type": "text/plain"}, 415, id="text-form"),
        pytest.param({"Content-Type": "text/plain; application/json"}, 415, id="json-as-a-parameter"),
        pytest.param({"Content-Type": "application/x-www-form-urlencoded"}, 415, id="form"),
        pytest.param({}, 415, id="beacon"),
    ],
)
def test_a_web_page_cannot_post_to_it(sidecar, headers, status):
    assert sidecar.http.post("/v1/call", content=CALL, headers=headers).status_code == status


def test_a_browsers_preflight_is_allowed_nothing(sidecar):
    asking = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    answer = sidecar.http.options("/v1/call", headers=asking)
    assert answer.status_code == 403 and not any(name.startswith("access-control") for name in answer.headers)


def test_it_listens_on_loopback_alone(sidecar):
    listening = [line.laddr for line in sidecar.process.net_connections() if line.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", sidecar.port)]


def test_the_description_is_valid_openapi(sidecar):
    assert list(OpenAPIV31SpecValidator(sidecar.description).iter_errors()) == []
    assert sidecar.description["servers"] == [{"url": f"http://127.0.0.1:{sidecar.port}"}]


def test_the_description_has_every_route_with_its_method_and_its_required_fields(sidecar):
    paths, schemas = sidecar.description["paths"], sidecar.description["components"]["schemas"]
    offered = sidecar.http.get("/v2/call").json()["error"]["fix"].removeprefix("use one of ").split(", ")
    assert sorted(offered) == sorted(paths)

    for path, operations in paths.items():
        [(method, operation)] = operations.items()
        wrong = sidecar.http.put(path)
        assert (wrong.status_code, wrong.headers["Allow"]) == (405, method.upper())
        if method == "get":
            assert sidecar.http.get(path).status_code == 200
            continue
        schema = schemas[operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]]
        known = {"id": "described", "action": "drop_database"} | plan("none")
        least = {name: known[name] for name in schema["required"]}
        assert sidecar.http.post(path, json=least).status_code == 200
        for name in least:
            without = {other: value for other, value in least.items() if other != name}
            assert f"`{name}`" in error_of(sidecar.http.post(path, json=without), 400)
