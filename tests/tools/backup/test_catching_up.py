"""A restore knows what came after its backup, or opens halted."""

import json
from datetime import UTC, datetime

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import link
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.protocol.signatures import sign_input
from tests.processor.story import ask, delete_before, proposal, reply_to
from tests.support.kafka import produce, read
from tests.support.seals import Opener
from tests.tools.backup.test_mishaps import granted, lose, resume_all
from tests.tools.backup.test_state import POLICY, state

KEYRING = Keyring.create()
ROLES = {"proposals": "worker", "outcomes": "executor", "commands": "console"}


def send(connection, topic, value):
    dated = {} if topic == "outcomes" else {"created_at": datetime.now(UTC).isoformat()}
    raw = json.dumps({"tenant": "acme"} | dated | value).encode()
    headers = sign_input(KEYRING.issue(ROLES[topic]), topic, connection.prefix, raw)
    produce(connection, topic, raw, key="acme", headers=headers)
    return headers


def objections(connection, id, amount, **fields):
    (opener := Opener(KEYRING, connection.prefix)).note(send(connection, "proposals", proposal(id, amount, **fields)))
    return [finding.rule for finding in opener.reply(json.dumps(reply_to(connection, id)).encode()).findings]


def command(connection, id, type, **fields):
    """The acknowledgement."""

    def answers(records):
        return [record.json for record in records if f'"command":"{id}"'.encode() in record.value]

    send(connection, "commands", {"id": id, "type": type, "by": "ana"} | fields)
    return answers(read(connection, "audit", until=answers))[-1]


@pytest.mark.parametrize("with_backup", [True, False], ids=["import", "accept-loss"])
def test_the_spend_the_halt_and_the_review_since_the_backup_all_come_back(
    make_connection, start_processor, tmp_path, with_backup
):
    processor = start_processor(connection := make_connection(partitions=2), POLICY, keyring=KEYRING)
    assert objections(connection, "open", 7) == ["odd"]
    state(connection, "export", file := tmp_path / "state.jsonl")
    review = {"proposal": "open", "decision": "approve", "digest": read(connection, "escalations")[0].json["digest"]}
    assert command(connection, "first", "review", **review)["result"] == "applied"
    assert objections(connection, "paid", 60) == []
    send(connection, "outcomes", {"id": "paid", "step": 0, "status": "succeeded", "result": {"amount": 50}})
    reply_to(connection, "paid", "succeeded")
    command(connection, "halt", "halt", agent="rogue")
    processor.stop()
    send(connection, "commands", {"id": "meanwhile", "type": "halt", "by": "ana", "agent": "late"})
    send(connection, "proposals", proposal("waiting", 3))
    lose(connection, topics.CHANGELOG)

    words = ["import", file, "--replace"] if with_backup else ["accept-loss", "--reason", "no backup"]
    assert "halted" not in state(connection, *words, "--keyring", processor.keyring_path)
    processor.start()
    assert command(connection, "second", "review", **review)["result"] == "refused"
    assert objections(connection, "by-rogue", 1, agent="rogue") == ["halt"]
    assert objections(connection, "by-late", 1, agent="late") == ["halt"]
    assert (objections(connection, "over", 41), objections(connection, "the-rest", 40)) == (["spend"], [])
    assert sorted(granted(connection)) == ["open", "paid", "the-rest", "waiting"]


def test_an_audit_record_that_the_processor_did_not_sign_is_not_believed(make_connection, start_processor, tmp_path):
    processor = start_processor(connection := make_connection(partitions=1), POLICY, keyring=KEYRING)
    state(connection, "export", file := tmp_path / "state.jsonl")
    halt = command(connection, "halt", "halt", agent="rogue")
    processor.stop()
    stray = halt | {"seq": halt["seq"] + 1, "prev": link(read(connection, "audit")[-1].value), "command": "stray"}
    produce(connection, "audit", stray | {"input": halt["input"] | {"id": "stray", "type": "resume"}})

    said = state(connection, "import", file, "--replace", "--keyring", processor.keyring_path)
    assert "not signed by this keyring" in said and "resume --all" in said
    processor.start()
    assert command(connection, "go", "resume", tenant="*")["result"] == "applied"
    assert (objections(connection, "by-rogue", 1, agent="rogue"), objections(connection, "next", 1)) == (["halt"], [])


def test_a_backup_that_audit_does_not_reach_opens_halted_here_and_elsewhere(make_connection, start_processor, tmp_path):
    processor = start_processor(connection := make_connection(partitions=1), POLICY)
    state(connection, "export", file := tmp_path / "state.jsonl")
    assert ask(connection, proposal("expired", 60)) == "approved"
    assert ask(connection, proposal("kept", 1)) == "approved"
    processor.stop()
    delete_before(connection, "audit", read(connection, "audit")[-1].offset)

    for place, why in [(connection, "does not reach back"), (make_connection(partitions=1), "running processors")]:
        assert why in json.loads(state(place, "import", file, "--unsigned", "--replace", "--json"))["halted"]["0"]
        start_processor(place, POLICY)
        assert ask(place, proposal("halted", 1)) == "blocked"
        assert why in reply_to(place, "halted")["reason"]
        resume_all(place)
        assert ask(place, proposal("resumed", 1)) == "approved"


def test_a_changelog_that_lost_its_start_is_brought_up_to_date(make_connection, start_processor):
    expiring = {topics.CHANGELOG: {"cleanup.policy": "compact,delete"}}
    processor = start_processor(connection := make_connection(1, settings=expiring), POLICY, keyring=KEYRING)
    assert (objections(connection, "paid", 60), objections(connection, "open", 7)) == ([], ["odd"])
    command(connection, "halt", "halt", agent="rogue")
    lost_up_to = read(connection, topics.CHANGELOG)[-1].offset + 1
    assert objections(connection, "kept", 10) == []
    processor.stop()
    delete_before(connection, topics.CHANGELOG, lost_up_to)
    assert read(connection, topics.CHANGELOG)

    words = ["accept-loss", "--reason", "retention", "--keyring", processor.keyring_path, "--json"]
    done = json.loads(state(connection, *words))
    assert (len(done["accepted"]), done["halted"], done["blocked"]) == (1, {}, 0)
    processor.start()
    assert objections(connection, "by-rogue", 1, agent="rogue") == ["halt"]
    send(connection, "proposals", proposal("paid", 60))
    review = {"proposal": "open", "decision": "approve", "digest": read(connection, "escalations")[0].json["digest"]}
    assert command(connection, "review", "review", **review)["result"] == "applied"
    assert (objections(connection, "over", 24), objections(connection, "the-rest", 23)) == (["spend"], [])
    assert granted(connection) == ["paid", "kept", "open", "the-rest"]
