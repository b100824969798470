"""The rules by which an executor takes a grant, with the commits and the clock in the test's hands."""

import asyncio
import random

import pytest

from supervisor_stream import Executor, SupervisorError
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.sdk.executor import queue
from supervisor_stream.sdk.executor.commits import EACH_RUN, CommitMark, starting_mark
from supervisor_stream.sdk.transport import Commit, Delivery
from tests.sdk.grants import grant, until
from tests.sdk.scripted import Script


def recording(script):
    executor, ran = Executor("payments", unsigned=True, _transport=script), []

    @executor.fallback
    async def record(grant):
        ran.append(grant.id)

    return executor, ran


async def test_nothing_starts_until_a_commit_is_known_to_have_succeeded():
    script = Script()
    executor, ran = recording(script)
    async with executor:
        script.accepting, before = False, script.commits
        script.issue(grant("g", at=from_ms(script.time_ms)))
        await until(lambda: script.commits > before + 1)
        assert ran == []

        script.accepting = True
        assert (await script.next())["status"] == "succeeded"
    assert ran == ["g"]


async def test_a_grant_that_expires_while_its_commit_is_retried_is_never_started():
    script = Script()
    executor, ran = recording(script)
    async with executor:
        script.accepting, before = False, script.commits
        script.issue(grant("g", at=from_ms(script.time_ms)))
        await until(lambda: script.commits > before)
        script.time_ms, script.accepting = script.time_ms + 300_000, True
        assert (await script.next())["status"] == "expired"
    assert ran == []


async def test_a_late_copy_of_a_grant_that_ran_is_not_reported_as_expired():
    script = Script()
    executor, _ = recording(script)
    original = grant("old", run="r", at=from_ms(script.time_ms))
    async with executor:
        script.issue(original)
        await script.next()
        script.time_ms += 3_600_000
        script.issue(grant("later", run="r", at=from_ms(script.time_ms)))
        await script.next()
    assert CommitMark.of(script.stored).recent == 1  # the first has left the executor's memory

    async with executor:
        script.issue(original)
        script.issue(grant("last", run="r", at=from_ms(script.time_ms)))
        assert (await script.next())["id"] == "last"


async def test_an_expired_redelivery_is_not_reported_as_expired():
    script, started = Script(), asyncio.Event()
    first = Executor("payments", unsigned=True, at_least_once=True, drain_timeout=0, _transport=script)

    @first.fallback
    async def hang(grant):
        started.set()
        await asyncio.Event().wait()

    async with first:
        script.issue(grant("started", run="r", at=from_ms(script.time_ms)))
        script.issue(grant("waiting", run="r", at=from_ms(script.time_ms)))
        await started.wait()
        script.accepting = False  # as if it had crashed here

    script.sent, script.accepting, script.time_ms = asyncio.Queue(), True, script.time_ms + 600_000
    async with Executor("payments", unsigned=True, at_least_once=True, _transport=script):
        outcome = await script.next()
    assert (outcome["id"], outcome["status"]) == ("waiting", "expired") and script.sent.empty()


def test_a_mark_counts_only_at_its_own_offset_and_in_a_known_format():
    commit = CommitMark(v=1, offset=5, frontier=5, recent=0).commit()
    assert CommitMark.of(commit) is not None
    assert CommitMark.of(commit._replace(offset=0)) is None
    assert CommitMark.of(Commit(5, "supervisor-stream:[")) is None
    with pytest.raises(SupervisorError, match="newer executor"):
        CommitMark.of(CommitMark(v=3, offset=5, frontier=5, recent=0).commit())


@pytest.mark.parametrize("at_least_once", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_through_any_handovers_each_grant_is_taken_once_and_in_order_and_the_mark_fits(
    seed, at_least_once, monkeypatch
):
    dice, now_ms = random.Random(seed), 1_800_000_000_000
    monkeypatch.setattr(queue, "MAX_RECENT", dice.choice([100, 50_000]))
    runs = [dice.choice(["long", "long", f"r{dice.randrange(400)}"]) for _ in range(1_000)]
    grants = [grant(f"g{n}", run=run, at=from_ms(now_ms + n)) for n, run in enumerate(runs)]
    log = list(grants)
    for at in sorted(dice.sample(range(1, 1_000), 50), reverse=True):
        log.insert(at, grants[dice.randrange(at)])  # a copy
    deliveries = [Delivery(n * 50_003, b"%d" % n, ()) for n in range(len(log))]
    end, stored, taken, formats = deliveries[-1].offset + 1, None, [], set()

    while not (stored and stored.offset == end):
        mark = starting_mark(0, stored, 0, end, now_ms, "life")
        owner = queue.GrantQueue(
            0, mark, lambda _, delivery, quiet: log[int(delivery.value)], at_least_once=at_least_once
        )
        unread = [delivery for delivery in deliveries if delivery.offset >= owner.position]
        while dice.random() < 0.97:
            size = dice.randrange(1, 300)
            fetched, unread = unread[:size], unread[size:]
            owner.feed(fetched, unread[0].offset if unread else end)
            owner.admit(now_ms, dice.choice([0, 1_000_000]))
            ready = owner.ready() if owner.restored else []
            chosen = dice.sample(ready, min(len(ready), dice.randrange(40)))
            stored = owner.mark(chosen)
            assert len(stored.metadata) <= 4_096
            formats.add(CommitMark.of(stored).v)
            for entry in chosen:
                owner.take(entry)
                owner.close(entry)
            taken += [entry.grant for entry in chosen if not entry.redelivered]

    assert sorted(taken, key=lambda each: each.run) == sorted(grants, key=lambda each: each.run)
    assert EACH_RUN in formats
