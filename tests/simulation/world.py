"""A seeded simulation of the core: several partitions, a network that misbehaves, and a processor that crashes.

Everything random comes from one seed, so a failure is repeated exactly by running its seed again.
"""

import hashlib
import heapq
import itertools
from collections import Counter
from random import Random

from supervisor_stream.core import Vault
from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Key, KeyName, Keyring
from supervisor_stream.protocol.signatures import Notary, sign_input
from tests.simulation.actors import Actors
from tests.simulation.observer import Observer
from tests.simulation.partition import Logged, Partition
from tests.simulation.policies import DAY_MS, HOUR_MS, MINUTE_MS, PolicyFile, Settings
from tests.simulation.results import read_json
from tests.simulation.violation import require
from tests.support.seals import Opener

STEPS = 600
_START_MS = 20_823 * DAY_MS + 23 * HOUR_MS  # an hour before a midnight in January 2027
_KEYRING = Keyring(version=1, generations={1: b"g" * 32}, signing=1, state_secret=b"s" * 32)
_ROLES = {topics.PROPOSALS: "worker", topics.OUTCOMES: "executor", topics.COMMANDS: "console"}


def _key(role, tenant):
    name = str(KeyName(role, (tenant,), ("*",), 1, f"{role}-{len(tenant)}"))
    return Key(version=1, name=name, secret=_KEYRING.secret_of(name.encode(), 1), public_keys={})


