"""An agent's calls through the sidecar, to a real processor and executor."""

import json
import selectors
import shlex
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from supervisor_stream.gateways.sidecar.server import MAX_WAITING
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.keys import save
from supervisor_stream.protocol.signatures import sign_input
from tests.gateways.sidecar.deployment import Sidecar, finish, plan, refund
from tests.support.deployment import KEYRING
from tests.support.kafka import free_port, produce, read, wait_until
from tests.support.manual import ACTIVATED, examples, shell
from tests.support.programs import Background
from tests.support.tools import require


def records(connection, topic, id):
    found = read(connection, topic, until=lambda records: any(record.json.get("id") == id for record in records))
    return [record for record in found if record.json.get("id") == id]


def approve(connection, id, **changes):
    [escalation] = records(connection, topics.ESCALATIONS, id)
    review = {"id": f"review-{id}", "type": "review", "tenant": "acme", "by": "ana", "proposal": id}
    review |= {"digest": escalation.json["digest"], "decision": "approve", "created_at": datetime.now(UTC)}
    value = codec.encode(review | changes)
    headers = sign_input(KEYRING.issue("console"), topics.COMMANDS, connection.prefix, value)
    produce(connection, topics.COMMANDS, value, key="acme", headers=headers)


def runs_of(ran, id):
    return [(grant.action.name, grant.args) for grant in ran if grant.id == id]


def times_sent(connection, id):
    """The different `created_at`s with which this id has been proposed."""
    sent = [record.json for record in read(connection, topics.PROPOSALS)]
    return {proposal["created_at"] for proposal in sent if proposal["id"] == id and "actions" in proposal}


def test_a_call_runs_once_however_often_it_is_sent_and_its_amount_stays_exact(sidecar, ran):
    first = sidecar.post("call", "once", **refund(19.99), run="ticket-1")
    assert '"result":{"amount":19.99}' in first.text
    assert (first.json()["ok"], first.json()["agent"], first.json()["tenant"]) == (True, "support-7", "acme")

    assert sidecar.reply("call", "once", **refund(19.99), run="ticket-1") == first.json()
    assert runs_of(ran, "once") == [("refund", {"amount": Decimal("19.99")})]

    reused = sidecar.reply("call", "once", **refund(20), run="ticket-1")
    assert (reused["state"], reused["findings"][0]["rule"]) == ("blocked", "input.id_reused")


def test_a_refusal_is_an_answer_and_not_an_http_error(sidecar):
    blocked = sidecar.reply("call", "forbidden", action="drop_database")
    revise = sidecar.reply("call", "mistyped", **refund("50"))
    assert [(r["state"], r["ok"], r["final"]) for r in (blocked, revise)] == [
        ("blocked", False, True),
        ("revise", False, True),
    ]
    assert revise["suggestion"] == {"actions": [{"name": "refund", "args": {"amount": 50}}]}


def test_a_call_that_outlasts_its_timeout_is_resumed_and_tells_what_the_reviewer_changed(processor, sidecar, ran):
    first = sidecar.reply("propose", "large", **plan(5000))
    assert (first["state"], first["final"]) == ("escalated", False)

    def still_waiting():
        answer = sidecar.post("wait", "large", timeout=0.5)
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
        return answer.json()["state"] and answer.json()

    pending = wait_until(still_waiting)
    assert (pending["id"], pending["created_at"], pending["state"]) == ("large", first["created_at"], "escalated")

    approve(processor.connection, "large", **plan(800))
    done = sidecar.reply("wait", "large")
    assert (done["ok"], done["edited"], done["actions"][0]["args"]) == (True, True, {"amount": 800})
    assert runs_of(ran, "large") == [("refund", {"amount": 800}), ("send_email", {})]


def test_a_cancelled_escalation_never_runs(sidecar, ran):
    sidecar.reply("propose", "withdrawn", **plan(5000))
    waiting = sidecar.begin("wait", "withdrawn")

    cancelled = sidecar.reply("cancel", "withdrawn")
    assert (cancelled["state"], cancelled["findings"][0]["rule"]) == ("blocked", "cancelled")
    assert finish(waiting)[1]["state"] == sidecar.reply("status", "withdrawn")["state"] == "blocked"
    assert runs_of(ran, "withdrawn") == []


def test_a_crowd_of_waits_is_bounded_keeps_no_cancel_out_and_frees_its_places_by_hanging_up(sidecar):
    sidecar.reply("propose", "crowded", **plan(5000))
    crowd = [sidecar.begin("wait", "crowded") for _ in range(MAX_WAITING + 1)]

    with selectors.DefaultSelector() as answers:
        for line in crowd:
            answers.register(line, selectors.EVENT_READ)
        [(turned_away, _)] = answers.select(120)
    crowd.remove(turned_away.fileobj)
    assert finish(turned_away.fileobj)[0] == sidecar.post("wait", "crowded").status_code == 429

    # One who hangs up makes room, and has withdrawn nothing.
    crowd.pop().close()
    wait_until(lambda: sidecar.post("wait", "crowded", timeout=0.01).status_code == 503)
    assert sidecar.reply("status", "crowded")["state"] == "escalated"

    sidecar.reply("cancel", "crowded")
    assert [finish(line)[1]["state"] for line in crowd] == ["blocked"] * (MAX_WAITING - 1)


