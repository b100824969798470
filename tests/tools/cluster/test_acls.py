"""The generated ACLs: enough for each role, and no more."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
from aiokafka import TopicPartition
from ruamel.yaml import YAML

from supervisor_stream.kafka.admin import Acl, Resource
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names
from supervisor_stream.tools.cluster.acls import apply_acls, as_script, as_strimzi, needed_by_all, parse_holders
from supervisor_stream.tools.cluster.topics import create_topics
from tests.support.kafka import produce, read

NAMES = Names("prod.")


def can(action):
    try:
        action()
    except NotAuthorized:
        return False
    return True


@pytest.mark.parametrize("topic", ["approved", "commands", "outcomes"])
def test_e4_the_broker_refuses_a_workers_credentials(secured_kafka, roles, topic):
    worker = roles["worker"]
    with pytest.raises(NotAuthorized, match=f"{worker.principal} .* `{worker.prefix}{topic}`"):
        produce(worker, topic, "from a worker")
    everything = read(replace(secured_kafka.root, prefix=worker.prefix), topic)
    assert b"from a worker" not in [record.value for record in everything]


@pytest.mark.parametrize(
    ("role", "writes", "reads"),
    [
        ("processor", topics.ALL, ["proposals", "commands", "outcomes", topics.CHANGELOG]),
        ("worker", ["proposals"], ["replies"]),
        ("executor:payments", ["outcomes"], ["approved"]),
        ("console", ["commands"], [*topics.VERDICTS, "audit", topics.CHANGELOG]),
        ("halt", ["commands"], ["audit"]),
        ("auditor", [], [*topics.VERDICTS, "audit"]),
    ],
)
def test_each_role_can_use_its_topics_and_no_other(roles, role, writes, reads):
    user = roles[role]
    assert {t for t in topics.ALL if can(lambda t=t: produce(user, t, role, key="k"))} == set(writes)
    for topic in reads if role != "processor" else ():
        produce(roles["processor"], topic, "something to read", key="k")
    assert {t for t in topics.ALL if can(lambda t=t: read(user, t, count=1))} == set(reads)


async def test_the_processor_can_commit_a_transaction_and_an_executor_can_use_its_group(roles):
    processor, executor = roles["processor"], roles["executor:payments"]
    approved = TopicPartition(processor.names.topic("approved"), 3)
    async with processor.producer(transactional_id=processor.names.transactional_id(3)) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(approved.topic, b"a grant", partition=3)
        await producer.commit_transaction()

    group = executor.names.executor_group("payments")
    async with executor.consumer(group_id=group, auto_offset_reset="earliest") as consumer:
        consumer.subscribe([approved.topic])
        while (record := await consumer.getone()).value != b"a grant":
            pass
        await consumer.commit({approved: record.offset + 1})
        assert await consumer.committed(approved) == record.offset + 1


async def test_a_deployment_has_no_rights_in_one_whose_prefix_begins_with_its_own(secured_kafka, roles):
    ours = roles["processor"]
    theirs = replace(ours, prefix=f"{ours.prefix}supervisor-1")
    create_topics(replace(secured_kafka.root, prefix=theirs.prefix), 1)

    assert not can(lambda: produce(theirs, "approved", "x"))
    producer = ours.producer(transactional_id=theirs.names.transactional_id(0))
    with pytest.raises(NotAuthorized, match="transactional id"):
        async with ours.explaining():
            await producer.start()
    await producer.stop()


def test_apply_follows_the_topics_partition_count_and_is_safe_to_repeat(secured_kafka, command):
    root = replace(secured_kafka.root, prefix="applied.")
    create_topics(root, 2)
    first = json.loads(command(root, "acls", "--apply", "--role", "processor=judge", "--json").stdout)
    ids = [acl["resource"]["name"] for acl in first["acls"] if acl["resource"]["kind"] == "transactional-id"]
    assert ids == ["applied.supervisor-0", "applied.supervisor-1"]
    assert all(acl["added"] for acl in first["acls"])
    assert "Added 0 ACL(s)" in command(root, "acls", "--apply", "--role", "processor=judge").stdout


def test_apply_says_when_it_may_not_or_there_is_no_authorizer(roles, connection):
    acls = [Acl("User:ana", "Read", Resource("topic", "anything"))]
    with pytest.raises(NotAuthorized, match="read the ACLs"):
        apply_acls(roles["worker"], acls)
    with pytest.raises(NotAuthorized, match="Alter on the cluster"):
        apply_acls(roles["admin"], acls)
    with pytest.raises(SupervisorError, match="has no authorizer"):
        apply_acls(connection, acls)


def test_the_script_passes_every_acl_to_kafka_acls_with_odd_names_intact(tmp_path):
    holders = parse_holders(["processor", "worker=CN=Ana's $HOME,O=Acme", "admin"], NAMES)
    tool = tmp_path / "kafka-acls"
    tool.write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"; echo\n")
    tool.chmod(0o755)
    script = as_script(holders, NAMES, 3, "127.0.0.1:9093")
    calls = subprocess.check_output(["sh", "-c", script], env=os.environ | {"KAFKA_ACLS": str(tool)}, text=True)

    passed = set()
    for call in calls.splitlines():
        _, _, add, _, principal, _, operation, *resources = call.rstrip("\t").split("\t")
        assert add == "--add"
        resources += ["kafka-cluster"] if resources == ["--cluster"] else []
        pairs = zip(resources[::2], resources[1::2], strict=True)
        passed |= {Acl(principal, operation, Resource(flag[2:], name)) for flag, name in pairs}
    assert passed == set(needed_by_all(holders, NAMES, 3))


def test_strimzi_gets_one_user_with_the_rights_of_all_its_roles():
    holders = parse_holders(["executor:payments=CN=shop", "executor:mail=CN=shop", "worker"], NAMES)
    shop, worker = YAML(typ="safe").load_all(as_strimzi(holders, NAMES, 3, "main"))
    assert shop["metadata"] == {"name": "shop", "labels": {"strimzi.io/cluster": "main"}}
    assert [user["spec"]["authentication"]["type"] for user in (shop, worker)] == ["tls", "scram-sha-512"]
    assert {acl["resource"]["name"]: acl["operations"] for acl in shop["spec"]["authorization"]["acls"]} == {
        "prod.approved": ["Read"],
        "prod.outcomes": ["Write"],
        "prod.payments": ["Read"],
        "prod.mail": ["Read"],
    }
    with pytest.raises(SupervisorError, match="KafkaUser cannot be called"):
        as_strimzi(parse_holders(["worker=Not_Valid"], NAMES), NAMES, 3, "main")


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["wroker"], "no role called"),
        (["worker:a"], "no role called"),
        (["executor:supervisor"], "are taken"),
        (["executor:supervisor-notifications"], "are taken"),
        (["executor:*"], "cannot be called"),
        (["processor=*"], "cannot go to"),
        (["worker=app", "executor:payments=app"], "both a worker and the executor"),
    ],
)
def test_roles_that_would_open_a_way_round_or_make_no_sense_are_refused(texts, said):
    with pytest.raises(SupervisorError, match=said):
        parse_holders(texts, NAMES)
