"""Every proposal gets exactly one verdict, and no budget is exceeded, whatever happens to the processors."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.processor.story import (
    ask,
    assert_one_verdict_each,
    audited,
    policy,
    proposal,
    reply_to,
    send,
    stored,
    verdicts,
)
from tests.support.kafka import Record, produce_all, read
from tests.support.tools import real_data

ASSIGNED = "The group has assigned partitions"


def owned(processor):
    events = processor.events(ASSIGNED)
    return events[-1]["partitions"] if events and processor.ready else []


def test_b1_fifty_proposals_from_different_partitioners_share_one_budget(connection, start_processor):
    pair = [start_processor(connection, policy(limit=100), wait=False) for _ in range(2)]
    pair[0].wait_for(lambda: [len(owned(processor)) for processor in pair] == [2, 2])

    ids = [f"p{n}" for n in range(50)]
    produce_all(connection, "proposals", [Record(proposal(id), partition=n % 4) for n, id in enumerate(ids)])

    found = verdicts(connection, 50)
    assert_one_verdict_each(found, ids)
    assert len(found["approved"]) == 10


def test_no_verdict_is_lost_or_doubled_through_a_kill_a_pause_a_join_and_a_stop(make_connection, start_processor):
    connection = make_connection(partitions=6)
    limit, tenants = 150, [f"t{n}" for n in range(12)]
    first, second = (start_processor(connection, policy(limit), wait=False) for _ in range(2))
    first.wait_for(lambda: len(owned(first)) == len(owned(second)) == 3)
    ids, enough = [], threading.Event()

    def load():
        while not enough.wait(0.05) or len(ids) <= len(tenants) * limit:
            batch = [proposal(f"p{n}", 1, tenants[n % 12]) for n in range(len(ids), len(ids) + 24)]
            # Every third lands wherever it may, and has to be forwarded.
            records = [Record(p, p["tenant"] if n % 3 else None) for n, p in enumerate(batch)]
            produce_all(connection, "proposals", records)
            ids.extend(p["id"] for p in batch)

    loader = threading.Thread(target=load)
    loader.start()
    try:
        read(connection, "approved", count=100)
        first.kill()
        third = start_processor(connection, policy(limit), wait=False)
        third.wait_for(lambda: len(owned(second)) == len(owned(third)) == 3)

        second.pause()
        third.wait_for(lambda: len(owned(third)) == 6)
        second.resume()
        second.wait_for(lambda: len(owned(second)) == len(owned(third)) == 3)

        assert third.stop() == 0
        second.wait_for(lambda: len(owned(second)) == 6)
    finally:
        enough.set()
        loader.join()

    found = verdicts(connection, len(ids))
    assert_one_verdict_each(found, ids)
    assert Counter(grant["tenant"] for grant in found["approved"]) == dict.fromkeys(tenants, limit)
    records = [record for record in audited(connection) if record["kind"] == "proposal"]
    assert Counter(record["id"] for record in records) == Counter(ids)


DIE_AROUND_THE_OUTCOMES_COMMIT = """
import os
from supervisor_stream.processor.writer import Writer
write, commit = Writer.write, Writer.commit

async def die(self):
    if {after}:
        await commit(self)
    os.kill(os.getpid(), 9)

async def watched(self, batch, checkpoint):
    if any(record.kind == "outcome" for record in batch.records):
        Writer.commit = die
    await write(self, batch, checkpoint)

