"""`let`: a name for an expression that several rules share.

Each `let.NAME` is replaced by its expression, in brackets, before anything is compiled. So every check and the
core see ordinary CEL, and a definition is evaluated only where it is used. CEL reserves the word `let`, so no
variable of a macro can have that name.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from supervisor_stream.policy.cel import CompileError, compile_expression
from supervisor_stream.policy.cel.parser import MAX_CHARACTERS
from supervisor_stream.policy.diagnostics import Report, quote, respell
from supervisor_stream.policy.schema import expression_source
from supervisor_stream.policy.yaml_reader import MAX_FILE_BYTES, YamlNode

_EXPRESSION, _TEMPLATE, _ANY_KEY = "expression", "template", "*"
_EACH = {_ANY_KEY: _EXPRESSION}
_JUDGE = dict.fromkeys(("when", "unless", "cost", "settle", "limit", "per"), _EXPRESSION)
_PLACES = {
    "actions": {
        _ANY_KEY: {"remember": _EACH, "remember_result": _EACH, "targets": _EACH, "facts": {_ANY_KEY: {"args": _EACH}}}
    },
    "memory": {_ANY_KEY: {"per": _EXPRESSION}},
    "rules": {**_JUDGE, "reason": _TEMPLATE, "suggest": _EACH},
    "budgets": {**_JUDGE, "reason": _TEMPLATE},
}
_OPENING = re.compile(r"\$\{")
# A use, a brace, or a comment or string (raw, then ordinary), in which neither counts.
_TOKEN = re.compile(
    r"""(?<![\w.])let\.(?P<name>\w+)|[{}]|//[^\n]*"""
    r"""|[rR](?P<raw>'''|\"\"\"|'|").*?(?:(?P=raw)|\Z)|(?P<end>'''|\"\"\"|'|")(?:\\.?|[^\\])*?(?:(?P=end)|\Z)""",
    re.DOTALL,
)


def with_definitions_expanded(document: YamlNode, report: Report) -> YamlNode:
    if not isinstance(document.value, dict):
        return document
    expander = _Expander(report)
    if (written := document.value.get("let")) is None or not isinstance(written.value, dict):
        return expander.rewrite(document, _PLACES)
    defined = {name: expander.define(name, node) for name, node in written.value.items()}
    document = expander.rewrite(
        replace(document, value=document.value | {"let": replace(written, value=defined)}), _PLACES
    )
    for name, node in defined.items():
        if name not in expander.used:
            report.warn(node.line, "unused-variable", f"nothing reads {quote('let.' + name)}", "use it, or remove it")
    return document


class _Expander:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.used: set[str] = set()
        self.sources: dict[str, str | None] = {}
        """None for a definition that has a mistake, which is reported once, at its own line."""
        self.added_characters = 0

    def define(self, name: str, node: YamlNode) -> YamlNode:
        node = self.expand(node, _EXPRESSION) if isinstance(node.value, str) else node
        self.sources[name] = None
        if not node.broken and node.value is not None and not isinstance(node.value, list | dict):
            source = expression_source(node)
            try:
                compile_expression(source, with_result=True)
            except CompileError:
                return node
            self.sources[name] = f"({source}\n)" if "//" in source else f"({source.strip()})"
        return node

    def rewrite(self, node: YamlNode, place: Any) -> YamlNode:
        """A copy, since an alias may share the node with a place that holds no expression."""
        if place is None:
            return node
        if isinstance(node.value, list):
            return replace(node, value=[self.rewrite(item, place) for item in node.value])
        if isinstance(node.value, dict) and isinstance(place, dict):
            other = place.get(_ANY_KEY)
            return replace(node, value={key: self.rewrite(v, place.get(key, other)) for key, v in node.value.items()})
        return self.expand(node, place) if isinstance(node.value, str) and isinstance(place, str) else node

    def expand(self, node: YamlNode, kind: str) -> YamlNode:
        if "let." not in node.text or node.broken or len(node.text) > MAX_CHARACTERS:
            return node
        uses = list(_uses(node.text, in_template=kind == _TEMPLATE))
        sources = [self.source_of(use["name"], node.line) for use in uses]
        if None in sources:
            return replace(node, broken=True)
        self.added_characters += sum(len(source or "") for source in sources)
        if self.added_characters > MAX_FILE_BYTES:
            message = f"written out, the uses of `let` pass the limit of {MAX_FILE_BYTES:,} characters"
            raise self.report.fatal(node.line, "too-large", message, "move long lists to `vars`")
        text = node.text
        for use, source in zip(reversed(uses), reversed(sources), strict=True):
            text = f"{text[: use.start()]}{source}{text[use.end() :]}"
        return replace(node, value=text, text=text)

    def source_of(self, name: str, line: int) -> str | None:
        self.used.add(name)
        if name not in self.sources:
            fix = respell(name, self.sources, "define it under `let`, above any definition that uses it")
            self.report.error(line, "unknown-variable", f"nothing is defined as {quote('let.' + name)}", fix)
        return self.sources.get(name)


def _uses(text: str, *, in_template: bool) -> Iterator[re.Match[str]]:
    position = depth = 0
    while token := (_OPENING if in_template and not depth else _TOKEN).search(text, position):
        position = token.end()
        depth += {"${": 1, "{": 1, "}": -1}.get(token[0], 0)
        if token.lastgroup == "name":
            yield token
