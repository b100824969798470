"""A tree in, a closure out: resolves names, notes what is read, and works out constants."""

from dataclasses import replace
from typing import Any

from supervisor_stream.policy.cel import access, calls
from supervisor_stream.policy.cel.code import Code, Frame, blank_scope
from supervisor_stream.policy.cel.operators import OPERATORS, macro
from supervisor_stream.policy.cel.syntax import CompileError, Node, closest_name
from supervisor_stream.policy.cel.values import TYPES
from supervisor_stream.policy.scope import ExpressionError, Scope

# Constants that need more are left to each evaluation, so that a policy full of them still loads quickly.
_FOLDING_STEPS = 10_000
_ELSEWHERE = {"True": "true", "False": "false", "None": "null", "nil": "null", "arguments": "args", "params": "args"}


class Compiler:
    """Compiles one expression."""

    def __init__(self, *, with_result: bool) -> None:
        self.paths: set[tuple[str, ...]] = set()
        self.slots = 0
        self._with_result = with_result
        self._items: list[Code] = []
        """The variables of the enclosing macros, outermost first."""
        self._scope = blank_scope(_FOLDING_STEPS)

    def compile(self, node: Node) -> Code:
        if path := self._path(node):
            self.paths.add(path)
            return self._read(node)
        code = self._build(node)
        return code if code.reads or code.constant else self._fold(code)

    def _item(self, name: str) -> Code | None:
        return next((item for item in reversed(self._items) if item.node.name == name), None)

    def _path(self, node: Node) -> tuple[str, ...] | None:
        """The names in `a.b.c` or `has(a.b.c)`, if `a` is a variable."""
        if node.form == "name":
            is_variable = node.name in access.VARIABLES or node.name == "memory"
            return (node.name,) if is_variable and not self._item(node.name) else None
        if node.form in ("field", "has") and node.children[0].form != "has" and (head := self._path(node.children[0])):
            return (*head, node.name)
        return None

    def _read(self, node: Node) -> Code:
        if node.form == "name":
            return self._variable(node)
        target = node.children[0]
        root = target.name if target.form == "name" else None
        if node.form == "field" and root == "memory":
            return access.memory(node)
        if node.form == "field" and root and access.VARIABLES[root] == "map":
            return access.variable_field(node)
        if node.form == "has" and root == "args":
            return access.has_argument(node)
        return access.field(node, self._read(target))

    def _variable(self, node: Node) -> Code:
        if node.name == "memory":
            fix = "write `memory.NAME`, which is an empty list until something is remembered"
            raise CompileError("`memory` can only be read by name", fix)
        if node.name == "result" and not self._with_result:
            fix = "use it in `settle` or `remember_result`"
            raise CompileError("`result` is not known until the action has run", fix)
        return access.variable(node)

    def _build(self, node: Node) -> Code:
        if node.form == "literal":
            return access.constant(node, node.value)
        if node.form == "name":
            return self._other_name(node)
        if node.form == "macro":
            return self._macro(node)
        if node.form in ("function", "method") or (node.form == "operator" and node.name not in OPERATORS):
            build_call = calls.look_up(node)
            return build_call([self.compile(child) for child in node.children])
        children = [self.compile(child) for child in node.children]
        match node.form:
            case "field" | "has":
                return access.field(node, *children)
            case "index":
                return access.index(node, *children)
            case "list":
                return access.new_list(node, children)
            case "map":
                return access.new_map(node, children)
        return OPERATORS[node.name](node, *children)

    def _other_name(self, node: Node) -> Code:
        name = node.name
        if item := self._item(name):
            return item
        if name in TYPES:
            return access.constant(node, TYPES[name])
        known = {*access.VARIABLES, "memory", *(item.node.name for item in self._items)}
        otherwise = f"write `args.{name}` for an argument, or `'{name}'` for text"
        fix = closest_name(_ELSEWHERE.get(name, name), known | {"true", "false", "null"}, otherwise)
        raise CompileError(f"no variable is named `{name}`", fix)

    def _macro(self, node: Node) -> Code:
        over_node, variable, *body_nodes = node.children
        over = self.compile(over_node)
        slot = len(self._items)
        self.slots = max(self.slots, slot + 1)
        self._items.append(access.item_of_macro(variable, slot, over.fields if over.kind == "list" else frozenset()))
        bodies = [self.compile(body) for body in body_nodes]
        self._items.pop()
        return macro(node, over, slot, bodies)

    def _fold(self, code: Code) -> Code:
        if self._scope.steps_left < 0:
            return code
        try:
            value = code.run(self._scope, [None] * self.slots)
        except ExpressionError as error:
            return code if self._scope.steps_left < 0 else _failing(code, str(error))
        folded = access.constant(code.node, value)
        # `dyn` asks for the check of kinds to wait until evaluation.
        return replace(folded, kind=None if code.node.name == "dyn" else folded.kind, fields=code.fields)


def _failing(code: Code, message: str) -> Code:
    """A malformed literal is refused. Any other failure is kept, since `1 / 0 > 0 || true` is true in CEL."""
    node = code.node
    if node.form == "function" and node.name != "dyn" and all(child.form == "literal" for child in node.children):
        raise CompileError(message)

    def run(scope: Scope, frame: Frame) -> Any:
        raise ExpressionError(message)

    return replace(code, run=run, failure=message)
