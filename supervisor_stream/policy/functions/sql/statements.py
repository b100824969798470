"""Reads each statement of a script, and joins the answers into the map that `sql()` returns."""

import itertools
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from sqlglot import exp

from supervisor_stream.policy.functions.sql import effects, facts
from supervisor_stream.policy.functions.sql.dialects import Dialect, listed
from supervisor_stream.policy.functions.sql.lexer import OverLimit, Script, Token, UnreadableSql
from supervisor_stream.policy.functions.sql.parser import Effort, Tree, parse

_QUERY_STARTS = frozenset({"SELECT", "WITH", "VALUES", "TABLE", "FROM", "("})
_CHANGES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE"})
# The statements whose tables sqlglot can be trusted to find.
_PARSED = _CHANGES | {"ALTER", "CREATE", "DROP", "TRUNCATE"}
_EXPLAINABLE = _QUERY_STARTS | _CHANGES | {"REPLACE"}
_EXPLAIN_OPTIONS = frozenset(
    {"ANALYZE", "ANALYSE", "VERBOSE", "EXTENDED", "PARTITIONS", "QUERY", "PLAN", "USING", "FORMAT", "="}
    | {"JSON", "TEXT", "TABULAR", "TRADITIONAL", "TREE"}
)
_SIDE_CHANGES = {
    ("DO", "UPDATE"): "update",
    ("THEN", "INSERT"): "insert",
    ("THEN", "UPDATE"): "update",
    ("THEN", "DELETE"): "delete",
    ("OR", "REPLACE"): "replace",
    ("INSERT", "OVERWRITE"): "replace",
}
_SYNONYMS = {"EXEC": "execute", "DESC": "describe", "ANALYSE": "analyze"}
_EXPLAINS = frozenset({"mysql", "postgres", "snowflake", "sqlite"})
_SHOWS = frozenset({"mysql", "postgres", "snowflake"})
_DESCRIBES = frozenset({"mysql", "snowflake"})


@dataclass(frozen=True, slots=True)
class _Statement:
    kinds: tuple[str, ...]
    read_only: bool = False
    understood: bool = False
    """Whether `has_where` and `limit` are known."""
    tables: list[facts.TableName] | None = None
    has_where: bool = False
    limit: int | None = None


def describe(script: Script, dialect: Dialect, effort: Effort) -> dict[str, Any]:
    if any(token.kind == "executable" for tokens in script.statements for token in tokens):
        return {"read_only": False}
    statements: list[_Statement] = []
    for tokens in script.statements:
        try:
            statements.append(_read(tokens, dialect, effort))
        except UnreadableSql as problem:
            # The body of a routine or block has semicolons, and its pieces are not statements.
            if isinstance(problem, OverLimit) or all(earlier.read_only for earlier in statements):
                raise
            return {"read_only": False}
    result: dict[str, Any] = {
        "read_only": len(statements) == 1 and statements[0].read_only,
        "kinds": list(dict.fromkeys(kind for statement in statements for kind in statement.kinds)),
    }
    if all(statement.tables is not None for statement in statements):
        names = {name for statement in statements for name in statement.tables or ()}
        result["qualified_tables"] = sorted({".".join(name) for name in names})
        # A rule about `users` must also see `public.users`, and one that allows `users` must not allow `other.users`.
        result["tables"] = sorted({".".join(name[start:]) for name in names for start in range(len(name))})
    if all(statement.understood for statement in statements):
        limits = [statement.limit for statement in statements if statement.limit is not None]
        result["has_where"] = all(statement.has_where for statement in statements)
        result["limit"] = max(limits) if len(limits) == len(statements) else None
    return result


def _read(tokens: list[Token], dialect: Dialect, effort: Effort) -> _Statement:
    first = tokens[0].key
    if first in ("EXPLAIN", "DESC", "DESCRIBE"):
        explained = _explained(tokens)
        # In MySQL the three words are one, and what follows decides. In Snowflake, `DESC TABLE t` is not a query.
        is_statement = len(explained) < len(tokens) - 1 or (bool(explained) and explained[0].key in _EXPLAINABLE)
        explains = is_statement if dialect.name == "mysql" else first == "EXPLAIN"
        if not explains:
            return _inspection("describe", tokens, dialect, exists=dialect.name in _DESCRIBES)
        inner = _read_plain(explained, dialect, effort) if explained else _Statement(())
        return replace(inner, kinds=("explain", *inner.kinds), read_only=inner.read_only and dialect.name in _EXPLAINS)
    if first == "SHOW":
        return _inspection("show", tokens, dialect, exists=dialect.name in _SHOWS)
    if first == "PRAGMA" and dialect.name == "sqlite" and _pragma_reads(tokens[1:]):
        return _Statement(("pragma",), read_only=True, understood=True, tables=[])
    return _read_plain(tokens, dialect, effort)


def _explained(tokens: list[Token]) -> list[Token]:
    keys = [token.key for token in tokens]
    start = 1
    if keys[1:2] == ["("] and ")" in keys and keys[2] not in _QUERY_STARTS:
        start = keys.index(")") + 1
    while start < len(keys) and keys[start] in _EXPLAIN_OPTIONS:
        start += 1
    return tokens[start:]


