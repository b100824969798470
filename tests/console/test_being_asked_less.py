"""Standing approvals and hand-overs, on the pages and through the API."""

import pytest
from playwright.sync_api import expect

from tests.console.chromium import follow, press
from tests.console.deployment import Api, action
from tests.support.kafka import wait_until


def note(amount, memo="", customer="c-9"):
    return action("credit_note", customer=customer, amount=amount, memo=memo)


def test_a_standing_approval_is_offered_in_plain_words_listed_and_withdrawn(deployment, page, tenant):
    def ends_as(state, call):
        return deployment.api.wait_for(tenant, deployment.propose(tenant, call, run="ticket-1"), state)

    page.goto(ends_as("escalated", note(50))["url"])
    page.get_by_text("Approve the next calls like it too").click()
    assert [box.input_value() for box in page.locator(".sentence select").all()] == ["5", "30 minutes"]
    page.get_by_label("What amount may be").select_option(label="is from 0 up to 50")
    page.get_by_label("What memo may be").select_option(label="may be anything")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    press(page, "Approve this and those")
    expect(page.locator("#answer")).to_contain_text("It stands for further calls.")

    assert "ana's standing approval" in ends_as("approved", note(40, "Late parcel"))["reason"]
    ends_as("escalated", note(51))
    ends_as("escalated", note(40, customer="c-1"))

    page.goto(f"{deployment.console.url}/standing?tenant={tenant}")
    for words in ("support-7 may call credit_note 4 more times", "amount up to 50", "memo anything", "given by ana"):
        expect(page.locator("#list")).to_contain_text(words)
    follow(page, "Withdraw")
    press(page, "Withdraw")
    expect(page.locator("#answer")).to_contain_text("withdrawn, after 1 of 5 calls")
    ends_as("escalated", note(30))


def test_a_plain_approval_gives_none_whatever_is_chosen_in_the_offer(deployment, tenant):
    page = deployment.browser_as().open(deployment.escalate(tenant, note(50), run="ticket-1")["url"])

    assert "Done. Approved by developer." in page.press("Approve", {"standing:memo": "vary"}).text
    assert deployment.api.get("/standing-approvals", tenant=tenant)["items"] == []


@pytest.mark.parametrize(
    ("plan", "fields"),
    [
        ([note(5), note(6)], {"run": "r"}),
        ([action("publish")], {"run": "r"}),
        ([action("pay", to="a stranger")], {"run": "r"}),
        ([note(5)], {}),
    ],
    ids=["a plan", "high risk", "a target", "no run"],
)
def test_none_is_offered_where_it_could_cover_nothing(deployment, tenant, plan, fields):
    assert deployment.escalate(tenant, *plan, **fields)["standing_offer"] is None


def test_it_is_seen_by_viewers_of_its_tenant_and_withdrawn_by_reviewers(deployment, console_url, issuer, tenant):
    escalation = deployment.escalate(tenant, note(50), run="ticket-1")
    assert escalation["standing_offer"] == {"longest_ms": 3_600_000, "rules": ["notes"], "lower": ["amount"]}
    deployment.api.review(escalation, standing={"for": "10m", "calls": 2})
    ana, vi, far = (Api(console_url, issuer.token(name)) for name in ("ana", "vi", "far"))

    (listed,) = wait_until(lambda: vi.get("/standing-approvals", tenant=tenant)["items"])

    assert (listed["proposal"], listed["calls"], listed["used"]) == (escalation["id"], 2, 0)
    assert far.get("/standing-approvals")["items"] == []
    assert [who.command("withdraw", tenant, proposal=escalation["id"]).status_code for who in (vi, ana)] == [403, 200]
    assert ana.get("/standing-approvals", tenant=tenant)["items"] == []


def test_after_a_hand_over_it_needs_those_whom_it_was_handed_to(deployment, tenant):
    escalation, manager = deployment.escalate(tenant, action("nag")), deployment.api_as("mo", ["managers"])

    (shown,) = wait_until(lambda: manager.get("/escalations", tenant=tenant, mine="true")["items"])

    assert shown["quorums"][0]["reviewers"] == ["group:finance", "group:managers"]
    assert manager.review(escalation).json()["state"] == "approved"
