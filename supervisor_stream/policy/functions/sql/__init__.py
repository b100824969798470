"""`sql(text, dialect)`: what a piece of SQL would do."""

from typing import Any

from supervisor_stream.policy.scope import ExpressionError, Scope


def check_dialect(name: Any) -> str | None:
    return None if isinstance(name, str) else "sql() needs the dialect's name as a string"


def sql(scope: Scope, text: Any, dialect: Any) -> dict[str, Any]:
    raise ExpressionError("sql() cannot parse yet")
