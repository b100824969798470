"""Splits SQL into statements and tokens the way the database would.

sqlglot's tokenizer is lenient, and text that it takes for a string or comment may be code to a server.
So strings and comments are settled here, and sqlglot never sees a comment or an escape.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from supervisor_stream.policy.functions.sql.dialects import Dialect
from supervisor_stream.protocol.text import UNCARRIED

MAX_TOKENS = 10_000

_COMMENT_MARK = re.compile(r"/\*|\*/")
_DOUBTFUL_LINE_END = re.compile(r"[\r\x0b\x0c\x85\u2028\u2029]")
# MySQL and MariaDB run what is inside the first two. A hint can change settings, and has quotes of its own.
_EXECUTABLE = re.compile(r"""/\*(?:M?!|\+.*(?:["'`]|SET_VAR))""", re.DOTALL | re.IGNORECASE)
_MARKS = {"IN": "I", "VALUES": "V", "(": "(", ")": ")", ",": ","} | dict.fromkeys(("NULL", "TRUE", "FALSE"), "c")
_LONG_LIST = re.compile(r"I\(c((?:,c){16,}+)\)|V\(c(?:,c)*+\)((?:,\(c(?:,c)*+\)){16,}+)")


class UnreadableSql(Exception):
    """The text is not SQL that can be judged. The message never quotes a string, which may be a secret."""


class OverLimit(UnreadableSql):
    """Reading the text would take too much work."""


class _NeverValid(UnreadableSql):
    """The database would refuse this too."""


class Token(NamedTuple):
    kind: str
    """`word`, `name` (quoted), `string`, `number`, `parameter`, `operator`, `symbol` or `executable`."""
    text: str
    key: str
    """A word in upper case, or a symbol; empty for the rest, so that `'drop'` never looks like a keyword."""
    start: int
    line: int


class Script(NamedTuple):
    statements: list[list[Token]]
    size: int
    """How many tokens the text has."""


def lex(text: str, dialect: Dialect) -> Script:
    if UNCARRIED.search(text):
        raise UnreadableSql("it has a NUL or a lone surrogate")
    text = text.removeprefix("\ufeff")
    tokens = list(_scan(text, dialect.tokens, dialect))
    if dialect.other_tokens and "\\" in text and _reads_differently(_scan(text, dialect.other_tokens, dialect), tokens):
        raise UnreadableSql("where a string ends depends on the server's setting for backslashes; write a quote as ''")
    # Snowflake chains whole statements with its flow operator.
    separators = (";", "->>") if dialect.name == "snowflake" else (";",)
    statements: list[list[Token]] = [[]]
    for token in _without_long_lists(tokens):
        if token.key in separators:
            statements.append([])
        else:
            statements[-1].append(token)
    if not any(statements):
        raise UnreadableSql("it has no statement")
    return Script([statement for statement in statements if statement], len(tokens))


def _without_long_lists(tokens: list[Token]) -> list[Token]:
    """Keeps only the first of a list of constants, or of rows of them. Most long SQL is that, and no fact is in it."""
    parsed = "".join(["c" if token.kind in ("number", "string") else _MARKS.get(token.key, " ") for token in tokens])
    kept, position = [], 0
    for found in _LONG_LIST.finditer(parsed):
        start, end = found.span(found.lastindex or 0)
        kept += tokens[position:start]
        position = end
    return kept + tokens[position:]


def _reads_differently(other: Iterator[Token], tokens: list[Token]) -> bool:
    known = set(tokens)
    differs = False
    try:
        for token in other:
            differs = differs or token not in known
            if differs and token.key == ";" and token not in known:
                return True  # What came before would run, even if the rest is nonsense.
    except _NeverValid:
        return False
    except UnreadableSql:
        return True
    return differs


def _scan(text: str, pattern: re.Pattern[str], dialect: Dialect) -> Iterator[Token]:
    position, line, count = 0, 1, 0
    previous = Token("symbol", "", "", 0, 1)
    while position < len(text):
        if (match := pattern.match(text, position)) is None or match.lastgroup == "unsupported":
            raise _stuck(text[position : position + 2], line)
        kind, end = match.lastgroup or "", match.end()
        if kind == "block_comment":
            end = _comment_end(text, end, dialect, line)
            if dialect.name == "mysql" and _EXECUTABLE.match(text, position, end):
                kind = "executable"
        elif kind == "dollar_quote":
            if (closing := text.find(match[0], end)) < 0:
                raise _NeverValid(f"the dollar quote on line {line} is not closed")
            kind, end = "string", closing + len(match[0])
        elif kind == "line_comment" and _DOUBTFUL_LINE_END.search(match[0].rstrip()):
            raise UnreadableSql(f"servers disagree about where the comment on line {line} ends")
        piece = text[position:end]
        if kind not in ("space", "line_comment", "block_comment"):
            if (count := count + 1) > MAX_TOKENS:
                raise OverLimit(f"it passes the limit of {MAX_TOKENS:,} tokens")
            token = Token(kind, piece, piece.upper() if kind in ("word", "symbol") else "", position, line)
            _check(token, previous)
            yield (previous := token)
        position, line = end, line + piece.count("\n")


def _stuck(rest: str, line: int) -> UnreadableSql:
    if rest[0] in "'\"`":
        return _NeverValid(f"the quote on line {line} is not closed")
    # `\N` is MySQL's old spelling of NULL.
    problem = _NeverValid if rest[0] == "\\" and rest != "\\N" else UnreadableSql
    return problem(f"line {line} has syntax that is not supported, starting at {rest[0]!a}")


def _check(token: Token, previous: Token) -> None:
    if token.kind == "word":
        # SQL Server reads `1DELETE` as two tokens.
        if previous.kind in ("number", "parameter") and previous.start + len(previous.text) == token.start:
            raise UnreadableSql(f"a number runs into a word on line {token.line}")
        if not token.text.isascii() and (token.key.isascii() or not unicodedata.is_normalized("NFKC", token.text)):
            raise UnreadableSql(f"a word on line {token.line} has look-alike letters; quote it")
    elif token.kind == previous.kind == "string" and previous.text[0] in "eE":
        raise UnreadableSql(f"an escape string is continued on line {token.line}; join the parts with ||")


def _comment_end(text: str, position: int, dialect: Dialect, line: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, position):
        if mark[0] == "/*" and not dialect.nests_comments:
            raise UnreadableSql(f"the comment on line {line} has another inside it")
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise UnreadableSql(f"the comment on line {line} is not closed")
