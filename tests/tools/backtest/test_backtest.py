import random
from collections import Counter

import pytest

from tests.support.desk import act
from tests.tools.audit.ledger import POLICY, SECRET, Ledger, refund

LOWER = POLICY.replace("limit: 10000", "limit: 1000")


def changes(found):
    return {(c["was"], c["now"], c["stage"], *c["rules"]): [e["id"] for e in c["examples"]] for c in found["changes"]}


def assumed(found):
    return {assumption["kind"]: assumption["count"] for assumption in found["assumptions"]}


def charged(found):
    return [(line["charged_was"], line["charged_now"]) for line in found["spend"]]


def unchanged(found):
    same = all((s["charged_was"], s["held_was"]) == (s["charged_now"], s["held_now"]) for s in found["spend"])
    return same and not found["changed"] and all(queue["was"] == queue["now"] for queue in found["queues"])


def test_forgetting_and_a_review_that_waited_in_the_log_are_run_again(tmp_path, cli):
    policy = """
        actions: {read: {remember: {opened: args.id}}, post: {}}
        rules: [{id: after-reading, action: post, when: size(memory.opened) > 0, then: escalate}]
        queues: {default: {timeout: 1h}}
    """
    ledger = Ledger(tmp_path, policy)
    ledger.succeed(act("read", id=1), run="r")
    post, written_ms = ledger.propose(act("post"), run="r"), ledger.now_ms + 1_000
    ledger.wait(hours=2, timers=False)
    assert ledger.review(post, written_ms=written_ms).verdict == "approve"
    ledger.command("forget", memory="opened", key=["r"])
    assert ledger.propose(act("post"), run="r").state == "approved"

    found = cli("backtest", ledger.export(), "--policy", ledger.policy_file(policy), "--json").json
    assert (found["proposals"], found["changed"]) == (3, 0)


def live_a_while(ledger, seed):
    dice, out = random.Random(seed), []
    for _ in range(400):
        roll = dice.random()
        if roll < 0.4 or not out:
            plan = [refund(dice.choice([10, 700, 999.99, 3000])) for _ in range(dice.choice([1, 1, 2]))]
            plan += [act("set_password", user="a", password=dice.choice([SECRET, "short"]))] * (roll < 0.08)
            out.append(ledger.propose(*plan, tenant=dice.choice(["acme", "acme", "bigco"])))
        elif roll < 0.85:
            reply = ledger.reply(dice.choice(out[-6:]))
            if reply.state == "escalated":
                edit = {"actions": [refund(800)]} if roll < 0.5 else {}
                ledger.review(reply, dice.choice(["approve", "approve", "reject"]), **edit)
            elif grants := ledger.grants(reply):
                status, key = dice.choice(["succeeded", "succeeded", "failed"]), grants[-1].idempotency_key
                ledger.report(reply, status, step=grants[-1].step, idempotency_key=key, result={"amount": 5})
        elif roll < 0.88:
            ledger.ask(dice.choice(["status", "cancel"]), dice.choice(out[-6:]))
        elif roll < 0.9:
            ledger.restart()
        else:
            ledger.wait(minutes=dice.choice([1, 20, 400]), timers=roll < 0.98)


@pytest.mark.parametrize("seed", range(4))
def test_the_unchanged_policy_changes_nothing_wherever_the_history_starts(ledger, backtest, seed):
    live_a_while(ledger, seed)
    assert {record.verdict for record in ledger.audit} == {"approve", "escalate", "revise", "block", None}
    reworded = POLICY + "# the same, under another hash\n"
    found = backtest(reworded)
    assert unchanged(found) and set(assumed(found)) == {"same_answers", "sensitive", "same_inputs"}
    assert unchanged(backtest(reworded, path=ledger.export(tenants=["acme"])))
    assert unchanged(backtest(reworded, "--tenant", "bigco"))

    for midway in (ledger.export(since=ledger.audit[150].at), ledger.export(ledger.committed()[150:], expired=[0])):
        for policy in (POLICY, reworded):
            found = backtest(policy, path=midway)
            assert unchanged(found) and "starts_midway" in assumed(found)
            assert "not_reproduced" not in assumed(found)  # opening balances alone are enough for budgets


