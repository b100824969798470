import itertools
import os

import pytest

from supervisor_stream import Connection, Executor, Worker
from tests.console.deployment import ConsoleDeployment
from tests.processor.telemetry.collector import Collector
from tests.support.processor import Processor

POLICY = """
version: 1
actions:
  log_in: {sensitive: [password], remember_result: {sessions: result}}
  log_in_as_root: {sensitive: [password], risk: high}
  send: {targets: {people: args.to}, remember: {sent: args.body}}
  post: {}
  export: {}
  pay: {executor: payments}
  mail: {executor: mail}
  get_order: {read_only: true}
  refund:
    facts: {order: {action: get_order, args: {id: args.order}, timeout: 1m}}
rules:
  - {id: no-posts, action: post, when: size(args.body) > 0, then: block, reason: "Not ${args.body}, for ${intent}."}
budgets:
  - {id: bodies, action: send, per: [args.body], limit: 10}
  - {id: rows, action: export, cost: 100, settle: result.rows, limit: 1000}
  - {id: per-order, action: refund, cost: args.amount, per: [facts.order.id], limit: facts.order.total}
"""
_numbers = itertools.count(1)


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    """Signed, with a processor that traces and logs all that it can. Each test has a tenant of its own."""
    connection = Connection(kafka.broker, f"delivery-{os.getpid()}.")
    with Collector() as collector, ConsoleDeployment(connection) as shared:
        shared.create_topics()
        shared.callback(shared.delete_topics)
        env = collector.environment | {"SUPERVISOR_TRACE_ARGUMENTS": "true", "SUPERVISOR_LOG_LEVEL": "debug"}
        directory, args = tmp_path_factory.mktemp("delivery"), ["--session-timeout=2"]
        processor = Processor(connection, POLICY, directory, keyring=shared.keyring, env=env, args=args)
        shared.collector, shared.processor = collector, shared.enter_context(processor)
        yield shared


@pytest.fixture
def tenant():
    return f"tenant-{next(_numbers)}"


@pytest.fixture
def new_worker(deployment, tenant):
    def new(key=deployment.keys["worker"]):
        return Worker("support-7", tenant, connection=deployment.connection, key=key, patience=120)

    return new


@pytest.fixture
def executor(deployment):
    return Executor(connection=deployment.connection, key=deployment.keys["executor"], concurrency=64)
