"""`replay` gives the processor's decisions for a file of events."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-c", "from supervisor_stream.cli import main; main()", "replay", "--policy", "p.yaml"]
REVIEW = {"id": "r", "type": "review", "tenant": "default", "by": "ana", "proposal": "a", "decision": "approve"}


def refund(id, amount):
    return {"id": id, "agent": "x", "actions": [{"name": "refund", "args": {"amount": amount}}]}


def at(time, topic=None, value=None):
    return {"at": f"2027-01-05T{time}Z"} | ({"topic": topic, "value": value} if topic else {})


def text_of(*events):
    return "".join(
        (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)) + "\n" for event in events
    )


@pytest.fixture
def verdicts(run):
    def verdicts(*events):
        code, out, _ = run("replay", "--policy", "p.yaml", "--json", "-", stdin=text_of(*events))
        assert code == 0
        return [line["value"] for line in map(json.loads, out.splitlines()) if line["topic"] != "replies"]

    return verdicts


def test_what_a_halt_recalls_or_misses_is_told_beside_the_verdicts(run):
    halt = {"type": "halt", "tenant": "def*", "by": "ana"}
    halts = [{"topic": "commands", "value": halt | {"id": agent, "agent": agent}} for agent in ("x", "nobody")]
    _, out, err = run("replay", "--policy", "p.yaml", "--json", "-", stdin=text_of(refund("a", 5), *halts))

    assert {json.loads(line)["value"]["id"] for line in out.splitlines()} == {"a"}
    assert "recalled, unless they have started: 1" in err and "`nobody` matches nothing" in err


def test_json_has_the_verdicts_and_replies_in_order_and_nothing_else(run):
    done = {"id": "a", "step": 0, "status": "succeeded"}
    events = refund("a", 500), {"topic": "commands", "value": REVIEW}, *[{"topic": "outcomes", "value": done}] * 2
    code, out, err = run("replay", "--policy", "p.yaml", "--json", "-", stdin=text_of(*events, refund("b", "5")))
    topics = [json.loads(line)["topic"] for line in out.splitlines()]
    assert (code, topics) == (0, ["escalations", "replies", "approved", "replies", "replies", "revise", "replies"])
    assert err == "stdin:4: ignored: Step 0 is not waiting for an outcome.\n"


def test_a_refused_command_is_seen_in_both_formats(run):
    events = text_of({"topic": "commands", "value": REVIEW})
    assert "refused    No proposal is known" in run("replay", "--policy", "p.yaml", "-", stdin=events)[1]
    assert run("replay", "--policy", "p.yaml", "--json", "-", stdin=events)[1:] == (
        "",
        "stdin:1: refused: No proposal is known under this id.\n",
    )


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("amount", "cause"),
    [
        ('1, "amount": 500', "duplicate key"),
        ("0.12345678901234567890123", "would change"),
        ("1e999", "would change"),
        ("NaN", "not JSON"),
        ('"\\ud800"', "surrogate"),
        ("[" * 5000 + "]" * 5000, "nested"),
        ('"' + "x" * 700_000 + '"', "over the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_value_is_blocked_at_its_line_and_the_next_is_handled(verdicts, amount, cause, wrapped):
    line = json.dumps(at("10:00:00", "proposals", refund("a", "?")) if wrapped else refund("a", "?"))
    bad, good = verdicts("", line.replace('"?"', amount), refund("b", 5))
    assert (bad["findings"][0]["rule"], bad["source"], good["verdict"]) == ("input.invalid", "proposals/0/2", "approve")
    assert cause in bad["reason"]


@pytest.mark.parametrize("line", ["garbage", "[1]", "null", "{}", '{"id": "a"', '{"topic": "commands", "value": {'])
def test_a_line_that_is_no_event_is_a_blocked_proposal(verdicts, line):
    assert [found["verdict"] for found in verdicts(line, refund("b", 5))] == ["block", "approve"]


def test_an_outcome_counts_even_if_its_result_is_not_json(verdicts):
    failed = '{"topic": "outcomes", "value": {"id": "a", "step": 0, "status": "failed", "result": NaN}}'
    others = [refund(f"b{n}", 100) for n in range(10)]
    assert {found["verdict"] for found in verdicts(refund("a", 100), failed, *others)} == {"approve"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"at": "2027-01-05 10:00"}', "has no time zone"),
        ('{"at": 1799143200}', "seconds, milliseconds or a date"),
        ('{"at": "05/01/2027"}', "not an ISO 8601 time"),
        ('{"at": "9999-12-31T23:59:59Z"}', "1970 to 8999"),
        ('{"topic": "outcome", "value": {}}', "change it to `outcomes`"),
        ('{"topic": "approved", "value": {}}', "not a topic that the processor reads"),
        ('{"topic": "commands", "valeu": {}}', "change it to `value`"),
        ('{"topic": "commands"}', "no `value`"),
        ('{"value": {}}', "no `topic`"),
        ('{"topic": "commands", "value": {}, "value": {}}', "given twice"),
    ],
)
def test_a_broken_envelope_stops_the_replay_at_its_line(run, line, message):
    code, out, err = run("replay", "--policy", "p.yaml", "-", stdin=text_of(refund("a", 5), line, refund("b", 5)))
    assert (code, out.count("approve")) == (2, 1)
    assert err.startswith("stdin:2: bad-event: ") and message in err


def test_the_clock_starts_at_the_first_time_given_even_on_a_later_line(verdicts):
    first, second = verdicts(refund("a", 5), {"at": "2001-02-03 05:00 +01:00", **refund("b", 5)})
    assert first["decided_at"] == second["decided_at"] == "2001-02-03T04:00:00Z"


def test_with_no_time_the_clock_starts_now(verdicts):
    before = datetime.now(UTC).replace(microsecond=0)
    assert before <= datetime.fromisoformat(verdicts(refund("a", 5))[0]["decided_at"]) <= datetime.now(UTC)


def test_the_clock_never_goes_back_and_says_so(run):
    events = text_of(at("10:00:00"), at("09:00:00", "proposals", refund("a", 5)))
    _, out, err = run("replay", "--policy", "p.yaml", "-", stdin=events)
    assert "2027-01-05 10:00:00" in out and err.startswith("stdin:2: the clock never goes back")


def test_each_timer_fires_at_its_own_time(verdicts):
    found = verdicts(at("10:00:00"), refund("a", 500), at("10:30:00"), refund("b", 500), at("23:00:00"))
    assert [(each["id"], each["decided_at"][11:16]) for each in found[2:]] == [("a", "11:00"), ("b", "11:30")]


@pytest.mark.parametrize(("time", "ending"), [("11:00:00", "approve"), ("11:00:00.001", "block")])
def test_a_review_exactly_at_the_deadline_beats_the_timer(verdicts, time, ending):
    found = verdicts(at("10:00:00"), refund("a", 500), at(time, "commands", REVIEW))
    assert [each["verdict"] for each in found] == ["escalate", ending]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_as_windows_saves_it_gives_the_same_result(run, encoding):
    text = text_of(at("10:00:00"), refund("café", 500))
    Path("clean.jsonl").write_text(text, encoding="utf-8")
    Path("saved.jsonl").write_bytes((text + " \n\n").replace("\n", "\r\n").encode(encoding))
    clean, saved = (run("replay", "--policy", "p.yaml", "--json", file) for file in ("clean.jsonl", "saved.jsonl"))
    assert saved == clean and "café" in clean[1]


def test_a_workers_text_stays_text(run):
    name = "[red]\x1b[2J\u202e\u2028\x9b\x7f"
    events = text_of({"id": name, "agent": "x", "actions": [{"name": name}]})
    table, lines = (run("replay", "--policy", "p.yaml", "-", *flag, stdin=events)[1] for flag in ([], ["--json"]))
    assert "[red]<U+001B>[2J<U+202E>" in table
    assert (table + lines).replace("\n", "").isprintable()
    assert json.loads(lines.splitlines()[0])["value"]["id"] == name


def test_a_missing_file_or_a_bad_policy_is_a_message(run, write):
    assert run("replay", "--policy", "p.yaml", "no.jsonl")[2].startswith("no.jsonl cannot be read")
    write("p.yaml", "rulez: []")
    assert run("replay", "--policy", "p.yaml", "-", stdin="")[2].startswith("p.yaml:1: unknown-key")


def started(*args, **pipes):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | pipes
    return subprocess.Popen([*COMMAND, *args], text=True, **pipes)


def test_a_slow_pipe_is_answered_line_by_line_and_cannot_start_the_clock_late(write):
    with started("--json", "-") as process:
        print(json.dumps(refund("a", 5)), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["topic"] == "approved"
        _, err = process.communicate(text_of({"at": "2001-01-01T00:00:00Z"}))
    assert process.returncode == 2 and "stdin:2: bad-event: the first time in the stream came too late" in err


def test_a_pipe_is_searched_for_its_first_time_and_loses_no_line(write):
    with started("--json", "-") as process:
        out, _ = process.communicate(text_of(*(refund(f"p{n}", 0) for n in range(2000)), at("10:00:00")))
    assert out.count('"decided_at":"2027-01-05T10:00:00Z"') == 2000


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_it_shows_progress_on_a_terminal_and_ends_quietly_when_its_reader_leaves(write):
    write("many.jsonl", text_of(*(refund(f"p{n}", 0) for n in range(5000))))
    screen, terminal = os.openpty()
    with started("many.jsonl", stderr=terminal) as process:
        assert all(process.stdout.readline() for _ in range(2000))
        process.stdout.close()
    shown = os.read(screen, 65536).decode()
    os.close(screen), os.close(terminal)
    assert process.returncode == 0 and "Replaying: line " in shown and "Error" not in shown


@pytest.mark.parametrize("document", [json.dumps([refund("a", 5)]), json.dumps(refund("a", 5), indent=2)])
def test_one_json_document_is_blocked_with_a_hint(run, document):
    code, out, err = run("replay", "--policy", "p.yaml", "-", stdin=document)
    assert code == 0 and "approve" not in out and "one object a line" in err
