from decimal import Decimal

import pytest

from tests.support.desk import Desk, act, rules

POLICY = """
vars: {auto: 1000}
tenants: {bigco: {vars: {auto: 2500}}}
agents:
  "support-*": {scopes: [refunds.write]}
  "*-7": {scopes: [orders.read]}
actions:
  get_order: {scopes: [orders.read]}
  refund: {scopes: [refunds.write], executor: payments, args: {amount: number, note: string}, optional: [note]}
  send_email: {}
  wipe: {risk: high}
rules:
  - {id: auto, action: refund, when: args.amount > vars.auto, then: escalate, reason: "${args.amount} is too much."}
  - {id: rude, action: refund, when: args.note == 'rude', then: revise, suggest: {note: "'kind'"}}
budgets:
  - {id: refunds, action: refund, cost: args.amount, limit: 10000}
"""
REFUND, EMAIL = act("refund", amount=50), act("send_email")


@pytest.fixture
def desk():
    return Desk(POLICY)


def test_a_grant_carries_exactly_what_was_checked(desk):
    reply = desk.propose(act("refund", amount=Decimal("49.90")), run="ticket-1")
    [grant] = desk.grants(reply)
    assert (grant.args, grant.step, grant.executor) == ({"amount": Decimal("49.90")}, 0, "payments")
    assert grant.expires_at == desk.time(minutes=5)
    assert [o.key for o in desk.outputs if o.topic == "approved"] == [b"acme/ticket-1"]
    desk.report(reply, "succeeded", result={"ref": "r-1"})
    assert (desk.reply(reply).state, desk.reply(reply).result) == ("succeeded", {"ref": "r-1"})


def test_a_plan_gets_the_strictest_of_its_verdicts(desk):
    big, rude, unknown = act("refund", amount=5000), act("refund", amount=1, note="rude"), act("fly")
    states = [desk.propose(*plan).state for plan in ([EMAIL], [EMAIL, big], [big, rude], [unknown, big, rude])]
    assert states == ["approved", "escalated", "revise", "blocked"]


def test_scopes_come_from_the_policy_and_add_up(desk):
    assert desk.propose(act("get_order"), REFUND).state == "approved"
    claimed = desk.propose(act("get_order"), agent="support-8", scopes=["orders.read"])
    assert rules(claimed) == ["action.scopes"]


def test_a_tenant_has_its_own_variables(desk):
    assert desk.propose(act("refund", amount=2000)).reason == "2000 is too much."
    assert desk.propose(act("refund", amount=2000), tenant="bigco").state == "approved"


def test_audit_has_the_values_behind_a_finding(desk):
    desk.propose(act("refund", amount=2000))
    assert desk.audit[-1].seen[0].values == {"args.amount": 2000, "vars.auto": 1000}


def test_high_risk_always_escalates(desk):
    assert rules(desk.propose(act("wipe"))) == ["action.risk"]


@pytest.mark.parametrize("default", ["block", "escalate", "approve"])
def test_an_unlisted_action_gets_the_default(default):
    reply = Desk(f"default: {default}\nactions: {{known: {{}}}}").propose(act("fly"))
    assert reply.state == {"block": "blocked", "escalate": "escalated", "approve": "approved"}[default]


@pytest.mark.parametrize("then", ["block", "escalate", "revise"])
def test_p1_a_rule_that_reads_an_absent_field_blocks_and_names_it(then):
    desk = Desk(f"default: approve\nrules: [{{id: big, when: args.amount > 5, then: {then}}}]")
    reply = desk.propose(act("pay"))
    assert (reply.state, rules(reply)) == ("blocked", ["big"])
    assert "amount" in reply.reason


@pytest.mark.parametrize("condition", ["when: args.flag", "unless: args.flag"])
@pytest.mark.parametrize("flag", [0, 1, "", None])
def test_a_condition_that_is_not_true_or_false_blocks(condition, flag):
    desk = Desk(f"default: approve\nrules: [{{id: r, {condition}, then: escalate}}]")
    assert desk.propose(act("pay", flag=flag)).state == "blocked"


def test_a_rule_that_takes_too_many_steps_blocks():
    desk = Desk("default: approve\nrules: [{id: r, when: 'args.x.exists(a, args.x.exists(b, a < 0))', then: revise}]")
    reply = desk.propose(act("pay", x=list(range(5000))))
    assert reply.state == "blocked"
    assert "limit" in reply.reason


