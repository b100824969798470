"""Each schedule passes the checker as the processor is, and fails it when one safeguard is taken out.

What no safeguard of the processor's can bring about is shown by doctoring the evidence of a good run.
"""

import copy
import itertools
import random
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.tools.dev.kafka import LocalKafka, free_port
from tests.soak import checker
from tests.soak.deployment import SoakDeployment, wait_until
from tests.soak.faults import deliver_mid_transaction
from tests.soak.mishaps import halt_under_load
from tests.soak.proxy import Proxy
from tests.soak.workload import FROZEN_AMOUNTS, pay

pytestmark = pytest.mark.broker
TIMEOUT_S = 120
_prefixes = itertools.count()


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    broker = LocalKafka(tmp_path_factory.mktemp("kafka"), advertised_port=free_port())
    with Proxy({broker.advertised_port: broker.port}) as proxy:
        try:
            yield broker.start().broker, proxy
        finally:
            broker.kill()


class Stage:
    """One partition, and one account that has room for ten payments of 95."""

    def __init__(self, deployment, proxy, without):
        self.deployment, self.proxy, self.traps, self._without = deployment, proxy, deployment.traps, without
        self._sender, self._ids = deployment.sender(), itertools.count()
        deployment.start_executor()

    def processor(self):
        return self.deployment.start_processor(2, self._without)

    def pay(self, times):
        for _ in range(times):
            self._sender.propose("acme", f"p{next(self._ids)}", [pay("main", 95)])
        self._sender.flush()

    def sprung(self, trap):
        sprung = self.traps.wait(trap, TIMEOUT_S)
        assert sprung, f"no processor reached {trap}"
        return sprung

    def settle(self):
        assert self.deployment.settle(TIMEOUT_S), "the processor did not get through its input"


def an_owner_wakes_after_it_was_replaced(stage):
    trap = stage.traps.arm("judged", "pause")
    stage.pay(12)
    old = stage.processor()
    paused = stage.sprung(trap)
    stage.processor()
    stage.settle()
    old.signal(signal.SIGCONT)
    assert wait_until(lambda: paused.confirmed, TIMEOUT_S), "the old owner never finished its transaction"


def the_broker_rejects_a_grant(stage):
    trap = stage.traps.arm("packing", "approved")
    stage.pay(12)
    stage.processor()
    rejection = stage.sprung(trap)
    assert wait_until(lambda: rejection.confirmed, TIMEOUT_S), "the broker took the oversized record"
    assert wait_until(lambda: checker.judged_all(stage.deployment.subject), TIMEOUT_S, 0.2)


def the_owner_dies_right_after_a_commit(stage):
    trap = stage.traps.arm("committed", "kill")
    stage.pay(12)
    stage.processor()
    stage.sprung(trap)
    stage.processor()
    stage.settle()


def a_lost_commit_arrives_during_the_next_transaction(stage):
    stage.processor()
    stage.pay(1)
    stage.settle()
    caught = stage.proxy.arm("late")
    stage.pay(1)
    caught = caught.result(TIMEOUT_S)
    stage.settle()
    trap = stage.traps.arm("half-sent", "hold")
    stage.pay(10)
    assert deliver_mid_transaction(stage.proxy, caught, stage.sprung(trap))
    assert wait_until(lambda: checker.judged_all(stage.deployment.subject), TIMEOUT_S, 0.2)


def the_heir_has_an_older_policy_file(stage):
    deployment, witnessed = stage.deployment, stage.deployment.tail("witnessed")
    heir = stage.processor()
    heir.kill()
    text = deployment.begin_edition(FROZEN_AMOUNTS[1])
    owner = stage.processor()
    assert wait_until(lambda: witnessed.find(text=text), TIMEOUT_S), "the new policy never came into force"
    owner.stop()
    heir.start()
    stage.pay(12)
    stage.settle()


def a_halt_meets_waiting_grants(stage):
    stage.processor()
    stage.pay(12)
    stage.settle()
    assert halt_under_load(stage.deployment, random.Random(1))
    stage.settle()


def the_processors_clock_is_48_minutes_ahead(stage):
    stage.deployment.clocks[stage.processor()].value = 48 * 60
    stage.pay(12)
    assert wait_until(lambda: checker.judged_all(stage.deployment.subject), TIMEOUT_S, 0.2)


