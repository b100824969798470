"""The policy in force never goes back by accident."""

import pytest

from supervisor_stream.core.reloads import OlderPolicy
from tests.support.desk import Desk, act

LAX, STRICT = "default: approve", "default: block"


@pytest.fixture
def desk():
    desk = Desk(LAX)
    desk.load(STRICT, desk.now_ms - 60_000)
    desk.restart()
    return desk


def test_an_older_file_is_refused(desk):
    with pytest.raises(OlderPolicy, match="before the policy in force"):
        desk.load(LAX, desk.now_ms - 61_000)
    assert desk.propose(act("pay")).state == "blocked"


def test_an_earlier_text_that_is_written_again_is_a_rollback(desk):
    desk.load(LAX, desk.now_ms)
    assert desk.propose(act("pay")).state == "approved"


def test_writing_the_text_in_force_again_outdates_what_was_written_in_between(desk):
    desk.load(STRICT, desk.now_ms - 10_000)
    desk.restart()
    with pytest.raises(OlderPolicy):
        desk.load(LAX, desk.now_ms - 30_000)


def test_a_file_from_the_future_does_not_keep_later_ones_out(desk):
    desk.load(LAX, desk.now_ms + 86_400_000)
    desk.wait(seconds=1)
    desk.load(STRICT, desk.now_ms)
    assert desk.propose(act("pay")).state == "blocked"
