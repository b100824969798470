"""The release's samples, and today's core opened on them."""

import json
from collections import defaultdict
from pathlib import Path

from supervisor_stream.core import Vault
from supervisor_stream.policy import load_policy
from supervisor_stream.processor.restore import Restored
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Key, Keyring
from supervisor_stream.protocol.signatures import Notary, sign_input
from tests.support.desk import Desk
from tests.support.kafka import Record

SAMPLES = Path(__file__).with_name("c064c1b")
POLICY, KEYRING = SAMPLES / "policy.yaml", SAMPLES / "keyring.json"
PREFIX, PARTITIONS = "released.", 2
SOON_AFTER = "2026-12-29T17:05:00Z"
"""The samples were written five minutes before this."""
_ROLES = {topics.PROPOSALS: "worker", topics.OUTCOMES: "executor", topics.COMMANDS: "console"}


def recorded(topic, partition=None):
    """A topic's `Record`s, as the broker gave them."""
    lines = map(json.loads, (SAMPLES / "topics" / f"{topic}.jsonl").read_bytes().splitlines())
    return [
        Record(
            line["value"] and line["value"].encode(),
            line["key"] and line["key"].encode(),
            {name: value.encode() for name, value in line["headers"].items()},
            line["partition"],
            line["offset"],
        )
        for line in lines
        if partition in (None, line["partition"])
    ]


def first_about(topic, id):
    return next(record for record in recorded(topic) if record.json["id"] == id)


def restored(changelog):
    state = Restored()
    state.apply(changelog, barrier=changelog[-1].offset + 1)
    return state


def signature(topic, value):
    role = _ROLES[topic]
    return sign_input(Key.load(role, SAMPLES / f"{role}.key"), topic, PREFIX, value)


def approval(proposal, by, *groups):
    """A vote on the escalation as the release announced it."""
    digest = first_about(topics.ESCALATIONS, proposal).json["digest"]
    return {"proposal": proposal, "digest": digest, "decision": "approve", "by": by, "groups": groups}


class UpgradedDesk(Desk):
    """The partition of the tenant `acme`, as the release left it. Inputs are signed with the release's keys."""

    def __init__(self):
        keyring = Keyring.load(KEYRING)
        notary, vault = Notary(keyring, PREFIX), Vault(keyring.state_secret)
        super().__init__(load_policy(POLICY), at=SOON_AFTER, partitions=PARTITIONS, notary=notary, vault=vault)
        self.log, self.outputs = defaultdict(list), []
        self.stored = restored(recorded(topics.CHANGELOG, 0)).data
        self.restart()

    def send(self, topic, value, headers=None, **options):
        raw = value if isinstance(value, bytes) else encode(value)
        return super().send(topic, raw, signature(topic, raw) if headers is None else headers, **options)

    def proposal(self, *actions, **fields):
        return super().proposal(*actions, created_at=self.time(), **fields)

    def resend(self, topic, id):
        """The very record that the release was sent. Returns its audit record."""
        record = first_about(topic, id)
        return self.send(topic, record.value, list(record.headers.items()))
