"""`review`, against a real console, processor and broker."""

import io
import re
import sys

import pytest

from supervisor_stream.console.responses import ShownAction
from supervisor_stream.console.terminal import change_plan
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from tests.console.deployment import action, new_tenant, refund


class Keyboard(io.StringIO):
    def isatty(self):
        return True


def test_r1_a_reviewer_lists_looks_and_approves_800_of_5000(deployment, ana, tenant):
    waiting = deployment.escalate(tenant, refund(5000), action("send_email", body="Sent."), intent="Damaged order")

    assert [one["id"] for one in ana("review", "list", "--tenant", tenant, "--json").json["escalations"]] == [
        waiting["id"]
    ]
    assert 'finance 0/1  refund(customer="c-9", amount=5000)' in ana("review", "list", "--tenant", tenant).out
    shown = ana("review", "show", waiting["id"]).out
    for fact in ("Damaged order", "amount = 5000", "auto-refund-limit: A refund of 5000", "this costs 5,000"):
        assert fact in shown

    approve = "review", "approve", waiting["id"], "--set", "amount=800", "--drop", 1
    retry = "--command-id", "c-1", "--digest", waiting["digest"]
    done = ana(*approve, *retry)
    assert (done.status, "amount 5000 -> 800" in done.out) == (0, True)
    assert "Approved with changes by ana@example.com." in done.out

    # The same command again gets the first answer, and another one is too late.
    again, late = ana(*approve, *retry, "--json"), ana(*approve)
    assert (again.status, again.json["repeated"]) == (0, True)
    assert (late.status, "not waiting for a review: it is approved" in late.out) == (1, True)
    assert deployment.granted(tenant) == [refund(800)]


def test_r3_a_refusal_exits_1_with_the_processors_reason_and_the_plan_can_still_be_rejected(deployment, ana, tenant):
    waiting = deployment.escalate(tenant, refund(5000))["id"]

    refused = ana("review", "approve", waiting, "--set", "amount=9500")
    assert (refused.status, "No refund may be over 9000 USD." in refused.out) == (1, True)
    stale = ana("review", "approve", waiting, "--set", "amount=800", "--digest", "older")
    assert (stale.status, "has changed since you saw it" in stale.out) == (1, True)

    assert ana("review", "reject", waiting, "--comment", "Never returned").status == 0
    assert "Never returned" in deployment.records(topics.BLOCKED, tenant)[0]["reason"]
    assert deployment.granted(tenant) == []


def test_r5_a_token_is_one_person_with_one_vote(deployment, ana, tenant):
    waiting = deployment.escalate(tenant, action("wire", amount=1))["id"]

    assert ana("review", "approve", waiting, "--json").json["state"] == "escalated"
    assert ana("review", "approve", waiting).status == 1
    assert ana("review", "list", "--mine", "--tenant", tenant).out == "No escalation is waiting.\n"
    assert ana("review", "approve", waiting, "--json", token=deployment.console.token("bo")).json["state"] == "approved"


def test_an_id_that_two_tenants_use_is_never_guessed(deployment, ana, tenant):
    other = new_tenant()
    for name in (tenant, other):
        deployment.escalate(name, refund(5000), id="shared")
    assert ana("review", "revise", "shared", "--tenant", tenant, "--comment", "Offer credit").status == 0

    # Even now that only one of them is open.
    guessed = ana("review", "approve", "shared")
    assert (guessed.status, tenant in guessed.err, other in guessed.err) == (2, True, True)
    assert "is not waiting for anyone" in ana("review", "show", "nobody-sent-this").err


def test_on_a_terminal_it_shows_the_plan_and_asks_first(deployment, ana, tenant, monkeypatch):
    waiting = deployment.escalate(tenant, refund(5000))["id"]
    monkeypatch.setattr(sys, "stdin", Keyboard("n\ny\n"))

    declined = ana("review", "approve", waiting, "--set", "amount=800")
    assert (declined.status, "amount 5000 -> 800" in declined.err, "Nothing was sent" in declined.err) == (
        1,
        True,
        True,
    )
    assert ana("review", "approve", waiting, "--set", "amount=700").status == 0
    assert deployment.granted(tenant) == [refund(700)]


