"""What `state accept-loss` makes of a state that has lost some of its entries."""

import pytest

from supervisor_stream.core.repair import repaired
from tests.support.desk import Desk, act

POLICY = """
actions: {pay: {}}
budgets: [{id: spend, cost: args.amount, limit: 100}]
stop: {max_steps: 50}
"""


def lose(desk, kind):
    left = {key: value for key, value in desk.stored.items() if not key.startswith(kind + b"\0")}
    assert left != desk.stored
    desk.stored = repaired(left, desk.now_ms)
    desk.restart()


@pytest.mark.parametrize("kind", [b"budget", b"run"])
def test_a_plan_that_survived_still_holds_its_cost_and_can_release_it(kind):
    desk = Desk(POLICY)
    first = desk.propose(act("pay", amount=80))
    lose(desk, kind)
    assert desk.propose(act("pay", amount=21)).state == "blocked"
    desk.report(first, "failed")
    assert desk.budget("spend") == (0, 0)


def test_a_plan_that_was_lost_does_not_hold_its_cost_for_ever():
    desk = Desk(POLICY)
    desk.report(desk.propose(act("pay", amount=10)), "succeeded")
    desk.propose(act("pay", amount=80))
    lose(desk, b"proposal")
    assert desk.budget("spend") == (10, 0)
