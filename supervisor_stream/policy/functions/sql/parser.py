"""Has sqlglot parse one statement, within limits that are the same on every machine."""

import logging
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from operator import length_hint
from typing import Any, NamedTuple, SupportsIndex

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token as ParserToken
from sqlglot.tokenizer_core import TokenType

from supervisor_stream.policy.functions.sql.dialects import Dialect
from supervisor_stream.policy.functions.sql.lexer import OverLimit, Token, UnreadableSql

MAX_DEPTH = 32
MAX_CHAIN = 200
MAX_JOINS = 100
MAX_TYPE_DEPTH = 6
MAX_PIPES = 12
MAX_EFFORT_PER_TOKEN = 12
"""Ordinary statements need fewer than two turns a token."""
MAX_TURNS = 12_000
"""For all the statements of one text."""

_TURNS_PER_NODE = 3

HIDDEN_TEXT = "?"
"""Stands in for a string, unless that is plain enough to be a table's name or an interval."""

_PLAIN_STRING = re.compile(r"""[A-Za-z]?(['"])([\w .$-]{1,128})\1""")
_OPENERS = frozenset({"(", "[", "{", "CASE"})
_CLOSERS = frozenset({")", "]", "}"})
# After one of these, the parser has come back up from whatever it was reading.
_CHAIN_ENDS = frozenset({",", "AND", "OR", "WHEN", "UNION", "ON", "USING"})

_parsing: ContextVar[bool] = ContextVar("parsing", default=False)
# sqlglot's warnings quote the statement. Other users of sqlglot in this process keep theirs.
logging.getLogger("sqlglot").addFilter(lambda _: not _parsing.get())


class Tree(NamedTuple):
    root: exp.Expr
    nodes: list[exp.Expr]
    offsets: list[int]
    """Where each token starts in the text that sqlglot read."""


@dataclass(slots=True)
class Effort:
    turns: int = 0


class _Meter:
    """Stands in for sqlglot's dialect, which the parser consults at every turn, and counts the turns.

    The compiled parser cannot be subclassed. Its own `max_nodes` is used too, but is not enough: the parser
    catches that error in order to backtrack.
    """

    def __init__(self, dialect: sqlglot.Dialect, turns: Iterator[int]) -> None:
        object.__setattr__(self, "state", (dialect, turns))

    def __getattribute__(self, name: str) -> Any:
        dialect, turns = object.__getattribute__(self, "state")
        if not next(turns, 0):
            raise _too_much_effort()
        return getattr(dialect, name)


class _MeteredText(str):
    """The statement's text. The parser slices it for every error, including those that it catches and retries."""

    meter: _Meter

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        _ = self.meter.__class__  # Takes a turn.
        return super().__getitem__(key)


def parse(tokens: list[Token], dialect: Dialect, effort: Effort) -> Tree:
    """Adds the turns that it takes to `effort`, even if it fails."""
    _check_shape(tokens)
    turns_before = effort.turns
    try:
        return _parse(tokens, dialect, effort)
    except RecursionError:
        effort.turns = turns_before
    # A new thread has an empty stack, so the answer does not depend on how deep the caller was.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(_parse, tokens, dialect, effort).result()
        except RecursionError:
            raise OverLimit("it passes the parser's limit on nesting") from None


def _check_shape(tokens: list[Token]) -> None:
    """The compiled parser recurses on the C stack, where running out would end the process."""
    if sum(token.key == "JOIN" for token in tokens) > MAX_JOINS:
        raise OverLimit(f"it passes the limit of {MAX_JOINS} joins")
    # sqlglot copies the whole query at each of BigQuery's `|>`.
    if sum((bar.key, arrow.key) == ("|", ">") for bar, arrow in pairwise(tokens)) > MAX_PIPES:
        raise OverLimit(f"it passes the limit of {MAX_PIPES} pipe operators")
    levels: list[tuple[str, int]] = []
    chain = 0
    for token in tokens:
        chain = 0 if token.key in _CHAIN_ENDS else chain + 1
        if token.key in _OPENERS:
            levels.append((token.key, chain))
            chain = 0
        elif token.key in _CLOSERS:
            while levels and levels[-1][0] == "CASE":  # It was a column's name.
                levels.pop()
            chain = levels.pop()[1] if levels else chain
        elif token.key == "END" and levels and levels[-1][0] == "CASE":
            chain = levels.pop()[1]
        if len(levels) > MAX_DEPTH:
            raise OverLimit(f"it passes the limit of {MAX_DEPTH} levels of nesting")
        if chain > MAX_CHAIN:
            raise OverLimit(f"it passes the limit of {MAX_CHAIN} tokens in one term")