def _inspection(kind: str, tokens: list[Token], dialect: Dialect, *, exists: bool) -> _Statement:
    """SHOW and DESCRIBE read no table's rows, unless MySQL's `SHOW ... WHERE` has a subquery."""
    keys = [token.key for token in tokens]
    simple = exists and len(tokens) > 1 and "SELECT" not in keys and "TABLE" not in keys[3:]
    if simple and not effects.plainly_writes(tokens, dialect) and effects.calls_only_harmless(tokens, dialect, None):
        return _Statement((kind,), read_only=True, understood=True, tables=[])
    return _Statement((kind,))


def _pragma_reads(tokens: list[Token]) -> bool:
    keys = [token.key for token in tokens]
    name, *argument = (keys[2:] if keys[1:2] == ["."] else keys) or [""]
    if f"PRAGMA_{name}" in listed("sqlite"):
        return not argument or (len(argument) == 3 and argument[::2] == ["(", ")"])
    return not argument and name in listed("sqlite-settings")


def _read_plain(tokens: list[Token], dialect: Dialect, effort: Effort) -> _Statement:
    first = tokens[0].key
    is_query = first in _QUERY_STARTS
    if not is_query and first not in listed("statements"):
        raise UnreadableSql(f"line {tokens[0].line} does not start with a known statement")
    unmarked = _unmarked_statements(tokens) if dialect.name == "tsql" else []
    kind = "select" if is_query else _kind(first)
    opaque = _Statement(
        tuple(dict.fromkeys([kind, *map(_kind, unmarked), *_changes_named(tokens), *_side_changes(tokens)]))
    )
    if not is_query and first not in _PARSED:
        return opaque
    writes = not is_query or len(opaque.kinds) > 1 or effects.plainly_writes(tokens, dialect)
    try:
        tree = parse(tokens, dialect, effort)
    except UnreadableSql as problem:
        if writes and not isinstance(problem, OverLimit):
            return opaque
        raise
    changes = [node.key for node in tree.nodes if isinstance(node, facts.WRITES)]
    if not _complete(tree, tokens) or sorted(map(_kind, unmarked)) not in ([], _expected(kind, changes)):
        return opaque
    if is_query and not isinstance(tree.root, (exp.Query, exp.Values, *facts.WRITES)):
        raise UnreadableSql(f"the statement on line {tokens[0].line} is not a query")
    if any(isinstance(node, exp.Into) for node in tree.nodes):
        changes.append("select_into")
    return _Statement(
        kinds=tuple(
            dict.fromkeys(
                [tree.root.key if isinstance(tree.root, facts.WRITES) else kind, *changes, *_side_changes(tokens)]
            )
        ),
        read_only=is_query
        and not unmarked
        and not effects.plainly_writes(tokens, dialect)
        and effects.harmless_tree(tree, dialect)
        and effects.calls_only_harmless(tokens, dialect, tree),
        understood=True,
        tables=None if _runs_text(tokens) else facts.tables(tree, dialect),
        has_where=facts.has_where(tree),
        limit=facts.limit(tree, dialect),
    )


def _kind(key: str) -> str:
    return _SYNONYMS.get(key, key.lower())


def _changes_named(tokens: list[Token]) -> list[str]:
    """For a statement with no tree: the changes that it seems to hold."""
    pairs = itertools.pairwise(tokens)
    return [_kind(token.key) for before, token in pairs if token.key in _CHANGES and before.key in ("(", ")", "BEGIN")]


def _side_changes(tokens: list[Token]) -> list[str]:
    """What an upsert, a MERGE or an OR REPLACE also does, so that allowing `insert` allows nothing more."""
    keys = [token.key for token in tokens]
    # In `a OR replace(...)` it is the function.
    triples = zip(keys, keys[1:], [*keys[2:], ""], strict=False)
    found = [_SIDE_CHANGES[a, b] for a, b, c in triples if (a, b) in _SIDE_CHANGES and (b, c) != ("REPLACE", "(")]
    return found + ["update"] * (("DUPLICATE", "KEY", "UPDATE") in zip(keys, keys[1:], keys[2:], strict=False))


def _runs_text(tokens: list[Token]) -> bool:
    return any(after.key == "(" and effects.bare(token) in listed("text-queries") for token, after in pairwise(tokens))


def _unmarked_statements(tokens: list[Token]) -> list[str]:
    """T-SQL needs no semicolon, so each of its reserved statement words may start a statement."""
    return [token.key for token in tokens if token.key in listed("tsql-statements")] + [
        "SET" for _ in range(_sets_without_update(tokens))
    ]


def _sets_without_update(tokens: list[Token]) -> int:
    keys = [token.key for token in tokens]
    return keys.count("SET") - keys.count("UPDATE")


def _expected(kind: str, changes: list[str]) -> list[str]:
    return sorted(changes if kind == "select" or kind in changes else [kind, *changes])


def _complete(tree: Tree, tokens: list[Token]) -> bool:
    """Whether the tree accounts for the whole statement. sqlglot keeps what it cannot parse as plain text."""
    selects = sum(isinstance(node, exp.Select) for node in tree.nodes)
    return selects >= sum(token.key == "SELECT" for token in tokens) and not any(
        isinstance(node, exp.Command) or (isinstance(node, exp.Create) and node.kind not in ("TABLE", "VIEW", "INDEX"))
        for node in tree.nodes
    )
