"""`doctor`: what it finds on real brokers, and how it reads ACLs."""

import json
from dataclasses import replace

import msgspec
import pytest

from supervisor_stream.kafka.admin import CLUSTER, Acl, Resource, TopicDescription, newest_versions, read_acls
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import Keyring, save
from supervisor_stream.protocol.topics import Names
from supervisor_stream.tools.cluster import doctor, rotation
from supervisor_stream.tools.cluster.access_checks import check_access
from supervisor_stream.tools.cluster.acls import needed_by_all, parse_holders
from supervisor_stream.tools.cluster.checks import (
    ExaminedTopic,
    check_abilities,
    check_internal_topics,
    check_topics,
    check_transactions_and_compaction,
    check_unreported,
)
from supervisor_stream.tools.cluster.doctor import examine
from supervisor_stream.tools.cluster.topics import create_topics, settings_for
from tests.support.kafka import produce
from tests.support.kafka_secured import SecuredKafka

NAMES = Names("prod.")
GENERATED = needed_by_all(parse_holders([], NAMES), NAMES, 2)
WORKER = "User:prod.supervisor-worker"


def topic(name):
    return Resource("topic", name)


def findings_with(*extra, named=(), broker=None):
    holders = parse_holders(named, NAMES) if named else []
    return list(check_access([*GENERATED, *extra], holders, NAMES, 2, broker or {}))


def test_the_generated_acls_pass_and_doctor_changes_nothing(secured_kafka, roles, command):
    before = set(read_acls(secured_kafka.root))
    result = command(roles["admin"], "doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"], report["topics"]) == (0, True, len(topics.ALL))
    assert [finding["check"] for finding in report["findings"]] == ["topic.replication", "acl.super_users"]
    assert set(read_acls(secured_kafka.root)) == before


def test_a_way_round_the_processor_is_reported_until_the_broker_really_closes_it(secured_kafka, command):
    roles = secured_kafka.deploy("leak.", partitions=1)
    worker = roles["worker"]
    secured_kafka.grant([Acl(worker.principal, "Write", topic("leak.app"), prefixed=True)])
    produce(worker, "approved", "the broker takes this")

    result = command(roles["admin"], "doctor")
    assert result.returncode == 1
    assert f"problem: {worker.principal} (worker) may Write topic `leak.approved`." in result.stdout
    assert "--remove" in result.stdout and "--topic leak.app --resource-pattern-type prefixed" in result.stdout

    secured_kafka.grant([Acl(worker.principal, "All", topic("leak.approved"), allow=False)])
    with pytest.raises(NotAuthorized):
        produce(worker, "approved", "but not this")
    assert examine(roles["admin"]).ok


def test_a_broker_that_lacks_what_the_promise_needs_does_not_pass(roles, monkeypatch):
    versions = newest_versions(roles["admin"])
    assert list(check_abilities(versions)) == []
    monkeypatch.setattr(doctor, "newest_versions", lambda _: {k: v for k, v in versions.items() if k not in (26, 29)})
    diagnosis = examine(roles["admin"])
    assert not diagnosis.ok and "does not offer transactions" in diagnosis.findings[0].message
    assert diagnosis.findings[1].check == "acl.elsewhere"

    settings = {"transaction.state.log.replication.factor": "3", "transaction.max.timeout.ms": "1000"}
    found = check_transactions_and_compaction(settings | {"log.cleaner.enable": "false"}, brokers=1)
    assert [finding.message.split()[0] for finding in found] == [*settings, "log.cleaner.enable"]


def test_a_megabyte_is_enough_and_what_the_broker_does_not_report_is_said():
    def findings(name, changes, retention_ms=0):
        settings = {"retention.ms": "604800000", "retention.bytes": "-1"} | settings_for(name, 2) | changes
        found = [ExaminedTopic(name, name, TopicDescription(12, 3, 3), settings)]
        return [(f.level, f.check) for f in (*check_topics(found, 3, retention_ms), *check_unreported(found))]

    for name in ("proposals", "replies"):
        assert findings(name, {"max.message.bytes": "1000000"}) == []
        assert findings(name, {"max.message.bytes": "262144"}) == [("problem", "topic.message_size")]
    assert findings("replies", {"min.insync.replicas": None}) == [("warning", "topic.unreported")]
    assert findings(topics.CHANGELOG, {"cleanup.policy": None}) == [("unchecked", "topic.unreported")]
    assert findings("replies", {}, retention_ms=604_800_001) == [("problem", "topic.retention")]


def test_an_executor_key_that_must_be_issued_again_is_named(roles, command, tmp_path):
    keyring = Keyring.create()
    key = keyring.issue("executor", tenants=("eu-*",), names=("payments",))
    save(msgspec.structs.replace(key, seals={}), tmp_path / "old.key")
    result = command(roles["admin"], "doctor", "--executor-key", tmp_path / "old.key")
    assert result.returncode == 1 and f"`{key.name}` is from before grants were sealed" in result.stdout
    assert "keys issue executor --tenants 'eu-*' --names payments" in result.stdout

    assert rotation.why_reissue(key, keyring) is None
    assert "generation 2" in rotation.why_reissue(key, rotation.rotate(keyring))
    assert "another keyring" in rotation.why_reissue(key, Keyring.create())
    assert "revoked" in rotation.why_reissue(key, rotation.revoke(keyring, key.name.rpartition(";")[2]))


def test_what_it_may_not_check_is_said_and_does_not_pass(roles):
    diagnosis = examine(roles["worker"])
    unchecked = {finding.check for finding in diagnosis.findings if finding.level == "unchecked"}
    assert (diagnosis.ok, unchecked) == (False, {"topic.settings", "broker.settings", "acl.read"})


