"""One signed processor and one executor, which all the adapters' tests share."""

import asyncio
import json
import threading
import uuid
from pathlib import Path

from ruamel.yaml import YAML

from supervisor_stream import Action, Executor
from supervisor_stream.console.sending import send_command
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.commands import Review
from supervisor_stream.protocol.keys import Keyring
from tests.sdk.adapters.tools import IN_EXECUTOR
from tests.support.kafka import read, run, wait_until

KEYRING = Keyring.create()
EXAMPLES = Path(__file__).parents[3] / "examples" / "adapters"

_POLICY = """
actions:
  "*_refund": {executor: tests, args: {customer: string, amount: number}}
  "*_orphan": {executor: nobody}
  "*_*": {executor: tests}
rules:
  - {id: review, action: "*_refund", when: args.amount > 1000, then: escalate, reason: Over the limit.}
  - {id: fraud, action: "*_refund", when: args.customer == 'fraud', then: block, reason: That account is frozen.}
  - id: cap
    action: "*_refund"
    when: args.customer == 'new' && args.amount > 100
    then: revise
    suggest: {amount: "100"}
    reason: New customers get at most 100.
"""


def policy():
    """The examples' policy, with the tests' own actions."""
    examples, ours = YAML(typ="safe").load(EXAMPLES / "policy.yaml"), YAML(typ="safe").load(_POLICY)
    both = {"actions": examples["actions"] | ours["actions"], "rules": examples["rules"] + ours["rules"]}
    return json.dumps(examples | both)


class Deployment:
    def __init__(self, processor, worker):
        self.processor, self.connection, self.worker = processor, processor.connection, worker

    def escalation(self, wanted):
        records = read(self.connection, topics.ESCALATIONS, until=lambda all: any(wanted(r.json) for r in all))
        return next(record.json for record in records if wanted(record.json))

    def review(self, id, decision="approve", **changes):
        """A reviewer's vote, with `changes` to the arguments. Returns the processor's answer."""
        shown = self.escalation(lambda escalation: escalation["id"] == id)
        edited = [Action(name=step["name"], args=step["args"] | changes) for step in shown["actions"]]
        review = Review(
            id=str(uuid.uuid4()),
            tenant="default",
            by="reviewer",
            proposal=id,
            digest=shown["digest"],
            decision=decision,
            actions=edited if changes else None,
        )
        return run(send_command(self.connection, KEYRING.issue("console"), review, timeout_s=120))


class BackgroundExecutor:
    """On a thread and loop of its own. Whatever it runs sees `IN_EXECUTOR` set."""

    def __init__(self, connection):
        self.executor = Executor("tests", connection=connection, key=KEYRING.issue("executor"))
        self._done = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self.executor.ready, 120, what="the executor to join")
        return self.executor

    def __exit__(self, *_):
        self._done.set()
        self._thread.join(60)

    async def _serve(self):
        IN_EXECUTOR.set(True)
        async with self.executor:
            while not self._done.is_set():
                await asyncio.sleep(0.1)
