import asyncio

import pytest

from supervisor_stream import Executor, Unavailable, Worker
from supervisor_stream.protocol.keys import KeyName, Keyring, save
from supervisor_stream.tools.cluster import rotation
from tests.support.kafka import read


async def test_keys_are_rotated_under_load_with_no_restart_and_no_failed_call(connection, start_processor, tmp_path):
    keyring = Keyring.create()
    processor = start_processor(connection, "version: 1\nactions: {ping: {}}", keyring=keyring)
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

    issue()
    executor = Executor(connection=connection, key=tmp_path / "executor")
    executor.action("ping")(lambda grant: None)
    async with executor, Worker("agent", connection=connection, key=tmp_path / "worker") as worker:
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
    assert set(states) == {"succeeded"}
    assert {dict(record.headers)["supervisor-key"] for record in read(connection, "approved")} == {b"1", b"2"}
    assert read(connection, "blocked") == []

    for key in old, lost:
        async with Worker("agent", connection=connection, key=key) as refused:
            with pytest.raises(Unavailable):
                await refused.call("ping", timeout=1)
    first, second = sorted(record.json["reason"] for record in read(connection, "blocked", count=2))
    assert ("revoked" in first, "retired" in second) == (True, True)
