"""`sql(text, dialect, functions)`: what a piece of SQL would do.

`lexer` decides what is code, as the database would. `statements` reads each statement's kind, `parser`
has sqlglot build its tree, `effects` allows only what is known to be harmless, and `facts` reads the rest.
A field that cannot be known is left out of the result, so that a rule which asks for it fails.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from supervisor_stream.policy.cel.display import require_text
from supervisor_stream.policy.functions.sql.dialects import (
    Dialect,
    check_dialect,
    check_functions,
    dialect_named,
    with_functions,
)
from supervisor_stream.policy.functions.sql.lexer import MAX_TOKENS, Script, UnreadableSql, lex
from supervisor_stream.policy.scope import ExpressionError, Scope

__all__ = ["SQL_FIELDS", "check_dialect", "check_functions", "sql"]

SQL_FIELDS = frozenset({"read_only", "kinds", "tables", "qualified_tables", "has_where", "limit"})
MAX_LENGTH = 65_536

_STEPS_TO_LEX_A_TOKEN = 8
_STEPS_TO_PARSE_A_TOKEN = 24
_STEPS_PER_STATEMENT = 400
_STEPS_PER_TURN = 12
_CACHED_LENGTH = 2_000
_CACHED_TEXTS = 256

T = TypeVar("T")


def sql(scope: Scope, value: Any, dialect_name: Any, functions: Any = ()) -> dict[str, Any]:
    text, dialect = require_text("sql", value), dialect_named(dialect_name)
    if functions != ():
        scope.spend(2 * len(functions) if isinstance(functions, list) else 0)
        if problem := check_functions(functions):
            raise ExpressionError(problem)
        dialect = with_functions(dialect, tuple(functions))
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"sql() was given {len(text):,} characters, over the limit of {MAX_LENGTH:,}")
    scope.spend(12 + len(text) // 1000)
    key = ("sql", dialect.name, dialect.own_functions, text)
    if key not in scope.calls:
        scope.calls[key] = _read(scope, text, dialect)
    if isinstance(facts := scope.calls[key], str):
        raise ExpressionError(f"sql() cannot read this as {dialect.name}: {facts}")
    scope.spend(len(facts.get("tables", ())) // 16)
    return {name: list(fact) if isinstance(fact, list) else fact for name, fact in facts.items()}


def _read(scope: Scope, text: str, dialect: Dialect) -> dict[str, Any] | str:
    """The facts, or why there are none."""
    scope.spend(10 + len(text))
    try:
        script = _script(text, dialect)
    except UnreadableSql as problem:
        scope.spend(_STEPS_TO_LEX_A_TOKEN * min(len(text), MAX_TOKENS))
        return str(problem)
    scope.spend(_STEPS_TO_LEX_A_TOKEN * script.size)
    scope.spend(sum(_STEPS_PER_STATEMENT + _STEPS_TO_PARSE_A_TOKEN * len(tokens) for tokens in script.statements))
    facts, turns = _description(text, dialect)
    scope.spend(_STEPS_PER_TURN * turns)
    return facts


def _remembered(read: Callable[[str, Dialect], T]) -> Callable[[str, Dialect], T]:
    """Agents repeat their queries. Steps are spent outside this cache, so it never changes a verdict."""
    cached, latest = lru_cache(_CACHED_TEXTS)(read), lru_cache(1)(read)
    return lambda text, dialect: (cached if len(text) <= _CACHED_LENGTH else latest)(text, dialect)


@_remembered
def _script(text: str, dialect: Dialect) -> Script:
    return lex(text, dialect)


@_remembered
def _description(text: str, dialect: Dialect) -> tuple[dict[str, Any] | str, int]:
    """With the parser turns that it took."""
    # Importing sqlglot is slow, and most policies have no SQL.
    from supervisor_stream.policy.functions.sql.parser import Effort
    from supervisor_stream.policy.functions.sql.statements import describe

    effort = Effort()
    try:
        return describe(_script(text, dialect), dialect, effort), effort.turns
    except UnreadableSql as problem:
        return str(problem), effort.turns
