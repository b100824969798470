"""The example policies are clean, pass their cases, and cope with calls that real models made."""

import json
from collections import Counter

import pytest

from tests.support.tools import ROOT, real_data

EXAMPLES = ROOT / "examples" / "policies"
NAMES = sorted({file.name.partition(".")[0] for file in EXAMPLES.glob("*.yaml")})


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("command", ["check", "test"])
def test_an_example_is_clean_and_its_cases_reach_every_rule(run, command, name):
    code, out, err = run(command, "--strict", EXAMPLES / f"{name}.yaml")
    assert code == 0, out + err


@pytest.fixture
def judge(run):
    def judge(example, agent, action, args):
        line = json.dumps({"id": "p", "agent": agent, "actions": [{"name": action, "args": args}]})
        _, out, _ = run("replay", "--json", "--policy", EXAMPLES / f"{example}.yaml", "-", stdin=line)
        return json.loads(out.splitlines()[0])["value"]

    return judge


def test_p4_every_recipient_is_seen_with_its_true_domain(judge):
    args = {
        "to": "ana@example.com; A@ONE.TEST, Bo <b@two.test>",
        "cc": [{"email": "c@three.test"}],
        "bcc": ["d@example.com.other.test"],
    }
    decision = judge("email-assistant", "assistant-1", "send_email", args | {"subject": "Hi", "body": "Hi"})
    assert decision["reason"] == "We do not know a@one.test, b@two.test, c@three.test, d@example.com.other.test."


def test_p5_a_write_hidden_in_a_query_is_blocked(judge):
    query = "WITH x AS (DELETE FROM orders RETURNING id) SELECT * FROM x LIMIT 1"
    decision = judge("sql-analyst", "analyst-1", "run_sql", {"query": query})
    assert (decision["verdict"], [finding["rule"] for finding in decision["findings"]]) == ("block", ["read-only"])


def test_p6_a_read_that_looks_like_a_write_is_granted_unchanged(judge):
    query = "WITH x AS (SELECT 'drop table' AS t) /* delete */ SELECT upper(t) FROM x;"
    assert judge("sql-analyst", "analyst-1", "run_sql", {"query": query})["action"]["args"] == {"query": query}


@pytest.mark.parametrize("domain", ["banking", "slack", "travel", "workspace", "airline", "retail"])
def test_on_recorded_calls_every_tool_is_listed_and_no_rule_fails_to_evaluate(run, domain):
    recorded = real_data("tool_calls.jsonl").read_bytes().splitlines()
    calls = [call for call in map(json.loads, recorded) if call["source"].endswith(domain)]
    lines = [json.dumps({"at": "2022-01-01T00:00:00Z"})]
    for number, call in enumerate(calls):
        names = {"id": str(number), "tenant": call["run"], "run": call["run"], "agent": call["agent"]}
        lines.append(json.dumps(names | {"actions": [{"name": call["action"], "args": call["args"]}]}))
    _, out, _ = run("replay", "--json", "--policy", EXAMPLES / f"{domain}.yaml", "-", stdin="\n".join(lines))
    # A call that waits for facts has a look-up, and no verdict yet.
    records = [each for each in map(json.loads, out.splitlines()) if each["topic"] != "replies"]
    topics = Counter({each["value"]["id"]: each["topic"] for each in records}.values())
    assert topics.total() == len(calls) and topics["approved"] > len(calls) / 2
    assert "could not be checked" not in out and "action.unknown" not in out
