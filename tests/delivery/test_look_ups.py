"""Facts from a real executor."""

import asyncio
from collections import Counter

import pytest


@pytest.mark.parametrize("killed", [False, True])
async def test_50_refunds_at_once_never_pass_the_orders_total(deployment, tenant, new_worker, executor, killed):
    looking, answer, refunded = asyncio.Semaphore(0), asyncio.Semaphore(0), []

    @executor.action("get_order")
    async def get_order(grant):
        looking.release()
        await answer.acquire()
        return {"id": grant.args["id"], "total": 105}

    @executor.action("refund")
    async def refund(grant):
        refunded.append(grant.id)

    async with executor, new_worker() as worker:
        calls = [asyncio.create_task(worker.call("refund", {"order": "o-1", "amount": 10})) for _ in range(50)]
        for _ in calls:
            await looking.acquire()
        for number in range(50):
            answer.release()
            if killed and number == 4:  # some of the total is gone, and 45 look-ups are out
                await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
                deployment.processor.kill()
        if killed:
            await asyncio.to_thread(deployment.processor.start)
        replies = await asyncio.gather(*calls)

    endings = Counter((reply.state, *(finding.rule for finding in reply.findings)) for reply in replies)
    assert endings == {("succeeded",): 10, ("blocked", "per-order"): 40}
    assert sorted(refunded) == sorted(reply.id for reply in replies if reply.ok)
    granted = Counter(action["name"] for action in deployment.granted(tenant))
    assert granted == {"get_order": 50, "refund": 10}


async def test_a_look_up_does_not_wait_behind_its_runs_slow_grant(new_worker, executor):
    started, finish = asyncio.Event(), asyncio.Event()

    @executor.fallback
    async def act(grant):
        if grant.action.name == "export":
            started.set()
            await finish.wait()
        return {"id": "o-1", "total": 10}

    async with executor, new_worker() as worker:
        slow = asyncio.create_task(worker.call("export", run="r"))
        await started.wait()
        verdict = await worker.propose([("refund", {"order": "o-1", "amount": 10})], run="r")
        assert (verdict.state, slow.done()) == ("approved", False)
        finish.set()
        assert (await slow).ok and (await worker.wait(verdict.id)).ok
