import hashlib

import msgspec
import pytest

from supervisor_stream.core import Engine, Input, check, reading
from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.audit import CHAIN_START, link
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import Notary, sign_input, verify_output
from tests.support.desk import Desk, act, rules

POLICY = """
actions: {pay: {executor: payments}}
budgets: [{id: b, limit: 100}]
"""
PAY = act("pay")


def with_args(text):
    return b'{"id":"x","agent":"a","actions":[{"name":"pay","args":' + text + b"}]}"


BAD = {
    "tombstone": None,
    "empty": b"",
    "not JSON": b"refund please",
    "not UTF-8": b'"\xff"',
    "object": b"[]",
    "duplicate key": with_args(b'{"n":1,"n":2}'),
    "NUL": with_args(b'{"n":"\\u0000"}'),
    "lone surrogate": with_args(b'{"n":"\\ud800"}'),
    "would change": with_args(b'{"n":0.12345678901234567890123}'),
    "over the limit": with_args(b'{"n":"' + b"x" * 700_000 + b'"}'),
    "32 levels": with_args(b'{"n":' + b"[" * 100_000 + b"]" * 100_000 + b"}"),
    "$.id": encode({"id": 5, "agent": "a", "actions": [PAY]}),
    "length >= 1": encode({"id": "x", "agent": "a", "actions": []}),
    "length <= 32": encode({"id": "x", "agent": "a", "actions": [PAY] * 33}),
    "`arguments`": encode({"id": "x", "agent": "a", "actions": [{"name": "pay", "arguments": {}}]}),
    "`*`": encode({"id": "x", "agent": "a", "tenant": "*", "actions": [PAY]}),
    "$.op": encode({"op": "approve", "id": "x", "agent": "a"}),
    "timezone": encode({"id": "x", "agent": "a", "actions": [PAY], "decide_by": "2027-01-05T10:00:00"}),
}


@pytest.mark.parametrize("cause", BAD)
def test_an_unreadable_proposal_is_blocked_with_its_cause_and_recorded_by_hash(cause):
    desk = Desk(POLICY)
    record = desk.send(topics.PROPOSALS, BAD[cause])
    [blocked] = desk.log[topics.BLOCKED]
    assert (rules(blocked), blocked.source) == (["input.invalid"], "proposals/0/1")
    assert cause in blocked.reason
    assert msgspec.json.decode(record.input)["sha256"] == hashlib.sha256(BAD[cause] or b"").hexdigest()
    assert desk.propose(PAY, id="x", tenant="default").state == "approved"


@pytest.mark.parametrize("topic", [topics.COMMANDS, topics.OUTCOMES])
def test_unreadable_commands_and_outcomes_are_recorded(topic):
    desk = Desk(POLICY)
    records = [desk.send(topic, value) for value in BAD.values()]
    assert {(record.kind, record.result) for record in records} == {("invalid", "refused")}


@pytest.mark.parametrize(
    "result",
    [
        *(b"NaN", b'"\\ud800"', b'"\xff"', b'{"a":1,"a":2}', b"1e999", b"9" * 5000),
        *(b'["]",' * 99 + b"1" + b"]" * 99, b"[" * 50_000 + b"]" * 50_000, b'"%s"' % (b"x" * 800_000)),
    ],
    ids=lambda result: repr(result[:12]),
)
def test_an_outcomes_status_counts_even_if_its_result_cannot_be_carried(result):
    desk = Desk(POLICY)
    plan = desk.propose(PAY, id="x")
    desk.send(topics.OUTCOMES, b'{"id":"x","result":%s,"tenant":"acme","step":0,"status":"succeeded"}' % result)
    assert desk.reply(plan).state == "succeeded"
    assert "left out" in desk.reply(plan).result["omitted"]


def test_an_outcome_with_two_statuses_counts_for_neither():
    desk = Desk(POLICY)
    desk.propose(PAY, id="x")
    twice = b'{"id":"x","tenant":"acme","step":0,"status":"succeeded","status":"failed"}'
    assert "duplicate key" in desk.send(topics.OUTCOMES, twice).reason


def test_the_largest_plan_with_the_largest_results_stays_within_a_record():
    desk = Desk(POLICY)
    plan = desk.propose(*[act("pay", text="x" * 8000)] * 32)
    for step in range(32):
        desk.report(plan, "succeeded", step=step, result="y" * 200_000)
    assert desk.reply(plan).state == "succeeded"


