"""A reviewer's day in real Chromium, at a desk and on a phone."""

from playwright.sync_api import expect

from supervisor_stream.protocol import topics
from tests.console.chromium import field, follow, key, press
from tests.console.deployment import POLICY, action, refund
from tests.support.kafka import wait_until

NOTE = "Please leave the parcel with the neighbour on the second floor if nobody answers the door."
SHIPMENT = action(
    "ship", address={"city": "Bonn", "country": "DE"}, items=[{"sku": "a", "count": 1}], speed="express", note=NOTE
)


def sixty(deployment, tenant):
    """A third are support-1's, for 21 each."""
    plans = [[action("credit_note", amount=20 + n % 3)] for n in range(60)]
    return deployment.escalate_many(tenant, plans, lambda n: f"support-{n % 3}")


def test_one_agents_20_of_60_take_one_key_or_tap_each(deployment, page, tenant):
    sixty(deployment, tenant)
    page.goto(f"{deployment.console.url}/?tenant={tenant}&agent=support-1")
    key(page, "n") if page.screen == "desktop" else follow(page, "Start reviewing")

    for n in range(20):
        expect(page.locator("#place")).to_have_text(f"{n + 1} of 20")
        if n:
            expect(page.locator("#answer")).to_contain_text(f"Approved by ana. That was e-{3 * n - 2:02}")
        expect(page.get_by_role("button", name="Approve")).to_be_in_viewport()
        key(page, "a") if page.screen == "desktop" else press(page, "Approve")

    expect(page.get_by_text("Nothing else here needs you.")).to_be_visible()
    assert deployment.granted(tenant) == [action("credit_note", amount=21)] * 20
    assert len(deployment.waiting(tenant)) == 40


def test_one_agents_20_of_60_take_three_clicks_in_bulk(deployment, page, tenant):
    sixty(deployment, tenant)
    page.goto(f"{deployment.console.url}/?tenant={tenant}")

    follow(page, "Groups")
    with page.expect_navigation():
        page.locator(".group", has_text="support-1").get_by_role("link", name="Together").click()
    expect(page.locator(".chosen dd")).to_have_text(["21"] * 20)
    expect(page.locator("#total")).to_contain_text("These 420")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    press(page, "Approve these")

    expect(page.locator("#answer")).to_contain_text("Approved 20 of 20.")
    assert deployment.granted(tenant) == [action("credit_note", amount=21)] * 20


def test_the_filter_and_the_place_survive_back_and_a_reload(deployment, page, tenant):
    deployment.escalate_many(tenant, [[refund(1001 + n)] for n in range(5)], lambda n: "other" if n == 2 else "mine")
    page.goto(f"{deployment.console.url}/?tenant={tenant}&agent=mine")
    page.keyboard.press("j")
    key(page, "Enter")
    key(page, "r")
    key(page, "j")

    page.reload()
    expect(page.locator("#place")).to_have_text("3 of 4")
    expect(page.locator(".crumbs")).to_contain_text("e-03")
    page.go_back()
    expect(page.locator("#answer")).to_contain_text("Rejected. That was e-00")
    page.go_back()
    expect(page.locator("#status")).to_have_text("Blocked")
    expect(page.locator("#place")).to_have_text("1 of 4")
    key(page, "u")
    expect(page.locator("a.row")).to_have_count(3)


