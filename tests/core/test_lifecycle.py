"""The table of a proposal's states is what the code obeys, and what the manual shows."""

from pathlib import Path

from supervisor_stream.core import lifecycle
from tests.support.desk import Desk, act, rules


def test_the_manual_shows_the_codes_own_table():
    page = Path(__file__).parents[2] / "docs" / "architecture.md"
    assert f"\n{lifecycle.transition_table()}\n\n" in page.read_text(encoding="utf-8")


def test_a_move_that_is_not_in_the_table_is_undone_and_grants_nothing(monkeypatch):
    desk = Desk("default: approve\nbudgets: [{id: calls, limit: 9}]")
    desk.errors_expected = True
    monkeypatch.delitem(lifecycle.TRANSITIONS["not_found"], "approved")

    plan = desk.propose(act("pay"))
    assert (rules(plan), desk.grants(plan), desk.budget("calls")) == (["error"], [], (0, 0))
    assert [type(error) for error in desk.errors] == [lifecycle.IllegalTransition]
