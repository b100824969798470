"""One tenant's costly proposals hold up no other partition."""

import asyncio
import time

from supervisor_stream.core import Engine
from supervisor_stream.core.context import Input
from supervisor_stream.policy import parse_policy
from supervisor_stream.processor.slices import Slicer, Turns
from supervisor_stream.protocol.codec import encode
from tests.processor.story import policy, proposal


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def test_the_engine_stops_when_it_is_told_to_and_says_how_many_it_judged():
    engine = Engine()
    engine.load(parse_policy(policy()), 1)
    engine.take()
    inputs = [Input("proposals", encode(proposal(f"p{n}"))) for n in range(5)]
    assert engine.handle(inputs, 1, lambda: True) == 1
    assert [record.id for record in engine.take().records] == ["p0"]
    assert engine.handle(inputs[1:], 1) == 4


async def test_slow_partitions_judge_one_input_at_a_time_in_turns():
    turns, order = Turns(), []

    async def judge_four(partition):
        def handle(should_stop):
            count = 0
            while count < 100:
                count += 1
                order.append(partition)
                burn(0.03)
                order.append(partition)
                if should_stop():
                    break
            return count

        slicer = Slicer(turns, partition)
        for _ in range(4):
            async with slicer.turn():
                count, _ = await slicer.judge(handle, backlog=False)
            assert count == 1
            await asyncio.sleep(0)

    await asyncio.gather(judge_four(0), judge_four(1))
    assert order == [0, 0, 1, 1] * 4
