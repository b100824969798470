"""Signing in with tokens, on a broker that ends every sign-in after two seconds."""

import asyncio
import base64
import hashlib
import hmac
import logging
import os
import sys
import time
from collections import Counter
from dataclasses import replace
from urllib.parse import parse_qsl, quote, urlsplit

import pytest

from supervisor_stream import Executor, Worker
from supervisor_stream.kafka import tokens
from supervisor_stream.kafka.admin import Admin
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, KafkaFailure, NotAuthorized
from supervisor_stream.kafka.hooks import MetadataRequest
from supervisor_stream.kafka.links import open_link
from supervisor_stream.protocol.errors import SupervisorError
from tests.kafka.token_server import SECRET, TokenServer, token_for
from tests.processor.story import audited, policy
from tests.support.kafka import run
from tests.support.kafka_certificates import Authority
from tests.support.kafka_secured import SESSION_MS

BROKER = "127.0.0.1:9092"


@pytest.fixture(scope="module")
def roles(secured_kafka):
    deployed = secured_kafka.deploy(partitions=1)
    return {role: replace(each, broker=secured_kafka.lapsing_broker) for role, each in deployed.items()}


@pytest.fixture(autouse=True)
def no_token_in_hand():
    tokens.shared_tokens.cache_clear()


@pytest.fixture
def server():
    with TokenServer() as running:
        yield running


def with_tokens(user, **settings):
    return Connection(user.broker, user.prefix, ca_file=user.ca_file, **settings)


def as_client(user, server, **settings):
    usual = {"oauth_client_id": user.username, "oauth_client_secret": SECRET, "oauth_scope": "kafka"}
    return with_tokens(user, oauth_token_url=server.url, **(usual | settings))


def refusal(connection):
    with pytest.raises(KafkaFailure) as raised:
        run(connection.check())
    return raised.value


async def test_calls_flow_through_renewals_and_an_outage_of_the_token_server(
    roles, server, start_processor, tmp_path, caplog
):
    server.life_s = 4
    processor = start_processor(as_client(roles["processor"], server), policy(limit=10**9))
    executor, ran, replies = Executor(connection=as_client(roles["executor:default"], server), unsigned=True), [], {}

    @executor.action("pay")
    async def pay(grant):
        ran.append(grant.args["amount"])
        return {"amount": grant.args["amount"]}

    async def call_until(worker, done):
        while not done():
            replies[amount := len(replies) + 1] = None
            replies[amount] = await worker.call("pay", {"amount": amount}, timeout=120)
            await asyncio.sleep(0.02)

    def renewed(times):
        wanted = Counter(server.issued) + Counter(dict.fromkeys(server.issued, times))
        return lambda: Counter(server.issued) >= wanted

    async def outage():
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(server.life_s + 1)
        server.start()

    worker = Worker("a", connection=as_client(roles["worker"], server), unsigned=True)
    async with executor, worker:
        await call_until(worker, renewed(2))
        # Until the outage, nothing even had to be tried again.
        assert "closed for now" not in processor.log
        assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
        away = asyncio.create_task(outage())
        await call_until(worker, away.done)
        await call_until(worker, renewed(1))

    assert [reply.result for reply in replies.values()] == [{"amount": amount} for amount in replies]
    assert ran == list(replies)
    verdicts = Counter(entry["id"] for entry in audited(roles["auditor"]) if entry.get("verdict") == "approve")
    assert verdicts == Counter(reply.id for reply in replies.values())
    assert processor.running
    assert f"Cannot get a token for Kafka from {server.url}: connection refused" in processor.log
    assert SECRET not in processor.log + caplog.text


