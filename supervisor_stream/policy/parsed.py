"""A policy file that has been read but not yet checked, indexed for the questions that checks ask of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from supervisor_stream.policy.cel import Expression
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.schema import CompiledField
from supervisor_stream.protocol.globs import Glob, NameIndex, is_glob


@dataclass(frozen=True, slots=True, eq=False)
class Reach:
    """The actions that something applies to."""

    actions: dict[str, Section]
    unlisted: bool = False
    """Whether it can also apply to an action that is not listed."""


@dataclass(frozen=True, slots=True)
class Use:
    """One expression, and where it stands."""

    expression: Any
    line: int
    key: str
    owner: Section
    reach: Reach


def names_read(variable: str, expressions: Iterable[Expression]) -> frozenset[str]:
    """The names that follow `variable.` in any of them."""
    return frozenset(path[1] for each in expressions for path in each.paths if path[0] == variable and path[1:])


def companion_name(memory: str) -> str:
    return f"{memory}:approved"


def expressions_of(owner: Section) -> list[Expression]:
    return [use.expression for use in _uses(owner, Reach({}))]


class ParsedPolicy:
    def __init__(self, root: Section) -> None:
        self.root = root
        self.actions = root.section("actions")
        self.rules: list[Section] = root.get("rules", [])
        self.budgets: list[Section] = root.get("budgets", [])
        self.judges = [*self.rules, *self.budgets]
        self.admits_unlisted: bool = root.get("default", "block") != "block"
        self.action_index = NameIndex((name, name) for name in self.actions.lines)
        self.writers: dict[str, dict[str, Section]] = {}
        self.targeters: dict[str, dict[str, Section]] = {}
        """By memory, like `writers`: the actions whose `targets` name it."""
        for name, action in self.actions.items():
            for memory in action.section("targets").lines:
                self.targeters.setdefault(memory, {})[name] = action
            for memory in (*action.section("remember").lines, *action.section("remember_result").lines):
                self.writers.setdefault(memory, {})[name] = action
        facts = [fact for _, action in self.actions.items() for _, fact in action.section("facts").items()]
        self.look_ups = {entry for fact in facts for entry in self.action_index.find(fact.get("action", ""))[:1]}
        """The entries of `actions` that facts use."""
        self._reaches: dict[tuple[str, ...], Reach] = {}
        self.uses = list(self._find_uses())

    def reach_of(self, judge: Section) -> Reach:
        return self.reach(judge.texts("action") or ("*",))

    def reach(self, selector: tuple[str, ...]) -> Reach:
        if selector not in self._reaches:
            actions: dict[str, Section] = {}
            unlisted = False
            for text in selector:
                index = self.action_index
                names = index.overlapping(Glob(text)) if is_glob(text) else index.find(text)[:1]
                actions |= {name: self.actions.section(name) for name in names}
                unlisted |= is_glob(text) or not names
            self._reaches[selector] = Reach(actions, unlisted and self.admits_unlisted)
        return self._reaches[selector]

    def _find_uses(self) -> Iterator[Use]:
        for judge in self.judges:
            yield from _uses(judge, self.reach_of(judge))
        for name, action in self.actions.items():
            reach = Reach({name: action})
            yield from _uses(action, reach)
            for _, fact in action.section("facts").items():
                yield from _uses(fact, reach)
        for name, memory in self.root.section("memory").items():
            yield from _uses(memory, Reach(self.writers.get(name, {}) | self.targeters.get(name, {})))


def _uses(owner: Section, reach: Reach) -> Iterator[Use]:
    for key, value in owner.items():
        held = value.values.values() if isinstance(value, Section) else value if isinstance(value, list) else [value]
        for code in held:
            if isinstance(code, CompiledField):
                for expression in code.compiled.expressions if key == "reason" else [code.compiled]:
                    yield Use(expression, code.line, key, owner, reach)
