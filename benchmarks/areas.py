"""Sorting sampled stacks into the areas of the processor's work."""

from collections import Counter
from collections.abc import Mapping

from benchmarks.results import Table, spell

Stack = tuple[str, ...]
"""Frames as `path:function`, innermost first."""

# The innermost frame that matches decides, and of its matches the first. A helper that several areas share, like
# the codec, matches none, so its time goes to its caller.
# A place is the start of a frame within our package, or, after a leading slash, within a library.
AREAS = {
    "Verify the signature": "protocol/signatures.py:verify core/reading.py:_authorize protocol/keys.py",
    "Sign grants and audit": "protocol/signatures.py:sign core/outbox.py:_sign /nacl/",
    "Decode and validate": "core/reading.py",
    "Look for secrets": "core/masks.py",
    "Seal grants and replies": "core/outbox.py:_seal",
    "Audit record and chain": "core/engine.py:_begin core/engine.py:_finish protocol/audit.py",
    "Encode verdict and reply": "core/answers.py core/outbox.py",
    "State and changelog entries": "core/state.py:commit core/state.py:_track core/timers.py core/state.py:_clear "
    "core/engine.py:take core/engine.py:_keep",
    "Judge: rules": "policy/ core/check.py:_rule core/check.py:_object core/check.py:_arguments",
    "Judge: budgets": "core/budgets.py core/check.py:_budget",
    "Judge: the rest of the core": "core/check.py core/proposals.py core/lifecycle.py core/intake.py core/engine.py "
    "core/outcomes.py core/runs.py",
    "Metrics and logs": "processor/telemetry/",
    "Kafka: pack records": "kafka/producers.py:pack processor/writer.py:_changelog",
    "Kafka: transactions": "processor/writer.py kafka/producers.py /aiokafka/producer/",
    "Kafka: fetch": "kafka/feed.py kafka/reader.py processor/inbox.py /aiokafka/consumer/ /faust/",
    "Kafka: wire protocol and sockets": "/aiokafka/conn.py /aiokafka/client.py",
    "Batching": "processor/session.py processor/partition.py",
}
_PLACES = [
    (place if place.startswith("/") else f"supervisor_stream/{place}", area)
    for area, places in AREAS.items()
    for place in places.split()
]
_FUNCTIONS_SHOWN = 15


def area_of(stack: Stack) -> str:
    matches = (area for frame in stack for place, area in _PLACES if place in frame)
    return next(matches, "Event loop and other")


def tables(title: str, samples: Mapping[Stack, int], total_us: float) -> list[Table]:
    """`total_us` was timed without the sampler, and is shared out as the samples are."""
    areas: Counter[str] = Counter()
    functions: Counter[str] = Counter()
    for stack, count in samples.items():
        areas[area_of(stack)] += count
        functions["`" + "/".join(stack[0].split("/")[-2:]) + "`"] += count

    def rows(counts: list[tuple[str, int]]) -> list[list[str]]:
        return [[name, f"{n / areas.total():.1%}", spell(total_us * n / areas.total())] for name, n in counts]

    everything = rows([*areas.most_common(), (f"All ({areas.total():,} samples)", areas.total())])
    busiest = rows(functions.most_common(_FUNCTIONS_SHOWN))
    return [
        Table(f"{title}, by area", ["Area", "Share", "µs a proposal"], everything),
        Table(f"{title}, by function", ["Function, with the native code that it calls", "Share", "µs"], busiest),
    ]
