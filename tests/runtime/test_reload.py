"""The policy and the keyring change under a running processor, and a bad file changes nothing."""

import asyncio
import json
from datetime import UTC, datetime

from msgspec.structs import replace

from supervisor_stream.protocol.keys import Keyring, save
from supervisor_stream.protocol.signatures import sign_input, verify_output
from supervisor_stream.runtime import reload
from tests.runtime.story import ask, audited, policy, proposal
from tests.support.kafka import produce, read

KEPT = "the last good policy stays in force"


def test_p2_a_running_processor_keeps_its_policy_through_a_bad_file_and_a_restart(make_connection, start_processor):
    connection = make_connection(partitions=2)
    processor = start_processor(connection, policy(limit=100))
    assert ask(connection, proposal("a", 100)) == "approved"

    # Spend follows the budget through a reload.
    processor.write_policy(policy(limit=150))
    processor.wait_log("The policy was reloaded")
    assert ask(connection, proposal("b", 51)) == "blocked"
    assert ask(connection, proposal("c", 20)) == "approved"

    processor.write_policy(policy(limit=9000).replace("args.amount", "args.amout"))
    processor.wait_log(KEPT)
    assert "policy.yaml:7" in processor.events(KEPT)[0]["cause"]
    assert 'reloads_total{result="failed",what="policy"} 1' in processor.get("/metrics")[1]
    assert ask(connection, proposal("d", 31)) == "blocked"

    processor.stop()
    processor.start()
    assert len(processor.events(KEPT)) == 2
    assert ask(connection, proposal("e", 31)) == "blocked"
    assert ask(connection, proposal("f", 30)) == "approved"

    processor.write_policy(policy(limit=151))
    processor.wait_log("The policy was reloaded", count=2)
    assert ask(connection, proposal("g", 1)) == "approved"
    texts = [r["input"]["text"] for r in audited(connection) if r["kind"] == "policy" and r["partition"] == 0]
    assert texts[:2] == [policy(100), policy(150)]


def test_a_change_that_would_forget_spend_is_refused_while_running_and_at_a_start(make_connection, start_processor):
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy())
    assert ask(connection, proposal("a", 100)) == "approved"

    processor.write_policy(policy().replace("limit: 100", "limit: 100, per: [agent]"))
    processor.wait_log("silently start from zero")
    assert ask(connection, proposal("b")) == "blocked"

    processor.stop()
    processor.start().wait_log("silently start from zero", count=2)
    assert ask(connection, proposal("c")) == "blocked"


async def test_a_file_is_loaded_only_once_it_stands_still_also_behind_a_swapped_symlink(tmp_path, monkeypatch):
    for version, text in {"old": "before", "new": "ha"}.items():
        (tmp_path / version).mkdir()
        (tmp_path / version / "policy.yaml").write_text(text)
    (tmp_path / "..data").symlink_to("old")
    (path := tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    watched, loaded, done = reload.WatchedFile(str(path)), [], asyncio.Event()
    (tmp_path / "..next").symlink_to("new")
    (tmp_path / "..next").replace(tmp_path / "..data")

    # Someone is still writing at each of the first two looks.
    rest, read_now = ["lf", " and the rest"], watched.read

    def look():
        content = read_now()
        if rest:
            path.write_bytes(content + rest.pop(0).encode())
        return content

    async def load(unchanged):
        loaded.append(path.read_text())
        done.set()
        return unchanged()

    monkeypatch.setattr(reload, "_POLL_S", 0.001)
    watched.read = look
    following = asyncio.create_task(watched.follow(load))
    await asyncio.wait_for(done.wait(), 30)
    await asyncio.sleep(0.05)
    following.cancel()
    assert loaded == ["half and the rest"]


def test_a_key_is_revoked_without_a_restart_and_a_bad_keyring_changes_nothing(make_connection, start_processor):
    connection, keyring = make_connection(partitions=1), Keyring.create()
    stolen, kept = keyring.issue("worker"), keyring.issue("worker")
    processor = start_processor(connection, policy(), keyring=keyring)

    def propose(id, key):
        value = json.dumps(proposal(id, created_at=datetime.now(UTC).isoformat())).encode()
        headers = sign_input(key, "proposals", connection.prefix, value)
        produce(connection, "proposals", value, headers=headers)

    propose("before", stolen)
    (grant,) = read(connection, "approved", count=1)
    verify_output(keyring.public_keys(), "approved", connection.prefix, grant.value, list(grant.headers.items()))

    save(replace(keyring, revoked=frozenset({stolen.name.rpartition(";")[2]})), processor.keyring_path)
    processor.wait_log("The keyring was reloaded")
    processor.keyring_path.write_text("{")
    processor.wait_log("is not a keyring")
    save(Keyring.create(), processor.keyring_path)
    processor.wait_log("state secret differs")

    propose("after", stolen)
    propose("unaffected", kept)
    assert "revoked" in read(connection, "blocked", count=1)[0].json["reason"]
    assert [grant.json["id"] for grant in read(connection, "approved", count=2)] == ["before", "unaffected"]
