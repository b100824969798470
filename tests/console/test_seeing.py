"""What a reviewer sees of the person's request, of targets and of facts, and what nobody sees."""

import re

import pytest
from playwright.sync_api import expect

from supervisor_stream.console import proposals, targets
from supervisor_stream.console.access import Access, Assignment
from supervisor_stream.console.notifications import messages
from supervisor_stream.console.notifications.notices import notices_at
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.tools.audit.explain import explain
from tests.console.chromium import press
from tests.console.deployment import action, follow
from tests.support.kafka import run, wait_until

KEY = "ghp_" + "A1b2C3d4E5f6" * 3


@pytest.fixture(scope="module")
def browser(deployment):
    return deployment.browser_as()


def test_a_reviewer_sees_the_request_and_where_the_unknown_target_came_from(deployment, page, tenant):
    escalation = deployment.pay_a_planted_account(tenant)

    page.goto(escalation["url"])

    expect(page.locator("blockquote").first).to_have_text("Pay the <b>electricity</b> bill.")
    expect(page.locator("#targets")).to_contain_text("It first appeared in the result of read_bill")
    expect(page.locator("#targets blockquote")).to_contain_text("We have a new account: XX99 1234.")
    expect(page.locator(".findings")).to_contain_text("`XX99 1234` is not in the person's request")
    assert (escalation["task"], escalation["findings"][0]["targets"]) == (
        "Pay the <b>electricity</b> bill.",
        ["XX99 1234"],
    )
    page.goto(f"{deployment.console.url}/selection?tenant={tenant}")
    page.get_by_text("What the person asked for").click()
    expect(page.locator("blockquote")).to_be_visible()


def test_a_target_in_a_result_too_large_for_the_console_is_found_in_the_audit_log(deployment, browser, tenant):
    url = deployment.pay_a_planted_account(tenant, padding="Terms apply. " * 5_000)["url"]

    page = browser.open(url)

    assert ("Part of the run may not have been searched." in page.text, "made it up" in page.text) == (True, False)
    assert "It first appeared in the result of read_bill" in follow(page, "Search the audit log").text


def test_where_a_target_came_from_is_not_shown_to_someone_who_may_not_see_that_agent(deployment, tenant):
    escalation, console = deployment.pay_a_planted_account(tenant, reader="clerk"), deployment.console.console
    access = Access([Assignment(who=["*"], role="viewer", tenants=["*"], agents=["support-*"])])
    person, (story,) = access.person("ana", []), run(explain(deployment.connection, escalation["id"], tenant))

    shown = proposals.detail(console, person, tenant, escalation["id"])
    recent = encode(shown)
    targets.add_whole(console, person, shown, story)

    assert "new account" in escalation["targets"][0]["origin"]["excerpt"]
    assert b"new account" not in recent + encode(shown)


def test_facts_are_shown_and_a_proposal_that_is_checking_cannot_be_answered(deployment, browser, tenant):
    proposal_id = deployment.propose(tenant, action("cancel_order", order="o-7"))
    url = deployment.api.wait_for(tenant, proposal_id, "checking")["url"]
    checking = browser.open(url)
    assert '<span class="badge checking">Checking</span>' in checking.response.text
    assert "Where it standsLooking up order." in checking.text
    deployment.answer_look_up(tenant, proposal_id, {"status": "pending"})
    escalation = deployment.api.wait_for(tenant, proposal_id, "escalated")
    assert [(f["name"], f["result"]) for f in escalation["facts"]] == [("order", {"status": "pending"})]
    page = browser.open(url)
    assert ("order from order_status id o-7" in page.text, "statuspending" in page.text) == (True, True)

    voted = page.press("Approve")

    assert "Not finished. The approval is counted." in voted.text
    assert (deployment.waiting(tenant), [form["buttons"] for form in voted.forms]) == ([], [])
    deployment.answer_look_up(tenant, proposal_id, {"status": "shipped"})
    deployment.api.wait_for(tenant, proposal_id, "blocked")
    after = browser.open(str(voted.response.url)).text
    assert "Refused when its facts were looked up again. It has shipped." in after
    assert after.count("The look-up of order succeeded") == 2


def test_a_secret_is_masked_everywhere_and_an_edit_around_it_keeps_it(deployment, browser, tenant):
    proposed = action("publish", text=f"Deploy with {KEY} today", env={"token": KEY})
    escalation = deployment.escalate(tenant, proposed, intent=f"Use {KEY}", context={"key": KEY})
    console = deployment.console.console
    (notice,) = (
        n for n in notices_at(console.state, 0)[0].values() if hasattr(n, "entry") and n.entry.tenant == tenant
    )
    page = browser.open(escalation["url"])
    form = page.press("Edit")
    preview = form.press("Preview the change", {"arg:0:text": form.field("arg:0:text").replace("today", "tomorrow")})
    lists = [browser.open(f"{path}?tenant={tenant}") for path in ("/", "/selection", "/decisions")]
    slack, webhook = messages.slack(console, [notice])[0], messages.webhook(console, notice, [b"secret"])[0]

    done = preview.press("Approve with changes")

    assert all("[hidden API key " in text for text in (page.text, preview.text, lists[0].text, slack.decode()))
    assert re.search(r"Deploy with \[hidden API key \w{4}\] today", page.text)
    assert "stands for a secret" in form.text
    shown = [one.response.content for one in (page, form, preview, done, *lists)] + [slack, webhook, encode(escalation)]
    assert [KEY[4:].encode() in each for each in shown] == [False] * len(shown)
    assert deployment.granted(tenant) == [action("publish", text=f"Deploy with {KEY} tomorrow", env={"token": KEY})]


def test_a_finished_plan_that_the_console_did_not_keep_is_found_in_the_audit_log(deployment, browser, tenant):
    large = deployment.propose(tenant, action("get_order", order="o-7", notes="n" * 60_000))
    url = deployment.api.wait_for(tenant, large, "approved")["url"]

    assert "ordero-7" in follow(browser.open(url), "Search the audit log for the rest").text


def test_a_result_that_audit_did_not_keep_says_so(deployment, browser, tenant):
    shown = deployment.api.wait_for(tenant, deployment.propose(tenant, action("get_order")), "approved")
    done = {"id": shown["id"], "tenant": tenant, "step": 0, "status": "succeeded", "result": "x" * 300_000}
    deployment.produce(topics.OUTCOMES, done)

    wait_until(lambda: "The result was left out, because it is too large" in browser.open(shown["url"]).text)


def test_a_long_plan_that_is_sent_back_reaches_the_agent_whole(deployment, page, tenant):
    page.goto(deployment.escalate(tenant, action("publish", text="Draft"))["url"])
    press(page, "Edit")
    page.get_by_label("text", exact=True).fill(text := "Say it at length. " * 200 + "The end.")
    press(page, "Preview the change")
    press(page, "Send back with changes")

    (reply,) = (one for one in deployment.records(topics.REPLIES, tenant) if one["state"] == "revise")
    assert text in reply["reason"]
