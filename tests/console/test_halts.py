"""Halts with globs, restarts, and who may see and send them."""

import pytest

from supervisor_stream.console import queries
from supervisor_stream.console.access import Access, Assignment, Denied
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.console.sending import summarize
from supervisor_stream.core.entries import ActiveHalt
from supervisor_stream.protocol.commands import Halt, Resume
from tests.console.deployment import Api, action, follow, refund
from tests.console.test_views import audit_record, new_console
from tests.support.kafka import wait_until


def operator_of(*tenants):
    return Access([Assignment(who=["*"], role="operator", tenants=list(tenants))]).person("op", [])


def test_a_glob_halts_its_tenants_on_every_partition_and_no_others(deployment, tenant):
    api, shops = deployment.api, [f"{tenant}-shop-{n}" for n in range(8)]
    live = api.wait_for(shops[0], deployment.propose(shops[0], refund(5)), "approved")["id"]
    outside = deployment.escalate(tenant, refund(5000))
    selector = {"tenant": f"{tenant}-shop-*", "agent": "support-?"}

    answer = api.command("halt", **selector).json()

    assert (answer["result"], len(answer["acknowledged"]), answer["unmatched"]) == ("applied", 4, [])
    assert [grant["id"] for grant in answer["live_grants"]["grants"]] == [live]
    for shop, proposal in [(shop, deployment.propose(shop, refund(6))) for shop in shops]:
        assert "Halted by developer" in api.wait_for(shop, proposal, "blocked")["reason"]
    (listed,) = api.get("/halts", tenant=shops[3])["items"]
    assert (listed["tenant"], listed["partial"]) == (selector["tenant"], False)
    assert api.get("/halts", tenant=tenant)["items"] == []
    assert not api.get("/proposal", tenant=tenant, id=outside["id"])["halted"]

    page = deployment.browser_as().open(f"/halts?tenant={selector['tenant']}")
    assert "The halt is lifted." in follow(page, "Resume").press("Resume").text
    api.wait_for(shops[1], deployment.propose(shops[1], refund(7)), "approved")


def test_a_halt_that_matches_nothing_known_says_so(deployment, tenant):
    deployment.api.wait_for(tenant, deployment.propose(tenant, refund(5)), "approved")
    glob = f"{tenant}*"

    try:
        answer, again = (
            deployment.api.command("halt", glob, agent="support-7,support-8", id=tenant).json() for _ in "12"
        )
    finally:
        deployment.api.command("resume", glob, agent="support-7,support-8")
    page = deployment.browser_as().open(f"/halt?check=1&tenant=misspelt-{tenant}").press("Halt now")

    assert (answer["result"], answer["unmatched"]) == ("applied", ["agent"])
    assert "the agent `support-7,support-8` matches nothing that is known" in answer["reason"]
    assert (again["repeated"], "matches nothing that is known" in again["reason"]) == (True, True)
    assert "Check the names. The halt is in force, but the tenant" in page.text


def test_restart_lifts_no_halt_and_resume_restarts_no_run(deployment, tenant):
    api, browser = deployment.api, deployment.browser_as()

    def stop_the_run():
        ids = [deployment.propose(tenant, action("get_order", order=7), run="loop") for _ in range(3)]
        api.wait_for(tenant, ids[-1], "blocked")
        wait_until(lambda: api.get("/stopped-runs", tenant=tenant)["total"])
        assert api.command("halt", tenant, run="loop").status_code == 200

    def press(button):
        text = follow(browser.open(f"/halts?tenant={tenant}"), button).press(button).text
        return text, [api.get(path, tenant=tenant)["total"] for path in ("/halts", "/stopped-runs")]

    stop_the_run()
    text, left = press("Restart")
    assert ("Still blocked by developer's halt" in text, left) == (True, [1, 0])

    api.command("resume", tenant, run="loop")
    stop_the_run()
    text, left = press("Resume")
    assert ("Still blocked by the stop of run `loop`" in text, left) == (True, [0, 1])


def test_an_operator_of_some_tenants_sees_a_wider_halt_but_cannot_lift_it(deployment, console_url, issuer, tenant):
    operator, far = (Api(console_url, issuer.token(name)) for name in ("op", "far"))
    narrow, wide = {"tenant": "tenant-?*", "agent": tenant}, {"tenant": "ten*", "agent": tenant}
    try:
        assert operator.command("halt", **narrow).status_code == 200
        assert deployment.api.command("halt", **wide).status_code == 200

        wait_until(lambda: {"tenant-?*", "ten*"} <= {halt["tenant"] for halt in operator.get("/halts")["items"]})
        assert far.get("/halts")["items"] == []
        assert operator.command("resume", **wide).status_code == 403
        answer = operator.command("resume", **narrow).json()
        assert f"developer's halt of tenant `ten*`, agent `{tenant}`" in answer["still_blocking"]
        assert "Still blocked by" in answer["reason"]
    finally:
        deployment.api.command("resume", **wide)


@pytest.mark.parametrize(
    ("role_on", "glob", "sees", "may_send"),
    [
        ("eu-*", "eu-d?", True, True),
        ("eu-*", "eu-*", True, True),
        ("*", "?", True, True),
        ("eu-*", "e*", True, False),
        ("eu-*", "eu?de", True, False),
        ("eu-*", "*-prod", True, False),
        ("eu-?", "eu-?", True, False),
        ("acme", "acme*", True, False),
        ("acme", "*", True, False),
        ("acme", "acme-*", False, False),
        ("eu-prod-*", "eu-?", False, False),
    ],
)
def test_a_glob_is_seen_if_it_can_match_your_tenant_and_sent_only_if_it_can_match_no_other(
    role_on, glob, sees, may_send
):
    person = operator_of(role_on)
    assert person.sees_some(glob) == sees
    for kind in ("halt", "resume"):
        if may_send:
            assert new_console().prepare(person, {"type": kind, "tenant": glob}).tenant == glob
        else:
            with pytest.raises(Denied, match="operator role on every tenant"):
                new_console().prepare(person, {"type": kind, "tenant": glob})


def test_a_halt_of_a_glob_is_done_only_when_every_partition_applied_it():
    halt = Halt(id="c", tenant="*", by="ana")
    applied, refused = audit_record(reason="Halted."), audit_record(result="refused", reason="No.")

    assert summarize(halt, [0, 1], {0: applied, 1: applied}, "").result == "applied"
    silent = summarize(halt, [0, 1], {0: applied}, "No answer.")
    assert (silent.result, silent.silent, "1 of 2 partitions" in silent.reason) == ("undetermined", [1], True)
    mixed = summarize(halt, [0, 1], {0: applied, 1: refused}, "")
    assert (mixed.result, mixed.reason) == ("refused", "Only 1 of 2 partitions applied it. No.")


def test_a_glob_that_was_stored_as_one_tenants_name_is_not_shown_as_whole():
    state = new_console().state
    state.halts["acme-*", 0] = [ActiveHalt(by="ana", since_ms=0)]
    assert [halt.partial for halt in queries.halts(state, operator_of("*"), ListQuery()).items] == [True]

    state.halts["*", 0] = [ActiveHalt(tenant="acme-*", by="ana", since_ms=1)]
    assert [halt.partial for halt in queries.halts(state, operator_of("*"), ListQuery()).items] == [False]


def test_a_halt_that_only_some_partitions_had_is_lifted():
    records = {0: audit_record(result="refused", reason="No halt has exactly this tenant."), 1: audit_record()}
    answer = summarize(Resume(id="c", tenant="a*", by="ana"), [0, 1], records, "")
    assert (answer.result, answer.reason) == ("applied", "The halt is lifted.")
