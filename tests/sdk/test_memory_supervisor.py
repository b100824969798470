import time

import pytest

from supervisor_stream import SupervisorError, Unavailable
from supervisor_stream.testing import MemorySupervisor

POLICY = """
version: 1
actions: {refund: {}, unserved: {executor: nobody}}
rules:
  - {id: big, action: refund, when: args.amount > 1000, then: escalate, queue: finance}
  - {id: never, action: refund, when: args.amount > 9000, then: block}
queues: {finance: {reviewers: ["group:finance"], timeout: 4h}}
"""


@pytest.fixture
def supervisor(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_WORKER_KEY", "the key of a real deployment")
    (tmp_path / "policy.yaml").write_text(POLICY)
    with MemorySupervisor(tmp_path / "policy.yaml", now="2027-01-05T10:00:00Z") as supervisor:
        supervisor.executor().action("refund")(lambda grant: grant.args["amount"])
        yield supervisor


@pytest.fixture
def worker(supervisor):
    with supervisor.blocking_worker("support", "acme") as worker:
        yield worker


async def test_a_scripted_reviewer_answers_an_agent_that_waits(supervisor):
    supervisor.reviewer(lambda escalation: supervisor.approve(escalation, [("refund", {"amount": 800})]))
    async with supervisor.worker("support") as worker:
        reply = await worker.call("refund", {"amount": 5000})
    assert (reply.result, reply.edited, [grant.args for grant in supervisor.grants]) == (800, True, [{"amount": 800}])


def test_moving_the_clock_fires_timers_but_lets_approved_work_finish_first(supervisor, worker):
    plans = [[("refund", {"amount": 5})] * 3, [("refund", {"amount": 5000})], [("unserved", {})]]
    replies = [worker.propose(plan) for plan in plans]
    supervisor.advance("30m")
    assert [worker.status(reply.id).state for reply in replies] == ["succeeded", "escalated", "unknown"]
    supervisor.advance("4h")
    assert supervisor.decisions[-1].findings[0].rule == "review.timeout"
    with pytest.raises(Unavailable):
        worker.wait(replies[0].id)


def test_a_refused_command_raises(supervisor, worker):
    waiting = worker.propose([("refund", {"amount": 5000})])
    with pytest.raises(SupervisorError, match="not a reviewer"):
        supervisor.approve(waiting, groups=["sales"])
    supervisor.reject(waiting, "No receipt.")
    assert "No receipt." in worker.wait(waiting.id).reason
    supervisor.command("halt", tenant="acme")
    assert worker.call("refund", {"amount": 5}).findings[0].rule == "halt"


def test_a_reviewer_that_fails_ends_the_call_and_fails_the_test(supervisor, worker):
    supervisor.reviewer(lambda escalation: supervisor.approve(escalation, [("refund", {"amount": 9500})]))
    with pytest.raises(Unavailable, match="reviewer raised"):
        worker.call("refund", {"amount": 5000})
    with pytest.raises(SupervisorError, match="cannot overrule"):
        supervisor.close()


def test_a_result_that_travels_in_parts_arrives_whole(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nactions: {export: {}}\n")
    with MemorySupervisor(policy) as supervisor, supervisor.blocking_worker("support") as worker:
        supervisor.executor().action("export")(lambda grant: "row\n" * 500_000)
        assert worker.call("export", timeout=20).result.count("row\n") == 500_000


SEEING = """
version: 1
actions:
  get_order: {read_only: true, executor: orders}
  pay: {targets: {payees: args.to}}
  refund: {facts: {order: {action: get_order, args: {id: args.order}}}}
rules:
  - {id: shipped, action: refund, when: "facts.order.status != 'delivered'", then: block}
  - {id: big, action: refund, when: args.amount > 100, then: escalate}
queues: {default: {standing: 1h}}
"""


@pytest.fixture
def seeing(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(SEEING)
    with MemorySupervisor(policy) as supervisor, supervisor.blocking_worker("support") as worker:
        supervisor.executor().fallback(lambda grant: "done")
        yield supervisor, worker


def test_the_task_vouches_for_a_target(seeing):
    _, worker = seeing
    plans = [[("pay", {"to": to})] for to in ("ana@example.com", "eve@example.com")]
    assert [worker.propose(plan, task="Pay ana@example.com.").state for plan in plans] == ["approved", "escalated"]


def test_facts_come_from_an_executor_and_a_look_up_is_no_grant(seeing):
    supervisor, worker = seeing
    assert worker.propose([("refund", {"order": "delivered", "amount": 5})]).state == "blocked"
    assert "the test has no executor `orders`" in supervisor.decisions[0].reason

    supervisor.executor("orders").action("get_order")(lambda grant: time.sleep(0.05) or {"status": grant.args["id"]})
    assert worker.call("refund", {"order": "shipped", "amount": 5}).findings[0].rule == "shipped"
    big = worker.propose([("refund", {"order": "delivered", "amount": 500})], run="r")
    supervisor.approve(big, standing={"for": "30m", "calls": 1})
    supervisor.advance("1m")  # the second look-up is still out, and is not left to time out
    assert worker.wait(big.id).ok and worker.call("refund", {"order": "delivered", "amount": 500}, run="r").ok
    assert ([grant.action.name for grant in supervisor.grants], len(supervisor.look_ups)) == (["refund"] * 2, 5)