def test_an_id_that_may_have_been_forgotten_is_undetermined_and_never_a_refusal(sidecar, ran):
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    for answer in (
        sidecar.post("call", "old", **refund(1), created_at=yesterday),
        sidecar.post("wait", "never"),
        sidecar.post("cancel", "never"),
    ):
        assert (answer.status_code, answer.json()["forgotten"]) == (503, True)
        assert "Retry-After" not in answer.headers and "explain" in answer.json()["error"]["fix"]
    assert sidecar.reply("status", "never")["state"] == "not_found"
    assert runs_of(ran, "old") == []


def test_the_callers_trace_reaches_the_grant(processor, sidecar):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    assert sidecar.http.post("/v1/call", json={"id": "traced", **refund(1)}, headers=headers).json()["ok"]
    [grant] = records(processor.connection, topics.APPROVED, "traced")
    assert trace.encode() in grant.headers["traceparent"]

    garbled = sidecar.http.post("/v1/call", json={"id": "untraced", **refund(1)}, headers={"traceparent": "x"})
    assert garbled.json()["ok"]


def test_with_the_processor_silent_the_answer_is_503_and_a_resume_keeps_its_created_at(processor, sidecar, ran):
    processor.pause()
    try:
        answer = sidecar.post("call", "unheard", **refund(50), timeout=0.5)
        again = sidecar.post("call", "unheard", **refund(50), timeout=0.5)
        records(processor.connection, topics.PROPOSALS, "unheard")
    finally:
        processor.resume()
    body = answer.json()
    assert (answer.status_code, body["error"]["code"], body["id"]) == (503, "undetermined", "unheard")
    assert (body["state"], body["forgotten"]) == (None, False) and "same request again" in body["error"]["fix"]
    assert (again.status_code, again.json()["created_at"]) == (503, body["created_at"])

    # Its time to be decided has passed, so it does not run late.
    resumed = sidecar.reply("call", "unheard", **refund(50), created_at=body["created_at"])
    assert (resumed["state"], resumed["findings"][0]["rule"]) == ("blocked", "input.expired")
    assert times_sent(processor.connection, "unheard") == {body["created_at"]} and runs_of(ran, "unheard") == []


def test_a_stopping_sidecar_answers_503_and_another_resumes_the_call(processor, sidecar, ran, tmp_path):
    with Sidecar(processor.connection, tmp_path) as stopping:
        waiting = stopping.begin("call", "moved", **refund(5000))
        records(processor.connection, topics.ESCALATIONS, "moved")
        stopping.process.terminate()
        status, body = finish(waiting)
        assert (status, body["id"], body["state"]) == (503, "moved", "escalated")
        assert stopping.process.wait(60) == 0, stopping.output

    resumed = sidecar.begin("call", "moved", **refund(5000), created_at=body["created_at"])
    approve(processor.connection, "moved")
    status, reply = finish(resumed)
    assert (status, reply["ok"], reply["created_at"]) == (200, True, body["created_at"])
    assert times_sent(processor.connection, "moved") == {body["created_at"]}
    assert runs_of(ran, "moved") == [("refund", {"amount": 5000})]


@examples(
    "docs/sidecar.md",
    start="sidecar --agent",
    call="/v1/call",
    called='"state": "succeeded"',
    propose="/v1/propose",
    proposed='"reason": "Over the limit."',
    undetermined='"code": "undetermined"',
)
def test_the_manuals_requests_get_the_answers_that_it_shows(
    processor, ran, tmp_path, start, call, called, propose, proposed, undetermined
):
    require("curl")
    save(KEYRING.issue("worker"), tmp_path / "worker.key")
    connection, port = processor.connection, free_port()
    env = ACTIVATED | connection.env() | {"SUPERVISOR_PORT": str(port)}

    def ask(command):
        return json.loads(shell(command.replace(":7400", f":{port}"), env={"NO_PROXY": "*", "no_proxy": "*"}))

    def given_up_on():
        answer = ask("""curl -s http://127.0.0.1:7400/v1/wait --json '{"id": "ticket-4412-refund", "timeout": 1}'""")
        return answer["state"] and answer | {"error": answer["error"] | {"message": "…", "fix": "…"}}

    with Background(*shlex.split(start.replace("kafka:9092", connection.broker)), env=env, cwd=tmp_path) as sidecar:
        sidecar.wait_for("is at http")
        answers = [ask(call), ask(propose), wait_until(given_up_on)]
    for answer, shown in zip(answers, map(json.loads, (called, proposed, undetermined)), strict=True):
        assert {name: answer[name] for name in shown} | {"created_at": None} == shown | {"created_at": None}


def test_the_task_vouches_for_a_payee_and_one_that_is_too_long_is_refused(sidecar):
    def pay(id, to, task="Pay ana@example.com, please."):
        return sidecar.post("propose", id, actions=[{"name": "pay", "args": {"to": to}}], task=task)

    assert pay("named", "ana@example.com").json()["state"] in ("approved", "succeeded")
    assert pay("stranger", "bo@example.com").json()["state"] == "escalated"
    too_long = pay("long", "ana@example.com", "é" * 16_385)
    assert too_long.status_code == 400 and "32,768" in too_long.json()["error"]["message"]


def test_large_arguments_and_a_large_result_arrive_whole_and_are_not_logged(sidecar):
    line = "A private line. " * 35_000
    reply = sidecar.reply("call", "export", action="export", args={"line": line, "count": 4})
    assert reply["results"] == [{"step": 0, "status": "succeeded", "result": line * 4, "error": None}]
    assert "private" not in sidecar.output
