"""The parts of the benchmark. Each measures one thing, and adds it to the results."""

from collections.abc import Callable, Coroutine
from typing import Any

from benchmarks.bench import Bench
from benchmarks.parts import comparing, cpu, ids, isolation, scale, state, strangers

PARTS: dict[str, Callable[[Bench], Coroutine[Any, Any, None]]] = {
    "throughput": comparing.throughput,
    "latency": comparing.latency,
    "roundtrip": comparing.roundtrip,
    "http": comparing.http,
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
}
