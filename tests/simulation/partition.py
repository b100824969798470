"""One partition as Kafka would keep it: input logs, a compacted changelog, and transactions that commit or not.

A twin engine is given whatever commits, cut into other batches and restarted at other moments. It must write
the same bytes.
"""

from dataclasses import dataclass, replace

from supervisor_stream.core import Engine, Input
from supervisor_stream.core.catchup import CatchUp
from supervisor_stream.core.reloads import OlderPolicy
from supervisor_stream.core.state import PartitionState
from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.errors import SupervisorError
from tests.simulation.policies import compiled
from tests.simulation.violation import require

_SIGNING = (headers.KEY, headers.SIGNATURE, headers.PROOF)


@dataclass(frozen=True)
class Logged:
    value: bytes | None
    headers: tuple
    forged: bool = False
    written_ms: int = 0


class Partition:
    def __init__(self, random, file, now_ms, opener, **engine_options):
        self.number = engine_options["partition"]
        self.logs = {topic: [] for topic in topics.INPUTS}
        self.offsets = dict.fromkeys(topics.INPUTS, 0)
        self.stored = {}
        self.exports = [{}]
        """Earlier states. The first stands for having no backup."""
        self.skew_ms = 0
        """Of its broker's clock. The core is told no other."""
        self.file = file
        """The policy file of the processor that owns it."""
        self._random, self._opener, self._options = random, opener, engine_options
        self.engine, self._twin = self._restore(), self._restore()
        self.first_outputs = self.transact(now_ms)

    @property
    def behind(self):
        return any(self.offsets[topic] < len(log) for topic, log in self.logs.items())

    def append(self, topic, logged, true_ms):
        self.logs[topic].append(replace(logged, written_ms=true_ms + self.skew_ms))

    def transact(self, true_ms, *, crash=False):
        """The outputs that commit."""
        random, engine = self._random, self.engine
        now_ms, timers = true_ms + self.skew_ms, random.choice([0, 1, 3, 500, 500])
        inputs = [item for topic in topics.INPUTS for item in self._fetch(topic, random.choice([0, 1, 3, 50, 50]))]
        self._offer_file(engine, now_ms)
        engine.handle(inputs, now_ms)
        engine.tick(now_ms, timers)
        batch = engine.take()
        require(not batch.errors, "no core errors", *map(repr, batch.errors))
        if crash:
            self.restart()
            return []

        self._compare_with_twin(batch, inputs, timers)
        for item in inputs:
            self.offsets[item.topic] += 1
        for key, value in batch.changes.items():
            if value is None:
                self.stored.pop(key, None)
            else:
                self.stored[key] = value
        require(engine.state.data == self.stored, "restores alike", "the changelog differs from the state")
        return batch.outputs

    def restart(self):
        self.engine = self._restore()

    def restore_export(self, audit, true_ms):
        """The changelog is lost, and an earlier state is brought up to date from `audit`. Returns the outputs."""
        options = dict(self._options)
        notary = options.pop("notary")
        catch_up = CatchUp(dict(self._random.choice(self.exports)), **options)
        for value in audit:
            catch_up.add(value)
        catch_up.conclude()
        require(not catch_up.doubt, "a restore needs no halt", catch_up.doubt)
        engine = catch_up.reopen(true_ms + self.skew_ms, "An export was imported.", {"note": "import"}, notary)
        outputs = engine.take().outputs
        self.stored = dict(engine.state.data)
        self.engine, self._twin = self._restore(), self._restore()
        return outputs

    def try_to_reshape_a_budget(self):
        settings = self.file.settings
        try:
            self.engine.load(compiled(replace(settings, hourly_window="2h").text), 0)
        except SupervisorError:
            return
        require(False, "spend survives reloads", "a budget's window was changed under the same id")

    def compare_with_restored(self):
        live, fresh = self.engine.state, PartitionState(dict(self.stored))
        require(dict(live.counts) == dict(fresh.counts), "restores alike", live.counts, fresh.counts)
        require(live.escalated == fresh.escalated, "restores alike", "open escalations")
        require(live._approved == fresh._approved, "restores alike", "open grants")
        earliest = {key: due_ms for due_ms, key in sorted(live._timers, reverse=True)}
        lost = [key for due_ms, key in fresh._timers if key not in earliest or earliest[key] > due_ms]
        require(not lost, "restores alike", "timers are lost or late:", lost)

    def _restore(self):
        return Engine(dict(self.stored), **self._options)

    def _offer_file(self, engine, now_ms):
        try:
            engine.load(compiled(self.file.settings.text), now_ms, self.file.written_ms)
        except OlderPolicy:
            engine.load(compiled(engine.stored_policy.text), now_ms)

    def _fetch(self, topic, most):
        start = self.offsets[topic]
        found = self.logs[topic][start : start + most]
        return [Input(topic, item.value, item.headers, at, item.written_ms) for at, item in enumerate(found, start)]

    def _compare_with_twin(self, batch, inputs, timers):
        now_ms = self.engine.now_ms
        # A time at which nothing was written is not stored, so a restart may have forgotten it.
        if self._random.random() < 0.1 or self._twin.now_ms > now_ms:
            self._twin = self._restore()
        twin, batches = self._twin, []
        self._offer_file(twin, now_ms)
        while inputs:
            cut = self._random.choice([1, 1, 2])
            twin.handle(inputs[:cut], now_ms)
            batches.append(twin.take())
            inputs = inputs[cut:]
        twin.tick(now_ms, timers)
        batches.append(twin.take())

        ours = [self._unsigned(output) for output in batch.outputs]
        theirs = [self._unsigned(output) for each in batches for output in each.outputs]
        for one, other in zip([*ours, None], [*theirs, None], strict=False):
            require(one == other, "same bytes", one, other)
        changes = {key: value for each in batches for key, value in each.changes.items()}
        require(changes == batch.changes, "same bytes", changes.items() ^ batch.changes.items())

    def _unsigned(self, output):
        """Signatures depend on the cut, and seals on a salt."""
        found = [header for header in output.headers if header[0] not in _SIGNING]
        return output.topic, output.partition, output.key, self._opener.plain(output.topic, output.value), found
