"""Every kind of client, behind a load balancer that drops connections in silence."""

import asyncio
import inspect
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest

from supervisor_stream import Executor, Worker
from supervisor_stream.kafka import links
from supervisor_stream.kafka.admin import Admin
from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.producers import Sender
from supervisor_stream.kafka.reader import Place, Reader
from supervisor_stream.processor.writer import Writer
from tests.kafka.balancer import Balancer
from tests.processor.story import policy

PLACE = Place("proposals", 0)


@pytest.fixture
async def balancer(kafka):
    async with Balancer(kafka.port) as running:
        yield running


@pytest.fixture
def balanced(balancer, make_connection):
    return replace(make_connection(partitions=1), broker=balancer.broker)


def shorten_patience(set_attribute=setattr):
    from supervisor_stream.kafka.links import BrokerLink

    connect = BrokerLink.connect

    async def impatiently(link):
        link._request_timeout = 3
        await connect(link)

    set_attribute(BrokerLink, "connect", impatiently)


async def each_kind_of_client(connection, stack):
    """By kind, something that it does with the broker."""
    sender, writer = Sender(connection), Writer(connection, 0)
    stack.push_async_callback(sender.close)
    stack.push_async_callback(writer.close)
    await sender.start()
    await writer.fence()
    reader, group = Reader(connection), GroupReader(connection, connection.prefix + "group")
    for consumer in (reader, group):
        stack.push_async_callback(consumer.close)
        await consumer.start(["proposals"])
    return {
        "sender": lambda: sender.send(PLACE, b"key", b"value", ()),
        "writer": writer.barrier,
        "reader": lambda: reader.ends([PLACE]),
        "group": lambda: group.committed([PLACE]),
        "admin": lambda: asyncio.to_thread(lambda: Admin(connection).broker_ids()),
    }


async def test_an_idle_link_is_renewed_before_the_balancer_forgets_it(balancer, balanced, monkeypatch):
    assert links.MAX_IDLE_MS < 240_000
    monkeypatch.setattr(links, "MAX_IDLE_MS", 200)
    balancer.idle_s = 1.5
    async with AsyncExitStack() as stack:
        uses = (await each_kind_of_client(balanced, stack)).values()
        await asyncio.gather(*(use() for use in uses))
        await asyncio.sleep(balancer.idle_s + 0.1)
        await asyncio.gather(*(use() for use in uses))
    assert balancer.dropped_bytes == 0


async def test_a_dead_link_is_replaced_though_every_caller_gives_up_before_its_timeout(balancer, balanced, monkeypatch):
    async def keep_trying(use):
        while True:
            with suppress(TimeoutError, BrokerUnreachable):
                return await asyncio.wait_for(use(), 1)

    shorten_patience(monkeypatch.setattr)
    async with AsyncExitStack() as stack:
        uses = await each_kind_of_client(balanced, stack)
        await asyncio.gather(*(use() for use in uses.values()))
        balancer.forget_all()
        # A writer is closed after a timeout, so it is left to wait.
        waiting = uses.pop("writer")()
        async with asyncio.timeout(30):
            await asyncio.gather(waiting, *map(keep_trying, uses.values()))
    assert balancer.dropped_bytes


async def test_a_deployment_goes_on_after_all_its_links_have_died(balancer, balanced, start_processor, monkeypatch):
    shorten_patience(monkeypatch.setattr)
    prelude = inspect.getsource(shorten_patience) + "shorten_patience()"
    processor = await asyncio.to_thread(start_processor, balanced, policy(), prelude=prelude)
    executor, ran = Executor(connection=balanced, unsigned=True), []

    @executor.action("pay")
    async def pay(grant):
        ran.append(grant.args["amount"])
        return grant.args

    async with executor, Worker("a", connection=balanced, unsigned=True) as worker:
        assert (await worker.call("pay", {"amount": 1})).ok
        balancer.forget_all()
        assert (await worker.call("pay", {"amount": 2}, timeout=200)).ok
    assert ran == [1, 2] and processor.running
    processor.kill()
