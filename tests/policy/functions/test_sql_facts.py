import pytest


@pytest.mark.parametrize(
    ("dialect", "text", "tables"),
    [
        ("postgres", "SELECT * FROM Orders o JOIN users u ON true WHERE a IN (SELECT a FROM x)", "orders users x"),
        ("postgres", 'SELECT * FROM db."Public".users', "db.public.users public.users users"),
        ("postgres", "WITH x AS (SELECT 1) SELECT * FROM x, generate_series(1, 2)", ""),
        ("postgres", "WITH users AS (SELECT * FROM users) SELECT * FROM users", "users"),
        ("postgres", "WITH a AS (SELECT * FROM users), users AS (SELECT 1) SELECT * FROM a", "users"),
        ("postgres", "SELECT * FROM users, (WITH users AS (SELECT 1) SELECT * FROM users) x", "users"),
        ("postgres", "(WITH users AS (SELECT 1) SELECT 1) UNION SELECT * FROM users", "users"),
        ("postgres", 'WITH "Users" AS (SELECT 1) SELECT * FROM Users', "users"),
        ("postgres", "WITH users AS (SELECT 1) SELECT * FROM public.users", "public.users users"),
        ("postgres", "WITH users AS (SELECT 1) DELETE FROM users", "users"),
        ("postgres", "WITH users AS (SELECT 1) INSERT INTO users (a) VALUES (1)", "users"),
        ("postgres", "WITH a AS (SELECT 1), b AS (SELECT * FROM a) SELECT * FROM a UNION SELECT * FROM b", ""),
        ("postgres", "WITH RECURSIVE n AS (SELECT a FROM t UNION SELECT a FROM n) SELECT * FROM n", "t"),
        ("postgres", "SELECT * FROM ONLY users", "users"),
        ("postgres", "SELECT * FROM t WHERE a IN (TABLE users)", "t users"),
        ("postgres", "SELECT * FROM t, (TABLE users) u", "t users"),
        ("postgres", "EXPLAIN TABLE users", "users"),
        ("postgres", "SELECT * FROM a; UPDATE b SET x = 1 FROM c; DROP TABLE d, e; TRUNCATE f", "a b c d e f"),
        ("postgres", "SELECT * INTO copy FROM t", "copy t"),
        ("mysql", "WITH Users AS (SELECT 1) SELECT * FROM users", "users"),
        ("mysql", "SELECT 1 FROM dual", ""),
        ("sqlite", "SELECT 1 WHERE 'x' IN users", "users"),
        ("sqlite", "SELECT * FROM 'users'", "users"),
        ("tsql", "SELECT * FROM [dbo].[Users ]", "dbo.users users"),
        ("tsql", "SELECT * FROM users (NOLOCK)", "users"),
        ("snowflake", "WITH users AS (SELECT * FROM users UNION ALL SELECT 1) SELECT * FROM users", "users"),
        ("bigquery", "SELECT * FROM `my-project.d.users`", "d.users my-project.d.users users"),
        ("bigquery", "SELECT * FROM d.users u, u.addresses", "d.users users"),
        ("bigquery", "WITH users AS (SELECT 1) SELECT * FROM `d.users`", "d.users users"),
    ],
)
def test_tables_are_the_real_ones_under_every_name_a_rule_might_use(call, dialect, text, tables):
    assert call("sql", text, dialect)["tables"] == tables.split()


def test_qualified_tables_lists_each_table_once_as_written(call):
    assert call("sql", "SELECT * FROM sales.orders, t", "postgres")["qualified_tables"] == ["sales.orders", "t"]


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("postgres", "DO $$ BEGIN DELETE FROM users; END $$"),
        ("postgres", "SELECT 1; COPY users TO STDOUT"),
        ("postgres", "DELETE FROM users WHERE ("),
        ("postgres", "SELECT query_to_xml('TABLE users', true, true, '')"),
        ("mysql", "SELECT 1 /*! FROM users */"),
        ("tsql", "SELECT 1 DELETE users"),
        ("tsql", "DELETE FROM t WHERE a = 1 DELETE users"),
        ("snowflake", "SELECT * FROM TABLE('users')"),
        ("snowflake", "SELECT * FROM IDENTIFIER($name)"),
        ("snowflake", "SELECT * FROM $name"),
        ("bigquery", "SELECT * FROM `d.user*`"),
        ("bigquery", "SELECT * FROM d.user*"),
    ],
)
def test_tables_that_cannot_be_known_are_absent_so_a_rule_about_them_fails(call, dialect, text):
    assert "tables" not in call("sql", text, dialect)


