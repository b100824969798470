"""Where sizes, timers, reloads and batch boundaries meet."""

import pytest

from supervisor_stream.core import Engine, Input, outcomes
from supervisor_stream.core.packing import Pack
from supervisor_stream.core.replay import Rerun
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.support.desk import Desk, act, rules

SPEND = "default: approve\nbudgets: [{id: spend, cost: args.amount, limit: 100, window: 24h}]\n"
WIDE = "\x01" * 300
"""Six bytes a character once it is JSON."""


def wordy_rules(then, count=3):
    reason = "${context.text}" * 3
    return "rules:\n" + "".join(
        f"- {{id: r{n}, action: pay, then: {then}, reason: '{reason}'}}\n" for n in range(count)
    )


def test_a_longer_retention_does_not_let_a_copy_run_twice():
    desk = Desk("default: approve\nretention: 1m")
    proposal = desk.proposal(act("pay"), created_at=desk.time())
    plan = desk.send(topics.PROPOSALS, proposal)
    desk.report(plan, "succeeded")
    desk.wait(seconds=30)
    desk.load("default: approve\nretention: 1h")

    for minutes in (2, 57, 2):
        desk.wait(minutes=minutes)
        desk.send(topics.PROPOSALS, proposal)
    assert len(desk.grants(plan)) == 1


def test_a_proposal_blocked_as_early_is_not_approved_when_its_time_comes():
    desk = Desk("default: approve")
    proposal = desk.proposal(act("pay"), created_at=desk.time(hours=3))
    plan = desk.send(topics.PROPOSALS, proposal)
    desk.wait(hours=3)
    desk.send(topics.PROPOSALS, proposal)
    assert (desk.reply(plan).state, desk.grants(plan)) == ("blocked", [])


def test_timers_of_long_runs_do_not_pile_up():
    desk = Desk("default: approve\nretention: 1s\nstop: {max_steps: 5000}")
    for _ in range(1_300):
        desk.report(desk.propose(act("look"), run="long"), "succeeded")
        desk.wait(minutes=1)
    assert len(desk.engine.state._timers) < 1_100

    desk.wait(days=8)
    assert len(desk.stored) == 2  # the policy and the partition


def test_a_restart_does_not_change_what_audit_says_of_timers():
    def last_record(restart):
        desk = Desk("default: approve")
        desk.report(desk.propose(act("look")), "succeeded")
        if restart:
            desk.restart()
        desk.wait(minutes=20, timers=False)  # past the timeout that the outcome called off
        desk.propose(act("look"))
        return desk.outputs[-1].value

    assert last_record(restart=True) == last_record(restart=False)


@pytest.mark.parametrize("amount", [b"1e1", b"10.0"])
def test_a_batch_writes_what_its_inputs_would_one_by_one(amount):
    desk = Desk(SPEND)
    desk.propose(act("pay", amount=0), id="late")
    desk.wait(minutes=20, timers=False)
    pay = b'{"id":"p","tenant":"acme","agent":"a","actions":[{"name":"pay","args":{"amount":%s}}]}' % amount
    inputs = [Input(topics.PROPOSALS, pay)]
    inputs += [
        Input(topics.OUTCOMES, encode({"id": id, "tenant": "acme", "step": 0, "status": "succeeded"}))
        for id in ("late", "p")
    ]

    def written(batches):
        engine = Engine(dict(desk.stored))
        engine.load(desk.engine.policy, desk.now_ms)
        for batch in batches:
            engine.handle(batch, desk.now_ms)
        batch = engine.take()
        return batch.changes, batch.outputs

    assert written([inputs]) == written([[item] for item in inputs])


def test_a_plan_is_not_opened_without_room_for_its_outcomes():
    desk = Desk("default: approve\n" + wordy_rules("escalate"))
    steps = [act("pay", text="x" * 7_000)] * 32
    assert rules(desk.propose(*steps, context={"text": WIDE})) == ["capacity"]


def test_an_outcome_counts_even_if_the_objections_to_the_next_step_do_not_fit_a_record():
    desk = Desk(SPEND)
    plan = desk.propose(act("look", amount=10), act("pay", amount=20, text="x" * 600_000), context={"text": WIDE})
    desk.load(SPEND + wordy_rules("block", 100))

    desk.report(plan, "succeeded", result="y" * 250_000)
    assert (desk.reply(plan).state, rules(desk.reply(plan))) == ("blocked", ["capacity"])
    assert desk.budget("spend") == (10, 0)


def test_an_outcome_counts_even_if_a_bug_strikes_the_next_step(monkeypatch):
    desk = Desk(SPEND)
    desk.errors_expected = True
    plan = desk.propose(act("pay", amount=10), act("pay", amount=20))
    monkeypatch.setattr(outcomes, "Check", lambda *_: 1 / 0)

    desk.report(plan, "succeeded")
    assert (rules(desk.reply(plan)), desk.budget("spend"), len(desk.errors)) == (["error"], (10, 0), 1)