def test_a_bug_undoes_and_refuses_that_one_input(monkeypatch):
    desk = Desk(POLICY)
    desk.errors_expected, accept = True, check.Check.accept

    def fail_after_holding(self):
        accept(self)
        if self._entry.id == "bad":
            raise KeyError("a secret")

    monkeypatch.setattr(check.Check, "accept", fail_after_holding)
    inputs = [Input(topics.PROPOSALS, encode(desk.proposal(PAY, id=name))) for name in ("a", "bad", "b")]
    desk.engine.handle(inputs, desk.now_ms)
    desk.wait()
    assert [(r.id, r.state) for r in desk.log[topics.REPLIES]] == [
        ("a", "approved"),
        ("bad", "blocked"),
        ("b", "approved"),
    ]
    assert (desk.budget("b"), len(desk.errors)) == ((0, 2), 1)
    assert [record.seq for record in desk.audit] == [0, 1, 2, 3]
    assert desk.engine.state.counts == Engine(dict(desk.stored)).state.counts
    assert not any(b"a secret" in output.value for output in desk.outputs)


def test_inputs_that_were_read_ahead_are_never_taken_for_others():
    desk = Desk(POLICY)
    inputs = {name: Input(topics.PROPOSALS, encode(desk.proposal(PAY, id=name))) for name in "abcdef"}
    for names in ("abc", "bc", "def", "ce"):
        assert desk.engine.handle([inputs[name] for name in names], desk.now_ms, lambda: True) == 1
    assert [record.id for record in desk.engine.take().records] == list("abdc")


def test_each_input_is_read_once_however_the_slices_fall(monkeypatch):
    desk, counts, read = Desk(POLICY), [], reading.read
    monkeypatch.setattr(reading, "read", lambda inputs, notary: counts.append(len(inputs)) or read(inputs, notary))
    proposals = [Input(topics.PROPOSALS, encode(desk.proposal(PAY))) for _ in range(10)]
    for start in range(9):
        desk.engine.handle(proposals[start:], desk.now_ms, lambda: True)
        desk.engine.handle([Input(topics.OUTCOMES, b"{}") for _ in range(2)], desk.now_ms)
    assert sum(counts) == 10 + 9 * 2


def test_an_input_on_another_partition_is_forwarded_intact_and_not_judged():
    home = topics.home_partition("acme", 4)
    desk = Desk(POLICY, partition=(home + 1) % 4, partitions=4)
    value = b" " + encode(desk.proposal(PAY))
    desk.send(topics.PROPOSALS, value, [("custom", b"1")])
    [forwarded] = desk.outputs[1:]
    assert (forwarded.topic, forwarded.partition, forwarded.value) == (topics.PROPOSALS, home, value)
    assert forwarded.headers[0] == ("custom", b"1")


@pytest.mark.parametrize(("sent", "copies"), [([], [0, 2]), ([(headers.BROADCAST, b"1")], [])])
def test_a_halt_of_every_tenant_reaches_every_partition(sent, copies):
    desk = Desk(POLICY, partition=1, partitions=3)
    desk.send(topics.COMMANDS, {"id": "h", "type": "halt", "tenant": "*", "by": "ana"}, sent)
    forwarded = [output for output in desk.outputs if output.topic == topics.COMMANDS]
    assert [output.partition for output in forwarded] == copies
    for output in forwarded:
        other = Desk(POLICY, partition=output.partition, partitions=3)
        assert other.send(output.topic, output.value, output.headers).result == "applied"
        assert {o.topic for o in other.outputs} == {topics.AUDIT}


def test_state_of_another_partition_count_or_a_newer_format_is_refused():
    stored = Desk(POLICY).stored
    with pytest.raises(SupervisorError, match="built for 1 partitions"):
        Engine(dict(stored), partitions=2)
    with pytest.raises(SupervisorError, match="format 99"):
        Engine(stored | {b"proposal\0acme\0x": b'{"v":99}'})


def test_one_trace_runs_through_a_review_to_the_outcome():
    desk = Desk("actions: {pay: {risk: high}}")
    trace = (headers.TRACEPARENT, b"00-" + b"1" * 32 + b"-" + b"2" * 16 + b"-01")
    desk.send(topics.PROPOSALS, desk.proposal(PAY), [trace])
    desk.restart()
    plan = desk.log[topics.REPLIES][0]
    desk.review(plan)
    desk.report(plan, "succeeded")
    assert all(trace in output.headers for output in desk.outputs[1:])


