"""An executor on a real broker, meeting grants that the test has signed."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest
from aiokafka import TopicPartition

from supervisor_stream import Executor, Failed, SupervisorError
from supervisor_stream.protocol import headers, keys, topics
from supervisor_stream.protocol.signatures import Notary
from tests.sdk.grants import grant, until
from tests.support.kafka import Record

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def recording(office, **options):
    executor, ran = office.executor(**options), []
    executor.fallback(lambda grant: ran.append(grant.id))
    return executor, ran


def long_ago():
    return datetime.now(UTC) - timedelta(hours=1)


async def test_each_way_a_handler_can_end_has_its_status_and_no_argument_leaks(office, caplog):
    executor, seen = office.executor(), {}

    @executor.action("refund")
    def refund(grant):
        seen.update(grant.args, thread=threading.current_thread())
        return {"refunded": grant.args["amount"]}

    @executor.action("decline")
    async def decline(grant):
        raise Failed("The card was declined.")

    @executor.action("crash")
    async def crash(grant):
        raise ValueError(grant.args["password"])

    executor.action("exit")(lambda grant: exit(1))
    executor.action("exhaust")(lambda grant: next(iter([])))
    executor.action("object")(lambda grant: {"handle": object()})
    executor.action("nan")(lambda grant: float("nan"))
    executor.action("huge")(lambda grant: "x" * 300_000)
    names = ["decline", "crash", "exit", "exhaust", "object", "nan", "huge", "unheard-of"]

    async with executor:
        await office.issue(
            grant("theirs", executor="email"),
            office.record(grant("refund", args={"amount": Decimal("19.99")}), traceparent=TRACEPARENT),
            *(grant(name, name, {"password": "hunter2"}) for name in names),
        )
        records = {record.json["id"]: record for record in await office.outcome_records(9)}

    outcomes = {id: record.json for id, record in records.items()}
    assert {id: outcome["status"] for id, outcome in outcomes.items()} == {
        **dict.fromkeys(["refund", "object", "nan", "huge"], "succeeded"),
        **dict.fromkeys(["decline", "unheard-of"], "failed"),
        **dict.fromkeys(["crash", "exit", "exhaust"], "unknown"),
    }
    assert seen["amount"] == Decimal("19.99") and seen["thread"] is not threading.main_thread()
    assert outcomes["decline"]["error"] == "The card was declined."
    assert outcomes["crash"]["error"] == "The handler raised ValueError."
    assert "no handler for `unheard-of`" in outcomes["unheard-of"]["error"]
    assert "is of type object" in outcomes["object"]["result"]["handle"]["omitted"]
    assert outcomes["nan"]["result"] == "NaN"
    assert "over the limit" in outcomes["huge"]["result"]["omitted"]
    assert "ValueError" in caplog.text and "hunter2" not in caplog.text + str(outcomes)

    sent = records["refund"]
    assert b'"refunded":19.99' in sent.value and sent.json["idempotency_key"] == "key-refund"
    assert (sent.key, sent.partition) == (b"acme", topics.home_partition("acme", 4))
    assert sent.headers[headers.TRACEPARENT] == TRACEPARENT.encode()
    notary = Notary(office.keyring, office.connection.prefix)
    signer = notary.verify(topics.OUTCOMES, sent.value, sent.headers[headers.KEY], sent.headers[headers.SIGNATURE])
    assert signer.covers_name("payments")


async def test_a_record_without_a_valid_signature_is_refused_and_nothing_is_reported(office, caplog):
    unsigned, altered, misplaced = (office.record(grant(id)) for id in ("unsigned", "altered", "misplaced"))
    unsigned.headers = {}
    altered.value = altered.value.replace(b'"args":{}', b'"args":{"amount":1}')
    misplaced.partition = (misplaced.partition + 1) % 4
    foreign = office.record(grant("foreign", at=long_ago()), keys.Keyring.create())
    executor, ran = recording(office)

    async with executor:
        await office.issue(unsigned, altered, misplaced, foreign, Record(b"\xff{"), Record(None), grant("genuine"))
        await until(lambda: ran and caplog.text.count("Refused the record at approved/") == 6)

    assert ran == ["genuine"]
    assert await office.statuses() == [("genuine", "succeeded")]
    for cause in ("it is not signed", "its signature does not match", "not on its run's partition", "not a grant"):
        assert cause in caplog.text


async def test_a_first_start_runs_what_waits_but_calls_a_grant_expired_only_once_it_has_a_history(office):
    await office.issue(grant("stale", at=long_ago()), grant("waiting"))
    executor, ran = recording(office)
    async with executor:
        await until(lambda: ran)

    # This one expires while the executor is away, so the executor knows that nobody started it.
    await office.issue(grant("missed", ttl_s=0))
    async with executor:
        await office.statuses(2)

    assert ran == ["waiting"]
    assert await office.statuses() == [("missed", "expired"), ("waiting", "succeeded")]


async def test_a_copy_of_a_grant_does_not_run_even_in_a_later_process(office):
    original = office.record(grant("once", run="r"))
    first, ran_first = recording(office)
    async with first:
        await office.issue(original, original, grant("next", run="r"))
        await until(lambda: "next" in ran_first)

    second, ran_second = recording(office)
    async with second:
        await office.issue(original, grant("last", run="r"))
        await until(lambda: "last" in ran_second)

    assert (ran_first, ran_second) == (["once", "next"], ["last"])


@pytest.mark.parametrize("at_least_once", [False, True])
async def test_after_an_offset_reset_nothing_runs_again_and_no_budget_is_released(office, caplog, at_least_once):
    executor, ran = recording(office, at_least_once=at_least_once)
    async with executor:
        await office.issue(*(grant(f"old-{n}", run=f"r{n}") for n in range(8)))
        await until(lambda: len(ran) == 8)
    await office.issue(grant("lapsed", ttl_s=0))

    names = office.connection.names
    partitions = [TopicPartition(names.topic(topics.APPROVED), n) for n in range(4)]
    async with office.connection.consumer(group_id=names.executor_group("payments")) as operator:
        operator.assign(partitions)
        await operator.commit(dict.fromkeys(partitions, 0))

    executor, ran = recording(office, at_least_once=at_least_once)
    async with executor:
        await office.issue(*(grant(f"new-{n}", run=f"r{n}") for n in range(8)))
        await until(lambda: len(ran) == 8)

    assert sorted(ran) == [f"new-{n}" for n in range(8)]
    assert await office.statuses() == [(f"{age}-{n}", "succeeded") for age in ("new", "old") for n in range(8)]
    assert "was reset" in caplog.text


async def test_a_busy_run_stays_in_order_holds_up_no_other_and_loses_nothing_in_a_stop(office):
    executor, started, release = office.executor(concurrency=3), [], asyncio.Event()

    @executor.fallback
    async def work(grant):
        started.append(grant.id)
        if grant.run == "slow":
            await release.wait()

    slow, quick = [f"slow-{n}" for n in range(5)], [f"quick-{n}" for n in range(20)]
    async with executor:
        await office.issue(*(grant(id, run="slow") for id in slow), *(grant(id) for id in quick))
        await until(lambda: set(quick) <= set(started))
        stopping = asyncio.create_task(executor.stop())
        await until(lambda: not executor.ready)
        release.set()
        await stopping
    assert sorted(started) == sorted(["slow-0", *quick])

    started.clear()
    async with executor:
        await until(lambda: len(started) == 4)
    assert started == slow[1:]


async def test_a_backlog_larger_than_the_buffers_is_worked_off_within_the_slots(office):
    await office.issue(*(grant(f"g{n}", args={"pad": "x" * 8_000}, run=f"r{n % 7}") for n in range(1_200)))
    executor, done, active, peak = office.executor(concurrency=5), [], set(), 0

    @executor.fallback
    async def work(grant):
        nonlocal peak
        active.add(grant.id)
        peak = max(peak, len(active))
        await asyncio.sleep(0)
        active.remove(grant.id)
        done.append(int(grant.id[1:]))

    async with executor:
        await until(lambda: len(done) >= 1_200)

    assert 1 < peak <= 5
    for run in range(7):
        assert [n for n in done if n % 7 == run] == list(range(run, 1_200, 7))


async def test_a_member_that_has_lost_its_generation_commits_nothing(office):
    from supervisor_stream.sdk.transport import Commit

    async with office.executor() as executor:
        link = executor._link
        assert await link.commit({0: Commit(0, "")})
        link.reader.consumer._coordinator.reset_generation()
        assert not await link.commit({0: Commit(0, "")})


async def test_a_grant_of_a_new_generation_makes_the_executor_read_its_key_file_again(office):
    executor, ran = recording(office)
    async with executor:
        generations = office.keyring.generations | {2: b"2" * 32}
        office.keyring = msgspec.structs.replace(office.keyring, generations=generations, signing=2)
        keys.save(office.keyring.issue("executor"), office.key_file)
        await office.issue(grant("rotated"))
        [outcome] = await office.outcome_records(1)

    assert ran == ["rotated"]
    assert keys.KeyName.parse(outcome.headers[headers.KEY].decode()).generation == 2


async def test_a_handler_that_outlasts_the_drain_is_reported_as_unknown(office):
    executor, started = office.executor(drain_timeout=0.1), asyncio.Event()

    @executor.fallback
    async def hang(grant):
        started.set()
        await asyncio.Event().wait()

    async with executor:
        await office.issue(grant("stuck"))
        await started.wait()

    assert await office.statuses() == [("stuck", "unknown")]


async def test_missing_topics_stop_an_executor_with_the_command_that_makes_them(make_connection):
    with pytest.raises(SupervisorError, match="topics create"):
        await Executor(connection=make_connection(create=False), unsigned=True).run()
