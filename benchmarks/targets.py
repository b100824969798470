"""The targets for one processor process, and whether the results meet them."""

import statistics
from collections.abc import Callable
from contextlib import suppress

import msgspec

from benchmarks.bench import FULL
from benchmarks.parts.scale import GROWN
from benchmarks.results import Results, spell

Reading = tuple[str, bool | None]
"""The figure, and whether it meets the target. None if it was taken at too small a size to say."""


class Score(msgspec.Struct):
    subject: str
    target: str
    figure: str
    met: bool | None


def _ratio(ours: str, theirs: str, unit: str, meets: Callable[[float], bool]) -> Callable[[Results], Reading]:
    def read(results: Results) -> Reading:
        mine, other = results.median(ours), results.median(theirs)
        return f"{mine / other:.2f} times: {spell(mine)}{unit} to {spell(other)}{unit}", meets(mine / other)

    return read


def _under(name: str, unit: str, bound: float) -> Callable[[Results], Reading]:
    return lambda results: (f"{results.spread(name)}{unit}", results.median(name) < bound)


def _grown(what: str) -> Callable[[Results], Reading]:
    def read(results: Results) -> Reading:
        change = results.median(f"growth.{what}.per_s") / results.median(f"growth.{GROWN[what]}.per_s") - 1
        return f"{change:+.1%}", change >= -0.2

    return read


def _kept_up_with(commit: str) -> Callable[[Results], Reading]:
    def read(results: Results) -> Reading:
        ratio = statistics.median(results.ratios("processor.per_s", f"{commit}.per_s"))
        return f"{ratio:.2f} times", ratio >= 0.9

    return read


def _share_of(commit: str, name: str, most: float) -> Callable[[Results], Reading]:
    def read(results: Results) -> Reading:
        part, _, measure = name.partition(".")
        ratio = statistics.median(results.ratios(name, theirs := f"{part}.{commit}.{measure}"))
        return f"{ratio:.3g} times: {spell(results.median(name))} to {spell(results.median(theirs))}", ratio <= most

    return read


def _added_by_http(results: Results) -> Reading:
    ours, plain = results.figures["http.p50_ms"], results.figures["http_plain.p50_ms"]
    added = statistics.median(mine - other for mine, other in zip(ours, plain, strict=True))
    return f"{added:+.1f} ms, to {spell(statistics.median(plain))} ms", added <= 3


def _of_a_million(name: str, unit: str, bound: float) -> Callable[[Results], Reading]:
    def read(results: Results) -> Reading:
        figure, met = _under(name, unit, bound)(results)
        proposals = results.median(f"{name.partition('.')[0]}.proposals")
        return (figure, met) if proposals >= FULL.remembered else (f"{figure} for only {proposals:,.0f}", None)

    return read


def _level(what: str, bound_percent: float) -> Callable[[Results], Reading]:
    def read(results: Results) -> Reading:
        rise = results.median(f"steady.{what}_rise_percent")
        return f"{rise:+.1f}%, at {spell(results.median(f'steady.{what}_mb'))} MB", rise <= bound_percent

    return read


def _unattended(results: Results) -> Reading:
    percent = results.median("conversations.unattended_percent")
    return f"{percent:.1f}%", percent >= 75


def _strangers(results: Results) -> Reading:
    approved = results.median("conversations.approved")
    return f"{approved:,.0f} of {results.median('conversations.swaps'):,.0f}", approved == 0


_RATE, _PACED = "Verdicts a second", "Proposal to committed verdict, at 200 a second"
_MILLION, _STEADY = "1,000,000 remembered proposals", "Steady load for ten times a short `retention`"
_UNDATED = "1,000,000 undated ids past `retention`"
_TARGETS: list[tuple[str, str, Callable[[Results], Reading]]] = [
    (_RATE, "at least OPA's on one core", _ratio("processor.per_s", "opa.per_s", "", lambda r: r >= 1)),
    (_RATE, "at least 0.15 of the limit", _ratio("processor.per_s", "limit.per_s", "", lambda r: r >= 0.15)),
    (
        _PACED,
        "p50 at most 1.3 times the limit's",
        _ratio("processor.p50_ms", "limit.p50_ms", " ms", lambda r: r <= 1.3),
    ),
    (_PACED, "p99 under Kafka Streams' p50", _ratio("processor.p99_ms", "streams.p50_ms", " ms", lambda r: r < 1)),
    (
        "`Worker.call` round trip, through a no-op executor",
        "p50 at most 7 times the limit's p50",
        _ratio("roundtrip.p50_ms", "roundtrip.limit_p50_ms", " ms", lambda r: r <= 7),
    ),
    ("The same through the HTTP executor and a no-op service", "p50 at most 3 ms more", _added_by_http),
    (
        "The same with one fact",
        "p50 at most 2.2 times",
        _ratio("fact.p50_ms", "fact_plain.p50_ms", " ms", lambda r: r <= 2.2),
    ),
    ("Three targets against a task of 2 KB", "at most 15 µs", _under("targets.added_us", " µs", 15)),
    ("After 2,000 results of 200 KB", "under 250 MB", _under("large.memory_mb", " MB", 250)),
    *((f"Ten times the {what.replace('_', ' ')}", "throughput falls by at most 20%", _grown(what)) for what in GROWN),
    (_MILLION, "under 450 MB", _of_a_million("restore.memory_mb", " MB", 450)),
    (_MILLION, "restored in under 20 s", _of_a_million("restore.ready_s", " s", 20)),
    (_UNDATED, "under 250 MB", _of_a_million("ids.memory_mb", " MB", 250)),
    (_UNDATED, "under 250 MB, while and after it is restored", _of_a_million("ids.restored_mb", " MB", 250)),
    (_STEADY, "memory levels off (rises by at most 5%)", _level("memory", 5)),
    (_STEADY, "the compacted changelog levels off (at most 15%)", _level("changelog", 15)),
    ("One tenant floods its partition", "p99 on the others under 250 ms", _under("flood.p99_ms", " ms", 250)),
    ("Idle, with 12 partitions", "under 3% of a core", _under("idle.cpu_percent", " %", 3)),
    ("Recorded conversations", "at least 75% need no person", _unattended),
    ("Their calls, with a stranger's target", "none is approved", _strangers),
]


def scores(results: Results) -> list[Score]:
    """For the targets whose figures were measured."""
    found = []
    beside = []
    for commit in results.commits:
        beside += [
            (_RATE, f"at least 0.9 of {commit}'s", _kept_up_with(commit)),
            ("CPU µs of a whole call", f"at most 0.6 of {commit}'s", _share_of(commit, "calls.cpu_us", 0.6)),
            ("MB that a fleet fetches", f"at most 0.05 of {commit}'s", _share_of(commit, "fleet.fetched_mb", 0.05)),
        ]
    for subject, target, read in beside + _TARGETS:
        with suppress(KeyError):
            found.append(Score(subject, target, *read(results)))
    return found
