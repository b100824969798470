import base64

import pytest

from supervisor_stream.core import Engine, Vault
from supervisor_stream.protocol import topics
from tests.support.desk import Desk, act, rules

POLICY = """
actions:
  look: {}
  set_password: {risk: high, sensitive: [password], args: {user: string, password: {type: string, minLength: 8}}}
"""
SECRET = "hunter2-hunter2"


def change(user="ana", password=SECRET):
    return act("set_password", user=user, password=password)


@pytest.fixture
def desk():
    desk = Desk(POLICY, vault=Vault(b"k" * 32))
    yield desk
    everything = [o.value for o in desk.outputs if o.topic != topics.APPROVED] + list(desk.stored.values())
    assert not [value for value in everything if b"hunter2" in value or base64.b64encode(b"hunter")[:8] in value]


def test_the_real_value_appears_only_in_its_grant(desk):
    plan = desk.propose(act("look"), change())
    desk.restart()
    desk.review(plan)
    desk.report(plan, "succeeded")
    assert desk.grants(plan)[1].args == {"user": "ana", "password": SECRET}
    assert desk.escalations(plan)[0].actions[1].args["password"].startswith("sensitive:")


@pytest.mark.parametrize("sent_back", [True, False])
def test_an_edit_keeps_each_steps_real_value(desk, sent_back):
    plan = desk.propose(change("ana"), change("bo", SECRET + "-bo"))
    shown = desk.escalations(plan)[0].actions[1].args
    desk.review(plan, actions=[act("set_password", **(shown | {"user": "bob"} if sent_back else {"user": "bo"}))])
    assert desk.grants(plan)[0].args["password"] == SECRET + "-bo"


def test_a_reviewers_misspelt_argument_does_not_show_it(desk):
    edit = act("set_password", user="ana", pasword="hunter2-by-reviewer")
    assert desk.review(desk.propose(change()), actions=[edit]).result == "refused"


def test_a_query_that_repeats_its_proposal_does_not_show_it(desk):
    assert desk.ask("status", desk.propose(change()), actions=[change()]).state == "escalated"


def test_a_reviewer_cannot_set_one(desk):
    ack = desk.review(desk.propose(change()), actions=[change(password="hunter2-by-reviewer")])
    assert (ack.result, "sensitive" in ack.reason) == ("refused", True)


@pytest.mark.parametrize(
    "action", [change(password="hunter2"), change(password=["hunter2"]), change(user=["x"]), {"name": 1, "x": SECRET}]
)
def test_refusals_do_not_show_it(desk, action):
    reply = desk.propose(action)
    assert (reply.state in ("revise", "blocked"), reply.suggestion) == (True, None)


def test_a_misspelt_action_does_not_show_it(desk):
    assert rules(desk.propose(act("set_pasword", password=SECRET))) == ["action.unknown"]


def test_a_misspelt_argument_does_not_show_it(desk):
    assert desk.propose(act("set_password", user="ana", pasword=SECRET)).state == "revise"


def test_a_stand_in_is_never_executed_as_if_it_were_the_value(desk):
    shown = desk.escalations(desk.propose(change()))[0].actions[0]
    assert rules(desk.propose(shown)) == ["action.risk", "action.args"]


def test_a_repeat_is_told_from_another_value_even_after_the_policy_stops_hiding_it(desk):
    plan = desk.propose(change(), id="same")
    desk.load(POLICY.replace("sensitive: [password], ", ""))
    assert desk.propose(change(), id="same").state == "escalated"
    assert rules(desk.propose(change(password=SECRET + "!"), id="same")) == ["input.id_reused"]
    desk.review(plan)
    assert desk.grants(plan)[0].args["password"] == SECRET


def test_under_another_keyring_it_cannot_be_approved(desk):
    plan, policy = desk.propose(change()), desk.engine.policy
    desk.engine = Engine(dict(desk.stored), vault=Vault(b"other"))
    desk.load(policy)
    assert "another keyring" in desk.review(plan).reason
    assert desk.review(plan, "reject").result == "applied"
