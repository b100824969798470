"""A proposal's page tells what `explain` tells."""

import pytest

from supervisor_stream.console import proposals
from supervisor_stream.console.server import trace_template
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit.explain import explain
from tests.console.deployment import POLICY, refund
from tests.console.test_views import ACCESS, engine_with, message, new_console
from tests.support.kafka import run

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def traced(flags):
    return [(headers.TRACEPARENT, f"00-{TRACE}-00f067aa0ba902b7-{flags}".encode())]


def test_r1_the_page_shows_what_the_rule_saw_who_reviewed_the_budget_and_the_result(deployment, tenant):
    waiting = deployment.escalate(tenant, refund(5000), headers=traced("01"))
    deployment.api_as("ana").review(waiting, actions=[refund(800)], comment="One item was damaged")
    done = {"id": waiting["id"], "tenant": tenant, "step": 0, "status": "succeeded", "result": {"receipt": "r-1"}}
    deployment.produce(topics.OUTCOMES, done)
    shown = deployment.api.wait_for(tenant, waiting["id"], "succeeded")

    page = deployment.browser_as().open(waiting["url"])
    for fact in (
        "Rule auto-refund-limit, step 0: A refund of 5000",
        "It saw args.amount 5000",
        "ana approved",
        "One item was damaged",
        "amount 5000 → 800",
        "spent 0 held 0 → 800 limit 10,000",
        "spent 0 → 800 held 800 → 0",
        'result {"receipt":"r-1"}',
    ):
        assert fact in page.text
    assert f'href="https://traces.example.com/trace/{TRACE}"' in page.response.text
    (told,) = run(explain(deployment.connection, waiting["id"], tenant))
    assert (shown["timeline"], shown["timeline_complete"]) == (codec.parse(codec.encode(told.events))[0], True)


def test_a_trace_that_was_not_sampled_has_no_link(deployment, tenant):
    assert deployment.escalate(tenant, refund(5000), headers=traced("00"))["trace_url"] is None
    assert deployment.escalate(tenant, refund(5000))["trace_url"] is None


def test_what_the_console_did_not_keep_is_found_in_the_audit_log(deployment, tenant):
    waiting = deployment.escalate(tenant, refund(5000), context={"transcript": "x" * 60_000}, headers=traced("01"))
    browser = deployment.browser_as()

    assert "Search the audit log for the rest" in browser.open(waiting["url"]).text
    assert (waiting["timeline_complete"], waiting["trace_url"][-32:]) == (False, TRACE)
    assert "It saw args.amount 5000" in browser.open(waiting["url"] + "&whole=true").text
    assert deployment.api.get("/proposal", id=waiting["id"], whole="true")["timeline_complete"]


def test_what_a_rule_saw_is_withheld_once_an_argument_becomes_sensitive():
    console, engine = new_console(), engine_with(refund(5000))

    def seen():
        batch = engine.take()
        console.state.apply(0, [message(value, key) for key, value in batch.changes.items()])
        console.history.apply(0, [message(one.value) for one in batch.outputs if one.topic == topics.AUDIT])
        return proposals.detail(console, ACCESS.person("ana", []), "default", "p-0").timeline[0].objections[0].values

    assert seen() == {"args.amount": 5000}
    engine.load(parse_policy(POLICY.replace("  refund:\n", "  refund:\n    sensitive: [customer]\n")), 1)
    assert seen() == {}


@pytest.mark.parametrize("text", ["https://traces.example.com/", "javascript:{trace_id}"])
def test_a_trace_url_that_cannot_work_is_refused(text):
    with pytest.raises(SupervisorError, match="--trace-url must be"):
        trace_template(text)
