"""A console whose own clock is wrong."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from supervisor_stream.console import history
from tests.console.deployment import follow, refund


def test_a_record_that_comes_late_does_not_set_the_clock_back(monkeypatch):
    steady = [0]
    monkeypatch.setattr(history, "steady_ms", lambda: steady[0])
    console = history.AuditClock()

    console.observe(1_000_000)
    steady[0] += 30_000
    console.observe(1_001_000)
    assert console.now_ms() == 1_030_000

    # But a broker whose clock was corrected is followed in the end.
    steady[0] += 3_600_000
    console.observe(500)
    assert console.now_ms() == 500


@pytest.mark.parametrize("ahead_s", [-120, 120])
def test_two_minutes_change_neither_a_review_nor_an_adjustment(deployment, tenant, monkeypatch, ahead_s):
    escalation, browser = deployment.escalate(tenant, refund(5000)), deployment.browser_as()
    real_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + ahead_s * 10**9)

    assert deployment.api.review(escalation).status_code == 200
    target = follow(browser.open(f"/budgets?tenant={tenant}"), "Adjust").field("target")
    assert browser.open(f"/adjust?check=1&target={target}&amount=5&for=90s").press("Adjust the limit").status == 200

    (adjustment,) = deployment.api.get("/budgets", tenant=tenant)["items"][0]["adjustments"]
    assert timedelta(0) < datetime.fromisoformat(adjustment["until"]) - datetime.now(UTC) < timedelta(seconds=95)
