"""One signed deployment on a running broker: its topics, its keys and its processor.

    with Deployment.running(kafka.broker, "refunds.", POLICY, directory) as deployment:
        run(sys.executable, "agent.py", env=deployment.env())

The console's and the MCP gateway's tests, the soak and the benchmarks each add their own programs in a subclass.
Whatever is entered on a deployment ends with it.
"""

import itertools
import json
import uuid
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from decimal import Decimal

from supervisor_stream import Action, Connection
from supervisor_stream.console.sending import send_command
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import sign_input
from supervisor_stream.tools.cluster.topics import create_topics
from tests.support.kafka import Record, delete_topics, produce_all, read, run
from tests.support.processor import Processor
from tests.support.seals import Opener

KEYRING = Keyring.create()
_SENDERS = {topics.PROPOSALS: "worker", topics.OUTCOMES: "executor", topics.COMMANDS: "console"}
_numbers = itertools.count(1)


class Deployment(ExitStack):
    def __init__(self, connection, partitions=4, keyring=KEYRING):
        super().__init__()
        self.connection, self.partitions, self.keyring = connection, partitions, keyring
        self.keys = {role: keyring.issue(role) for role in _SENDERS.values()}
        self.opener = Opener(keyring, connection.prefix)
        self.opener.note(self.sign(topics.PROPOSALS, b""))

    @classmethod
    @contextmanager
    def running(cls, broker, prefix, policy, directory, partitions=4):
        """With new topics, which are deleted afterwards, and a `processor` that is ready."""
        with cls(Connection(broker, prefix), partitions) as deployment:
            deployment.create_topics()
            deployment.callback(deployment.delete_topics)
            deployment.start_processor_with(policy, directory)
            yield deployment

    def create_topics(self, settings=None):
        create_topics(self.connection, self.partitions, settings=settings)

    def delete_topics(self):
        delete_topics(self.connection)

    def start_processor_with(self, policy, directory):
        self.processor = self.enter_context(Processor(self.connection, policy, directory, keyring=self.keyring))

    def env(self):
        """The variables with which a worker or an executor joins it."""
        keys = {f"SUPERVISOR_{role.upper()}_KEY": encode(self.keys[role]).decode() for role in ("worker", "executor")}
        return self.connection.env() | keys

    def topic(self, name):
        return self.connection.names.topic(name)

    def home(self, tenant):
        return topics.home_partition(tenant, self.partitions)

    def sign(self, topic, value):
        """The headers for these bytes, from the role that writes to the topic."""
        return sign_input(self.keys[_SENDERS[topic]], topic, self.connection.prefix, value)

    def produce(self, topic, value, headers=()):
        raw, tenant = encode(value), value["tenant"]
        produce_all(
            self.connection, topic, [Record(raw, tenant, [*self.sign(topic, raw), *headers], self.home(tenant))]
        )

    def propose(self, tenant, *actions, headers=(), **fields):
        proposal = {"id": f"p-{next(_numbers)}", "tenant": tenant, "agent": "support-7", "actions": actions}
        proposal |= {"created_at": datetime.now(UTC), **fields}
        self.produce(topics.PROPOSALS, proposal, headers)
        return proposal["id"]

    def report(self, tenant, proposal_id, status, step=0):
        self.produce(topics.OUTCOMES, {"id": proposal_id, "tenant": tenant, "step": step, "status": status})

    def records(self, topic, tenant):
        found = [
            json.loads(self.opener.plain(topic, r.value), parse_float=Decimal) for r in read(self.connection, topic)
        ]
        return [record for record in found if record.get("tenant") == tenant]

    def granted(self, tenant):
        return [grant["action"] for grant in self.records(topics.APPROVED, tenant)]

    def escalation(self, wanted):
        """Waits for the first escalation for which `wanted` is true."""
        records = read(self.connection, topics.ESCALATIONS, until=lambda all: any(wanted(r.json) for r in all))
        return next(record.json for record in records if wanted(record.json))

    def review(self, id, decision="approve", **changes):
        """A reviewer's vote, with `changes` to the arguments. Returns the processor's answer."""
        shown = self.escalation(lambda escalation: escalation["id"] == id)
        edited = [Action(name=step["name"], args=step["args"] | changes) for step in shown["actions"]]
        review = Review(
            id=str(uuid.uuid4()),
            tenant=shown["tenant"],
            by="reviewer",
            proposal=id,
            digest=shown["digest"],
            decision=decision,
            actions=edited if changes else None,
        )
        return run(send_command(self.connection, self.keys["console"], review, timeout_s=120))
