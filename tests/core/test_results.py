"""Large results pass through in parts, and each reply can be read only by whoever asked."""

import json

import pytest
from msgspec.structs import replace

from supervisor_stream.core import Vault
from supervisor_stream.core.replay import Rerun
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import parts, topics
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.opening import open_grant, open_reply
from supervisor_stream.protocol.records import OutcomePart, StepResult
from supervisor_stream.protocol.seals import BadSeal
from supervisor_stream.protocol.signatures import Notary, sign_input
from tests.support.desk import Desk, act, rules

POLICY = """
actions: {fetch: {executor: files}, mail: {executor: mail}, wipe: {risk: high}}
budgets: [{id: spend, action: fetch, cost: 10, settle: result.cost, limit: 1000}]
"""
LARGE = {"cost": 3, "text": "é" * 600_000}


@pytest.fixture
def desk():
    return Desk(POLICY)


def send_parts(desk, call, pieces, numbers):
    key = desk.grants(call)[-1].idempotency_key
    for number in numbers:
        part = OutcomePart(id=call.id, tenant="acme", step=0, idempotency_key=key, part=number, data=pieces[number])
        desk.send(topics.OUTCOMES, part)


def whole(desk, reply):
    where = reply.results[0].parts
    found = {part.part: part.data for part in desk.parts if part.part_of == where.name}
    return decoder(StepResult).decode(parts.join(where, found, where.key)).result


def test_a_result_in_parts_is_settled_from_and_leaves_nothing_large_in_the_state(desk):
    call, pieces = desk.propose(act("fetch"), reply_to=0), parts.split(encode(LARGE))
    send_parts(desk, call, pieces, [2, 0, 0])
    desk.restart()
    send_parts(desk, call, pieces, [1])
    record = desk.report(call, "succeeded", parts=parts.describe(pieces))
    assert (whole(desk, desk.reply(call)), whole(desk, desk.ask("status", call))) == (LARGE, LARGE)
    assert (desk.budget("spend"), record.cut.size_bytes) == ((3, 0), len(encode(LARGE)))
    assert sum(map(len, desk.stored.values())) < 3_000


@pytest.mark.parametrize(("numbers", "cause"), [([0, 2], "part 1 of 3 is missing"), ([0, 1, 2], "was altered")])
def test_damaged_parts_count_the_step_and_run_no_more(desk, numbers, cause):
    call, pieces = desk.propose(act("fetch"), act("mail")), parts.split(encode(LARGE))
    send_parts(desk, call, [pieces[0], pieces[1][::-1], pieces[2]], numbers)
    desk.report(call, "succeeded", parts=parts.describe(pieces))
    reply = desk.reply(call)
    assert (reply.state, rules(reply), len(desk.grants(call))) == ("blocked", ["input.invalid"], 1)
    assert cause in reply.result["omitted"]
    assert desk.budget("spend") == (10, 0)
    rerun = Rerun(parse_policy)
    assert [rerun.apply(record).records[-1].verdict for record in desk.audit] == [None, "approve", "block"]


def test_parts_that_never_complete_are_dropped_and_unasked_ones_are_not_kept(desk):
    call, pieces = desk.propose(act("fetch")), parts.split(encode(LARGE))
    send_parts(desk, call, pieces, [0])
    assert "part" in desk.kinds_stored()
    desk.wait(minutes=11)
    assert ("part" in desk.kinds_stored(), desk.audit[-1].kind) == (False, "proposal")
    desk.report(call, "failed")
    send_parts(desk, call, pieces, [1])
    assert ("part" in desk.kinds_stored(), "not waiting" in desk.audit[-1].reason) == (False, True)


def test_a_worker_that_knows_no_parts_gets_a_plans_results_in_its_last_reply(desk):
    call = desk.propose(act("mail"), act("mail"))
    desk.report(call, "succeeded", result="a" * 100_000)
    desk.report(call, "succeeded", step=1, result="b" * 100_000)
    assert [result.result for result in desk.reply(call).results] == ["a" * 100_000, "b" * 100_000]
    assert sum(map(len, desk.stored.values())) < 3_000


def test_a_step_may_be_written_as_a_fraction(desk):
    call = desk.propose(act("mail"))
    desk.send(topics.OUTCOMES, b'{"id":"%b","tenant":"acme","step":0.0,"status":"succeeded"}' % call.id.encode())
    assert desk.reply(call).ok


class Signed:
    def __init__(self):
        self.keyring = Keyring.create()
        options = {"partitions": 4, "partition": topics.home_partition("acme", 4)}
        self.desk = Desk(POLICY, notary=Notary(self.keyring, ""), vault=Vault(b"secret"), **options)

    def send(self, key, topic, record):
        self.desk.send(topic, value := encode(record), sign_input(key, topic, "", value))

    def propose(self, key, *actions, **fields):
        self.send(
            key, topics.PROPOSALS, proposal := self.desk.proposal(*actions, created_at=self.desk.time(), **fields)
        )
        return {name: proposal[name] for name in ("id", "tenant", "agent")}

    def last(self, topic):
        return [output for output in self.desk.outputs if output.topic == topic][-1]


def test_only_the_key_that_asked_opens_a_reply_of_the_largest_proposal():
    signed = Signed()
    mine, other = signed.keyring.issue("worker"), signed.keyring.issue("worker")
    signed.propose(mine, act("mail", body="private" * 93_000), reply_to=7)
    reply = signed.last(topics.REPLIES)
    assert (open_reply(reply.value, mine, "").state, json.loads(reply.value)["state"]) == ("approved", "approved")
    assert (reply.partition, b"private" in reply.value) == (3, False)
    with pytest.raises(BadSeal):
        open_reply(reply.value, other, "")


def test_a_second_listener_moves_the_replies_to_where_both_read():
    signed = Signed()
    first, second, executor = (signed.keyring.issue(role) for role in ("worker", "worker", "executor"))
    home = topics.home_partition("acme", 4)
    names = signed.propose(first, act("mail"), reply_to=home + 1)
    signed.send(second, topics.PROPOSALS, names | {"op": "status", "reply_to": home + 2})
    signed.send(executor, topics.OUTCOMES, names | {"step": 0, "status": "succeeded", "result": "private" * 90_000})
    reply = signed.last(topics.REPLIES)
    assert (reply.partition, whole(signed.desk, open_reply(reply.value, second, ""))) == (home, "private" * 90_000)
    assert not any(b"private" in part.data for part in signed.desk.parts)


@pytest.mark.parametrize(
    ("names", "tenants", "opens"),
    [
        *(("mail", "acme", True), ("*", "*", True), ("ma*", "ac*", True), ("mail*", "acme*", True)),
        *(("files", "*", False), ("*", "bigco", False), ("mail-*", "*", False), ("mai", "acme", False)),
        ("*", "acme-*", False),
    ],
)
def test_only_a_key_that_covers_its_executor_and_tenant_opens_a_grant(names, tenants, opens):
    signed = Signed()
    signed.propose(signed.keyring.issue("worker"), act("mail", body="private"))
    value, key = (
        signed.last(topics.APPROVED).value,
        signed.keyring.issue("executor", names=(names,), tenants=(tenants,)),
    )
    assert b"private" not in value
    if opens:
        assert open_grant(value, key, "").args == {"body": "private"}
        return
    # Nor do its secrets open it under a name that claims more.
    for claim in (key.name, "executor;acme;mail;1;0", "executor;*;*;1;0", "executor;acme;*;1;0", "executor;*;mail;1;0"):
        with pytest.raises(BadSeal):
            open_grant(value, replace(key, name=claim), "")
