"""Faults that come of running the system: rollouts, clocks, lost groups, hangs, halts and restores.

Like the others, each returns whether it really fired, and leaves running whatever it ended.
"""

import itertools
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from tests.soak import checker, workload
from tests.soak.children import Child
from tests.soak.deployment import COMPACT_EAGERLY, SoakDeployment, wait_until
from tests.soak.faults import Fault, Faults

_TIMEOUT_S = 30
# Long enough for a broker that another fault has killed to come back.
_INSIST_S = 120
_PROCESSOR_JUMPS_S = (48 * 60, -48 * 60, 30 * 86_400, -30 * 86_400, 0)
_CLIENT_JUMPS_S = (20, -20, 110, -110, 0)
_serials = itertools.count()


class Mishaps:
    def __init__(self, deployment: SoakDeployment, faults: Faults) -> None:
        self.compacted = False
        """Whether a changelog that a restore replaced had been compacted."""
        self._deployment, self._faults = deployment, faults

    def lanes(self) -> dict[str, dict[str, Fault]]:
        return {
            "policy": {"policy files staggered": self.stagger_policy},
            "clock": {"clocks jumped": self.jump_clocks},
            "group": {
                "executors stopped, and their group deleted": partial(self.delete_group, self._faults.stop),
                "executors killed, and their group deleted": partial(self.delete_group, Child.kill),
            },
            "handler": {"handlers hung": partial(hang_handlers, self._deployment)},
            "halt": {"halt under load": partial(halt_under_load, self._deployment)},
            "restore": {"old export restored": self.restore},
        }

    def stagger_policy(self, rng: random.Random) -> bool:
        """One processor gets a new policy and dies. Its heirs get theirs later, from a writer that stalls halfway."""
        deployment, processors = self._deployment, self._faults.processors
        first, *others = rng.sample(processors, len(processors))
        with self._faults.tend(processors):
            witnessed = deployment.tail("witnessed")
            text = deployment.begin_edition(rng.choice([n for n in workload.FROZEN_AMOUNTS if n != deployment.frozen]))
            (draft := deployment.directory / "draft.yaml").write_text(text)
            draft.replace(deployment.policy_files[first])
            if fired := wait_until(lambda: witnessed.find(text=text), 10):
                partition = witnessed.find(text=text)[0]["partition"]
                before = self._openings(partition)
                first.kill()
                fired = wait_until(lambda: self._openings(partition) > before, _TIMEOUT_S, 0.5)
                first.start()
        head, cut, rest = text.partition("rules:")
        for child in others:
            with deployment.policy_files[child].open("w") as file:
                print(head, end="", file=file, flush=True)
                time.sleep(2)
                file.write(cut + rest)
        deployment.finish_edition()
        return fired

    def jump_clocks(self, rng: random.Random) -> bool:
        """They stay wrong until the next jump, also through restarts."""
        faults, clocks = self._faults, self._deployment.clocks
        for child in faults.processors + faults.executors + faults.workers:
            jumps_s = _PROCESSOR_JUMPS_S if child in faults.processors else _CLIENT_JUMPS_S
            clocks[child].value = rng.choice([jump_s for jump_s in jumps_s if jump_s != clocks[child].value])
        return True

    def delete_group(self, end: Callable[[Child], None], rng: random.Random) -> bool:
        executors = self._faults.executors
        with self._faults.tend(executors):
            for child in executors:
                end(child)
            try:
                return delete_executors_group(self._deployment)
            finally:
                for child in executors:
                    child.start()

    def restore(self, rng: random.Random) -> bool:
        """Traffic goes on after an export. Then the changelog is lost, and the export takes its place."""
        deployment, processors = self._deployment, self._faults.processors
        export = deployment.directory / f"export-{next(_serials)}.jsonl"
        if not self._state("export", export):
            return False
        time.sleep(rng.uniform(3, 10))
        self.compacted = self.compacted or checker.compacted(deployment.subject)
        with self._faults.tend(processors):
            for child in processors:
                rng.choice((Child.kill, self._faults.stop))(child)
            try:
                keyring = f"--keyring={deployment.directory / 'keyring.json'}"
                # An import is refused while the group still lists a processor, and repeated if it is interrupted.
                steps = (self._drop_changelog, self._create_changelog)
                for step in (*steps, partial(self._state, "import", export, "--replace", "--by=operator", keyring)):
                    if not wait_until(step, _INSIST_S, 1):
                        raise TimeoutError(f"{step} never succeeded; see logs/state.log")
            finally:
                for child in processors:
                    child.start()
        export.unlink()
        return True

    def _openings(self, partition: int) -> int:
        return sum(event["partition"] == partition for event in self._deployment.processor_events("partition is open"))

    def _state(self, *arguments: object) -> bool:
        connection = self._deployment.connection
        where = f"--broker={connection.broker}", f"--prefix={connection.prefix}"
        command = [sys.executable, "-m", "supervisor_stream", "state", *map(str, arguments), *where]
        with (self._deployment.directory / "logs" / "state.log").open("a") as log:
            return subprocess.run(command, stdout=log, stderr=log, check=False, timeout=5 * _INSIST_S).returncode == 0

    def _drop_changelog(self) -> bool:
        connection = self._deployment.connection
        name = connection.names.topic(topics.CHANGELOG)
        return _deleted(connection.broker, AdminClient.delete_topics, name, KafkaError.UNKNOWN_TOPIC_OR_PART)

    def _create_changelog(self) -> bool:
        deployment = self._deployment
        with suppress(SupervisorError):
            deployment.create_topics({topics.CHANGELOG: COMPACT_EAGERLY})
            return True
        return False


