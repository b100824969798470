"""Run signed traffic through faults on three local Kafka brokers, then check the topics independently."""

import argparse
import json
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from supervisor_stream.protocol.errors import SupervisorError
from tests.soak.failover import BOUNDS_S, measure
from tests.soak.run import Size, soak


def _options() -> argparse.Namespace:
    example = "Example: scripts/soak --faults 20 --proposals 20000"
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__, epilog=example)
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(10**9), help="for traffic and the order of faults")
    add("--faults", type=int, default=200, help="go on until this many have fired (default: 200)")
    add("--proposals", type=int, default=500_000, help="and until this many are sent (default: 500000)")
    add("--rate", type=float, default=700, help="proposals a second (default: 700)")
    add("--minutes", type=float, default=30, help="give up on those numbers after this long (default: 30)")
    add("--failover", type=int, metavar="ROUNDS", help="instead, time the hand-over after kill -9 and after SIGTERM")
    add("--directory", type=Path, help="a new directory for data and logs (default: temporary, kept on failure)")
    add("--json", action="store_true", help="print the result as JSON")
    options = parser.parse_args()
    for name in ("faults", "proposals", "rate", "minutes", "failover"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be above zero")
    if options.directory and options.directory.exists():
        parser.error(f"{options.directory} already exists")
    return options


def _say(text: str) -> None:
    print(time.strftime("%H:%M:%S", time.gmtime()), text, file=sys.stderr, flush=True)


def _table(title: str, counts: Mapping[str, int]) -> None:
    if counts:
        print(f"\n{title}", *(f"{count:>12,}  {name}" for name, count in sorted(counts.items())), sep="\n")


def _soak(options: argparse.Namespace, directory: Path) -> bool:
    _say(f"Seed {options.seed}, in {directory}")
    size = Size(options.faults, options.proposals, options.rate, options.minutes)
    result = soak(directory, options.seed, size, _say)
    if options.json:
        print(json.dumps(vars(result), indent=2))
    else:
        _table(f"{result.faults.total()} faults in {result.seconds} s", result.faults)
        _table("Not counted: they did not fire, or met no traffic", result.not_counted)
        _table("Read back", result.figures)
        _table("Violations", result.violations)
        print("", *result.examples, f"Seed {result.seed} {'FAILED' if result.violations else 'passed'}.", sep="\n")
    return not result.violations


def _failover(options: argparse.Namespace, directory: Path) -> bool:
    times = measure(directory, options.failover, _say)
    if options.json:
        print(json.dumps(times, indent=2))
    else:
        for how, seconds in times.items():
            print(f"{how}: verdicts resumed after {min(seconds)} to {max(seconds)} s; the bound is {BOUNDS_S[how]} s")
    return all(max(seconds) <= BOUNDS_S[how] for how, seconds in times.items())


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = (options.directory or Path(tempfile.mkdtemp(prefix="soak-"))).absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        passed = (_failover if options.failover else _soak)(options, directory)
    except (SupervisorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        _say(f"Interrupted. The logs are in {directory}")
        return 130
    if not passed:
        _say(f"The logs and the brokers' data are in {directory}")
    elif not options.directory:
        shutil.rmtree(directory)
    return 0 if passed else 1


sys.exit(main())
