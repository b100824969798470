import pytest

from supervisor_stream.protocol import topics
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
    desk.wait(days=8)
    assert [desk.ask("status", plan).state for plan in (first, second)] == ["unknown", "not_found"]


def test_a_command_too_old_to_be_remembered_cannot_be_played_again(desk):
    resume = {"id": "old", "created_at": desk.time()}
    desk.command("resume", **resume)
    desk.wait(days=8)
    desk.command("halt")
    assert desk.command("resume", **resume).result == "refused"


@pytest.mark.parametrize(
    "selector", [{"tenant": "acme-*"}, {"tenant": "acme-??"}, {"agent": "support-?"}, {"action": "r???"}]
)
def test_every_selector_is_a_glob(desk, selector):
    selector = {"tenant": "acme-eu"} | selector
    desk.command("halt", **selector)
    desk.restart()
    assert rules(desk.propose(READ, tenant="acme-eu")) == ["halt"]
    assert desk.propose(act("write"), tenant="bigco", agent="support-70").state == "approved"
    assert desk.command("resume", **selector | {"tenant": "*"}).result == "refused"
    assert desk.command("resume", **selector).result == "applied"
    assert desk.propose(READ, tenant="acme-eu").state == "approved"


def test_a_halt_of_a_glob_of_tenants_goes_to_every_partition():
    desk = Desk("default: approve", partition=1, partitions=4)
    assert desk.command("halt", tenant="acme-*").result == "applied"
    assert [output.partition for output in desk.outputs if output.topic == topics.COMMANDS] == [0, 2, 3]


@pytest.mark.parametrize(
    ("selector", "unmatched"),
    [
        ({"agent": "support-7", "run": "r", "action": "write"}, []),
        ({"tenant": "ac*", "agent": "support-?", "run": "?"}, []),
        ({"agent": "support-7,support-8"}, ["agent"]),
        ({"agent": "suport-7"}, ["agent"]),
        ({"run": "rr", "action": "raed"}, ["run", "action"]),
        ({"tenant": "amce"}, ["tenant"]),
        ({"tenant": "amce-*"}, ["tenant"]),
    ],
)
def test_a_halt_that_matches_nothing_known_is_applied_and_says_so(selector, unmatched):
    desk = Desk("agents: {'support-*': {}}\nactions: {read: {}, write: {}}")
    desk.report(desk.propose(READ, run="r"), "succeeded")
    for id in ("first", "first", "second"):
        answer = desk.command("halt", id=id, **selector)
        assert (answer.result, answer.unmatched) == ("applied", unmatched)
        assert ("nothing that is known" in answer.reason) == bool(unmatched)
        desk.restart()


def test_a_halt_recalls_matching_grants_and_only_the_executors_word_frees_their_holds():
    desk = Desk("default: approve\nbudgets: [{id: calls, limit: 9}]")
    waiting, started, other = (desk.propose(READ, agent=agent) for agent in ("a", "a", "b"))
    desk.command("halt", agent="a")
    [recall] = desk.recalls
    assert recall.recalled == [desk.grants(plan)[0].idempotency_key for plan in (waiting, started)]
    assert recall.expires_at == desk.grants(other)[0].expires_at
    assert desk.budget("calls") == (0, 3)
    desk.report(waiting, "expired", error=recall.reason)
    desk.report(started, "succeeded")
    assert desk.budget("calls") == (1, 1)
    assert "Halted by ana@example.com" in desk.reply(waiting).reason


@pytest.mark.parametrize("limit", ["max_refusals: 1", "max_steps: 3", "max_repeats: 3", "max_duration: 5m"])
def test_a_halts_refusals_count_toward_no_stop_condition(limit):
    desk = Desk(f"default: approve\nstop: {{{limit}}}")
    plan = desk.propose(READ, READ, run="r")
    desk.command("halt")
    desk.report(plan, "succeeded")
    for _ in range(10):
        assert rules(desk.propose(READ, run="r")) == ["halt"]
        desk.wait(minutes=1)
    desk.command("resume")
    assert desk.propose(READ, run="r").state == "approved"


