from decimal import Decimal

import pytest

from supervisor_stream.protocol.errors import SupervisorError
from tests.support.desk import Desk, act, rules


def budget(limit=100, more="", args=""):
    return f"""
    actions:
      refund: {{{args}}}
    budgets:
      - {{id: refunds, action: refund, cost: args.amount, limit: {limit}, {more}}}
    """


def refund(amount):
    return act("refund", amount=amount)


def spend(desk, amount):
    reply = desk.propose(refund(amount))
    if reply.state == "approved":
        desk.report(reply, "succeeded")
    return reply.state


def test_b2_an_agent_never_seen_before_gets_its_limit_once():
    desk = Desk(budget(10, "per: [agent]"))
    states = [desk.propose(refund(10), agent="newcomer").state for _ in range(8)]
    assert states == ["approved"] + ["blocked"] * 7
    assert desk.propose(refund(10), agent="another").state == "approved"
    assert desk.propose(refund(10), agent="newcomer", tenant="bigco").state == "approved"


def test_b3_tenths_add_up_exactly():
    desk = Desk(budget("0.30"))
    amounts = ["0.10", "0.10", "0.10", "0.01"]
    assert [spend(desk, Decimal(a)) for a in amounts] == ["approved", "approved", "approved", "blocked"]


def test_a_tiny_cost_is_not_lost_beside_a_huge_one():
    desk = Desk(budget(10**18))
    assert spend(desk, 10**18) == "approved"
    assert spend(desk, Decimal("1e-30")) == "blocked"


@pytest.mark.parametrize("declared", ["", "args: {amount: number}"])
@pytest.mark.parametrize("args", [{}, *({"amount": a} for a in (None, "NaN", "AMOUNT_HERE", True, -5, [1], 1e300))])
def test_b4_an_amount_that_is_no_cost_is_refused_and_never_free(declared, args):
    desk = Desk(budget(args=declared))
    reply = desk.propose(act("refund", **args))
    assert reply.state in ("blocked", "revise")
    assert rules(reply) in (["refunds"], ["action.args"])
    assert desk.budget("refunds") == (0, 0)


def test_b6_a_failure_reported_twice_releases_once():
    desk = Desk(budget())
    first = desk.propose(refund(60))
    assert desk.propose(refund(50)).state == "blocked"
    assert [desk.report(first, "failed").result for _ in range(2)] == ["applied", "ignored"]
    assert desk.propose(refund(100)).state == "approved"
    assert desk.propose(refund(Decimal("0.01"))).state == "blocked"


def test_b7_a_settled_cost_is_charged_once_across_a_restart():
    desk = Desk(budget(more="settle: result.amount"))
    first = desk.propose(refund(50))
    desk.restart()
    desk.report(first, "succeeded", result={"amount": 30})
    desk.restart()
    desk.report(first, "succeeded", result={"amount": 30})
    assert desk.budget("refunds") == (30, 0)


@pytest.mark.parametrize("result", [None, {}, {"amount": -1}, {"amount": "30"}, {"amount": True}])
def test_a_settlement_that_cannot_be_read_charges_the_whole_hold(result):
    desk = Desk(budget(more="settle: result.amount"))
    desk.report(desk.propose(refund(50)), "succeeded", result=result)
    assert desk.budget("refunds") == (50, 0)


def test_a_settlement_may_pass_the_limit_and_then_nothing_fits():
    desk = Desk(budget(more="settle: result.amount"))
    desk.report(desk.propose(refund(50)), "succeeded", result={"amount": 130})
    assert desk.budget("refunds") == (130, 0)
    assert desk.propose(refund(0)).state == "blocked"


def test_b8_a_step_that_is_never_reported_is_unknown_and_still_charged():
    desk = Desk(budget(args="timeout: 2m"))
    first = desk.propose(refund(60))
    desk.wait(minutes=7, milliseconds=-1)
    assert desk.reply(first).state == "approved"
    desk.wait(milliseconds=1)
    assert desk.reply(first).state == "unknown"
    assert desk.budget("refunds") == (60, 0)


def test_a_late_failure_gives_an_unknown_charge_back_once():
    desk = Desk(budget(more="window: 24h"))
    first = desk.propose(refund(60))
    desk.wait(hours=5)
    desk.report(first, "failed")
    desk.report(first, "failed")
    assert desk.reply(first).state == "failed"
    assert desk.budget("refunds") == (0, 0)


def test_a_late_failure_from_yesterday_frees_nothing_today():
    desk = Desk(budget(more="window: day"))
    first = desk.propose(refund(60))
    desk.wait(days=1)
    spend(desk, 100)
    assert desk.command("resolve", proposal=first.id, step=0, status="failed").result == "applied"
    assert desk.budget("refunds") == (100, 0)


def test_b9_a_hold_released_after_midnight_gives_the_new_day_no_extra_room():
    desk = Desk(budget(more="window: day"), at="2027-01-05T23:59:00Z")
    first = desk.propose(refund(60))
    desk.wait(minutes=2)
    assert desk.propose(refund(50)).state == "blocked"
    desk.report(first, "failed")
    assert [spend(desk, 100), spend(desk, 1)] == ["approved", "blocked"]


def test_b10_a_plan_that_does_not_fit_holds_nothing():
    desk = Desk(budget())
    reply = desk.propose(refund(60), refund(60))
    assert (reply.state, reply.findings[0].step, reply.findings[0].overspend) == ("blocked", 1, 20)
    assert desk.budget("refunds") == (0, 0)