def delete_executors_group(deployment: SoakDeployment) -> bool:
    """The broker refuses until it has noticed that every member is gone."""
    broker, group = deployment.connection.broker, deployment.connection.names.executor_group(workload.EXECUTOR)
    return wait_until(partial(_deleted, broker, AdminClient.delete_consumer_groups, group), _TIMEOUT_S, 0.5)


def hang_handlers(deployment: SoakDeployment, rng: random.Random) -> bool:
    """Enough to take every slot of two executors, were none ever freed. A few are threads."""
    effects, sender = deployment.tail("effects"), deployment.sender()
    name, tenant = f"stuck{next(_serials)}", rng.choice(workload.TENANTS)
    for number in range(2 * workload.CONCURRENCY):
        action = workload.pay(name, 1) if number % 16 else {"name": "print", "args": {}}
        sender.propose(tenant, f"{name}-{number}", [action], agent=workload.STUCK_AGENT, run=f"{name}-{number}")
    sender.flush()
    return wait_until(lambda: len(effects.find(agent=workload.STUCK_AGENT)) >= workload.CONCURRENCY, _TIMEOUT_S, 0.25)


def halt_under_load(deployment: SoakDeployment, rng: random.Random) -> bool:
    """Forty grants of one run wait for a slow handler, which would need ten seconds. The halt comes after the first."""
    effects, witnessed, sender = deployment.tail("effects"), deployment.tail("witnessed"), deployment.sender()
    name, tenant = f"slow{next(_serials)}", rng.choice(workload.TENANTS)
    for number in range(40):
        sender.propose(tenant, f"{name}-{number}", [workload.pay(name, 2)], agent=workload.SLOW_AGENT, run=name)
    sender.flush()
    if not wait_until(lambda: effects.find(agent=workload.SLOW_AGENT, tenant=tenant), _TIMEOUT_S):
        return False
    selector = {"tenant": rng.choice((tenant, "tenant-*", "*")), "agent": rng.choice(("slow-*", "slow-cler?"))}
    home = topics.home_partition(tenant, deployment.partitions)

    def order(kind: str) -> list[dict[str, Any]]:
        sender.send(topics.COMMANDS, {"id": f"{kind}-{name}", "type": kind, "by": "operator", **selector})
        sender.flush()
        acknowledgements = partial(witnessed.find, command=f"{kind}-{name}", partition=home)
        wait_until(acknowledgements, _INSIST_S)
        return acknowledgements()

    halted = order("halt")
    time.sleep(rng.uniform(0, 3))  # what was recalled stays recalled, however soon the halt is lifted
    order("resume")
    return any(acknowledgement["recalled"] for acknowledgement in halted)


def _deleted(broker: str, delete: Callable[..., Any], name: str, already: int | None = None) -> bool:
    admin = AdminClient({"bootstrap.servers": broker, "log_level": 0})
    try:
        delete(admin, [name], request_timeout=10)[name].result()
    except KafkaException as error:
        return error.args[0].code() == already
    return True
