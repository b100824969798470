"""Which reply a worker believes, and what it does when none comes."""

import asyncio
from datetime import datetime

import pytest

from supervisor_stream import Unavailable, Worker
from supervisor_stream.protocol.times import from_ms, to_ms
from supervisor_stream.sdk.worker import exchange
from tests.sdk.scripted import Script

CAPACITY = {"standalone": True, "findings": [{"rule": "capacity", "verdict": "block", "reason": ""}]}


@pytest.fixture
def script(monkeypatch):
    for name in ("FIRST_RESEND_S", "FIRST_POLL_S"):
        monkeypatch.setattr(exchange, name, 0.02)
    return Script()


@pytest.fixture
def worker(script):
    return Worker("support-7", unsigned=True, _transport=script)


async def next_query(script):
    while "op" not in (sent := await script.next()):
        pass
    return sent


async def test_only_replies_that_follow_the_echo_of_its_own_request_are_believed(script, worker):
    call = asyncio.create_task(worker.call("refund", id="p"))
    sent = await script.next()

    script.reply(sent, "succeeded", echo=False, reason="an earlier proposal's")
    script.reply(sent, "succeeded", request="someone else's")
    script.on_reply(b"not JSON")
    script.reply(sent, "approved")
    script.reply(sent, "blocked", request="a reuse of the id", standalone=True)
    script.reply(sent, "blocked", echo=False, agent="another")
    script.reply(sent, "blocked", echo=False, tenant="another")
    script.reply(sent, "failed", echo=False)

    assert (await call).state == "failed"


async def test_a_resend_is_the_same_proposal_and_propose_returns_the_first_reply(script, worker):
    call = asyncio.create_task(worker.propose([("refund", {"amount": 5}), {"name": "send_email"}]))
    first = await script.next()
    script.time_ms += 5_000
    assert await script.next() == first

    script.reply(first, "approved")
    script.reply(first, "succeeded", echo=False)
    assert (await call).state == "approved"


@pytest.mark.parametrize("copy_is_approved", [True, False])
async def test_a_refusal_for_capacity_waits_for_the_copy_that_was_already_sent(script, worker, copy_is_approved):
    call = asyncio.create_task(worker.call("refund"))
    first, copy = await script.next(), await script.next()

    script.reply(first, "blocked", **CAPACITY)
    poll = await next_query(script)
    assert not call.done()
    if copy_is_approved:
        script.reply(copy, "approved")
        script.reply(poll, "succeeded")
    else:
        script.reply(copy, "blocked", **CAPACITY)
        script.reply(poll, "not_found", standalone=True)

    assert (await call).state == ("succeeded" if copy_is_approved else "blocked")


async def test_a_lost_final_reply_is_fetched_by_polling(script, worker):
    call = asyncio.create_task(worker.call("refund"))
    script.reply(await script.next(), "escalated")
    script.reply(await next_query(script), "succeeded")
    assert (await call).ok


async def test_an_id_that_is_forgotten_while_waited_for_is_undetermined_not_refused(script, worker):
    call = asyncio.create_task(worker.call("refund"))
    script.reply(await script.next(), "approved")
    script.reply(await next_query(script), "not_found", standalone=True)

    with pytest.raises(Unavailable) as raised:
        await call
    assert (raised.value.forgotten, raised.value.state) == (True, "approved")


async def test_an_escalation_outlasts_silence_until_it_expires(script):
    worker = Worker("support-7", unsigned=True, patience=0.3, _transport=script)
    call = asyncio.create_task(worker.call("refund"))
    script.reply(await script.next(), "escalated", expires_at=from_ms(script.time_ms + 3_600_000).isoformat())

    assert not (await asyncio.wait([call], timeout=0.6))[0]
    script.time_ms += 3_601_000
    with pytest.raises(Unavailable, match="still escalated") as raised:
        await call
    assert raised.value.state == "escalated"


async def test_silence_raises_no_sooner_than_decide_by_and_a_resume_keeps_created_at(script, worker):
    with pytest.raises(Unavailable, match="no answer came") as raised:
        await worker.call("refund", timeout=0.01)
    first = await script.next()
    assert script.time_ms < to_ms(datetime.fromisoformat(first["decide_by"])) <= script.time_ms + 10
    assert (raised.value.id, raised.value.state) == (first["id"], None)

    script.time_ms += 60_000
    restarted = Worker("support-7", unsigned=True, _transport=script)
    for resumer, kept in ((worker, {}), (restarted, {"created_at": raised.value.created_at.isoformat()})):
        script.sent = asyncio.Queue()
        call = asyncio.create_task(resumer.call("refund", id=first["id"], **kept))
        again = await script.next()
        assert again["created_at"] == first["created_at"] and again["decide_by"] > first["decide_by"]
        script.reply(again, "blocked", forgotten=True)
        with pytest.raises(Unavailable, match="no memory"):
            await call


async def test_closing_a_worker_ends_its_waits_as_undetermined(script, worker):
    call = asyncio.create_task(worker.call("refund"))
    await script.next()
    await worker.close()
    with pytest.raises(Unavailable, match="closed"):
        await call
