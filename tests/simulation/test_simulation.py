"""The core keeps its invariants through seeded faults, and the simulator notices when it does not."""

import operator
import os
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import get_args

import pytest

from supervisor_stream.core import (
    answers,
    budgets,
    capacity,
    endings,
    halts,
    lifecycle,
    look_ups,
    plans,
    proposals,
    results,
    reviews,
    standing,
)
from supervisor_stream.core.check import Check
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.following import AuditFollower
from supervisor_stream.core.masks import Secrets
from supervisor_stream.core.state import PartitionState
from supervisor_stream.protocol import audit, parts, records
from supervisor_stream.protocol.codec import decoder
from tests.simulation.violation import Violation
from tests.simulation.world import World

SEEDS = range(1, 7)
EVENTS = [
    *(f"state {state}" for state in get_args(records.State)),
    *(
        f"{command} applied"
        for command in ("review", "halt", "resume", "adjust", "resolve", "forget", "withdraw", "cancel", "status")
    ),
    *(f"{cause} to blocked" for cause in ("proposal", "review", "outcome", "cancel", "timer", "invalid")),
    *("review to approved", "review to escalations", "review to revise", "outcome to approved", "late outcome"),
    *(f"rule {rule}" for rule in ("hourly", "daily", "halt", "leak", "capacity", "identity", "input.id_reused")),
    *(f"rule stop.{setting}" for setting in ("max_steps", "max_repeats", "max_refusals")),
    *("proposal repeated", "review repeated", "forgotten", "edited", "suggestion", "forwarded", "timers waiting"),
    *("crash", "restart", "clock back", "clock on", "reload refused", "older policy file", "export restored"),
    *("halt to approved", "recalled in time", "handler hung", "group deleted", "join echoed", "ending told"),
    *("cap on proposals", "cap on bytes", "cap on tenants", "rule too-wide", "rule late-leak"),
    *(f"look-up after {cause}" for cause in ("proposal", "review", "outcome")),
    *("rule not-owed", "rule fact.order", "stands", "standing", "masked"),
    *("parts joined", "parts damaged", "result sent in parts"),
]


@cache
def simulate(seed):
    print(f"Repeat this with: scripts/simulate --seed {seed}")
    return World(seed).run()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_invariants_hold(seed):
    assert simulate(seed).reached["state succeeded"]


def test_the_seeds_reach_every_state_and_fault():
    reached = sum((simulate(seed).reached for seed in SEEDS), Counter())
    assert [event for event in EVENTS if not reached[event]] == []


