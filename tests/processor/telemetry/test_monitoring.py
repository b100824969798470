"""The alert rules, the dashboard and the manual, against the metrics that really exist."""

import json
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from supervisor_stream.processor.telemetry import catalog
from tests.processor.telemetry.watched import POLICY
from tests.support.desk import act
from tests.support.tools import ROOT, require

RULES = ROOT / "helm/files/alerts.yaml"
RULE_TESTS = ROOT / "tests/processor/telemetry/alerts_test.yaml"
ALERTS = [rule for group in YAML(typ="safe").load(RULES)["groups"] for rule in group["rules"]]
PANELS = json.loads((ROOT / "helm/files/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
# Prometheus adds the first two, and the dashboard makes the third.
OUTSIDE_LABELS = {"namespace", "job", "short"}


def promtool(*arguments, text=None):
    done = subprocess.run([require("promtool"), *arguments], input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def exposition(watch, collector):
    desk = watch(POLICY, **collector.environment)
    desk.telemetry.restored(0, 0.1, 0)
    desk.propose(act("refund", amount=500))
    desk.send("proposals", desk.proposal(act("cancel_order")))
    desk.review(desk.propose(act("refund", amount=5000)))
    return desk.telemetry.render()[1].decode()


def test_promtool_accepts_the_metrics(exposition):
    promtool("check", "metrics", text=exposition)


def test_each_alert_fires_on_its_fault_and_not_on_a_near_miss():
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("test", "rules", RULE_TESTS)
    assert set(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text())) == {alert["alert"] for alert in ALERTS}


def test_the_dashboards_queries_are_valid_promql(tmp_path):
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "5m")} for n, query in enumerate(QUERIES)]
    (path := tmp_path / "queries.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", path)


def test_every_metric_and_label_that_the_dashboard_and_alerts_name_exists(exposition):
    served = [sample for family in text_string_to_metric_families(exposition) for sample in family.samples]
    for query in QUERIES + [alert["expr"] for alert in ALERTS]:
        names = set(re.findall(r"supervisor_\w+", query))
        assert names and names <= {sample.name for sample in served}, query
        pairs = {pair for sample in served if sample.name in names for pair in sample.labels.items()}
        grouped = {label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", ")}
        assert grouped - OUTSIDE_LABELS <= {label for label, _ in pairs}, query
        assert set(re.findall(r'(\w+)!?="(.*?)"', query)) <= pairs, query


def test_the_manual_lists_every_metric_and_every_alert_with_its_severity():
    manual = (ROOT / "docs/observability.md").read_text()
    assert set(re.findall(r"^\| `(supervisor_\w+)`", manual, re.MULTILINE)) == {metric.name for metric in catalog.ALL}
    rows = dict(re.findall(r"^\| `(Supervisor\w+)` \| (\w+) \|", manual, re.MULTILINE))
    assert rows == {alert["alert"]: alert["labels"]["severity"] for alert in ALERTS}
