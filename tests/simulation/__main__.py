"""Run the core through seeded duplicates, crashes, reloads and clock jumps, and check its invariants."""

import argparse
import secrets
import sys
import traceback
from collections import Counter

from tests.simulation.world import STEPS, World


def main():
    parser = argparse.ArgumentParser(
        prog="scripts/simulate", description=__doc__, epilog="Example: scripts/simulate --seed 1 --count 200"
    )
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="the first seed (default: random)")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to run, counting up (default: 1)")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"moves in each run (default: {STEPS})")
    parser.add_argument("--events", action="store_true", help="list how often each kind of event happened")
    options = parser.parse_args()
    if options.count < 1 or options.steps < 1:
        parser.error("--count and --steps must be at least 1")

    reached = Counter()
    for seed in range(options.seed, options.seed + options.count):
        try:
            world = World(seed).run(options.steps)
        except Exception:
            traceback.print_exc()
            print(f"seed {seed} FAILED. Repeat it with: scripts/simulate --seed {seed} --steps {options.steps}")
            return 1
        print(f"seed {seed} passed, outputs {world.digest.hexdigest()[:16]}", flush=True)
        reached += world.reached
    if options.events:
        for event, count in sorted(reached.items()):
            print(f"{count:>10,}  {event}")
    return 0


sys.exit(main())
