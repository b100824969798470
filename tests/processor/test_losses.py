"""When something that the state depends on is gone, the processor stops and says so."""

import json

import pytest

from supervisor_stream.processor.checkpoint import CHECKPOINT_KEY, Checkpoint
from supervisor_stream.processor.metadata import TopicFacts
from supervisor_stream.processor.restore import Loss, PastProgress, check_inputs, check_state
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names
from supervisor_stream.tools.cluster.topics import create_topics
from tests.processor.story import ask, assert_stops_saying, delete_before, policy, proposal, send, stored
from tests.support.kafka import delete_topics, produce, read, wait_until


@pytest.fixture
def used(make_connection, start_processor):
    """A processor whose budget is spent. Its changelog can be truncated, as one with the wrong settings can."""
    connection = make_connection(partitions=1, settings={topics.CHANGELOG: {"cleanup.policy": "compact,delete"}})
    processor = start_processor(connection, policy())
    assert ask(connection, proposal("all", 100)) == "approved"
    return processor


def recreate(connection, topic):
    delete_topics(connection, [topic])
    wait_until(lambda: create_topics(connection).created)


def assert_refuses_to_go_on(processor, *words):
    send(processor.connection, proposal("again", 100))
    assert_stops_saying(processor.start(wait=False), *words)
    assert len(read(processor.connection, "approved")) == 1


def test_a_changelog_that_was_created_again_is_not_taken_for_a_first_start(used):
    used.stop()
    recreate(used.connection, topics.CHANGELOG)
    assert_refuses_to_go_on(used, "supervisor-state-changelog", "is empty", "state accept-loss", "state import")
    # Trying again changes nothing.
    assert_refuses_to_go_on(used, "is empty")


def test_a_changelog_that_lost_its_start_is_noticed(used):
    assert ask(used.connection, proposal("refused")) == "blocked"
    used.stop()
    budget = next(r for r in read(used.connection, topics.CHANGELOG) if r.key.startswith(b"budget\0"))
    delete_before(used.connection, topics.CHANGELOG, budget.offset + 1)
    assert_refuses_to_go_on(used, "entries where its checkpoint counted", "state accept-loss")


def test_a_changelog_that_is_created_again_under_a_running_processor_stops_it(used):
    recreate(used.connection, topics.CHANGELOG)
    send(used.connection, proposal("again", 100))
    assert_stops_saying(used, "fix:")
    assert read(used.connection, "blocked") == []


def test_input_that_was_deleted_before_it_was_judged_is_noticed(used):
    used.stop()
    send(used.connection, {"id": "h", "type": "halt", "tenant": "acme", "by": "ops"}, topic="commands")
    delete_before(used.connection, "commands")
    assert_refuses_to_go_on(used, "commands", "offsets 0 to 0 were deleted", "state accept-loss")


def test_an_input_that_was_created_again_and_refilled_is_noticed(used):
    used.stop()
    recreate(used.connection, "proposals")
    send(used.connection, proposal("would-be-skipped"))
    assert_refuses_to_go_on(used, "proposals", "created again", "state accept-loss")


def test_state_from_a_newer_release_or_another_partition_count_is_left_alone(used):
    used.stop()
    state = stored(used.connection)

    def put(key, **changes):
        produce(used.connection, topics.CHANGELOG, state[key] | changes, key=key)

    put(CHECKPOINT_KEY, partitions=3)
    assert_refuses_to_go_on(used, "built for 3 partitions", "state export")
    put(CHECKPOINT_KEY)
    put(b"partition\0*\0", v=99)
    assert_refuses_to_go_on(used, "format 99", "newer release")


CHECKPOINT = Checkpoint.fresh(1, {"proposals": 7}, {"proposals": "id"}, keys=2)


def test_a_checkpoint_from_a_newer_release_is_refused_whatever_its_shape():
    assert Checkpoint.decode(CHECKPOINT.encode()) == CHECKPOINT
    with pytest.raises(SupervisorError, match="format 2"):
        Checkpoint.decode(json.dumps({"v": 2, "offsets": []}).encode())


def test_a_changelog_that_lost_its_end_is_behind_the_groups_offsets():
    check_state(Names(), 0, CHECKPOINT, 2, PastProgress(9, {"proposals": (7, CHECKPOINT.lineage)}))
    check_state(Names(), 0, CHECKPOINT, 2, PastProgress(9, {"proposals": (8, "before a loss was accepted")}))
    with pytest.raises(Loss, match="judged up to 8"):
        check_state(Names(), 0, CHECKPOINT, 2, PastProgress(9, {"proposals": (8, CHECKPOINT.lineage)}))


def test_the_groups_offsets_show_history_when_audit_is_gone_too():
    check_state(Names(), 0, None, 0, PastProgress(0, {}))
    with pytest.raises(Loss, match="offsets of the group"):
        check_state(Names(), 0, None, 0, PastProgress(0, {"proposals": (0, "lineage")}))


def test_an_input_that_lost_its_end_is_noticed():
    facts = {"proposals": TopicFacts("id", 1)}
    check_inputs(Names(), 0, CHECKPOINT, facts, {"proposals": 7}, {"proposals": 7})
    with pytest.raises(Loss, match="ends at offset 6"):
        check_inputs(Names(), 0, CHECKPOINT, facts, {"proposals": 0}, {"proposals": 6})