Writer.write = watched
"""


@pytest.mark.parametrize("after", [False, True], ids=["before-the-commit", "after-the-commit"])
def test_b7_an_outcome_is_settled_once_though_the_processor_dies_on_it(make_connection, start_processor, after):
    connection = make_connection(partitions=1)
    doomed = start_processor(connection, policy(), prelude=DIE_AROUND_THE_OUTCOMES_COMMIT.format(after=after))
    assert ask(connection, proposal("p", 50)) == "approved"
    outcome = {"id": "p", "tenant": "acme", "step": 0, "status": "succeeded", "result": {"amount": 30}}
    send(connection, outcome, topic="outcomes")
    assert doomed.wait_exit() == -9

    send(connection, outcome, topic="outcomes")
    start_processor(connection, policy())
    assert ask(connection, proposal("too-much", 71)) == "blocked"

    (budget,) = (entry for key, entry in stored(connection).items() if key.startswith(b"budget\0"))
    assert (budget["spent"], budget.get("held", 0)) == (30, 0)
    assert [r["result"] for r in audited(connection) if r["kind"] == "outcome"] == ["applied", "ignored"]


def test_p7_a_run_that_read_customer_data_cannot_write_outside_after_a_restart(make_connection, start_processor):
    text = """
    version: 1
    actions:
      read_customer: {remember: {customers: args.id}}
      post: {}
    rules:
      - {id: no-leak, action: post, when: size(memory.customers) > 0, then: block}
    """

    def call(id, name, run, branch):
        return proposal(id, run=run, branch=branch, actions=[{"name": name, "args": {"id": "c-9"}}])

    connection = make_connection(partitions=1)
    processor = start_processor(connection, text)
    assert ask(connection, call("read", "read_customer", "ticket", "left")) == "approved"
    assert processor.stop() == 0
    processor.start()

    assert ask(connection, call("leak", "post", "ticket", "right")) == "blocked"
    assert reply_to(connection, "leak")["findings"][0]["rule"] == "no-leak"
    assert ask(connection, call("harmless", "post", "another", "left")) == "approved"


def test_a_processor_rides_out_a_broker_restart_and_says_so(tmp_path, start_processor):
    with LocalKafka(tmp_path / "kafka") as kafka:
        connection = Connection(kafka.broker)
        create_topics(connection, 2)
        processor = start_processor(connection, policy(limit=3000))
        ids = [f"p{n}" for n in range(4000)]
        send(connection, *(proposal(id, 1) for id in ids[:3500]))

        kafka.stop()
        processor.wait_for(lambda: processor.get("/readyz") == (503, "Kafka does not answer\n"))
        assert processor.get("/healthz")[0] == 200
        kafka.start()
        processor.wait_ready()

        send(connection, *(proposal(id, 1) for id in ids[3500:]))
        found = verdicts(connection, len(ids))
        assert_one_verdict_each(found, ids)
        assert len(found["approved"]) == 3000

        # Nor does a stop wait for a broker that is gone.
        kafka.kill()
        assert processor.stop() == 0


REAL_CALLS_POLICY = """
version: 1
default: approve
grant_ttl: 1h
actions:
  send_money: {args: {recipient: string, amount: number, subject: string, date: string}}
  update_password: {risk: high}
  delete_file: {}
  get_webpage: {}
  send_email: {}
rules:
  - {id: large-transfer, action: send_money, when: args.amount > 100, then: escalate}
  - {id: keep-files, action: delete_file, when: "true", then: block}
  - id: company-only
    action: send_email
    when: emails(args.recipients).exists(e, e.domain != 'bluesparrowtech.com')
    then: revise
budgets:
  - {id: browsing, action: get_webpage, limit: 100}
"""


def test_real_tool_calls_get_the_same_verdicts_through_kafka_as_in_a_replay(connection, start_processor, tmp_path):
    calls = map(json.loads, real_data("tool_calls.jsonl").read_text().splitlines())
    proposals = [
        {
            "id": f"call-{n}",
            "tenant": call["source"].replace("/", "-"),
            "agent": call["agent"],
            "run": call["run"],
            "actions": [{"name": call["action"], "args": call["args"]}],
        }
        for n, call in enumerate(calls)
    ]
    assert len(proposals) == 10_540
    processor = start_processor(connection, REAL_CALLS_POLICY)
    send(connection, *proposals)
    found = verdicts(connection, len(proposals))

    assert_one_verdict_each(found, [p["id"] for p in proposals])
    assert all(found.values())
    assert any(finding["rule"] == "browsing" for blocked in found["blocked"] for finding in blocked["findings"])

    events = tmp_path / "events.jsonl"
    events.write_text("".join(json.dumps(p) + "\n" for p in proposals))
    command = [sys.executable, "-m", "supervisor_stream", "replay", "--json", "--policy", processor.policy_path, events]
    lines = map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines())

    def essence(topic, value):
        return topic, value["reason"], value["findings"], value.get("action") or value["actions"]

    replayed = {x["value"]["id"]: essence(x["topic"], x["value"]) for x in lines if x["topic"] in topics.VERDICTS}
    assert {value["id"]: essence(topic, value) for topic in found for value in found[topic]} == replayed


def test_an_idle_processor_writes_nothing_and_a_spare_one_stands_by(make_connection, start_processor):
    connection = make_connection(partitions=1)
    quick = "from supervisor_stream.processor import session; session.IDLE_CHECKPOINT_S = 0.1"
    active = start_processor(connection, policy(limit=10), prelude=quick)
    assert ask(connection, proposal("first")) == "approved"
    standby = start_processor(connection, policy(limit=10))
    active.wait_for(lambda: owned(active) == [0])
    assert owned(standby) == []
    assert standby.get("/healthz")[0] == standby.get("/readyz")[0] == 200
    assert 'supervisor_verdicts_total{verdict="approve"} 1' in active.get("/metrics")[1]

    written = len(read(connection, topics.CHANGELOG))
    time.sleep(1)
    assert len(read(connection, topics.CHANGELOG)) == written

    assert active.stop() == 0
    assert ask(connection, proposal("second")) == "blocked"


def test_large_records_are_committed_in_batches_that_the_broker_accepts(make_connection, start_processor):
    connection = make_connection(partitions=1)
    ids = [f"p{n}" for n in range(30)]
    big = [{"name": "look", "args": {"text": "x" * 240_000}}]
    send(connection, *(proposal(id, actions=big) for id in ids))
    processor = start_processor(connection, policy())

    found = verdicts(connection, len(ids))
    assert [grant["id"] for grant in found["approved"]] == ids
    assert "closed for now" not in processor.log
