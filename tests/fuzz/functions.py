"""The policy functions. Where the standard library can give a second opinion, it must agree."""

import posixpath
import re
import shlex
import sqlite3
from contextlib import closing, suppress
from email.utils import getaddresses
from typing import Any
from urllib.parse import urlsplit

from supervisor_stream.policy.functions import FUNCTIONS
from supervisor_stream.policy.scope import ExpressionError
from supervisor_stream.protocol import codec
from tests.fuzz import Target
from tests.fuzz.policies import scope

_DIALECTS = ("bigquery", "mysql", "postgres", "snowflake", "sqlite", "tsql")
_SQLITE_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


def _text(data: bytes) -> str:
    """No input that reaches a function holds NUL or a lone surrogate."""
    return data.decode(errors="replace").replace("\0", " ")


def _call(name: str, *values: Any) -> Any:
    """None for a refusal."""
    try:
        result = FUNCTIONS[name].call(scope(), *values)
    except ExpressionError as error:
        str(error).encode()
        return None
    codec.encode(result)
    return result


def _sqlite_would_write(text: str) -> bool:
    """SQLite is only asked to compile the statement, in an empty database in memory, and is denied any write."""
    denied = []

    def authorize(action: int, table: str | None, *_: Any) -> int:
        if action in _SQLITE_READS:
            return sqlite3.SQLITE_OK
        if (action, table) != (sqlite3.SQLITE_UPDATE, "sqlite_master"):  # how it sets up `json_each` and the like
            denied.append(action)
        return sqlite3.SQLITE_DENY

    with closing(sqlite3.connect(":memory:")) as database, suppress(sqlite3.Error):
        database.execute("CREATE TABLE t (a, b)")
        database.set_authorizer(authorize)
        database.execute("EXPLAIN " + text)
    return bool(denied)


def sql(data: bytes) -> bool:
    """The first byte picks the dialect."""
    dialect, text = _DIALECTS[sum(data[:1]) % len(_DIALECTS)], _text(data[1:])
    found = _call("sql", text, dialect)
    if dialect == "sqlite" and found and found["read_only"]:
        assert not _sqlite_would_write(text)
    return found is not None


SQL = Target(
    sql,
    [
        "0SELECT a, COUNT(*) FROM `p.d.t` WHERE b IN (SELECT r'x') GROUP BY 1 LIMIT 5 # c",
        "1UPDATE t SET a = 'it''s' WHERE b = \"x\" /* c */ LIMIT 1;",
        "2WITH x AS (DELETE FROM s.t RETURNING *) SELECT $q$a$q$, E'\\n', a::int FROM x FETCH FIRST 3 ROWS ONLY",
        "2EXPLAIN (FORMAT JSON) SELECT lower(a) FROM t JOIN u USING (b) UNION SELECT 'x' -- c",
        "3SELECT a:b.c, $$x$$ FROM t QUALIFY row_number() OVER (ORDER BY a) = 1 // c",
        "4WITH x AS (SELECT 1) SELECT [a], 'DELETE FROM t' FROM t WHERE b = 1 /* ; */",
        "4/* SELECT 1 */ INSERT INTO t SELECT 1, 2",
        "5SELECT TOP 3 [a], N'x' FROM dbo.t WITH (NOLOCK) WHERE b = @p",
    ],
    [
        *(" SELECT ", " DELETE FROM t ", " INTO ", " FOR UPDATE", " WITH ", " VALUES ", " ANALYZE ", " CREATE TABLE "),
        *(" MERGE ", " REPLACE ", " CASE WHEN ", " CAST(", " LIMIT ", " OFFSET ", "/*!", "/*", "*/", "--", "$$", "\\'"),
    ],
)


def emails(data: bytes) -> bool:
    text = _text(data)
    with suppress(codec.Unreadable):
        _call("emails", codec.parse(data)[0])
    found = _call("emails", text)
    if found is None:
        return False
    assert bool(found) == ("@" in text)
    assert all(each["domain"] and each["address"].endswith("@" + each["domain"]) for each in found)
    if text.isascii() and len(theirs := getaddresses([text])) == len(found) == 1 and len(text.split()) == 1:
        domain = theirs[0][1].partition("@")[2]
        assert domain.lower().rstrip(".") in ("", found[0]["domain"]), (theirs, found)
    return True


EMAILS = Target(
    emails,
    ['"Doe, Ana" <ana@Example.COM>; bo@b.test (Bo)', "team: a+b@c.test, mailto:d@bücher.test;", "Ana<a@b.test>"],
    ["@", "=?", "?=", "\r\n ", "xn--", "\u3002", "\uff20", "[127.0.0.1]", '{"name":"A","email":"a@b.test"}', '\\"'],
)


