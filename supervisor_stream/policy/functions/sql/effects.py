"""Whether a query is known to change nothing.

The tokens and the tree must both pass. The tokens show what the parser may have taken for an alias
(`SELECT 1 DELETE FROM t`) or renamed; the tree shows what each word is for.
"""

from itertools import pairwise

from sqlglot import exp

from supervisor_stream.policy.functions.sql.dialects import Dialect, listed
from supervisor_stream.policy.functions.sql.lexer import Token
from supervisor_stream.policy.functions.sql.parser import Tree

_WRITING_PAIRS = frozenset(
    {
        ("DELETE", "FROM"),
        ("FOR", "UPDATE"),
        ("FOR", "SHARE"),
        ("KEY", "UPDATE"),
        ("KEY", "SHARE"),
        ("LOCK", "IN"),
        ("PROCEDURE", "ANALYSE"),
        ("AS", "PROCEDURE"),
    }
)
_WRITING_KEYS = {
    "mysql": frozenset({":="}),
    "tsql": frozenset(
        {"HOLDLOCK", "PAGLOCK", "REPEATABLEREAD", "SERIALIZABLE", "TABLOCK", "TABLOCKX", "UPDLOCK", "XLOCK"}
    ),
}
_BUILT_IN_SCHEMAS = {
    "postgres": frozenset({"PG_CATALOG"}),
    "bigquery": frozenset({"SAFE"}),
}
_SEQUENCE_STEPS = frozenset({"NEXTVAL"})
_OPERATORS = (exp.Binary, exp.Unary, exp.Predicate, exp.Func)


def plainly_writes(tokens: list[Token], dialect: Dialect) -> bool:
    """Whether the tokens alone show a write, a lock or an assignment."""
    keys = [token.key for token in tokens]
    # PostgreSQL lets `x.f` stand for `f(x)`; Snowflake and MariaDB step a sequence with `s.nextval`.
    called_by_dot = listed("postgres-effects") if dialect.name == "postgres" else _SEQUENCE_STEPS
    return (
        "INTO" in keys
        or not _WRITING_KEYS.get(dialect.name, frozenset()).isdisjoint(keys)
        or not _WRITING_PAIRS.isdisjoint(pairwise(keys))
        or ("NEXT", "VALUE", "FOR") in zip(keys, keys[1:], keys[2:], strict=False)
        or any(dot.key == "." and bare(token) in called_by_dot for dot, token in pairwise(tokens))
    )


def bare(token: Token) -> str:
    return token.key or token.text.strip("\"'`[]").upper()


def harmless_tree(tree: Tree, dialect: Dialect) -> bool:
    return isinstance(tree.root, exp.Query | exp.Values) and all(_harmless(node, dialect) for node in tree.nodes)


def _harmless(node: exp.Expr, dialect: Dialect) -> bool:
    is_table = isinstance(node, exp.Table) or node.arg_key == "field"  # The second is `x IN table`.
    if is_table and dialect.name == "sqlite" and node.name.upper().startswith("PRAGMA_"):
        return node.name.upper() in listed("sqlite")
    if dialect.name == "tsql" and isinstance(node.parent, exp.Select) and node.arg_key == "expressions":
        assigned = node.args.get("alias") or (node.this if isinstance(node, exp.EQ) else None)
        if isinstance(assigned, exp.Parameter):
            return False
    if isinstance(node, exp.TableAlias) and not node.this and isinstance(node.parent, exp.Table):
        return isinstance(node.parent.this, exp.Func)  # Otherwise it is `FROM rows(a)`: a call, taken for a table.
    if isinstance(node, _OPERATORS):
        return not isinstance(node, exp.NextValueFor)
    return type(node).__name__.upper() in listed("nodes")


def calls_only_harmless(tokens: list[Token], dialect: Dialect, tree: Tree | None) -> bool:
    """Every name before a `(` must be a harmless function, a keyword, or an alias with its columns."""
    aliases, calls = _roles(tree)
    for index, (token, following) in enumerate(pairwise(tokens)):
        if following.key != "(" or token.kind not in ("word", "name", "string") or index in aliases:
            continue
        before = tokens[index - 1].key if index else ""
        inside = tokens[index + 2].key if index + 2 < len(tokens) else ""
        if before == ".":
            known = _qualified_built_in(tokens, index, dialect)
        elif before == "::":  # A type's size, except in T-SQL, where it is a method.
            known = dialect.name != "tsql" or _qualified_built_in(tokens, index, dialect)
        else:
            known = (
                token.key in listed(dialect.name)
                or token.key in listed("reserved")
                or (_is_keyword(token.key, dialect) and index not in calls)
                or (dialect.name, token.key, inside) == ("postgres", "OPERATOR", "PG_CATALOG")
                or (dialect.name, inside) == ("tsql", "NOLOCK")
            )
        if not known and _name_ending_at(tokens, index, dialect) not in dialect.own_functions:
            return False
    return True


def _name_ending_at(tokens: list[Token], index: int, dialect: Dialect) -> str:
    """With all that qualifies it, since `other.tax` is not `tax`."""
    start = index
    while start >= 2 and tokens[start - 1].key == "." and index - start < 6:
        start -= 2
    if start and tokens[start - 1].key in (".", "::"):
        return ""
    return ".".join(_folded(token, dialect) for token in tokens[start : index + 1 : 2])


def _folded(token: Token, dialect: Dialect) -> str:
    """Empty for a quoted name that the bare word does not stand for."""
    if token.kind == "word":
        return token.key if token.text.isascii() else ""
    name = token.text[1:-1]
    same = {"postgres": name.lower(), "snowflake": name.upper()}.get(dialect.name, name)
    is_whole = dialect.name == "bigquery" or "." not in name
    return name.upper() if token.kind == "name" and name.isascii() and name == same and is_whole else ""


def _is_keyword(key: str, dialect: Dialect) -> bool:
    # sqlglot reads these as syntax in every dialect, but in PostgreSQL they could only be somebody's function.
    return key in listed("keywords") and not (dialect.name == "postgres" and key in ("QUALIFY", "REGEXP", "RLIKE"))


def _qualified_built_in(tokens: list[Token], index: int, dialect: Dialect) -> bool:
    parts = [tokens[index].key]
    while index >= 2 and tokens[index - 1].key in (".", "::") and len(parts) < 4:
        index -= 2
        parts.insert(0, tokens[index].key)
    if len(parts) > 1 and parts[0] in _BUILT_IN_SCHEMAS.get(dialect.name, ()):
        del parts[0]
    elif len(parts) == 1:
        return False
    return ".".join(parts) in listed(dialect.name)


def _roles(tree: Tree | None) -> tuple[set[int], set[int]]:
    """The indexes of the tokens that the tree shows to be aliases, and of those that it shows to be calls."""
    aliases: set[int] = set()
    calls: set[int] = set()
    if tree is not None:
        indexes = {offset: index for index, offset in enumerate(tree.offsets)}
        for node in tree.nodes:
            if isinstance(node, exp.TableAlias) and node.columns and isinstance(node.this, exp.Identifier):
                aliases.add(indexes.get(node.this.meta.get("start", -1), -1))
            elif isinstance(node, exp.Func):
                calls.add(indexes.get(node.meta.get("start", -1), -1))
    return aliases, calls
