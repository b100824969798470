import random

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
    assert desk.audit[-1].seen[0].values == {"memory.customers": ["b", "a"]}


@pytest.mark.parametrize("result", [{"other": 1}, {"customers": ["x" * 600_000]}, {"customers": list(range(1001))}])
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
    desk.wait(days=31)
    assert not [key for key in desk.stored if key.startswith(b"memory")]


def test_a_full_memory_refuses_new_values_and_evicts_nothing():
    desk = Desk("capacity: {memory_values: 2, memories: 1}" + POLICY)
    assert [rules(desk.propose(act("once", n=n), run="r")) for n in (1, 2, 3)] == [[], [], ["capacity"]]
    assert rules(desk.propose(act("once", n=1), run="r")) == ["not-twice"]
    assert rules(desk.propose(act("once", n=1), run="another")) == ["capacity"]


def remembered(desk, run="r"):
    """What a rule would see of `customers`."""
    policy = desk.engine.policy
    desk.load("default: approve\nmemory: {customers: {}}\n" + _TELLING)
    reason = desk.propose(act("tell"), run=run).reason
    desk.load(policy)
    return reason.split()


_TELLING = """
actions: {read: {remember: {customers: args.customer}}, tell: {}}
rules: [{id: tell, action: tell, then: block, reason: "${memory.customers.map(c, c.substring(0, 4)).join(' ')}"}]
"""


def test_a_run_that_read_something_is_remembered_for_thirty_days(desk):
    desk.report(desk.propose(READ, run="r"), "succeeded")
    for _ in range(2):
        desk.wait(days=29)
        desk.restart()
        assert rules(desk.propose(POST, run="r")) == ["no-leak"]


def test_a_run_whose_memory_no_rule_reads_goes_after_a_day():
    desk = Desk("actions: {read: {remember: {customers: args.customer}}}")
    desk.report(desk.propose(READ, run="r", created_at=desk.time()), "succeeded")
    desk.wait(hours=25)
    assert desk.kinds_stored() == set()


@pytest.mark.parametrize("stop", ["", "stop: {idle: 1h}\n"])
def test_a_ttl_is_kept_in_full_whatever_happens_to_the_run(stop):
    desk = Desk(stop + "memory: {customers: {ttl: 60d}}" + POLICY)
    desk.report(desk.propose(READ, run="r"), "succeeded")
    desk.wait(days=59)
    desk.restart()
    assert rules(desk.propose(POST, run="r")) == ["no-leak"]
    desk.wait(days=2)
    assert desk.propose(POST, run="r").state == "approved"
    desk.wait(days=31)
    assert not {"memory", "run"} & desk.kinds_stored()


def test_a_value_that_is_remembered_again_moves_to_the_end(desk):
    for customer in ("aaaa", "bbbb", "cccc", "aaaa"):
        desk.propose(act("read", customer=customer), run="r")
    assert remembered(desk) == ["bbbb", "cccc", "aaaa"]


def test_a_null_result_adds_nothing_but_a_flag_still_counts():
    desk = Desk("""
        actions:
          find: {remember_result: {ids: result.id, fetched: "true"}}
          post: {}
        rules:
          - {id: ids, action: post, when: size(memory.ids) > 0, then: block}
          - {id: fetched, action: post, when: size(memory.fetched) > 0, then: escalate}
    """)
    desk.report(desk.propose(act("find"), run="r"), "succeeded", result=None)
    assert rules(desk.propose(POST, run="r")) == ["fetched"]


def test_a_step_that_an_operator_resolved_has_a_missing_result_and_not_a_null_one(desk):
    desk.report(search := desk.propose(act("search"), run="r"), "unknown")
    desk.command("resolve", proposal=search.id, step=0, status="succeeded")
    assert "memory.customers is incomplete" in desk.propose(POST, run="r").reason


