from decimal import Decimal

import pytest

from supervisor_stream.policy.scope import ExpressionError


def test_a_sum_is_exact(call):
    assert call("sum", []) == 0
    assert call("sum", [Decimal("0.1"), Decimal("0.2"), 7]) == Decimal("7.3")
    assert call("sum", [10**40, Decimal("0.01"), -(10**40)]) == Decimal("0.01")


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([1, True], "item 1 is a bool"),
        (["5"], "item 0 is a string"),
        ([None], "item 0 is null"),
        (None, "needs a list"),
        ([Decimal("1e999"), 1], "limit of 100 digits"),
    ],
)
def test_a_sum_that_cannot_be_exact_is_an_error(call, items, cause):
    with pytest.raises(ExpressionError, match=cause):
        call("sum", items)


def test_scopes_of_asks_the_policy_about_another_agent(call):
    assert call("scopes_of", "billing-1") == ["refunds.write"]
    assert call("scopes_of", "stranger") == []
    with pytest.raises(ExpressionError, match="needs a string, not null"):
        call("scopes_of", None)


def test_max_min_and_zip(call):
    assert (call("max", [1, Decimal("2.5"), 2]), call("min", ["b", "a"])) == (Decimal("2.5"), "a")
    assert call("zip", [1, 2], ["a", "b"]) == [[1, "a"], [2, "b"]]


@pytest.mark.parametrize(
    "arguments",
    [
        ("max", []),
        ("min", []),
        ("max", [1, "2"]),
        ("max", [1, True]),
        ("min", [None]),
        ("zip", [1], []),
        ("zip", "a", "b"),
    ],
)
def test_lists_that_have_no_answer_are_errors(call, arguments):
    with pytest.raises(ExpressionError, match=arguments[0]):
        call(*arguments)
