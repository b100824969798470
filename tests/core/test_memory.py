import pytest

from tests.support.desk import Desk, act, rules

POLICY = """
actions:
  read: {remember: {customers: args.customer}}
  search: {remember_result: {customers: result.customers}}
  post: {}
  once: {remember: {done: args.n}}
rules:
  - {id: no-leak, action: post, when: size(memory.customers) > 0, then: block}
  - {id: not-twice, action: once, when: args.n in memory.done, then: block}
"""
READ, POST = act("read", customer="c-9"), act("post")


@pytest.fixture
def desk():
    return Desk(POLICY)


def test_p7_a_run_that_read_customer_data_cannot_post_across_restarts_and_branches(desk):
    assert desk.propose(POST, run="r").state == "approved"
    desk.propose(READ, run="r", branch="research")
    desk.restart()
    assert rules(desk.propose(POST, run="r", branch="publish", agent="writer")) == ["no-leak"]
    assert desk.propose(POST, run="other").state == "approved"


def test_a_step_sees_what_earlier_steps_remember_and_a_refused_plan_leaves_nothing(desk):
    assert rules(desk.propose(READ, POST, run="r")) == ["no-leak"]
    assert desk.propose(POST, run="r").state == "approved"


def test_a_step_checked_again_sees_neither_itself_nor_later_steps(desk):
    plan = desk.propose(act("once", n=1), act("once", n=2), POST, READ)
    for step in range(4):
        desk.report(plan, "succeeded", step=step)
    assert desk.reply(plan).state == "succeeded"


def test_a_step_checked_again_sees_what_another_proposal_remembered_too(desk):
    plan = desk.propose(act("once", n=1), POST, READ, run="r")
    desk.propose(READ, run="r")
    desk.report(plan, "succeeded")
    assert rules(desk.reply(plan)) == ["no-leak"]


def test_a_result_is_remembered_only_on_success_and_a_list_adds_its_items(desk):
    desk.report(desk.propose(act("search"), run="r"), "failed", result={"customers": ["a"]})
    assert desk.propose(POST, run="r").state == "approved"
    desk.report(desk.propose(act("search"), run="r"), "succeeded", result={"customers": ["a", "b", "a"]})
    desk.propose(POST, run="r")
    assert desk.audit[-1].seen[0].values == {"memory.customers": ["a", "b"]}


@pytest.mark.parametrize("result", [{"other": 1}, {"customers": ["x" * 300_000]}, {"customers": list(range(1001))}])
def test_a_result_that_could_not_be_remembered_is_never_taken_for_nothing(desk, result):
    desk.report(desk.propose(act("search"), run="r"), "succeeded", result=result)
    reply = desk.propose(POST, run="r")
    assert reply.state == "blocked"
    assert "could not be remembered" in reply.reason


def test_an_action_whose_memory_fails_is_blocked(desk):
    assert rules(desk.propose(act("read"))) == ["memory.customers"]


def test_a_memory_per_agent_outlives_runs_until_its_ttl():
    desk = Desk("memory: {customers: {per: [agent], ttl: 30d}}" + POLICY)
    desk.report(desk.propose(READ), "succeeded")
    desk.wait(days=29)
    assert [desk.propose(POST, agent=agent).state for agent in ("support-7", "other")] == ["blocked", "approved"]
    desk.wait(days=1)
    assert desk.propose(POST).state == "approved"


def test_a_memory_per_run_goes_with_its_run(desk):
    desk.report(desk.propose(READ, run="r"), "succeeded")
    desk.wait(hours=25)
    assert not [key for key in desk.stored if key.startswith(b"memory")]


def test_a_full_memory_refuses_new_values_and_evicts_nothing():
    desk = Desk("capacity: {memory_values: 2, memories: 1}" + POLICY)
    assert [rules(desk.propose(act("once", n=n), run="r")) for n in (1, 2, 3)] == [[], [], ["capacity"]]
    assert rules(desk.propose(act("once", n=1), run="r")) == ["not-twice"]
    assert rules(desk.propose(act("once", n=1), run="another")) == ["capacity"]
