"""The release's own programs are replaced under load, in the order that CHANGELOG.md gives."""

import asyncio
import io
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from supervisor_stream import Executor, Worker
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import Keyring
from tests.support.deployment import Deployment
from tests.support.kafka import read, wait_until
from tests.support.processor import Processor
from tests.support.programs import COMMAND, Background, run

RELEASE = "c064c1b"
POLICY = """
version: 1
actions:
  pay: {executor: payments}
  wire: {executor: payments, risk: high, sensitive: [pin]}
  mail: {executor: mail}
budgets: [{id: calls, action: pay, limit: 1000000}]
"""
PROPOSE = """
import sys
from supervisor_stream import BlockingWorker
with BlockingWorker("clerk", "acme", patience=120) as worker:
    print(worker.propose([("wire", {"size": 1, "pin": "4711"})], id="held").state)
    print(worker.propose([("mail", {"to": "ana"})], id="waiting").state)
"""


@pytest.fixture
def release(tmp_path):
    """The variables under which Python runs the release's code. Today's libraries do for it."""
    words = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "supervisor_stream"]
    if (archive := subprocess.run(words, capture_output=True, check=False)).returncode:
        pytest.skip(f"this checkout's history does not have {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / RELEASE, filter="data")
    return {"PYTHONPATH": str(tmp_path / RELEASE)}


async def test_no_call_is_lost_or_doubled(release, make_connection, tmp_path):
    connection, clients = make_connection(create=False), Path(__file__).with_name("clients.py")
    keys = {f"SUPERVISOR_{role.upper()}_KEY": str(tmp_path / f"{role}.key") for role in ("worker", "executor")}
    new = connection.env() | keys
    old, keyring = new | release, tmp_path / "keyring.json"

    def command(*words, env):
        return run(*COMMAND, *words, env=env, cwd=tmp_path)

    def lines(journal):
        return (tmp_path / journal).read_text().splitlines() if (tmp_path / journal).exists() else []

    def calls_go_on():
        before = len(lines("heard"))
        wait_until(lambda: len(lines("heard")) >= before + 20, 120)

    def start(role, env):
        return running.enter_context(Background(sys.executable, clients, role, tmp_path, env=env))

    def stop(program):
        program.process.terminate()
        assert program.process.wait(120) == 0, program.output

    command("keys", "init", env=old)
    command("topics", "create", "--partitions", 2, env=old)
    for role in ("worker", "executor"):
        command("keys", "issue", role, "--out", f"{role}.key", env=old)
    deployment = Deployment(connection, 2, Keyring.load(keyring))
    with ExitStack() as running:
        old_executor, old_worker = start("execute", old), start("work", old)
        old_processor = running.enter_context(Processor(connection, POLICY, tmp_path, keyring=keyring, env=release))
        assert run(sys.executable, "-c", PROPOSE, env=old, cwd=tmp_path).split() == ["escalated", "approved"]
        calls_go_on()

        # The key is replaced under the release's executor, which reads it again.
        command("keys", "issue", "executor", "--out", "executor.key", env=new)
        calls_go_on()
        executor, worker = start("execute", new), start("work", new)
        stop(old_executor)
        stop(old_worker)
        calls_go_on()
        assert not any(b'"sealed"' in record.value for record in read(connection, topics.APPROVED))

        command("topics", "create", "--partitions", 2, env=new)
        processor = Processor(connection, old_processor.policy_path, tmp_path, keyring=keyring)
        running.enter_context(processor)
        calls_go_on()
        assert old_processor.stop() == 0
        calls_go_on()

        mailed, mail = [], Executor("mail", connection=connection, key=tmp_path / "executor.key")
        mail.fallback(lambda grant: mailed.append(grant.args))
        assert (await asyncio.to_thread(deployment.review, "held")).result == "applied"
        async with mail, Worker("clerk", "acme", connection=connection, key=tmp_path / "worker.key") as agent:
            assert [(await agent.wait(id, timeout=120)).state for id in ("held", "waiting")] == ["succeeded"] * 2
        stop(worker)
        stop(executor)

    assert mailed == [{"to": "ana"}]
    assert sorted(lines("heard")) == sorted(f"{id} True" for id in lines("sent"))
    assert Counter(lines("ran")) == Counter([*lines("sent"), "held"])
    grants = [record for record in read(connection, topics.APPROVED) if "action" in record.json]
    assert {"sealed" in grant.json for grant in grants} == {False, True}
    assert [deployment.opener.grant(g.value).args["pin"] for g in grants if g.json["id"] == "held"] == ["4711"]
    spent = [effect["spent"] for record in read(connection, topics.AUDIT) for effect in record.json.get("budgets", ())]
    assert spent[-1] == len(lines("sent"))
    (tmp_path / "public.json").write_text(command("keys", "public", env=new))
    assert "Intact" in command("audit", "verify", "--strict", "--public-keys", "public.json", env=new)
