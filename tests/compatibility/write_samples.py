"""Has the release c064c1b live through a short story on a real broker, and keeps what it stored.

It imports that release, and not this checkout: see README.md.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiokafka import TopicPartition

from supervisor_stream import BlockingWorker, Executor
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.signatures import sign_input
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.support.kafka import produce, read, run, wait_until
from tests.support.processor import Processor

OUT = Path(__file__).with_name("c064c1b")
EXECUTORS = ("payments", "mail")


def cli(*words):
    command = [sys.executable, "-m", "supervisor_stream", *words]
    return subprocess.run(command, cwd=OUT, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_keys():
    """Halfway through a rotation, with one key revoked."""
    cli("keys", "init")
    cli("keys", "issue", "worker", "--out", "worker.key")
    cli("keys", "issue", "worker", "--out", "revoked.key")
    cli("keys", "revoke", Key.load("worker", OUT / "revoked.key").name)
    cli("keys", "rotate")
    cli("keys", "issue", "executor", "--names", ",".join(EXECUTORS), "--out", "executor.key")
    cli("keys", "issue", "console", "--out", "console.key")
    cli("keys", "issue", "halt", "--out", "halt.key")
    cli("keys", "promote")
    (OUT / "public.json").write_text(cli("keys", "public"))


def execute(name):
    executor = Executor(name, key=OUT / "executor.key", at_least_once=name == "mail")

    @executor.fallback
    def handle(grant):
        print(grant.id, flush=True)
        if grant.id in ("running", "sending"):
            threading.Event().wait()
        if grant.id == "unsure":
            raise TimeoutError
        return {"done": True}

    executor.run_blocking()


def tell_story(connection, started):
    def command(id, type, tenant="acme", by="operator", **fields):
        value = encode({"id": id, "type": type, "tenant": tenant, "by": by} | fields)
        signature = sign_input(Key.load("console", OUT / "console.key"), "commands", connection.prefix, value)
        produce(connection, "commands", value, key=tenant, headers=dict(signature))
        read(connection, "audit", until=lambda records: any(r.json.get("command") == id for r in records))

    def refund(customer, amount):
        return "refund", {"customer": customer, "amount": amount}

    with BlockingWorker("support-7", "globex", key=OUT / "worker.key") as worker:
        assert worker.call(*refund("c-1", 75), id="elsewhere").ok

    with BlockingWorker("support-7", "acme", key=OUT / "worker.key") as worker:
        assert worker.call(*refund("c-1", 100.25), id="paid").ok
        assert worker.call(*refund("c-2", 40), id="unsure").state == "unknown"
        assert worker.propose([refund("c-3", 300)], id="large").state == "escalated"
        secret = worker.propose([("set_password", {"user": "u-1", "password": "made-up-secret"})], id="secret")
        digest = next(r.json["digest"] for r in read(connection, "escalations") if r.json["id"] == secret.id)
        vote = {"proposal": secret.id, "digest": digest, "decision": "approve", "groups": ["security"]}
        command("vote", "review", by="first-reviewer", **vote)

        assert worker.call("read_record", {"id": "r-1"}, id="read", run="reader").ok
        assert worker.call("find_owner", {}, id="no-owner").ok  # the result lacks what should be remembered
        assert [worker.call("look", {}, id=f"loop-{n}", run="looping").ok for n in range(3)] == [True, True, False]
        assert all(worker.call("look", {}, id=f"again-{n}", run="repeating").ok for n in range(2))

        assert worker.propose([refund("c-4", 60), ("look", {})], id="running", run="busy").state == "approved"
        assert worker.propose([refund("c-5", 20)], id="waiting", run="busy").state == "approved"
        for n in range(4):
            assert worker.call("look", {}, id=f"overtaking-{n}").ok
        assert worker.propose([("publish", {})], id="sending").state == "approved"
        wait_until(lambda: {"running", "sending"} <= set(started.read_text().split()))

    command("raise", "adjust", budget="refunds", amount=100, until=datetime.now(UTC) + timedelta(days=18_250))
    command("halt-agent", "halt", agent="rogue-*", comment="Refund loop")
    command("halt-everywhere", "halt", tenant="*", agent="retired")
    read(connection, "audit", until=lambda found: sum(r.json.get("command") == "halt-everywhere" for r in found) == 2)


async def marks(connection, name):
    async with connection.consumer(group_id=connection.names.executor_group(name)) as consumer:
        places = [TopicPartition(connection.names.topic("approved"), number) for number in range(2)]
        found = await consumer._coordinator.fetch_committed_offsets(places)
    return [{"offset": found[place].offset, "metadata": found[place].metadata} for place in places]


def keep(connection):
    (OUT / "topics").mkdir()
    for topic in (*topics.INPUTS, topics.APPROVED, topics.ESCALATIONS, topics.AUDIT, topics.CHANGELOG):
        with (OUT / "topics" / f"{topic}.jsonl").open("w") as file:
            for r in sorted(read(connection, topic), key=lambda r: (r.partition, r.offset)):
                line = {"partition": r.partition, "offset": r.offset, "key": r.key, "value": r.value}
                print(json.dumps(line | {"headers": r.headers}, default=bytes.decode), file=file)
    found = {name: run(marks(connection, name)) for name in EXECUTORS}
    (OUT / "marks.json").write_text(json.dumps(found, indent=2) + "\n")
    cli("state", "export", "state-export.jsonl")
    cli("audit", "export", "--output", "audit-export.jsonl")
    cli("audit", "verify", "--public-keys", "public.json", "--save-heads", "heads.json")


def main(directory):
    make_keys()
    kafka, executors, started = LocalKafka(directory / "kafka").start(), [], directory / "started"
    try:
        connection = Connection(kafka.broker, "released.")
        os.environ |= connection.env()
        cli("topics", "create", "--partitions", "2")
        with Processor(connection, OUT / "policy.yaml", directory, keyring=OUT / "keyring.json") as processor:
            with started.open("a") as log:
                executors += [subprocess.Popen([sys.executable, __file__, name], stdout=log) for name in EXECUTORS]
            tell_story(connection, started)
            processor.stop()
        for executor in executors:
            executor.kill()
        keep(connection)
    finally:
        for executor in executors:
            executor.kill()
        kafka.kill()


if __name__ == "__main__":
    if sys.argv[1:]:
        execute(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
