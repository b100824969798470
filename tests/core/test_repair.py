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


@pytest.mark.parametrize("window", ["", ", window: day", ", window: 24h"])
@pytest.mark.parametrize("lost", [b"budget", b"run"])
def test_an_unknown_step_stays_charged_once_and_resolving_it_frees_only_its_own_cost(window, lost):
    desk = Desk(POLICY.replace("limit: 100", "limit: 100" + window))
    doubtful = desk.propose(act("pay", amount=80))
    desk.report(doubtful, "unknown")
    lose(desk, lost)
    assert desk.budget("spend") == (80, 0)
    desk.report(desk.propose(act("pay", amount=20)), "succeeded")
    desk.command("resolve", proposal=doubtful.id, step=0, status="failed")
    assert desk.budget("spend") == (20, 0)


def test_an_unknown_step_whose_charge_has_left_the_window_is_not_charged_again():
    desk = Desk(POLICY.replace("limit: 100", "limit: 100, window: day"))
    desk.report(desk.propose(act("pay", amount=80)), "unknown")
    desk.wait(days=1)
    desk.report(desk.propose(act("pay", amount=5)), "succeeded")
    lose(desk, b"run")
    assert desk.budget("spend") == (5, 0)


@pytest.mark.parametrize("kinds", [[b"proposal"], [b"proposal", b"run"]])
def test_what_a_lost_plan_or_run_left_behind_is_forgotten_in_time(kinds):
    desk = Desk(POLICY.replace("pay: {}", "pay: {remember: {paid: args.amount}}"))
    desk.propose(act("pay", amount=80))
    for kind in kinds:
        lose(desk, kind)
    desk.wait(days=2)
    assert {key.split(b"\0")[0] for key in desk.stored} == {b"partition", b"policy"}