def test_a_lowered_limit_changes_exactly_the_verdicts_that_a_sum_predicts(ledger, backtest, cli):
    dice, total, was, expected = random.Random(1), 0, 0, []
    for _ in range(60):
        amount, status = dice.randint(1, 120), dice.choice(["succeeded", "succeeded", "failed"])
        reply = ledger.propose(refund(amount))
        ledger.report(reply, status)
        was += amount * (status == "succeeded")
        if total + amount > 1000:
            expected.append(reply.id)
        elif status == "succeeded":
            total += amount
    found = backtest(LOWER, "--examples", 100)
    assert expected and changes(found) == {("approve", "block", "proposal", "daily-refunds"): expected}
    assert charged(found) == [(was, total)]

    ran = cli("backtest", ledger.export(), "--policy", ledger.policy_file(LOWER), "--fail-on-change")
    assert ran.status == 1 and f"{len(expected)} x approve -> block, because of daily-refunds" in ran.out
    assert cli("backtest", ledger.export(), "--policy", ledger.policy_file(), "--fail-on-change").status == 0


def test_a_plan_that_never_ran_is_taken_to_succeed_at_its_full_cost(tmp_path, cli):
    remembering = "actions: {refund: {remember_result: {ids: result.id}}}\n"
    rule = "rules: [{id: few, when: size(memory.ids) > 5, then: block}]\n"
    budget = "budgets: [{id: b, cost: args.amount, settle: result.amount, limit: %d}]\n"
    ledger = Ledger(tmp_path, remembering + rule + budget % 100)
    ledger.propose(refund(150), refund(150), run="r", id="big")
    ledger.succeed(refund(50), run="r", id="fits")
    ledger.succeed(refund(50), run="other", id="no-longer-fits")

    found = cli(
        "backtest", ledger.export(), "--policy", ledger.policy_file(remembering + rule + budget % 360), "--json"
    )
    assert changes(found.json) == {
        ("block", "approve", "proposal", "b"): ["big"],
        ("approve", "block", "proposal", "b"): ["no-longer-fits"],
    }
    assert (assumed(found.json)["never_ran"], charged(found.json)) == (2, [(100, 350)])


def test_an_escalation_that_nobody_saw_adds_to_the_queue_and_spends_nothing(ledger, backtest):
    ledger.succeed(refund(500), id="small")
    big = ledger.propose(refund(5000))
    ledger.review(big)
    ledger.report(big, "succeeded")
    ledger.wait(hours=5)
    found = backtest(POLICY.replace("auto_refund: 1000", "auto_refund: 100"))
    assert changes(found) == {("approve", "escalate", "proposal", "auto-refund-limit"): ["small"]}
    assert found["queues"] == [{"name": "finance", "was": 1, "now": 2}]
    assert (charged(found), assumed(found)["never_seen"]) == ([(5500, 5000)], 1)


def test_a_verdict_can_first_differ_at_its_review(ledger, backtest):
    big = ledger.propose(refund(5000), id="big")
    ledger.succeed(refund(900))
    ledger.wait(hours=2)
    ledger.review(big)
    for old, new, change in (
        ("limit: 10000", "limit: 5500", ("approve", "escalate", "review", "daily-refunds")),
        ("timeout: 4h", "timeout: 1h", ("approve", "block", "review", "review.timeout")),
        ("approvals: 1", "approvals: 2", ("approve", "escalate", "review")),
    ):
        assert changes(backtest(POLICY.replace(old, new))) == {change: ["big"]}


def test_making_an_argument_sensitive_does_not_lose_the_outcomes(ledger, backtest):
    ledger.succeed(act("send_email", body="hello"), refund(5))
    assert unchanged(backtest(POLICY.replace("send_email: {}", "send_email: {sensitive: [body]}")))