@pytest.mark.broker
def test_a_broker_that_allows_everyone_where_no_acl_is_found_does_not_pass(tmp_path):
    with SecuredKafka(tmp_path, properties={"allow.everyone.if.no.acl.found": True}) as kafka:
        create_topics(kafka.root, 1)
        produce(kafka.as_plain_user("plain"), "approved", "the broker takes this")
        diagnosis = examine(kafka.root)
        assert (diagnosis.ok, diagnosis.findings[0].check) == (False, "acl.open_by_default")
        assert "`approved`" in diagnosis.findings[0].message

        assert examine(kafka.deploy("", partitions=1)["admin"]).ok


def test_no_authorizer_and_careless_topic_settings_are_each_reported_with_a_fix(make_connection):
    connection = make_connection(
        1,
        settings={
            topics.CHANGELOG: {"cleanup.policy": "compact,delete"},
            "approved": {"unclean.leader.election.enable": "true"},
            "replies": {"max.message.bytes": "1000"},
            "audit": {"retention.ms": "1000000"},
            "commands": {"message.timestamp.type": "CreateTime"},
        },
    )
    found = {finding.check: finding for finding in examine(connection).findings}
    assert {check: finding.level for check, finding in found.items()} == {
        "acl.no_authorizer": "problem",
        "topic.compaction": "problem",
        "topic.unclean_election": "problem",
        "topic.message_size": "problem",
        "topic.retention": "warning",
        "topic.timestamps": "problem",
        "topic.replication": "warning",
        "broker.tls": "warning",
    }
    assert found["topic.compaction"].fix.endswith(f"{topics.CHANGELOG} --add-config cleanup.policy=compact")
    assert examine(replace(connection, prefix="typo.")).findings[0].check == "topic.missing"


def test_on_three_brokers_thin_replication_and_unequal_counts_are_problems():
    found = [
        ExaminedTopic("audit", "audit", TopicDescription(12, 3, 3), settings_for("audit", min_isr=1)),
        ExaminedTopic("replies", "replies", TopicDescription(6, 2, 2), settings_for("replies", min_isr=1)),
    ]
    findings = [*check_topics(found, 3), *check_internal_topics({"transaction.state.log.min.isr": "1"}, 3)]
    assert [(finding.level, finding.check) for finding in findings] == [
        ("problem", check)
        for check in ("topic.partitions", "topic.replication", "topic.min_isr", "broker.internal_topics")
    ]


@pytest.mark.parametrize(
    ("acl", "level", "said"),
    [
        (Acl("User:eve", "Write", topic("prod.approved")), "problem", "User:eve may Write topic `prod.approved`"),
        (Acl("User:*", "Write", topic("prod.approved")), "problem", "Everyone"),
        (Acl("User:eve", "All", topic("*")), "problem", "`prod.approved`"),
        (Acl("User:eve", "Write", topic("prod"), prefixed=True), "problem", "`prod.approved`"),
        (Acl("User:eve", "Write", topic("prod.approved"), host="10.0.0.1"), "problem", "`prod.approved`"),
        (Acl(WORKER, "Write", topic("prod.commands")), "problem", "(worker) may Write topic `prod.commands`"),
        (Acl(WORKER, "Write", topic("prod.outcomes")), "problem", "`prod.outcomes`"),
        (Acl(WORKER, "Write", topic(NAMES.topic(topics.CHANGELOG))), "problem", "changelog"),
        (Acl(WORKER, "Delete", topic("prod.audit")), "problem", "Delete topic `prod.audit`"),
        (Acl(WORKER, "Alter", CLUSTER), "problem", "can change ACLs"),
        (Acl("User:ops", "Alter", CLUSTER), "warning", "can change ACLs"),
        (Acl("User:eve", "Read", topic("prod.approved")), "warning", "Read topic `prod.approved`"),
        (Acl("User:eve", "Read", Resource("group", "prod.default")), "problem", "group `prod.default`"),
        (Acl("User:eve", "Write", Resource("transactional-id", "*")), "problem", "2 transactional ids"),
        (Acl("User:*", "Write", topic("prod.proposals"), allow=False), "problem", "needs to Write"),
    ],
)
def test_a_rule_that_matters_is_reported(acl, level, said):
    finding = findings_with(acl)[0]
    assert finding.level == level
    assert said in finding.message


@pytest.mark.parametrize(
    "acls",
    [
        [],
        [Acl("User:eve", "All", topic("prod.approved2"))],
        [Acl("User:eve", "All", topic("prod.eu."), prefixed=True)],
        [Acl("User:eve", "All", topic("prod"))],
        [Acl("User:eve", "Describe", topic("*"))],
        [Acl("User:eve", "Write", topic("*")), Acl("User:eve", "All", topic("prod."), prefixed=True, allow=False)],
    ],
)
def test_rules_that_give_no_power_here_are_not_reported(acls):
    assert findings_with(*acls) == []


def test_a_deny_for_one_host_or_one_user_does_not_close_a_wider_allow():
    allow = Acl("User:*", "Write", topic("prod.approved"))
    for deny in (replace(allow, allow=False, host="10.0.0.1"), replace(allow, allow=False, principal="User:eve")):
        assert "acl.excess" in [finding.check for finding in findings_with(allow, deny)]


def test_naming_a_roles_user_replaces_the_default_one():
    own = needed_by_all(parse_holders(["processor=judge"], NAMES), NAMES, 2)
    assert {f.message.split()[0] for f in findings_with(*own)} == {"User:judge"}
    assert {f.message.split()[0] for f in findings_with(*own, named=["processor=judge"])} == {
        "User:prod.supervisor-processor"
    }


def test_a_worker_among_the_super_users_is_a_problem_where_the_broker_shows_them():
    assert [f.level for f in findings_with(broker={"super.users": f"User:root;{WORKER}"})] == ["problem"]