def test_the_next_step_is_released_only_after_success(desk):
    plan = desk.propose(REFUND, EMAIL)
    assert len(desk.grants(plan)) == 1
    assert desk.report(plan, "succeeded", step=1).result == "ignored"
    desk.report(plan, "succeeded")
    first, second = desk.grants(plan)
    assert (second.action.name, second.step) == ("send_email", 1)
    assert first.idempotency_key != second.idempotency_key
    desk.report(plan, "succeeded", step=1)
    assert [result.status for result in desk.reply(plan).results] == ["succeeded", "succeeded"]


@pytest.mark.parametrize(("status", "spent"), [("failed", 0), ("expired", 0), ("unknown", 50)])
def test_anything_but_success_ends_the_plan_and_releases_later_steps(desk, status, spent):
    plan = desk.propose(REFUND, REFUND)
    desk.report(plan, status)
    assert (desk.reply(plan).state, len(desk.grants(plan))) == (status, 1)
    assert desk.budget("refunds") == (spent, 0)


def test_a_late_success_never_restarts_the_plan(desk):
    plan = desk.propose(REFUND, EMAIL)
    desk.wait(days=30)
    desk.report(plan, "succeeded")
    reply = desk.reply(plan)
    assert (reply.state, reply.results[0].status, len(desk.grants(plan))) == ("blocked", "succeeded", 1)
    assert desk.budget("refunds") == (50, 0)


def test_a_plan_that_fills_its_budget_is_not_blocked_by_its_own_holds():
    desk = Desk(POLICY.replace("10000", "150"))
    plan = desk.propose(REFUND, REFUND, REFUND)
    for step in range(3):
        desk.report(plan, "succeeded", step=step)
    assert (desk.reply(plan).state, desk.budget("refunds")) == ("succeeded", (150, 0))


def test_a_new_objection_to_a_later_step_ends_the_plan(desk):
    plan = desk.propose(EMAIL, REFUND)
    desk.load(POLICY.replace("auto: 1000", "auto: 10"))
    desk.report(plan, "succeeded")
    assert (desk.reply(plan).state, rules(desk.reply(plan))) == ("blocked", ["auto"])
    assert desk.budget("refunds") == (0, 0)


def test_an_outcome_with_another_idempotency_key_is_ignored(desk):
    reply = desk.propose(REFUND)
    assert desk.report(reply, "failed", idempotency_key="stale").result == "ignored"
    assert desk.report(reply, "failed", idempotency_key=desk.grants(reply)[0].idempotency_key).result == "applied"


def test_the_same_proposal_again_only_gets_its_latest_reply(desk):
    first = desk.propose(act("refund", amount=50, note="x"), id="same")
    desk.report(first, "succeeded", result=1)
    again = desk.propose(act("refund", note="x", amount=Decimal("50.0")), id="same", request="r", decide_by=desk.time())
    assert (again.state, again.result, again.request, again.standalone) == ("succeeded", 1, "r", False)
    assert len(desk.grants(first)) == 1


@pytest.mark.parametrize("other", [{"agent": "support-8"}, {"run": "other"}, {"intent": "other"}])
def test_other_content_under_a_known_id_is_blocked_and_disturbs_nothing(desk, other):
    first = desk.propose(REFUND, id="same")
    second = desk.propose(REFUND, id="same", **other)
    assert (rules(second), second.standalone) == (["input.id_reused"], True)
    assert desk.ask("status", first).state == "approved"


def test_an_id_is_forgotten_after_retention_and_a_copy_cannot_be_played_again(desk):
    created = desk.time(minutes=4)  # the worker's clock is ahead
    first = desk.propose(REFUND, id="once", created_at=created)
    desk.report(first, "succeeded")
    desk.wait(minutes=62)
    assert desk.propose(REFUND, id="once", created_at=created).state == "succeeded"
    desk.wait(minutes=2)
    assert desk.ask("status", first).state == "not_found"
    desk.load("retention: 7d\n" + POLICY)
    copy = desk.propose(REFUND, id="once", created_at=created)
    assert (rules(copy), copy.forgotten, len(desk.grants(first))) == (["input.expired"], True, 1)


def test_e6_a_proposal_past_its_decide_by_gets_one_verdict_and_never_runs(desk):
    times = {"created_at": desk.time(), "decide_by": desk.time(seconds=30)}
    desk.wait(seconds=31)
    replies = [desk.propose(REFUND, id="late", **times) for _ in range(3)]
    assert [(rules(reply), reply.forgotten) for reply in replies] == [(["input.expired"], False)] * 3
    assert len(desk.log["blocked"]) == 1


def test_a_proposal_from_the_future_is_blocked(desk):
    assert rules(desk.propose(REFUND, created_at=desk.time(minutes=6))) == ["input.expired"]


