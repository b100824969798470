"""The pure core on a desk, reporting to real telemetry as the processor does."""

from prometheus_client.parser import text_string_to_metric_families

from supervisor_stream.core import Vault
from supervisor_stream.processor.telemetry import PartitionStatus, Telemetry
from tests.support.desk import Desk

POLICY = """
capacity: {escalations: 3}
actions:
  refund: {timeout: 1m, sensitive: [card]}
  send_email: {}
  get_order: {read_only: true}
  cancel_order: {facts: {order: {action: get_order}}}
rules:
  - {id: large, action: refund, when: args.amount > 1000, then: escalate, reason: 'A refund of ${args.amount}.'}
  - {id: round, action: refund, when: args.amount == 500, then: block, mode: shadow}
budgets:
  - {id: daily, action: refund, cost: args.amount, per: [agent], limit: 10000, window: 24h}
"""


def samples(text):
    """`{"name": 1.0, "name a=b c=d": 2.0}`, without `supervisor_`."""
    return {
        " ".join([s.name.removeprefix("supervisor_"), *(f"{k}={v}" for k, v in sorted(s.labels.items()))]): s.value
        for family in text_string_to_metric_families(text)
        for s in family.samples
    }


class WatchedDesk(Desk):
    def __init__(self, policy, monkeypatch):
        self.telemetry = Telemetry(self.status)
        self.reporting = True
        super().__init__(policy, tracer=self.telemetry.tracer, vault=Vault(b"k" * 32))
        monkeypatch.setattr(self.telemetry, "_now_ms", lambda: self.now_ms)

    def status(self):
        return [PartitionStatus(0, True, {"proposals": 7}, self.engine)]

    def scrape(self):
        return samples(self.telemetry.render()[1].decode())

    def _collect(self):
        before = len(self.audit)
        super()._collect()
        if self.reporting:
            self.telemetry.committed(0, self.audit[before:], {})
