"""The processor looks facts up before it judges, and again whenever they could have changed."""

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.support.desk import Desk, act, rules

POLICY = """
actions:
  get_order: {read_only: true, executor: orders, args: {id: string}, scopes: [orders.read]}
  get_customer: {read_only: true, executor: orders, mask: [card]}
  note: {}
  refund:
    args: {order: string, amount: number}
    facts:
      order: {action: get_order, args: {id: args.order}}
      customer: {action: get_customer, args: {id: facts.order.customer}, timeout: 5s}
rules:
  - {id: shipped, action: refund, when: "facts.order.status != 'delivered'", then: block}
  - {id: barred, action: refund, when: facts.customer.barred, then: block, reason: "Barred: ${facts.customer.card}"}
  - {id: large, action: refund, when: args.amount > 80, then: escalate}
  - {id: silly, action: refund, when: args.amount > 1000, then: block}
budgets:
  - {id: per-order, action: refund, cost: args.amount, per: [facts.order.id], limit: facts.order.total, then: revise}
  - {id: reads, action: get_order, limit: 2}
queues: {default: {timeout: 1h}}
stop: {max_steps: 50}
"""
ORDER = {"id": "o-1", "status": "delivered", "customer": "c-1", "total": 137}
CUSTOMER = {"barred": False, "card": "4111 1111 1111 1111"}


@pytest.fixture
def desk():
    return Desk(POLICY)


def refund(amount=10, order="o-1"):
    return act("refund", order=order, amount=amount)


def start(desk, *actions, **fields):
    """Returns its first look-up."""
    desk.send(topics.PROPOSALS, desk.proposal(*actions, **fields))
    return desk.log[topics.APPROVED][-1]


def answer(desk, about, result, status="succeeded", **fields):
    grant = desk.grants(about)[-1]
    assert grant.fact
    echoed = {"step": grant.step, "fact": grant.fact, "idempotency_key": grant.idempotency_key}
    return desk.report(about, status, result=result, **echoed | fields)


def look_up(desk, about, **changes):
    answer(desk, about, ORDER | changes)
    answer(desk, about, CUSTOMER)


def test_facts_are_looked_up_in_order_and_the_verdict_echoes_the_request(desk):
    first = start(desk, refund(), request="r-1")
    assert (first.fact, first.action.name, first.args, first.executor) == (
        "order",
        "get_order",
        {"id": "o-1"},
        "orders",
    )
    assert (desk.log[topics.REPLIES], desk.budget("per-order", "o-1")) == ([], (0, 0))
    assert desk.ask("status", first).state == "checking"

    look_up(desk, first)
    _, second, granted = desk.grants(first)
    assert (second.fact, second.args, second.expires_at) == ("customer", {"id": "c-1"}, desk.time(seconds=5))
    assert (granted.fact, granted.expires_at) == (None, desk.time(minutes=1))
    assert len({grant.idempotency_key for grant in desk.grants(first)}) == 3
    assert (desk.reply(first).state, desk.reply(first).request) == ("approved", "r-1")
    assert (desk.budget("per-order", "o-1"), desk.budget("reads")) == ((0, 10), (0, 0))


def test_a_resend_is_told_checking_and_causes_no_second_look_up(desk):
    proposal = desk.proposal(refund())
    desk.send(topics.PROPOSALS, proposal)
    desk.send(topics.PROPOSALS, proposal)
    assert ([reply.state for reply in desk.log[topics.REPLIES]], len(desk.log[topics.APPROVED])) == (["checking"], 1)


@pytest.mark.parametrize("action", [refund(5_000), act("refund", order=7, amount="much")])
def test_what_is_refused_without_facts_causes_no_look_up(desk, action):
    assert desk.propose(action).state in ("blocked", "revise")
    assert desk.log[topics.APPROVED] == []


@pytest.mark.parametrize("halted", ["refund", "get_order"])
def test_a_halt_of_the_action_or_of_its_look_up_blocks_it(desk, halted):
    desk.command("halt", action=halted)
    assert "halt" in rules(desk.propose(refund()))
    assert desk.log[topics.APPROVED] == []


def test_a_halt_recalls_a_look_up_that_is_out(desk):
    first = start(desk, refund())
    desk.command("halt", agent="support-7")
    assert desk.recalls[-1].recalled == [first.idempotency_key]
    answer(desk, first, None, "expired")
    assert "halt" in rules(desk.reply(first))


@pytest.mark.parametrize("status", ["failed", "unknown", "expired"])
def test_a_look_up_that_fails_blocks_and_its_error_does_not_reach_the_agent(desk, status):
    first = start(desk, refund())
    record = answer(desk, first, None, status, error="row 7 of secret_orders")
    assert (desk.reply(first).state, rules(desk.reply(first))) == ("blocked", ["fact.order"])
    assert "secret_orders" in record.reason
    assert b"secret_orders" not in encode(desk.reply(first))