class World:
    def __init__(self, seed):
        random = self._random = Random(seed)
        self.now_ms = _START_MS
        self.reached = Counter()
        """How often each kind of event happened."""
        self.digest = hashlib.sha256()
        """Of every committed output."""
        self._signed, self._faults = random.random() < 0.5, True
        self._in_flight, self._order = [], itertools.count()
        self._actors = Actors(random, self)
        self._settings_by_text, self._files = {}, []
        self._write_policy()

        count = self.partitions = random.choice([1, 2, 3, 4])
        options = {"partitions": count, "vault": Vault(b"v"), "notary": Notary(_KEYRING, "") if self._signed else None}
        self._opener = Opener(_KEYRING if self._signed else None)
        self._partitions = [
            Partition(random, self._files[0], self.now_ms, self._opener, partition=n, **options) for n in range(count)
        ]
        public_keys = _KEYRING.public_keys() if self._signed else None
        self._observers = [
            Observer(partition, count, self._settings_by_text, public_keys, self._opener, self.reached)
            for partition in self._partitions
        ]
        for partition in self._partitions:
            self._publish(partition, partition.first_outputs)

    def run(self, steps=STEPS):
        """Raises `Violation`."""
        for _ in range(steps):
            self.now_ms += self._random.choice([0, 1, 100, 1_000, 10_000])
            self._actors.act()
            self._misbehave()
            self._deliver()
            if self._chance(0.6):
                self._process(self._random.choice(self._partitions))
        self._drain()
        for observer in self._observers:
            observer.conclude()
        return self

    def send(self, topic, record, delay_ms=0):
        random, count = self._random, len(self._partitions)
        value, tenant = (encode(record), record["tenant"]) if isinstance(record, dict) else (record, "*")
        logged = Logged(value, ())
        if self._signed:
            key = _key(_ROLES[topic], "*")
            if forged := self._chance(0.02):
                key = random.choice([_key(_ROLES[topic], "other"), _key("halt", "other")])
            logged = Logged(value, tuple(sign_input(key, topic, "", value or b"")), forged)
            self._opener.note(logged.headers)
        for copy in range(2 if self._chance(0.1) else 1):
            partition = random.randrange(count) if self._chance(0.1) else topics.home_partition(tenant, count)
            lag_ms = random.choice([0, 5_000, 4 * MINUTE_MS]) if copy or self._chance(0.1) else 0
            arrival_ms = self.now_ms + delay_ms + lag_ms
            heapq.heappush(self._in_flight, (arrival_ms, next(self._order), topic, partition, logged))

    def _chance(self, probability):
        return self._faults and self._random.random() < probability

    def _write_policy(self):
        """A new text, or an earlier one again. Each processor gets the file in its own time."""
        rollback = self._files and self._chance(0.3)
        settings = self._random.choice(self._files).settings if rollback else Settings.draw(self._random)
        self._settings_by_text[settings.text] = settings
        self._files.append(PolicyFile(settings, self.now_ms))

    def _misbehave(self):
        random = self._random
        partition = random.choice(self._partitions)
        if self._chance(0.008):
            self._write_policy()
        if self._chance(0.1):
            partition.file = self._files[-1]
        if self._chance(0.02):  # to a processor whose file may be out of date
            partition.file = random.choice(self._files[-3:])
            partition.restart()
        if self._chance(0.003):
            self.reached["reload refused"] += 1
            partition.try_to_reshape_a_budget()
        if self._chance(0.02):
            self.reached["restart"] += 1
            partition.restart()
        if self._chance(0.015):
            partition.exports.append(dict(partition.stored))
        if self._chance(0.003):
            self.reached["export restored"] += 1
            self._publish(partition, partition.restore_export(self._observers[partition.number].audit, self.now_ms))
            self._observers[partition.number].inspect_changelog()
        if self._chance(0.008):
            self.now_ms += random.choice([3 * MINUTE_MS, 15 * MINUTE_MS, HOUR_MS, 3 * HOUR_MS])
        if self._chance(0.015):
            skew_ms = random.choice([0, 0, 0, 20_000, -20_000, 90_000, -10 * MINUTE_MS])
            self.reached["clock back" if skew_ms < partition.skew_ms else "clock on"] += 1
            partition.skew_ms = skew_ms

    def _deliver(self):
        while self._in_flight and self._in_flight[0][0] <= self.now_ms:
            _, _, topic, partition, logged = heapq.heappop(self._in_flight)
            self._partitions[partition].append(topic, logged, self.now_ms)

    def _process(self, partition):
        if crash := self._chance(0.05):
            self.reached["crash"] += 1
        outputs = partition.transact(self.now_ms, crash=crash)
        self._publish(partition, outputs)
        if not crash:
            self._observers[partition.number].check_policy()
        if not self._faults or self._chance(0.2):
            self._observers[partition.number].inspect_changelog()
            partition.compare_with_restored()

    def _publish(self, partition, outputs):
        self._observers[partition.number].watch(outputs)
        for output in outputs:
            self.digest.update(self._opener.plain(output.topic, output.value))
            if output.topic in topics.INPUTS:
                require(sum(name == headers.ORIGIN for name, _ in output.headers) == 1, "forwarded once", output)
                logged = Logged(output.value, tuple(output.headers))
                self._partitions[output.partition].append(output.topic, logged, self.now_ms)
            elif output.topic != topics.AUDIT:
                self._actors.hear(output.topic, read_json(self._opener.plain(output.topic, output.value).decode()))

    def _drain(self):
        """The faults stop, what is under way finishes, operators tidy up, and a long time passes."""
        self._faults = False
        for partition in self._partitions:
            partition.skew_ms, partition.file = 0, self._files[-1]
        for _ in range(2):
            self._wait(HOUR_MS)
        self._actors.tidy_up()
        self._wait(0)
        for _ in range(2):
            self._wait(8 * DAY_MS)

    def _wait(self, duration_ms):
        self.now_ms += duration_ms
        for _ in range(10_000):
            self._deliver()
            busy = [p for p in self._partitions if p.behind or p.engine.state.first_due(self.now_ms) is not None]
            if busy:
                self._process(busy[0])
            elif self._in_flight:
                self.now_ms = self._in_flight[0][0]
            else:
                return
        require(False, "everything ends", "the partitions never fall quiet")
