from decimal import Decimal

import pytest

from supervisor_stream.policy.scope import ExpressionError


def test_numbers_are_exact(call):
    text = '\ufeff{"a": [0.1, 1e2, -7, 12345678901234567890.123456789, null, true], "b": "\\ud83d\\ude00"}\r\n'
    assert call("json", text) == {
        "a": [Decimal("0.1"), 100, -7, Decimal("12345678901234567890.123456789"), None, True],
        "b": "😀",
    }


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"a": 1, "\\u0061": 2}', "the key 'a' twice"),
        ("[NaN]", "NaN is not JSON"),
        ("1e999999", "too large"),
        ('{"\\ud800": 1}', "lone surrogate"),
        ("[" * 33 + "]" * 33, "limit of 32 levels"),
        ("[" * 50_000, "limit of 32 levels"),
        ("{'a': 1}", "line 1 column 2"),
        ("", "Expecting value"),
        ({"a": 1}, "needs a string"),
    ],
    ids=len,
)
def test_what_parsers_read_differently_is_an_error(call, text, problem):
    with pytest.raises(ExpressionError, match=problem):
        call("json", text)
