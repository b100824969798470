"""An argument's `default` is what is checked, shown and run."""

import pytest

from tests.support.desk import Desk, act, rules

POLICY = """
actions:
  export:
    args: {table: string, limit: {type: integer, default: %d}}
    optional: [limit]
rules:
  - {id: many, when: has(args.limit) && args.limit > 100, then: escalate}
"""


@pytest.mark.parametrize("args", [{}, {"limit": None}])
def test_a_rule_sees_the_default_of_an_argument_that_was_left_out(args):
    desk = Desk(POLICY % 10_000)
    plan = desk.propose(act("export", table="t", **args))
    assert rules(plan) == ["many"]
    desk.review(plan)
    assert desk.grants(plan)[0].args == {"table": "t", "limit": 10_000}


def test_a_reviewer_who_removes_an_argument_gets_its_default():
    desk = Desk(POLICY % 50)
    plan = desk.propose(act("export", table="t", limit=500))
    desk.review(plan, actions=[act("export", table="t")])
    assert desk.grants(plan)[0].args == {"table": "t", "limit": 50}


def test_a_resend_is_the_same_proposal_though_the_default_has_changed():
    desk = Desk(POLICY % 50)
    plan = desk.propose(act("export", table="t"), id="X")
    desk.load(POLICY % 60)
    assert desk.propose(act("export", table="t"), id="X").state == "approved"
    assert [grant.args["limit"] for grant in desk.grants(plan)] == [50]
