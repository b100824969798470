"""Logic, comparison and membership, and the macros that apply them to each item of a list."""

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from supervisor_stream.policy.cel.code import Code, Frame, Run, absorb, combine
from supervisor_stream.policy.cel.syntax import CompileError, Node
from supervisor_stream.policy.cel.values import (
    CHARACTERS_PER_STEP,
    ITEMS_PER_STEP,
    ORDERED,
    a_kind,
    equal,
    keys_of,
    to_key,
    type_name,
)
from supervisor_stream.policy.scope import ExpressionError, Scope

TRUTH = "true or false"
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

MACROS = ("all", "exists", "exists_one", "filter", "map")

_Items = Callable[[Scope, Frame], Iterable[Any]]


def _logic(node: Node, *operands: Code) -> Code:
    """One operand that decides the answer outweighs errors in the others, on whichever side they stand."""
    for operand in operands:
        operand.require({"bool"}, TRUTH)
    decisive = node.name == "||"
    neutral = not decisive

    def run(scope: Scope, frame: Frame) -> bool:
        failure = None
        for operand in operands:
            try:
                value: object = operand.run(scope, frame)
                if value is decisive:
                    return decisive
                if value is not neutral:
                    raise operand.mistyped(value, TRUTH)
            except ExpressionError as error:
                message = absorb(scope, error)
                failure = failure or message
        if failure is not None:
            raise ExpressionError(failure)
        return neutral

    return combine(node, run, "bool", *operands, steps=len(operands))


def _not(node: Node, operand: Code) -> Code:
    operand.require({"bool"}, TRUTH)
    read = operand.run

    def run(scope: Scope, frame: Frame) -> bool:
        if type(value := read(scope, frame)) is bool:
            return not value
        raise operand.mistyped(value, TRUTH)

    return combine(node, run, "bool", operand)


def _choice(node: Node, condition: Code, then: Code, otherwise: Code) -> Code:
    condition.require({"bool"}, TRUTH)

    def run(scope: Scope, frame: Frame) -> Any:
        if type(value := condition.run(scope, frame)) is bool:
            return (then if value else otherwise).run(scope, frame)
        raise condition.mistyped(value, TRUTH)

    return combine(node, run, then.kind if then.kind == otherwise.kind else None, condition, then, otherwise)


def _refuse_mixed_kinds(left: Code, right: Code) -> None:
    if left.kind and right.kind and left.kind != right.kind:
        raise CompileError(
            f"cannot compare `{left.node.label}`, {a_kind(left.kind)}, with `{right.node.label}`, {a_kind(right.kind)}",
            "convert one side with `double(…)`, `string(…)`, `timestamp(…)` or `duration(…)`",
        )


