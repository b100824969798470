"""Coverage-guided fuzzing of the parsers. Run it with `scripts/fuzz`.

A target takes any bytes. It returns if they were handled or cleanly refused, and raises if it has found a bug.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    run: Callable[[bytes], bool]
    """Returns whether the input was accepted, which every seed must be."""
    seeds: Sequence[str]
    words: Sequence[str] = ()
    """Fragments to splice in. Parsers written in C give the fuzzer no hints of their own."""
    is_json: bool = False