def test_a_seed_gives_the_same_bytes_in_another_process_with_another_hash_order():
    script = Path(__file__).parents[2] / "scripts" / "simulate"
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONHASHSEED": "12345"}
    done = subprocess.run([script, "--seed", "1"], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == f"seed 1 passed, outputs {simulate(1).digest.hexdigest()[:16]}\n"


def nothing(*_):
    return None


def any_timer_item(state, now_ms):
    return b"" if state.next_due_ms is not None and state.next_due_ms <= now_ms else None


def take_without_deletions(engine, take=Engine.take):
    engine.state.changes = {key: value for key, value in engine.state.changes.items() if value is not None}
    return take(engine)


def judge_again(ctx, proposal, plan, known, created_ms):
    proposals._judge(ctx, known, plan, names_run=True)
    proposals.answers.reply(ctx, known)


def load_however_old(engine, policy, now_ms, written_ms=None, load=Engine.load):
    load(engine, policy, now_ms)


def count_in_every_queue(quorums, votes, lacking=reviews.lacking):
    return "".join(lacking([quorum], votes) for quorum in quorums)


def follow_only_policies(follower, record, follow=AuditFollower.follow):
    if record.kind == "policy":
        follow(follower, record)


def take_late_answers(ctx, look_up, outcome):
    look_up.answered_at, look_up.result = ctx.now, outcome.result


def keep_earlier_facts(ctx, entry, plan, check, conclude=reviews.conclude):
    """The answers from before the vote are put back."""
    stored = ctx.state.data[entry.key]
    entry.look_ups = decoder(ProposalEntry).decode(stored).look_ups if entry.state == "escalated" else entry.look_ups
    return conclude(ctx, entry, plan, Check(ctx, entry, plan).whole_plan())


def join_unchecked(expected, found, join=parts.join):
    return join(parts.describe([found.get(number, b"") for number in range(expected.count)]), found)


def never_used_up(ctx, entry, proposal):
    ctx.record.standing = proposal


BUGS = {
    "verdicts rest on fresh facts: after a vote": (reviews, "conclude", keep_earlier_facts),
    "verdicts rest on fresh facts: in time": (look_ups, "take_answer", take_late_answers),
    "halts recall their grants: look-ups too": (
        halts,
        "_grants_out",
        lambda entry, grants_out=halts._grants_out: grants_out(entry) if entry.state == "approved" else [],
    ),
    "no look-up is left to start": (lifecycle, "_recall", nothing),
    "damaged parts are noticed": (parts, "join", join_unchecked),
    "results arrive whole: from parts": (results, "keep_part", nothing),
    "results arrive whole: after a restart": (Secrets, "store", nothing),
    "no sensitive value leaks: in a result": (Secrets, "add_sensitive", nothing),
    "no sensitive value leaks: a key": (Secrets, "search", lambda *_, **__: None),
    "standing approvals cover no more": (standing, "_is_within", lambda *_: True),
    "standing approvals end: when used up": (standing, "use", never_used_up),
    "standing approvals end: at a halt or a new policy": (standing, "end", nothing),
    "halts hold": (halts, "objection", nothing),
    "halts hold: a glob": (halts, "selects", operator.eq),
    "halts recall their grants": (
        halts,
        "_recall",
        lambda ctx, live, reason, recall=halts._recall: recall(ctx, [], reason),
    ),
    "joins are echoed": (answers, "echo", nothing),
    "no policy is outdated": (Engine, "load", load_however_old),
    "no review counts late": (reviews, "_check_deadline", nothing),
    "quorum": (reviews, "lacking", lambda *_: ""),
    "quorum: one person in two queues": (reviews, "lacking", count_in_every_queue),
    "a grant is what was asked: with its defaults": (proposals, "with_defaults", lambda policy, actions: actions),
    "one first verdict: for an undated id": (endings, "keep_undated", nothing),
    "one first verdict: after a refusal at a cap": (capacity, "keep_refusal", nothing),
    "(held is the open holds|spent is the charges): after a restore": (AuditFollower, "follow", follow_only_policies),
    "a vote is for what was shown": (reviews, "_check_digest", nothing),
    "memories last": (Check, "_recall", lambda *_: []),
    "no budget is exceeded": (Check, "_overspend", nothing),
    "held is the open holds": (lifecycle, "release_holds", nothing),
    "spent is the charges": (budgets, "charged_until", lambda window, now_ms: now_ms + 60_000),
    "no sensitive value leaks": (plans, "hide", lambda vault, tenant, actions, hidden: actions),
    "one first verdict": (proposals, "_repeat", judge_again),
    "the chain is whole": (audit, "link", lambda _: audit.CHAIN_START),
    "same bytes": (PartitionState, "first_due", any_timer_item),
    "restores alike": (Engine, "take", take_without_deletions),
}


SHOWN_BY = {
    "damaged parts are noticed": 4,
    "standing approvals end: when used up": 14,
    "standing approvals end: at a halt or a new policy": 16,
    "standing approvals cover no more": 4,
    "one first verdict": 13,
    "one first verdict: after a refusal at a cap": 4,
    "quorum: one person in two queues": 22,
    "a vote is for what was shown": 8,
}
"""For bugs that few seeds meet: the one to try first, which only saves time."""


def first_violation(seed):
    try:
        World(seed).run()
    except Violation as violation:
        return str(violation)
    return ""


@pytest.mark.parametrize("invariant", BUGS)
def test_a_bug_put_into_the_core_breaks_its_invariant(invariant, monkeypatch):
    monkeypatch.setattr(*BUGS[invariant])
    # A run ends at its first violation, and a bug may break another invariant first.
    seeds = dict.fromkeys([SHOWN_BY.get(invariant, 1), *range(1, 41)])
    assert any(re.match(invariant.partition(":")[0], first_violation(seed)) for seed in seeds)