def _ordering(node: Node, left: Code, right: Code) -> Code:
    if left.node.form == "operator" and left.node.name in _ORDERINGS and right.kind != "bool":
        raise CompileError(f"`{node.label}` chains two comparisons", "write `a < b && b < c`")
    for operand in (left, right):
        operand.require(ORDERED, f"something that `{node.name}` can compare")
    _refuse_mixed_kinds(left, right)
    holds, read_left, read_right = _ORDERINGS[node.name], left.run, right.run

    def compare(scope: Scope, a: Any, b: Any) -> Any:
        kind = type_name(a)
        if kind != type_name(b) or kind not in ORDERED:
            raise ExpressionError(f"cannot compare {left.named(a)} with {right.named(b)}")
        if kind == "string" or kind == "bytes":
            scope.spend(min(len(a), len(b)) // CHARACTERS_PER_STEP)
        return holds(a, b)

    def run(scope: Scope, frame: Frame) -> Any:
        a, b = read_left(scope, frame), read_right(scope, frame)
        if (type(a) is int or type(a) is Decimal) and (type(b) is int or type(b) is Decimal):
            return holds(a, b)
        return compare(scope, a, b)

    limit: Any = right.constant[0] if right.constant else None

    def run_with_limit(scope: Scope, frame: Frame) -> Any:
        a = read_left(scope, frame)
        return holds(a, limit) if type(a) is int or type(a) is Decimal else compare(scope, a, limit)

    return combine(node, run_with_limit if type_name(limit) == "number" else run, "bool", left, right, steps=2)


def _equality(node: Node, left: Code, right: Code) -> Code:
    if (left.reads or right.reads) and "null" not in (left.kind, right.kind):
        _refuse_mixed_kinds(left, right)
    if left.constant:
        left, right = right, left
    wanted, read_left, read_right = node.name == "==", left.run, right.run
    if right.constant and (run := _equality_with(right.constant[0], read_left, wanted)):
        return combine(node, run, "bool", left)

    def run_any(scope: Scope, frame: Frame) -> bool:
        return equal(read_left(scope, frame), read_right(scope, frame), scope.spend) is wanted

    return combine(node, run_any, "bool", left, right, steps=2)


def _equality_with(value: Any, read: Run, wanted: bool) -> Run | None:
    """For the constants on which Python and CEL agree."""
    if value is None or type(value) is bool:
        return lambda scope, frame: (read(scope, frame) is value) is wanted
    if type(value) is str and len(value) <= CHARACTERS_PER_STEP:
        return lambda scope, frame: (read(scope, frame) == value) is wanted
    if type_name(value) == "number":
        return lambda scope, frame: ((other := read(scope, frame)) == value and type(other) is not bool) is wanted
    return None


def _membership(node: Node, needle: Code, container: Code) -> Code:
    if container.kind == "string":
        raise CompileError("`in` looks in a list or a map, not in a string", "write `text.contains(part)`")
    container.require({"list", "map"}, "a list or a map")
    if container.kind == "list" and container.fields and needle.kind not in (None, "map"):
        fix = f"compare a field of each item: `.exists(x, x.{min(container.fields)} == …)`"
        raise CompileError(
            f"the items of `{container.node.label}` are maps, so `{needle.node.label}` is never one", fix
        )
    read_needle, read_container = needle.run, container.run
    if container.kind == "list" and container.constant and all(type(item) is str for item in container.constant[0]):
        strings = frozenset(container.constant[0])

        def run_with_strings(scope: Scope, frame: Frame) -> bool:
            return isinstance(item := read_needle(scope, frame), str) and item in strings

        return combine(node, run_with_strings, "bool", needle)

    def run(scope: Scope, frame: Frame) -> bool:
        item, items = read_needle(scope, frame), read_container(scope, frame)
        kind = "list" if type(items) is list else type_name(items)
        if kind == "list":
            if type(item) is str and len(item) <= CHARACTERS_PER_STEP:
                scope.spend(len(items) // ITEMS_PER_STEP)
                # A `Decimal` takes ten times as long as a string to find that it is not this string.
                return item in (items if len(items) < 8 else filter(str.__instancecheck__, items))
            return _holds(scope, items, item)
        if kind != "map":
            raise container.mistyped(items, "a list or a map")
        if type(item) is str:
            scope.spend(len(item) // CHARACTERS_PER_STEP)
        return to_key(item) in items

    return combine(node, run, "bool", needle, container, steps=2)


def _holds(scope: Scope, items: list[Any], wanted: Any) -> bool:
    spend = scope.spend
    if type_name(wanted) == "number":
        for position, item in enumerate(items, 1):
            if item == wanted and type(item) is not bool:
                spend(position)
                return True
        spend(len(items))
        return False
    for item in items:
        spend(2)
        if equal(item, wanted, spend):
            return True
    return False


OPERATORS: dict[str, Callable[..., Code]] = {
    "&&": _logic,
    "||": _logic,
    "!": _not,
    "?:": _choice,
    "==": _equality,
    "!=": _equality,
    "in": _membership,
    **dict.fromkeys(_ORDERINGS, _ordering),
}


def macro(node: Node, over: Code, slot: int, bodies: list[Code]) -> Code:
    """Each item costs as many steps as the body has parts."""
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
