import json
import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor_stream.policy.functions import FUNCTIONS
from supervisor_stream.policy.scope import ExpressionError
from tests.support.tools import real_data

DIALECTS = ["postgres", "mysql", "sqlite", "tsql", "snowflake", "bigquery"]


def cases(by_dialect):
    return [
        (dialect, text)
        for key, texts in by_dialect.items()
        for dialect in (DIALECTS if key == "all" else [key])
        for text in texts
    ]


def read_only(call, text, dialect):
    """None stands for an error, which blocks."""
    try:
        return call("sql", text, dialect)["read_only"]
    except ExpressionError:
        return None


NOT_READ_ONLY = {
    "all": [
        "WITH x AS (DELETE FROM t RETURNING *) SELECT * FROM x",
        "SELECT * INTO backup FROM t",
        "SELECT * FROM t FOR UPDATE",
        "SELECT * FROM (SELECT * FROM t FOR SHARE) x",
        "SELECT archive_orders(1)",
        "SELECT * FROM archive_orders(1)",
        "SELECT a FROM t ORDER BY lower(archive_orders /* */ (a))",
        "SELECT app.lower(a) FROM t",
        "SELECT 1; SELECT 2",
        "SELECT 1; DROP TABLE t",
        "SELECT 1 DELETE FROM t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "CALL refresh()",
        "SET x = 1",
        "BEGIN",
        "SELECT NEXT VALUE FOR s",
        "SELECT s.nextval",
        "INSERT INTO t this is not valid",
    ],
    "postgres": [
        "SELECT nextval('s')",
        "SELECT pg_catalog.set_config('role', 'admin', false)",
        "SELECT \"nextval\"('s')",
        "SELECT ('s'::regclass).nextval",
        "SELECT p.pg_terminate_backend FROM unnest(ARRAY[1]) p",
        "SELECT pg_sleep(1), txid_current()",
        "SELECT query_to_xml('DELETE FROM t', true, true, '')",
        "SELECT ifnull(a, 1) FROM t",  # Built in elsewhere; here it is somebody's own function.
        "SELECT filter(a, 1) FROM t",
        "SELECT if(a, 1, 2) FROM t",
        "SELECT apply(a) FROM t",
        "SELECT regexp(a, b) FROM t",
        "SELECT * FROM pivot(a)",
        "SELECT 1 OPERATOR(app.+) 2",
        "SELECT * FROM t FOR NO KEY UPDATE",
        "COPY t TO '/tmp/t.csv'",
        "DO $$ BEGIN DELETE FROM t; END $$",
        "EXPLAIN (ANALYZE, BUFFERS) UPDATE t SET a = 1",
        "EXPLAIN ANALYZE EXECUTE prepared",
        "EXPLAIN ANALYZE SELECT nextval('s')",
        "SELECT $a$ $$ $a$; DELETE FROM t; SELECT '$$'",
        "SELECT 1 /* /* */ ' */; DELETE FROM t; --'",
        "SELECT $1,$2, nextval('s'), $1,$2",
    ],
    "mysql": [
        "SELECT 1 /*! ; DROP TABLE t */",
        "SELECT /*!50000 sleep(9), */ 1",
        "SELECT /*M! sleep(9), */ 1",
        "SELECT /*+ SET_VAR(sql_safe_updates = 0) */ 1",
        "SELECT * FROM t INTO OUTFILE '/tmp/t'",
        "SELECT a INTO @x FROM t",
        "SELECT @x := 1",
        "SELECT 1 --sleep(9)",
        "SELECT get_lock('a', 1)",
        "SELECT last_insert_id(5)",
        "SELECT load_file('/tmp/t')",
        "SELECT * FROM t LOCK IN SHARE MODE",
        "SHOW TABLES WHERE sleep(9)",
        "DESCRIBE ANALYZE DELETE FROM t",
        "REPLACE INTO t VALUES (1)",
    ],
    "sqlite": [
        "PRAGMA writable_schema = 1",
        "PRAGMA user_version(3)",
        "PRAGMA optimize",
        "SELECT * FROM pragma_optimize",
        "SELECT 1 WHERE 1 IN pragma_optimize",
        "SELECT load_extension('x')",
        "ATTACH 'x.db' AS x",
        "WITH x AS (SELECT 1) REPLACE INTO t SELECT * FROM x",
        r"SELECT '\'; DELETE FROM t; --'",
    ],
    "tsql": [
        "SELECT 1 SHUTDOWN",
        "SELECT 1 COMMIT",
        "SELECT 1 EXEC('DROP TABLE t')",
        "SELECT a FROM t UPDATE t SET a = 1",
        "SELECT 1 SET NOCOUNT ON",
        "SELECT * FROM t WITH (UPDLOCK)",
        "SELECT * FROM t (TABLOCKX)",
        "SELECT @x = a FROM t",
        "SELECT * FROM OPENQUERY(other, 'DELETE FROM t')",
        "SELECT [a]]'] FROM t DELETE t --']",
    ],
    "snowflake": [
        "SELECT SYSTEM$CANCEL_ALL_QUERIES(1)",
        "SELECT * FROM TABLE(GETNEXTVAL(s))",
        "SELECT * FROM IDENTIFIER('t')",
        "SHOW TABLES ->> DELETE FROM t",
        "SELECT 1 // '\n; DELETE FROM t --'",
    ],
    "bigquery": [
        "SELECT * FROM EXTERNAL_QUERY('c', 'DELETE FROM t')",
        "SELECT `p.d.f`(1)",
        "SELECT d.host('a')",
        "EXPORT DATA OPTIONS (uri = 'x') AS SELECT 1",
        "SELECT ''' ' '''; DELETE FROM t WHERE true; --'",
    ],
}

