"""Counting votes. One person counts for only one of the queues that list reviewers, whichever is best."""

from supervisor_stream.core.entries import Vote
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.records import Quorum


def in_force(policy: Policy, quorums: list[Quorum], waited_ms: int) -> list[Quorum]:
    """As the policy has them now, with those whom they were handed over to. One that has left it stays as it was."""
    found = []
    for quorum in quorums:
        if (queue := policy.queues.get(quorum.queue)) is not None:
            reviewers = list(queue.reviewers)
            if reviewers and queue.hand_over is not None and waited_ms >= queue.hand_over.after_ms:
                reviewers += [reviewer for reviewer in queue.hand_over.to if reviewer not in reviewers]
            quorum = Quorum(queue=quorum.queue, reviewers=reviewers, approvals=queue.approvals)
        found.append(quorum)
    return found


def same_person(one: str, other: str) -> bool:
    return one.strip().lower() == other.strip().lower()


def may_review(quorum: Quorum, by: str, groups: list[str]) -> bool:
    return not quorum.reviewers or any(
        reviewer.removeprefix("group:") in groups if reviewer.startswith("group:") else same_person(reviewer, by)
        for reviewer in quorum.reviewers
    )


def assignment(quorums: list[Quorum], votes: list[Vote]) -> dict[str, list[Vote]]:
    """The votes that count for each queue. Where a vote could go either way, the earlier queue has it."""
    voters = {
        q.queue: [n for n, vote in enumerate(votes) if q.queue in vote.queues and may_review(q, vote.by, vote.groups)]
        for q in quorums
    }
    seated: dict[int, str] = {}

    def seat(queue: str, asked: set[int]) -> bool:
        """Find the queue one more voter, moving others to make room: an augmenting path."""
        for voter in voters[queue]:
            if voter not in asked and seated.get(voter) != queue:
                asked.add(voter)
                if voter not in seated or seat(seated[voter], asked):
                    seated[voter] = queue
                    return True
        return False

    for quorum in quorums:
        for _ in range(min(quorum.approvals, len(votes)) if quorum.reviewers else 0):
            seat(quorum.queue, set())
    return {
        q.queue: [votes[n] for n in voters[q.queue] if not q.reviewers or seated.get(n) == q.queue] for q in quorums
    }


def shortfall(quorums: list[Quorum], votes: list[Vote]) -> dict[str, int]:
    """The approvals that each queue lacks, for those that lack any."""
    counted = assignment(quorums, votes)
    return {q.queue: missing for q in quorums if (missing := q.approvals - len(counted[q.queue])) > 0}


def lacking(quorums: list[Quorum], votes: list[Vote]) -> str:
    """The approvals still needed, in words. Empty if there are none."""
    missing = shortfall(quorums, votes)
    if not missing:
        return ""
    # A queue that lacks a vote when it chooses last could use one.
    wanting = [q for q in quorums if q.queue in shortfall([*(o for o in quorums if o is not q), q], votes)]
    if len(wanting) == len(missing):
        return " and ".join(_approvals(count, queue) for queue, count in missing.items())
    listing = [quorum.queue for quorum in wanting if quorum.reviewers]
    needs = [_approvals(sum(missing.get(queue, 0) for queue in listing), " or ".join(listing))]
    return " and ".join(needs + [_approvals(count, queue) for queue, count in missing.items() if queue not in listing])


def _approvals(count: int, source: str) -> str:
    return f"{count} more approval{'s' if count > 1 else ''} from {source}"
