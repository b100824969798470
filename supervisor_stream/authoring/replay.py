"""Running an events file through the core, one line at a time."""

from collections.abc import Callable, Iterator
from typing import IO, cast

from supervisor_stream.authoring.events import read_event
from supervisor_stream.authoring.source import Source
from supervisor_stream.core import Batch
from supervisor_stream.core.simulation import Simulation
from supervisor_stream.policy import Policy, PolicyError
from supervisor_stream.policy.diagnostics import Report
from supervisor_stream.policy.encoding import read_lines
from supervisor_stream.protocol.times import spell

_START_IT = 'begin with a line like {"at": "2027-01-05T10:00:00Z"}'


def replay(
    policy: Policy, source: Source, file: str, now_ms: int, warn: Callable[[str], None]
) -> Iterator[tuple[int, Batch]]:
    """What each line, and each timer before it, gave rise to. Raises `PolicyError` at a line that is broken."""
    stream = cast(IO[bytes], source)
    first_ms = _first_time_ms(stream, file)
    source.rewind()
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


def _first_time_ms(stream: IO[bytes], file: str) -> int | None:
    try:
        for number, line in read_lines(stream, file):
            if b'"at"' in line and (at_ms := read_event(line, file, number).at_ms) is not None:
                return at_ms
    except PolicyError:
        pass  # it is raised again when the replay gets there
    return None