async def test_a_link_that_is_not_replaced_is_cut_off_and_one_with_a_password_is_replaced_too(roles):
    worker = roles["worker"]
    options = {name: value for name, value in worker.client_options().items() if name != "bootstrap_servers"}
    host, port = worker.broker.split(":")
    left_alone = await open_link(host, int(port), **options)
    async with worker.producer(enable_idempotence=False) as producer:
        ends_at, links = time.monotonic() + 1.2 * SESSION_MS / 1000, set()
        while time.monotonic() < ends_at:
            assert await producer.client.force_metadata_update()
            links |= set(producer.client._conns.values())
            await asyncio.sleep(0.05)
    assert len(links) >= 2

    with pytest.raises(BrokerUnreachable), worker.translating():
        await left_alone.send(MetadataRequest([]))


def test_a_token_file_is_followed_and_an_expired_token_is_named(roles, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    admin, file = roles["admin"], tmp_path / "token"
    connection = with_tokens(admin, oauth_token_file=str(file), oauth_extensions="logicalCluster=lkc-1, pool=p")
    file.write_text(stale := token_for(admin.username, -60))
    said = str(refusal(connection))
    assert f"refused the token of {admin.principal}: it expired at" in said
    assert f"write a new token to {file}" in said

    file.write_text((fresh := token_for(admin.username, 600)) + "\r\n", encoding="utf-8-sig")
    time.sleep(1.1)
    assert Admin(connection).find_topic(admin.names.topic("audit")).partitions == 1
    assert stale not in said + caplog.text and fresh not in caplog.text


def test_each_mistake_has_one_message_with_no_secret(roles, server, caplog):
    worker = roles["worker"]
    wrong = refusal(as_client(worker, server, oauth_client_secret="hunter2"))
    assert f"refused the client '{worker.username}' (invalid_client)" in wrong.message
    assert "hunter2" not in str(wrong) and not wrong.may_pass

    unscoped = refusal(as_client(worker, server, oauth_scope=None))
    assert f"refused the token of {worker.principal}: insufficient_scope" in unscoped.message
    assert "OAUTH_SCOPE" in unscoped.fix and not unscoped.may_pass

    with pytest.raises(NotAuthorized, match=f"{worker.principal} is not allowed to use the topic `.*audit`"):
        run(as_client(worker, server).partition_count(["audit"]))

    server.stop()
    down = refusal(as_client(worker, server, oauth_audience="another"))
    assert down.message == f"Cannot get a token for Kafka from {server.url}: connection refused."
    assert isinstance(down, BrokerUnreachable)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def client_of(server, **settings):
    return Connection(BROKER, oauth_token_url=server.url, oauth_client_id="a:b", oauth_client_secret=SECRET, **settings)


def test_the_token_in_hand_serves_while_the_server_is_away_and_all_clients_share_it(server, monkeypatch):
    now_ms = [10**6]
    monkeypatch.setattr(tokens, "steady_ms", lambda: now_ms[0])
    first = client_of(server, oauth_audience="kafka").tokens.current()
    shared = client_of(server, oauth_audience="kafka").tokens
    assert shared.current() == first
    assert server.forms == [{"grant_type": "client_credentials", "audience": "kafka"}] and server.issued == ["a:b"]

    server.answer = 503, {}, {}
    now_ms[0] += 59_000
    assert shared.current() == first
    now_ms[0] += 1_000
    with pytest.raises(BrokerUnreachable, match="it answered 503"):
        shared.current()
    assert len(server.forms) == 2, "a server in trouble is asked only every few seconds"

    server.answer = None
    now_ms[0] += 2_000
    assert shared.current() != first


def test_the_secret_goes_to_no_other_server_and_to_no_untrusted_one(server, tmp_path):
    authority = Authority(tmp_path)
    with TokenServer(certificate=authority.issue("tokens")) as private:
        server.answer = 307, {}, {"Location": private.url}
        with pytest.raises(KafkaFailure, match="answered 307"):
            client_of(server).tokens.current()
        with pytest.raises(KafkaFailure, match="is not trusted"):
            client_of(private).tokens.current()
        assert private.forms == []
        assert client_of(private, ca_file=authority.ca_file).tokens.current()


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"SASL_MECHANISM": "oauthbearer"}, "either a token's file, or a token server"),
        ({"OAUTH_TOKEN_URL": "https://a.test/token", "OAUTH_CLIENT_ID": "a"}, "one secret"),
        ({"OAUTH_TOKEN_FILE": "token", "OAUTH_CLIENT_ID": "a"}, "alone"),
        ({"OAUTH_TOKEN_URL": "http://a.test", "OAUTH_CLIENT_ID": "a", "OAUTH_CLIENT_SECRET": "hunter2"}, "https://"),
        ({"OAUTH_TOKEN_URL": "https://a:hunter2@a.test/token"}, "holds a secret"),
        ({"OAUTH_TOKEN_FILE": token_for("hunter2", 1)}, "holds a secret"),
        ({"OAUTH_TOKEN_FILE": "token", "USERNAME": "a", "PASSWORD": "hunter2"}, "does not use"),
        ({"OAUTH_TOKEN_FILE": "token", "OAUTH_EXTENSIONS": "a=1\x01auth=b"}, "NAME=VALUE"),
        ({"OAUTH_TOKEN_FILE": "absent"}, "token from absent: No such file"),
        ({"OAUTH_TOKEN_FILE": __file__}, "does not hold a token"),
        ({"SASL_MECHANISM": "AWS_MSK_IAM"}, "needs the cluster's region"),
    ],
)
def test_bad_settings_are_named_before_anything_connects(variables, said):
    environ = {f"SUPERVISOR_KAFKA_{name}": value for name, value in variables.items()}
    with pytest.raises(SupervisorError, match=said) as raised:
        Connection.from_env(BROKER, environ=environ).tokens.current()
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    """No credentials, and nowhere to look for any."""
    pytest.importorskip("aws_msk_iam_sasl_signer", reason="the `aws` extra is not installed")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def made_up_aws(no_aws, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEYID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "made/up+session")


