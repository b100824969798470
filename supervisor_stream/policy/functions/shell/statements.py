"""Walks tree-sitter's tree, and reads each simple command, redirection and here-document as bash would."""

import re
from functools import cache
from itertools import islice
from typing import NamedTuple, NoReturn

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from supervisor_stream.policy.functions.shell.words import Commands, UnreadableShell, Word, WordReader
from supervisor_stream.policy.scope import MAX_STEPS

_MAX_DELIMITER_BYTES = 1_000
"""The parser keeps the delimiters of open here-documents in 1 KiB, with 8 bytes more for each."""
_DELIMITER = re.compile(rb"""<(?=<-?\s*+('(?:[^'\\\n]|\\.)*+|"(?:[^"\\\n]|\\.)*+|(?:[^\s\\]|\\.)*+))""", re.DOTALL)
# The parser indexes C's tables of characters by code point, so `{` before a high one ends the process.
# To bash, all that is outside ASCII is just part of a word.
_ASCII_ONLY = bytes(range(128)).ljust(256, b"_")

_CHUNK_BYTES = 128
_STEPS_PER_CHUNK = 32
_STEPS_PER_NODE = 3

_SIMPLE = frozenset(
    {"command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments"}
    | {"test_command", "file_redirect", "herestring_redirect"}
)
_COMPOUND = frozenset(
    {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "redirected_statement"}
    | {"if_statement", "elif_clause", "else_clause", "while_statement", "for_statement", "do_group"}
    | {"case_statement", "case_item", "function_definition", "heredoc_redirect"}
)
_HOLDS_WORDS = frozenset({"for_statement", "case_statement", "case_item", "function_definition"})
_RESERVED = frozenset(
    b"! [[ ]] { } case coproc do done elif else esac fi for function if select then until while".split()
)
_DECLARING = frozenset({"declare", "export", "local", "readonly", "typeset"})

_UNPORTABLE = re.compile(rb"[\x00\x01\x7f]")
_SPACE = re.compile(rb"(?:[ \t\n]|\\\n)*+")
_BLANKS = re.compile(rb"(?:[ \t]|\\\n)*+")
_COMMENT = re.compile(rb"#[^\n]*+")
_OPERATOR = re.compile(rb";;&|;;|;&|&&|\|\||\|&|[;&|()]")
_REDIRECTION = re.compile(rb"(?:[0-9]++|(\{\w++\}))?+(?![<>]\()(<<<|<<-|<<|<>|<&|>&|>>|>\||<|>)|&>>?")
_IN_A_TEST = re.compile(rb"&&|[|()\n]|[<>](?!\()")
_ASSIGNMENT = re.compile(rb"([A-Za-z_]\w*+)\+?=")
_DESCRIPTOR = re.compile(r"[0-9]+-?|-")
_LINE = re.compile(rb"[^\n]*+")
_JOINED_LINE = re.compile(rb"(?:[^\\\n]|\\.?)*+", re.DOTALL)
# Bash and the programs that it starts read no other variables, so a loop over one changes no command.
_SETTING = re.compile(rb"[A-Z]|_proxy\Z")


class _HereDocument(NamedTuple):
    delimiter: bytes
    strips_tabs: bool
    is_quoted: bool


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


