"""`all`, `exists`, `exists_one`, `filter` and `map`. Each item costs as many steps as the body has parts."""

from collections.abc import Callable, Iterable
from typing import Any

from supervisor_stream.policy.cel.code import Code, Frame, Run, absorb
from supervisor_stream.policy.cel.operators import TRUTH
from supervisor_stream.policy.cel.syntax import Node
from supervisor_stream.policy.cel.values import keys_of, type_name
from supervisor_stream.policy.scope import ExpressionError, Scope

NAMES = ("all", "exists", "exists_one", "filter", "map")

_Items = Callable[[Scope, Frame], Iterable[Any]]


def macro(node: Node, over: Code, slot: int, bodies: list[Code]) -> Code:
    over.require({"list", "map"}, "a list or a map")
    result = bodies[-1] if node.name == "map" else None
    test = bodies[0] if bodies[0] is not result or len(bodies) > 1 else None
    if test:
        test.require({"bool"}, TRUTH)
    items, item_steps = _items(over), 1 + sum(body.steps for body in bodies)
    if test and node.name in ("all", "exists"):
        run = _quantifier(items, slot, item_steps, test, decisive=node.name == "exists")
    else:
        run = _selection(items, slot, item_steps, test, result)
        if node.name == "exists_one":
            run = _exactly_one(run)
    reads = over.reads.union(*[body.reads - {slot} for body in bodies])
    code = Code(node, run, "list" if node.name in ("filter", "map") else "bool", reads, over.steps + 3)
    if node.name == "filter" and over.kind == "list":
        code.fields = over.fields
    return code


def _items(over: Code) -> _Items:
    read = over.run

    def items(scope: Scope, frame: Frame) -> Any:
        value = read(scope, frame)
        if type(value) is list or (kind := type_name(value)) == "list":
            return value
        if kind == "map":
            return keys_of(value, scope.spend)
        raise over.mistyped(value, "a list or a map")

    return items


def _quantifier(items: _Items, slot: int, item_steps: int, test: Code, *, decisive: bool) -> Run:
    """Like a chain of `&&` or `||`: one item that decides the answer outweighs errors in the others."""
    holds, neutral = test.run, not decisive

    def run(scope: Scope, frame: Frame) -> bool:
        failure = None
        for item in items(scope, frame):
            scope.spend(item_steps)
            frame[slot] = item
            try:
                value: object = holds(scope, frame)
                if value is decisive:
                    return decisive
                if value is not neutral:
                    raise test.mistyped(value, TRUTH)
            except ExpressionError as error:
                message = absorb(scope, error)
                failure = failure or message
        if failure is not None:
            raise ExpressionError(failure)
        return neutral

    return run


def _selection(items: _Items, slot: int, item_steps: int, test: Code | None, result: Code | None) -> Run:
    def run(scope: Scope, frame: Frame) -> list[Any]:
        selected = []
        for item in items(scope, frame):
            scope.spend(item_steps)
            frame[slot] = item
            if test is None or (value := test.run(scope, frame)) is True:
                selected.append(item if result is None else result.run(scope, frame))
            elif value is not False:
                raise test.mistyped(value, TRUTH)
        return selected

    return run


def _exactly_one(select: Run) -> Run:
    return lambda scope, frame: len(select(scope, frame)) == 1
