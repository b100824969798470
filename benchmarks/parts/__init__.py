"""The parts of the benchmark. Each measures one thing, and adds it to the results."""

from collections.abc import Callable, Coroutine
from typing import Any

from benchmarks.bench import Bench
from benchmarks.parts import calls, comparing, cpu, ids, isolation, results, scale, state, strangers

PARTS: dict[str, Callable[[Bench], Coroutine[Any, Any, None]]] = {
    "throughput": comparing.throughput,
    "latency": comparing.latency,
    "calls": calls.calls,
    "roundtrip": calls.roundtrip,
    "fact": calls.fact,
    "http": calls.http,
    "fleet": results.fleet,
    "large": results.large,
    "growth": scale.growth,
    "scaling": scale.scaling,
    "restore": state.restore,
    "ids": ids.ids,
    "steady": state.steady,
    "flood": isolation.flood,
    "idle": isolation.idle,
    "profile": cpu.profile,
    "core": cpu.core,
    "conversations": strangers.conversations,
    "targets": cpu.targets,
}
