"""Ids that outlive their proposals."""

import pytest

from tests.support.desk import Desk, act, rules

POLICY = """
actions: {refund: {args: {amount: number, pin: any}, optional: [pin], sensitive: [pin]}}
rules: [{id: large, when: args.amount > 100, then: block}]
"""
REFUND = act("refund", amount=7)


@pytest.fixture
def desk():
    return Desk(POLICY)


def undated(desk, action=REFUND, id="order-7", **fields):
    return desk.propose(action, id=id, created_at=desk.time(), undated=True, **fields)


@pytest.mark.parametrize("status", ["succeeded", "failed", "expired"])
@pytest.mark.parametrize("action", [REFUND, act("refund", amount=7, pin="1234")])
def test_an_id_that_its_caller_chose_gets_its_first_ending_for_a_week(desk, status, action):
    first = undated(desk, action)
    desk.report(first, status, result="a receipt")
    for _ in range(3):
        desk.wait(days=2, minutes=1)
        desk.restart()
        assert undated(desk, action).state == desk.ask("status", first).state == status
    assert len(desk.grants(first)) == 1
    assert not any(b"receipt" in value or b"amount" in value for key, value in desk.stored.items() if b"acme" in key)

    desk.wait(days=1, hours=1)
    assert desk.kinds_stored() == set()
    assert undated(desk, action).state == "approved"


def test_a_proposal_with_no_created_at_is_undated_too(desk):
    desk.report(desk.propose(REFUND, id="order-7"), "succeeded")
    desk.wait(minutes=61)
    assert desk.propose(REFUND, id="order-7").state == "succeeded"


def test_a_refusal_stays_one_though_the_policy_would_now_approve(desk):
    undated(desk, act("refund", amount=500))
    desk.wait(hours=2)
    desk.load("default: approve")
    again = undated(desk, act("refund", amount=500))
    assert (again.state, rules(again)) == ("blocked", ["large"])


def test_the_id_is_still_nobody_elses(desk):
    desk.report(first := undated(desk), "succeeded")
    desk.wait(hours=2)
    assert rules(undated(desk, act("refund", amount=8))) == ["input.id_reused"]
    assert rules(undated(desk, agent="other")) == ["input.id_reused"]
    assert desk.ask("status", first, agent="other").state == "not_found"
    assert undated(desk, tenant="bigco").state == "approved"


def test_a_dated_id_leaves_nothing_behind(desk):
    desk.report(desk.propose(REFUND, created_at=desk.time()), "succeeded")
    desk.wait(minutes=61)
    assert desk.kinds_stored() == set()


def test_undated_retention_can_be_set():
    desk = Desk("default: approve\nundated_retention: 3h")
    desk.report(undated(desk), "succeeded")
    desk.wait(minutes=100)
    assert undated(desk).state == "succeeded"
    desk.wait(minutes=81)
    assert undated(desk).state == "approved"


def test_a_longer_retention_does_not_shorten_it():
    desk = Desk("default: approve\nretention: 10m\nundated_retention: 5h")
    desk.report(undated(desk), "succeeded")
    desk.wait(hours=3, timers=False)
    desk.load("default: approve\nretention: 2h\nundated_retention: 5h")
    desk.wait(minutes=110)
    assert undated(desk).state == "succeeded"


def test_many_ids_share_few_entries_and_each_is_found(desk):
    ids = [f"order-{n}" for n in range(1_500)]
    for id in ids:
        undated(desk, act("refund", amount=500), id)
    desk.wait(hours=2)
    assert len(desk.stored) < 300
    desk.load("default: approve")
    assert {undated(desk, act("refund", amount=500), id).state for id in ids} == {"blocked"}


def test_what_was_refused_for_a_reused_id_does_not_run_once_the_id_would_be_forgotten(desk):
    desk.report(desk.propose(REFUND, id="X", created_at=desk.time()), "succeeded")
    desk.wait(minutes=59)
    second = {"id": "X", "created_at": desk.time()}
    assert rules(desk.propose(act("refund", amount=8), **second)) == ["input.id_reused"]
    for _ in range(7):
        desk.wait(minutes=10)
        assert desk.propose(act("refund", amount=8), **second).state == "blocked"


def test_a_copy_with_no_created_at_makes_a_dated_id_undated():
    desk = Desk("default: approve\nretention: 1h")
    desk.report(desk.propose(act("pay"), id="order-7", created_at=desk.time()), "succeeded")
    for _ in range(2):
        desk.wait(minutes=35)
        copy = desk.propose(act("pay"), id="order-7")
    assert (copy.state, len(desk.grants(copy))) == ("succeeded", 1)
