"""Recalls and the echoes of joins, in orders that the test chooses."""

import asyncio

import pytest

from supervisor_stream import Executor
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.sdk.executor import dispatcher
from supervisor_stream.sdk.transport import Commit
from tests.sdk.grants import echo, grant, recall, until
from tests.sdk.scripted import Script

either_way = pytest.mark.parametrize("at_least_once", [False, True])


class Stage(Script):
    def __init__(self):
        super().__init__()
        self.ran = []

    def executor(self, **options):
        executor = Executor("payments", unsigned=True, _transport=self, **options)

        @executor.fallback
        async def record(grant):
            self.ran.append(grant.id)

        return executor

    def grant(self, id, **options):
        self.issue(issued := grant(id, at=from_ms(self.time_ms), **{"echoes_joins": True} | options))
        return issued

    async def echo(self):
        await until(lambda: self.joins)
        self.issue(echo(self.joins[-1]["group"]))

    async def ending(self):
        outcome = await self.next()
        return outcome["id"], outcome["status"]


@pytest.fixture
def stage():
    return Stage()


async def test_a_first_start_that_is_cut_short_is_not_taken_for_a_deleted_group(stage):
    stage.grant("waiting")
    async with stage.executor():
        await until(lambda: stage.joins)
        stage.grant("new")
        assert await stage.ending() == ("new", "succeeded")
    await stage.echo()

    async with stage.executor():
        assert await stage.ending() == ("waiting", "succeeded")
    assert len({join["group"] for join in stage.joins}) == 1


@either_way
async def test_an_earlier_life_that_is_echoed_late_still_bars_what_it_could_have_started(stage, at_least_once):
    stage.grant("ran")
    async with stage.executor(at_least_once=at_least_once):
        await until(lambda: stage.joins)
        stage.issue(echo("earlier"))
        await stage.echo()
        assert await stage.ending() == ("ran", "unknown")
    assert stage.ran == []


async def test_another_executors_life_is_not_ours(stage):
    stage.issue(echo("earlier", executor="shipping"))
    stage.grant("waiting")
    async with stage.executor():
        await stage.echo()
        assert await stage.ending() == ("waiting", "succeeded")


async def test_no_join_is_sent_until_its_name_is_committed(stage):
    stage.accepting = False
    async with stage.executor():
        await until(lambda: stage.commits > 1)
        assert stage.joins == []
        stage.accepting = True
        await until(lambda: stage.joins)
    assert stage.joins[0]["group"] in stage.stored.metadata


@pytest.mark.parametrize(("echoed", "lasts_ms"), [(True, dispatcher.RENEW_MS), (False, dispatcher.UNANSWERED_MS)])
async def test_a_join_that_is_old_or_unanswered_is_sent_again_before_a_grant_starts(stage, echoed, lasts_ms):
    async with stage.executor():
        await (stage.echo() if echoed else until(lambda: stage.joins))
        for passing_ms, count in [(lasts_ms - 1, 1), (1, 2)]:
            stage.time_ms += passing_ms
            stage.grant(f"g{count}")
            await stage.next()
            assert len(stage.joins) == count


async def test_a_mark_that_names_no_life_is_taken_at_its_word(stage):
    stage.grant("waiting"), stage.grant("taken")
    stage.stored = Commit(0, 'supervisor-stream:{"v":1,"offset":0,"frontier":2,"waiting":[0],"recent":0}')
    async with stage.executor():
        assert await stage.ending() == ("waiting", "succeeded")
    assert stage.ran == ["waiting"]


async def test_grants_recalled_before_the_very_first_start_are_expired(stage):
    stage.issue(recall(stage.grant("halted")))
    async with stage.executor():
        await stage.echo()
        outcome = await stage.next()
    assert (outcome["status"], outcome["error"], stage.ran) == ("expired", "Halted by ana.", [])


@either_way
async def test_a_grant_that_is_taken_still_waits_until_reading_ahead_has_caught_up(stage, at_least_once):
    commit = stage.commit

    async def fall_behind(commits):
        stage.current = False
        return await commit(commits)

    async with stage.executor(at_least_once=at_least_once):
        await stage.echo()
        stage.commit = fall_behind
        issued = stage.grant("halted")
        await until(lambda: not stage.current)
        await asyncio.sleep(0.05)
        stage.issue(recall(issued))
        stage.commit, stage.current = commit, True
        assert await stage.ending() == ("halted", "expired")
    assert stage.ran == []


async def test_a_recalled_grant_that_an_at_least_once_executor_had_started_is_unknown(stage):
    stage.issue(recall(stage.grant("started")))
    stage.stored = Commit(0, 'supervisor-stream:{"v":1,"offset":0,"frontier":1,"started":[0],"recent":0}')
    async with stage.executor(at_least_once=True):
        assert await stage.ending() == ("started", "unknown")
    assert stage.ran == []
