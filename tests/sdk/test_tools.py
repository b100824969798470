"""`@executor.tool`: a typed function gets the types that it asked for, or does not start."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from supervisor_stream import Executor, Grant, SupervisorError
from supervisor_stream.testing import MemorySupervisor

if TYPE_CHECKING:
    from fractions import Fraction


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    model_config = ConfigDict(strict=True)
    city: str
    since: date


@dataclass
class Line:
    price: Decimal
    count: int = 1


@pytest.fixture
def supervisor(tmp_path):
    (tmp_path / "policy.yaml").write_text("default: approve")
    with MemorySupervisor(tmp_path / "policy.yaml") as supervisor:
        yield supervisor


@pytest.fixture
def executor(supervisor):
    return supervisor.executor()


@pytest.fixture
def call(supervisor):
    with supervisor.blocking_worker("support") as worker:
        yield lambda action, /, **args: worker.call(action, args)


def test_each_argument_arrives_as_its_annotated_type(executor, call):
    got = []

    @executor.tool
    def ship(amount: float, exact: Decimal, to: Address, lines: list[Line], speed: Speed, extra: dict, bare):
        got.extend([amount, exact, to, lines, speed, extra["rate"], bare])
        return amount * 1.2

    to, lines = {"city": "Oslo", "since": "2027-01-05"}, [{"price": 0.1}]
    exact = Decimal("1234567890.10")
    reply = call("ship", amount=10.5, exact=exact, to=to, lines=lines, speed="fast", extra={"rate": 0.1}, bare=0.2)

    assert reply.result == Decimal("12.6")
    address = Address(city="Oslo", since=date(2027, 1, 5))
    assert got == [10.5, exact, address, [Line(Decimal("0.1"))], Speed.FAST, 0.1, 0.2]
    assert [type(got[at]) for at in (0, 1, 5, 6)] == [float, Decimal, float, float] and str(got[1]) == str(exact)


def test_any_kind_of_parameter_is_filled_and_the_function_stays_as_it_was(executor, call):
    def note(
        json: str, /, grant: Grant, limit: int = Field(5, gt=0), *, _to: Annotated[str, Field(alias="to")], **more
    ):
        return [json, grant.agent, limit, _to, more]

    assert executor.tool(name="notes.add")(note) is note
    assert call("notes.add", json="a", to="b", tag=1).result == ["a", "support", 5, "b", {"tag": 1}]
    assert call("notes.add", json="a", to="b", limit=None, grant="forged").result == ["a", "support", 5, "b", {}]


def test_no_argument_replaces_what_a_partial_has_fixed(executor, call):
    def pay(amount: int, db: sqlite3.Connection, account: str, **more):
        return account

    executor.tool(partial(pay, db=None, account="petty cash"))
    assert call("pay", amount=1, account="reserves").result == "petty cash"


def test_a_method_or_a_callable_object_is_a_tool(executor, call):
    class Shop:
        def __call__(self, speed: Speed):
            return speed.name

    executor.tool(Shop(), name="object")
    executor.tool(Shop().__call__, name="method")
    assert call("object", speed="fast").result == call("method", speed="fast").result == "FAST"


def test_only_a_function_that_is_not_async_takes_a_thread(executor, call):
    class Local(BaseModel):
        n: int

    @executor.tool("waits")
    async def first(value: Local) -> Fraction:
        return [value.n, threading.current_thread().name.startswith("executor-")]

    @executor.tool
    def blocks():
        return threading.current_thread().name.startswith("executor-")

    assert (call("waits", value={"n": 1}).result, call("blocks").result) == ([1, False], True)


def refuse(value):
    raise ValueError(f"{value} is wrong")


def crash(value):
    raise KeyError(value)


@pytest.mark.parametrize(
    ("annotation", "args", "told"),
    [
        (float, {"x": "zzz"}, "`x`: Input should be a valid number"),
        (float, {}, "`x`: it is missing"),
        (float, {"x": 1, "y": "zzz"}, "`y`: Unexpected"),
        (list[Line], {"x": [{"price": 1, "count": "zzz"}]}, "`x.0.count`: "),
        (dict[str, int], {"x": {"zzz": "zzz"}}, "`x`: Input should be a valid integer"),
        (Speed, {"x": "zzz"}, "'slow' or 'fast'"),
        (UUID, {"x": "zzz"}, "`x`: Input should be a valid UUID."),
        (ZoneInfo, {"x": "zzz"}, "`x`: it is not valid"),
        (Annotated[str, AfterValidator(refuse)], {"x": "zzz"}, "`x`: it is not valid"),
        (Annotated[str, AfterValidator(crash)], {"x": "zzz"}, "raised KeyError"),
    ],
)
def test_a_mismatch_fails_by_name_with_no_value_and_starts_nothing(executor, call, annotation, args, told):
    started = []

    @executor.tool
    def act(x: annotation):
        started.append(x)

    reply = call("act", **args)
    assert (reply.state, started) == ("failed", [])
    assert told in reply.reason and "zz" not in reply.reason


def test_what_the_function_itself_fails_to_validate_may_have_had_an_effect(executor, call):
    executor.tool(lambda: Address(), name="act")
    assert call("act").state == "unknown"


def with_a_connection(order: str, db: sqlite3.Connection): ...
def with_a_callback(order: str, then: Callable[[], Any]): ...
def with_a_star(*orders: str): ...
def with_a_self(self, order: str): ...
def with_a_yield():
    yield


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (with_a_connection, "`db` of `with_a_connection` has no JSON form: it is sqlite3.Connection"),
        (with_a_callback, "`then` of `with_a_callback` has no JSON form"),
        (with_a_star, "`orders` of `with_a_star` has no JSON form"),
        (with_a_yield, "`with_a_yield` is a generator"),
        (with_a_self, "`with_a_self` is a method"),
        (object(), "takes a function"),
    ],
)
def test_a_function_that_no_call_could_run_is_refused_at_once(executor, function, told):
    with pytest.raises(SupervisorError, match=told):
        executor.tool(function)


async def test_a_type_may_be_defined_further_down_but_must_be_by_the_start():
    executor = Executor(broker="127.0.0.1:1", unsigned=True)

    @executor.tool
    def split(share: Fraction): ...

    with pytest.raises(SupervisorError, match="`share` of `split` needs `Fraction`, which is not defined"):
        await executor.start()
