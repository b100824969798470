"""One person counts for one queue."""

import itertools
import random

import pytest

from supervisor_stream.core.entries import Vote
from supervisor_stream.core.quorums import shortfall
from supervisor_stream.protocol.records import Quorum
from tests.support.desk import Desk, act

POLICY = """
actions: {sign: {}}
rules:
  - {id: money, then: escalate, queue: finance}
  - {id: terms, then: escalate, queue: legal}
  - {id: anyone, when: has(args.anyone), then: escalate}
queues:
  finance: {reviewers: ["group:finance"]}
  legal: {reviewers: ["group:legal"]}
"""
BOTH = {"by": "both@example.com", "groups": ["finance", "legal"]}


@pytest.mark.parametrize("group", ["finance", "legal"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_plan_that_needs_two_queues_needs_two_people_in_any_order(group, order):
    desk = Desk(POLICY)
    plan = desk.propose(act("sign", anyone=True))
    first, second = [BOTH, {"by": "one@example.com", "groups": [group]}][::order]
    desk.review(plan, **first)
    assert desk.review(plan, **first).result == "refused"
    assert desk.grants(plan) == []
    desk.review(plan, **second)
    assert len(desk.grants(plan)) == 1


def test_the_answer_names_each_queue_whose_vote_would_do():
    desk = Desk(POLICY)
    answer = desk.review(desk.propose(act("sign")), **BOTH)
    assert answer.reason == "The approval is counted. The plan still needs 1 more approval from finance or legal."


def test_the_count_is_the_best_of_every_possible_assignment():
    chance, names = random.Random(1), ["a", "b", "c"]
    for _ in range(200):
        quorums = [Quorum(queue=name, reviewers=[f"group:{name}"], approvals=chance.randint(1, 2)) for name in names]
        groups = [chance.sample(names, chance.randint(1, 3)) for _ in range(chance.randint(0, 5))]
        votes = [Vote(by=str(n), groups=own, queues=own) for n, own in enumerate(groups)]
        best = min(
            sum(max(0, quorum.approvals - seats.count(quorum.queue)) for quorum in quorums)
            for seats in itertools.product(*groups)
        )
        assert sum(shortfall(quorums, votes).values()) == best
