"""The tables, WHERE clauses and row limit of a parsed statement. Each errs on the side that makes a rule object."""

from sqlglot import exp

from supervisor_stream.policy.functions.sql.dialects import Dialect
from supervisor_stream.policy.functions.sql.parser import HIDDEN_TEXT, Tree

WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)

_ALWAYS_RECURSIVE = frozenset({"snowflake", "sqlite", "tsql"})
_CALLS = (exp.Anonymous, exp.Dot, exp.Window)
_MAX_LIMIT_DIGITS = 20

TableName = tuple[str, ...]


def tables(tree: Tree, dialect: Dialect) -> list[TableName] | None:
    """None if a table's name is computed or a wildcard."""
    found: list[TableName] = []
    visible: dict[int, frozenset[str]] = {id(tree.root): frozenset()}
    for node in tree.nodes:  # Parents come first.
        ctes = visible.get(id(node), frozenset())
        _pass_down(node, ctes, visible, dialect)
        parts = _name_parts(node)
        if parts is None or any(HIDDEN_TEXT in part.name or "*" in part.name for part in parts):
            return None
        if len(parts) == 1 and _cte_key(parts[0], dialect) in ctes and not _is_target(node):
            continue
        if parts and not (dialect.name == "mysql" and len(parts) == 1 and _is_dual(parts[0])):
            found.append(tuple(part.name.strip().lower() for part in parts))
    return found


def _name_parts(node: exp.Expr) -> list[exp.Expr] | None:
    if isinstance(node, exp.In) and (field := node.args.get("field")) is not None:  # SQLite's `x IN table`
        return list(field.parts) if isinstance(field, exp.Column) else [field] if field.is_string else []
    if isinstance(node, exp.Lateral) and isinstance(node.this, exp.Identifier | exp.Column):
        return None
    if isinstance(node, exp.TableFromRows):
        return [] if isinstance(node.this, _CALLS) else None
    if not isinstance(node, exp.Table) or (node.arg_key == "expressions" and isinstance(node.parent, exp.Lock)):
        return []
    if isinstance(node.this, exp.Func):
        wraps = node.this.name.upper() in ("ONLY", "TABLE")  # Snowflake's TABLE() holds a call, or a name as text.
        return None if wraps and not all(isinstance(inner, _CALLS) for inner in node.this.expressions) else []
    parts: list[exp.Expr] = list(node.parts)
    return parts if all(isinstance(part, exp.Identifier) for part in parts) else None


def _is_dual(name: exp.Expr) -> bool:
    return name.name.upper() == "DUAL" and not name.args.get("quoted")


def _is_target(table: exp.Expr) -> bool:
    """A write goes to the real table even if a CTE has its name."""
    parent = table.parent
    if isinstance(parent, exp.Schema | exp.Into):
        return True
    return isinstance(parent, (*WRITES, exp.Create)) and table.arg_key in ("this", "tables")


def _pass_down(node: exp.Expr, ctes: frozenset[str], visible: dict[int, frozenset[str]], dialect: Dialect) -> None:
    """Note which CTEs each child can see: in a WITH, only the earlier ones, so none hides the table it reads."""
    clause = node.args.get("with_")
    names = [_cte_key(cte.args["alias"].this, dialect) for cte in clause.expressions] if clause else []
    inner = ctes.union(names) if names else ctes
    for child in node.iter_expressions():
        visible.setdefault(id(child), inner)
    if not clause:
        return
    for cte, name in zip(clause.expressions, names, strict=True):
        visible[id(cte)] = ctes
        ctes |= {name}
        if isinstance(cte.this, exp.Union) and (clause.args.get("recursive") or dialect.name in _ALWAYS_RECURSIVE):
            own = cte.this.args.get("with_")
            if own is None:
                visible[id(cte.this.expression)] = ctes


def _cte_key(name: exp.Expr, dialect: Dialect) -> str:
    text = name.name
    if not text.isascii() or dialect.name in ("mysql", "tsql"):  # Whether case matters is a server setting.
        return text
    if name.args.get("quoted") and dialect.name in ("postgres", "snowflake"):
        return text
    return text.upper() if dialect.name == "snowflake" else text.lower()


def has_where(tree: Tree) -> bool:
    changes = [node for node in tree.nodes if isinstance(node, exp.Update | exp.Delete)]
    return all(map(_filters, changes or _branches(tree.root)))


def _branches(root: exp.Expr) -> list[exp.Expr]:
    found, pending = [], [root]
    while pending:
        node = pending.pop()
        if isinstance(node, exp.SetOperation):
            pending += [node.this, node.expression]
        elif isinstance(node, exp.Subquery):
            pending.append(node.this)
        else:
            found.append(node)
    return found


def _filters(statement: exp.Expr) -> bool:
    # `WHERE 1 = 1` is the first thing an agent tries when told that it needs a WHERE.
    where = statement.args.get("where")
    return isinstance(where, exp.Where) and where.find(exp.Column) is not None


def limit(tree: Tree, dialect: Dialect) -> int | None:
    node = tree.root
    if any(isinstance(other, WRITES) and other is not node for other in tree.nodes):
        return None
    while isinstance(node, exp.Subquery) and not node.args.get("limit"):
        node = node.this
    clause = node.args.get("limit")
    if not isinstance(clause, exp.Limit | exp.Fetch):
        return None
    # sqlglot lifts the last branch's TOP onto the union, which it does not limit.
    if isinstance(node, exp.SetOperation) and isinstance(clause, exp.Limit) and dialect.name == "tsql":
        return None
    options = clause.args.get("limit_options")
    if options and (options.args.get("percent") or options.args.get("with_ties")):
        return None
    count = clause.args.get("count" if isinstance(clause, exp.Fetch) else "expression")
    if count is None:
        return 1 if isinstance(clause, exp.Fetch) else None
    count = count.unnest()
    digits = count.name if isinstance(count, exp.Literal) and not count.is_string else ""
    return int(digits) if digits.isdecimal() and len(digits) <= _MAX_LIMIT_DIGITS else None
