"""The whole path, with nothing stood in for but the sign-in provider."""

from playwright.sync_api import expect

from supervisor_stream.sdk.executor import Executor
from supervisor_stream.sdk.worker import BlockingWorker
from tests.console.chromium import chromium_page
from tests.console.deployment import action, in_background, refund


def test_r1_on_a_phone_a_reviewer_signs_in_changes_5000_to_800_and_the_executor_runs_800(
    deployment, console_url, tenant
):
    ran, complaints, requested = [], [], []
    executor = Executor("payments", connection=deployment.connection, key=deployment.keys["executor"])

    @executor.fallback
    async def run(grant):
        if grant.tenant == tenant:
            ran.append(action(grant.action.name, **grant.args))

    email = action("send_email", to=["ana@example.com"], body="\nRefund sent.\n  Sorry!\n")
    worker = BlockingWorker("support-7", tenant, connection=deployment.connection, key=deployment.keys["worker"])
    with chromium_page(viewport={"width": 375, "height": 720}) as page, in_background(executor), worker:
        page.goto(f"{console_url}/?tenant={tenant}")
        page.locator("[name=user]").fill("ana")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Nothing matches")).to_be_visible()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requested.append(request.url))

        # The escalation appears with no reload, and the keyboard opens it.
        reply = worker.propose([refund(5000), email], intent="Refund a damaged order")
        expect(page.get_by_text("Refund a damaged order")).to_be_visible()
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Edit").click()
        page.get_by_label("amount", exact=True).fill("800")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.keyboard.press("Enter")
        expect(page.locator("del")).to_have_text("was 5000")
        expect(page.locator("ins")).to_have_text("becomes 800")
        page.get_by_role("button", name="Approve with changes").dblclick()

        expect(page.locator("#answer")).to_contain_text("Approved with changes by ana@example.com.")
        expect(page.locator("#status")).to_have_text("Succeeded")
        final = worker.wait(reply.id, timeout=60)

    assert ran == [refund(800), email]
    assert (final.state, final.actions[0].args["amount"]) == ("succeeded", 800)
    assert complaints == []
    assert all(url.startswith(console_url) for url in requested)
