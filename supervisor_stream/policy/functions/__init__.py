"""The functions that policy expressions call.

Each one is pure, pays for its work in steps before doing it, and raises only `ExpressionError`.
Where two programs could read an input differently, the function fails rather than pick a reading.
A new one is its code and its row in `FUNCTIONS`, which is all that the compiler and `check` know of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from supervisor_stream.policy.cel.display import require_text
from supervisor_stream.policy.functions import local_time, paths
from supervisor_stream.policy.functions.emails import emails
from supervisor_stream.policy.functions.json_text import read_json
from supervisor_stream.policy.functions.links import links
from supervisor_stream.policy.functions.lists import extreme, pairs, total
from supervisor_stream.policy.functions.mentions import comparable, is_mentioned, mentions
from supervisor_stream.policy.functions.pii import KINDS, find_keys, masked, may_hold_key, pii
from supervisor_stream.policy.functions.shell import shell
from supervisor_stream.policy.functions.sql import SQL_FIELDS, check_dialect, check_functions, sql
from supervisor_stream.policy.functions.url import URL_FIELDS, url
from supervisor_stream.policy.scope import Scope

__all__ = ["FUNCTIONS", "Function", "Spelling", "comparable", "find_keys", "is_mentioned", "masked", "may_hold_key"]

Spelling = Literal["host", "lower case"] | tuple[str, ...]
"""What a piece of text can be: a host name, anything in lower case, or one of these words."""


def _any_constant(position: int, value: Any) -> str | None:
    return None


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    arity: int
    call: Callable[..., Any]
    """Called as `call(scope, *values)`. The result may be cached, so callers must not change it."""
    returns: str | None
    """The `type_name` of the result, or None if that depends on the input."""
    fields: frozenset[str] = frozenset()
    """The keys of the map it returns, or of each item of the list."""
    check_constant: Callable[[int, Any], str | None] = _any_constant
    """Given an argument's position (from 0) and its constant value, what is wrong with it, if anything."""
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    """By path in the result, such as `.host` or `[].domain`. `check` warns of a comparison with any other text."""
    reads_scope: bool = False
    """Whether the result depends on more than the arguments. If not, a call with constants is made only once."""
    usage: str | None = None
    """The fix for a call with the wrong number of arguments."""
    optional: int = 0
    """How many more arguments than `arity` it can take."""


def _scopes_of(scope: Scope, agent: Any) -> list[str]:
    name = require_text("scopes_of", agent)
    scope.spend(10 + len(name) // 10)
    return scope.scopes_of(name)


def _check_sql(position: int, value: Any) -> str | None:
    if position == 0:
        return None if isinstance(value, str) else "sql() needs a string"
    return check_dialect(value) if position == 1 else check_functions(value)


def _needs(kind: type, problem: str) -> Callable[[int, Any], str | None]:
    return lambda _, value: None if isinstance(value, kind) else problem


_ONE_LIST = "put the values in one list, such as `[a, b]`"

FUNCTIONS: dict[str, Function] = {
    function.name: function
    for function in (
        Function(
            "sql",
            2,
            sql,
            "map",
            SQL_FIELDS,
            _check_sql,
            spellings=dict.fromkeys((".kinds[]", ".tables[]", ".qualified_tables[]"), "lower case"),
            usage="write `sql(args.query, 'postgres')`, with your dialect",
            optional=1,
        ),
        Function(
            "emails",
            1,
            emails,
            "list",
            frozenset({"address", "domain"}),
            spellings={"[].address": "lower case", "[].domain": "host"},
        ),
        Function("pii", 1, pii, "list", spellings={"[]": KINDS}),
        Function(
            "url",
            1,
            url,
            "map",
            URL_FIELDS,
            _needs(str, "url() needs a string"),
            spellings={".scheme": "lower case", ".host": "host"},
        ),
        Function("links", 1, links, "list", URL_FIELDS, spellings={"[].scheme": "lower case", "[].host": "host"}),
        Function(
            "under",
            2,
            paths.under,
            "bool",
            check_constant=paths.check_constant,
            usage="write `under(args.path, '/srv/app')`, with a working directory after it if paths may be relative",
            optional=1,
        ),
        Function("shell", 1, shell, "map", frozenset({"commands"}), _needs(str, "shell() needs a string")),
        Function("json", 1, read_json, None, check_constant=_needs(str, "json() needs a string")),
        Function("max", 1, extreme(max), None, check_constant=_needs(list, "max() needs a list"), usage=_ONE_LIST),
        Function("min", 1, extreme(min), None, check_constant=_needs(list, "min() needs a list"), usage=_ONE_LIST),
        Function("zip", 2, pairs, "list", check_constant=_needs(list, "zip() needs two lists")),
        Function("mentions", 2, mentions, "bool"),
        Function("local_time", 2, local_time.local_time, "timestamp", check_constant=local_time.check_constant),
        Function("sum", 1, total, "number", check_constant=_needs(list, "sum() needs a list of numbers")),
        Function(
            "scopes_of",
            1,
            _scopes_of,
            "list",
            check_constant=_needs(str, "scopes_of() needs a string"),
            reads_scope=True,
        ),
    )
}
