"""Text with `${expression}` in it, for reasons."""

import re
from dataclasses import dataclass
from functools import lru_cache

from supervisor_stream.policy.cel.display import readable
from supervisor_stream.policy.cel.errors import CompileError
from supervisor_stream.policy.cel.expression import Expression, compile_expression
from supervisor_stream.policy.cel.parser import MAX_CHARACTERS
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.text import shorten

MAX_RENDERED_CHARACTERS = 1000
_MAX_VALUE_CHARACTERS = 300
"""So that one long argument does not push the rest of the sentence out."""

# A brace, or a whole string literal (raw, then ordinary), inside which braces do not count.
_TOKEN = re.compile(r"""[{}]|[rR]('''|\"\"\"|'|").*?\1|('''|\"\"\"|'|")(?:\\.|[^\\])*?\2|['"]""", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Template:
    """Implements `policy.model.Template`."""

    parts: tuple[str | Expression, ...]

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(part for part in self.parts if isinstance(part, Expression))

    def render(self, scope: Scope) -> str:
        text = "".join([part if isinstance(part, str) else _show(part, scope) for part in self.parts])
        return shorten(text, MAX_RENDERED_CHARACTERS)


def _show(expression: Expression, scope: Scope) -> str:
    try:
        return readable(expression.evaluate(scope), _MAX_VALUE_CHARACTERS, scope.spend)
    except ExpressionError:
        return "${" + expression.source + "}"


@lru_cache(maxsize=8192)
def compile_template(text: str) -> Template:
    """Raises `CompileError`."""
    if len(text) > MAX_CHARACTERS:
        raise CompileError(f"the text has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}", "shorten it")
    parts: list[str | Expression] = []
    at = 0
    while (start := text.find("${", at)) >= 0:
        end = _closing_brace(text, start)
        parts += [text[at:start], compile_expression(text[start + 2 : end])]
        at = end + 1
    return Template(tuple(part for part in [*parts, text[at:]] if part))


def _closing_brace(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):
            raise CompileError(f"a quote in `{shorten(text[start:], 40)}` is never closed", "close it before the `}`")
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    raise CompileError(f"`{shorten(text[start:], 40)}` is never closed", "end it with `}`")