def test_an_iam_token_is_a_request_to_connect_signed_as_aws_describes(made_up_aws):
    connection = Connection("b-1.main.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", sasl_mechanism="aws_msk_iam")
    assert connection.security_protocol == "SASL_SSL"
    assert connection.client_options()["sasl_mechanism"] == "OAUTHBEARER"
    assert Connection.from_env(environ=connection.env()) == connection
    token = connection.tokens.current()

    assert not token.endswith("=")
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    signature, stamp = query.pop("X-Amz-Signature"), query["X-Amz-Date"]
    assert query.pop("User-Agent")
    scope = f"{stamp[:8]}/eu-west-1/kafka-cluster/aws4_request"
    assert url[:3] == ("https", "kafka.eu-west-1.amazonaws.com", "/")
    assert query == {
        "Action": "kafka-cluster:Connect",
        "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
        "X-Amz-Credential": f"MADEUPKEYID/{scope}",
        "X-Amz-Date": stamp,
        "X-Amz-Expires": "900",
        "X-Amz-Security-Token": "made/up+session",
        "X-Amz-SignedHeaders": "host",
    }
    # Signature Version 4, worked out here with no AWS library.
    signed_query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
    request = f"GET\n/\n{signed_query}\nhost:{url.netloc}\n\nhost\n{hashlib.sha256().hexdigest()}"
    key = b"AWS4made-up-secret"
    for part in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}",
    ]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert signature == key.hex()


def test_a_broker_that_refuses_an_iam_token_is_quoted_without_it(made_up_aws, roles):
    connection = with_tokens(roles["worker"], aws_region="eu-west-1")
    said = str(refusal(connection))
    assert "refused the token of this AWS identity" in said and "kafka-cluster:Connect" in said
    assert connection.tokens.last[:30] not in said


def test_missing_aws_credentials_and_a_missing_extra_are_named(no_aws, monkeypatch):
    with pytest.raises(KafkaFailure, match="No AWS credentials were found"):
        tokens.MskIam("eu-west-1").fetch()
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer.MSKAuthTokenProvider", None)
    with pytest.raises(KafkaFailure, match="needs the `aws` extra"):
        tokens.MskIam("eu-west-1").fetch()
