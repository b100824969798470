"""Fuzz the parsers, one after another. The corpus, logs and failing inputs are kept in build/fuzz."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.targets import TARGETS

_WORK = Path("build/fuzz")


def fuzz(name: str, seconds: int) -> bool:
    target, folder = TARGETS[name], _WORK / name
    corpus, words, log = folder / "corpus", folder / "words", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed.encode())
    words.write_text(
        "".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in target.words)
    )
    options = [f"-max_total_time={seconds}", f"-dict={words}", f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    with log.open("wb") as output:
        command = [
            sys.executable,
            "-m",
            "tests.fuzz.worker",
            name,
            str(corpus),
            "-max_len=4096",
            "-timeout=10",
            *options,
        ]
        passed = subprocess.run(command, stdout=output, stderr=output, check=False).returncode == 0

    text = log.read_text(errors="replace")
    runs, edges = (int(["0", *re.findall(pattern, text)][-1]) for pattern in (r"executed_units: (\d+)", r" cov: (\d+)"))
    print(f"{name:<12}{runs:>12,} inputs{edges:>8,} edges  {'ok' if passed else f'FAILED, see {log}'}", flush=True)
    for path in re.findall(r"Test unit written to (\S+)", text):
        print(f"  repeat it with: scripts/fuzz {name} --input {path}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__, epilog="Example: scripts/fuzz cel sql")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=40, help="for each target (default: 40)")
    parser.add_argument("--input", type=Path, help="run one target on this file, and fuzz nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in TARGETS]:
        parser.error(f"no target is named {unknown[0]}; choose from {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if options.input is None:
        results = [fuzz(name, options.seconds) for name in options.targets or TARGETS]
        return 0 if all(results) else 1
    if len(options.targets) != 1 or not options.input.is_file():
        parser.error("--input takes one target and a file that exists")
    print("accepted" if TARGETS[options.targets[0]].run(options.input.read_bytes()) else "cleanly refused")
    return 0


sys.exit(main())
