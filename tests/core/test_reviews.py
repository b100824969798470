from datetime import timedelta

import pytest

from supervisor_stream.protocol.times import to_ms
from tests.support.desk import Desk, act, rules

POLICY = """
actions:
  refund: {args: {amount: number}}
  send_email: {}
rules:
  - {id: auto, action: refund, when: args.amount > 1000, then: escalate, queue: finance}
  - {id: legal, action: refund, when: args.amount > 7000, then: escalate, queue: legal}
  - {id: never, action: refund, when: args.amount > 9000, then: block, reason: Never more than 9000.}
budgets:
  - {id: refunds, action: refund, cost: args.amount, limit: 10000, then: escalate, queue: finance}
queues:
  finance: {reviewers: ["group:finance"], approvals: 1, timeout: 4h}
  legal: {reviewers: [lee@example.com]}
"""
TWO = POLICY.replace("approvals: 1", "approvals: 2")
EMAIL = act("send_email")


def refund(amount):
    return act("refund", amount=amount)


@pytest.fixture
def desk():
    return Desk(POLICY)


def test_r1_a_reviewer_approves_800_of_5000_and_the_agent_is_told(desk):
    plan = desk.propose(refund(5000), EMAIL)
    assert desk.budget("refunds") == (0, 0)
    desk.review(plan, actions=[refund(800), EMAIL], comment="Partial damage.")
    desk.report(plan, "succeeded")
    desk.report(plan, "succeeded", step=1)

    first, second = desk.grants(plan)
    assert (first.args, second.action.name) == ({"amount": 800}, "send_email")
    assert [(r.by, r.comment) for r in second.reviews] == [("ana@example.com", "Partial damage.")]
    reply = desk.reply(plan)
    assert (reply.state, reply.edited, reply.actions[0].args) == ("succeeded", True, {"amount": 800})
    assert desk.budget("refunds") == (800, 0)


def test_r2_an_escalation_keeps_its_digest_and_deadline_across_a_restart(desk):
    plan = desk.propose(refund(5000))
    desk.wait(hours=1)
    desk.restart()
    assert desk.ask("status", plan).expires_at == plan.expires_at
    assert [desk.review(plan).result for _ in range(2)] == ["applied", "refused"]
    assert len(desk.grants(plan)) == 1


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([act("wire", amount=5)], "not add, swap or reorder"),
        ([EMAIL, refund(5)], "not add, swap or reorder"),
        ([refund(5), refund(5), EMAIL], "not add, swap or reorder"),
        ([refund(9500), EMAIL], "Never more than 9000."),
        ([refund("800"), EMAIL], "amount"),
    ],
)
def test_r3_an_edit_that_is_not_allowed_is_refused_and_the_escalation_stays_open(desk, actions, cause):
    plan = desk.propose(refund(5000), EMAIL)
    ack = desk.review(plan, actions=actions)
    assert ack.result == "refused"
    assert cause in ack.reason
    desk.review(plan)
    assert desk.grants(plan)[0].args == {"amount": 5000}


def test_r4_an_approval_is_refused_once_the_policy_forbids_the_action(desk):
    plan = desk.propose(refund(5000))
    desk.load(POLICY.replace("> 9000", "> 4000"))
    assert (desk.review(plan).result, desk.ask("status", plan).state) == ("refused", "escalated")


def test_r5_a_quorum_needs_distinct_people():
    desk = Desk(TWO)
    plan = desk.propose(refund(5000))
    assert "1 more approval from finance" in desk.review(plan).reason
    assert desk.review(plan, by="Ana@Example.com").result == "refused"
    assert not desk.grants(plan)
    desk.review(plan, by="bo@example.com")
    [grant] = desk.grants(plan)
    assert [review.by for review in grant.reviews] == ["ana@example.com", "bo@example.com"]


def test_one_rejection_ends_it():
    desk = Desk(TWO)
    plan = desk.propose(refund(5000))
    desk.review(plan)
    desk.review(plan, "reject", by="bo@example.com", comment="No receipt.")
    assert (rules(desk.reply(plan)), desk.reply(plan).state) == (["review.rejected"], "blocked")
    assert "No receipt." in desk.reply(plan).reason


@pytest.mark.parametrize(("timer_first", "state"), [(True, "blocked"), (False, "approved")])
def test_r6_an_approval_at_the_timeout_has_one_ending(desk, timer_first, state):
    plan = desk.propose(refund(5000))
    desk.wait(hours=4, timers=timer_first)
    desk.review(plan)
    desk.wait(seconds=1)
    assert desk.reply(plan).state == state
    assert len(desk.grants(plan)) + len(desk.log["blocked"]) == 1


@pytest.mark.parametrize("clock_off_s", [None, -100, 100])
@pytest.mark.parametrize(("late_s", "state"), [(0, "approved"), (1, "blocked")])
def test_a_review_that_waited_for_the_processor_counts_only_if_the_broker_took_it_in_time(
    desk, late_s, state, clock_off_s
):
    plan = desk.propose(refund(5000))
    desk.wait(hours=5, timers=False)
    written_at = plan.expires_at + timedelta(seconds=late_s)
    created_at = clock_off_s and written_at + timedelta(seconds=clock_off_s)
    desk.review(plan, created_at=created_at, written_ms=to_ms(written_at))
    desk.wait(seconds=1)
    assert desk.reply(plan).state == state


