"""The dialects: how each one quotes and comments, and which of its functions are harmless."""

import re
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from supervisor_stream.policy.cel.display import excerpt
from supervisor_stream.policy.cel.values import a_kind, type_name
from supervisor_stream.policy.scope import ExpressionError


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    name: str
    tokens: re.Pattern[str]
    other_tokens: re.Pattern[str] | None = None
    """How the server reads the text when its setting for backslashes is not the default."""
    nests_comments: bool = False
    own_functions: frozenset[str] = frozenset()
    """Those that the policy calls harmless, in upper case."""


def _quoted(quote: str, *, backslash: bool = False) -> str:
    if backslash:
        return rf"{quote}(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}"
    return rf"{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}"


def _tokens(
    *, string: str, name: str, comment: str = "--", word: str = r"[^\W\d][\w$]*+", **special: str
) -> re.Pattern[str]:
    """One group for each kind of token. Every repeat is possessive or ends the match, so nothing backtracks."""
    groups = {
        "space": r"[ \t\r\n\f]++",
        "line_comment": rf"(?:{comment})[^\n]*+",
        "block_comment": r"/\*",
        "string": string,
        "name": name,
        **special,
        "word": word,
        "number": r"0[xX][0-9a-fA-F]++|0b[01]++|(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+",
        "symbol": r"::|:=|->>|[-+*/%=<>!~^&|?:;,.()\[\]{}@#$]",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in groups.items()), re.DOTALL)


_SINGLE, _DOUBLE, _BACKTICK = "'", '"', "`"


def _postgres(*, backslash: bool) -> re.Pattern[str]:
    return _tokens(
        string=rf"[eE]{_quoted(_SINGLE, backslash=True)}|(?:[nNbBxX]|[uU]&)?{_quoted(_SINGLE, backslash=backslash)}",
        name=_quoted(_DOUBLE),
        dollar_quote=r"\$(?:[^\W\d]\w*+)?\$",
        parameter=r"\$[0-9]++",
        # Built-in operators that sqlglot lacks: for networks, geometry and text patterns.
        operator=r"<<=|>>=|<<\||\|>>|&<\||\|&>|~<=~|~>=~|~<~|~>~|\?-\||\?\|\||\?#|~=|\^@",
        unsupported=r'[uU]&"|\$',
    )


def _mysql(*, backslash: bool) -> re.Pattern[str]:
    return _tokens(
        string=rf"[nNbBxX]?{_quoted(_SINGLE, backslash=backslash)}|{_quoted(_DOUBLE, backslash=backslash)}",
        name=_quoted(_BACKTICK),
        comment=r"#|--(?=[\x00-\x20\x7f]|\Z)",
        unsupported=r"\$\w*+\$",
        word=r"(?:[^\W\d]|\$|(?!0[xb])[0-9]++(?![eE][-+0-9])[^\W\d])[\w$]*+",
    )


_SQLITE = _tokens(
    string=rf"[xX]?{_quoted(_SINGLE)}",
    name=rf"{_quoted(_DOUBLE)}|{_quoted(_BACKTICK)}|\[[^\]]*+\]",
    # A Tcl variable, `$a(...)`, runs to its closing bracket whatever quotes are inside.
    unsupported=r"[$@:#][\w$]*+(?:\(|::)|\[",
    parameter=r"[$@:#][\w$]++|\?[0-9]*+",
)
_TSQL = _tokens(
    string=rf"[nN]?{_quoted(_SINGLE)}",
    name=rf"{_quoted(_DOUBLE)}|\[(?:[^\]]++|\]\])*+\]",
    unsupported=r"\[",
    word=r"(?:[^\W\d]|[@#])[\w$@#]*+",
)
_SNOWFLAKE = _tokens(
    string=rf"[xX]?{_quoted(_SINGLE, backslash=True)}",
    name=_quoted(_DOUBLE),
    comment="--|//",
    dollar_quote=r"\$\$",
    # In a stage's path, these may or may not start a comment.
    unsupported=r"@[^\s@]*?(?:--|//|/\*)",
)
_BIGQUERY = _tokens(
    string="(?:[rR][bB]?|[bB][rR]?)?(?:{})".format(
        "|".join(
            rf"{q}{q}{q}(?:[^{q}\\]++|\\.|{q}(?!{q}{q}))*+{q}{q}{q}|(?!{q}{q}{q}){q}(?:[^{q}\\\n]++|\\.)*+{q}"
            for q in (_SINGLE, _DOUBLE)
        )
    ),
    name=r"`[^`\\]*+`(?!`)",
    comment="--|#",
    # A project's name may have a part such as `-12ab`.
    word=r"(?:[^\W\d]|(?<=\w-)[0-9]++(?![eE][-+0-9])[^\W\d])\w*+",
)

_DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("bigquery", _BIGQUERY),
        Dialect("mysql", _mysql(backslash=True), _mysql(backslash=False)),
        Dialect("postgres", _postgres(backslash=False), _postgres(backslash=True), nests_comments=True),
        Dialect("snowflake", _SNOWFLAKE),
        Dialect("sqlite", _SQLITE),
        Dialect("tsql", _TSQL, nests_comments=True),
    )
}
_SPELLINGS = {
    "googlesql": "bigquery",
    "mariadb": "mysql",
    "mssql": "tsql",
    "pg": "postgres",
    "postgresql": "postgres",
    "sqlite3": "sqlite",
    "sqlserver": "tsql",
    "transactsql": "tsql",
}


def dialect_named(name: Any) -> Dialect:
    if not isinstance(name, str):
        raise ExpressionError(f"sql() needs the dialect's name as a string, not {a_kind(type_name(name))}")
    plain = re.sub("[ _-]", "", name[:40].lower())
    if (dialect := _DIALECTS.get(_SPELLINGS.get(plain, plain))) is None:
        raise ExpressionError(f"sql() has no dialect {excerpt(name)}; use one of {', '.join(_DIALECTS)}")
    return dialect


def check_dialect(name: Any) -> str | None:
    try:
        dialect_named(name)
    except ExpressionError as problem:
        return str(problem)
    return None


_FUNCTION_NAME = re.compile(r"[\w$-]+(?:\.[\w$-]+){0,2}", re.ASCII)


def check_functions(names: Any) -> str | None:
    if isinstance(names, list) and all(isinstance(name, str) and _FUNCTION_NAME.fullmatch(name) for name in names):
        return None
    return "sql() needs its functions as a list of names, such as ['net_price', 'billing.tax']"


@lru_cache(256)
def with_functions(dialect: Dialect, names: tuple[str, ...]) -> Dialect:
    return replace(dialect, own_functions=frozenset(map(str.upper, names)))


@cache
def listed(name: str) -> frozenset[str]:
    """The words of `builtins/NAME.txt`, in upper case."""
    text = (files(__package__) / "builtins" / f"{name}.txt").read_text(encoding="ascii")
    return frozenset(word for line in text.upper().splitlines() for word in line.partition("#")[0].split())
