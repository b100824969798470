"""Executors as the core meets them: slow, hung, wrong, heeding recalls, and now and then without their group.

This is a model. The soak is what tests the real ones.
"""

import hashlib
import itertools

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.simulation.policies import KEY, MINUTE_MS


class Executors:
    def __init__(self, random, world, amount):
        self._random, self._world, self._amount = random, world, amount
        self._waiting = {}
        """Grants that have not started, by idempotency key."""
        self._lives = itertools.count()

    def hear(self, record):
        if "action" in record:
            self._waiting[record["idempotency_key"]] = record
            if self._random.random() < 0.6:
                self._start(record["idempotency_key"])
        for key in record.get("recalled", ()):
            if grant := self._waiting.pop(key, None):
                self._world.reached["recalled in time"] += 1
                self._report(grant, 0, status="expired", error=record["reason"])

    def start_next(self):
        if self._waiting:
            self._start(next(iter(self._waiting)))

    def lose_group(self):
        """Whatever waited may have started, for all that the next life knows."""
        self._world.reached["group deleted"] += 1
        life, partitions = next(self._lives), range(self._world.partitions)
        listed = self._random.sample(partitions, self._random.randint(1, len(partitions)))
        join = {"executor": "payments", "group": f"life{life}", "partitions": listed}
        outcome = {"id": f"join{life}", "tenant": "acme", "step": 0, "status": "unknown", "join": join}
        self._world.send(topics.OUTCOMES, outcome)
        while self._waiting:
            self._report(self._waiting.popitem()[1], 0, status="unknown")

    def _start(self, key):
        random, grant = self._random, self._waiting.pop(key)
        hung_ms = grant["timeout_ms"] if random.random() < 0.05 else 0
        if hung_ms:
            self._world.reached["handler hung"] += 1
            self._report(grant, hung_ms, status="unknown")
        for _ in range(random.choice([0, 1, 1, 1, 1, 1, 1, 2])):
            outcome = {"status": random.choices(["succeeded", "failed", "expired", "unknown"], [14, 2, 1, 2])[0]}
            outcome["result"] = random.choice([None, "done", "\0", {"amount": self._amount()}, {"amount": 1}])
            if "fact" in grant:
                order = {"delivered": random.random() < 0.9, "total": random.choice([25, 99, 99]), "token": KEY}
                outcome = {"status": "succeeded", "result": order} if random.random() < 0.9 else outcome
            elif random.random() < (0.8 if grant["action"]["name"] == "set_password" else 0.3):
                outcome |= self._wordy_result(grant)
            if random.random() < 0.05:
                outcome |= random.choice([{"idempotency_key": "other"}, {"step": 1, "idempotency_key": None}])
            self._report(grant, 2 * hung_ms + random.choice([0, 0, 0, 20_000, 20_000, 5 * MINUTE_MS]), **outcome)

    def _wordy_result(self, grant):
        """It has secrets, or is too large for the state, or comes in parts of which one may be missing or altered."""
        random = self._random
        said = random.choice([f"Done: {grant['action']['args']}"] * 2 + [KEY])
        result = {"amount": 2, "said": said, "rows": "x" * random.choice([1, 5_000])}
        if random.random() < 0.5:
            return {"result": result}
        whole = encode(result)
        for number, data in enumerate((whole[:20], whole[20:])):
            if random.random() < 0.95:
                data = data.replace(b"2", b"3") if random.random() < 0.1 else data
                self._world.send(topics.OUTCOMES, _about(grant) | {"part": number, "data": data})
        sha256 = hashlib.sha256(whole).hexdigest()
        return {"result": None, "parts": {"count": 2, "size_bytes": len(whole), "sha256": sha256}}

    def _report(self, grant, delay_ms, **fields):
        self._world.send(topics.OUTCOMES, _about(grant) | {"result": None} | fields, delay_ms)


def _about(grant):
    return {name: grant[name] for name in ("id", "tenant", "step", "idempotency_key", "fact") if name in grant}
