from tests.support.desk import Desk, act, rules

ACTIONS = "\nactions: {read: {}, poll: {max_repeats: 4}, hand_over: {}, wipe: {risk: high}}"


def states(desk, actions, run="r"):
    return [desk.propose(action, run=run).state for action in actions]


def test_max_steps_allows_that_many_and_the_run_stays_stopped_until_resumed():
    desk = Desk("stop: {max_steps: 2, exempt: [hand_over]}" + ACTIONS)
    assert states(desk, [act("read")] * 3) == ["approved", "approved", "blocked"]
    desk.restart()
    assert rules(desk.propose(act("read"), run="r", agent="another")) == ["stop.max_steps"]
    assert states(desk, [act("hand_over")]) == states(desk, [act("read")], run="other") == ["approved"]
    assert desk.propose(act("hand_over"), act("read"), run="r").state == "blocked"
    assert desk.command("resume", run="r").result == "applied"
    assert states(desk, [act("read")] * 3) == ["approved", "approved", "blocked"]


def test_max_repeats_counts_equal_arguments_and_an_action_may_set_its_own():
    desk = Desk("stop: {max_repeats: 1}" + ACTIONS)
    assert set(states(desk, [act("read", n=1), act("read", n=2), *[act("poll")] * 4])) == {"approved"}
    assert rules(desk.propose(act("read", n=1.0), run="r")) == ["stop.max_repeats"]
    assert states(desk, [act("read", n=3)]) == ["blocked"]


def test_max_refusals_counts_reviewers_rejections_too():
    desk = Desk("stop: {max_refusals: 2}" + ACTIONS)
    desk.propose(act("fly"), run="r")
    desk.review(desk.propose(act("wipe"), run="r"), "reject")
    assert states(desk, [act("read")]) == ["approved"]
    assert rules(desk.propose(act("fly"), run="r")) == ["action.unknown", "stop.max_refusals"]
    assert rules(desk.propose(act("read"), run="r")) == ["stop.max_refusals"]


def test_max_duration_does_not_count_waiting_for_people():
    desk = Desk("stop: {max_duration: 1h}" + ACTIONS)
    first, second = desk.propose(act("wipe"), run="r"), desk.propose(act("wipe"), run="r")
    desk.wait(hours=5)
    desk.review(first)
    desk.wait(hours=5)
    desk.review(second)
    desk.wait(hours=1)
    assert states(desk, [act("read")]) == ["approved"]
    desk.wait(seconds=1)
    assert rules(desk.propose(act("read"), run="r")) == ["stop.max_duration"]


def test_a_run_is_forgotten_when_idle_but_not_while_anything_is_open():
    desk = Desk("stop: {max_steps: 1, idle: 1h}" + ACTIONS)
    desk.propose(act("wipe"), run="waiting")
    desk.report(desk.propose(act("read"), run="done"), "succeeded")
    desk.wait(hours=2)
    assert states(desk, [act("read")], "waiting") + states(desk, [act("read")], "done") == ["blocked", "approved"]


def test_a_stopped_run_stays_stopped_for_thirty_days_and_any_other_goes_after_one():
    desk = Desk("default: approve\nstop: {max_steps: 1}")
    for run in ("stopped", "stopped", "other"):
        desk.report(desk.propose(act("look"), run=run), "succeeded")
    desk.wait(days=29)
    assert rules(desk.propose(act("look"), run="stopped")) == ["stop.max_steps"]
    assert desk.propose(act("look"), run="other").state == "approved"
    desk.wait(days=31)
    assert desk.propose(act("look"), run="stopped").state == "approved"


def test_proposals_that_name_no_run_leave_none_behind_after_retention():
    desk = Desk("default: approve\nstop: {max_steps: 5}\ncapacity: {runs: 10}")
    for _ in range(50):
        reply = desk.propose(act("look"))
        assert reply.state == "approved"
        desk.report(reply, "succeeded")
        desk.wait(minutes=10)


def test_a_long_runs_changelog_grows_with_its_calls_and_every_plan_is_still_counted():
    desk, written = Desk("default: approve\nstop: {max_repeats: 2}"), []
    for half in range(2):
        before = desk.changelog_bytes
        for n in range(600):
            desk.report(desk.propose(act("look", n=600 * half + n), run="long"), "succeeded")
        written.append(desk.changelog_bytes - before)
    assert written[1] < 1.1 * written[0]

    desk.restart()
    assert [rules(desk.propose(act("look", n=700), run="long")) for _ in range(2)] == [[], ["stop.max_repeats"]]
    desk.command("resume", run="long")
    assert "repeats" not in desk.kinds_stored()
    assert desk.propose(act("look", n=700), run="long").state == "approved"
