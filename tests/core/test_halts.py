import pytest

from tests.support.desk import Desk, act, rules

READ, WIPE = act("read"), act("wipe")


@pytest.fixture
def desk():
    return Desk("actions: {read: {}, write: {}, wipe: {risk: high}}")


@pytest.mark.parametrize(
    "selector", [{}, {"tenant": "*"}, {"agent": "support-7"}, {"agent": "support-*"}, {"run": "r", "action": "read"}]
)
def test_a_halt_blocks_what_it_selects_until_it_is_resumed(desk, selector):
    desk.command("halt", comment="Incident.", **selector)
    desk.restart()
    reply = desk.propose(READ, run="r")
    assert (rules(reply), reply.reason) == (["halt"], "Halted by ana@example.com: Incident.")
    assert desk.command("resume", **selector).result == "applied"
    assert desk.propose(READ, run="r").state == "approved"


@pytest.mark.parametrize("selector", [{"tenant": "bigco"}, {"agent": "other"}, {"run": "r", "action": "write"}])
def test_a_halt_leaves_the_rest_alone(desk, selector):
    desk.command("halt", **selector)
    assert desk.propose(READ, run="r").state == "approved"


def test_a_resume_with_another_selector_lifts_nothing(desk):
    desk.command("halt", agent="support-7")
    assert desk.command("resume").result == "refused"
    assert rules(desk.propose(READ)) == ["halt"]


def test_a_halt_lists_the_grants_that_may_still_run_and_stops_the_steps_after_them(desk):
    desk.report(desk.propose(READ), "succeeded")
    desk.propose(READ, agent="other")
    plan = desk.propose(READ, act("write"))
    desk.restart()
    live = desk.command("halt", agent="support-7").live_grants
    assert ([grant.id for grant in live.grants], live.last_expires_at) == ([plan.id], desk.time(minutes=5))
    desk.report(plan, "succeeded")
    assert (rules(desk.reply(plan)), len(desk.grants(plan))) == (["halt"], 1)


def test_a_halt_freezes_an_escalation(desk):
    plan = desk.propose(WIPE)
    desk.command("halt")
    assert "Halted" in desk.review(plan).reason
    desk.command("resume")
    desk.review(plan)
    assert len(desk.grants(plan)) == 1


def test_only_an_unknown_step_can_be_resolved_and_it_waits_as_long_as_it_takes(desk):
    plan = desk.propose(READ)
    assert desk.command("resolve", proposal=plan.id, step=0, status="failed").result == "refused"
    desk.wait(days=400)
    assert desk.command("resolve", proposal=plan.id, step=0, status="succeeded").result == "applied"
    assert desk.reply(plan).state == "succeeded"


def test_unknown_steps_beyond_capacity_are_forgotten_like_any_other():
    desk = Desk("capacity: {unknown_steps: 1}\nactions: {read: {}}")
    first = desk.propose(READ)
    desk.wait(seconds=1)
    second = desk.propose(READ)
    desk.wait(days=1)
    assert [desk.ask("status", plan).state for plan in (first, second)] == ["unknown", "not_found"]


def test_a_command_too_old_to_be_remembered_cannot_be_played_again(desk):
    resume = {"id": "old", "created_at": desk.time()}
    desk.command("resume", **resume)
    desk.wait(days=8)
    desk.command("halt")
    assert desk.command("resume", **resume).result == "refused"