def test_a_thousand_values_of_five_kilobytes_fit_and_each_costs_the_changelog_little(desk):
    def search(*numbers):
        result = {"customers": [f"{n:04}" + "x" * 5_000 for n in numbers]}
        before = desk.changelog_bytes
        record = desk.report(desk.propose(act("search"), run="r"), "succeeded", result=result)
        assert [effect.values for effect in record.remembered] == [result["customers"]]
        return desk.changelog_bytes - before

    for start in range(0, 999, 37):
        search(*range(start, start + 37))
    assert search(999) < 40_000
    assert search(1) < 60_000
    desk.restart()
    assert rules(desk.propose(POST, run="r")) == ["no-leak"]
    assert remembered(desk)[:3] == ["0000", "0002", "0003"]
    assert (
        desk.command("forget", memory="customers", key=["r"]).reason
        == "memory.customers is empty. It had 1,000 values."
    )
    assert not {"memory", "page"} & desk.kinds_stored()


def test_pages_keep_the_order_of_a_plain_list():
    chance, expected = random.Random(2), []
    desk = Desk(POLICY)
    for _ in range(120):
        name = f"{chance.randrange(40):04}"
        expected = [*(other for other in expected if other != name), name]
        desk.propose(act("read", customer=name + "x" * 3_000), run="r")
    assert "page" in desk.kinds_stored()
    assert remembered(desk) == expected
    desk.wait(days=40)
    assert not {"memory", "page"} & desk.kinds_stored()


def test_forget_clears_a_memory_that_has_become_an_error(desk):
    desk.report(desk.propose(act("search"), run="r"), "succeeded", result={"other": 1})
    assert desk.propose(POST, run="r").state == "blocked"
    assert "was an error" in desk.command("forget", memory="customers", key=["r"]).reason
    assert desk.propose(POST, run="r").state == "approved"


def test_forget_empties_only_the_key_that_it_names():
    desk = Desk("memory: {customers: {per: [agent], ttl: 1d}}" + POLICY)
    for agent in "ab":
        desk.propose(READ, agent=agent)
    desk.command("forget", memory="customers", key=["a"])
    assert [desk.propose(POST, agent=agent).state for agent in "ab"] == ["approved", "blocked"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"memory": "custmers", "key": ["r"]}, "The policy has no memory `custmers`."),
        ({"memory": "customers"}, "The key of memory.customers is [run], so it takes 1, not 0."),
        ({"memory": "customers", "key": ["other"]}, "Nothing is remembered in memory.customers under this key."),
    ],
)
def test_a_forget_that_would_empty_nothing_says_why(desk, fields, reason):
    desk.propose(READ, run="r")
    answer = desk.command("forget", **fields)
    assert (answer.result, answer.reason) == ("refused", reason)


def test_a_value_that_a_later_step_remembers_again_keeps_its_place_until_that_step():
    desk = Desk("""
        actions: {pay: {remember: {paid: args.to}}}
        memory: {paid: {}}
        rules: [{id: twice, then: block, when: "size(memory.paid) > 0 && memory.paid[size(memory.paid)-1] == args.to"}]
    """)
    desk.report(desk.propose(act("pay", to="a"), run="r"), "succeeded")
    plan = desk.propose(act("pay", to="b"), act("pay", to="a"), run="r")
    for step in range(2):
        desk.report(plan, "succeeded", step=step)
    assert desk.reply(plan).state == "succeeded"
    assert rules(desk.propose(act("pay", to="a"), run="r")) == ["twice"]


def test_a_memory_that_outlives_its_run_leaves_room_for_others_until_it_is_written_again():
    desk = Desk("""
        actions: {read: {remember: {seen: args.file}}}
        memory: {seen: {ttl: 30d}}
        stop: {idle: 1h}
        capacity: {memories: 2}
    """)

    def read(run):
        desk.report(plan := desk.propose(act("read", file="a"), run=run), "succeeded")
        return rules(plan)

    assert [read(run) for run in "abc"] == [[], [], ["capacity"]]
    desk.wait(days=2)
    counts = desk.engine.state.counts
    desk.restart()
    assert desk.engine.state.counts == counts
    assert [read(run) for run in "cad"] == [[], [], ["capacity"]]
    desk.wait(days=40)
    assert [read(run) for run in "efg"] == [[], [], ["capacity"]]
