"""What the verdicts should be, according to the core as `replay` runs it, and the check against that."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from benchmarks.workload import Sent
from supervisor_stream.core.replay import Simulation
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics


class Wrong(Exception):
    """A contender did not do the work, so its speed means nothing."""


class Answer(NamedTuple):
    verdict: str
    rules: tuple[str, ...] = ()


class _Finding(msgspec.Struct, gc=False):
    rule: str


class _Decision(msgspec.Struct, gc=False):
    id: str | None
    verdict: str = "copy"
    findings: list[_Finding] = []


COPY = Answer("copy")
_decode = msgspec.json.Decoder(_Decision).decode


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def answer_in(value: bytes) -> tuple[str, Answer]:
    """Whom a record on a verdict topic answers, and how. A copy of a proposal gives `COPY`."""
    decision = _decode(value)
    return decision.id or "", Answer(decision.verdict, tuple(sorted(finding.rule for finding in decision.findings)))


class Referee:
    """It must be given everything that the contender was, with each tenant's proposals in the same order."""

    def __init__(self, policy: str) -> None:
        self.simulation = Simulation(parse_policy(policy), now_ms())

    def judge(self, proposals: Sequence[Sent]) -> dict[str, Answer]:
        self.simulation.now_ms = now_ms()
        return dict(
            answer_in(output.value)
            for proposal in proposals
            for output in self.simulation.send(topics.PROPOSALS, proposal.value, 0).outputs
            if output.topic in topics.VERDICTS
        )


def compare(who: str, expected: Mapping[str, Answer], found: Iterable[tuple[str, Answer]]) -> None:
    """Raises `Wrong` unless each proposal got its verdict, for the same reasons, exactly once."""
    given = Counter(found)
    wanted = Counter(expected.items())
    if ids := sorted({id for id, _ in (given - wanted) + (wanted - given)}):
        got = [answer for id, answer in given.elements() if id == ids[0]]
        raise Wrong(
            f"{who} answered {len(ids):,} of {len(expected):,} proposals wrongly. "
            f"{ids[0]} should have had {expected.get(ids[0], 'no verdict')}, and had {got or 'none'}."
        )