def test_time_never_goes_backwards_even_across_a_restart(desk):
    then = desk.time()
    desk.wait(hours=-1)
    desk.restart()
    assert desk.grants(desk.propose(REFUND))[0].decided_at == then


def test_only_the_proposing_agent_may_ask_or_cancel(desk):
    waiting = desk.propose(act("refund", amount=5000))
    assert desk.ask("cancel", waiting, agent="support-8").state == "not_found"
    assert desk.ask("status", waiting).state == "escalated"
    assert rules(desk.ask("cancel", waiting)) == ["cancelled"]
    assert desk.review(waiting).result == "refused"


def test_cancelling_withdraws_only_the_unreleased_steps(desk):
    plan = desk.propose(REFUND, REFUND)
    assert desk.ask("cancel", plan).state == "approved"
    assert desk.budget("refunds") == (0, 50)
    desk.report(plan, "succeeded")
    assert (rules(desk.reply(plan)), len(desk.grants(plan))) == (["cancelled"], 1)
    assert desk.budget("refunds") == (50, 0)


def test_b5_a_number_sent_as_text_is_suggested_only_if_it_would_pass(desk):
    small, big = (desk.propose(act("refund", amount="1100.0"), tenant=tenant) for tenant in ("bigco", "acme"))
    assert (small.state, small.findings[0].argument) == ("revise", "amount")
    assert small.suggestion.actions[0].args == {"amount": 1100}
    assert (big.state, big.suggestion) == ("revise", None)


def test_a_suggestion_is_the_whole_plan_and_is_approved_when_followed():
    desk = Desk(POLICY.replace("limit: 10000", "limit: 80, then: revise"))
    reply = desk.propose(EMAIL, act("refund", amount="100", note="rude", extra=1))
    assert [a.args for a in reply.suggestion.actions] == [{}, {"amount": 80, "note": "kind"}]
    assert desk.propose(*reply.suggestion.actions).state == "approved"
    assert desk.propose(REFUND).suggestion is None


def test_nothing_is_suggested_to_a_run_that_could_not_propose_it():
    desk = Desk("stop: {max_steps: 1}\n" + POLICY)
    assert desk.propose(act("refund", amount="5")).suggestion is None


def test_a_shadow_rule_is_recorded_and_not_enforced():
    desk = Desk(POLICY.replace("then: escalate", "then: escalate, mode: shadow"))
    assert desk.propose(act("refund", amount=5000)).state == "approved"
    assert ([f.rule for f in desk.audit[-1].shadow], desk.audit[-1].would_be) == (["auto"], "escalate")


def test_shadow_mode_approves_all_but_halted_and_high_risk_input():
    desk = Desk("mode: shadow\n" + POLICY)
    for action, would_be in [(act("fly"), "block"), (act("refund", amount="x"), "block"), (REFUND, None)]:
        assert (desk.propose(action).state, desk.audit[-1].would_be) == ("approved", would_be)
    assert desk.propose(act("wipe")).state == "escalated"
    desk.command("halt")
    assert rules(desk.propose(REFUND)) == ["halt"]


@pytest.mark.parametrize("cap", ["escalations", "proposals", "runs", "budget_keys"])
def test_a_tenant_at_a_cap_is_refused_and_nothing_is_evicted(cap):
    per_run = POLICY.replace("limit: 10000", "limit: 10000, per: [run]")
    desk = Desk(f"capacity: {{{cap}: 2}}\nstop: {{max_steps: 9}}\n" + per_run)
    action = act("refund", amount=5000) if cap == "escalations" else REFUND
    first, _ = desk.propose(action), desk.propose(action)
    desk.restart()
    assert "capacity" in rules(desk.propose(action))
    assert desk.ask("status", first).state == first.state
    assert desk.propose(action, tenant="other").state == first.state


def test_a_forgotten_id_is_undetermined_even_when_the_tenant_is_full():
    desk = Desk("capacity: {proposals: 1}\n" + POLICY)
    desk.propose(REFUND)
    replies = [desk.propose(REFUND, created_at=desk.time(hours=hours)) for hours in (0, -2)]
    assert [(rules(reply), reply.forgotten) for reply in replies] == [(["capacity"], False), (["capacity"], True)]


def test_state_empties_once_everything_has_run_out():
    desk = Desk("stop: {max_steps: 9}\n" + POLICY.replace("limit: 10000", "limit: 10000, window: 1h"))
    empty = set(desk.stored)
    desk.report(desk.propose(REFUND), "succeeded")
    desk.review(desk.propose(act("refund", amount=5000)), "reject")
    desk.propose(act("wipe"))
    desk.wait(days=8)
    assert set(desk.stored) == empty
    assert desk.engine.next_due_ms is None
