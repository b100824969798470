"""Measure the processor beside its peers, and against its targets.

Example: scripts/benchmark throughput latency --quick --contenders processor,limit

The report goes to standard output, as Markdown. Exits 1 if a verdict was wrong or a part could not finish.
"""

import argparse
import asyncio
import os
import platform
import selectors
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import chart, commits, report
from benchmarks.bench import CONTENDERS, FULL, QUICK, Bench
from benchmarks.parts import PARTS
from benchmarks.programs import Missing
from benchmarks.referee import Wrong
from benchmarks.workload import generated_calls, read_calls
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.dev.kafka import LocalKafka
from supervisor_stream.tools.dev.kafka_jars import VERSION

_BROKER = {"log.cleaner.backoff.ms": 1_000, "log.segment.delete.delay.ms": 1_000}


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:<15}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all")
    add("--quick", action="store_true", help="small sizes, for tuning")
    add("--contenders", default=",".join(CONTENDERS), metavar="A,B", help="for throughput and latency: %(default)s")
    add("--against", action="append", default=[], metavar="COMMIT", help="it is a contender too; repeatable")
    add("--calls", type=Path, metavar="FILE", help="JSON Lines with `action` and `args`; default: generated calls")
    add("--conversations", type=Path, metavar="FILE", help="JSON Lines, for the part `conversations`")
    add("--rounds", type=int, metavar="N", help=f"default: {FULL.rounds}, or {QUICK.rounds} with --quick")
    add("--partitions", type=int, default=4, metavar="N", help="where a part does not fix them; default: 4")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures")
    add("--chart", type=Path, metavar="FILE", help="also draw throughput and latency, as SVG")
    options = parser.parse_intermixed_args(arguments)
    options.contenders = list(dict.fromkeys(options.contenders.split(",")))
    for chosen, known in ((options.parts, PARTS), (options.contenders, CONTENDERS)):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    if options.against and "processor" not in options.contenders:
        parser.error("--against needs `processor` among --contenders")
    if options.against and options.parts and not {"throughput", "latency", "calls", "fleet"} & set(options.parts):
        parser.error("--against needs the part `throughput`, `latency`, `calls` or `fleet`")
    if options.partitions < 1 or (options.rounds is not None and options.rounds < 1):
        parser.error("--rounds and --partitions must be at least 1")
    for file in (options.json, options.chart):
        if file and (file.is_dir() or not os.access(file.parent, os.W_OK)):
            parser.error(f"cannot write {file}")
    return options


def _precise_loop() -> asyncio.AbstractEventLoop:
    """epoll rounds a sleep up to a millisecond, which would be added to every latency."""
    return asyncio.SelectorEventLoop(selectors.SelectSelector())


def run(bench: Bench, parts: Sequence[str]) -> None:
    """A part that fails leaves no figures, and does not stop the others."""
    results = bench.results
    for name in parts:
        began_s, earlier = time.monotonic(), set(results.figures)
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
        try:
            with asyncio.Runner(loop_factory=_precise_loop) as runner:
                runner.run(PARTS[name](bench))
        except Missing as missing:
            results.note(f"Left out: {name}. {missing}")
        except Exception as error:
            if not isinstance(error, Wrong | SupervisorError):
                traceback.print_exc()
            results.failures.append(f"{name}: {error or type(error).__name__}")
            results.figures = {figure: values for figure, values in results.figures.items() if figure in earlier}
        print(f"{time.monotonic() - began_s:.0f} s", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    calls = read_calls(options.calls) if options.calls else generated_calls()
    size = QUICK if options.quick else FULL
    size = replace(size, rounds=options.rounds or size.rounds)
    against = list(dict.fromkeys(map(commits.install, options.against)))
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
        kafka = LocalKafka(Path(directory, "kafka"), properties=_BROKER, full_speed=True)
        bench = Bench(Path(directory), kafka, calls, size, options.contenders, options.partitions, against)
        bench.conversations = options.conversations
        bench.results.commits = [commit.name for commit in against]
        bench.results.setting = (
            f"{os.cpu_count()} cores ({platform.machine()}) shared with one Kafka {VERSION} broker; "
            f"Python {platform.python_version()}; {options.partitions} partitions; "
            f"{len(calls):,} {f'calls from {options.calls.name}' if options.calls else 'generated calls'}"
            f"{'; quick size' if options.quick else ''}."
        )
        try:
            run(bench, list(dict.fromkeys(options.parts or PARTS)))
        finally:
            kafka.kill()
    print(report.markdown(bench.results))
    if options.json:
        options.json.write_bytes(report.as_json(bench.results))
    if options.chart and (picture := chart.svg(bench.results)):
        options.chart.write_text(picture, encoding="utf-8")
    elif options.chart:
        print("There is no chart without `throughput` or `latency`.", file=sys.stderr)
    return 1 if bench.results.failures else 0


if __name__ == "__main__":
    silence_client_logs()
    try:
        sys.exit(main())
    except SupervisorError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