def _parse(tokens: list[Token], dialect: Dialect, effort: Effort) -> Tree:
    text, offsets, quoted = _render(tokens)
    allowance = MAX_EFFORT_PER_TOKEN * (len(tokens) + 50)
    reader = sqlglot.Dialect.get_or_raise(dialect.name)
    parser = reader.parser(max_nodes=allowance // _TURNS_PER_NODE)
    metered = _MeteredText(text)
    most_turns = min(allowance, MAX_TURNS - effort.turns)
    turns = iter(range(most_turns, 0, -1))
    parser.dialect = metered.meter = _Meter(reader, turns)
    silenced = _parsing.set(True)
    try:
        prepared = _prepare(reader.tokenize(text), quoted)
        _check_type_depth(prepared, parser.TYPE_TOKENS)
        (root,) = parser.parse(prepared, metered)
        if root is None:
            raise UnreadableSql("it has no statement")
    except (UnreadableSql, RecursionError):
        raise
    except ParseError as error:
        if parser._node_count > parser.max_nodes:
            raise _too_much_effort() from None
        raise UnreadableSql(_where(error, tokens, offsets)) from None
    except Exception:  # On malformed input sqlglot also raises TokenError, TypeError, IndexError and others.
        raise UnreadableSql(f"the statement on line {tokens[0].line} has a syntax error") from None
    finally:
        _parsing.reset(silenced)
        effort.turns += most_turns - length_hint(turns)
    nodes = [root]
    for node in nodes:
        nodes.extend(node.iter_expressions())
        if len(nodes) > allowance:
            raise _too_much_effort()
    return Tree(root, nodes, offsets)


def _render(tokens: list[Token]) -> tuple[str, list[int], set[tuple[int, int]]]:
    """The statement on one line with no comments or escapes, its tokens' offsets, and the spans in quotes."""
    pieces: list[str] = []
    offsets, quoted = [], set()
    length = end = 0
    for token in tokens:
        piece = token.text
        if token.kind == "string":
            plain = _PLAIN_STRING.fullmatch(piece)
            piece = f"'{plain[2] if plain else HIDDEN_TEXT}'"
        elif token.kind == "parameter":
            piece = "NULL "
        elif token.kind == "operator":
            piece = " || "
        if token.start != end or token.kind in ("string", "parameter") or pieces[-1:] == ["-"] == [piece]:
            pieces.append(" ")
            length += 1
        if token.kind in ("string", "name"):
            quoted.add((length, length + len(piece) - 1))
        pieces.append(piece)
        offsets.append(length)
        length, end = length + len(piece), token.start + len(token.text)
    return "".join(pieces), offsets, quoted


def _prepare(tokens: list[ParserToken], quoted: set[tuple[int, int]]) -> list[ParserToken]:
    if not quoted <= {(token.start, token.end) for token in tokens} or any(
        token.comments or token.token_type in (TokenType.HEREDOC_STRING, TokenType.RAW_STRING) for token in tokens
    ):
        raise UnreadableSql("its quotes or comments can be read in two ways")
    for token in tokens:
        # Keeps calls as written. sqlglot's rewrites of the functions it knows drop some arguments and double others.
        if token.token_type == TokenType.R_PAREN:
            token.comments.append(exp.SQLGLOT_ANONYMOUS)
    return tokens


def _check_type_depth(tokens: list[ParserToken], types: Collection[TokenType]) -> None:
    """The parser tries `STRUCT(` as a type and then as a call, doubling its work where no meter sees it."""
    depths = [0]
    for before, token in pairwise(tokens):
        if token.token_type == TokenType.L_PAREN:
            depths.append(depths[-1] + (before.token_type in types))
        elif token.token_type == TokenType.R_PAREN and len(depths) > 1:
            depths.pop()
        if depths[-1] > MAX_TYPE_DEPTH:
            raise OverLimit(f"it passes the limit of {MAX_TYPE_DEPTH} levels of nested types")


def _where(error: ParseError, tokens: list[Token], offsets: list[int]) -> str:
    column = (error.errors[0].get("col") if error.errors else None) or 1
    token = tokens[max(0, sum(offset < column for offset in offsets) - 1)]
    near = f" near {token.text[:30]!a}" if token.key else ""
    return f"line {token.line} has a syntax error, or syntax that is not supported,{near}".removesuffix(",")


def _too_much_effort() -> OverLimit:
    limit = f"{MAX_EFFORT_PER_TOKEN} parser turns per token, or {MAX_TURNS:,} in all"
    return OverLimit(f"it passes the limit of {limit}; shorten it, or nest it less deeply")
