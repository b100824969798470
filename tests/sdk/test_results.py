"""A result is converted value by value, so none costs its neighbours."""

import dataclasses
import enum
import ipaddress
import json
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.limits import MAX_RESULT_BYTES
from supervisor_stream.protocol.records import Outcome
from supervisor_stream.sdk.executor.results import records_of
from tests.sdk.grants import grant


class Colour(enum.Enum):
    RED = "red"


class Price(BaseModel):
    amount: Decimal
    image: bytes


@dataclasses.dataclass
class Broken:
    field: int = dataclasses.field(init=False)

    def __repr__(self):
        return "Broken"


def sent(result, *, parts=True):
    granted = grant("p-1")
    granted.parts = parts
    return records_of(Outcome(id="p-1", step=0, status="succeeded", result=result), granted)


def received(result):
    """As the processor reads it."""
    return codec.parse(sent(result)[-1])[0]["result"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((float("inf"), "Infinity"), (float("nan"), "NaN"), (Decimal("-Infinity"), "-Infinity")),
        *((2**70, str(2**70)), (Decimal("1234567890.1234567891"), "1234567890.1234567891")),
        *((Decimal("49.90"), Decimal("49.90")), (0.1, Decimal("0.1")), (b"\xff\x00", "/wA=")),
        *((timedelta(minutes=90), "PT5400S"), (datetime(2027, 1, 2, tzinfo=UTC), "2027-01-02T00:00:00Z")),
        *(({3, 1, 2}, [1, 2, 3]), ("a\0b\ud800", "a\ufffdb\ufffd"), (Colour.RED, "red")),
        *((PurePosixPath("/a"), "/a"), (ipaddress.ip_address("192.0.2.1"), "192.0.2.1")),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ({1: "a", "1": "b", (2, None): "c"}, {"1": "a", "1 (2)": "b", "[2,null]": "c"}),
        (Price(amount=Decimal("1.50"), image=b"\xff"), {"amount": Decimal("1.50"), "image": "/w=="}),
    ],
)
def test_a_cell_is_converted(value, expected):
    assert received([{"before": 1, "cell": value}, "after"]) == [{"before": 1, "cell": expected}, "after"]


@pytest.mark.parametrize("value", [object(), Broken(), SecretStr("hunter2"), iter(int, 1), lambda: 1])
def test_a_value_with_no_json_form_is_a_note(value):
    before, note, after = received([1, value, 2])
    assert (before, list(note), after) == (1, ["omitted"], 2)


def test_a_list_that_contains_itself_or_is_too_deep_keeps_the_rest():
    loop, deep = [1], []
    loop += [loop, loop]
    for _ in range(5_000):
        deep = [deep]
    assert received({"loop": loop, "deep": deep, "n": 2})["n"] == 2


LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(-(10**5000), 10**5000), st.floats(), st.decimals(), st.binary()),
    *(st.text(st.characters(exclude_categories=())), st.datetimes(), st.times(), st.timedeltas(), st.fractions()),
    *(st.complex_numbers(), st.uuids(), st.builds(object), st.frozensets(st.integers() | st.text())),
)
KEYS = st.one_of(st.text(st.characters(exclude_categories=())), st.floats(), st.binary(), st.none(), st.integers())


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12))
def test_no_value_loses_its_neighbours(value):
    before, converted, after = received(["before", value, {"after": 1}])
    assert (before, after) == ("before", {"after": 1})
    if isinstance(value, list | dict):
        assert len(converted) == len(value)


@pytest.mark.parametrize(
    ("result", "parts", "limit"),
    [("x" * (MAX_RESULT_BYTES + 2_000), True, "16,777,216"), ("x" * 300_000, False, "262,144")],
    ids=["over the limit", "no parts"],
)
def test_past_the_limit_the_agent_gets_the_beginning_and_a_note(result, parts, limit):
    [outcome] = map(json.loads, sent(result, parts=parts))
    assert limit in outcome["result"]["omitted"]
    assert result.startswith(outcome["result"]["beginning"])
    assert len(outcome["result"]["beginning"]) > 10_000


def test_one_list_held_many_times_is_not_spelt_out():
    value = ["x" * 100_000]
    for _ in range(25):
        value = [value] * 10
    assert "over the limit" in received(value)["omitted"]