def test_a_shadow_rule_is_counted_and_changes_nothing(ledger, backtest):
    ledger.succeed(refund(5))
    found = backtest(POLICY.replace("rules:\n", "rules:\n  - {id: new, when: 'true', then: block, mode: shadow}\n"))
    assert unchanged(found) and found["shadow"] == [{"name": "new", "was": 0, "now": 1}]


def test_the_policy_replaces_the_latest_one_unless_told_to_replace_all(ledger, backtest, cli):
    ledger.succeed(refund(900))
    ledger.succeed(refund(900), id="second")
    ledger.load(LOWER)
    nothing = cli("backtest", ledger.export(), "--policy", ledger.policy_file(LOWER))
    assert nothing.status == 2 and "--whole-history" in nothing.err

    ledger.succeed(refund(50), id="third")
    found = backtest(LOWER)
    assert unchanged(found) and (found["proposals"], found["earlier_proposals"]) == (1, 2)
    assert changes(backtest(LOWER, "--whole-history")) == {
        ("approve", "block", "proposal", "daily-refunds"): ["second"],
        ("block", "approve", "proposal", "daily-refunds"): ["third"],
    }


def test_a_policy_that_a_processor_would_refuse_is_named(ledger, backtest, cli):
    ledger.succeed(refund(1))
    weekly = POLICY.replace("24h", "7d")
    assert "reload_refused" in assumed(backtest(weekly))
    ledger.load(LOWER)
    ledger.succeed(refund(1))
    ran = cli("backtest", ledger.export(), "--policy", ledger.policy_file(weekly))
    assert ran.status == 2 and "daily-refunds" in ran.err and "--whole-history" in ran.err


def test_budgets_are_warm_at_since_and_seeded_where_the_history_starts_late(ledger, backtest):
    ledger.succeed(refund(600))
    out = ledger.propose(refund(300))
    ledger.wait(minutes=1)
    since = ledger.time()
    ledger.succeed(refund(200), id="while-held")
    ledger.report(out, "failed")
    ledger.succeed(refund(200))
    ledger.wait(hours=20)
    ledger.succeed(refund(300), id="while-spent")
    ledger.wait(hours=5)
    ledger.succeed(refund(900))

    expected = {("approve", "block", "proposal", "daily-refunds"): ["while-held", "while-spent"]}
    warm, seeded = backtest(LOWER, "--since", since.isoformat()), backtest(LOWER, path=ledger.export(since=since))
    assert changes(warm) == changes(seeded) == expected
    assert (warm["proposals"], "starts_midway" in assumed(warm), assumed(seeded)["starts_midway"]) == (4, False, 1)


def test_what_only_the_missing_history_explains_is_not_a_change(ledger, backtest):
    ledger.command("halt", action="send_email")
    ledger.wait(minutes=1)
    since = ledger.time()
    ledger.succeed(act("send_email"))
    ledger.succeed(refund(900))
    ledger.succeed(refund(900), id="second")
    found = backtest(LOWER, path=ledger.export(since=since))
    assert changes(found) == {("approve", "block", "proposal", "daily-refunds"): ["second"]}
    assert Counter(assumed(found))["not_reproduced"] == 1


def test_bad_times_are_named(ledger, cli):
    for options, words in ((("--since", "soon"), "not a time"), (("--since", "1h", "--until", "2h"), "not before")):
        ran = cli("backtest", ledger.export(), "--policy", ledger.policy_file(), *options)
        assert ran.status == 2 and words in ran.err


def test_an_error_in_one_of_several_processes_is_told_plainly(ledger, cli):
    ledger.succeed(refund(10))
    ledger.load(POLICY + "# reloaded\n")
    export, reshaped = ledger.export(partitions=2), ledger.policy_file(POLICY.replace("window: 24h", "per: [agent]"))
    ran = cli("backtest", export, "--policy", reshaped, "--jobs", 2)
    assert (ran.status, "--whole-history" in ran.err) == (2, True)