def test_a_review_that_timed_out_during_a_halt_is_no_refusal():
    desk = Desk("actions: {read: {}, wipe: {risk: high}}\nstop: {max_refusals: 1}")
    for _ in range(2):
        desk.propose(WIPE, run="r")
    desk.command("halt")
    desk.wait(hours=25)
    desk.command("resume")
    assert desk.propose(READ, run="r").state == "approved"


@pytest.mark.parametrize(
    ("only", "left", "named"),
    [("run", "halt", "halt of tenant `acme`, run `r`"), ("halt", "stop.max_steps", "the stop of run `r`")],
)
def test_restarting_lifts_no_halt_and_lifting_restarts_no_run(only, left, named):
    desk = Desk("default: approve\nstop: {max_steps: 1}")
    for _ in range(2):
        desk.propose(READ, run="r")
    desk.command("halt", run="r")
    assert named in desk.command("resume", run="r", only=only).reason
    assert rules(desk.propose(READ, run="r")) == [left]


def test_a_resume_names_the_halts_that_still_cover_the_same_work(desk):
    for selector in ({"agent": "support-7"}, {"agent": "billing"}, {"tenant": "ac*", "action": "write"}):
        desk.command("halt", **selector)
    answer = desk.command("resume", agent="support-7")
    assert (
        answer.reason == "The halt is lifted. Still blocked by ana@example.com's halt of tenant `ac*`, action `write`."
    )


@pytest.mark.parametrize("reports_first", [True, False])
def test_a_run_that_works_on_beside_a_halted_action_still_runs_out_of_time(reports_first):
    desk = Desk("default: approve\nstop: {max_duration: 10m}")
    desk.command("halt", action="wipe")
    for _ in range(3):
        plan = desk.propose(READ, run="r")
        if reports_first:
            desk.report(plan, "succeeded")
        assert rules(desk.propose(WIPE, run="r")) == ["halt"]
        desk.wait(minutes=4)
        desk.report(plan, "succeeded")
    assert rules(desk.propose(READ, run="r")) == ["stop.max_duration"]


@pytest.mark.parametrize("limit", ["max_steps: 1", "max_repeats: 1", "max_duration: 10m"])
def test_a_recalled_grant_counts_toward_no_stop_condition(limit):
    desk = Desk(f"default: approve\nstop: {{{limit}}}")
    plan = desk.propose(READ, run="r")
    desk.command("halt")
    desk.report(plan, "expired")
    desk.wait(minutes=20)
    desk.command("resume")
    assert desk.propose(READ, run="r").state == "approved"


def test_a_recall_that_is_reported_after_the_resume_is_excused_but_a_plain_expiry_is_not():
    desk = Desk("default: approve\nstop: {max_repeats: 1}")
    plan = desk.propose(READ, run="r")
    desk.command("halt")
    desk.command("resume")
    desk.report(plan, "expired", error=desk.recalls[0].reason)
    plan = desk.propose(READ, run="r")
    assert plan.state == "approved"
    desk.report(plan, "expired")
    assert rules(desk.propose(READ, run="r")) == ["stop.max_repeats"]


def test_an_action_is_known_by_its_name_in_the_policy_or_in_a_remembered_proposal():
    desk = Desk("actions: {'*': {}, 'crm_*': {}, refund: {}}")
    desk.report(desk.propose(act("crm_read"), act("other")), "failed")

    def unknown(*names):
        return [name for name in names if "action" in desk.command("halt", action=name).unmatched]

    for _ in range(2):
        assert unknown("refund", "crm_*", "crm_read", "other", "refnud", "crm_a,crm_b") == ["refnud", "crm_a,crm_b"]
        desk.restart()
    desk.wait(days=8)
    assert unknown("refund", "other") == ["other"]
