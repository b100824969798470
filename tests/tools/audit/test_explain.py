import json

from supervisor_stream.protocol import topics
from supervisor_stream.tools.audit.timeline import Edit, timelines
from tests.support.desk import act
from tests.tools.audit.ledger import POLICY, refund

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def story(ledger, id):
    return timelines(record for record in ledger.audit if record.id == id)


def test_r1_the_refund_story_is_told_in_full(ledger, cli):
    ledger.succeed(refund(300))
    email = act("send_email", to="ana@example.com")
    proposal = ledger.proposal(refund(5000), email, id="big", intent="Refund a damaged order")
    ledger.send(topics.PROPOSALS, proposal, [("traceparent", f"00-{TRACE}-00f067aa0ba902b7-01".encode())])
    big = ledger.log[topics.REPLIES][-1]
    ledger.wait(hours=2)
    ledger.review(big, actions=[refund(800), email], comment="Only the lamp")
    ledger.report(big, "succeeded", result={"amount": 799.5})
    ledger.report(big, "succeeded", step=1)

    (timeline,) = story(ledger, "big")
    proposed, reviewed, refunded, _ = timeline.events
    assert proposed.objections[0].values == {"args.amount": 5000, "vars.auto_refund": 1000}
    assert (proposed.budgets, proposed.budgets_if_approved[0].held) == ([], 5000)
    assert reviewed.edits == [Edit(step=0, action="refund", argument="amount", before=5000, after=800)]
    assert refunded.granted_action == "send_email"
    assert (timeline.state, timeline.trace_id, timeline.actions[0].args) == ("succeeded", TRACE, {"amount": 800})

    text = cli("explain", "big", ledger.export()).out
    for words in (
        "rule auto-refund-limit (escalate to finance, step 0)",
        "saw args.amount = 5000",
        "ana@example.com reviewed (approve)",
        "amount 5000 -> 800",
        "Only the lamp",
        "spent 300 -> 1099.5, held 800 -> 0, limit 10000",
        "Result: succeeded",
        TRACE,
    ):
        assert words in text


def test_what_was_remembered_is_told(ledger, cli):
    ledger.load("actions: {read: {remember: {opened: args.id}, remember_result: {owners: result.owner}}}")
    read = ledger.propose(act("read", id="r-1"), run="ticket")
    ledger.report(read, "succeeded", result={})

    text = cli("explain", read.id, ledger.export()).out
    assert 'memory opened ["ticket"]: remembered ["r-1"]' in text
    assert 'memory owners ["ticket"] is now an error to read' in text


def test_a_default_that_a_reviewer_sends_back_is_not_their_change(ledger, cli):
    ledger.load("actions: {pay: {risk: high, args: {amount: number, fee: {type: number, default: 2}}}}")
    pay = ledger.propose(act("pay", amount=9))
    ledger.wait(minutes=1)
    ledger.review(pay, actions=[act("pay", amount=5, fee=2)], written_ms=ledger.now_ms - 30_000)

    text = cli("explain", pay.id, ledger.export()).out
    assert [line.strip() for line in text.splitlines() if "changed step" in line] == [
        "changed step 0 (pay): amount 9 -> 5"
    ]
    assert "written at 2027-01-05T10:00:30" in text


def test_a_refused_edit_and_a_timeout_are_told(ledger):
    big = ledger.propose(refund(5000), act("send_email"))
    ledger.review(big, actions=[refund(50_000)])
    ledger.wait(hours=5)
    (timeline,) = story(ledger, big.id)
    _, refused, timeout = timeline.events
    assert (refused.result, [edit.argument for edit in refused.edits]) == ("refused", ["amount", None])
    assert (timeout.kind, timeline.state, timeline.actions) == ("timeout", "blocked", timeline.proposed)


def test_b8_a_step_that_was_unknown_and_then_resolved_is_told(ledger):
    lost = ledger.propose(refund(10))
    for _ in range(5):
        ledger.ask("status", lost)
    ledger.wait(hours=1)
    ledger.command("resolve", proposal=lost.id, step=0, status="failed")
    (timeline,) = story(ledger, lost.id)
    assert [(e.kind, e.times) for e in timeline.events] == [
        ("proposal", 1),
        ("status", 5),
        ("timeout", 1),
        ("resolve", 1),
    ]
    assert [result.status for result in timeline.results] == ["failed"]
    assert timeline.events[-1].budgets[0].spent == 0


def test_r7_an_id_is_told_apart_by_tenant_and_by_use(ledger, cli):
    ledger.succeed(refund(1), id="x")
    ledger.propose(refund(2), id="x")  # refused, and no new story
    ledger.succeed(refund(3), id="x", tenant="bigco")
    ledger.wait(days=8)
    ledger.propose(refund(4), id="x")
    ledger.propose(refund(5), id="xy", context={"id": "x"})

    told = cli("explain", "x", ledger.export(), "--json").json["timelines"]
    assert [(t["tenant"], t["proposed"][0]["args"]["amount"], t["state"]) for t in told] == [
        ("acme", 1, "succeeded"),
        ("bigco", 3, "succeeded"),
        ("acme", 4, "approved"),
    ]
    assert "used 2 times" in cli("explain", "x", ledger.export(), "--tenant", "acme").out


def test_an_unknown_id_and_expired_history_are_named(ledger, cli):
    ledger.succeed(refund(1), id="old")
    ledger.succeed(refund(1), id="half")
    unknown = cli("explain", "nope", ledger.export())
    assert unknown.status == 2 and "the id is unknown" in unknown.err

    rest = ledger.export(ledger.committed()[4:], expired=[0])
    assert "may have expired" in cli("explain", "old", rest).err
    half = cli("explain", "half", rest).out
    assert "has expired" in half and "Result: succeeded" in half


def test_users_text_stays_text(ledger, cli):
    text = "[red]\x1b[2J\x9b\u202e\nResult: fine"
    ledger.propose(act(text, note=text), id="x", agent=text, intent=text)
    laxer = ledger.policy_file("default: approve\n" + POLICY)
    for out in (cli("explain", "x", ledger.export()).out, cli("backtest", ledger.export(), "--policy", laxer).out):
        assert "[red]<U+001B>[2J<U+009B><U+202E><U+000A>Result: fine" in out
        assert not set(out) & set("\x1b\x9b\u202e")
    as_json = cli("explain", "x", ledger.export(), "--json").out
    assert as_json.isascii() and json.loads(as_json)["timelines"][0]["intent"] == text
