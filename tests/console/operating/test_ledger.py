"""Spend and rules, from the real core's audit records, with time passed in."""

import csv
import io
import random
from collections import Counter
from datetime import date
from decimal import Decimal

import pytest

from supervisor_stream.console import ledger, reporting
from supervisor_stream.console.access import Denied
from supervisor_stream.console.numbers import Ambiguous, typed_amount
from supervisor_stream.console.periods import period_of
from supervisor_stream.console.reporting import ReportQuery
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.times import from_ms
from tests.console.test_views import ACCESS, message, new_console
from tests.support.desk import Desk, act

POLICY = """
retention: 30d
actions: {pay: {}, ship: {}, free: {}, wire: {risk: high}}
rules:
  - {id: large, action: pay, when: args.amount > 1000, then: escalate}
  - {id: huge, action: pay, when: args.amount > 9000, then: block}
  - {id: odd, action: pay, when: args.amount == 7 || args.amount == 1007, then: block, mode: shadow}
budgets:
  - {id: money, action: [pay, ship], cost: args.amount, settle: result.paid, limit: 1000000000, window: 1h}
  - {id: parcels, action: ship, cost: 1, per: [agent], limit: 1000000, window: 1h}
"""
ANA = ACCESS.person("ana", [])


def console_of(desk, keep=lambda number: True):
    console = new_console()
    console.clock.now_ms = lambda: desk.now_ms
    console.state.apply(0, [message(value, key) for key, value in desk.stored.items()])
    audit = [output.value for output in desk.outputs if output.topic == topics.AUDIT]
    console.ledger.apply(0, [message(value) for number, value in enumerate(audit) if keep(number)])
    return console


def spend(desk, keep=lambda number: True, **query):
    return reporting.spend(console_of(desk, keep), ANA, ReportQuery(**{"period": "all"} | query))


def pay(desk, amount, status="succeeded", **fields):
    desk.report(reply := desk.propose(act("pay", amount=amount), **fields), status)
    return reply


@pytest.mark.parametrize("seed", range(4))
def test_spend_is_what_each_step_finally_cost_on_the_day_that_it_was_first_charged(seed):
    rolls, desk, expected, in_doubt = random.Random(seed), Desk(POLICY), Counter(), []

    def charge(day, agent, step, paid):
        expected[day, agent, step["name"], "money"] += paid if step["name"] != "free" else 0
        expected[day, agent, "ship", "parcels"] += step["name"] == "ship"

    for _ in range(120):
        amounts = [Decimal(rolls.randrange(0, 900)) / 10 for _ in range(rolls.randint(1, 3))]
        plan = [act(rolls.choice(["pay", "ship", "free"]), amount=amount) for amount in amounts]
        reply = desk.propose(*plan, agent=(agent := rolls.choice("ab")))
        for number, step in enumerate(plan):
            ending = rolls.choice(["succeeded"] * 4 + ["failed", "expired", "unknown", "silence", "cancel"])
            if ending == "cancel":
                desk.ask("cancel", reply)
            if ending in ("succeeded", "cancel"):
                desk.report(reply, "succeeded", step=number, result={"paid": (paid := rolls.randrange(0, 200))})
                charge(desk.time().date(), agent, step, paid)
            elif ending == "silence":
                desk.wait(hours=1)
                timed_out = next(record.at for record in reversed(desk.audit) if record.id == reply.id)
                in_doubt.append((timed_out.date(), reply, number, step))
            else:
                desk.report(reply, ending, step=number)
                in_doubt += [(desk.time().date(), reply, number, step)] * (ending == "unknown")
            if ending != "succeeded":
                break
        desk.wait(minutes=rolls.randrange(120))
        if rolls.random() < 0.1:
            desk.command("adjust", budget="money", amount=5, until=desk.time(hours=2))
        if len(in_doubt) > 5:  # by now its charge has left the budget's window
            day, late, number, step = in_doubt.pop(0)
            desk.propose(act("free"), id=late.id)
            desk.ask("status", late)
            way = rolls.choice(["outcome", "succeeded", "failed"])
            if way == "outcome":
                desk.report(late, "succeeded", step=number, result={"paid": (paid := rolls.randrange(0, 200))})
                charge(day, late.agent, step, paid)
            else:
                assert desk.command("resolve", proposal=late.id, step=number, status=way).result == "applied"
                if way == "succeeded":
                    charge(day, late.agent, step, step["args"]["amount"])
    for day, late, _, step in in_doubt:
        charge(day, late.agent, step, step["args"]["amount"])

    report = spend(desk, by="day,agent,action")

    assert {(r.day, r.agent, r.action, r.budget): r.charged for r in report.rows} == +expected, f"seed {seed}"
    doubted = sum(step["args"]["amount"] for *_, step in in_doubt if step["name"] != "free")
    assert (report.complete, report.totals[0].in_doubt) == (True, doubted)


