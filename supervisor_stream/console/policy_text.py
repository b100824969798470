"""A policy's text as one person may read it, and where each rule is in it."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from supervisor_stream.console.access import RoleReach, overlap
from supervisor_stream.policy.diagnostics import PolicyError, Report
from supervisor_stream.policy.yaml_reader import read_yaml
from supervisor_stream.protocol.globs import matches

LEFT_OUT = "(left out)"
_EXPRESSIONS = ("when", "unless", "cost", "settle", "limit", "per", "suggest", "reason")
_OF_AN_ACTION = ("remember", "remember_result", "targets", "facts")
_LITERAL = re.compile(r"""'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)\"""")
_VARIABLE = re.compile(r"""\bvars(?:\.(\w+)|\[['"]([^'"]*)['"]\])""")
_DEFINITION = re.compile(r"\blet\.(\w+)")
_PLACEHOLDER = re.compile(r"\$\{(.*?)\}", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ReadableText:
    text: str
    lines: dict[tuple[str, str], range]
    """By section and name, such as `rules` and an id: the lines of its entry, counted from 1."""


@lru_cache(maxsize=32)
def text_for(text: str, reach: tuple[RoleReach, ...]) -> ReadableText:
    """Whole for someone who sees everything. For anyone else it is written afresh, so no comment or anchor is in it."""
    whole = RoleReach("*", "*") in reach
    try:
        shown = text if whole else _written(_Narrowing(read_yaml(text, Report("policy")).plain(), reach).document())
        return ReadableText(shown, dict(_entries(shown)))
    except PolicyError:  # too large once its anchors are written out, or only a newer release can read it
        return ReadableText(text if whole else "", {})


def _entries(text: str) -> Iterator[tuple[tuple[str, str], range]]:
    sections, lines = read_yaml(text, Report("policy")).value, text.split("\n")
    starts: list[tuple[int, str, str | None]] = [(len(lines) + 1, "", None)]
    for section, node in sections.items():
        starts.append((node.line, section, None))
        if isinstance(node.value, dict):
            starts += [(entry.line, section, name) for name, entry in node.value.items()]
        elif section in ("rules", "budgets"):
            starts += [(entry.line, section, entry.value["id"].text) for entry in node.value or ()]
    starts.sort(key=lambda start: start[0])
    for (first, section, name), (after, _, _) in pairwise(starts):
        while after > first + 1 and lines[after - 2].strip()[:1] in ("", "#"):
            after -= 1
        yield (section, name or ""), range(first, max(after, first + 1))


class _Narrowing:
    """Others' settings are under `tenants` and `agents`, and wherever an expression picks by one of those names."""

    def __init__(self, document: dict[str, Any], reach: tuple[RoleReach, ...]) -> None:
        self._document = document
        self._tenants, self._agents = {one.tenant for one in reach}, {one.agent for one in reach}
        narrowed = [name for name, own in (("tenant", self._tenants), ("agent", self._agents)) if "*" not in own]
        self._picks = re.compile(rf"(?<![\w.])(?:{'|'.join(narrowed or ['tenant', 'agent'])})\b")
        self._definitions: dict[str, Any] = document.get("let") or {}
        self._tables: set[str] = set()
        """The `vars` that such expressions read."""

    def document(self) -> dict[str, Any]:
        shown = dict(self._document)
        shown["let"] = {name: self._unless_foreign(value) for name, value in self._definitions.items()}
        for section in ("rules", "budgets"):
            shown[section] = [entry for entry in shown.get(section) or () if not self._is_foreign_rule(entry)]
        for section, keys in (("actions", _OF_AN_ACTION), ("memory", ("per",))):
            shown[section] = {
                name: {key: self._unless_foreign(value) if key in keys else value for key, value in entry.items()}
                if isinstance(entry, dict)
                else entry
                for name, entry in (shown.get(section) or {}).items()
            }
        shown["vars"] = self._variables(shown.get("vars"))
        shown["tenants"] = {
            name: {"vars": self._variables((entry or {}).get("vars"))}
            for name, entry in (shown.get("tenants") or {}).items()
            if any(matches(pattern, name) for pattern in self._tenants)
        }
        shown["agents"] = {
            name: entry
            for name, entry in (shown.get("agents") or {}).items()
            if any(overlap(pattern, name) for pattern in self._agents)
        }
        return {name: shown[name] for name in self._document if shown[name] not in ({}, [])}

    def _is_foreign_rule(self, rule: dict[str, Any]) -> bool:
        parts = [rule.get(key) for key in _EXPRESSIONS if key != "reason"]
        return self._is_foreign([*parts, *_PLACEHOLDER.findall(str(rule.get("reason") or ""))])

    def _unless_foreign(self, value: Any) -> Any:
        return LEFT_OUT if self._is_foreign(value) else value

    def _is_foreign(self, value: Any) -> bool:
        """In doubt it is: any quoted text beside `tenant` may be another tenant's name."""
        picking = [text for text in map(self._written_out, _texts(value)) if self._picks.search(_LITERAL.sub("", text))]
        self._tables.update(one or other for text in picking for one, other in _VARIABLE.findall(text))
        quoted = (one or other for text in picking for one, other in _LITERAL.findall(_VARIABLE.sub("", text)))
        return not all(map(self._is_own, quoted))

    def _written_out(self, text: str) -> str:
        names, pending = set(), _DEFINITION.findall(text)
        while pending:
            if (name := pending.pop()) not in names:
                names.add(name)
                pending += _DEFINITION.findall(str(self._definitions.get(name)))
        return "\n".join([text, *(str(self._definitions.get(name)) for name in names)])

    def _is_own(self, name: Any) -> bool:
        return any(matches(pattern, str(name)) for pattern in (self._tenants | self._agents) - {"*"})

    def _variables(self, variables: dict[str, Any] | None) -> dict[str, Any]:
        return {
            name: self._own_part(value) if name in self._tables else value for name, value in (variables or {}).items()
        }

    def _own_part(self, table: Any) -> Any:
        if isinstance(table, dict):
            return {name: value for name, value in table.items() if self._is_own(name)} | {LEFT_OUT: LEFT_OUT}
        if isinstance(table, list):
            return [*(name for name in table if isinstance(name, str) and self._is_own(name)), LEFT_OUT]
        return LEFT_OUT if isinstance(table, str) and not self._is_own(table) else table


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(
    Decimal, lambda self, number: self.represent_scalar("tag:yaml.org,2002:float", f"{number + Decimal('0.0'):f}")
)


def _written(document: dict[str, Any]) -> str:
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width, yaml.sort_base_mapping_type_on_output = _Representer, 10_000, False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, out)
    return out.getvalue()
