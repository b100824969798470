"""The pages, used as a browser with no script would."""

from decimal import Decimal

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from tests.console.deployment import action, follow, refund
from tests.support.kafka import wait_until


@pytest.fixture(scope="module")
def browser(deployment):
    return deployment.browser_as()


def test_r1_an_edit_is_shown_before_it_is_sent_and_a_second_click_is_harmless(deployment, browser, tenant):
    escalation = deployment.escalate(tenant, refund(5000), action("send_email", to=["ana@example.com"]))
    form = browser.open(escalation["url"]).press("Edit")

    preview = form.press("Preview the change", {"arg:0:amount": "800", "drop:1": "on"})
    assert "was 5000 becomes 800" in preview.text
    assert "Dropped" in preview.text
    assert deployment.records(topics.COMMANDS, tenant) == []

    for _ in range(2):
        assert "Done. Approved with changes by developer." in preview.press("Approve with changes").text
    assert deployment.granted(tenant) == [refund(800)]


def test_an_edit_keeps_every_untouched_value_exactly(deployment, browser, tenant):
    untouched = {
        "price": Decimal("1.10"),
        "big": 2**63,
        "digits": "0800",
        "lines": "\n first\n\nlast \n",
        "crlf": "a\r\nb\rc",
        "tricky": "pay\u202e\u200b\t</textarea>&amp;",
        "nested": {"a": [Decimal("0.30"), None, "\u2028"]},
        "a:b\n%c": True,
        "nothing": None,
        "empty": "",
        "password": "hunter2-secret",
    }
    escalation = deployment.escalate(tenant, action("set_password", user="ana", **untouched))
    page = browser.open(escalation["url"])
    form = page.press("Edit")
    preview = form.press("Preview the change", {"arg:0:user": "bo\u200d"})
    done = preview.press("Approve with changes")

    assert encode(deployment.granted(tenant)) == encode([action("set_password", user="bo\u200d", **untouched)])
    for shown in (page, form, preview, done, browser.open("/"), browser.open("/decisions")):
        assert "hunter2" not in shown.response.text
    assert "Hidden, because it is sensitive" in form.text
    assert "hunter2" not in str(escalation)


@pytest.mark.parametrize("typed", ["eight hundred", "1,00", '"800"', "", "0.12345678901234567890"])
def test_an_edit_of_the_wrong_type_is_explained_and_kept(deployment, browser, tenant, typed):
    form = browser.open(deployment.escalate(tenant, refund(5000))["url"]).press("Edit")

    again = form.press("Preview the change", {"arg:0:amount": typed, "comment": "As agreed"})

    assert (again.status, "This must be a number" in again.text) == (400, True)
    assert (again.field("arg:0:amount"), again.field("comment")) == (typed, "As agreed")


def test_r3_a_refused_edit_shows_the_processors_reason_and_can_be_corrected(deployment, browser, tenant):
    form = browser.open(deployment.escalate(tenant, refund(5000))["url"]).press("Edit")

    refused = form.press("Preview the change", {"arg:0:amount": "9500"}).press("Approve with changes")

    assert "The processor refused. A review cannot overrule this: No refund may be over 9000 USD." in refused.text
    assert refused.field("arg:0:amount") == "9500"
    assert refused.press("Preview the change", {"arg:0:amount": "950"}).press("Approve with changes").status == 200
    assert deployment.granted(tenant) == [refund(950)]


def test_a_stale_page_is_explained_and_keeps_only_what_was_typed(deployment, browser, tenant):
    escalation = deployment.escalate(tenant, action("wire", amount=100, to="x"))
    page = browser.open(escalation["url"])
    form = page.press("Edit")
    deployment.api_as("bo").review(escalation, actions=[action("wire", amount=100, to="y")])

    stale = form.press("Preview the change", {"arg:0:amount": "70"})
    assert "changed after you opened it" in stale.text
    assert (stale.field("arg:0:amount"), stale.field("arg:0:to")) == ("70", "y")
    refused = page.press("Approve", {"comment": "Fine by me"})
    assert ("has changed since it was shown" in refused.text, refused.field("comment")) == (True, "Fine by me")

    assert "Done. Rejected." in refused.press("Reject").text
    late = stale.press("Preview the change", {"comment": "Too late"})
    assert "no longer waiting for a review" in late.text
    assert "amount70" in late.text
    assert "Too late" in late.text
    assert deployment.granted(tenant) == []


def test_sending_back_gives_the_agent_the_comment_and_the_change(deployment, browser, tenant):
    form = browser.open(deployment.escalate(tenant, refund(5000))["url"]).press("Edit", {"comment": "Half will do"})

    form.press("Preview the change", {"arg:0:amount": "500"}).press("Send back with changes")

    (decision,) = deployment.records(topics.REVISE, tenant)
    assert ("Half will do" in decision["reason"], decision["suggestion"]["actions"]) == (True, [refund(500)])


