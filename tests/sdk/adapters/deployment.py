"""The policy and the executor that all the adapters' tests share."""

import asyncio
import json
import threading
from pathlib import Path

from ruamel.yaml import YAML

from supervisor_stream import Executor
from tests.sdk.adapters.tools import IN_EXECUTOR
from tests.support.deployment import KEYRING
from tests.support.kafka import wait_until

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