class ScriptReader(WordReader):
    def __init__(self, text: bytes, commands: Commands) -> None:
        super().__init__(text, commands)
        self._substitutions: dict[int, Node] = {}
        """By where their commands start."""
        self._waiting: list[_HereDocument] = []
        """Their bodies follow the next line break."""

    def read(self) -> None:
        root = self._parse()
        pending = [root]
        while pending:
            node = pending.pop()
            if node.type in ("command_substitution", "process_substitution"):
                self._substitutions[node.children[0].end_byte] = node
            pending += node.children
        self._walk(root.children)
        self._skip_space()
        if self.position != len(self.text) or self._waiting:
            self._disagree()

    def script(self, text: bytes) -> None:
        ScriptReader(text, self.commands).read()

    def _parse(self) -> Node:
        text, spend = self.text.translate(_ASCII_ONLY), self.commands.spend
        # The parser keeps every way to group a pipeline, or to pair up backquotes, until the statement ends.
        spend(60 + len(text) // 16 + (text.count(b"|") ** 2 + 4 * text.count(b"`") ** 2) // 20)
        if unportable := _UNPORTABLE.search(text):
            self.position = unportable.start()
            self.refuse("has a control character")
        if sum(8 + len(found[1]) for found in islice(_DELIMITER.finditer(text), 128)) > _MAX_DELIMITER_BYTES:
            raise UnreadableShell(f"its `<<` and the words after them pass the limit of {_MAX_DELIMITER_BYTES} bytes")
        chunks = 0

        # The parser may read a stretch many times over. It cannot be interrupted, but its text can end.
        def chunk(offset: int, _: object) -> bytes:
            nonlocal chunks
            chunks += 1
            return text[offset : offset + _CHUNK_BYTES] if chunks * _STEPS_PER_CHUNK <= MAX_STEPS else b""

        root = Parser(_language()).parse(chunk).root_node
        spend(chunks * _STEPS_PER_CHUNK + root.descendant_count * _STEPS_PER_NODE)
        if root.has_error:
            node = root
            while not node.is_error and (inner := next((each for each in node.children if each.has_error), None)):
                node = inner
            self.position = node.start_byte
            self.refuse("has a syntax error")
        return root

    def _disagree(self) -> NoReturn:
        self.refuse("has syntax that is not supported, or that parsers read differently")

    def substitution(self) -> None:
        self.position += 2
        node = self._substitutions.get(self.position) or self._disagree()
        outer, self._waiting = self._waiting, []
        start = self.position
        self._walk(node.children[1:])
        if self.position != node.end_byte or self._waiting or (outer and b"\n" in self.text[start : self.position]):
            self._disagree()
        self._waiting = outer

    def _walk(self, nodes: list[Node]) -> None:
        pending = [(node, "") for node in reversed(nodes)]
        while pending:
            node, parent = pending.pop()
            if node.end_byte > self.position:
                self._skip_space()
            if node.end_byte <= self.position:  # It was read with a simple command, or is a comment or a body.
                continue
            kind = node.type
            is_here = self._starts_here(node)
            if is_here and self.at(b"(("):
                self.arithmetic()
            elif kind in _COMPOUND:
                if is_here and kind == "heredoc_redirect":
                    self._simple_command()
                pending += ((child, kind) for child in reversed(node.children))
            elif not is_here:
                self._disagree()
            elif kind in _SIMPLE:
                self._test() if self.at(b"[[") else self._simple_command()
                if node.end_byte > self.position and self.text[self.position : node.end_byte].strip():
                    self._disagree()
            elif not node.is_named:
                self._token(node)
            elif parent in _HOLDS_WORDS:
                self._loose_word(kind, parent)
            else:
                self._disagree()

    def _starts_here(self, node: Node) -> bool:
        """The parser sometimes counts the space before a token as a part of it."""
        return node.start_byte <= self.position and bool(_SPACE.fullmatch(self.text, node.start_byte, self.position))

    def _token(self, node: Node) -> None:
        """A keyword or an operator, which must be a whole one to bash too."""
        if not self.take(_OPERATOR):
            self.word()
        if self.position != node.end_byte:
            self._disagree()

    def _loose_word(self, kind: str, parent: str) -> None:
        """A loop's variable or value, the subject or a pattern of `case`, or a function's name."""
        word = self.word()
        if word is None or word.source in (b"do", b"esac"):
            self._disagree()
        if (kind, parent) == ("variable_name", "for_statement") and _SETTING.search(word.source):
            self.commands.add("=", [word, Word(f"${word.text}", False, b"")])

    def _skip_space(self) -> None:
        while True:
            self.commands.spend(1)
            self.take(_BLANKS)
            self.take(_COMMENT)
            if not self.at(b"\n"):
                return
            self.position += 1
            waiting, self._waiting = self._waiting, []
            for document in waiting:
                self._body(document)

    def _body(self, document: _HereDocument) -> None:
        start = self.position
        while True:
            self.commands.spend(2)
            end = self.position
            found = self.take(_LINE if document.is_quoted else _JOINED_LINE)
            line = found[0].replace(b"\\\n", b"") if found else b""
            line = line.lstrip(b"\t") if document.strips_tabs else line
            if line == document.delimiter:
                break
            # Inside `$(…)`, some versions of bash end the document at `EOF)`.
            if not self.at(b"\n") or (line.startswith(document.delimiter) and b")" in line):
                self.refuse("is in a here-document that has no clear end")
            self.position += 1
        if not document.is_quoted:
            after, self.position = self.position, start
            self.quoted(end)
            self.position = after
        self.position += self.at(b"\n")

    def _simple_command(self) -> None:
        words: list[Word] = []
        place = 0
        while self.take(_BLANKS) and not self.at(b"#"):
            if redirection := self.take(_REDIRECTION):
                self._redirect(redirection)
                continue
            before = len(self.commands.found)
            if (word := self.word()) is None:
                break
            if self.at(b"<", b">") and _REDIRECTION.fullmatch(word.source + b">"):  # split by a line break
                self._disagree()
            if not words and self._assigns(word, before):
                continue
            if not words:
                place = before
            elif words[0].text in _DECLARING:
                self._assigns(word, before)
            words.append(word)
        if self.at(b"("):
            self._disagree()
        if words:
            self._run(words, place)

    def _assigns(self, word: Word, place: int) -> bool:
        if found := _ASSIGNMENT.match(word.source):
            value = word._replace(text=word.text[found.end() :])
            self.commands.add("=", [Word(found[1].decode(), True, found[1]), value], place)
        return found is not None

    def _run(self, words: list[Word], place: int) -> None:
        name, *args = words
        if not name.is_literal:
            self.refuse("runs a command whose name is not literal")
        if name.source in _RESERVED:
            self._disagree()
        self.commands.add(name.text, args, place)
        if name.source == b"time":  # a keyword, which the parser takes for a command
            timed = args[next((n for n, word in enumerate(args) if word.source not in (b"-p", b"--")), len(args)) :]
            if timed and (timed[0].source == b"time" or _ASSIGNMENT.match(timed[0].source)):
                self._disagree()
            if timed:
                self._run(timed, place + 1)

    def _redirect(self, found: re.Match[bytes]) -> None:
        operator, place = found[2] or found[0], len(self.commands.found)
        self.take(_BLANKS)
        # A `-` that closes a descriptor is a token by itself, whatever follows it.
        closes = operator.endswith(b"&") and self.at(b"-")
        word = None if found[1] or self.at(b"#") else self.word()
        if word is None or (closes and word.source != b"-"):
            self._disagree()
        if operator in (b"<<", b"<<-"):
            if not word.is_literal or not word.text or "\n" in word.text:
                self._disagree()
            delimiter = word.text.encode()
            self._waiting.append(_HereDocument(delimiter, operator == b"<<-", is_quoted=delimiter != word.source))
        elif operator == b"<":
            if word.text.startswith(("/dev/tcp/", "/dev/udp/")):  # Bash opens a connection.
                self.commands.add(">", [word], place)
        elif operator not in (b"<<<", b"<&"):
            is_copy = operator == b">&" and _DESCRIPTOR.fullmatch(word.text)
            if operator == b">&" and not is_copy and not (word.is_literal and word.source == word.text.encode()):
                self.refuse("has a `>&` whose file bash would expand twice")
            if not is_copy and word.text != "/dev/null":
                self.commands.add(">", [word], place)

    def _test(self) -> None:
        """`[[ … ]]`, in which `&&`, `<` and brackets are not the shell's operators."""
        words: list[Word] = []
        place = len(self.commands.found)
        while not words or words[-1].source != b"]]":
            self.take(_BLANKS)
            if self.at(b"#") or (self.at(b"\n") and self._waiting):
                self._disagree()
            if operator := self.take(_IN_A_TEST):
                words.append(Word(operator[0].decode(), True, operator[0]))
            else:
                words.append(self.word() or self._disagree())
        if words[0].source != b"[[":
            self._disagree()
        self.commands.add("[[", words[1:], place)
