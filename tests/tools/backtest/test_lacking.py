"""Backtests over facts, tasks, standing approvals, and inputs that audit has only masked or cut."""

import random

import pytest

from tests.support.desk import act
from tests.tools.audit.ledger import KEY, SEEING, Ledger
from tests.tools.backtest.test_backtest import assumed, changes, charged, unchanged

ORDER = "      order: {action: get_order, args: {id: args.order}}\n"
CUSTOMER = "      customer: {action: get_customer, args: {id: facts.order.customer}, timeout: 2s}\n"
BANNED = "rules:\n  - {id: banned, action: refund, when: facts.customer.banned, then: block}\n"
TWO_FACTS = SEEING.replace(ORDER, ORDER + CUSTOMER).replace("rules:\n", BANNED)
NO_FACTS = "".join(line for line in SEEING.splitlines(True) if "facts" not in line and line != ORDER).replace(
    "  refund:\n", "  refund: {}\n"
)
EVERYTHING = TWO_FACTS.replace(
    "  post: {}\n",
    "  post: {}\n  open_account: {sensitive: [iban], remember_result: {payees: result.iban}}\n",
).replace("rules:\n", "rules:\n  - {id: asked, action: post, unless: \"mentions(task, 'post')\", then: escalate}\n")


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path, SEEING)


def unjudged(found):
    return {each["lacking"]: [example["id"] for example in each["examples"]] for each in found["unjudged"]}


def refund(ledger, id, amount=50, status="delivered", **fields):
    asked = ledger.propose(act("refund", order=id, amount=amount), id=id, **fields)
    if asked.state == "checking":
        ledger.wait(milliseconds=20)
        ledger.answer(asked, status=status, total=1000, customer="c-1")
    if ledger.reply(asked).state == "approved":
        ledger.report(asked, "succeeded")
    return asked


def live_with_everything(ledger, seed):
    dice, out, done = random.Random(seed), [], set()

    def sometimes_a_key():
        return KEY if dice.random() < 0.12 else "plain"

    def action():
        return dice.choice(
            [
                *[act("refund", order=f"o-{dice.randrange(4)}", amount=dice.choice([50, 200, 200]))] * 4,
                act("pay", to=dice.choice(["DE0011111111", "DE0022222222", "DE0033333333", KEY]), amount=30),
                act("pay", to="DE0022222222", amount=10),
                act("post", text=sometimes_a_key()),
                act("list_payees"),
                act("open_account", iban="DE0022222222"),
            ]
        )

    def result(grant):
        if grant.fact:
            status = dice.choice(["delivered"] * 6 + ["shipped"])
            return {"status": status, "total": 3000, "customer": "c-1", "banned": False, "note": sometimes_a_key()}
        padding = "x" * 270_000 if dice.random() < 0.1 else sometimes_a_key()
        return {"amount": 7, "payees": ["DE0011111111"], "iban": "DE0022222222", "padding": padding}

    for _ in range(500):
        roll, waiting = dice.random(), [g for g in ledger.log["approved"][-8:] if g.idempotency_key not in done]
        escalated = [each for each in out[-12:] if ledger.escalations(each) and ledger.reply(each).state == "escalated"]
        if waiting and roll < 0.6:
            done.add((grant := dice.choice(waiting)).idempotency_key)
            fields = {"step": grant.step, "fact": grant.fact, "idempotency_key": grant.idempotency_key}
            ledger.report(grant, "succeeded" if dice.random() < 0.93 else "failed", result=result(grant), **fields)
        elif escalated and roll < 0.72:
            standing = {"for": "30m", "calls": 3, "vary": ["order"]}
            if ledger.review(case := dice.choice(escalated), standing=standing).result != "applied":
                ledger.review(case, dice.choice(["approve", "approve", "reject"]))
        elif roll < 0.92 or not out:
            task = dice.choice([None, "Pay DE0033333333, and post it", f"Use {sometimes_a_key()}"])
            plan = [action() for _ in range(dice.choice([1, 1, 1, 2]))]
            out.append(ledger.propose(*plan, run=f"r-{dice.randrange(2)}", task=task))
        elif roll < 0.93:
            ledger.ask("cancel", dice.choice(out[-3:]))
        elif roll < 0.94:
            ledger.command("withdraw", proposal=next((r.id for r in reversed(ledger.audit) if r.stands), "none"))
        else:
            ledger.wait(seconds=dice.choice([0.1, 1, 3, 15, 400]))


@pytest.mark.parametrize("seed", [1, 3, 13])
def test_the_unchanged_policy_changes_nothing_whatever_audit_lacks(tmp_path, cli, seed):
    ledger = Ledger(tmp_path, EVERYTHING)
    live_with_everything(ledger, seed)
    for field in ("masked", "cut", "look_ups", "stands", "task_left_out"):
        assert any(getattr(record, field) for record in ledger.audit), field

    reworded = ledger.policy_file(EVERYTHING + "# the same, under another hash\n")
    ran = cli("backtest", ledger.export(), "--policy", reworded, "--json", "--fail-on-change")
    assert unchanged(ran.json) and ran.status == 0
    assert list(unjudged(ran.json)) == ["secret"] and ran.json["unjudged"][0]["count"] < ran.json["proposals"] / 2
    assert set(assumed(ran.json)) <= {"recorded_results", "same_answers", "sensitive", "same_inputs"}
    midway = ledger.export(ledger.committed()[200:], expired=[0])
    assert unchanged(cli("backtest", midway, "--policy", ledger.policy_file(EVERYTHING), "--json").json)