def test_a_group_is_listed_seen_and_answered_together(deployment, ana, tenant, monkeypatch):
    plans = [[refund(2000)], [refund(1500)], [action("publish")], [refund(1200)], [refund(1100)]]
    deployment.escalate_many(tenant, plans, lambda n: "b" if n > 2 else "a")
    ours = "--tenant", tenant

    groups = [line.split() for line in ana("review", "list", *ours, "--by", "agent,action").out.splitlines()]
    assert groups[1][1:7] + groups[1][-2:] == ["a", "refund", "-", "2", "2", "0", "daily-refunds", "3,500"]
    assert "this costs 3,500" in ana("review", "show", "--all", *ours, "--agent", "a").out
    unseen = ana("review", "approve", "--all", *ours, "--agent", "a")
    assert (unseen.status, "give ids, or --yes" in unseen.err) == (2, True)

    monkeypatch.setattr(sys, "stdin", Keyboard("y\n"))
    done = ana("review", "approve", "--all", *ours, "--agent", "a")
    assert (done.status, "amount = 1500" in done.err, "e-02: Refused: High risk" in done.out) == (1, True, True)
    assert deployment.amounts_granted(tenant) == {2000, 1500}

    digests = "--digest", deployment.waiting(tenant, agent="b")[0]["digest"], "--digest", "old", "--digest", "old"
    rest = ana("review", "reject", "e-03", "e-04", "e-00", *ours, *digests, "--yes", "--json").json["answers"]
    assert {one["proposal"]: one["result"] for one in rest} == {"e-03": "applied", "e-04": "refused", "e-00": "refused"}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "give either their ids or --all"),
        (["p-1", "--all"], "give either their ids or --all"),
        (["--all", "--agent", ""], "--agent is empty"),
        (["p-1", "--agent", "a"], "only narrows --all"),
        (["p-1", "p-2", "--set", "amount=1"], "one escalation at a time"),
        (["p-1", "p-2", "--digest", "d"], "one --digest for each id"),
    ],
)
def test_a_selection_that_could_mean_more_than_was_meant_is_refused(ana, words, complaint):
    refused = ana("review", "approve", "--yes", *words)
    assert (refused.status, complaint in refused.err) == (2, True)


def test_the_request_the_target_and_the_facts_are_shown(deployment, ana, tenant):
    shown = ana("review", "show", deployment.pay_a_planted_account(tenant)["id"]).out
    assert "What the person asked for\n  > Pay the <b>electricity</b> bill.\n" in shown
    assert "action.target: `XX99 1234` is not in the person's request" in shown
    assert '"XX99 1234" first appeared in the result of read_bill' in shown

    deployment.api.wait_for(
        tenant, order := deployment.propose(tenant, action("cancel_order", order="o-7")), "checking"
    )
    assert "it is checking" in ana("review", "approve", order).out
    deployment.answer_look_up(tenant, order, {"status": "pending"})
    deployment.api.wait_for(tenant, order, "escalated")
    assert 'order, from order_status(id="o-7") = {"status":"pending"}' in ana("review", "show", order).out


def test_the_words_that_stand_for_a_secret_never_take_its_place(deployment, ana, tenant):
    waiting = deployment.escalate(tenant, action("publish", text="Use ghp_" + "A1b2C3d4E5f6" * 3))["id"]
    (words,) = re.findall(r'text = "(Use \[hidden API key \w{4}\])"', ana("review", "show", waiting).out)

    refused = ana("review", "approve", waiting, "--set", f"text={words} today")

    assert (refused.status, "copy its mask" in refused.err, deployment.granted(tenant)) == (2, True, [])


def test_an_agents_text_stays_text_and_a_sensitive_argument_is_kept_unseen(deployment, ana, tenant):
    nasty = "[bold]\x1b[2J\x9b\u202e\nApproved"
    plan = action("set_password", password="hunter2", user=nasty, **{nasty: 1})
    waiting = deployment.escalate(tenant, plan, intent=nasty, agent=nasty, context={nasty: nasty})["id"]

    for command in (("list", "--tenant", tenant), ("show", waiting)):
        text, data = ana("review", *command).out, ana("review", *command, "--json").out
        assert "[bold]<U+001B>[2J<U+009B><U+202E><U+000A>Approved" in text
        assert not {"\x1b", "\x9b", "\u202e"} & set(text + data)
        assert "hunter2" not in text + data

    assert ana("review", "approve", waiting, "--set", "user=7").status == 0
    assert deployment.granted(tenant) == [action("set_password", password="hunter2", user="7", **{nasty: 1})]


@pytest.mark.parametrize(
    ("settings", "drops", "complaint"),
    [
        (["amont=800"], [], "no argument `amont`"),
        (["1.amount=800"], [], "no argument `amount` in step 1"),
        (["amount=800"], [0], "no argument `amount`"),
        (["amount"], [], "NAME=VALUE"),
        (["amount=1,00"], [], "1,00 is ambiguous"),
        (["amount=true"], [], "must be a number"),
        (["amount=0.12345678901234567891"], [], "would change when parsed"),
        (["note=x"], [], "write 0.note or 1.note"),
        (["pin=1"], [], "is sensitive"),
        ([], [2], "no step 2"),
        ([], [0, 1], "Every step is dropped"),
    ],
)
def test_a_slip_in_an_edit_is_refused_before_anything_is_sent(settings, drops, complaint):
    plan = [ShownAction("refund", {"amount": 5000, "note": ""}, []), ShownAction("email", {"note": ""}, ["pin"])]
    with pytest.raises(SupervisorError, match=complaint):
        change_plan(plan, settings, drops)