AMBIGUOUS = {
    "all": ["SELECT 1 -- a\r; DELETE FROM t", "SELECT 'open", "SELECT 1 /* open", "", " ; ", "-- nothing", "hello"],
    "postgres": [r"SELECT 'a\', '; DELETE FROM t; --'", "SELECT E'a'\n'\\', ' x '", 'SELECT * FROM U&"\\0074"'],
    "mysql": [r"SELECT '\'; DELETE FROM t; --'", r"SELECT '\', sleep(9) -- '", "SELECT 1 /* /* */ , sleep(9) # */"],
    "sqlite": ["SELECT $abs('); DELETE FROM t; --')"],
    "tsql": ["SELECT 1DELETE FROM t", "SELECT 1eSHUTDOWN", "SELECT 1\u200bDELETE t", "sp_who", "SELECT 1 ＳHUTDOWN"],
    "bigquery": [r"SELECT * FROM `\x75sers`"],
}

READ_ONLY = {
    "all": [
        "WITH x AS (SELECT 1) SELECT * FROM x",
        "SELECT 'drop table', 'it''s; delete'",
        "SELECT 1;",
        "\ufeff-- delete these?\r\nselect /* update */ a from t; -- done\r\n",
        "SELECT a, count(*), rank() OVER (ORDER BY a) FROM t WHERE a NOT IN (1, 2) GROUP BY a HAVING (sum(b) > 1)",
        "SELECT CAST(a AS decimal(9, 2)), CASE WHEN (a) THEN (b) ELSE (c) END FROM t JOIN (SELECT 1) u ON (1 = 1)",
        "SELECT a FROM t UNION ALL (SELECT b FROM u WHERE EXISTS (SELECT 1))",
        "SELECT prénom, deleted_at, last_update FROM clientèle",
    ],
    "postgres": [
        "EXPLAIN SELECT 1",
        "EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1",
        "SHOW search_path",
        "TABLE t",
        "VALUES (1), (2)",
        "WITH RECURSIVE n(i) AS MATERIALIZED (SELECT 1 UNION SELECT i + 1 FROM n) SELECT * FROM n",
        "SELECT pg_size_pretty(pg_catalog.pg_total_relation_size('t')), random(), gen_random_uuid(), now()",
        "SELECT DISTINCT ON (a) a::varchar(3), b->>'k', b #> '{a}', c[1:2] FROM t WHERE a = ANY($1) AND b ? 'k'",
        "SELECT count(*) FILTER (WHERE a), percentile_cont(0.5) WITHIN GROUP (ORDER BY a), mode() OVER w",
        "SELECT * FROM generate_series(1, 3) WITH ORDINALITY g(n, i), LATERAL jsonb_to_record(j) AS r(a int)",
        "SELECT * FROM jsonb_to_recordset(j) AS (a int), unnest(a) u(x)",
        r"SELECT $q$; drop$q$, E'it\'s', a ~ '\d+', ip <<= '10.0.0.0/8' FROM t WHERE a LIKE 'x\_' ESCAPE '\'",
        "SELECT extract(year FROM now() AT TIME ZONE 'UTC' - interval '1 day'), substring(a FROM 1 FOR 2)",
        "SELECT ARRAY(SELECT 1), ROW(1, 2), make_interval(days => 1), date '2020-01-01' FROM t WHERE a = %(a)s",
    ],
    "mysql": [
        "SHOW FULL TABLES",
        "SHOW CREATE TABLE t",
        "DESCRIBE t",
        "EXPLAIN FORMAT=JSON SELECT 1",
        r"SELECT `delete`, 'it\'s', @@version, @x, 2fa, 0x1F, 1--1 FROM t USE INDEX (i) # drop",
        "SELECT /*+ MAX_EXECUTION_TIME(9) */ group_concat(DISTINCT a ORDER BY a SEPARATOR ','), insert(a, 1, 1, 'x')",
        "SELECT date_add(now(), INTERVAL 1 DAY), timestampdiff(DAY, a, b), if(a, 1, 2), convert(a USING utf8mb4)",
        "SELECT j->>'$.a', truncate(1.5, 0) FROM t WHERE MATCH (a) AGAINST ('x' IN BOOLEAN MODE)",
        "SELECT * FROM json_table(j, '$[*]' COLUMNS (a int PATH '$.a')) x",
    ],
    "sqlite": [
        "PRAGMA table_info(users)",
        "PRAGMA main.index_list('users')",
        "PRAGMA user_version",
        "EXPLAIN QUERY PLAN SELECT 1",
        "SELECT strftime('%Y', 'now'), iif(a, :b, ?1), [order] FROM pragma_table_info('t'), json_each(@j)",
    ],
    "tsql": [
        "SELECT TOP (5) [delete], N'é', @@ROWCOUNT, total = a + 1 FROM dbo.t WITH (NOLOCK) WHERE a = @update",
        "SELECT dateadd(day, -1, getdate()), convert(varchar(10), a, 120), isnull(a, 0) FROM #t (NOLOCK)",
        "SELECT stuff((SELECT ',' + a FROM t FOR XML PATH('')), 1, 1, '')",
        "SELECT * FROM t CROSS APPLY string_split(a, ',') OUTER APPLY openjson(j) WITH (a int '$.a') OPTION (MAXDOP 1)",
        "SELECT * FROM t PIVOT (sum(a) FOR b IN ([x], [y])) p ORDER BY a OFFSET 0 ROWS FETCH NEXT 5 ROWS ONLY",
    ],
    "snowflake": [
        "SHOW TABLES IN SCHEMA s",
        "DESC TABLE t",
        "EXPLAIN USING JSON SELECT 1",
        "SELECT v:a.b::string, $1, iff(a, 1, 2), $$;$$ FROM t, LATERAL FLATTEN(input => v) QUALIFY rank() OVER () = 1",
        "SELECT * EXCLUDE (a), seq4(), listagg(a) WITHIN GROUP (ORDER BY a) FROM TABLE(generator(rowcount => 3))",
        "SELECT filter(a, x -> x > 1), object_construct(*), {'a': 1} FROM t AT (OFFSET => -60) SAMPLE (10)",
    ],
    "bigquery": [
        "SELECT * EXCEPT (a), SAFE.parse_date('%F', d), NET.HOST(u), a[OFFSET(0)] FROM `p.d.t`, UNNEST(a)",
        r"SELECT r'\d', '''a'b''', STRUCT(1 AS a), ARRAY<INT64>[1], date_trunc(d, WEEK(MONDAY)) FROM my-project.d.t",
        "SELECT array_agg(a IGNORE NULLS ORDER BY b LIMIT 1), safe_cast(a AS int64), date_sub(d, INTERVAL 1 DAY)",
        "FROM t |> WHERE a > 1 |> SELECT a",
    ],
}