def test_a_changed_rule_is_judged_by_the_recorded_facts_under_any_name(ledger, backtest):
    refund(ledger, "delivered")
    refund(ledger, "shipped", status="shipped")
    flipped = SEEING.replace("!= 'delivered'", "!= 'shipped'")
    found = backtest(flipped.replace("facts.order", "facts.o").replace("      order:", "      o:"))
    assert changes(found) == {
        ("approve", "block", "proposal", "shipped"): ["delivered"],
        ("block", "approve", "proposal", "shipped"): ["shipped"],
    }
    assert (charged(found), found["unjudged"]) == ([(50, 50)], [])


def test_a_policy_with_no_facts_is_compared_with_the_verdicts_that_the_facts_gave(ledger, backtest):
    refund(ledger, "delivered")
    refund(ledger, "shipped", status="shipped")
    ledger.propose(act("refund", order="o", amount=5), id="silent")
    ledger.wait(seconds=11)
    found = backtest(NO_FACTS)
    assert changes(found) == {
        ("block", "approve", "proposal", "shipped"): ["shipped"],
        ("block", "approve", "proposal", "fact.order"): ["silent"],
    }
    assert assumed(found)["never_ran"] == 2


@pytest.mark.parametrize(
    ("recorded", "tried"),
    [(NO_FACTS, SEEING), (SEEING, TWO_FACTS), (SEEING, SEEING.replace("id: args.order", "id: args.order + '/1'"))],
    ids=["none recorded", "one more", "other arguments"],
)
def test_a_fact_that_was_never_recorded_is_named_and_is_no_change(tmp_path, cli, recorded, tried):
    ledger = Ledger(tmp_path, recorded)
    refund(ledger, "small")
    ledger.review(large := refund(ledger, "large", 500))
    if ledger.audit[-1].state == "checking":
        ledger.answer(large, status="delivered", total=1000, customer="c-1")
    ledger.report(large, "succeeded")
    ledger.wait(minutes=1)

    arguments = "backtest", ledger.export(), "--policy", ledger.policy_file(tried)
    found = cli(*arguments, "--json").json
    assert unchanged(found) and unjudged(found) == {"fact": ["small", "large"]}
    ran = cli(*arguments, "--fail-on-change")
    assert ran.status == 1 and "2 x not judged, because the policy asks a look-up that has no recorded" in ran.out


def test_a_task_that_was_not_kept_leaves_unjudged_only_what_depends_on_it(tmp_path, cli):
    ledger = Ledger(tmp_path, SEEING.replace("{targets: {payees: args.to}}", "{}"))
    ledger.report(ledger.propose(act("list_payees"), run="r"), "succeeded", result={"payees": ["known"]})
    for id, to, amount in (("known", "known", 5), ("named", "named", 5), ("large", "named", 900)):
        ledger.succeed(act("pay", to=to, amount=amount), id=id, run="r", task=f"Pay {to}")
    ledger.succeed(act("pay", to="stranger", amount=5), id="no-task", run="r")

    tried = ledger.policy_file(SEEING.replace("limit: 1000,", "limit: 500,"))
    found = cli("backtest", ledger.export(), "--policy", tried, "--json").json
    assert unjudged(found) == {"task": ["named"]}
    assert changes(found) == {
        ("approve", "block", "proposal", "paid"): ["large"],
        ("approve", "escalate", "proposal", "action.target"): ["no-task"],
    }
    assert charged(found) == [(915, 10)]


def test_a_recorded_task_is_judged_again(ledger, backtest):
    ledger.succeed(act("pay", to="named", amount=5), id="named", task="Pay named")
    found = backtest(SEEING + "memory: {payees: {from_task: false}}\n")
    assert changes(found) == {("approve", "escalate", "proposal", "action.target"): ["named"]}


def test_what_is_masked_or_cut_counts_as_recorded_toward_later_verdicts(ledger, backtest):
    ledger.propose(act("post", text=KEY), id="leak")
    listing = ledger.propose(act("list_payees"), run="r")
    ledger.report(listing, "succeeded", result={"payees": ["known"], "padding": "x" * 300_000})
    cut = ledger.propose(act("pay", to="known", amount=400), run="r")
    ledger.report(cut, "succeeded", result={"amount": 100, "padding": "x" * 300_000})
    ledger.succeed(act("pay", to="known", amount=300, memo=KEY), id="masked", run="r")
    ledger.succeed(act("pay", to="known", amount=100), id="fits", run="r")
    ledger.succeed(act("pay", to="known", amount=1), id="over", run="r")

    counting = "budgets:\n  - {id: reads, action: list_payees, cost: 1, limit: 9, window: 24h}\n"
    found = backtest(SEEING.replace("limit: 1000,", "limit: 500,").replace("budgets:\n", counting))
    assert changes(found) == {("approve", "block", "proposal", "paid"): ["over"]}
    assert (unjudged(found), assumed(found)["recorded_results"]) == ({"secret": ["leak", "masked"]}, 2)
    assert charged(found) == [(501, 500), (0, 1)]


def test_without_standing_approvals_only_the_calls_that_they_passed_change(ledger, backtest):
    first = refund(ledger, "first", 500, run="r")
    ledger.review(first, standing={"for": "30m", "calls": 5, "vary": ["order"]})
    ledger.answer(first, status="delivered", total=1000)
    refund(ledger, "second", 500, run="r")
    assert unchanged(backtest(SEEING + "# the same\n"))
    assert changes(backtest(SEEING.replace(", standing: 1h", ""))) == {
        ("approve", "escalate", "proposal", "large"): ["second"]
    }
    assert changes(backtest(SEEING.replace("approvals: 1", "approvals: 2").replace(", standing: 1h", ""))) == {
        ("approve", "escalate", "review"): ["first"],
        ("approve", "escalate", "proposal", "large"): ["second"],
    }
