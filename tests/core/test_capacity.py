"""Caps refuse one tenant's new work, and what they refused stays refused."""

import pytest

from supervisor_stream.core import Engine, Input, capacity, proposals
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.support.desk import Desk, act, rules

PAY = act("pay")


def finished(desk, **fields):
    reply = desk.propose(PAY, created_at=desk.time(), **fields)
    if reply.state == "approved":
        desk.report(reply, "succeeded")
    return reply


@pytest.mark.parametrize("reserve_bytes", [None, 0])
@pytest.mark.parametrize(
    ("cap", "tenant"), [("proposals: 1", "acme"), ("bytes: 1024", "acme"), ("tenants: 1", "bigco")]
)
def test_what_was_blocked_at_a_cap_never_runs_once_there_is_room(cap, tenant, reserve_bytes, monkeypatch):
    if reserve_bytes is not None:
        monkeypatch.setattr(capacity, "_RESERVE_BYTES", reserve_bytes)
    desk = Desk(f"default: approve\ncapacity: {{{cap}}}")
    desk.report(desk.propose(act("pay", memo="x" * 1_024), created_at=desk.time()), "succeeded")
    desk.wait(minutes=59, seconds=55)
    copy = {"id": "late", "tenant": tenant, "created_at": desk.time(), "decide_by": desk.time(seconds=19)}
    refusal = desk.propose(PAY, **copy)
    assert rules(refusal) == ["capacity"]
    assert f"`capacity.{cap.split(':')[0]}`" in refusal.reason

    desk.wait(seconds=10)
    desk.restart()
    desk.load("default: approve")
    assert finished(desk, tenant=tenant).state == "approved"
    assert desk.propose(PAY, **copy).state == "blocked"
    assert desk.grants(refusal) == []
    desk.wait(hours=2)
    assert desk.kinds_stored() == set()


@pytest.mark.parametrize(("ahead_minutes", "retention"), [(0, "2h"), (20, "2m"), (20, "2h")])
def test_nor_does_it_run_when_retention_grows_or_its_own_time_comes(ahead_minutes, retention):
    desk = Desk("default: approve\nretention: 2m\ncapacity: {proposals: 1}")
    finished(desk)
    copy = {"id": "late", "created_at": desk.time(minutes=ahead_minutes)}
    assert rules(desk.propose(PAY, **copy)) == ["capacity"]
    desk.load(f"default: approve\nretention: {retention}")
    desk.wait(minutes=18)
    assert desk.propose(PAY, **copy).state == "blocked"
    assert finished(desk).state == "approved"


def test_what_was_blocked_by_an_error_never_runs_when_the_error_has_passed(monkeypatch):
    desk = Desk("default: approve")
    desk.errors_expected = True
    with monkeypatch.context() as broken:
        broken.setattr(proposals, "Check", None)
        assert rules(desk.propose(PAY, id="X")) == ["error"]
    assert rules(desk.propose(PAY, id="X")) == ["error"]


def test_a_tenant_over_its_bytes_is_refused_while_others_and_its_operator_go_on():
    desk = Desk("default: approve\ncapacity: {bytes: 20_000}")
    replies = [desk.propose(act("pay", memo="x" * 5_000), created_at=desk.time()) for _ in range(6)]
    assert [reply.state for reply in replies] == ["approved"] * 4 + ["blocked"] * 2
    desk.restart()
    assert rules(finished(desk)) == ["capacity"]
    assert finished(desk, tenant="bigco").state == "approved"
    assert desk.command("halt", agent="other").result == "applied"
    assert desk.report(replies[0], "succeeded").state == "succeeded"
    desk.wait(minutes=61)
    assert finished(desk).state == "approved"


def test_invented_tenants_store_nothing_of_their_own_past_the_cap():
    desk = Desk("default: approve\ncapacity: {tenants: 3}")
    assert [finished(desk, tenant=f"t{n}").state for n in range(50)] == ["approved"] * 3 + ["blocked"] * 47
    assert {key.split(b"\0")[1] for key in desk.stored} == {b"*", b"t0", b"t1", b"t2"}
    assert finished(desk, tenant="t1").state == "approved"


@pytest.mark.parametrize("cap", ["bytes: 2000", "tenants: 2"])
def test_a_cap_falls_on_the_same_input_however_inputs_are_batched(cap):
    desk = Desk(f"default: approve\ncapacity: {{{cap}}}")
    together = Engine(dict(desk.stored))
    together.load(desk.engine.policy, desk.now_ms)
    sent = [encode(desk.proposal(PAY, tenant=f"t{n % 3}")) for n in range(30)]
    together.handle([Input(topics.PROPOSALS, value) for value in sent], desk.now_ms)
    verdicts = [desk.send(topics.PROPOSALS, value).verdict for value in sent]
    assert {"approve", "block"} == set(verdicts)
    assert [record.verdict for record in together.take().records] == verdicts


def test_ids_past_retention_and_idle_runs_count_against_bytes_alone():
    desk = Desk("""
        capacity: {proposals: 1, runs: 1, memories: 1}
        actions: {read: {remember: {seen: args.n}}, post: {}}
        rules: [{id: after-reading, action: post, when: size(memory.seen) > 0, then: block}]
    """)
    for day in range(3):
        reply = desk.propose(act("read", n=day), run=f"day-{day}")
        assert reply.state == "approved"
        desk.report(reply, "succeeded")
        desk.wait(hours=25)
        desk.restart()
    assert rules(desk.propose(act("post"), run="day-0")) == ["after-reading"]


def test_a_shadow_budget_fills_no_cap_that_a_verdict_depends_on():
    policy = """
        default: approve
        capacity: {budget_keys: 3, bytes: 3000}
        retention: 1s
        budgets:
          - {id: trial, action: look, per: [args.n], limit: 1, mode: %s}
          - {id: real, action: pay, per: [args.n], limit: 1}
    """
    desk = Desk(policy % "shadow")
    for n in range(10):
        look = desk.propose(act("look", n=str(n) * 900), created_at=desk.time())
        assert look.state == "approved"
        desk.report(look, "succeeded")
        desk.wait(seconds=3)
    desk.restart()
    replies = [desk.propose(act("pay", n=n), created_at=desk.time()) for n in range(4)]
    assert [rules(reply) for reply in replies] == [[], [], [], ["capacity"]]


def test_shadow_mode_approves_past_the_cap_on_runs_and_stores_no_more():
    desk = Desk("mode: shadow\ndefault: approve\nstop: {max_steps: 5}\ncapacity: {runs: 2}")
    assert {desk.propose(PAY, run=f"r{n}").state for n in range(5)} == {"approved"}
    assert [finding.rule for finding in desk.audit[-1].shadow] == ["capacity"]
    assert sum(key.startswith(b"run") for key in desk.stored) == 2