class TestSigned:
    keyring = Keyring.create()
    worker = keyring.issue("worker", tenants=("acme",), names=("support-*",))

    @pytest.fixture
    def desk(self):
        return Desk(POLICY, notary=Notary(self.keyring, "prod."))

    def send(self, desk, key, topic, value, prefix="prod."):
        return desk.send(topic, encode(value), sign_input(key, topic, prefix, encode(value)))

    def test_grants_and_the_audit_chain_are_signed(self, desk):
        record = self.send(desk, self.worker, topics.PROPOSALS, desk.proposal(PAY, created_at=desk.time()))
        assert (record.verdict, record.key) == ("approve", self.worker.name)
        prev = CHAIN_START
        for output in desk.outputs:
            if output.topic != topics.REPLIES:
                verify_output(self.worker.public_keys, output.topic, "prod.", output.value, output.headers)
            if output.topic == topics.AUDIT:
                assert msgspec.json.decode(output.value)["prev"] == prev
                prev = link(output.value)

    @pytest.mark.parametrize("fault", ["unsigned", "prefix", "tenant", "agent", "role", "keyring", "widened"])
    def test_an_input_that_fails_the_check_is_blocked_changes_nothing_and_gets_no_reply(self, desk, fault):
        before = set(desk.stored)
        proposal = desk.proposal(PAY, created_at=desk.time()) | ({fault: "x"} if fault in ("tenant", "agent") else {})
        key = {
            "role": self.keyring.issue("executor"),
            "keyring": Keyring.create().issue("worker"),
            "widened": msgspec.structs.replace(self.worker, name=self.worker.name.replace("acme", "*")),
        }.get(fault, self.worker)
        if fault == "unsigned":
            desk.send(topics.PROPOSALS, proposal)
        else:
            self.send(desk, key, topics.PROPOSALS, proposal, "test." if fault == "prefix" else "prod.")
        assert [rules(blocked) for blocked in desk.log[topics.BLOCKED]] == [["identity"]]
        assert (desk.log[topics.REPLIES], set(desk.stored)) == ([], before)

    def test_an_input_that_was_read_ahead_is_verified_again_when_the_keyring_changes(self, desk):
        values = [encode(desk.proposal(PAY, created_at=desk.time())) for _ in range(3)]
        signed = [(value, sign_input(self.worker, topics.PROPOSALS, "prod.", value)) for value in values]
        inputs = [Input(topics.PROPOSALS, *each) for each in signed]
        assert desk.engine.handle(inputs, desk.now_ms, lambda: True) == 1
        desk.engine.notary = Notary(Keyring.create(), "prod.")
        desk.engine.handle(inputs[1:], desk.now_ms)
        assert [record.verdict for record in desk.engine.take().records] == ["approve", "block", "block"]

    def test_a_signed_proposal_needs_created_at(self, desk):
        assert "created_at" in self.send(desk, self.worker, topics.PROPOSALS, desk.proposal(PAY)).reason
        assert desk.log[topics.REPLIES][0].state == "blocked"

    def test_only_the_steps_own_executor_can_report_on_it(self, desk):
        self.send(desk, self.worker, topics.PROPOSALS, desk.proposal(PAY, id="x", created_at=desk.time()))
        failed = {"id": "x", "tenant": "acme", "step": 0, "status": "failed"}
        for key in self.worker, self.keyring.issue("executor", names=("mail",)):
            assert rules(self.send(desk, key, topics.OUTCOMES, failed)) == ["identity"]
        assert desk.budget("b") == (0, 1)
        self.send(desk, self.keyring.issue("executor", names=("payments",)), topics.OUTCOMES, failed)
        assert desk.budget("b") == (0, 0)

    def test_a_halt_key_can_sign_nothing_else(self, desk):
        key, command = self.keyring.issue("halt"), {"tenant": "*", "by": "ana"}
        assert self.send(desk, key, topics.COMMANDS, command | {"id": "1", "type": "halt"}).result == "applied"
        assert rules(self.send(desk, key, topics.COMMANDS, command | {"id": "2", "type": "resume"})) == ["identity"]

    def test_a_key_for_some_tenants_cannot_halt_them_all(self, desk):
        key = self.keyring.issue("console", tenants=("acme*",))
        halt = {"id": "1", "type": "halt", "tenant": "*", "by": "ana"}
        assert rules(self.send(desk, key, topics.COMMANDS, halt)) == ["identity"]

    def test_a_join_is_echoed_on_approved_only_for_a_key_that_covers_the_executor(self, desk):
        key = self.keyring.issue("executor", names=("mail",))
        for name in ("payments", "mail"):
            join = {"executor": name, "group": "g1", "partitions": [0, 0, 7]}
            self.send(desk, key, topics.OUTCOMES, {"id": "j", "step": 0, "status": "unknown", "join": join})
        assert [(joined.joined, joined.group, joined.partition) for joined in desk.joins] == [("mail", "g1", 0)]
        assert desk.kinds_stored() == set()

    @pytest.mark.parametrize(
        ("covered", "halted", "result"),
        [("acme-*", "acme-e?", "applied"), ("acme-eu", "acme-*", "refused"), ("acme-?", "acme-?", "refused")],
    )
    def test_a_key_halts_a_glob_only_if_it_covers_all_that_the_glob_matches(self, desk, covered, halted, result):
        halt = {"id": "h", "type": "halt", "tenant": halted, "by": "pager"}
        key = self.keyring.issue("halt", tenants=(covered,))
        assert self.send(desk, key, topics.COMMANDS, halt).result == result