def test_a_rolling_window_forgets_at_most_a_sixtieth_late_and_never_early():
    desk = Desk(budget(more="window: 1h"), at="2027-01-05T10:00:01Z")
    spend(desk, 100)
    desk.wait(hours=1, milliseconds=-1)
    assert spend(desk, 1) == "blocked"
    desk.wait(minutes=1)
    assert spend(desk, 100) == "approved"


@pytest.mark.parametrize(
    ("window", "at", "hours_left"),
    [
        ("day, timezone: America/New_York", "2027-03-14T05:00:00Z", 23),  # the clocks go forward
        ("week, timezone: Asia/Tokyo", "2027-01-10T14:00:00Z", 1),  # Sunday, 23:00
        ("month", "2027-12-31T00:00:00Z", 24),
    ],
)
def test_a_calendar_window_resets_at_local_midnight(window, at, hours_left):
    desk = Desk(budget(more=f"window: {window}"), at=at)
    spend(desk, 100)
    desk.wait(hours=hours_left, milliseconds=-1)
    assert spend(desk, 1) == "blocked"
    desk.wait(milliseconds=1)
    assert spend(desk, 100) == "approved"


def test_a_budget_with_no_window_never_resets():
    desk = Desk(budget())
    spend(desk, 100)
    desk.wait(days=4000)
    assert spend(desk, 1) == "blocked"


def test_seven_and_seven_point_zero_share_a_key():
    desk = Desk(budget(10, "per: [args.till]"))
    assert desk.propose(act("refund", amount=10, till=7)).state == "approved"
    assert desk.propose(act("refund", amount=10, till=Decimal("7.0"))).state == "blocked"


def test_an_adjustment_raises_one_key_for_a_while():
    desk = Desk(budget(more="per: [agent]"))
    ack = desk.command("adjust", budget="refunds", key=["support-7"], amount=50, until=desk.time(hours=1))
    assert ack.result == "applied"
    assert desk.propose(refund(120), agent="support-8").state == "blocked"
    assert spend(desk, 120) == "approved"
    desk.wait(hours=1)
    assert spend(desk, 1) == "blocked"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"budget": "nope"}, "no budget `nope`"),
        ({"key": ["extra"]}, "takes 0, not 1"),
        ({"amount": "50"}, "not a number"),
        ({"until": "2020-01-01T00:00:00Z"}, "already passed"),
        ({"tenant": "*"}, "Only `halt` and `resume`"),
    ],
)
def test_an_adjustment_that_makes_no_sense_is_refused(change, cause):
    desk = Desk(budget())
    ack = desk.command("adjust", **{"budget": "refunds", "amount": 50, "until": desk.time(hours=1)} | change)
    assert ack.result == "refused"
    assert cause in ack.reason


def test_a_repeated_command_changes_nothing():
    desk = Desk(budget())
    adjust = {"id": "once", "budget": "refunds", "amount": 50, "until": desk.time(hours=1)}
    assert [desk.command("adjust", **adjust).repeated for _ in range(2)] == [False, True]
    assert desk.command("adjust", **adjust | {"amount": 500}).result == "refused"
    assert [spend(desk, 151), spend(desk, 150)] == ["blocked", "approved"]


def test_spend_follows_a_budgets_id_through_reloads():
    desk = Desk(budget(more="window: 24h"))
    held = desk.propose(refund(80))
    desk.load("actions: {refund: {}}")
    desk.report(held, "succeeded")
    desk.load(budget(90, "window: 1d"))
    assert [spend(desk, 11), spend(desk, 10)] == ["blocked", "approved"]


@pytest.mark.parametrize("change", ["window: 1h", "window: 24h, per: [agent]"])
def test_a_reload_that_would_start_a_budget_from_zero_is_refused(change):
    desk = Desk(budget(more="window: 24h"))
    spend(desk, 100)
    desk.restart()
    with pytest.raises(SupervisorError, match="start from zero"):
        desk.load(budget(more=change))
    assert spend(desk, 1) == "blocked"


def warnings(desk):
    return [(each.event, each.used, each.limit) for record in desk.audit for each in record.warnings]


def test_people_are_warned_once_in_a_window_that_a_key_is_near_and_that_it_refuses():
    desk = Desk("default: approve\nbudgets: [{id: spend, cost: args.n, limit: 100, window: day}]")
    for amount in (500, 500, 79, 1, 1, 50):
        desk.report(desk.propose(act("pay", n=amount)), "succeeded")
        desk.restart()
    assert warnings(desk) == [("refused", 0, 100), ("near", 80, 100)]
    desk.wait(days=1)
    desk.propose(act("pay", n=90))
    assert warnings(desk)[2:] == [("near", 90, 100)]


def test_a_warning_that_has_run_out_sets_no_timer_in_the_past():
    desk = Desk("default: approve\ngrant_ttl: 2h\nbudgets: [{id: spend, cost: args.n, limit: 100, window: 1m}]")
    call = desk.propose(act("pay", n=90))
    desk.wait(hours=1)
    desk.report(call, "failed")
    assert desk.engine.next_due_ms > desk.now_ms


def test_an_adjustment_is_taken_back_by_its_commands_id():
    desk = Desk("default: approve\nbudgets: [{id: spend, cost: args.n, limit: 100}]")
    raised = [desk.command("adjust", budget="spend", amount=50, until=desk.time(days=1)) for _ in range(2)]
    taken = [desk.command("adjust", budget="spend", remove=raised[0].command) for _ in range(2)]
    assert [answer.result for answer in taken] == ["applied", "refused"]
    assert [desk.propose(act("pay", n=amount)).state for amount in (151, 150)] == ["blocked", "approved"]
    assert "either `amount` and `until`, or `remove`" in desk.command("adjust", budget="spend", amount=1).reason
