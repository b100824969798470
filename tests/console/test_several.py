"""Several escalations at once, through the API and on pages with no script."""

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.console.deployment import Api, action, follow, new_tenant, refund


def votes(api, escalations, decision="approve", **fields):
    seen = [{"tenant": one["tenant"], "proposal": one["id"], "digest": one["digest"]} for one in escalations]
    return api.http.post("/reviews", content=encode({"decision": decision, "escalations": seen, **fields}))


def results(response):
    assert response.status_code == 200, response.text
    return [answer["result"] for answer in response.json()["answers"]]


def test_groups_are_by_agent_action_and_rule_with_their_cost(deployment, tenant):
    plans = [[refund(2000)], [refund(3000)], [refund(4000)], [action("publish")]]
    deployment.escalate_many(tenant, plans, lambda n: "b" if n == 2 else "a")

    def groups(**query):
        found = deployment.api.get("/escalation-groups", tenant=tenant, **query)["items"]
        return found, [(g["agent"], g["actions"], g["rules"], g["count"], g["high_risk"], g["costs"]) for g in found]

    found, shown = groups()
    assert shown == [
        ("a", ["refund"], ["auto-refund-limit"], 2, 0, {"daily-refunds": 5000}),
        ("b", ["refund"], ["auto-refund-limit"], 1, 0, {"daily-refunds": 4000}),
        ("a", ["publish"], ["action.risk"], 1, 1, {}),
    ]
    assert groups(by="action")[1][0] == (None, ["refund"], None, 3, 0, {"daily-refunds": 9000})
    selection = deployment.api.get("/selection", tenant=tenant, group=found[0]["id"])
    assert ([p["id"] for p in selection["items"]], selection["budgets"][0]["cost"]) == (["e-00", "e-01"], 5000)


def test_each_is_its_own_vote_with_its_own_answer_and_a_retry_changes_nothing(deployment, tenant):
    plans = [[refund(4000)], [refund(1100)], [refund(1200)], [refund(4500)], [refund(4600)]]
    fits, ended, changed, also, over = seen = deployment.escalate_many(tenant, plans)
    deployment.api_as("bo").review(ended, "reject")
    stale = changed | {"digest": "an earlier one"}
    chosen = [fits, ended, stale, also, over, fits | {"id": "nobody-sent-this"}]

    first = votes(deployment.api, chosen, id="batch", comment="Checked")

    assert results(first) == ["applied", "refused", "refused", "applied", "refused", "refused"]
    reasons = [answer["reason"] for answer in first.json()["answers"]]
    assert ("is blocked" in reasons[1], "has changed" in reasons[2], "daily-refunds" in reasons[4]) == (True,) * 3
    assert results(votes(deployment.api, chosen, id="batch", comment="Checked")) == results(first)
    assert deployment.amounts_granted(tenant) == {4000, 4500}
    assert [one["id"] for one in deployment.waiting(tenant)] == [seen[2]["id"], seen[4]["id"]]


def test_high_risk_is_never_approved_in_bulk_and_can_be_rejected(deployment, tenant):
    risky = deployment.escalate_many(tenant, [[action("publish")], [refund(2000), action("publish")]])

    assert results(votes(deployment.api, risky)) == results(votes(deployment.api, risky[:1])) * 2 == ["refused"] * 2
    assert deployment.records(topics.COMMANDS, tenant) == []
    assert results(votes(deployment.api, risky, "reject")) == ["applied"] * 2


def test_a_selection_reaches_no_further_than_a_role(deployment, console_url, issuer, tenant):
    own, other = deployment.escalate(tenant, refund(2000)), deployment.escalate(f"other-{tenant}", refund(2000))
    ana = Api(console_url, issuer.token("ana"))
    ana.wait_for(tenant, own["id"], "escalated")

    found = ana.get("/selection", pick=[f"{one['tenant']}/{one['id']}" for one in (own, other)])

    assert ([p["id"] for p in found["items"]], [m["proposal"] for m in found["missing"]]) == (
        [own["id"]],
        [other["id"]],
    )
    assert results(votes(Api(console_url, issuer.token("vi")), [own])) == ["refused"]
    assert results(votes(ana, [own, other])) == ["applied", "refused"]


@pytest.mark.parametrize(
    ("count", "fields", "complaint"),
    [(0, {}, "length >= 1"), (501, {}, "length <= 500"), (1, {"actions": []}, "unknown field `actions`")],
)
def test_a_bad_selection_is_named_and_never_sent(deployment, count, fields, complaint):
    response = votes(deployment.api, [{"tenant": new_tenant(), "id": "p", "digest": "d"}] * count, **fields)
    assert (response.status_code, complaint in response.json()["error"]) == (400, True)


def test_one_that_changed_under_a_selection_is_shown_afresh_and_not_ticked(deployment, tenant):
    plans = [[refund(2000), action("sign")], [refund(1500)]]
    changing, _ = deployment.escalate_many(tenant, plans)
    page = follow(deployment.browser_as().open(f"/?tenant={tenant}"), "All that need me")
    deployment.api_as("bo", ["legal"]).review(changing, actions=[refund(2500), action("sign")])

    after = page.press("Send back", {"comment": "Offer credit"})

    assert "Sent back 1 of 2." in after.text
    assert "e-00 The escalation has changed since it was shown." in after.text
    assert ("Changed since you saw it" in after.text, "2500" in after.text) == (True, True)
    assert "Tick at least one." in after.press("Send back").text
    assert "Offer credit" in deployment.records(topics.REVISE, tenant)[0]["reason"]


def test_nothing_ticked_selects_nothing(deployment, tenant):
    deployment.escalate(tenant, refund(2000))
    assert "Nothing is selected" in deployment.browser_as().open("/selection?ticked=true").text
