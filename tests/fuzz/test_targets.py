"""Fuzzing has its own command. This only keeps its targets and seeds in step with the code."""

from random import Random

import pytest

from tests.fuzz.mutation import mutate_json
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds_and_survives_damage_to_them(name):
    target, random = TARGETS[name], Random(1)
    for seed in (text.encode() for text in target.seeds):
        assert target.run(seed), seed
        target.run(seed[: len(seed) // 2])
        for _ in range(20 if target.is_json else 0):
            target.run(mutate_json(seed, random))
    assert not target.run(b"\x04\xff(")
