"""OPA over HTTP, pinned to one core, with wrk on another."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from benchmarks.bench import PACE_PER_S, Bench
from benchmarks.contender import schedule, undisturbed
from benchmarks.processor import TENANTS
from benchmarks.programs import PATIENCE_S, Missing, Program, cpu_s, get
from benchmarks.referee import Referee, Wrong
from benchmarks.workload import RULES_ONLY, Workload, tenant_names
from supervisor_stream.tools.dev.kafka import HOST, free_port
from supervisor_stream.tools.dev.kafka_jars import cache_dir

_HERE = Path(__file__).parent
_PATH = "/v1/data/supervisor/decision"
_CONNECTIONS = 16
# With so small a heap, Go's default of 100 has the collector running much of the time.
_GO = {"GOMAXPROCS": "1", "GOGC": "800"}


class Opa:
    def __init__(self, bench: Bench, program: Program, port: int, load_core: int) -> None:
        self._bench, self._program, self._port, self._load_core = bench, program, port, load_core
        proposals = Workload(bench.calls, tenant_names(TENANTS, 1)).take(len(bench.calls))
        answers = Referee(RULES_ONLY).judge(proposals)
        self._exchanges: list[tuple[bytes, bytes]] = []
        """A request's body, and the exact answer to it."""
        for id, _, value in proposals:
            result = {"id": id, "rules": answers[id].rules, "verdict": answers[id].verdict}
            answer = json.dumps({"result": result}, separators=(",", ":"))
            self._exchanges.append((b'{"input":%s}' % value, answer.encode()))
        self._file = program.log.with_name("exchanges.txt")
        self._file.write_bytes(b"".join(b"%s\n%s\n" % exchange for exchange in self._exchanges))

    async def warm_up(self) -> None:
        self._load(1)

    async def throughput(self) -> dict[str, float]:
        return self._load(max(1, round(self._bench.size.seconds)))

    def _load(self, seconds: int) -> dict[str, float]:
        wrk = ["wrk", "-t1", f"-c{_CONNECTIONS}", f"-d{seconds}s", "--timeout=30s", "-s", str(_HERE / "requests.lua")]
        command = ["taskset", "-c", str(self._load_core), *wrk, f"http://{HOST}:{self._port}{_PATH}", str(self._file)]
        before_s = cpu_s(self._program.process)
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + PATIENCE_S)
        used_s = cpu_s(self._program.process) - before_s
        if not (found := re.search(r"^result (\d+) (\d+) (\d+) (.*)", done.stdout, re.MULTILINE)):
            raise Wrong(f"wrk gave no result: {done.stdout}{done.stderr}")
        took_us, right, wrong = map(int, found.groups()[:3])
        if wrong or not right:
            raise Wrong(f"OPA answered {wrong:,} of {right + wrong:,} requests wrongly or not at all: {found[4]}")
        return {"per_s": 1e6 * right / took_us, "cpu_us": 1e6 * used_s / right, "busy_percent": 1e8 * used_s / took_us}

    async def latency(self) -> list[float]:
        latencies_ms, seconds = [], self._bench.size.seconds
        reader, writer = await asyncio.open_connection(HOST, self._port)
        with closing(writer), undisturbed():
            async with asyncio.timeout(seconds + PATIENCE_S):
                async for number, due_s in schedule(int(PACE_PER_S * seconds), PACE_PER_S):
                    body, expected = self._exchanges[number % len(self._exchanges)]
                    head = f"POST {_PATH} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
                    writer.write(head.encode() + body)
                    await reader.readuntil(b"\r\n\r\n")
                    answer = await reader.readline()
                    latencies_ms.append(1_000 * (time.perf_counter() - due_s))
                    if answer.rstrip() != expected:
                        raise Wrong(f"OPA answered {answer!r} in place of {expected!r}.")
        return latencies_ms


@asynccontextmanager
async def opa(bench: Bench) -> AsyncIterator[Opa]:
    home = cache_dir().with_name("opa")
    if not (binary := shutil.which("opa") or shutil.which(home / "bin" / "opa")):
        raise Missing(f"OPA is not on PATH: `micromamba create -p {home} -c conda-forge opa`.")
    if not (shutil.which("wrk") and shutil.which("taskset")):
        raise Missing("OPA is driven by wrk and pinned by Linux's taskset: `apt-get install wrk util-linux`.")
    cores, port = sorted(os.sched_getaffinity(0)), free_port()
    # At the default level it would log every request.
    options = ["--server", f"--addr={HOST}:{port}", "--log-level=error", "--skip-version-check"]
    command = ["taskset", "-c", cores[-1], binary, "run", *options, _HERE / "policy.rego"]
    with Program("OPA", command, bench.new_directory() / "opa.log", _GO) as program:
        await program.wait_for(lambda: get(port, "/health"))
        yield Opa(bench, program, port, cores[0])
