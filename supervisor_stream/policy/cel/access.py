"""Reading variables, fields and items, and building lists and maps."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from supervisor_stream.policy.cel import numbers
from supervisor_stream.policy.cel.code import SCOPE, Code, Frame, combine
from supervisor_stream.policy.cel.display import describe
from supervisor_stream.policy.cel.syntax import CompileError, Node, closest_name
from supervisor_stream.policy.cel.timestamps import MILLISECOND_NS, Timestamp
from supervisor_stream.policy.cel.values import CHARACTERS_PER_STEP, to_key, type_name
from supervisor_stream.policy.scope import ExpressionError, Scope

VARIABLES: dict[str, str | None] = {
    **dict.fromkeys(("action", "risk", "agent", "tenant", "run", "task"), "string"),
    **dict.fromkeys(("args", "context", "vars", "facts"), "map"),
    **dict.fromkeys(("branch", "intent", "result")),
    "scopes": "list",
    "now": "timestamp",
}
"""Each with its kind, if that is always the same. `memory` is not a value, only `memory.NAME` is."""

_READS_SCOPE = frozenset({SCOPE})


def constant(node: Node, value: Any) -> Code:
    return Code(node, lambda scope, frame: value, type_name(value), frozenset(), 0, (value,))


def variable(node: Node) -> Code:
    if node.name == "now":
        return Code(node, lambda scope, frame: Timestamp(scope.now_ms * MILLISECOND_NS), "timestamp", _READS_SCOPE, 3)
    read = attrgetter(node.name)
    return Code(node, lambda scope, frame: read(scope), VARIABLES[node.name], _READS_SCOPE, 1)


def item_of_macro(node: Node, slot: int, fields: frozenset[str]) -> Code:
    return Code(node, lambda scope, frame: frame[slot], "map" if fields else None, frozenset({slot}), 0, fields=fields)


def memory(node: Node) -> Code:
    name = node.name
    return Code(node, lambda scope, frame: scope.memory(name), "list", _READS_SCOPE, 10)


def _absent(node: Node) -> ExpressionError:
    return ExpressionError(f"{node.label} is absent")


def variable_field(node: Node) -> Code:
    """`args.x`, `vars.x` or `context.x`: most of what rules read, so one closure does it all."""
    name, read = node.name, attrgetter(node.children[0].name)

    def run(scope: Scope, frame: Frame) -> Any:
        try:
            return read(scope)[name]
        except KeyError:
            raise _absent(node) from None

    return Code(node, run, None, _READS_SCOPE, 1)


def has_argument(node: Node) -> Code:
    """An optional argument that was left out reads as null, and `!has(args.ticket)` must still notice."""
    name = node.name
    return Code(node, lambda scope, frame: scope.args.get(name) is not None, "bool", _READS_SCOPE, 1)


def field(node: Node, target: Code) -> Code:
    """`a.b` or `has(a.b)`."""
    if target.kind == "list":
        fix = f"test its items with `.exists(x, x.{node.name} == …)`, or count them with `size(…)`"
        raise CompileError(f"`{target.node.label}` is a list, so it has no field `{node.name}`", fix)
    target.require({"map"}, f"a map with a field `{node.name}`")
    if target.fields and node.name not in target.fields:
        raise CompileError(f"`{target.node.label}` has no field `{node.name}`", closest_name(node.name, target.fields))
    name, read, is_test = node.name, target.run, node.form == "has"

    def run(scope: Scope, frame: Frame) -> Any:
        mapping = read(scope, frame)
        if type(mapping) is not dict and type_name(mapping) != "map":
            raise ExpressionError(f"{target.node.label} is {describe(mapping)}, so it has no field {name}")
        if is_test:
            return name in mapping
        try:
            return mapping[name]
        except KeyError:
            raise _absent(node) from None

    return combine(node, run, "bool" if is_test else None, target)


def index(node: Node, target: Code, key: Code) -> Code:
    target.require({"list", "map"}, "a list or a map")
    read_target, read_key = target.run, key.run

    def run(scope: Scope, frame: Frame) -> Any:
        container, at = read_target(scope, frame), read_key(scope, frame)
        kind = type_name(container)
        if kind == "map":
            if type(at) is str:
                scope.spend(len(at) // CHARACTERS_PER_STEP)
            try:
                return container[to_key(at)]
            except KeyError:
                raise ExpressionError(f"{node.label} is absent: no key is {describe(at)}") from None
        if kind != "list":
            raise target.mistyped(container, "a list or a map")
        if type_name(at) != "number":
            raise key.mistyped(at, "a position in a list")
        if not 0 <= at < len(container):
            raise ExpressionError(f"{node.label} is absent: the size of the list is {len(container)}")
        return container[numbers.whole(at)]

    code = combine(node, run, None, target, key, steps=3)
    return replace(code, kind="map", fields=target.fields) if target.kind == "list" and target.fields else code


def new_list(node: Node, items: list[Code]) -> Code:
    runs = [item.run for item in items]
    return combine(node, lambda scope, frame: [run(scope, frame) for run in runs], "list", *items, steps=1 + len(runs))


def new_map(node: Node, keys_and_values: list[Code]) -> Code:
    entries = list(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))

    def run(scope: Scope, frame: Frame) -> Any:
        mapping = {}
        for key, value in entries:
            name = key.run(scope, frame)
            if (stored := to_key(name)) in mapping:
                raise ExpressionError(f"{node.label} has {describe(name)} as a key twice")
            mapping[stored] = value.run(scope, frame)
        return mapping

    return combine(node, run, "map", *keys_and_values, steps=1 + 2 * len(entries))
