"""Large states, put straight on the changelog of a one-partition deployment, as compaction would leave them."""

from collections.abc import Mapping, Sequence
from itertools import count, islice

from benchmarks.deployment import BenchDeployment
from benchmarks.referee import Referee, Wrong
from benchmarks.workload import Workload, success
from supervisor_stream.core.context import Batch
from supervisor_stream.core.entries import PROPOSAL, key_of
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.processor.writer import Writer
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.records import Action, Outcome

AGENT = "agent-0"
"""Whose the remembered proposals are."""
_ORIGINALS = 10_000
_ENTRIES_PER_TRANSACTION = 10_000


def hold(referee: Referee, calls: Sequence[Action], tenants: Sequence[str], how_many: int) -> dict[bytes, bytes]:
    """A state with this many approvals whose outcomes have not come. The referee has judged every one."""
    workload, held = Workload(calls, tenants, label="held"), 0
    while held < how_many:
        answers = referee.judge(workload.take(min(how_many, _ORIGINALS)))
        if not (approved := sum(answer.verdict == "approve" for answer in answers.values())):
            raise Wrong("The policy approves none of these calls, so nothing can be held.")
        held += approved
    return referee.simulation.engine.state.data


def remember(
    referee: Referee, calls: Sequence[Action], tenants: Sequence[str], how_many: int
) -> tuple[dict[bytes, bytes], tuple[str, str]]:
    """A state with this many finished proposals, and the tenant and id of the last.

    Judging a million takes minutes. So some are taken to their end, and their entries repeated under other ids.
    """
    proposals = Workload(calls, tenants, agents=1, label="old00000").take(min(how_many, _ORIGINALS))
    answers = referee.judge(proposals)
    finished = [proposal for proposal in proposals if answers[proposal.id].verdict != "escalate"]
    for proposal in finished:
        if answers[proposal.id].verdict == "approve":
            referee.simulation.send(topics.OUTCOMES, success(proposal.id, proposal.tenant).value, 0)
    state = dict(referee.simulation.engine.state.data)
    originals = [(p.tenant, p.id, state[key_of(PROPOSAL, p.tenant, p.id)]) for p in finished]
    if not originals:
        raise Wrong("The policy escalates all of these calls, so none can be finished.")
    laps = ((f"old{lap:05d}", original) for lap in count() for original in originals)
    for label, (tenant, id, value) in islice(laps, how_many):
        last = (tenant, label + id[len(label) :])
        state[key_of(PROPOSAL, *last)] = value.replace(b"old00000", label.encode())
    return state, last


def know_payees(referee: Referee, tenants: Sequence[str], how_many: int) -> dict[bytes, bytes]:
    """A state in which each tenant's action `payees` has returned this many."""
    payees = [f"payee-{number}@example.com" for number in range(how_many)]
    for proposal in Workload([Action(name="payees")], tenants, label="payees").take(len(tenants)):
        referee.judge([proposal])
        outcome = Outcome(id=proposal.id, tenant=proposal.tenant, step=0, status="succeeded", result=payees)
        referee.simulation.send(topics.OUTCOMES, encode(outcome), 0)
    return referee.simulation.engine.state.data


async def write_state(deployment: BenchDeployment, state: Mapping[bytes, bytes]) -> None:
    assert deployment.partitions == 1
    checkpoint = Checkpoint.fresh(1, dict.fromkeys(topics.INPUTS, 0), {}, len(state))
    writer, entries = Writer(deployment.connection, 0), iter(state.items())
    try:
        await writer.fence()
        await writer.barrier()
        while some := list(islice(entries, _ENTRIES_PER_TRANSACTION)):
            await writer.write(Batch(dict(some), [], [], []), checkpoint)
    finally:
        await writer.close()
