"""`replay`."""

import contextlib
import os
import sys
import time
from typing import IO, Annotated

import typer

from supervisor_stream.cli.options import Json
from supervisor_stream.protocol.errors import SupervisorError


def replay(
    events: Annotated[str, typer.Argument(metavar="EVENTS", help="JSON Lines, or - for standard input.")],
    policy: Annotated[str, typer.Option(metavar="FILE", help="The policy to judge by.")] = "policy.yaml",
    as_json: Json = False,
) -> None:
    """Judge a file of events as the processor would, with no broker.

    Example: supervisor-stream replay --policy policy.yaml events.jsonl

    A line is a proposal, or {"at": TIME, "topic": "proposals" | "commands" | "outcomes", "value": {...}}.
    `at` is optional, and alone it only moves the clock. Exits 0 whatever the verdicts are.
    """
    from supervisor_stream.policy import load_policy
    from supervisor_stream.tools.authoring.events import EventStream
    from supervisor_stream.tools.authoring.replay import JsonLines, Screen, Table
    from supervisor_stream.tools.authoring.replay import replay as run

    loaded, file = load_policy(policy), "stdin" if events == "-" else events
    screen = Screen()
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    output = JsonLines(screen, file) if as_json else Table(screen, colour=colour)
    try:
        with _opened(events) as stream:
            source = EventStream(stream, screen.before_read)
            try:
                for number, batch in run(loaded, source, file, time.time_ns() // 1_000_000, screen.warn):
                    screen.line = number
                    output.show(number, batch)
                    for bug in batch.errors:
                        screen.warn(f"{file}:{number}: this is a bug in supervisor-stream: {bug!r}")
                output.finish()
            finally:
                screen.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
