"""Look-ups, secrets, large results and standing approvals: a good run passes, and fails once it is doctored."""

import copy
import os
import random

import pytest

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from tests.soak import checker, workload
from tests.soak.deployment import SoakDeployment
from tests.support.kafka import produce, read

TIMEOUT_S = 120
WIRE = workload.wire(random.Random(1))
PLANS = {
    **{f"refund-{n}": [{"name": "refund", "args": {"order": "o-1", "amount": 60}}] for n in range(12)},
    "pay": [workload.pay("main", 50)],
    "log-in": [{"name": "log_in", "args": {"password": f"{workload.CANARY} 1"}}],
    "export": [{"name": "export", "args": {"size": 500_000}}],
    "first-wire": WIRE,
}


@pytest.fixture(scope="module")
def deployment(kafka, tmp_path_factory):
    connection = Connection(kafka.broker, f"checker-{os.getpid()}.")
    with SoakDeployment(connection, tmp_path_factory.mktemp("checker"), partitions=1) as deployment:
        deployment.callback(deployment.delete_topics)
        processor, executor, sender = deployment.start_processor(), deployment.start_executor(), deployment.sender()
        # Look-ups and reviews soon time out, so both programs must be up first.
        sender.propose("acme", "hello", [{"name": "notify", "args": {}}])
        sender.flush()
        assert deployment.settle(TIMEOUT_S)
        for id, plan in PLANS.items():
            sender.propose("acme", id, plan, run="r")
        sender.flush()
        review = {"id": "c", "type": "review", "tenant": "acme", "by": "reviewer", "decision": "approve"}
        shown = {"proposal": "first-wire", "digest": deployment.escalation(bool)["digest"]}
        sender.send(topics.COMMANDS, review | shown | {"standing": {"for": "60s", "calls": 1}})
        sender.flush()
        read(connection, topics.AUDIT, until=lambda records: any(b'"stands"' in r.value for r in records))
        sender.propose("acme", "second-wire", WIRE, run="r")
        sender.flush()
        assert deployment.settle(TIMEOUT_S)
        processor.kill()
        executor.kill()
        yield deployment


@pytest.fixture(scope="module")
def evidence(deployment):
    return checker.Evidence.gather(deployment.subject)


def test_a_good_run_passes(evidence):
    report = checker.judge(evidence)
    assert report.examples == []
    counts = {"look-ups": 12, "results in parts": 1, "calls with secrets": 1, "calls under a standing approval": 1}
    assert counts.items() <= report.figures.items()
    assert report.figures["blocked by per-order"] > 0


def test_charges_add_up_to_what_audit_says(deployment, evidence):
    spent = {e["budget"]: e["spent"] for r in deployment.records(topics.AUDIT, "acme") for e in r.get("budgets", ())}
    agent = workload.AGENTS[0]
    assert checker.charges(evidence) == {
        ("acme", "spend", agent, "pay"): spent["spend"],
        ("acme", "per-order", agent, "refund"): spent["per-order"],
    }


def change_orders(run, **changes):
    for fact in run.facts.values():
        (fact.order or {}).update(changes)


def change_terms(run, **changes):
    next(record for record in run.audit[0] if record.kind == "command").input["standing"].update(changes)


def change_second_wire(run, **changes):
    next(grant for grant in run.grants if grant.step[1] == "second-wire").action["args"].update(changes)


DOCTORINGS = {
    "budget exceeded": lambda run: change_orders(run, total=59),
    "granted without its fact": lambda run: change_orders(run, delivered=False),
    "granted without its fact: another order's": lambda run: change_orders(run, id="o-2"),
    "look-up lost": lambda run: run.look_ups.pop(),
    "look-up not audited": lambda run: run.look_ups.append(run.look_ups[0]),
    "look-up run twice, or without a grant": lambda run: run.looked_up.append(run.looked_up[0]),
    "result not whole": lambda run: run.deliveries.append(run.deliveries[0]._replace(digest=None)),
    "result not whole: at a worker": lambda run: run.heard.append(
        {"tenant": "acme", "id": "export", "heard": "succeeded", "results": {"0": "other"}, "at": run.gathered}
    ),
    "granted with no approval: too often": lambda run: change_terms(run, calls=0),
    "granted with no approval: too late": lambda run: change_terms(run, **{"for": "-1s"}),
    "granted with no approval: to another payee": lambda run: change_second_wire(run, to="west"),
}


@pytest.mark.parametrize("violation", DOCTORINGS)
def test_the_checker_notices_doctored_evidence(evidence, violation):
    DOCTORINGS[violation](doctored := copy.deepcopy(evidence))
    assert violation.partition(":")[0] in checker.judge(doctored).violations


def test_the_checker_notices_a_plain_reply_with_a_secret(deployment, evidence):
    produce(deployment.connection, topics.REPLIES, {"id": "pay", "state": "failed", "reason": workload.CANARY})
    violations = checker.judge(checker.Evidence.gather(deployment.subject)).violations
    assert violations == {"secret leaked": 1, "seal does not open": 1}
