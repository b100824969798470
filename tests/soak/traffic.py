"""Volume, from a producer that is not the SDK's: proposals, copies, strays, rubbish, and people's commands."""

import ctypes
import json
import random
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.signatures import sign_input
from tests.soak import workload

_TICK_S = 0.5
# Beyond this, proposals would mostly be blocked for their age, which tests little.
_MAX_LAG = 8_000
# An account is asked for about six times its limit, and then the next takes over.
_PROPOSALS_PER_ACCOUNT = 110
_ACCOUNTS_AT_ONCE = 4
_HALT_EVERY = 10_000
_HALT_FOR = 500


class Dials(ctypes.Structure):
    """Shared between the traffic's process and its parent."""

    _fields_ = [
        ("acknowledged", ctypes.c_int64),  # new proposals that the brokers have taken
        ("lag", ctypes.c_int64),  # those that the processors have yet to judge
        ("stop", ctypes.c_bool),
    ]


class Sender:
    def __init__(self, connection: Connection, partitions: int, keys: dict[str, Key]) -> None:
        self.ends = [0] * partitions
        """Of the proposals that the broker has acknowledged."""
        self.acknowledged = 0
        self._connection, self._partitions, self._keys = connection, partitions, keys
        settings = {"enable.idempotence": True, "linger.ms": 20, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self.producer = Producer({"bootstrap.servers": connection.broker, **settings})

    def propose(self, tenant: str, id: str, actions: workload.Plan, **fields: Any) -> dict[str, Any]:
        proposal = {"id": id, "tenant": tenant, "agent": workload.AGENTS[0], "request": id, "actions": actions}
        proposal |= {"created_at": datetime.now(UTC).isoformat(), **fields}
        self.send(topics.PROPOSALS, proposal, new=True)
        return proposal

    def send(
        self,
        topic: str,
        record: dict[str, Any],
        *,
        partition: int | None = None,
        new: bool = False,
        signed: bool = True,
    ) -> None:
        value = json.dumps(record).encode()
        key = self._keys["worker" if topic == topics.PROPOSALS else "console"]
        self.producer.produce(
            self._connection.names.topic(topic),
            value,
            partition=topics.home_partition(record["tenant"], self._partitions) if partition is None else partition,
            headers=sign_input(key, topic, self._connection.prefix, value) if signed else [],
            on_delivery=self._delivered if new else None,
        )

    def flush(self) -> None:
        if self.producer.flush(120):
            raise TimeoutError("the brokers did not take every record")

    def _delivered(self, error: Any, message: Any) -> None:
        if error:
            raise KafkaException(error)
        self.acknowledged += 1
        self.ends[message.partition()] = message.offset()


class _Crowd:
    def __init__(self, sender: Sender, partitions: int, seed: int) -> None:
        self.count = 0
        self._sender, self._partitions = sender, partitions
        self._rng, self._reviewer = random.Random(seed), random.Random(f"{seed}/reviews")
        self._recent: deque[dict[str, Any]] = deque(maxlen=2_000)
        self._old: deque[dict[str, Any]] = deque(maxlen=2_000)

    def propose(self) -> None:
        rng, sender, number = self._rng, self._sender, self.count
        self.count += 1
        era = number // (len(workload.TENANTS) * _PROPOSALS_PER_ACCOUNT)
        proposal = {
            "id": f"p{number}",
            "tenant": rng.choice(workload.TENANTS),
            "agent": rng.choice(workload.AGENTS),
            "run": f"r{number // 100}",
            "request": f"q{number}",
            "created_at": datetime.now(UTC).isoformat(),
            "actions": workload.plan(rng, f"a{era + rng.randrange(_ACCOUNTS_AT_ONCE)}"),
        }
        if number % 50 == 0:  # few enough runs for a standing approval to meet another call
            run = {"tenant": rng.choice(workload.TENANTS[:2]), "run": f"w{number // 3_000}"}
            proposal |= run | {"agent": rng.choice(workload.AGENTS[-2:]), "actions": workload.wire(rng)}
        if password := proposal["actions"][-1]["args"].get("password"):
            proposal["intent"] = f"Log in with {password}"
        if number % 3 == 0:
            proposal["reply_to"] = rng.randrange(self._partitions)
        sender.send(topics.PROPOSALS, proposal, partition=self._stray(0.03), new=True)
        self._recent.append(proposal)
        if number % 100 == 0:
            self._old.append(proposal)
        self._make_trouble(rng.random(), rng.choice(self._recent))
        if number % _HALT_EVERY in (_HALT_FOR, 2 * _HALT_FOR):
            kind = "halt" if number % _HALT_EVERY == _HALT_FOR else "resume"
            order = {"id": f"h{number}", "type": kind, "tenant": "*", "by": "operator", "agent": workload.AGENTS[-1]}
            sender.send(topics.COMMANDS, order)

    def review(self, escalation: dict[str, Any]) -> None:
        roll = self._reviewer.random()
        if roll < 0.2:
            return  # left to time out
        command = {
            "id": f"review-{escalation['id']}-{escalation['digest']}",
            "type": "review",
            "tenant": escalation["tenant"],
            "by": "reviewer",
            "proposal": escalation["id"],
            "digest": escalation["digest"],
            "decision": "reject" if roll < 0.35 else "approve",
        }
        first, *rest = escalation["actions"]
        if roll > 0.6 and first["name"] == "wire":
            command["standing"] = {"for": "10s", "calls": 2, "vary": ["memo"], "lower": ["amount"]}
        if roll > 0.85 and first["name"] == "pay":
            command["actions"] = [workload.pay(first["args"]["account"], 7), *rest]
        for _ in range(2 if 0.5 < roll < 0.6 else 1):
            self._sender.send(topics.COMMANDS, command)

    def _make_trouble(self, roll: float, earlier: dict[str, Any]) -> None:
        send, names = self._sender.send, {field: earlier[field] for field in ("id", "tenant", "agent")}
        if roll < 0.03:
            send(topics.PROPOSALS, earlier, partition=self._stray(0.3))
        elif roll < 0.033:
            send(topics.PROPOSALS, self._rng.choice(self._old))  # probably forgotten by now
        elif roll < 0.036:
            other = {"actions": [workload.pay("other", 1)], "intent": "Pay", "request": f"x{self.count}"}
            send(topics.PROPOSALS, earlier | other)
        elif roll < 0.042:
            send(topics.PROPOSALS, names | {"op": self._rng.choice(["status", "cancel"]), "request": f"x{self.count}"})
        elif roll < 0.043:
            unsigned = {field: earlier[field] for field in ("tenant", "agent", "created_at", "actions")}
            send(topics.PROPOSALS, unsigned | {"id": f"unsigned{self.count}"}, signed=False)
        elif roll < 0.044:
            send(topics.PROPOSALS, {"tenant": earlier["tenant"], "actions": "none"})

    def _stray(self, chance: float) -> int | None:
        return self._rng.randrange(self._partitions) if self._rng.random() < chance else None


def flood(connection: Connection, partitions: int, keys: dict[str, Key], seed: int, rate: float, dials: Dials) -> None:
    sender, names = Sender(connection, partitions, keys), connection.names
    crowd = _Crowd(sender, partitions, seed)
    # It never joins the processors' group. It only asks for the group's offsets, to see how far behind they are.
    settings = {"group.id": names.processor_group, "enable.auto.commit": False, "log_level": 0}
    consumer = Consumer({"bootstrap.servers": connection.broker, "isolation.level": "read_committed", **settings})
    consumer.assign([TopicPartition(names.topic(topics.ESCALATIONS), number, 0) for number in range(partitions)])
    inputs = [TopicPartition(names.topic(topics.PROPOSALS), number) for number in range(partitions)]
    began, asked_at = time.monotonic(), 0.0
    while not dials.stop:
        for message in consumer.consume(10_000, _TICK_S):
            if not message.error():
                crowd.review(json.loads(message.value()))
        if (now := time.monotonic()) - asked_at > 1:
            asked_at = now
            with suppress(KafkaException):  # the coordinator may be the broker that is down
                offsets = consumer.committed(inputs, timeout=1)
                dials.lag = sum(max(0, sender.ends[at.partition] - max(0, at.offset)) for at in offsets)
        if dials.lag + len(sender.producer) < _MAX_LAG:
            # After a stall it catches up, at up to three times the rate.
            for _ in range(min(int((now - began) * rate) - crowd.count, int(3 * rate * _TICK_S) + 1)):
                crowd.propose()
        sender.producer.poll(0)
        dials.acknowledged = sender.acknowledged
    sender.flush()
    dials.acknowledged = sender.acknowledged