def test_a_look_up_that_never_answers_blocks_and_a_late_answer_changes_nothing(desk):
    first = start(desk, refund())
    desk.wait(seconds=10)
    assert rules(desk.reply(first)) == ["fact.order"]
    assert answer(desk, first, ORDER).result == "ignored"


def test_an_answer_that_waited_through_an_outage_is_too_old(desk):
    first, written_ms = start(desk, refund()), desk.now_ms
    desk.wait(minutes=5, timers=False)
    outcome = {"id": first.id, "tenant": "acme", "step": 0, "status": "succeeded", "fact": "order", "result": ORDER}
    desk.send(topics.OUTCOMES, outcome, written_ms=written_ms)
    assert rules(desk.reply(first)) == ["fact.order"]


def test_a_look_up_and_a_step_cannot_answer_for_each_other(desk):
    first = start(desk, refund())
    assert desk.report(first, "succeeded", result=ORDER).result == "ignored"
    look_up(desk, first)
    assert desk.report(first, "succeeded", fact="order").result == "ignored"
    assert desk.report(first, "succeeded", idempotency_key=first.idempotency_key).result == "ignored"
    assert desk.ask("status", first).state == "approved"


def test_a_look_up_obeys_its_actions_args():
    desk = Desk(POLICY.replace("args: {id: args.order}", "args: {id: args.amount}"))
    assert rules(desk.propose(refund())) == ["fact.order"]


def test_refunds_at_once_never_pass_the_total_and_the_agent_is_not_told_it(desk):
    firsts = [start(desk, refund(50)) for _ in range(4)]
    desk.restart()
    for first in firsts:
        look_up(desk, first)
    assert [desk.reply(first).state for first in firsts] == ["approved", "approved", "revise", "revise"]
    told = desk.reply(firsts[-1])
    assert (told.reason, told.suggestion, told.findings[0].overspend) == (
        "This is over the budget per-order.",
        None,
        None,
    )
    assert "37 of 137" in desk.log[topics.REVISE][-1].reason


def test_a_reason_may_quote_a_fact_but_not_what_its_action_masks(desk):
    first = start(desk, refund())
    answer(desk, first, ORDER)
    answer(desk, first, CUSTOMER | {"barred": True})
    assert desk.reply(first).reason == "Barred: [card]"


@pytest.mark.parametrize(("on_file", "suggested"), [("voucher-7", ["voucher-7"]), (CUSTOMER["card"], [])])
def test_a_suggestion_may_come_from_a_fact_but_not_from_what_its_action_masks(on_file, suggested):
    desk = Desk("""
    actions:
      get_customer: {read_only: true, mask: [card]}
      refund: {facts: {customer: {action: get_customer}}}
    rules:
      - {id: r, action: refund, when: args.to != facts.customer.paid, then: revise, suggest: {to: facts.customer.paid}}
    """)
    answer(desk, first := start(desk, act("refund", to="cash")), {"paid": on_file})
    reply = desk.reply(first)
    assert reply.state == "revise"
    assert [action.args["to"] for action in (reply.suggestion.actions if reply.suggestion else [])] == suggested


@pytest.mark.parametrize(("status", "state"), [("delivered", "approved"), ("returned", "blocked")])
def test_facts_are_fetched_again_after_the_last_vote(desk, status, state):
    look_up(desk, first := start(desk, refund(90)))
    assert desk.review(first).state == "checking"
    assert desk.review(first, by="bo").result == "refused"
    answer(desk, first, ORDER | {"status": status})
    if state == "approved":
        answer(desk, first, CUSTOMER)
        assert [review.by for review in desk.grants(first)[-1].reviews] == ["ana@example.com"]
    assert desk.reply(first).state == state


def test_a_quorum_that_grows_during_the_look_ups_after_a_vote_must_be_met():
    policy = """
        actions: {get: {read_only: true}, pay: {risk: high, facts: {thing: {action: get}}}}
        queues: {default: {approvals: %d}}
    """
    desk = Desk(policy % 1)
    answer(desk, first := start(desk, act("pay")), 1)
    assert desk.review(first).state == "checking"
    desk.load(policy % 2)
    assert answer(desk, first, 1).state == "escalated"
    desk.review(first, by="bo")
    assert answer(desk, first, 1).state == "approved"


