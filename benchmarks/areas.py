"""Sorting sampled stacks into the areas of the processor's work."""

import re
from collections import Counter
from collections.abc import Mapping

from benchmarks.results import Table, spell

Stack = tuple[str, ...]
"""Frames as `path:function`, innermost first."""

# The innermost frame that matches decides, and of its matches the first. A helper that several areas share, like
# the codec, matches none, so its time goes to its caller.
_AREAS = {
    "Verify the signature": r"signatures\.py:(verify|_derive)|intake\.py:_authorize|protocol/keys\.py",
    "Sign grants and audit": r"signatures\.py:sign|engine\.py:_sign|/nacl/",
    "Decode and validate": r"core/reading\.py",
    "Audit record and chain": r"engine\.py:(_begin|_finish)|protocol/audit\.py",
    "Encode verdict and reply": r"core/answers\.py",
    "State and changelog entries": r"core/state\.py:(commit|_track|_thin|_clear)|engine\.py:(take|_keep)",
    "Judge: rules": r"supervisor_stream/policy/|check\.py:(_rule|_object|_arguments)",
    "Judge: budgets": r"core/budgets\.py|check\.py:_budget",
    "Judge: the rest of the core": r"core/(check|proposals|lifecycle|intake|engine|outcomes|runs)\.py",
    "Metrics and logs": r"supervisor_stream/processor/telemetry/",
    "Kafka: pack records": r"writer\.py:(pack|_changelog)|message_accumulator\.py:append",
    "Kafka: transactions": r"processor/writer\.py|kafka/producers\.py|aiokafka/producer/",
    "Kafka: fetch": r"aiokafka/consumer/|kafka/(feed|reader)\.py|processor/inbox\.py|/faust/",
    "Kafka: wire protocol and sockets": r"aiokafka/(conn|client)\.py",
    "Batching": r"processor/(session|partition)\.py",
}
_PATTERNS = {area: re.compile(pattern) for area, pattern in _AREAS.items()}
_FUNCTIONS_SHOWN = 15


def area_of(stack: Stack) -> str:
    matches = (area for frame in stack for area, pattern in _PATTERNS.items() if pattern.search(frame))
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
