"""Mistakes in set-up and in arguments are named before anything is sent."""

import asyncio
import dataclasses
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import pytest

from supervisor_stream import BlockingWorker, Executor, SupervisorError, Unavailable, Worker
from supervisor_stream.protocol import headers, keys
from supervisor_stream.sdk import credentials
from tests.sdk.scripted import Script
from tests.support.kafka import free_port

KEYRING = keys.Keyring.create()
LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        ({"amount": float("nan")}, {}, "`args.amount` is not a finite number"),
        ({"items": [{"price": Decimal("Infinity")}]}, {}, "`args.items[0].price` is not a finite number"),
        ({"amount": Decimal("0.12345678901234567890123")}, {}, "would change when parsed"),
        ({"amount": 2**70}, {}, "would change when parsed"),
        ({"file": b"hunter2"}, {}, "`args.file` is of type bytes"),
        ({"to": {"hunter2"}}, {}, "`args.to` is of type set"),
        ({"text": "hunter2\0"}, {}, "NUL"),
        ({"text": "hunter2\ud800"}, {}, "lone surrogate"),
        ({"text": "hunter2" * 100_000}, {}, "over the limit"),
        ({"loop": LOOP}, {}, "contains itself"),
        ({1: 1, "1": 2}, {}, "given twice"),
        (["hunter2"], {}, "Expected `object`"),
        ({}, {"run": ""}, "$.run"),
        ({}, {"context": {"at": object()}}, "`context.at`"),
        ({}, {"id": 7}, "needs a name"),
        ({}, {"timeout": float("nan")}, "`timeout`"),
        ({}, {"created_at": datetime(2027, 1, 1)}, "time zone"),
    ],
)
async def test_what_cannot_be_carried_exactly_is_not_sent(args, options, cause):
    script = Script()
    with pytest.raises(SupervisorError) as raised:
        await Worker("a", unsigned=True, _transport=script).call("refund", args, **options)
    assert cause in str(raised.value) and "hunter2" not in str(raised.value)
    assert script.sent.empty() and not isinstance(raised.value, Unavailable)


async def test_floats_decimals_dataclasses_and_models_travel_as_json():
    pydantic = pytest.importorskip("pydantic")

    @dataclasses.dataclass
    class Item:
        price: float
        due: date

    class Refund(pydantic.BaseModel):
        amount: Decimal
        receipt: pydantic.HttpUrl
        items: list[Item]

    script = Script()
    refund = Refund(amount=Decimal("19.99"), receipt="https://example.com/r", items=[Item(0.1, date(2027, 1, 5))])
    call = asyncio.create_task(Worker("a", unsigned=True, _transport=script).call("refund", refund))

    assert (await script.next())["actions"][0]["args"] == {
        "amount": 19.99,
        "receipt": "https://example.com/r",
        "items": [{"price": 0.1, "due": "2027-01-05"}],
    }
    call.cancel()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Worker("a"), "SUPERVISOR_WORKER_KEY"),
        (lambda: Executor("payments"), "SUPERVISOR_EXECUTOR_KEY"),
        (lambda: BlockingWorker(unsigned=True), "SUPERVISOR_AGENT"),
        (lambda: Worker("a", "acme", key=KEYRING.issue("worker", tenants=("bigco",))), "the tenant 'acme'"),
        (lambda: Worker("a", key=KEYRING.issue("worker", names=("support-*",))), "the agent 'a'"),
        (lambda: Worker("a", key=KEYRING.issue("executor")), "the worker role"),
        (lambda: Executor("payments", key=KEYRING.issue("executor", names=("email",))), "the executor 'payments'"),
        (lambda: Executor("supervisor", unsigned=True), "supervisor's own group"),
        (lambda: Executor(unsigned=True).action(lambda grant: None), '@executor.action("NAME")'),
    ],
)
def test_a_client_that_could_never_be_answered_fails_at_once(monkeypatch, make, cause):
    monkeypatch.setenv("SUPERVISOR_BROKER", "127.0.0.1:1")
    with pytest.raises(SupervisorError) as raised:
        make()
    assert cause in str(raised.value)


async def test_a_worker_follows_its_key_file_and_keeps_the_last_good_key(monkeypatch, tmp_path):
    script, path, old, new = Script(), tmp_path / "key", KEYRING.issue("worker"), KEYRING.issue("worker")
    keys.save(old, path)
    monkeypatch.setattr(credentials, "_REREAD_EVERY_S", 0)
    monkeypatch.setenv("SUPERVISOR_WORKER_KEY", str(path))
    monkeypatch.setenv("SUPERVISOR_AGENT", "support-7")
    monkeypatch.setenv("SUPERVISOR_UNSIGNED", "true")  # a key wins
    worker = Worker(_transport=script)

    async def signer():
        call = asyncio.create_task(worker.status("p"))
        script.reply(sent := await script.next(), "succeeded")
        await call
        return sent["headers"][headers.KEY].decode()

    assert await signer() == old.name
    keys.save(new, path)
    assert await signer() == new.name
    path.write_text("half a file")
    assert await signer() == new.name


def test_an_unreachable_broker_is_named():
    worker = BlockingWorker("a", broker=f"127.0.0.1:{free_port()}", unsigned=True)
    with pytest.raises(SupervisorError, match="Cannot reach Kafka"), worker:
        pass
    with pytest.raises(Unavailable, match="Kafka"):
        worker.call("refund", timeout=0.5)
    worker.close()


def test_importing_the_sdk_loads_nothing_of_the_server():
    code = "import sys; from supervisor_stream import *; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "supervisor_stream.sdk.executor" in modules
    assert not modules & {
        "faust",
        "pydantic",
        "opentelemetry.sdk",
        "supervisor_stream.core",
        "supervisor_stream.policy",
    }
