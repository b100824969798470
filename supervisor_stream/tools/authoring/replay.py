"""Running an events file through the core one line at a time, and printing what comes of it."""

import contextlib
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO

from supervisor_stream.core import Batch
from supervisor_stream.core.replay import Simulation
from supervisor_stream.policy import Policy, PolicyError
from supervisor_stream.policy.diagnostics import Report
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import BaseCommand
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Finding, Outcome, Proposal
from supervisor_stream.protocol.text import shorten, visible, visible_json
from supervisor_stream.protocol.times import spell
from supervisor_stream.tools.authoring.events import EventStream, read_event, read_lines

_START_IT = 'begin with a line like {"at": "2027-01-05T10:00:00Z"}'

_OPENINGS = {topic: b'{"topic":"%b","value":' % topic.encode() for topic in (*topics.VERDICTS, topics.REPLIES)}
_COLOURS = {"approve": 32, "escalate": 33, "revise": 36, "block": 31, "refused": 31, "ignored": 35, "unknown": 35}
_ROW = "{:>6}  {:<19}  {:<16}  {:<24}  {}  {}"
_MAX_WAITING = 1_000
_RULES_LISTED = 20


def print_replay(policy: Policy, events: str, *, as_json: bool) -> None:
    """`events` is a file's name, or - for standard input."""
    screen, file = Screen(), "stdin" if events == "-" else events
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    output = JsonLines(screen, file) if as_json else Table(screen, colour=colour)
    try:
        with _opened(events) as stream, contextlib.ExitStack() as stack:
            stack.callback(screen.flush)
            source = EventStream(stream, screen.before_read)
            for number, batch in replay(policy, source, file, time.time_ns() // 1_000_000, screen.warn):
                screen.line = number
                output.show(number, batch)
                for bug in batch.errors:
                    screen.warn(f"{file}:{number}: this is a bug in supervisor-stream: {bug!r}")
            output.finish()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SupervisorError(f"The replay of {file} could not go on: {error.strerror or error}.") from None


def _opened(events: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    if events == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    try:
        return open(events, "rb")
    except OSError as error:
        message = f"{events} cannot be read: {error.strerror or error}."
        raise SupervisorError(message, fix="check the path, or give - to read standard input") from None


def replay(
    policy: Policy, stream: EventStream, file: str, now_ms: int, warn: Callable[[str], None]
) -> Iterator[tuple[int, Batch]]:
    """What each line, and each timer before it, gave rise to. Raises `PolicyError` at a line that is broken."""
    first_ms = _first_time_ms(stream, file)
    stream.rewind()
    simulation = Simulation(policy, now_ms if first_ms is None else first_ms)
    guessed, went_back, number = first_ms is None, False, 0
    for number, line in read_lines(stream, file):
        if number == 1 and (line.strip() == b"{" or line.lstrip().startswith(b"[")):
            warn(f"{file}:1: this looks like one JSON document, and replay needs one object a line: try `jq -c`")
        at_ms, topic, value = read_event(line, file, number)
        if at_ms is not None and guessed:
            guessed = False
            message = f"the first time in the stream came too late to start the clock, which started at {spell(now_ms)}"
            if at_ms < now_ms:
                raise Report(file).fatal(number, "bad-event", message, _START_IT)
            warn(f"{file}:{number}: {message}")
        if at_ms is not None and at_ms < simulation.now_ms and not went_back:
            went_back = True
            warn(
                f"{file}:{number}: the clock never goes back, so it stays at {spell(simulation.now_ms)}. "
                "Later lines that are out of order are treated alike."
            )
        for batch in simulation.advance(simulation.now_ms if at_ms is None else at_ms, before=topic):
            yield number, batch
        if topic is not None:
            yield number, simulation.send(topic, value, number)
    for batch in simulation.advance(simulation.now_ms):
        yield number, batch


def _first_time_ms(stream: EventStream, file: str) -> int | None:
    try:
        for number, line in read_lines(stream, file):
            if b'"at"' in line and (at_ms := read_event(line, file, number).at_ms) is not None:
                return at_ms
    except PolicyError:
        pass  # it is raised again when the replay gets there
    return None


class Screen:
    """Standard output and error, written in order, with a line of progress beneath them."""

    def __init__(self) -> None:
        self.line = 0
        self._waiting: list[bytes] = []
        self._on_terminal = sys.stderr.isatty()
        self._progress = ""
        self._started_s = time.monotonic()

    def write(self, line: bytes) -> None:
        self._waiting.append(line)
        if len(self._waiting) >= _MAX_WAITING:
            self.flush()

    def warn(self, message: str) -> None:
        self.flush()
        print(visible(message), file=sys.stderr, flush=True)

    def flush(self) -> None:
        self._draw("")
        waiting, self._waiting = self._waiting, []
        sys.stdout.buffer.write(b"".join(waiting))
        sys.stdout.buffer.flush()

    def before_read(self, stream: EventStream) -> None:
        """The read may wait, so everything so far is shown first."""
        self.flush()
        if self._on_terminal and self.line and not stream.isatty():
            share = f", {min(stream.read_bytes / stream.size_bytes, 1):.0%}" if stream.size_bytes else ""
            self._draw(f"Replaying: line {self.line:,}{share}, {time.monotonic() - self._started_s:.0f} s")

    def _draw(self, progress: str) -> None:
        if progress != self._progress:
            print("\r\x1b[K" + progress, end="", file=sys.stderr, flush=True)
            self._progress = progress


class JsonLines:
    def __init__(self, screen: Screen, file: str) -> None:
        self._screen, self._file = screen, file

    def show(self, number: int, batch: Batch) -> None:
        for output in batch.outputs:
            if (opening := _OPENINGS.get(output.topic)) and not output.is_for_executors_only:
                self._screen.write(opening + visible_json(output.value) + b"}\n")
        for record in batch.records:
            if _came_to_nothing(record) or record.unmatched or record.still_blocking or _recalls(record):
                self._screen.warn(f"{self._file}:{number}: {_result(record)}: {record.reason}")

    def finish(self) -> None:
        self._screen.flush()


class Table:
    """Its columns have fixed widths, so that a row can be printed as soon as it is known."""

    def __init__(self, screen: Screen, *, colour: bool) -> None:
        self._screen, self._colour = screen, colour
        self._results: Counter[str] = Counter()
        self._rules: Counter[tuple[str, str]] = Counter()

    def show(self, number: int, batch: Batch) -> None:
        for record in batch.records:
            if record.kind == "timer" and record.id is None:
                continue  # a sweep only forgets
            if not self._results:
                self._write(_ROW.format("LINE", "TIME (UTC)", "ID", "ACTION", "RESULT   ", "WHY"))
            result = _result(record)
            self._results[result] += 1
            findings = record.findings if record.verdict not in (None, "approve") else []
            self._rules.update({(f.rule, f.verdict) for f in findings})
            self._rules.update({(f.rule, f"{f.verdict}, in shadow") for f in record.shadow})
            first, *others = _why(record, findings)
            where = "timer" if record.kind == "timer" else number
            at = record.at.isoformat(" ", "seconds")[:19]
            name, subject = visible(record.id or record.command or "-"), visible(_subject(record, findings))
            self._write(_ROW.format(where, at, name, subject, self._painted(result), visible(first)))
            for other in others:
                self._write(_ROW.format("", "", "", "", " " * 9, visible(other)))

    def finish(self) -> None:
        totals = ", ".join(f"{count:,} {result}" for result, count in self._results.most_common())
        self._write(f"\n{totals}" if totals else "No events.")
        for (rule, verdict), count in self._rules.most_common(_RULES_LISTED):
            self._write(f"{count:>8,}  {visible(rule)} ({verdict})")
        if len(self._rules) > _RULES_LISTED:
            self._write(f"          and {len(self._rules) - _RULES_LISTED:,} more")
        self._screen.flush()

    def _painted(self, result: str) -> str:
        return f"\x1b[{_COLOURS[result]}m{result:<9}\x1b[0m" if self._colour and result in _COLOURS else f"{result:<9}"

    def _write(self, text: str) -> None:
        self._screen.write(text.rstrip().encode(sys.stdout.encoding or "utf-8", "backslashreplace") + b"\n")


def _came_to_nothing(record: AuditRecord) -> bool:
    """Whether this was a command or an outcome with no effect, of which no verdict or reply would tell."""
    idle = record.result != "applied" or record.repeated
    return idle and record.verdict is None and record.kind in ("command", "outcome", "invalid")


def _recalls(record: AuditRecord) -> bool:
    return record.live_grants is not None and record.live_grants.count > 0


def _result(record: AuditRecord) -> str:
    if record.repeated:
        return "repeated"
    if record.verdict is not None or record.result != "applied":
        return record.verdict or record.result
    return record.state or record.result


def _subject(record: AuditRecord, findings: list[Finding]) -> str:
    given = input_of(record)
    if isinstance(given, BaseCommand):
        return f"({given.type}) {record.action or ''}"
    if record.kind == "outcome" and record.id is None:
        return "(join)"
    if isinstance(given, Outcome) and given.fact is not None:
        return f"(fact) {given.fact}"
    if not isinstance(given, Proposal):
        return f"({record.kind}) {record.action or ''}"
    names = [action.name for action in given.actions]
    step = next((finding.step for finding in findings if finding.verdict == record.verdict), None) or 0
    return names[0] if len(names) == 1 else f"{names[step]} (step {step})"


def _why(record: AuditRecord, findings: list[Finding]) -> list[str]:
    strictest_first = sorted(findings, key=lambda finding: finding.verdict != record.verdict)
    lines = [f"{finding.rule}: {finding.reason}" for finding in strictest_first]
    if not lines and not (record.kind == "proposal" and record.verdict == "approve"):
        lines.append(record.reason)
    lines += [f"in shadow, {finding.rule} would {finding.verdict}: {finding.reason}" for finding in record.shadow]
    for each in record.look_ups:
        lines.append(f"looks up {each.fact}: {each.action.name} {shorten(encode(each.action.args).decode(), 400)}")
    if record.suggestion is not None:
        lines.append("suggested: " + shorten(encode(record.suggestion.actions).decode(), 400))
    return lines or [""]