def test_words_typed_outside_a_field_a_held_key_and_a_second_click_answer_nothing(deployment, page, tenant):
    page.clock.install()
    page.goto(deployment.escalate(tenant, refund(5000))["url"])
    page.evaluate("addEventListener('submit', (event) => { window.answered = true; event.preventDefault(); })")

    page.evaluate(
        "for (const key of 'aha') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    )
    page.clock.run_for(1_000)
    page.dispatch_event("body", "keydown", {"key": "a", "repeat": True})
    page.clock.run_for(1_000)
    page.dispatch_event("button[value=approve]", "click", {"detail": 2})
    assert not page.evaluate("window.answered")

    page.keyboard.press("a")
    page.clock.run_for(1_000)
    assert page.evaluate("window.answered")


def test_a_selection_answers_those_that_stand_and_names_the_rest(deployment, page, tenant):
    plans = [[refund(2000)], [refund(1500)], [refund(1200)], [action("publish")], [refund(1100)]]
    _, ended, *_ = deployment.escalate_many(tenant, plans)
    page.goto(f"{deployment.console.url}/?tenant={tenant}")
    for _ in range(5):
        page.keyboard.type("jx")
    deployment.propose(tenant, refund(3000), intent="A latecomer")
    expect(page.get_by_text("A latecomer")).to_be_visible()  # the ticks outlive a refresh
    key(page, "t")
    expect(page.locator("#total")).to_contain_text("These 5,800")
    page.get_by_label("Select e-04").uncheck()
    expect(page.locator("#total")).to_contain_text("These 4,700")
    deployment.api_as("bo").review(ended, "reject")

    page.get_by_label("Comment").fill("As agreed")
    press(page, "Approve these")

    expect(page.locator("#answer")).to_contain_text("Approved 2 of 4.")
    expect(page.locator("#answer li")).to_contain_text(["its state is blocked", "High risk is never approved in bulk"])
    expect(page.get_by_label("Comment")).to_have_value("As agreed")
    assert deployment.amounts_granted(tenant) == {2000, 1200}


def test_nested_values_have_fields_and_long_text_a_difference_and_back_shows_how_it_stands(deployment, page, tenant):
    page.goto(deployment.escalate(tenant, SHIPMENT)["url"])
    key(page, "e")
    field(page, "address.city").fill("Lyon")
    field(page, "address.country").select_option("FR")
    field(page, "speed").select_option("standard")
    press(page, "Add an item to items")
    page.keyboard.type("b")
    field(page, "items[1].count").fill("2")
    page.get_by_label("Remove items[0]", exact=True).check()
    field(page, "note").fill(NOTE.replace("second", "<b>third</b>"))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    field(page, "address.city").focus()
    key(page, "Enter")

    expect(page.locator(".words del")).to_have_text("second")
    expect(page.locator(".words ins")).to_have_text("<b>third</b>")
    press(page, "Approve with changes")
    changed = {"address": {"city": "Lyon", "country": "FR"}, "items": [{"sku": "b", "count": 2}], "speed": "standard"}
    assert deployment.granted(tenant) == [action("ship", **changed, note=NOTE.replace("second", "<b>third</b>"))]

    for _ in range(3):
        page.go_back()
        expect(page.locator("#status")).to_have_text("Approved")


def test_an_edit_stays_with_its_step_or_is_set_aside_when_another_reviewer_drops_one(deployment, page, tenant):
    steps = [action("wire", amount=n, to=f"account-{n}") for n in (1, 2, 3)]
    escalation = deployment.escalate(tenant, *steps)
    page.goto(escalation["url"])
    press(page, "Edit")
    field(page, "amount").nth(0).fill("10")
    field(page, "amount").nth(1).fill("20")
    deployment.api_as("bo").review(escalation, actions=steps[1:])

    press(page, "Preview the change")

    assert [box.input_value() for box in field(page, "amount").all()] == ["20", "3"]
    expect(page.get_by_text("Some of what you typed is set aside.")).to_be_visible()
    expect(page.locator("#typed dd")).to_have_text("10")


def test_a_change_that_escalates_again_says_for_whom_it_waits_and_why(deployment, page, tenant):
    page.context.request.get(deployment.console.link("ana", ["legal"]), max_redirects=0)
    page.goto(deployment.escalate(tenant, action("sign"), refund(500))["url"])
    press(page, "Edit")
    field(page, "amount").fill("5000")
    press(page, "Preview the change")
    press(page, "Approve with changes")

    for words in ("Still waiting. Nothing has run.", "from finance (group:finance)", "5000 USD is over the automatic"):
        expect(page.locator("#answer")).to_contain_text(words)


def test_an_escalation_whose_queue_of_mine_is_satisfied_does_not_need_me(deployment, page, tenant):
    both = deployment.escalate(tenant, refund(5000), action("sign"), intent="Both queues")
    deployment.escalate(tenant, refund(5001), intent="Finance alone")
    deployment.api_as("bo", ["finance"]).review(both)
    page.context.request.get(deployment.console.link("ana", ["finance"]), max_redirects=0)

    page.goto(f"{deployment.console.url}/?tenant={tenant}&mine=true")

    expect(page.locator("a.row strong")).to_have_text(["Finance alone"])


def test_a_page_shows_the_limit_in_force(deployment, page, tenant):
    escalation, limit = deployment.escalate(tenant, action("credit", amount=100)), 600 + len(page.screen)
    page.goto(escalation["url"])

    deployment.processor.write_policy(POLICY.replace("limit: 500", f"limit: {limit}"))

    expect(page.locator("#budgets")).to_contain_text(f"limit {limit},")


def test_after_signing_in_again_in_another_tab_the_page_comes_back_with_what_was_typed(deployment, page, tenant):
    page.goto(deployment.escalate(tenant, refund(5000))["url"])
    press(page, "Edit")
    field(page, "amount").fill("800")
    page.get_by_label("Comment").fill("Half is enough")
    page.context.new_page().goto(deployment.console.link("ana"))

    press(page, "Preview the change")

    expect(page.locator("#answer")).to_contain_text("You have signed in again, so nothing was sent.")
    expect(page.get_by_label("Comment")).to_have_value("Half is enough")
    assert deployment.records(topics.COMMANDS, tenant) == []
    press(page, "Preview the change")
    press(page, "Approve with changes")
    assert wait_until(lambda: deployment.granted(tenant)) == [refund(800)]


def test_under_dev_signing_in_leads_to_the_proposal_that_was_opened(deployment, stranger, tenant):
    escalation = deployment.escalate(tenant, refund(5000))
    stranger.goto(escalation["url"])
    expect(stranger.get_by_text("Please sign in")).to_be_visible()

    stranger.goto(deployment.console.link("ana"))

    assert stranger.url == escalation["url"]
