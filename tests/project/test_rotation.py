import asyncio

import pytest

from supervisor_stream import Executor, Unavailable, Worker
from supervisor_stream.protocol.keys import KeyName, Keyring, save
from supervisor_stream.tools.cluster import rotation
from tests.support.kafka import read
from tests.support.programs import COMMAND, run


async def test_keys_are_rotated_under_load_with_no_restart_and_no_failed_call(connection, start_processor, tmp_path):
    keyring = Keyring.create()
    processor = start_processor(connection, "version: 1\nactions: {ping: {}, echo: {}, slow: {}}", keyring=keyring)
    old, states = keyring.issue("worker"), []

    def issue():
        for role in ("worker", "executor"):
            save(keyring.issue(role), tmp_path / role)

    async def hand_out(changed):
        reloads = processor.log.count("keyring was reloaded")
        save(changed, processor.keyring_path)
        await asyncio.to_thread(processor.wait_log, "keyring was reloaded", reloads + 1)
        await more_calls()
        return changed

    async def more_calls():
        wanted = len(states) + 5
        while len(states) < wanted and not load.done():
            await asyncio.sleep(0.05)

    async def keep_calling():
        while True:
            states.append((await worker.call("ping", timeout=60)).state)

    async def slow(grant):
        await rotated.wait()
        return grant.args["text"]

    issue()
    rotated, large = asyncio.Event(), "large " * 5_000
    executor = Executor(connection=connection, key=tmp_path / "executor")
    executor.action("ping")(lambda grant: None)
    executor.action("echo")(lambda grant: grant.args["text"])
    executor.action("slow")(slow)
    async with executor, Worker("agent", connection=connection, key=tmp_path / "worker") as worker:
        # These are sealed for the first keys. All through the rotation, two run and the third's grant waits.
        earlier = await worker.call("echo", {"text": large})
        texts = {"small": "one", large: "two", "queued": "one"}
        spanning = [asyncio.create_task(worker.call("slow", {"text": t}, run=name)) for t, name in texts.items()]
        load = asyncio.create_task(keep_calling())
        keyring = await hand_out(rotation.rotate(keyring))
        issue()
        await asyncio.sleep(1.1)  # clients look at their key files once a second
        keyring = await hand_out(rotation.promote(keyring))
        keyring = await hand_out(rotation.retire(keyring, 1))
        lost = keyring.issue("worker")
        await hand_out(rotation.revoke(keyring, KeyName.parse(lost.name).serial))
        assert not load.done()
        load.cancel()
        rotated.set()
        assert [reply.result for reply in await asyncio.gather(*spanning)] == list(texts)
        assert (await worker.wait(earlier.id)).result == large
    assert set(states) == {"succeeded"}
    assert {dict(record.headers)["supervisor-key"] for record in read(connection, "approved")} == {b"1", b"2"}
    assert read(connection, "blocked") == []
    for topic in ("approved", "replies"):
        assert not any(b"queued" in record.value for record in read(connection, topic))

    for key in old, lost:
        async with Worker("agent", connection=connection, key=key) as refused:
            with pytest.raises(Unavailable):
                await refused.call("ping", timeout=1)
    # Each worker's question about the time is refused too.
    first, second = sorted({record.json["reason"] for record in read(connection, "blocked", count=4)})
    assert ("revoked" in first, "retired" in second) == (True, True)


@pytest.mark.parametrize("option", ["--tenants", "--names"])
def test_no_executor_key_is_issued_for_a_pattern_that_cannot_be_sealed_for(tmp_path, option):
    save(Keyring.create(), tmp_path / "keyring.json")
    said = run(*COMMAND, "keys", "issue", "executor", option, "acme,eu-*-prod", "--out", "key", cwd=tmp_path, code=2)
    assert "cannot be sealed for `eu-*-prod`" in said and "use `eu-*`" in said
    assert not (tmp_path / "key").exists()
