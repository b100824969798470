"""The JSON API, in front of a real processor."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx
import pytest

from supervisor_stream.console.sending import send_command
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.commands import Halt, Resume
from supervisor_stream.protocol.keys import Keyring
from tests.console.deployment import action, refund
from tests.support.kafka import run, wait_until


def test_an_edit_is_granted_and_the_inbox_shows_it_gone_at_once(deployment, tenant):
    escalation = deployment.escalate(tenant, refund(5000), intent="Refund a damaged order")
    assert [item["id"] for item in deployment.api.get("/escalations", tenant=tenant)["items"]] == [escalation["id"]]
    assert [(b["budget"], b["cost"], b["free"]) for b in escalation["budgets"]] == [("daily-refunds", 5000, 10000)]

    answer = deployment.api_as("Ana@example.com", ["finance"]).review(escalation, actions=[refund(Decimal("800.10"))])

    assert (answer.status_code, answer.json()["reason"]) == (200, "Approved with changes by ana@example.com.")
    assert deployment.api.get("/escalations", tenant=tenant)["total"] == 0
    assert deployment.granted(tenant) == [refund(Decimal("800.10"))]
    shown = deployment.api.get("/proposal", tenant=tenant, id=escalation["id"])
    assert (shown["state"], shown["edited"], shown["actions"][0]["args"]["amount"]) == (
        "approved",
        True,
        Decimal("800.1"),
    )


def test_the_inbox_is_soonest_first_and_can_be_filtered(deployment, tenant):
    slow = deployment.escalate(tenant, action("publish", title="Spring sale"))["id"]
    middle = deployment.escalate(tenant, refund(5000), agent="billing-1")["id"]
    soon = deployment.escalate(tenant, action("wire", amount=1))["id"]
    outsider = deployment.api_as("bo", [])

    def listed(**query):
        return [item["id"] for item in outsider.get("/escalations", tenant=tenant, **query)["items"]]

    assert listed() == [soon, middle, slow]
    assert listed(limit=1, offset=1) == listed(queue="finance") == listed(agent="billing-1") == [middle]
    assert listed(q="SALE spring") == listed(action="publish") == [slow]
    assert listed(mine=True) == [soon, slow]


def test_a_refusal_comes_back_with_the_processors_reason_and_the_escalation_stays_open(deployment, tenant):
    escalation = deployment.escalate(tenant, refund(5000))

    too_much = deployment.api.review(escalation, actions=[refund(9500)])
    outsider = deployment.api_as("bo", []).review(escalation)

    assert (too_much.status_code, outsider.status_code) == (409, 409)
    assert "No refund may be over 9000 USD." in too_much.json()["reason"]
    assert outsider.json()["reason"] == "bo is not a reviewer for finance."
    assert deployment.api.get("/escalations", tenant=tenant)["total"] == 1


def test_an_id_makes_a_retry_harmless_and_belongs_to_one_person(deployment, tenant):
    escalation = deployment.escalate(tenant, action("wire", amount=1))
    ana, bo = deployment.api_as("ana"), deployment.api_as("bo")

    first, again = (ana.review(escalation, id="vote").json() for _ in range(2))
    assert (first["result"], first["state"], first["repeated"]) == ("applied", "escalated", False)
    assert (again["result"], again["repeated"]) == ("applied", True)
    assert ana.get("/escalations", tenant=tenant)["items"][0]["quorums"][0]["approved_by"] == ["ana"]

    assert bo.review(escalation, id="vote").json()["state"] == "approved"
    assert len(deployment.granted(tenant)) == 1


def test_r6_two_reviewers_at_once_give_one_ending(deployment, tenant):
    escalation = deployment.escalate(tenant, refund(5000))
    reviewers = [deployment.api_as(name) for name in ("ana", "bo", "cy", "di")]

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda reviewer: reviewer.review(escalation).json(), reviewers))

    assert sorted(answer["result"] for answer in answers) == ["applied", "refused", "refused", "refused"]
    assert deployment.granted(tenant) == [refund(5000)]


def test_r6_approvals_on_either_side_of_the_timeout_give_one_ending_each(deployment, tenant):
    ids = [deployment.propose(tenant, action("hurry", n=n)) for n in range(5)]
    escalations = wait_until(lambda: (found := deployment.records(topics.ESCALATIONS, tenant))[4:] and found)

    def approve(escalation, offset_s):
        at = datetime.fromisoformat(escalation["expires_at"]) + timedelta(seconds=offset_s)
        wait_until(lambda: datetime.now(UTC) >= at, interval_s=0.005)
        return deployment.api.review(escalation).json()["result"]

    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(approve, escalations, (-1, -0.2, -0.1, -0.03, 0.5)))

    for escalation, result in zip(escalations, results, strict=True):
        deployment.api.wait_for(tenant, escalation["id"], "approved" if result == "applied" else "blocked")
    endings = [r["id"] for topic in (topics.APPROVED, topics.BLOCKED) for r in deployment.records(topic, tenant)]
    assert sorted(endings) == sorted(ids)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"by": "ceo"}, "`by` is set by the console"),
        ({"groups": ["finance"]}, "`groups` is set by the console"),
        ({"digest": None}, "must give the `digest`"),
        ({"decision": "maybe"}, "$.decision"),
        ({"action": [refund(1)]}, "unknown field `action`"),
        ({"comment": "x" * 2001}, "$.comment"),
    ],
)
def test_a_bad_command_is_named_and_never_sent(deployment, tenant, fields, complaint):
    answer = deployment.api.review({"tenant": tenant, "id": "p", "digest": "d"}, **fields)

    assert answer.status_code == 400
    assert complaint in answer.json()["error"]
    assert deployment.records(topics.COMMANDS, tenant) == []


def test_bad_requests_get_a_sentence(deployment):
    http = deployment.api.http
    assert "not JSON" in http.post("/commands", content=b"{").json()["error"]
    assert "must be a JSON object" in http.post("/commands", content=b"[]").json()["error"]
    assert "$.limit" in http.get("/escalations?limit=0").json()["error"]
    assert "`tenant` and `id`" in http.get("/proposal").json()["error"]
    assert http.get("/proposal?tenant=a&id=b").status_code == http.get("/nothing").status_code == 404


def test_someone_in_two_queues_counts_for_one_of_them_and_for_a_queue_that_lists_nobody(deployment, tenant):
    escalation = deployment.escalate(tenant, refund(5000), action("sign"), action("wire"))

    assert deployment.api_as("ana", ["finance", "legal"]).review(escalation).json()["state"] == "escalated"

    shown = deployment.api.get("/proposal", tenant=tenant, id=escalation["id"])
    counted = {quorum["queue"]: quorum["approved_by"] for quorum in shown["quorums"]}
    assert counted == {"finance": ["ana"], "legal": [], "treasury": ["ana"]}
    assert deployment.api_as("bo", ["finance"]).review(escalation).json()["state"] == "approved"


def test_budgets_show_spent_held_and_free_and_can_be_adjusted(deployment, tenant):
    paid = deployment.propose(tenant, refund(Decimal("0.10")))
    deployment.report(tenant, deployment.api.wait_for(tenant, paid, "approved")["id"], "succeeded")
    deployment.api.wait_for(tenant, paid, "succeeded")
    deployment.api.wait_for(tenant, deployment.propose(tenant, refund(Decimal("0.20"))), "approved")
    until = datetime.now(UTC) + timedelta(hours=1)

    answer = deployment.api.command(
        "adjust", tenant, budget="daily-refunds", key=["support-7"], amount=500, until=until
    )

    assert answer.status_code == 200
    (budget,) = deployment.api.get("/budgets", tenant=tenant)["items"]
    assert [str(budget[name]) for name in ("spent", "held", "free", "limit")] == ["0.10", "0.20", "10499.70", "10500"]
    assert (budget["per"], budget["key"], budget["window"]) == (["agent"], ["support-7"], "rolling 24h")


def test_an_unknown_step_is_listed_until_it_is_resolved(deployment, tenant):
    proposal_id = deployment.api.wait_for(tenant, deployment.propose(tenant, refund(50)), "approved")["id"]
    deployment.report(tenant, proposal_id, "unknown")
    (step,) = wait_until(lambda: deployment.api.get("/unknown-steps", tenant=tenant)["items"])
    assert (step["step"], step["executor"]) == (0, "payments")

    assert deployment.api.command("resolve", tenant, proposal=proposal_id, step=0, status="failed").status_code == 200

    assert deployment.api.get("/unknown-steps", tenant=tenant)["items"] == []
    assert [budget["spent"] for budget in deployment.api.get("/budgets", tenant=tenant)["items"]] in ([], [0])


def test_a_halt_of_every_tenant_is_answered_by_every_partition_and_lists_live_grants(deployment, tenant):
    agent = f"rogue-{tenant}"
    live = deployment.api.wait_for(tenant, deployment.propose(tenant, refund(50), agent=agent), "approved")["id"]
    frozen = deployment.escalate(tenant, refund(5000), agent=agent)

    answer = deployment.api.command("halt", "*", agent=agent).json()

    assert (answer["result"], len(answer["acknowledged"])) == ("applied", 4)
    assert [grant["id"] for grant in answer["live_grants"]["grants"]] == [live]
    assert "unless they have started: 1" in answer["reason"]
    (halt,) = [halt for halt in deployment.api.get("/halts", tenant=tenant)["items"] if halt["agent"] == agent]
    assert not halt["partial"]
    assert deployment.api.get("/escalations", tenant=tenant)["items"][0]["halted"]
    assert deployment.api.review(frozen).status_code == 409

    assert deployment.api.command("resume", "*", agent=agent).status_code == 200
    assert deployment.api.review(frozen).status_code == 200


def test_decisions_can_be_searched_and_a_stopped_run_resumed(deployment, tenant):
    ids = [deployment.propose(tenant, action("get_order", order=7), run="loop") for _ in range(3)]
    assert [p["id"] for p in deployment.api.wait_for(tenant, ids[-1], "blocked")["run_so_far"]] == ids

    found = deployment.api.get("/decisions", tenant=tenant, period="1h")
    assert [event["verdict"] for event in found["items"]] == ["block", "approve", "approve"]
    assert sum(bucket["counts"]["approve"] for bucket in found["chart"]) == 2
    assert [event["id"] for event in deployment.api.get("/decisions", tenant=tenant, q="max_repeats")["items"]] == ids[
        2:
    ]

    (stopped,) = wait_until(lambda: deployment.api.get("/stopped-runs", tenant=tenant)["items"])
    assert (stopped["run"], stopped["setting"]) == ("loop", "max_repeats")
    assert deployment.api.command("resume", tenant, run="loop").status_code == 200
    assert deployment.api.get("/stopped-runs", tenant=tenant)["items"] == []


def test_a_halt_key_can_halt_with_no_console_and_do_nothing_else(deployment, tenant):
    def send(key, kind):
        return run(
            send_command(deployment.connection, key, kind(id=kind.__name__, tenant=tenant, by="ana"), timeout_s=60)
        )

    key = deployment.keyring.issue("halt")
    forged = send(Keyring.create().issue("halt"), Halt)
    assert (forged.result, "signature does not match" in forged.reason) == ("refused", True)
    assert send(key, Halt).result == "applied"
    assert "nothing but halts" in send(key, Resume).reason


def test_a_local_console_answers_only_under_a_loopback_name_and_only_with_a_token(deployment):
    assert deployment.api.http.get("/me", headers={"Host": "rebound.example"}).status_code == 421
    assert deployment.api.http.get("/me", headers={"Host": "localhost:1"}).status_code == 200
    assert httpx.get(f"{deployment.console.url}/api/v1/me").status_code == 401
    assert [httpx.get(deployment.console.url + path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