def pii(data: bytes) -> bool:
    with suppress(codec.Unreadable):
        _call("pii", codec.parse(data)[0])
    found = _call("pii", _text(data))
    assert found is None or len(set(found)) == len(found)
    return bool(found)


PII = Target(
    pii,
    [
        "card 4111 1111 1111 1111, or 4111-1111-1111-1111",
        "ssn 123-45-6789 and +1 (202) 555-0143",
        '{"iban":"GB82 WEST 1234 5698 7654 32","n":[4111111111111111,1.5]}',
        "write to ana@example.com",
    ],
    ["\u0663", "\uff14", "\u00b2", "\u00a0", "\u2011", "\u200b", "1e308"],
)


def url(data: bytes) -> bool:
    text = _text(data)
    found = _call("url", text)
    if found is None:
        return False
    assert found["host"] and found["path"].startswith("/") and ".." not in found["path"].split("/")
    if found["scheme"] and text.isascii() and "[" not in text and "]" not in text:
        theirs = urlsplit(text.strip())
        assert (theirs.scheme, (theirs.hostname or "").rstrip(".")) == (found["scheme"], found["host"]), found
    return True


URL = Target(
    url,
    ["https://u:p@Example.com:8443/a/./b/../%41?q=1#f", "bücher.test/x", "http://[::ffff:192.0.2.1]/", "192.0.2.1:80"],
    ["://", "\\", "%2e", "%2F", "%25", "..", "xn--", "\u3002", "\u00df", "\u200d", "0x7f", "@", ";"],
)


def mentions(data: bytes) -> bool:
    """The first line is the value, and the rest the text."""
    value, _, text = _text(data).partition("\n")
    if is_found := bool(_call("mentions", text, value)):
        assert value.lower() in text.lower()
    if value.isascii() and value.isalpha():
        assert is_found or value not in text.split()
        assert not is_found or re.search(f"(?i)(?<![a-z0-9]){value}(?![a-z0-9])", text, re.ASCII)
    return is_found


MENTIONS = Target(
    mentions,
    [
        "ana@b.test\nto (Ana@B.test).",
        "Alice\nask @Alice's team",
        "a.com/x\n[x](https://a.com/x)",
        "12345\n#12345",
    ],
    ["\u200b", "\u3002", "\u212a", "\u53d1", "\u2019", "...", "mailto:", "**", "https://"],
)


def under(data: bytes) -> bool:
    """The lines are the arguments."""
    lines = _text(data).split("\n")[:3]
    if len(lines) < 2 or (found := _call("under", *lines)) is None:
        return False
    path, directory = (posixpath.normpath("///" + posixpath.join(*lines[2:], line)) for line in lines[:2])
    assert found == (posixpath.commonpath([path, directory]) == directory)
    return True


UNDER = Target(under, ["/srv/app/../b\n/srv/app", "./a//b\n.\n/srv"], ["..", "/./", "~", "\\", "\n/"])


def shell(data: bytes) -> bool:
    text = _text(data)
    if (found := _call("shell", text)) is None:
        return False
    if re.fullmatch(r"[\w '\"./-]+", text, re.ASCII) and len(found["commands"]) == 1:
        assert [found["commands"][0]["name"], *found["commands"][0]["args"]] == shlex.split(text)
    return True


SHELL = Target(
    shell,
    [
        "git commit -m 'a b' \"c\"",
        'A=1 ls "$(a `b`)" ${c:-d} <(e) 2>&1 > f | g && { h; } # i',
        "cat <<E\n$(a)\nE\nfor b in c; do [[ $b ]]; done; case d in e) f;; esac; g() (h $((1)))",
    ],
    ["\\\n", "<<-", "<<'E'", "\nE\n", "$'", "$(", "${", "if ", "; then ", "; fi", "time ", "{1..", "\U0010ffff"],
)


def links(data: bytes) -> bool:
    text = _text(data)
    found = _call("links", text)
    assert all(link["host"] for link in found or ())
    if (beside := _call("links", text + "\n\nhttps://last.test")) is not None:
        assert "last.test" in [link["host"] for link in beside]
    return bool(found)


LINKS = Target(
    links,
    ["see (https://a.test/b_(c)), www.d.test.", "[a](//b.test 'c') <http://d.test|e>", '<img src="//a.test/?b&amp;c">'],
    ["://", "](", "]: ", " href=", " srcset=", "url(", "&#47;", "&colon;", "www.", "\\", "@", "\u3002"],
)


def json(data: bytes) -> bool:
    found = _call("json", _text(data))
    with suppress(codec.Unreadable):
        assert found == codec.parse(data)[0]
    return found is not None


JSON = Target(json, ['{"a":[1,0.5,"\\u00e9",null]}'], ["1e400", "\\ud800", "NaN", "[["])