def test_an_edit_is_judged_by_its_own_facts_and_the_reviews_deadline_stays():
    desk = Desk(POLICY.replace("timeout: 1h", "timeout: 1h, approvals: 2"))
    look_up(desk, first := start(desk, refund(90)))
    deadline = desk.reply(first).expires_at
    desk.wait(minutes=30)
    desk.review(first, actions=[refund(90, "o-2")])
    assert desk.grants(first)[-1].args == {"id": "o-2"}
    look_up(desk, first, id="o-2")
    assert (desk.reply(first).state, desk.reply(first).expires_at) == ("escalated", deadline)
    desk.review(first, by="bo")
    look_up(desk, first, id="o-2")
    assert (desk.grants(first)[-1].args["order"], desk.budget("per-order", "o-2")) == ("o-2", (0, 90))


def test_a_later_step_has_its_facts_fetched_again_in_its_turn(desk):
    look_up(desk, first := start(desk, act("note"), refund()))
    desk.report(first, "succeeded")
    assert (desk.ask("status", first).state, desk.budget("per-order", "o-1")) == ("checking", (0, 10))
    answer(desk, first, ORDER | {"status": "returned"})
    assert (rules(desk.reply(first)), len(desk.reply(first).results)) == (["shipped"], 1)
    assert desk.budget("per-order", "o-1") == (0, 0)


def test_the_agent_can_cancel_while_facts_are_out(desk):
    first = start(desk, refund(), request="proposed")
    assert rules(desk.ask("cancel", first, request="withdrawn")) == ["cancelled"]
    assert [(r.request, r.state) for r in desk.log[topics.REPLIES]] == [
        ("proposed", "blocked"),
        ("withdrawn", "blocked"),
    ]
    assert answer(desk, first, ORDER).result == "ignored"


TWO_FACTS = """
actions:
  get: {read_only: true}
  pay: {risk: RISK, facts: {one: {action: get, args: {n: "1"}}, two: {action: get, args: {n: "2"}}}}
"""


@pytest.mark.parametrize(
    ("changes", "status", "state"),
    [
        ({}, "cancel", "blocked"),
        ({}, "failed", "blocked"),
        ({', two: {action: get, args: {n: "2"}}': ""}, "succeeded", "approved"),
        ({', two: {action: get, args: {n: "2"}}': "", "RISK": "high"}, "succeeded", "escalated"),
        ({'n: "2"': 'n: "3"'}, "succeeded", "checking"),
    ],
)
def test_a_look_up_that_is_no_longer_awaited_is_recalled_since_no_halt_would_find_it(changes, status, state):
    desk = Desk(TWO_FACTS.replace("RISK", "low"))
    start(desk, act("pay"))
    one, two = desk.log[topics.APPROVED]
    policy = TWO_FACTS
    for old, new in changes.items():
        policy = policy.replace(old, new)
    desk.load(policy.replace("RISK", "low"))
    if status == "cancel":
        desk.ask("cancel", one)
    else:
        fields = {"id": one.id, "tenant": one.tenant, "step": 0, "fact": "one", "status": status}
        desk.send(topics.OUTCOMES, fields)

    assert desk.ask("status", one).state == state
    [recall] = desk.recalls
    assert recall.recalled == [each.idempotency_key for each in ([one, two] if status == "cancel" else [two])]
    assert recall.expires_at == two.expires_at


def test_a_look_up_that_is_answered_is_not_recalled(desk):
    answer(desk, first := start(desk, refund()), ORDER | {"status": "lost"})
    assert (desk.reply(first).state, desk.recalls) == ("blocked", [])


def test_a_fact_that_only_shadow_rules_read_changes_no_verdict():
    desk = Desk("""
        actions:
          get: {read_only: true}
          pay: {facts: {thing: {action: get}}}
        rules: [{id: new, action: pay, when: facts.thing.bad, then: block, mode: shadow}]
    """)
    record = answer(desk, first := start(desk, act("pay")), None, "failed")
    assert (desk.reply(first).state, [finding.rule for finding in record.shadow]) == ("approved", ["fact.thing"])
    assert desk.grants(first)[-1].expires_at == desk.time(minutes=5)


def test_a_fact_over_the_limit_blocks_and_names_it(desk):
    record = answer(desk, start(desk, refund()), ORDER | {"notes": "x" * 300_000})
    assert "262,144 bytes" in record.reason


@pytest.mark.parametrize("lost", [False, True])
def test_a_read_in_doubt_fails_and_stays_charged(lost):
    desk = Desk("actions: {get: {read_only: true}}\nbudgets: [{id: reads, limit: 5}]")
    read = desk.propose(act("get"))
    desk.wait(minutes=15) if lost else desk.report(read, "unknown")
    assert (desk.reply(read).state, desk.reply(read).results[0].status) == ("failed", "failed")
    assert desk.budget("reads") == (1, 0)