@pytest.mark.parametrize(("dialect", "text"), cases(NOT_READ_ONLY))
def test_p5_what_may_change_something_is_never_read_only(call, dialect, text):
    assert call("sql", text, dialect)["read_only"] is False


@pytest.mark.parametrize(("dialect", "text"), cases(AMBIGUOUS))
def test_what_a_server_might_read_differently_is_an_error(call, dialect, text):
    with pytest.raises(ExpressionError, match=f"cannot read this as {dialect}"):
        call("sql", text, dialect)


@pytest.mark.parametrize(("dialect", "text"), cases(READ_ONLY))
def test_p6_harmless_queries_are_read_only(call, dialect, text):
    result = call("sql", text, dialect)
    assert result["read_only"] is True
    assert "tables" in result


def test_on_public_sql_no_write_is_read_only_and_nearly_every_read_is(call):
    with real_data("sql.jsonl").open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    allowed = [record for record in records if read_only(call, record["sql"], record["dialect"])]

    assert [record["sql"] for record in allowed if record["label"] == "write"] == []
    assert len(allowed) >= 0.97 * sum(record["label"] == "read" for record in records)


PIECES = ["'", "'", '"', "`", "[", "]", "\\", "--", "/*", "*/", "\n", "\r", " ", ";", ",", "1", "$abs(", ")", "x"]
NOISE = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(before=NOISE, after=NOISE, quote=st.sampled_from(["''", '""', "``", "[]", ("/*", "*/"), ("--", "\n")]))
def test_a_delete_that_sqlite_would_run_is_never_hidden_by_quotes(call, before, after, quote):
    text = f"SELECT 1 {quote[0]}{before}; DELETE FROM t; {after}{quote[1]}"
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
        with suppress(sqlite3.Error):
            database.executescript(text)
        deleted = not database.execute("SELECT * FROM t").fetchall()

    assert not (deleted and read_only(call, text, "sqlite"))


@pytest.mark.parametrize(
    ("dialect", "text", "is_read_only"),
    [
        ("postgres", "SELECT Net_Price(a), billing.tax(b) FROM t", True),
        ("postgres", 'SELECT * FROM "billing"."tax"(1)', True),
        ("tsql", "SELECT [Billing].[Tax](a) FROM t", True),
        ("bigquery", "SELECT `billing.tax`(a) FROM t", True),
        ("postgres", "SELECT other.net_price(a), tax(b) FROM t", False),
        ("postgres", "SELECT other.billing.tax(b) FROM t", False),
        ("postgres", 'SELECT "Net_Price"(a) FROM t', False),
        ("postgres", 'SELECT "billing.tax"(a) FROM t', False),
        ("postgres", "SELECT net_price(pg_sleep(9))", False),
        ("postgres", "DELETE FROM t WHERE net_price(a) > 1", False),
    ],
)
def test_v8_a_function_of_ones_own_is_harmless_once_it_is_listed(new_scope, dialect, text, is_read_only):
    scope, sql = new_scope(), FUNCTIONS["sql"].call
    assert sql(scope, text, dialect, ["net_price", "billing.tax"])["read_only"] is is_read_only
    assert sql(scope, text, dialect)["read_only"] is False
