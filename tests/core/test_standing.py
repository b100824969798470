"""A standing approval passes nothing outside what its reviewer was shown. Also handing over, and sending back."""

from decimal import Decimal
from random import Random

import pytest

from tests.support.desk import Desk, act

POLICY = """
actions:
  pay: {targets: {payees: args.to}}
  mail: {}
  wipe: {risk: high}
rules:
  - {id: large, action: pay, when: args.amount > 10 || args.amount < 0, then: escalate}
  - {id: odd, action: pay, when: "has(args.memo) && args.memo == 'odd'", then: escalate}
  - {id: any, action: [mail, wipe], then: escalate}
  - {id: board, action: pay, when: args.amount == 77, then: escalate, queue: board}
budgets: [{id: spend, action: pay, cost: "args.amount > 0 ? args.amount : 0", limit: 300, then: escalate}]
queues:
  default: {standing: 1h, reviewers: [ana@example.com], hand_over: {after: 10m, to: [bo@example.com]}}
  board: {approvals: 2, standing: 1h}
"""
TASK = "Pay alice-account or robert-account."
STANDING = {"for": "30m", "calls": 5, "vary": ["memo"], "lower": ["amount"]}
SHOWN = {"to": "alice-account", "amount": 50, "memo": "rent", "fast": True}


@pytest.fixture
def desk():
    return Desk(POLICY)


def pay(desk, args=SHOWN, **fields):
    return desk.propose(act("pay", **args), **{"run": "r", "task": TASK} | fields)


def test_each_use_is_counted_and_audited_under_its_reviewer(desk):
    first = pay(desk)
    assert desk.review(first, standing=STANDING | {"calls": 2}).stands
    desk.restart()
    again = pay(desk, SHOWN | {"amount": 20, "memo": "gas"})
    assert (desk.audit[-1].approved_by, desk.audit[-1].standing) == ("ana@example.com", first.id)
    assert [review.by for review in desk.grants(again)[0].reviews] == ["ana@example.com"]
    assert [pay(desk).state, pay(desk).state] == ["approved", "escalated"]
    assert "standing" not in desk.kinds_stored()


ENDINGS = {
    "time": lambda desk, first: desk.wait(minutes=30, timers=False),
    "withdrawal": lambda desk, first: desk.command("withdraw", proposal=first.id),
    "halt": lambda desk, first: [desk.command(kind, tenant="*") for kind in ("halt", "resume")],
    "rollback": lambda desk, first: [desk.load(text) for text in (POLICY + "# changed\n", POLICY)],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_ends(desk, ending):
    desk.review(first := pay(desk), standing=STANDING)
    desk.restart()
    ENDINGS[ending](desk, first)
    assert pay(desk).state == "escalated"


@pytest.mark.parametrize(
    ("actions", "change", "cause"),
    [
        ([act("wipe")], {}, "high-risk"),
        ([act("mail"), act("mail")], {}, "a plan"),
        ([act("pay", **SHOWN | {"amount": 77})], {}, "more than one person"),
        ([act("pay", **SHOWN | {"amount": 1, "to": "stranger"})], {}, "never a budget or a target"),
        ([act("pay", **SHOWN)], {"for": "2h"}, "at most 3,600 seconds"),
        ([act("pay", **SHOWN)], {"for": "soon"}, "not a duration"),
        ([act("pay", **SHOWN)], {"vary": ["mem"]}, "no argument `mem`"),
        ([act("pay", **SHOWN)], {"lower": ["fast"]}, "only if it is a number"),
    ],
)
def test_what_cannot_stand_is_refused_with_the_cause_and_casts_no_vote(desk, actions, change, cause):
    held = desk.propose(*actions, task=TASK)
    answer = desk.review(held, standing=STANDING | change)
    assert (answer.result, answer.state) == ("refused", "escalated")
    assert cause in answer.reason


def test_it_is_off_unless_the_queue_sets_it():
    desk = Desk(POLICY.replace("standing: 1h, reviewers", "reviewers"))
    assert "has no `standing`" in desk.review(pay(desk), standing=STANDING).reason


@pytest.mark.parametrize("seed", range(20))
def test_it_passes_exactly_what_its_reviewer_was_shown(desk, seed):
    random = Random(seed)
    vary, lower = random.sample(["memo", "to", "fast"], random.randint(0, 2)), random.choice([[], ["amount"]])
    desk.review(
        pay(desk), standing={"for": "30m", "calls": (left := random.randint(1, 8)), "vary": vary, "lower": lower}
    )
    others = {
        "to": ["robert-account", "stranger"],
        "amount": [11, 49, Decimal("50.0"), Decimal("50.01"), 51, -1],
        "memo": ["gas", "odd", None],
        "fast": [1, False, "true"],
        "extra": [1],
    }
    held, passed = 50, 0
    for _ in range(60):
        args = SHOWN | {name: random.choice(values) for name, values in others.items() if random.random() < 0.2}
        who = random.choice([{}] * 6 + [{"run": "other"}, {"agent": "support-8"}, {"tenant": "bigco"}])
        fixed = [name for name in args if name not in vary + lower]
        expected = (
            not who
            and passed < left
            and all(name in SHOWN and args[name] == SHOWN[name] for name in fixed)
            and ("fast" in vary or args["fast"] is True)
            and 0 <= args["amount"] <= 50
            and args["to"] != "stranger"
            and args["memo"] != "odd"
            and held + args["amount"] <= 300
        )
        assert (pay(desk, args, **who).state == "approved") == expected, (args, who)
        held, passed = held + expected * args["amount"], passed + expected


def test_those_whom_a_queue_is_handed_over_to_may_vote_from_then_on(desk):
    held = pay(desk)
    assert desk.review(held, by="bo@example.com").result == "refused"
    desk.wait(minutes=10)
    assert desk.review(held, by="bo@example.com").state == "approved"


def test_the_agent_gets_the_whole_of_a_plan_that_is_sent_back(desk):
    held = desk.propose(act("mail", body="x"))
    desk.review(held, "revise", actions=[act("mail", body="word " * 2_000 + "the end")])
    assert "the end" in desk.reply(held).reason
