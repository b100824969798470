"""An operator's pages in Chromium, on a desktop and a phone. SCREENSHOTS=DIRECTORY saves them in both themes."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from supervisor_stream.console.pages.render import address
from tests.console.deployment import action, new_tenant
from tests.console.operating.story import POLICY, refund, work


@pytest.fixture(scope="module")
def busy(deployment):
    work(deployment, tenant := new_tenant(), "support-7")
    work(deployment, tenant, "support-70")
    return tenant


@pytest.fixture
def visit(page, deployment):
    return lambda path, **query: page.goto(deployment.console.url + address(path, query))


def look(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
    for theme in ("light", "dark") if (folder := os.environ.get("SCREENSHOTS")) else ():
        page.emulate_media(color_scheme=theme)
        page.screenshot(path=Path(folder) / f"{name}-{page.screen}-{theme}.png", full_page=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_from_the_ranking_to_a_rules_decisions_and_its_lines_in_the_policy(page, visit, busy):
    visit("/rules", tenant=busy)
    top = page.locator("#enforced > li").first
    expect(top).to_contain_text("auto-refund-limit")
    expect(top).to_contain_text("66% approved unchanged (4 of 6 answered)")
    expect(page.locator("#shadow")).to_contain_text("Would have refused 2")
    look(page, "rules")

    page.locator("#shadow").get_by_text("Its decisions").click()
    expect(page.locator(".row.verdict")).to_have_count(2)
    page.get_by_label("Agent").fill("support-7")
    page.get_by_label("Rule").fill("no-test-customers")
    press(page, "Filter")
    expect(page.locator(".row.verdict")).to_contain_text(["support-7-test"])
    expect(page.locator("#list")).not_to_contain_text("support-70")
    look(page, "decisions")

    page.locator(".row.verdict").click()
    follow(page, "no-test-customers")
    expect(page.locator("#text .warn")).to_contain_text(["{id: no-test-customers"])
    expect(page.locator("#found")).to_be_in_viewport()


def test_an_agents_page_says_what_blocks_it(page, visit, busy, deployment):
    visit("/decisions")
    follow(page, "Agents")
    page.get_by_label("Search").fill(busy)
    press(page, "Filter")
    look(page, "agents")
    page.get_by_text("support-70", exact=True).click()

    expect(page.locator("#halts li")).to_contain_text(["support-70 gave too much"])
    expect(page.locator("#runs > li")).to_contain_text(["support-70-run"])
    expect(page.locator("#full")).to_have_count(0)
    until = "2999-01-01T00:00:00Z"
    lowered = deployment.api.command(
        "adjust", busy, budget="daily-refunds", key=["support-70"], amount=-2000, until=until
    )
    expect(page.locator("#full")).to_contain_text("Used up")
    look(page, "agent")

    page.locator(f"[id='{lowered.json()['id']}']").click()
    expect(page.locator(".facts")).to_contain_text("-2,000 until")
    press(page, "Take it back")
    expect(page.locator("#answer")).to_contain_text("by -2000 is taken back")
    visit("/agent", tenant=busy, agent="idle")
    expect(page.get_by_text("Nothing blocks it now.")).to_be_visible()


def test_spend_has_a_chart_and_a_download(page, visit, busy):
    visit("/spend", tenant=busy)
    page.get_by_label("By").select_option("agent")
    press(page, "Show")

    expect(page.locator(".total")).to_have_text(["5,811", "5,811"])
    expect(page.locator(".chart rect").first).to_be_visible()
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(["support-7", "all-refunds", "2,905.50", "300"])
    look(page, "spend")
    with page.expect_download() as download:
        follow(page, "Download CSV")
    assert '"support-70","daily-refunds","2905.5","300","true"' in download.value.path().read_text()

    page.get_by_label("From").fill("2999-01-01")
    press(page, "Show")
    expect(page.locator("#answer")).to_contain_text("There is no period from 2999-01-01")


def test_what_is_held_leads_to_the_proposals_that_hold_it(page, visit, busy):
    visit("/budgets", tenant=busy)
    expect(page.get_by_text("Nearly used up")).to_have_count(2)
    look(page, "budgets")
    follow(page, "Held 12,000")

    expect(page.locator(".row.escalation")).to_contain_text(["support-7-held", "support-70-held"])
    look(page, "holds")
    page.get_by_text("support-7-held").click()
    expect(page.locator("#status")).to_have_text("Approved")


def test_any_key_can_be_raised_and_back_does_not_raise_it_twice(page, visit, deployment, tenant):
    def raise_by(amount):
        page.get_by_label("Add to the limit").fill(amount)
        press(page, "Continue")

    visit("/budgets", tenant=tenant)
    page.locator("#any-gifts").click()
    page.get_by_label("args.shop", exact=True).fill("7")
    raise_by("1,000")
    expect(page.locator("#answer")).to_contain_text("Is `args.shop` the text 7, or a number")
    page.get_by_label("The kind of args.shop").select_option("json")
    raise_by("1.000")
    expect(page.locator("#answer")).to_contain_text("1.000 is ambiguous: write either 1000 or 1")
    look(page, "adjust")
    raise_by("1,000")
    page.get_by_label("Why").fill("A sale")
    press(page, "Adjust the limit")
    expect(page.locator("#answer")).to_contain_text("changed by 1000")

    page.go_back()
    page.get_by_label("Why").fill("Did it work?")
    press(page, "Adjust the limit")
    expect(page.locator("#answer")).to_contain_text("sent before, so nothing has changed now")
    expect(page.locator("#answer")).to_contain_text("changed by 1000")
    look(page, "again")
    deployment.api.wait_for(tenant, deployment.propose(tenant, action("gift", shop=7, amount=1050)), "approved")

    # A call that costs more than the whole budget leaves its key listed.
    deployment.api.wait_for(tenant, deployment.propose(tenant, action("gift", shop=8, amount=51)), "blocked")
    visit("/budgets", tenant=tenant)
    expect(page.locator(".row.account")).to_contain_text(["1,050 of 1,050", "0 of 50"])
    follow(page, "Adjust")
    raise_by("1 000")
    expect(page.locator("#in-force li")).to_contain_text(["+1,000 until"])
    expect(page.locator(".facts strong")).to_have_text("+1,000")
    look(page, "second")


def test_a_halts_reason_is_kept_whole_and_one_over_the_limit_is_not_cut(page, visit, tenant):
    reason = "The loop is back. " * 111
    visit("/halt", tenant=tenant, check="1")
    page.get_by_label("Why").fill(reason + "Again.")
    press(page, "Halt now")
    expect(page.locator("#answer")).to_contain_text("has 2,004 characters, and may have 2,000")
    expect(page.get_by_label("Why")).to_have_value(reason + "Again.")
    page.get_by_label("Why").fill(reason)
    press(page, "Halt now")

    visit("/halts", tenant=tenant)
    expect(page.locator(".stopped .said")).to_have_text(reason)


def test_a_memory_is_emptied_from_its_page(page, visit, deployment, tenant):
    deployment.api.wait_for(tenant, deployment.propose(tenant, refund(20)), "approved")
    for agent, answer in (("support-8", "Nothing is remembered"), ("support-7", "It had 1 value")):
        visit("/policy", tenant=tenant)
        follow(page, "Empty a memory")
        page.get_by_text("customers").click()
        page.get_by_label("agent").fill(agent)
        look(page, "forget")
        press(page, "Continue")
        press(page, "Empty it")
        expect(page.locator("#answer")).to_contain_text(answer)


def test_the_policy_page_shows_a_file_that_failed_and_then_what_changed(page, visit, deployment):
    visit("/policy")
    expect(page.locator("#since")).to_contain_text("is in force since")
    deployment.processor.write_policy(POLICY.replace("then: escalate", "then: escalte"))
    expect(page.locator("#problems pre")).to_contain_text("policy.yaml:19:")
    expect(page.locator("#problems")).to_contain_text("on partitions 0, 1")
    expect(page.locator("#nav .count.document")).to_have_text("1")
    look(page, "not-loaded")

    deployment.processor.write_policy(POLICY.replace("get no money", f"get nothing, said the {page.screen}"))
    expect(page.locator("#problems")).to_have_text("")
    follow(page, "Load it again")
    expect(page.locator("#difference .good")).to_have_text([f"# Test accounts get nothing, said the {page.screen}."])
    expect(page.locator("#difference .bad")).to_have_count(1)
    look(page, "policy")
