"""The edit form's fields, differences and drafts, with no broker."""

import itertools
import random

import pytest

from supervisor_stream.console.pages import drafts, editing
from supervisor_stream.console.responses import ShownAction
from supervisor_stream.console.wording import difference
from supervisor_stream.policy import parse_policy
from tests.console.deployment import POLICY


def step(name, **args):
    return ShownAction(name, args, [])


def edited(action, typed):
    return editing.apply([action], parse_policy(POLICY), typed)


def test_a_difference_holds_both_texts_exactly():
    rolls = random.Random(1)
    for _ in range(200):
        words = rolls.choices(["a", "pay", "to", " ", "  ", "\n", "<b>", "é"], k=rolls.choice([150, 300]))
        before, after = "".join(words), "".join(rolls.choice([word] * 20 + ["", "new "]) for word in words)

        pieces = difference(before, after)

        assert "".join(text for kind, text in pieces if kind != "added") == before
        assert "".join(text for kind, text in pieces if kind != "removed") == after


def test_one_word_changed_in_a_very_long_text_is_all_that_is_marked():
    before = "word " * 50_000 + "old " + "word " * 50_000
    changed = [piece for piece in difference(before, before.replace("old", "new")) if piece[0] != "same"]
    assert changed == [("removed", "old"), ("added", "new")]


def test_whichever_steps_another_reviewer_drops_an_edit_never_lands_on_another_step():
    plan = [step("wire", amount=1), step("mail", amount=1), step("wire", amount=2), step("wire", amount=2)]
    typed = {f"arg:{n}:amount": "9" for n in range(len(plan))}
    for size in range(1, len(plan) + 1):
        for kept in itertools.combinations(range(len(plan)), size):
            moved = drafts.moved(typed, drafts.outline(plan), [plan[n] for n in kept])

            assert moved.items() <= {f"arg:{n}:amount": f"arg:{place}:amount" for place, n in enumerate(kept)}.items()
            assert {f"arg:{n}:amount" for n in kept if n < 2} <= moved.keys()


def test_an_edit_inside_a_list_that_has_changed_is_set_aside():
    outline, typed = drafts.outline([step("mail", to=["a", "b"], cc=["c"])]), {"arg:0:to:1": "x", "arg:0:cc:0": "y"}
    assert drafts.moved(typed, outline, [step("mail", to=["b", "a"], cc=["c"])]) == {"arg:0:cc:0": "arg:0:cc:0"}


def test_a_declared_field_can_be_added_and_starts_with_its_type():
    plan = edited(step("ship", address={"city": "Bonn"}), {"add:0:address:floor": "on", "add:0:speed": "on"})
    assert plan.actions[0].args == {"address": {"city": "Bonn", "floor": 0}, "speed": "standard"}


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"arg:0:speed": '"by pigeon"'}, "one of the choices"),
        ({"arg:0:items:0:count": "two"}, "a number"),
        ({"new-name:0": "speed", "new-value:0": "1"}, "not there yet"),
        ({"new-name:0": "gift", "new-value:0": "yes"}, "must be JSON"),
    ],
)
def test_a_value_that_cannot_be_read_is_named_at_its_field(typed, complaint):
    plan = edited(step("ship", speed="express", items=[{"count": 1}]), typed)
    (error,) = (part.error for part in plan.steps[0].arguments.walk() if part.error)
    assert (plan.invalid, complaint in error) == (True, True)