def test_r7_only_what_was_reviewed_runs(desk):
    plan = desk.propose(refund(5000), id="X")
    assert rules(desk.propose(refund(6000), id="X")) == ["input.id_reused"]
    desk.review(plan)
    assert rules(desk.propose(refund(6000), id="X")) == ["input.id_reused"]
    assert [grant.args for grant in desk.grants(plan)] == [{"amount": 5000}]


def test_r8_a_rejected_call_proposed_again_and_again_stops_its_run():
    desk = Desk("stop: {max_repeats: 2}\n" + POLICY)
    desk.review(desk.propose(refund(5000), run="loop"), "reject")
    replies = [desk.propose(refund(5000), run="loop") for _ in range(20)]
    assert [reply.state for reply in replies] == ["escalated"] + ["blocked"] * 19
    assert "stop.max_repeats" in rules(replies[-1])


@pytest.mark.parametrize("who", [{"groups": ["sales"]}, {"groups": [], "by": "group:finance"}])
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_only_a_queues_reviewers_count(desk, who, decision):
    plan = desk.propose(refund(5000))
    assert "not a reviewer for finance" in desk.review(plan, decision, **who).reason


@pytest.mark.parametrize("digest", ["stale", None])
def test_a_review_counts_only_for_the_digest_that_was_shown(desk, digest):
    assert desk.review(desk.propose(refund(5000)), digest=digest).result == "refused"


def test_every_queue_named_must_reach_its_quorum(desk):
    plan = desk.propose(refund(8000))
    desk.review(plan)
    assert not desk.grants(plan)
    desk.review(plan, by="lee@example.com", groups=[])
    assert len(desk.grants(plan)) == 1


def test_an_edit_that_raises_something_new_is_issued_again_with_the_same_timeout(desk):
    plan = desk.propose(refund(5000))
    desk.wait(hours=1)
    desk.review(plan, actions=[refund(8000)])
    first, second = desk.escalations(plan)
    assert (rules(second), second.expires_at) == (["auto", "legal"], first.expires_at)
    assert desk.review(plan, by="lee@example.com", groups=[], digest=first.digest).result == "refused"
    desk.review(plan, by="lee@example.com", groups=[])
    assert desk.grants(plan)[0].args == {"amount": 8000}


def test_a_vote_does_not_count_for_a_queue_that_its_reviewer_never_saw(desk):
    plan = desk.propose(refund(5000))
    desk.review(plan, by="lee@example.com", actions=[refund(8000)])
    desk.review(plan)
    assert not desk.grants(plan)
    desk.review(plan, by="lee@example.com")
    assert len(desk.grants(plan)) == 1


@pytest.mark.parametrize("amount", [800, 3000])
def test_an_edit_keeps_only_the_editors_vote(amount):
    desk = Desk(TWO)
    plan = desk.propose(refund(5000))
    desk.review(plan)
    desk.review(plan, by="bo@example.com", actions=[refund(amount)])
    assert [review.by for review in desk.escalations(plan)[1].reviews] == ["bo@example.com"]
    assert not desk.grants(plan)
    desk.review(plan)
    assert desk.grants(plan)[0].args == {"amount": amount}


def test_a_larger_overspend_than_was_shown_is_issued_again(desk):
    desk.review(desk.propose(refund(6000)))
    plan, other = desk.propose(refund(5000)), desk.propose(refund(2000))
    desk.review(other)
    desk.review(plan)
    assert [e.findings[-1].overspend for e in desk.escalations(plan)] == [1000, 3000]
    assert not desk.grants(plan)
    desk.review(plan)
    assert desk.budget("refunds") == (0, 13000)


def test_an_overruled_finding_follows_its_step_when_an_earlier_one_is_dropped(desk):
    plan = desk.propose(refund(10), EMAIL, refund(5000))
    desk.review(plan, actions=[EMAIL, refund(5000)])
    desk.report(plan, "succeeded")
    assert [grant.args for grant in desk.grants(plan)] == [{}, {"amount": 5000}]


def test_moving_an_objection_to_another_step_is_something_new(desk):
    plan = desk.propose(refund(10), refund(5000))
    desk.review(plan, actions=[refund(2000), refund(5000)])
    assert (len(desk.escalations(plan)), desk.grants(plan)) == (2, [])


def test_sending_back_gives_the_agent_the_comment_and_a_suggestion_that_would_pass(desk):
    passing, still_big = desk.propose(refund(5000)), desk.propose(refund(5000))
    desk.review(passing, "revise", comment="Offer less.", actions=[refund(500)])
    desk.review(still_big, "revise", actions=[refund(3000)])
    reply = desk.reply(passing)
    assert (reply.state, reply.suggestion.actions[0].args) == ("revise", {"amount": 500})
    assert "Offer less." in reply.reason
    assert desk.reply(still_big).suggestion is None
    assert "3000" in desk.reply(still_big).reason


def test_an_escalation_that_nobody_answers_is_blocked_at_its_timeout(desk):
    plan = desk.propose(refund(8000))
    desk.wait(hours=4)
    assert rules(desk.reply(plan)) == ["review.timeout"]


def test_a_misspelt_edit_does_not_approve_the_original(desk):
    plan = desk.propose(refund(5000))
    ack = desk.review(plan, action=[refund(800)])
    assert (ack.result, ack.kind, desk.grants(plan)) == ("refused", "invalid", [])
