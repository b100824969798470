"""`task` and `facts` in test cases, and look-ups in `replay`."""

import json
from pathlib import Path

import pytest

from tests.support.manual import examples

POLICY = """
actions:
  get_order: {read_only: true}
  get_customer: {read_only: true}
  note: {}
  refund:
    facts:
      order: {action: get_order, args: {id: args.order}}
      customer: {action: get_customer, args: {id: facts.order.customer}}
rules:
  - {id: undelivered, action: refund, when: "facts.order.status != 'delivered'", then: block}
  - {id: disputed, action: refund, when: facts.customer.disputed, then: escalate}
"""
DEFAULTS = "defaults: {facts: {order: {status: delivered, customer: c-1}, customer: {disputed: false}}}\n"
REFUND = "propose: refund, args: {order: o-1}"
LOST = "facts: {order: {status: lost, customer: c-1}}"


@pytest.fixture
def outcome(run):
    def outcome(cases, policy=POLICY):
        Path("policy.yaml").write_text(policy)
        Path("policy.test.yaml").write_text(cases)
        return run("test")[:2]

    return outcome


def test_facts_are_replaced_one_by_one_and_can_change_while_a_proposal_is_open(outcome):
    cases = f"""
cases:
  - {{{REFUND}, expect: {{verdict: approve, granted: {{order: o-1}}}}}}
  - {{{REFUND}, {LOST}, expect: {{verdict: block, rule: undelivered}}}}
  - {{{REFUND}, failed_facts: customer, expect: {{verdict: block, rule: fact.customer}}}}
  - facts: {{customer: {{disputed: true}}}}
    steps:
      - {{{REFUND}, expect: escalate}}
      - {{review: approve, expect: approved}}
      - {{{REFUND}, expect: escalate}}
      - {{review: approve, {LOST}, expect: {{rule: undelivered}}}}
  - steps:
      - propose: [{{name: note}}, {{name: refund, args: {{order: o-1}}}}]
      - {{outcome: succeeded, {LOST}, expect: {{state: blocked, rule: undelivered}}}}
"""
    code, out = outcome(DEFAULTS + cases)
    assert code == 0 and "5 passed" in out and "accident" not in out, out


@pytest.mark.parametrize(
    ("cases", "problem"),
    [
        (f"cases: [{{{REFUND}, expect: block}}]", "give its result as `facts: {order: …}`"),
        (DEFAULTS + f"cases: [{{{REFUND}, facts: {{ordre: 1}}, expect: approve}}]", "the nearest is `order`"),
    ],
)
def test_a_missing_or_misspelt_fact_does_not_pass(outcome, cases, problem):
    code, out = outcome(cases)
    assert code == 1 and problem in out, out


def test_replay_shows_look_ups_and_takes_their_outcomes(run):
    def answer(fact, result):
        return {
            "topic": "outcomes",
            "value": {"id": "p", "step": 0, "fact": fact, "status": "succeeded", "result": result},
        }

    Path("policy.yaml").write_text(POLICY)
    proposal = {"id": "p", "agent": "a", "actions": [{"name": "refund", "args": {"order": "o-1"}}]}
    events = [
        proposal,
        answer("order", {"status": "delivered", "customer": "c-1"}),
        answer("customer", {"disputed": False}),
    ]
    lines = "\n".join(map(json.dumps, events))

    first, *others = run("replay", "-", stdin=lines)[1].split("(fact) ")
    assert "checking" in first and 'looks up order: get_order {"id":"o-1"}' in first
    assert 'looks up customer: get_customer {"id":"c-1"}' in others[0] and "approve" in others[1]
    records = map(json.loads, run("replay", "--json", "-", stdin=lines)[1].splitlines())
    assert [each["value"].get("fact") for each in records if each["topic"] == "approved"] == ["order", "customer", None]


@examples("docs/targets.md", policy="list_payees", cases="roof.pdf", facts="only-pending")
def test_the_page_on_targets(run, outcome, policy, cases, facts):
    shipped = "cases: [{propose: cancel_order, args: {order: o-1}, facts: {order: {status: shipped}}, expect: block}]"
    for text, its_cases in ((policy, cases), (facts, shipped)):
        assert outcome(its_cases, text)[0] == run("check", "--strict")[0] == 0
