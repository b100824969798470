import logging
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor_stream.policy.cel import type_name
from supervisor_stream.policy.functions import FUNCTIONS
from supervisor_stream.policy.scope import MAX_STEPS, ExpressionError

HOSTILE_SQL = {
    "200 KB": ("SELECT " + "a, " * 70_000 + "a", "limit of 65,536"),
    "many tokens": ("SELECT " + "1," * 6_000 + "1", "limit of 10,000 tokens"),
    "brackets": ("SELECT " + "(" * 2_000 + "1" + ")" * 2_000, "limit of 32 levels"),
    "cases": ("SELECT " + "CASE WHEN " * 100 + "a" + " THEN 1 END" * 100, "limit of 32 levels"),
    "prefixes": ("SELECT " + "NOT " * 5_000 + "a", "limit of 200 tokens"),
    "many joins": ("SELECT * FROM a" + " JOIN b ON c" * 200, "limit of 100 joins"),
    "backtracking joins": ("SELECT * FROM a" + " JOIN b" * 40, "parser turns per token"),
    "backtracking types": ("SELECT " + "ARRAY[" * 30 + "1" + "]" * 30, "parser turns per token"),
    "backtracking structs": ("SELECT " + "STRUCT(" * 30 + "1" + ")" * 30, "limit of 6 levels of nested types"),
    "backtracking in a write": ("DELETE FROM t WHERE " + "ARRAY[" * 30 + "1" + "]" * 30, "parser turns per token"),
}


@pytest.mark.parametrize("name", HOSTILE_SQL)
def test_hostile_sql_is_refused_by_the_name_of_a_limit(call, name):
    text, limit = HOSTILE_SQL[name]
    with pytest.raises(ExpressionError, match=limit):
        call("sql", text, "postgres")


def test_large_but_ordinary_sql_fits(call):
    assert call("sql", "SELECT * FROM t WHERE a IN (" + "1, " * 4_000 + "1)", "postgres")["read_only"]
    assert call("sql", "SELECT * FROM t WHERE " + "a = 1 OR " * 700 + "true", "postgres")["read_only"]
    assert call("sql", " UNION ".join(["SELECT a FROM t"] * 600), "postgres")["tables"] == ["t"]
    rows = ", ".join(["(1, 'a', NULL)"] * 1_200)
    assert call("sql", f"INSERT INTO t VALUES {rows}", "postgres")["kinds"] == ["insert"]
    assert call("sql", "SELECT " + "zeroifnull(" * 30 + "a" + ")" * 30, "snowflake")["read_only"]


@pytest.mark.parametrize("form", ["SELECT 1 FROM t WHERE a IN ({}, {})", "INSERT INTO t VALUES ({}), ({})"])
def test_nothing_hides_at_the_end_of_a_long_list_of_constants(call, form):
    constants = ("), (" if "VALUES" in form else ", ").join(["1"] * 100)
    assert "secrets" in call("sql", form.format(constants, "(SELECT a FROM secrets)"), "postgres")["tables"]
    assert not call("sql", form.format(constants, "pg_sleep(9)"), "postgres")["read_only"]


def test_the_answer_does_not_depend_on_the_depth_of_the_callers_stack(call):
    call("sql", "SELECT 1", "postgres")

    def frames_left(count=0):
        try:
            return frames_left(count + 1)
        except RecursionError:
            return count

    def descend(levels):
        return descend(levels - 1) if levels else call("sql", "SELECT " + "(SELECT " * 30 + "1" + ")" * 30, "postgres")

    assert descend(frames_left() - 50)["read_only"]


def test_steps_are_the_same_whatever_an_earlier_proposal_left_in_the_cache(new_scope):
    first, second = new_scope(), new_scope()
    for scope in (first, second):
        FUNCTIONS["sql"].call(scope, "SELECT never_seen FROM before", "postgres")["tables"].append("changed")
    assert first.steps_left == second.steps_left < MAX_STEPS - 100

    # A second rule about the same query pays next to nothing.
    assert FUNCTIONS["sql"].call(second, "SELECT never_seen FROM before", "postgres")["tables"] == ["before"]
    assert first.steps_left - second.steps_left < 20


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("emails", "a@b.c," * 40_000),
        ("pii", ["4111111111111112"] * 25_000),
        ("sum", [1] * MAX_STEPS),
        ("emails", [{}] * 80_000),
        ("emails", "," * 90_000),
        ("pii", "git@example.com," * 5_000),
    ],
    ids=type,
)
def test_too_much_work_is_refused(call, name, value):
    with pytest.raises(ExpressionError, match="limit of 200,000 steps"):
        call(name, value)


def test_each_statement_of_a_script_is_paid_for(call):
    with pytest.raises(ExpressionError, match="limit of 200,000 steps"):
        call("sql", "SELECT 1;" * 3_000, "postgres")


def test_sql_is_never_logged_or_quoted(call, caplog):
    with caplog.at_level(logging.DEBUG):
        call("sql", "ALTER ROLE ana PASSWORD 'hunter2'", "postgres")
        call("sql", "SELECT json_value(a, 'hunter2 .') , a -> 'hunter2 .'", "mysql")
        with pytest.raises(ExpressionError, match="line 2 has a syntax error") as error:
            call("sql", "SELECT a\nFROM t WHERE a = = 'hunter2'", "postgres")
    assert not caplog.records
    assert "hunter2" not in str(error.value)


def test_a_dialect_is_checked_when_the_policy_loads():
    check = FUNCTIONS["sql"].check_constant
    assert [check(1, name) for name in ("PostgreSQL", "mssql", "SQL Server", "t-sql", "sqlite3")] == [None] * 5
    assert "use one of bigquery, mysql, postgres" in check(1, "oracle")


def test_a_policy_without_sql_or_shell_does_not_import_their_parsers():
    code = "import sys, supervisor_stream.policy.functions; sys.exit(len({'sqlglot', 'tree_sitter'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


WORDS = "SELECT WITH AS FROM IN EXPLAIN SHOW PRAGMA DELETE TABLE UNION LIMIT CASE END x 1 'a' http:// é \ud800 \\"
TEXTS = st.lists(st.sampled_from([*WORDS.split(), *'()[]<>@.,;:/%"$*= ']), max_size=12).flatmap(
    lambda words: st.sampled_from([" ".join(words), "".join(words)])
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.decimals(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | st.integers(), inner, max_size=3),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(value=VALUES | TEXTS, dialect=st.sampled_from(["postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery"]))
def test_any_value_gives_the_declared_type_or_an_expression_error(call, value, dialect):
    for function in FUNCTIONS.values():
        with suppress(ExpressionError):
            result = call(function.name, *(value, dialect)[: function.arity])
            assert function.returns in (None, type_name(result))
