"""A desk whose audit records can be signed, tampered with and exported, with no broker."""

import asyncio
import itertools
import textwrap

from msgspec.structs import replace

from supervisor_stream.core.vault import Vault
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Keyring, PublicKeys
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.tools.audit.export import export
from supervisor_stream.tools.audit.log import Extent, LogSelection, Stored
from tests.support.desk import Desk, act

POLICY = """\
vars: {auto_refund: 1000}
tenants:
  bigco: {vars: {auto_refund: 2512.50}}  # agreed with bigco
actions:
  refund: {args: {amount: number}}
  send_email: {}
  set_password: {sensitive: [password], args: {user: string, password: {type: string, minLength: 8}}}
rules:
  - {id: auto-refund-limit, action: refund, when: args.amount > vars.auto_refund, then: escalate, queue: finance}
budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, settle: result.amount, limit: 10000, window: 24h}
queues:
  finance: {approvals: 1, timeout: 4h}
"""
SECRET = "correct horse battery"
KEY = "sk-ant-api03-" + "Zx81Qm4TbW7cLk20RvNe" * 4
SEEING = """\
actions:
  read_file: {read_only: true}
  list_payees: {read_only: true, remember_result: {payees: result.payees}}
  get_order: {read_only: true}
  get_customer: {read_only: true}
  pay: {targets: {payees: args.to}}
  post: {}
  refund:
    facts:
      order: {action: get_order, args: {id: args.order}}
rules:
  - {id: shipped, action: refund, when: "facts.order.status != 'delivered'", then: block}
  - {id: large, action: refund, when: args.amount > 100, then: escalate, queue: finance}
  - {id: no-keys, action: post, when: "'api_key' in pii(args)", then: block}
budgets:
  - {id: per-order, action: refund, cost: args.amount, per: [args.order], limit: facts.order.total, window: 24h}
  - {id: paid, action: pay, cost: args.amount, settle: result.amount, limit: 1000, window: 24h}
queues:
  finance: {approvals: 1, timeout: 4h, standing: 1h}
"""


def refund(amount):
    return act("refund", amount=amount)


class Held:
    """A log in memory."""

    name = "the test's log"

    def __init__(self, records, **extent):
        self._records, self._extent = records, Extent(**{"prefix": "", "partitions": 1} | extent)

    async def extent(self):
        return self._extent

    async def read(self, partitions=None, *, containing=b"", progress=None):
        for stored in self._records:
            if containing in stored.value and (partitions is None or stored.partition in partitions):
                yield [replace(stored)]


class Ledger(Desk):
    def __init__(self, directory, policy=POLICY):
        super().__init__(policy, vault=Vault(b"the state secret"))
        self.directory, self.keyring, self._files = directory, Keyring.create(), itertools.count()
        self.keys = directory / "public.json"
        self.keys.write_bytes(encode(PublicKeys.of(self.keyring)))

    def succeed(self, *actions, **fields):
        """Propose, and report each step that is granted as done."""
        reply = self.propose(*actions, **fields)
        for step in range(len(actions)):
            if self.reply(reply).state == "approved":
                self.report(reply, "succeeded", step=step, idempotency_key=self.grants(reply)[-1].idempotency_key)
        return reply

    def propose(self, *actions, **fields):
        """Returns the reply or, since there is none before the facts, the audit record."""
        record = self.send(topics.PROPOSALS, self.proposal(*actions, **fields))
        return record if record.state == "checking" else self.log[topics.REPLIES][-1]

    def answer(self, about, **result):
        """The latest look-up."""
        asked = self.grants(about)[-1]
        fields = {"step": asked.step, "fact": asked.fact, "idempotency_key": asked.idempotency_key}
        return self.report(about, "succeeded", result=result, **fields)

    def committed(self, transaction=3):
        """The audit records, as if committed so many at a time."""
        values = [output.value for output in self.outputs if output.topic == topics.AUDIT]
        records = [Stored(0, offset, value) for offset, value in enumerate(values)]
        for stored in (*records[transaction - 1 :: transaction], records[-1]):
            (_, stored.generation), (_, stored.signature) = Notary(self.keyring, "").sign(topics.AUDIT, stored.value)
        return records

    def export(self, records=None, *, as_csv=False, expired=(), partitions=1, **selection):
        path = self.directory / f"export-{next(self._files)}"
        log = Held(self.committed() if records is None else records, expired=list(expired), partitions=partitions)
        with path.open("wb") as file:
            asyncio.run(export(log, file, LogSelection(**selection), as_csv=as_csv))
        return path

    def policy_file(self, text=POLICY):
        path = self.directory / f"policy-{next(self._files)}.yaml"
        path.write_text("version: 1\n" + textwrap.dedent(text))
        return path