def test_a_period_that_audit_does_not_cover_says_so_and_one_that_it_does_is_whole():
    desk = Desk(POLICY, at="2027-01-04T09:00:00Z")
    early = pay(desk, 100, "unknown")
    for amount in (20, 3):
        desk.wait(days=1)
        pay(desk, amount)
    desk.report(early, "succeeded", result={"paid": 150})

    def expired(number):
        return desk.audit[number].at.day > 4

    cut = spend(desk, expired)
    assert [(row.day.day, row.charged, row.complete) for row in cut.rows] == [(5, 20, False), (6, 3, True)]
    assert (cut.complete, cut.totals[0].complete) == (False, False)
    assert "only since 2027-01-05T09:00:00Z" in cut.warning
    assert spend(desk, expired, period="today").complete
    assert "lacks records" in spend(desk, lambda number: number != 4).warning
    assert (spend(desk).complete, spend(desk).totals[0].charged, spend(desk).audit_since.day) == (True, 173, 4)


def test_a_partition_whose_records_have_all_expired_covers_only_the_time_since_its_last():
    desk = Desk(POLICY)
    pay(desk, 5)
    desk.wait(days=3, timers=False)
    console = console_of(desk, lambda number: False)
    console.ledger.start({0: range(9, 9)})

    assert [reporting.spend(console, ANA, ReportQuery(period=p)).complete for p in ("7d", "2d")] == [False, True]


def test_a_full_ledger_drops_its_oldest_day_and_says_so(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_SUMS", 2)
    desk = Desk(POLICY)
    for _ in range(3):
        desk.wait(days=1)
        pay(desk, 1)

    assert ("room only" in spend(desk).warning, spend(desk).totals[0].charged) == (True, 2)
    assert spend(desk, period="2d").complete


def test_in_the_csv_a_name_stays_text_and_an_amount_is_exact():
    desk = Desk(POLICY, at="2027-01-04T09:00:00Z")
    for amount in ("0.1", "0.2", "0.0000001"):
        pay(desk, Decimal(amount), agent='=HYPERLINK("x")')

    rows = list(csv.reader(io.StringIO(spend(desk, by="agent,day").as_csv().decode("utf-8-sig"))))

    assert rows == [
        ["day", "agent", "budget", "charged", "in_doubt", "complete"],
        ["2027-01-04", '\'=HYPERLINK("x")', "money", "0.3000001", "0", "true"],
    ]


def test_rules_are_ranked_with_what_people_made_of_their_escalations():
    desk = Desk(POLICY)
    desk.propose(act("pay", amount=9500))
    desk.wait(days=2)
    same, again, changed, rejected, _ = (desk.propose(act("pay", amount=1004 + n)) for n in range(5))
    desk.review(same)
    desk.review(again, actions=[act("pay", amount=1005)])
    desk.review(changed, actions=[act("pay", amount=7)])
    desk.review(rejected, "reject")
    desk.wait(hours=25)
    desk.propose(act("pay", amount=2000), act("pay", amount=3000))
    desk.propose(act("pay", amount=9500), act("pay", amount=9600))

    def ranking(period):
        return reporting.rules(console_of(desk), ANA, ReportQuery(period=period))

    large, huge = ranking("7d").rules
    assert (large.rule, large.escalated, large.refused, huge.rule, huge.refused) == ("large", 6, 0, "huge", 2)
    assert (large.approved_unchanged, large.approved_with_changes, large.turned_down, large.unanswered) == (2, 1, 1, 1)
    assert [(one.rule, one.refused) for one in ranking("7d").shadow] == [("odd", 1)]
    assert [(one.rule, one.refused + one.escalated) for one in ranking("1h").rules] == [("huge", 1), ("large", 1)]


@pytest.mark.parametrize(
    ("name", "first", "after"),
    [("last-week", "02-22", "03-01"), ("Last month", "02-01", "03-01"), ("yesterday", "03-02", "03-03")],
)
def test_named_periods(name, first, after):
    period = period_of(name, None, None, from_ms(Desk(POLICY, at="2027-03-03T10:00:00Z").now_ms), hours=False)
    assert (period.since.date(), period.until.date()) == tuple(date.fromisoformat(f"2027-{d}") for d in (first, after))


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ({"period": "fortnight"}, "There is no period `fortnight`"),
        ({"period": "24h"}, "whole days"),
        ({"since": "2027-02-30"}, "There is no day `2027-02-30`"),
        ({"since": "2027-01-05", "until": "2027-01-04"}, "There is no period from"),
        ({"since": "2999-01-01"}, "There is no period from"),
        ({"by": "colour"}, "cannot be shown by `colour`"),
        ({"budget": "muney"}, "The policy has no budget `muney`"),
    ],
)
def test_what_does_not_exist_is_named(query, complaint):
    with pytest.raises(Denied, match=complaint):
        spend(Desk(POLICY), **query)


def test_an_amount_may_be_grouped_and_is_never_guessed():
    thousands = ["1,000", "1 000", "1\xa0000", "1\u202f000", "1'000", "+1000 ", "1,000.00", "1.000,00", "1 000,0"]
    assert {typed_amount(text) for text in thousands} == {1000}
    assert [typed_amount(text) for text in ("-1.234.567", "0.500", "1.125")] == [-1234567, 0.5, 1.125]
    for text in ("1.000", "1.500", "1,5", "1,00", "0,125", "1000,000"):
        with pytest.raises(Ambiguous, match="write either"):
            typed_amount(text)
    for text in ("", "1,00,0", "1 0", "true", '"5"', "NaN", "1,000,00"):
        with pytest.raises(Unreadable):
            typed_amount(text)