@pytest.mark.parametrize(
    ("dialect", "text", "kinds"),
    [
        ("postgres", "SELECT 1 UNION SELECT 2", "select"),
        ("postgres", "WITH x AS (DELETE FROM t RETURNING *) SELECT * FROM x", "select delete"),
        ("postgres", "WITH x AS (SELECT 1) UPDATE t SET a = 1", "update"),
        ("postgres", "INSERT INTO t SELECT 1", "insert"),
        ("postgres", "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2", "insert update"),
        ("postgres", "MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN DELETE", "merge delete"),
        ("postgres", "SELECT * INTO copy FROM t", "select select_into"),
        ("postgres", "EXPLAIN ANALYZE DELETE FROM t", "explain delete"),
        ("postgres", "BEGIN; TRUNCATE t; DROP TABLE t; COMMIT", "begin truncate drop commit"),
        ("mysql", "INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE a = 2", "insert update"),
        ("sqlite", "INSERT OR REPLACE INTO t VALUES (1)", "insert replace"),
        ("snowflake", "INSERT OVERWRITE INTO t SELECT 1", "insert replace"),
        ("snowflake", "CREATE OR REPLACE TABLE t (a int)", "create replace"),
        ("tsql", "SELECT 1 DELETE FROM t", "select delete"),
        ("tsql", "SELECT 1 EXEC p", "select execute"),
    ],
)
def test_kinds_name_every_statement_even_a_nested_one(call, dialect, text, kinds):
    assert call("sql", text, dialect)["kinds"] == kinds.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DELETE FROM t WHERE id = 1", True),
        ("SELECT * FROM t WHERE id = 1", True),
        ("WITH d AS (DELETE FROM t WHERE id = 1 RETURNING *) SELECT * FROM d", True),
        ("DELETE FROM t", False),
        ("DELETE FROM t -- WHERE id = 1", False),
        ("DELETE FROM t WHERE 1 = 1", False),
        ("UPDATE t SET a = (SELECT a FROM u WHERE id = 1)", False),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d WHERE id = 1", False),
        ("DELETE FROM t WHERE id = 1; DELETE FROM u", False),
        ("SELECT a FROM t UNION SELECT a FROM u WHERE a = 1", False),
        ("TRUNCATE t", False),
    ],
)
def test_has_where_needs_a_where_on_everything_that_changes_rows(call, text, expected):
    assert call("sql", text, "postgres")["has_where"] is expected


@pytest.mark.parametrize(
    ("dialect", "text", "limit"),
    [
        ("postgres", "SELECT * FROM t LIMIT 10 OFFSET 500", 10),
        ("postgres", "(SELECT * FROM t LIMIT 10)", 10),
        ("postgres", "SELECT * FROM t FETCH FIRST ROW ONLY", 1),
        ("postgres", "SELECT a FROM t UNION SELECT a FROM u LIMIT 3", 3),
        ("postgres", "SELECT 1 LIMIT 1; SELECT * FROM t LIMIT 900", 900),
        ("postgres", "SELECT 1 LIMIT 1; SELECT * FROM t", None),
        ("postgres", "SELECT * FROM t, (SELECT 1 LIMIT 1) x", None),
        ("postgres", "SELECT a FROM t UNION (SELECT a FROM u LIMIT 3)", None),
        ("postgres", "SELECT * FROM t LIMIT ALL", None),
        ("postgres", "SELECT * FROM t LIMIT 1 + 999", None),
        ("postgres", "SELECT * FROM t LIMIT $1", None),
        ("postgres", "SELECT * FROM t ORDER BY a FETCH FIRST 1 ROWS WITH TIES", None),
        ("postgres", "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d LIMIT 1", None),
        ("mysql", "SELECT * FROM t LIMIT 5, 1000", 1000),
        ("mysql", "DELETE FROM t LIMIT 5", 5),
        ("sqlite", "SELECT * FROM t LIMIT -1", None),
        ("tsql", "SELECT TOP (5) * FROM t", 5),
        ("tsql", "SELECT TOP 100 PERCENT * FROM t", None),
        ("tsql", "SELECT a FROM t UNION SELECT TOP 1 a FROM u", None),
        ("snowflake", "SELECT a FROM t UNION SELECT TOP 1 a FROM u", None),
    ],
)
def test_limit_is_given_only_when_it_bounds_the_whole_result(call, dialect, text, limit):
    assert call("sql", text, dialect)["limit"] == limit
