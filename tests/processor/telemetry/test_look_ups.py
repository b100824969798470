import logging

from supervisor_stream.protocol import topics
from supervisor_stream.service.logs import JsonFormatter
from tests.processor.telemetry.test_metrics import expect
from tests.processor.telemetry.test_traces import spans
from tests.support.desk import act
from tests.tools.audit.ledger import KEY

POLICY = """
actions:
  get_order: {read_only: true, timeout: 1m}
  post: {}
  refund: {facts: {order: {action: get_order, args: {id: args.order}}}}
rules:
  - {id: open, action: refund, when: facts.order.open, then: block, mode: shadow}
  - {id: odd, action: refund, when: facts.order.total + 1 < 0, then: block}
  - {id: quoting, action: post, when: has(args.loud), then: escalate, reason: 'You asked: ${task}'}
  - {id: failing, action: post, when: has(args.odd) && int(task) > 0, then: block}
  - {id: leak, action: post, when: has(args.text), then: block, reason: 'It says ${args.text}'}
"""


def ask(desk, **fields):
    return desk.send(topics.PROPOSALS, desk.proposal(act("refund", order="o-1"), **fields))


def test_a_look_up_is_neither_a_verdict_nor_a_step(watch):
    desk = watch(POLICY)
    answered, failed, _silent = ask(desk), ask(desk), ask(desk)
    nothing = {"verdicts_total verdict=approve": 0, "outcomes_total status=succeeded": 0}
    expect(desk, nothing | {"checking_proposals partition=0": 3, "look_ups_total fact=order status=granted": 3})

    desk.wait(seconds=2)
    desk.report(answered, "succeeded", fact="order", result={"open": True, "total": 5})
    desk.report(failed, "failed", fact="order")
    desk.restart()
    expect(desk, {"checking_proposals partition=0": 1})
    desk.wait(seconds=8)
    expect(
        desk,
        {f"look_ups_total fact=order status={status}": 1 for status in ("succeeded", "failed", "timeout")}
        | {f"outcomes_total status={status}": 0 for status in ("succeeded", "failed", "unknown")}
        | {"verdicts_total verdict=approve": 1, "verdicts_total verdict=block": 2, "checking_proposals partition=0": 0}
        | {"findings_total mode=shadow rule=open verdict=block": 1, "shadow_verdicts_total verdict=block": 1},
    )


def test_latency_runs_to_the_verdict_and_not_to_the_look_up(watch):
    desk = watch(POLICY)
    desk.reporting = False
    asked = ask(desk)
    desk.telemetry.committed(0, [asked], {int(asked.source.rpartition("/")[2]): desk.now_ms})
    expect(desk, {"verdict_latency_seconds_count": 0})

    desk.reporting = True
    desk.wait(seconds=2)
    desk.report(asked, "succeeded", fact="order", result={"open": False, "total": 5})
    expect(desk, {"verdict_latency_seconds_count": 1, "verdict_latency_seconds_sum": 2})


def test_a_read_only_step_that_is_never_reported_counts_as_failed(watch):
    desk = watch(POLICY)
    desk.propose(act("get_order"))
    desk.wait(minutes=10)
    expect(desk, {"outcomes_total status=failed": 1, "outcomes_total status=unknown": 0})


def test_a_join_is_no_step(watch):
    desk = watch(POLICY)
    join = {"executor": "default", "group": "9f2c01ab77d04e13", "partitions": [0]}
    desk.send(topics.OUTCOMES, {"id": "j", "step": 0, "status": "unknown", "join": join})
    expect(desk, {"outcomes_total status=succeeded": 0, "outcomes_total status=unknown": 0})


def test_no_span_or_log_line_has_a_task_a_fact_or_a_secret(watch, collector, caplog):
    caplog.set_level(logging.DEBUG, "supervisor_stream.decisions")
    desk = watch(POLICY, **collector.environment, SUPERVISOR_TRACE_ARGUMENTS="true")
    desk.report(ask(desk), "failed", fact="order", error="private error")
    desk.report(ask(desk), "succeeded", fact="order", result={"open": "private fact", "total": "private total"})
    ask(desk)
    desk.wait(seconds=10)
    desk.review(desk.propose(act("post", loud=True), task="private words"))
    desk.propose(act("post", odd=True), task="private words")
    desk.propose(act("post", text=KEY), task=f"private {KEY}")
    desk.telemetry.shutdown()

    found = spans(collector, len(desk.audit) - 1)
    shown = str(found) + "".join(map(JsonFormatter().format, caplog.records))
    assert "private" in str(desk.audit) and "private" not in shown and KEY not in shown
    assert "It says [api_key:" in shown and "timeout look-up" in shown and "supervisor.look_ups" in shown
