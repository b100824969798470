"""Calls to CEL's library and to the policy functions: checked when compiled, dispatched by kind when run."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from supervisor_stream.policy.cel import access
from supervisor_stream.policy.cel.code import SCOPE, Code, Frame, Run, blank_scope, combine
from supervisor_stream.policy.cel.library import LIBRARY, Overload
from supervisor_stream.policy.cel.operators import MACROS
from supervisor_stream.policy.cel.syntax import CompileError, Node, closest_name
from supervisor_stream.policy.cel.values import a_kind, type_name
from supervisor_stream.policy.scope import ExpressionError, Scope

if TYPE_CHECKING:
    from supervisor_stream.policy.functions import Function

# What other languages call them.
_ELSEWHERE = {
    **dict.fromkeys(("len", "length", "count"), "size"),
    **dict.fromkeys(("lower", "toLowerCase", "toLower"), "lowerAscii"),
    **dict.fromkeys(("upper", "toUpperCase", "toUpper"), "upperAscii"),
    **dict.fromkeys(("any", "some"), "exists"),
    **dict.fromkeys(("float", "number", "decimal"), "double"),
    **dict.fromkeys(("str", "toString"), "string"),
    "every": "all",
    "strip": "trim",
    "includes": "contains",
}


def _policy_functions() -> Mapping[str, "Function"]:
    # Imported late, so that a policy that calls none of them does not load their parsers.
    from supervisor_stream.policy.functions import FUNCTIONS

    return FUNCTIONS


def look_up(node: Node) -> Callable[[list[Code]], Code]:
    """Check the name and the number of arguments, and return what builds the call from its compiled arguments."""
    if known := LIBRARY.get((node.form, node.name)):
        _check_arity(node, {len(overload.takes) for overload in known})
        overloads = [overload for overload in known if len(overload.takes) == len(node.children)]
        return lambda arguments: _library_call(node, overloads, arguments)
    if node.form == "function" and (function := _policy_functions().get(node.name)):
        _check_arity(node, {function.arity, function.arity + function.optional}, function.usage)
        return lambda arguments: _policy_call(node, function, arguments)
    raise _unknown(node)


def _unknown(node: Node) -> CompileError:
    name = node.name
    functions = {each for form, each in LIBRARY if form == "function"} | {"has", *_policy_functions()}
    methods = {each for form, each in LIBRARY if form == "method"} | set(MACROS)
    if name == "has":
        return CompileError("`has` takes one field", "write `has(args.name)`")
    if name in MACROS:
        return CompileError(f"`{name}` takes a name and an expression", f"write `list.{name}(x, …)`")
    if name in functions:
        return CompileError(f"`{name}` is a function, not a method", f"write `{name}(x)`")
    if name in methods:
        return CompileError(f"`{name}` is a method, not a function", f"write `x.{name}(…)`")
    if name in access.VARIABLES:
        return CompileError(f"`{name}` is a variable, not a function", "leave out the parentheses")
    if other := _ELSEWHERE.get(name):
        fix = f"write `{other}(x)`" if other in functions else f"write `x.{other}(…)`"
    else:
        fix = closest_name(name, functions if node.form == "function" else methods)
    return CompileError(f"no function is named `{name}`", fix)


def _check_arity(node: Node, arities: set[int], fix: str | None = None) -> None:
    if len(node.children) not in arities:
        target = int(node.form == "method")
        counts = " or ".join(str(arity - target) for arity in sorted(arities))
        noun = "argument" if counts == "1" else "arguments"
        raise CompileError(f"`{node.name}` takes {counts} {noun}, not {len(node.children) - target}", fix)


def _policy_call(node: Node, function: "Function", arguments: list[Code]) -> Code:
    for position, argument in enumerate(arguments):
        if argument.constant and (problem := function.check_constant(position, argument.constant[0])):
            raise CompileError(problem)
    call, runs = function.call, [argument.run for argument in arguments]

    def run(scope: Scope, frame: Frame) -> Any:
        values = [each(scope, frame) for each in runs]
        try:
            return call(scope, *values)
        except ExpressionError as error:
            raise _located(node, error) from None

    code = combine(node, run, function.returns, *arguments, steps=4)
    code.fields = function.fields
    if function.reads_scope:
        code.reads |= {SCOPE}
    return code


def _located(node: Node, error: ExpressionError) -> ExpressionError:
    return ExpressionError(f"{node.label}: {error}")


def _fitting(overloads: list[Overload], kinds: Sequence[str | None]) -> list[Overload]:
    return [
        overload
        for overload in overloads
        if all(kind is None or wanted in ("any", kind) for wanted, kind in zip(overload.takes, kinds, strict=True))
    ]


def _symbol(node: Node) -> str:
    return "-" if node.name == "negate" else node.name


def _library_call(node: Node, overloads: list[Overload], arguments: list[Code]) -> Code:
    if prepare := overloads[0].prepare:
        arguments = [*arguments[:-1], _prepared(arguments[-1], prepare)]
    if not (fitting := _fitting(overloads, [argument.kind for argument in arguments])):
        given = " and ".join(f"`{a.node.label}` ({a_kind(a.kind)})" for a in arguments if a.kind)
        in_list = node.name == "contains" and arguments[0].kind in ("list", "map")
        raise CompileError(f"`{_symbol(node)}` cannot take {given}", "write `item in list`" if in_list else None)
    kinds = {overload.returns for overload in fitting}
    kind = kinds.pop() if len(kinds) == 1 else None
    run = _dispatch(node, fitting, arguments)
    return combine(node, run, kind, *arguments, steps=max(overload.steps for overload in fitting))


def _prepared(argument: Code, prepare: Callable[[Scope, str], Any]) -> Code:
    argument.require({"string"}, "a string")
    if argument.constant:
        try:
            prepared = prepare(blank_scope(sys.maxsize), argument.constant[0])
        except ExpressionError as error:
            raise CompileError(str(error)) from None
        return combine(argument.node, lambda scope, frame: prepared, None)

    def run(scope: Scope, frame: Frame) -> Any:
        if not isinstance(text := argument.run(scope, frame), str):
            raise argument.mistyped(text, "a string")
        return prepare(scope, text)

    return combine(argument.node, run, None, argument)


def _dispatch(node: Node, overloads: list[Overload], arguments: list[Code]) -> Run:
    # By Python type, of which there are a dozen, so this stays small.
    chosen: dict[Any, Callable[..., Any]] = {}
    runs = [argument.run for argument in arguments]
    first, last = runs[0], runs[-1]

    def choose(key: Any, *values: Any) -> Callable[..., Any]:
        if fitting := _fitting(overloads, [type_name(value) for value in values]):
            return chosen.setdefault(key, fitting[0].call)
        shown = len(values) - bool(overloads[0].prepare)
        given = " and ".join(argument.named(value) for argument, value in zip(arguments, values[:shown], strict=False))
        raise ExpressionError(f"`{_symbol(node)}` cannot take {given}")

    def run_one(scope: Scope, frame: Frame) -> Any:
        a = first(scope, frame)
        call = chosen.get(type(a)) or choose(type(a), a)
        try:
            return call(scope, a)
        except ExpressionError as error:
            raise _located(node, error) from None

    def run_two(scope: Scope, frame: Frame) -> Any:
        a, b = first(scope, frame), last(scope, frame)
        call = chosen.get(key := (type(a), type(b))) or choose(key, a, b)
        try:
            return call(scope, a, b)
        except ExpressionError as error:
            raise _located(node, error) from None

    def run_more(scope: Scope, frame: Frame) -> Any:
        values = [run(scope, frame) for run in runs]
        call = chosen.get(key := tuple(map(type, values))) or choose(key, *values)
        try:
            return call(scope, *values)
        except ExpressionError as error:
            raise _located(node, error) from None

    return {1: run_one, 2: run_two}.get(len(runs), run_more)