def test_a_plan_at_the_size_limit_can_be_edited(deployment, browser, tenant):
    rows = [[n % 10] for n in range(MAX_INPUT_BYTES // 16)]
    text = "é\n" * (MAX_INPUT_BYTES * 3 // 16 - 500)
    form = browser.open(deployment.escalate(tenant, action("publish", rows=rows, text=text))["url"]).press("Edit")

    done = form.press("Preview the change", {"arg:0:text": text + "End."}).press("Approve with changes")

    assert "Done. Approved with changes" in done.text
    assert deployment.granted(tenant) == [action("publish", rows=rows, text=text + "End.")]


def test_markup_stays_text_and_hidden_characters_are_spelt_out_on_every_page(deployment, browser, tenant):
    nasty = '"><iframe src=x>\x1b[2J\u202e/../&id=#'
    fields = {"id": nasty, "agent": nasty, "run": nasty, "intent": nasty, "context": {nasty: [nasty]}}
    escalation = deployment.escalate(tenant, refund(5000), action("publish", **{nasty: nasty}), **fields)
    deployment.report(tenant, deployment.propose(tenant, refund(5), agent=nasty, intent=nasty), "unknown")
    wait_until(lambda: deployment.api.get("/unknown-steps", tenant=tenant)["total"])
    deployment.api.command("halt", tenant, agent=nasty, comment=nasty)

    pages = [browser.open(f"{path}?tenant={tenant}") for path in ("/", "/decisions", "/budgets", "/halts", "/unknown")]
    pages += [page := browser.open(escalation["url"]), page.press("Edit")]
    pages += [browser.open(f"{path}tenant={tenant}") for path in ("/?by=agent,action&", "/selection?", "/queue?")]

    for shown in pages:
        assert '"><iframe src=x><U+001B>[2J<U+202E>' in shown.text
        assert "iframe" not in shown.tags
        assert not {"\x1b", "\u202e"} & set(shown.response.text)
        assert "default-src 'none'" in shown.response.headers["content-security-policy"]


def test_a_halt_is_sent_only_once_confirmed_and_can_be_resumed(deployment, browser, tenant):
    live = deployment.api.wait_for(tenant, deployment.propose(tenant, refund(5)), "approved")["id"]
    assert "Name a tenant" in browser.open("/halt?check=1&tenant=").text
    question = browser.open(f"/halt?check=1&tenant={tenant}&agent=support-*&run=")
    assert "Every run" in question.text
    assert deployment.records(topics.COMMANDS, tenant) == []

    halted = question.press("Halt now", {"comment": "Refund loop"})

    assert "Done. Halted. Matching grants that are recalled, unless they have started: 1" in halted.text
    assert live in halted.text
    assert "The halt is lifted." in follow(browser.open(f"/halts?tenant={tenant}"), "Resume").press("Resume").text


def test_a_double_click_adjusts_a_budget_once(deployment, browser, tenant):
    deployment.api.wait_for(tenant, deployment.propose(tenant, refund(5)), "approved")
    wait_until(lambda: deployment.api.get("/budgets", tenant=tenant)["total"])
    target = follow(browser.open(f"/budgets?tenant={tenant}"), "Adjust").field("target")
    wrong = browser.open(f"/adjust?check=1&target={target}&amount=lots&for=2h")
    assert ("must be a number" in wrong.text, wrong.field("for")) == (True, "2h")
    question = browser.open(f"/adjust?check=1&target={target}&amount=500&for=2h")

    assert [question.press("Adjust the limit").status for _ in range(2)] == [200, 200]

    assert "5 of 10,500" in browser.open(f"/budgets?tenant={tenant}").text


def test_an_unknown_step_is_resolved_from_its_page(deployment, browser, tenant):
    deployment.report(tenant, deployment.propose(tenant, refund(5)), "unknown")
    (step,) = wait_until(lambda: deployment.api.get("/unknown-steps", tenant=tenant)["items"])

    done = follow(browser.open(step["url"]), "It had no effect").press("Resolve")

    assert "Done. Step 0 is recorded as failed." in done.text
    assert "Nothing matches" in browser.open(f"/unknown?tenant={tenant}").text


def test_a_local_person_can_take_another_name_to_complete_a_quorum(deployment, tenant):
    escalation, own = deployment.escalate(tenant, action("wire", amount=1)), deployment.browser_as("ana")
    assert "Still waiting." in own.open(escalation["url"]).press("Approve").text

    own.open("/account").press("Switch", {"name": "Bo"})

    assert "Done. Approved by ana, bo." in own.open(escalation["url"]).press("Approve").text
