"""The pure core on a desk: inputs go in by hand, and the clock moves only when told."""

import itertools
import json
import textwrap
from collections import defaultdict
from datetime import datetime, timedelta

from supervisor_stream.core import Engine, Input
from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.entries import BudgetEntry
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.records import Decision, Joined, Recall, ReplyPart
from supervisor_stream.protocol.times import from_ms, to_ms
from tests.support.seals import Opener

START = "2027-01-05T10:00:00Z"
_KINDS = {topics.AUDIT: AuditRecord}


def act(name, /, **args):
    return {"name": name, "args": args}


def rules(answer):
    return [finding.rule for finding in answer.findings]


class Desk:
    def __init__(self, policy, *, at=START, **engine_options):
        self.now_ms = to_ms(datetime.fromisoformat(at))
        self.log = defaultdict(list)
        """Decoded records by topic."""
        self.outputs, self.recalls, self.joins, self.parts = [], [], [], []
        self.changelog_bytes, self.changelog = 0, []
        self.stored = {}
        """What a compacted changelog would hold."""
        self.errors = []
        self.errors_expected = False
        self._options = engine_options
        self._ids = itertools.count(1)
        self.engine = Engine(**engine_options)
        self._opener = Opener.like(self.engine.notary)
        self.load(policy)

    def load(self, policy, written_ms=None):
        if isinstance(policy, str):
            policy = parse_policy("version: 1\n" + textwrap.dedent(policy))
        self.engine.load(policy, self.now_ms, written_ms)
        self._collect()

    def restart(self):
        policy = self.engine.policy
        self.engine = Engine(dict(self.stored), **self._options)
        self.load(policy)

    def time(self, **offset):
        return from_ms(self.now_ms) + timedelta(**offset)

    def wait(self, *, timers=True, **duration):
        self.now_ms = to_ms(self.time(**duration))
        while timers and (due_ms := self.engine.next_due_ms) is not None and due_ms <= self.now_ms:
            self.engine.tick(due_ms)
        self._collect()

    def send(self, topic, value, headers=(), written_ms=None):
        """Returns the input's audit record."""
        raw = value if value is None or isinstance(value, bytes) else encode(value)
        self._opener.note(headers)
        self.engine.handle([Input(topic, raw, headers, len(self.audit), written_ms or self.now_ms)], self.now_ms)
        self._collect()
        return self.audit[-1]

    def proposal(self, *actions, **fields):
        return {"id": f"p-{next(self._ids)}", "tenant": "acme", "agent": "support-7", "actions": actions} | fields

    def propose(self, *actions, **fields):
        """Returns the reply."""
        self.send(topics.PROPOSALS, self.proposal(*actions, **fields))
        return self.log[topics.REPLIES][-1]

    def ask(self, op, about, **fields):
        self.send(topics.PROPOSALS, {"op": op, "id": about.id, "tenant": about.tenant, "agent": about.agent} | fields)
        return self.log[topics.REPLIES][-1]

    def report(self, about, status, *, step=0, **fields):
        outcome = {"id": about.id, "tenant": about.tenant, "step": step, "status": status}
        return self.send(topics.OUTCOMES, outcome | fields)

    def command(self, type, *, written_ms=None, **fields):
        """Returns the acknowledgement."""
        command = {"id": f"c-{next(self._ids)}", "type": type, "tenant": "acme", "by": "ana@example.com"}
        return self.send(topics.COMMANDS, command | fields, written_ms=written_ms)

    def review(self, about, decision="approve", **fields):
        shown = {"proposal": about.id, "digest": self.escalations(about)[-1].digest, "groups": ["finance"]}
        return self.command("review", **{"tenant": about.tenant, "decision": decision} | shown | fields)

    def reply(self, about):
        return [r for r in self._about(topics.REPLIES, about) if not r.standalone][-1]

    def grants(self, about):
        return self._about(topics.APPROVED, about)

    def escalations(self, about):
        return self._about(topics.ESCALATIONS, about)

    def budget(self, name, *key, tenant="acme"):
        """(spent, held), as stored."""
        value = self.stored.get(key_for(tenant, name, list(key)))
        if value is None:
            return 0, 0
        entry = decoder(BudgetEntry).decode(value)
        entry.advance(self.now_ms)
        return entry.spent, entry.held

    def kinds_stored(self):
        """Of tenants' entries."""
        return {key.split(b"\0")[0].decode() for key in self.stored} - {"policy", "partition"}

    @property
    def audit(self):
        return self.log[topics.AUDIT]

    def _about(self, topic, about):
        return [record for record in self.log[topic] if (record.tenant, record.id) == (about.tenant, about.id)]

    def _collect(self):
        batch = self.engine.take()
        if batch.errors and not self.errors_expected:
            raise batch.errors[0]
        self.errors += batch.errors
        self.outputs += batch.outputs
        for output in batch.outputs:
            if output.value.startswith(b'{"executor":""'):
                kind, found = (Recall, self.recalls) if b'"recalled":' in output.value else (Joined, self.joins)
                found.append(decoder(kind).decode(output.value))
            elif output.topic == topics.REPLIES and "part_of" in json.loads(output.value):
                self.parts.append(decoder(ReplyPart).decode(output.value))
            elif output.topic == topics.APPROVED:
                self.log[output.topic].append(self._opener.grant(output.value))
            elif output.topic == topics.REPLIES:
                self.log[output.topic].append(self._opener.reply(output.value))
            elif output.topic not in topics.INPUTS:
                self.log[output.topic].append(decoder(_KINDS.get(output.topic, Decision)).decode(output.value))
        for key, value in batch.changes.items():
            self.changelog_bytes += len(key) + len(value or b"")
            self.changelog.append(key + (value or b""))
            if value is None:
                self.stored.pop(key, None)
            else:
                self.stored[key] = value
