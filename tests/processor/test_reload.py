"""The policy and the keyring change under a running processor, and a bad file changes nothing."""

import asyncio
import json
import os
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from supervisor_stream.core.engine import Engine
from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.policy import parse_policy
from supervisor_stream.processor.reload import Policies
from supervisor_stream.processor.telemetry import Telemetry
from supervisor_stream.protocol.keys import Keyring, save
from supervisor_stream.protocol.signatures import sign_input, verify_output
from tests.processor.story import ask, audited, policy, proposal, reply_to, send
from tests.support.desk import Desk
from tests.support.kafka import produce, read, wait_until

KEPT = "the last good policy stays in force"
OPEN = "is open for writing"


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


def test_a_takeover_keeps_the_stricter_policy_until_the_old_text_is_written_again(make_connection, start_processor):
    connection = make_connection(partitions=1)
    first = start_processor(connection, policy(limit=100))
    second = start_processor(connection, policy(limit=100))
    # A time in the future counts as when it was first seen, so this file does not win every later takeover.
    os.utime(second.policy_path, (time.time() + 86_400,) * 2)
    second.wait_log("The policy was reloaded")
    first.write_policy(policy(limit=10))
    first.wait_log("The policy was reloaded")
    assert ask(connection, proposal("a", 50)) == "blocked"

    first.stop()
    assert ask(connection, proposal("b", 50)) == "blocked"
    second.wait_log("before the policy in force")
    assert 'last_reload_ok{what="policy"} 0' in second.get("/metrics")[1]

    second.write_policy(policy(limit=100))
    second.wait_log("The policy was reloaded", count=2)
    assert ask(connection, proposal("c", 50)) == "approved"
    assert 'last_reload_ok{what="policy"} 1' in second.get("/metrics")[1]


@pytest.mark.parametrize(("stored_age_s", "limit"), [(60, 10), (1, 100), (None, 100)])
async def test_with_a_broken_file_a_takeover_goes_by_the_later_good_policy(tmp_path, stored_age_s, limit):
    path, clock, now = tmp_path / "policy.yaml", BrokerClock(), time.time()
    clock.observe(int(now * 1000), steady_ms())
    path.write_text(policy(limit=10))
    os.utime(path, (now - 30,) * 2)
    policies = Policies(str(path), Telemetry(list), clock, hides_secrets=True)
    following = asyncio.create_task(policies.follow(lambda: False))
    await policies.require_file()
    path.write_text("budgest: []")
    await asyncio.to_thread(wait_until, lambda: policies.error)
    following.cancel()

    written_ms = stored_age_s and int((now - stored_age_s) * 1000)
    desk = Desk(parse_policy(policy(limit=100)), at=datetime.now(UTC).isoformat())
    desk.load(desk.engine.policy, written_ms)
    taken_over = Engine(dict(desk.stored))
    await policies.load_first(taken_over, 0)
    assert taken_over.policy.text == policy(limit=limit)


def test_half_a_policy_is_never_loaded_while_running_or_at_a_start(make_connection, start_processor, tmp_path):
    connection, path = make_connection(partitions=1), tmp_path / "policy.yaml"
    rules = "rules: [{id: never, action: pay, when: 'true', then: block}]"

    @contextmanager
    def stalled_before_the_rules(limit):
        with path.open("w") as file:
            print(policy(limit), file=file, flush=True)
            yield
            file.write(rules)

    # With no stored policy, the first start has to wait.
    with stalled_before_the_rules(100):
        processor = start_processor(connection, path, wait=False)
        send(connection, proposal("a"))
        processor.wait_for(lambda: OPEN in processor.log or processor.ready)
    assert reply_to(connection, "a")["state"] == "blocked"

    with stalled_before_the_rules(200):
        processor.wait_log(OPEN, count=2)
        assert ask(connection, proposal("b")) == "blocked"
        processor.stop()
        processor.start()
        assert ask(connection, proposal("c")) == "blocked"
    processor.wait_log("The policy was reloaded", count=2)
    assert ask(connection, proposal("d")) == "blocked"
    texts = [record["input"]["text"] for record in audited(connection) if record["kind"] == "policy"]
    assert texts == [f"{policy(limit)}\n{rules}" for limit in (100, 200)]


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

    # The next owner still has the keyring from before the revocation.
    processor.stop()
    save(keyring, processor.keyring_path)
    os.utime(processor.keyring_path, (time.time() - 3_600,) * 2)
    processor.start().wait_log("revoked keys stay so")
    propose("after-a-takeover", stolen)
    assert "revoked" in read(connection, "blocked", count=2)[1].json["reason"]
