import asyncio
import signal

import httpx
import pytest
from starlette.responses import PlainTextResponse

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.service.http import LOOPBACK, HttpServer, listen
from supervisor_stream.service.signals import on_stop_signal


async def test_a_stop_signal_lets_a_request_finish_and_then_has_its_old_handler_back():
    before, arrived, stopping = signal.getsignal(signal.SIGTERM), asyncio.Event(), asyncio.Event()

    async def app(scope, receive, send):
        arrived.set()
        await stopping.wait()
        while server.servers[0].is_serving():
            await asyncio.sleep(0.01)
        await PlainTextResponse("done")(scope, receive, send)

    server = HttpServer(app, drain_s=60)
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        with listen(LOOPBACK, 0) as listener, on_stop_signal(stopping.set):
            async with server.running(listener):
                answer = asyncio.create_task(client.get(f"http://{LOOPBACK}:{listener.getsockname()[1]}"))
                await arrived.wait()
                signal.raise_signal(signal.SIGTERM)
                await stopping.wait()
        assert (await answer).text == "done"
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_port_that_is_taken_is_named_with_the_option_that_changes_it():
    with listen(LOOPBACK, 0) as taken, pytest.raises(SupervisorError) as refusal:
        listen(LOOPBACK, port := taken.getsockname()[1], "--http-port")
    assert refusal.value.message == f"Cannot listen on 127.0.0.1:{port}: address already in use."
    assert refusal.value.fix == "choose another --http-port"
