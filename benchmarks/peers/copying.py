"""The two contenders that only copy: plain aiokafka and Kafka Streams."""

import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.contender import COPIED_TO, OnKafka
from benchmarks.deployment import BenchDeployment
from benchmarks.processor import TENANTS
from benchmarks.programs import Missing, Program, python
from benchmarks.workload import Workload, tenant_names
from supervisor_stream.protocol import topics
from supervisor_stream.tools.dev.kafka_jars import VERSION, cache_dir

_HERE = Path(__file__).parent
# Copying is several times quicker than judging, and a round must still last long enough to time.
_BACKLOG_FACTOR = 4
_JVM_WARM_UP_ROUNDS = 2
_FETCH_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


class _Streams(OnKafka):
    async def warm_up(self) -> None:
        for _ in range(_JVM_WARM_UP_ROUNDS):
            await self.throughput()


@asynccontextmanager
async def limit(bench: Bench) -> AsyncIterator[OnKafka]:
    command = python(_HERE / "copy_job.py", bench.kafka.broker)
    async with _copying(bench, OnKafka, "The limit", command) as contender:
        yield contender


@asynccontextmanager
async def streams(bench: Bench) -> AsyncIterator[OnKafka]:
    if not all(map(shutil.which, ("java", "javac", "mvn"))):
        raise Missing("Kafka Streams needs a JDK and Maven: `apt-get install default-jdk-headless maven`.")
    java = ["java", "-Xms1g", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", _jars() / "*"]
    command = [*java, _HERE / "CopyJob.java", bench.kafka.broker, bench.new_directory()]
    async with _copying(bench, _Streams, "Kafka Streams", command) as contender:
        yield contender


@asynccontextmanager
async def _copying(bench: Bench, kind: type[OnKafka], name: str, command: list[object]) -> AsyncIterator[OnKafka]:
    deployment = BenchDeployment(bench, bench.partitions)
    names = [deployment.topic(topic) for topic in (topics.PROPOSALS, *COPIED_TO)]
    async with deployment.created():
        with Program(name, [*command, *names], deployment.directory / "copy.log") as program:
            await program.wait_to_say("copying")
            workload = Workload(bench.calls, tenant_names(TENANTS, bench.partitions))
            yield kind(deployment, [program], workload, _BACKLOG_FACTOR * bench.size.backlog)


def _jars() -> Path:
    directory = cache_dir().with_name(f"kafka-streams-{VERSION}")
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as draft:
            shutil.copy(_HERE / "pom.xml", draft)  # Maven writes beside it
            command = ["mvn", "-q", "-B", f"-Dkafka.version={VERSION}", "-DoutputDirectory=jars", _FETCH_JARS]
            done = subprocess.run(command, cwd=draft, capture_output=True, text=True, timeout=600)
            if done.returncode:
                cause = (done.stdout + done.stderr).strip().partition("\n")[0]
                raise Missing(f"Maven could not fetch Kafka Streams: {cause}")
            Path(draft, "jars").rename(directory)
    return directory
