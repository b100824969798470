"""The real processor as a contender: `supervisor-stream run`, signed, with audit and metrics."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.bench import Bench
from benchmarks.commits import Commit
from benchmarks.contender import OnKafka
from benchmarks.deployment import BenchDeployment, TopicSettings
from benchmarks.programs import Program, get, python
from benchmarks.referee import Answer, Referee, Wrong
from benchmarks.seeding import write_state
from benchmarks.workload import POLICY, Sent, Workload, tenant_names
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.signatures import BadSignature, verify_output
from supervisor_stream.tools.dev.kafka import free_port

TENANTS = 96
_GRANTS_PER_VERIFIED = 100


class Process(Program):
    def __init__(self, deployment: BenchDeployment, policy: str = POLICY, commit: Commit | None = None) -> None:
        self.port = free_port()
        (file := deployment.directory / "policy.yaml").write_text(policy)
        options = ["--policy", file, "--keyring", deployment.bench.keyring_file, "--web-port", self.port]
        log = deployment.directory / f"processor-{self.port}.log"
        name = f"The processor of {commit.name}" if commit else "The processor"
        command = commit.command("run", *options) if commit else python("-m", "supervisor_stream", "run", *options)
        super().__init__(name, command, log, deployment.connection.env())

    def ready(self) -> bool:
        return get(self.port, "/readyz") is not None

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        families = text_string_to_metric_families(get(self.port, "/metrics") or "")
        return sum(s.value for family in families for s in family.samples if s.name == f"supervisor_{name}")


class Processor(OnKafka):
    def __init__(
        self, deployment: BenchDeployment, processes: list[Process], workload: Workload, referee: Referee
    ) -> None:
        super().__init__(deployment, [*processes], workload, deployment.bench.size.backlog)
        self.processes, self.referee = processes, referee

    async def warm_up(self) -> None:
        proposals = self.workload.take(min(self.backlog, 4_000))
        await self.drain(proposals)
        await self.check(proposals)

    def expected(self, proposals: Sequence[Sent]) -> dict[str, Answer]:
        answers, tally = self.referee.judge(proposals), self.deployment.bench.results.verdicts
        for answer in answers.values():
            tally[answer.verdict] = tally.get(answer.verdict, 0) + 1
        return answers

    def inspect(self, verdicts: Sequence[Any]) -> None:
        """Nothing may be switched off."""
        deployment = self.deployment
        keys, approved = deployment.bench.keyring.public_keys(), deployment.topic(topics.APPROVED)
        for grant in [record for record in verdicts if record.topic == approved][::_GRANTS_PER_VERIFIED]:
            try:
                verify_output(keys, topics.APPROVED, deployment.connection.prefix, grant.value, grant.headers)
            except BadSignature as cause:
                raise Wrong(f"The processor issued a grant that no executor would take: {cause}.") from None
        if not sum(process.metric("verdicts_total") for process in self.processes):
            raise Wrong("The processor's metrics show no verdicts.")


@asynccontextmanager
async def processor(
    bench: Bench,
    *,
    partitions: int | None = None,
    processes: int = 1,
    tenants: int = TENANTS,
    agents: int = 10,
    policy: str = POLICY,
    referee: Referee | None = None,
    state: Mapping[bytes, bytes] | None = None,
    settings: TopicSettings | None = None,
    commit: Commit | None = None,
) -> AsyncIterator[Processor]:
    """Ready, with the partitions shared out. It starts from `state`, if there is one partition."""
    deployment = BenchDeployment(bench, partitions or bench.partitions)
    if commit:  # its topics' settings are part of its speed
        commit.run("topics", "create", "--partitions", deployment.partitions, env=deployment.connection.env())
    async with deployment.created(settings):
        if state is not None:
            await write_state(deployment, state)
        with ExitStack() as stack:
            started = [stack.enter_context(Process(deployment, policy, commit)) for _ in range(processes)]
            share = deployment.partitions // processes
            for process in started:
                await process.wait_for(process.ready)
            await started[0].wait_for(
                lambda: all(p.ready() and p.metric("partition_open") == share for p in started), "share the partitions"
            )
            workload = Workload(bench.calls, tenant_names(tenants, deployment.partitions), agents)
            yield Processor(deployment, started, workload, referee or Referee(policy))
