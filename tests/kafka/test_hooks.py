"""The private parts of aiokafka that we lean on. An upgrade that changes one fails here."""

import ast
import inspect
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer import fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import Assignment, Subscription, SubscriptionState, TopicPartitionState
from aiokafka.producer import sender
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy

from supervisor_stream.kafka import hooks, links

# Each class, and the code in it that a hook counts on.
PARTS = {
    AIOKafkaConsumer: [
        "self._client = ",
        "self._coordinator = GroupCoordinator(",
        "self._fetcher = Fetcher(",
        "self._subscription = SubscriptionState(",
        "await self._client.bootstrap()",
    ],
    AIOKafkaProducer: [
        "self.client = ",
        "self._sender = Sender(",
        "self._txn_manager = ",
        "if self._closed:",
        "await self.client.bootstrap()",
    ],
    AIOKafkaClient: [
        "async def _get_conn(self, node_id, *, group=ConnectionGroup.DEFAULT, no_hint=False)",
        "self._get_conn(",
        "self._conns[(node_id, group)].send(",
        "def _get_conn_lock(self)",
        "def _on_connection_closed(self, conn, reason)",
        "self._client_id = ",
        "self._request_timeout_ms = ",
        "self._security_protocol = ",
        "self._ssl_context = ",
        "def set_topics(self, topics)",
    ],
    AIOKafkaConnection: [
        "await self.send(SaslAuthenticateRequest(payload))",
        "self._requests.popleft()",
        "self._last_action = time.monotonic()",
        "self._request_timeout = request_timeout_ms / 1000",
        "self._sasl_mechanism = ",
        "self._writer.close()",
        "self._loop = loop",
        "return self._closed_fut",
    ],
    MetadataRequest: ["self._allow_auto_topic_creation = ", "if self._allow_auto_topic_creation is not None"],
    GroupCoordinator: [
        "self.coordinator_id = ",
        "self.generation = ",
        "self.member_id = ",
        "self._coordination_task = ",
        "def coordinator_dead(self)",
        "def request_rejoin(self)",
        "async def ensure_coordinator_known(self)",
        "async def _send_req(self, request)",
        "async def _do_commit_offsets(self, assignment, offsets)",
        "async def fetch_committed_offsets(self, partitions)",
    ],
    SubscriptionState: ["def subscription(self)"],
    Subscription: ["def assignment(self)"],
    Assignment: ["def state_value(self, tp"],
    TopicPartitionState: ["self.highwater = ", "def position(self)"],
    fetcher.Fetcher: ["def error_future(self)", "self._client.send(", " MemoryRecords(", " PartitionRecords("],
    fetcher.Fetcher._get_actions_per_node: ["self._fetch_max_wait_ms"],
    fetcher.PartitionRecords: [
        "self._unpack_records()",
        "self._contains_abort_marker(next_batch)",
        "self._consumer_record(tp, record)",
        "self._key_deserializer = ",
        "self._value_deserializer = ",
        "self._records = records",
        "self._aborted_transactions = ",
        "self._aborted_producers = set()",
        "self.next_fetch_offset = ",
    ],
    _DefaultRecordBatchPy: ["self._maybe_uncompress()", "self._buffer = "],
    BatchBuilder: ["self._builder.append(", "self._relative_offset += 1", "return self._relative_offset"],
    sender.Sender: ["def sender_task(self)"],
    sender.BaseHandler: ["self._sender.client.send("],
    sender.EndTxnHandler: ["EndTxnRequest("],
    sender.AddPartitionsToTxnHandler: ["return BACKOFF_OVERRIDE"],
    TransactionManager: ["def is_in_transaction(self)"],
}
HOOKS, LINKS = Path(hooks.__file__), Path(links.__file__)


def private_names(path):
    """What a module reads or sets with an underscore, on anything but itself."""
    return {
        node.attr
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if not (isinstance(node.value, ast.Name) and node.value.id == "self")
    }


@pytest.mark.parametrize("owner", PARTS, ids=lambda owner: owner.__name__)
def test_aiokafka_still_has_what_we_lean_on(owner):
    source = inspect.getsource(owner)
    assert [part for part in PARTS[owner] if part not in source] == []


def test_the_wait_between_transactions_is_shortened(monkeypatch):
    monkeypatch.setattr(sender, "BACKOFF_OVERRIDE", 0.02)
    hooks.shorten_transaction_backoff()
    assert sender.BACKOFF_OVERRIDE == 0.001


def test_every_private_name_that_the_hooks_use_is_checked_here():
    checked = " ".join(part for parts in PARTS.values() for part in parts)
    assert {name for name in private_names(HOOKS) | private_names(LINKS) if name not in checked} == set()


def test_no_other_module_reaches_into_aiokafka():
    for path in set(HOOKS.parent.glob("*.py")) - {HOOKS, LINKS}:
        imports = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert {name for name in imports if name.startswith("aiokafka")} <= {
            "aiokafka",
            "aiokafka.abc",
            "aiokafka.errors",
        }, path
    for path in set(HOOKS.parents[1].rglob("*.py")) - {HOOKS, LINKS}:
        assert not private_names(path) & private_names(HOOKS), path