SCHEDULES = {
    "fence": (an_owner_wakes_after_it_was_replaced, {"verdict doubled", "budget exceeded", "chain broken"}),
    "awaiting-sends": (the_broker_rejects_a_grant, {"verdict lost", "state differs"}),
    "checkpoint": (the_owner_dies_right_after_a_commit, {"input audited twice", "reply doubled"}),
    "renewal": (a_lost_commit_arrives_during_the_next_transaction, {"verdict doubled", "budget exceeded"}),
    "policy-age": (the_heir_has_an_older_policy_file, {"verdict by an outdated policy"}),
    "recalls": (a_halt_meets_waiting_grants, {"action started after its halt"}),
    "broker-time": (the_processors_clock_is_48_minutes_ahead, {"wrong clock followed"}),
}


@pytest.fixture(scope="module")
def play(network, tmp_path_factory):
    broker, proxy = network

    @cache
    def play(safeguard, *, removed):
        connection, directory = Connection(broker, f"s{next(_prefixes)}."), tmp_path_factory.mktemp(safeguard)
        with SoakDeployment(connection, directory, partitions=1) as deployment:
            stage = Stage(deployment, proxy, safeguard if removed else None)
            SCHEDULES[safeguard][0](stage)
            if not removed:
                stage.settle()
        return checker.Evidence.gather(deployment.subject)

    return play


@pytest.mark.parametrize("safeguard", SCHEDULES)
def test_the_schedule_does_no_harm_with_the_safeguard(play, safeguard):
    report = checker.judge(play(safeguard, removed=False))
    assert report.examples == []
    slow = 40 if safeguard == "recalls" else 0
    assert report.figures["proposals"] == 12 + slow
    assert report.figures["verdicts: approve"] == 10 + slow


@pytest.mark.parametrize("safeguard", SCHEDULES)
def test_the_checker_fails_without_the_safeguard(play, safeguard):
    report = checker.judge(play(safeguard, removed=True))
    assert SCHEDULES[safeguard][1] <= report.violations.keys(), report.examples


def change_first(items, **changes):
    items[0] = items[0]._replace(**changes)


def is_resume(record):
    return record.kind == "command" and record.input["type"] == "resume"


DOCTORINGS = {
    "action run twice": lambda run: run.effects.append(run.effects[0]),
    "action without a grant": lambda run: run.effects[0]["action"]["args"].update(amount=96),
    "action out of order": lambda run: run.effects.append(run.effects[0] | {"id": "other", "step": 1}),
    "outcome untrue": lambda run: run.effects.clear(),
    "grant not asked for": lambda run: run.asked.clear(),
    "input not audited": lambda run: run.inputs.append(run.inputs[0]._replace(place="proposals/0/999")),
    "input lost": lambda run: run.inputs.pop(),
    "verdict not audited": lambda run: run.verdicts.append(run.verdicts[0]._replace(at="later")),
    "reply lost": lambda run: run.answers.clear(),
    "worker misled": lambda run: run.heard.append({"tenant": "acme", "id": "p11", "heard": "succeeded", "results": {}}),
    "handler never stopped": lambda run: run.overruns.append({"tenant": "acme", "id": "p0"}),
    "halt not witnessed": lambda run: run.witnessed.clear(),
    "granted under a halt": lambda run: run.audit[0].sort(
        key=lambda record: record.step is not None or is_resume(record)
    ),
    "policy never written": lambda run: run.editions[0].update(text="version: 1"),
    "verdict by an outdated policy: a frozen amount was granted": lambda run: run.editions[0].update(frozen=95),
    "verdict by an outdated policy: a rollout never took": lambda run: run.editions.append(
        {"text": "version: 1", "at": 0, "everywhere": 0}
    ),
    "wrong clock followed: by a worker": lambda run: change_first(run.inputs, decide_by=run.gathered + 110),
    "wrong clock followed: by a slow executor": lambda run: run.effects[0].update(at=run.gathered + 110),
    "wrong clock followed: by a fast executor": lambda run: change_first(run.outcomes, status="expired", written=0),
}


@pytest.mark.parametrize("violation", DOCTORINGS)
def test_the_checker_notices_doctored_evidence(play, violation):
    evidence = copy.deepcopy(play("recalls", removed=False))
    DOCTORINGS[violation](evidence)
    assert violation.partition(":")[0] in checker.judge(evidence).violations


def test_the_checker_imports_nothing_of_the_product():
    program = "import sys, tests.soak.checker; sys.exit('supervisor_stream' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
