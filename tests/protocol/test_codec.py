import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor_stream.protocol.codec import Unreadable, canonical, parse
from supervisor_stream.protocol.globs import matches
from supervisor_stream.protocol.text import visible

text = st.text(st.sampled_from('a:{["\\é😀\n'), max_size=4)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None)
@given(values, st.booleans())
def test_whatever_an_ordinary_encoder_writes_is_carried_exactly(value, ascii_only):
    raw = json.dumps(value, ensure_ascii=ascii_only).encode()
    parsed, compact = parse(raw)
    assert parsed == json.loads(raw, parse_float=Decimal) == json.loads(compact, parse_float=Decimal)


@pytest.mark.parametrize(
    "raw",
    [b'{"a":1,"\\u0061":2}', b'[{"k":{"a":1,"a":1}}]', b'{"a":1,"a":"\\u003a"}', b'{"\\u4e00":1,"\xe4\xb8\x80":2}'],
)
def test_a_duplicate_key_is_found_however_it_is_spelt(raw):
    with pytest.raises(Unreadable, match="duplicate key"):
        parse(raw)


@pytest.mark.parametrize("raw", [b"1e400", b"1e-400", b"0.10000000000000001", b"18446744073709551616", b"1" * 5000])
def test_a_number_that_another_parser_would_change_is_refused(raw):
    with pytest.raises(Unreadable, match="would change"):
        parse(raw)


def test_thirty_two_levels_are_allowed_and_no_more():
    assert parse(b"[" * 32 + b"]" * 32)
    with pytest.raises(Unreadable, match="32 levels"):
        parse(b"[" * 33 + b"]" * 33)


def test_equal_values_have_one_canonical_spelling():
    assert canonical({"b": Decimal("7.0"), "a": Decimal("1E-2")}) == canonical({"a": Decimal("0.010"), "b": 7})
    assert canonical(1) != canonical(True)


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [("*", "", True), ("a*a", "a", False), ("a*b*c", "a-c-b-c", True), ("a?", "ab", False), ("a*", "ba", False)],
)
def test_only_a_star_is_special_in_a_pattern(pattern, name, expected):
    assert matches(pattern, name) is expected


def test_hidden_characters_are_spelt_out_and_accents_are_left_alone():
    assert visible("é\x1b[2J\u202e\u200b\n", keep="\n") == "é<U+001B>[2J<U+202E><U+200B>\n"


@pytest.mark.parametrize("raw", [b"1." + b"0" * 200_000, b"0e999999", b"20000000000000000000e0"], ids=len)
def test_a_long_spelling_is_carried_in_a_short_one_that_can_be_read_again(raw):
    value, compact = parse(raw)
    assert len(compact) < 25
    assert parse(compact)[0] == value == Decimal(raw.decode())