def test_the_values_behind_shadow_findings_never_cost_a_plan_its_approval():
    shadow = "{id: s%d, mode: shadow, then: block, when: size(context.notes) > 0}"
    desk = Desk(f"default: approve\nrules: [{shadow % 1}, {shadow % 2}]")
    assert desk.propose(*[act("look")] * 32, context={"notes": [WIDE] * 20}).state == "approved"
    assert (desk.audit[-1].would_be, desk.audit[-1].seen) == ("block", [])


def test_a_halt_of_everything_fits_however_long_the_other_halts_are():
    desk = Desk("default: approve")
    long = WIDE[:250]
    for n in range(140):
        desk.command("halt", agent=f"{n}{long}", run=long, action=long, by=long, comment=long)
    assert desk.command("halt", by=long, comment=long).result == "applied"
    assert "Halt more widely" in desk.audit[-2].reason


def test_a_result_that_was_left_out_does_not_settle_at_a_default():
    desk = Desk("default: approve\nbudgets: [{id: spend, cost: 50, limit: 99, settle: 'has(result.n) ? result.n : 0'}]")
    desk.report(desk.propose(act("pay")), "succeeded", result={"n": 50, "log": "x" * 300_000})
    assert desk.budget("spend") == (50, 0)


def test_results_cannot_grow_memories_past_their_cap():
    desk = Desk("""
        actions: {read: {remember_result: {seen: result}}}
        memory: {seen: {per: [args.file]}}
        capacity: {memories: 2}
    """)
    for file in "abcde":
        desk.report(plan := desk.propose(act("read", file=file)), "succeeded", result="text")
    assert (rules(plan), desk.engine.state.counts["memory", "acme"]) == (["capacity"], 2)
    assert desk.propose(act("read", file="a")).state == "approved"


def test_a_key_whose_only_charge_was_given_back_is_forgotten():
    desk = Desk("default: approve\nbudgets: [{id: spend, per: [run], limit: 1}]")
    plan = desk.propose(act("pay"))
    desk.report(plan, "unknown")
    desk.report(plan, "failed")
    desk.wait(days=8)
    assert len(desk.stored) == 2


def test_an_adjustment_until_after_the_calendars_end_is_refused():
    ack = Desk(SPEND).command("adjust", budget="spend", amount=1, until="9999-12-31T23:59:59-05:00")
    assert (ack.result, "`until`" in ack.reason) == ("refused", True)


def rerun_states(desk):
    rerun = Rerun(parse_policy)
    return [rerun.apply(record).records[-1].state for record in desk.audit]


def test_history_takes_an_input_that_grew_when_it_was_recorded():
    desk = Desk("default: approve")
    numbers = b",".join([b"1e-6"] * 40_000)
    desk.send(topics.PROPOSALS, b'{"id":"p","agent":"a","actions":[{"name":"sum","args":{"of":[%s]}}]}' % numbers)
    assert rerun_states(desk) == [None, "approved"]


def test_history_keeps_an_edit_to_an_argument_that_only_another_action_hides():
    desk = Desk("""
        actions: {sign_in: {risk: high, sensitive: [code]}, ship: {args: {code: integer}}}
    """)
    plan = desk.propose(act("sign_in", code="secret"), act("ship", code=1))
    desk.review(plan, actions=[act("sign_in"), act("ship", code=2)])
    assert rerun_states(desk) == [None, "escalated", "approved"]


def test_a_shadow_rule_does_not_pay_for_an_enforced_ones_parsing():
    writes = "!sql(args.%s, 'postgres').read_only"
    enforced = f'{{id: both, then: block, when: "{writes % "a"} || {writes % "b"}"}}'
    shadow = f'{{id: first, mode: shadow, then: block, when: "{writes % "a"}"}}'
    query = act("query", **{name: f"select '{name * 60_000}'" + ",a" * 1_100 for name in "ab"})
    for listed in (enforced, f"{shadow}, {enforced}"):
        assert "passed the limit" in Desk(f"default: approve\nrules: [{listed}]").propose(query).reason


def test_finished_proposals_are_answered_and_forgotten_alike_when_they_are_packed():
    plain, packing = Desk(SPEND), Desk(SPEND, packs=True)
    for desk in (plain, packing):
        calls = [desk.propose(act("pay", amount=0, n=number)) for number in range(200)]
        for call in calls:
            desk.report(call, "unknown" if call is calls[3] else "succeeded", result=call.id)
        assert any(isinstance(value, Pack) for value in desk.engine.state.data.values()) == (desk is packing)
        desk.engine = Engine(desk.engine.state.data, packs=desk is packing)
        desk.load(SPEND)
        desk.report(calls[3], "failed")
        assert desk.ask("status", calls[7]).result == calls[7].id
        desk.wait(days=9)
    assert (packing.outputs, packing.stored) == (plain.outputs, plain.stored)
    assert packing.engine.state.size_bytes("acme") == 0
