"""One target under libFuzzer, which ends the process itself: `python -m tests.fuzz.worker TARGET [OPTIONS]`."""

import sys
from random import Random

import atheris

from tests.fuzz.mutation import mutate_json

with atheris.instrument_imports(include=["supervisor_stream"]):
    from tests.fuzz.targets import TARGETS

    target = TARGETS[sys.argv[1]]
    for seed in target.seeds:  # some modules are imported on first use
        target.run(seed.encode())


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    changed = mutate_json(data, Random(seed)) if seed % 2 else None
    return changed[:max_size] if changed else atheris.Mutate(data, max_size)


def run(data: bytes) -> None:
    target.run(data)


atheris.Setup([sys.argv[0], *sys.argv[2:]], run, **({"custom_mutator": mutate} if target.is_json else {}))
atheris.Fuzz()
